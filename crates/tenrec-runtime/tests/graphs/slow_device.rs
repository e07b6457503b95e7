//! A device with memory of its own, few primitives, and downloads that arrive when it pleases.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll, Waker};

use tenrec_core::prim::Prim;
use tenrec_core::{
    Buffer, Check, Device, DeviceMemory, Download, HostBuffer, Kernel, KernelSpec, Region, Result,
};
use tenrec_cpu::Cpu;
use tenrec_runtime::observe::{Content, Interest};

use super::observers::Log;
use super::*;

/// Downloads wait here until the test delivers them.
#[derive(Default)]
struct Post {
    waiting: Mutex<Vec<Waker>>,
    deliveries: AtomicUsize,
    launches: AtomicUsize,
    /// Downloads of this many bytes fail.
    broken_size: OnceLock<usize>,
}

impl Post {
    /// Returns how many downloads were waiting.
    fn deliver(&self) -> usize {
        let mut waiting = self.waiting.lock().unwrap();
        self.deliveries.fetch_add(1, SeqCst);
        waiting.drain(..).map(Waker::wake).count()
    }
}

struct SlowDevice(Arc<Post>);

struct Memory(HostBuffer, Arc<Post>);

struct SlowKernel(Box<dyn Kernel>, Arc<Post>);

impl DeviceMemory for Memory {
    fn download(&self) -> Download {
        let (bytes, post) = (HostBuffer::copy_of(self.0.bytes()), self.1.clone());
        let is_broken = post.broken_size.get() == Some(&self.0.bytes().len());
        let bytes =
            if is_broken { Err(tenrec_core::err!(DataLoss, "lost in the post")) } else { bytes };
        let asked = post.deliveries.load(SeqCst);
        Box::pin(std::future::poll_fn(move |cx| {
            let mut waiting = post.waiting.lock().unwrap();
            if post.deliveries.load(SeqCst) > asked {
                return Poll::Ready(bytes.clone());
            }
            waiting.push(cx.waker().clone());
            Poll::Pending
        }))
    }

    fn check(&self) -> Option<Check> {
        let is_broken = self.1.broken_size.get() == Some(&self.0.byte_len());
        let download = is_broken.then(|| self.download())?;
        Some(Box::pin(async { download.await.map(drop) }))
    }
}

impl Device for SlowDevice {
    fn kind(&self) -> &str {
        "SLOW"
    }

    fn holds(&self, buffer: &Buffer) -> bool {
        matches!(buffer, Buffer::Device(_))
    }

    unsafe fn allocate(&self, bytes: usize) -> Result<Buffer> {
        self.upload(&HostBuffer::zeroed(bytes)?)
    }

    fn upload(&self, bytes: &HostBuffer) -> Result<Buffer> {
        let memory = Memory(HostBuffer::copy_of(bytes.bytes())?, self.0.clone());
        Ok(Buffer::on_device(memory, bytes.bytes().len()))
    }

    fn supports(&self, spec: &KernelSpec<'_>) -> bool {
        matches!(spec.prim, Prim::Map(_) | Prim::Copy(_))
    }

    fn prepare(&self, spec: &KernelSpec<'_>) -> Result<Box<dyn Kernel>> {
        assert!(self.supports(spec));
        Ok(Box::new(SlowKernel(Cpu::new(Some(1)).prepare(spec)?, self.0.clone())))
    }
}

impl Kernel for SlowKernel {
    unsafe fn launch(&self, inputs: &[Region<'_>], outputs: &[Region<'_>]) -> Result<()> {
        let on_host = |region: &Region<'_>| {
            let Region::Device(buffer) = *region else { panic!("host memory") };
            let data = buffer.memory_as::<Memory>().unwrap().0.as_ptr();
            Region::Host { data, len: buffer.byte_len }
        };
        let [inputs, outputs] =
            [inputs, outputs].map(|all| Vec::from_iter(all.iter().map(on_host)));
        self.1.launches.fetch_add(1, SeqCst);
        // SAFETY: these are the caller's regions, at their real addresses.
        unsafe { self.0.launch(&inputs, &outputs) }
    }
}

fn options(post: &Arc<Post>) -> Options {
    let device = Arc::new(SlowDevice(post.clone())) as _;
    Options { accelerators: [device].into_iter().collect(), ..Options::default() }
}

/// Runs as a browser would, on one thread that never blocks. Returns the results, and how many
/// downloads were under way each time that the run had to stop.
fn drive(
    session: &builder::Runner,
    post: &Post,
    feed: (Wire, Value),
    fetches: &[Wire],
) -> (Vec<Value>, Vec<usize>) {
    let fetches = Vec::from_iter(fetches.iter().map(|fetch| fetch.output));
    let run = session.0.run(&[feed.0.output], [feed.1].into_iter().collect(), &fetches, &[]);
    let (mut run, mut stops) = (Box::pin(run.get()), Vec::new());
    loop {
        match run.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(results) => return (results.unwrap().into_vec(), stops),
            Poll::Pending => stops.push(post.deliver()),
        }
        assert_ne!(stops.last(), Some(&0), "the run waits for nothing");
    }
}

/// The elements of `x` that are above `floor`: a shape that depends on the data.
fn above(b: &mut Builder, x: Wire, floor: f32) -> Wire {
    let is_above = b.by("Greater", x, scalar(floor));
    let positions = b.op("Where", &[is_above]);
    b.op("GatherNd", &[x, positions])
}

/// While the sum is above 4: halve, and drop the elements that are not above 1.
fn shrinking_loop(b: &mut Builder) -> (Wire, Wire) {
    let cond = b.function("cond", &[DType::F32], |f, x| {
        let sum = f.by("Sum", x[0], scalar(0));
        vec![f.by("Greater", sum, scalar(4f32))]
    });
    let body = b.function("body", &[DType::F32], |f, x| {
        let halved = f.by("Mul", x[0], scalar(0.5f32));
        vec![above(f, halved, 1.0)]
    });
    let x = b.placeholder(DType::F32);
    let rest = b.with("While", attrs! { "cond" => cond, "body" => body }, &[x]);
    let size = b.op("Shape", &[rest]);
    let tens = b.constant(scalar(10f32));
    let tens = b.op("Fill", &[size, tens]);
    (x, b.op("AddV2", &[rest, tens]))
}

fn start_values() -> Value {
    vector(&[3f32, 32.0, 1.0, 20.0, 9.0])
}

#[test]
fn a_loop_with_data_dependent_shapes_is_suspended_and_resumed() {
    let (mut b, post) = (Builder::default(), Arc::default());
    let (x, y) = shrinking_loop(&mut b);
    let session = b.start(options(&post));
    for _ in 0..2 {
        let (results, stops) = drive(&session, &post, (x, start_values()), &[y]);
        assert_eq!(results, [vector(&[12f32, 11.25])]);
        assert!(stops.len() >= 5 + 4, "five conditions and four shapes: {stops:?}");
    }
    assert!(post.launches.load(SeqCst) >= 2 * (5 + 4));
    let fallbacks = session.0.engine().profile().fallbacks();
    assert_eq!(Vec::from_iter(fallbacks), [("GatherNd", 2 * 4), ("Sum", 2 * 5)]);
}

#[test]
fn a_native_caller_waits_for_downloads_from_another_thread() {
    let (mut b, post) = (Builder::default(), Arc::<Post>::default());
    let (x, y) = shrinking_loop(&mut b);
    let session = b.start(options(&post));
    let result = std::thread::scope(|threads| {
        let run = threads.spawn(|| session.get(&[(x, start_values())], y));
        while !run.is_finished() {
            post.deliver();
            std::thread::yield_now();
        }
        run.join().unwrap()
    });
    assert_eq!(result, vector(&[12f32, 11.25]));
}

#[test]
fn other_nodes_go_on_while_one_waits() {
    let (mut b, post) = (Builder::default(), Arc::default());
    let x = b.placeholder(DType::F32);
    let fetches = [above(&mut b, x, 10.0), above(&mut b, x, 25.0)];
    let (results, stops) = drive(&b.start(options(&post)), &post, (x, start_values()), &fetches);
    assert_eq!(results, [vector(&[32f32, 20.0]), vector(&[32f32])]);
    assert_eq!(stops[0], 2);
}

#[test]
fn a_strict_device_refuses_to_fall_back() {
    let (mut b, post) = (Builder::default(), Arc::default());
    let (x, y) = shrinking_loop(&mut b);
    let session = b.start(Options { strict_device: true, ..options(&post) });
    let error = session.run(&[(x, start_values())], &[y], &[]).unwrap_err();
    assert_eq!(error.code(), Code::Unimplemented);
    assert!(error.message().contains("(Sum) on SLOW:0: the device lacks this reduce"), "{error}");
}

#[test]
fn only_what_an_observer_wants_is_downloaded_and_a_failure_is_its_alone() {
    let (mut b, post) = (Builder::default(), Arc::<Post>::default());
    let x = b.placeholder(DType::F32);
    let negated = b.op("Neg", &[x]);
    let y = b.with("Cast", attrs! { "DstT" => DType::F64 }, &[negated]);
    let session = b.start(options(&post));
    let downloads = |log: &Arc<Log>| {
        let _attached = session.0.observe(log.clone());
        let (results, stops) = drive(&session, &post, (x, scalar(2f32)), &[y]);
        assert_eq!(results, [scalar(-2f64)]);
        stops.iter().sum::<usize>()
    };
    assert_eq!(downloads(&Log::new("", Interest::Completion)), 1);
    let log = Log::new("Neg", Interest::Values);
    assert_eq!(downloads(&log), 2);
    post.broken_size.set(4).unwrap();
    downloads(&log);
    let [arrived, lost] = &log.taps("Neg_1")[..] else { panic!() };
    assert_eq!(arrived.tensor(), Some(&scalar(-2f32)));
    assert!(matches!(&lost.content, Content::Failed(error) if error.code() == Code::DataLoss));
}

/// Runs `targets` to their end, delivering downloads meanwhile.
fn run_to_end(
    session: &builder::Runner,
    post: &Post,
    feed: (Wire, Value),
    targets: &[Wire],
) -> Result<()> {
    std::thread::scope(|threads| {
        let run = threads.spawn(|| session.run(&[feed], &[], targets).map(drop));
        while !run.is_finished() {
            post.deliver();
            std::thread::yield_now();
        }
        run.join().unwrap()
    })
}

#[test]
fn updates_that_wait_at_the_same_time_all_count() {
    let (mut b, post) = (Builder::default(), Arc::<Post>::default());
    let (x, variable, first) =
        (b.placeholder(DType::F32), b.variable("v"), b.constant(vector(&[0])));
    let (assign, read) = (b.op("AssignVariableOp", &[variable, x]), b.read(variable));
    let negated = b.op("Neg", &[x]);
    // The device has no scatter, so each starts with a download.
    let updates = [(); 3].map(|()| b.op("ResourceScatterSub", &[variable, first, negated]));
    let session = b.start(options(&post));
    run_to_end(&session, &post, (x, vector(&[1f32])), &[assign]).unwrap();
    run_to_end(&session, &post, (x, vector(&[10f32])), &updates).unwrap();
    assert_eq!(drive(&session, &post, (x, scalar(0f32)), &[read]).0, [vector(&[31f32])]);
}

#[test]
fn a_fault_that_the_device_finds_late_stops_the_updates_after_it() {
    let (mut b, post) = (Builder::default(), Arc::<Post>::default());
    let (x, steps, one) =
        (b.placeholder(DType::F32), b.variable("steps"), b.constant(scalar(1f32)));
    let (weights, negated) = (b.variable("w"), b.op("Neg", &[x]));
    let (start, read) = (b.op("AssignVariableOp", &[steps, one]), b.read(steps));
    let count = b.op("AssignAddVariableOp", &[steps, one]);
    let step = [b.after(count, negated), b.op("AssignVariableOp", &[weights, negated])];
    let session = b.start(options(&post));
    run_to_end(&session, &post, (x, scalar(0f32)), &[start]).unwrap();
    post.broken_size.set(8).unwrap();
    run_to_end(&session, &post, (x, vector(&[1f32; 2])), &step).unwrap_err();
    assert_eq!(drive(&session, &post, (x, scalar(0f32)), &[read]).0, [scalar(1f32)]);
}

#[test]
fn an_eager_op_that_must_wait_gives_pending_handles_and_keeps_what_it_downloaded() -> Result<()> {
    use tenrec_runtime::eager::{self, Handle, Operation};
    let post = Arc::<Post>::default();
    let default_device = eager::DeviceSpec::parse("SLOW:0")?;
    let engine = tenrec_runtime::Engine::new(Options { default_device, ..options(&post) });
    let context = eager::Context::new(engine, &Default::default())?;
    let start = |op: &str, inputs: &[&Handle]| {
        let inputs = inputs.iter().copied().cloned();
        let operation =
            Operation::complete(context.clone(), context.callee(op)?, attrs! {}, inputs);
        operation.start().map(|(mut outputs, remainder)| (outputs.remove(0), remainder))
    };
    let (small, _) = start("Neg", &[&vector(&[1f32; 4]).into()])?;
    assert!(context.peek_on_host(&small).is_some() && post.launches.load(SeqCst) == 0);

    // The device has no products, so these wait for their inputs.
    let (x, _) = start("Neg", &[&vector(&[1f32; 200]).into()])?;
    let (row, column) = (x.reshaped([1, 200].into()), x.reshaped([200, 1].into()));
    let (product, first) = start("MatMul", &[&row, &column])?;
    let (negated, second) = start("Neg", &[&product.reshaped([].into())])?;
    assert_eq!(product.shape()?, [1, 1].into());
    assert!(negated.value().is_err() && start("MatMul", &[&product, &column]).is_err());
    let mut remainders = vec![first.unwrap(), second.unwrap()];
    while !remainders.is_empty() {
        let cx = &mut Context::from_waker(Waker::noop());
        remainders.retain_mut(|remainder| remainder.as_mut().poll(cx).is_pending());
        post.deliver();
    }
    assert!(negated.peek().is_some());
    let (again, remainder) = start("MatMul", &[&row, &column])?;
    assert!(remainder.is_none());
    assert_eq!(context.peek_on_host(&again).unwrap().as_slice::<f32>()?, [200.0]);
    Ok(())
}
