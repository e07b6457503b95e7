//! The eager context: placement, asynchronous executors and custom devices.

use std::num::NonZeroUsize;
use std::sync::{Arc, Barrier, Mutex};
use std::thread;

use tenrec_core::{Buffer, Code, DType, HostBuffer, Result, Shape, Value};
use tenrec_ops::{Attrs, attrs};
use tenrec_runtime::eager::*;
use tenrec_runtime::{Engine, Options};

const LARGE: usize = 10_000;
const SPY: &str = "/job:localhost/replica:0/task:0/device:SPY:0";

fn context(options: ContextOptions) -> Context {
    Context::new(Engine::new(Options { cpus: 2, ..Options::default() }), &options).unwrap()
}

fn asynchronous() -> Context {
    context(ContextOptions { is_async: true, ..ContextOptions::default() })
}

fn floats(elements: &[f32]) -> Handle {
    Value::vector(elements).unwrap().into()
}

fn first(handle: &Handle) -> f32 {
    handle.to_host().unwrap().as_slice().unwrap()[0]
}

fn run<const N: usize>(context: &Context, op: &str, inputs: [&Handle; N]) -> Result<Handle> {
    Ok(context.run(op, Attrs::default(), inputs.map(Handle::clone))?.remove(0))
}

fn negate_on(context: &Context, device: &str, x: &Handle) -> Result<Handle> {
    let mut operation = Operation::new(context.clone(), context.callee("Neg")?);
    operation.set_device(device)?;
    operation.add_input(x.clone());
    Ok(operation.execute(1)?.remove(0))
}

/// Queues an op that holds up the executor, when it releases its input, until the barrier is met.
fn block(context: &Context) -> Arc<Barrier> {
    struct Gate(Vec<f32>, Arc<Barrier>);
    impl Drop for Gate {
        fn drop(&mut self) {
            assert_eq!(thread::current().name(), Some("tenrec-eager"));
            self.1.wait();
        }
    }
    let barrier = Arc::new(Barrier::new(2));
    let mut gate = Box::new(Gate(vec![0.0; LARGE], barrier.clone()));
    // SAFETY: the gate owns the floats.
    let memory = unsafe { HostBuffer::borrowed(gate.0.as_mut_ptr().cast(), 4 * LARGE, gate) };
    let input = Value::from_buffer(DType::F32, [LARGE].into(), Buffer::Host(memory.unwrap()));
    context.run("Neg", Attrs::default(), [input.unwrap().into()]).unwrap();
    barrier
}

#[test]
fn a_large_op_returns_pending_and_later_ops_wait_their_turn() {
    let context = asynchronous();
    assert!(run(&context, "Neg", [&floats(&[1.0])]).unwrap().peek().is_some());
    let gate = block(&context);
    let negated = run(&context, "Neg", [&floats(&[2.0, 3.0])]).unwrap();
    let squared = run(&context, "Square", [&negated]).unwrap();
    assert!(squared.peek().is_none());
    assert_eq!((squared.dtype(), squared.shape()), (DType::F32, Ok(Shape::from([2]))));
    gate.wait();
    assert_eq!(first(&squared), 4.0);
}

#[test]
fn a_failure_poisons_what_was_queued_behind_it() {
    let context = asynchronous();
    let gate = block(&context);
    let before = run(&context, "Neg", [&floats(&[1.0])]).unwrap();
    let failed = run(&context, "AddV2", [&floats(&[1.0; 2]), &floats(&[1.0; 3])]).unwrap();
    let behind = run(&context, "Neg", [&floats(&[1.0])]).unwrap();
    gate.wait();
    let error = behind.value().unwrap_err();
    assert_eq!((failed.shape(), first(&before)), (Err(error.clone()), -1.0));
    assert!(run(&context, "Neg", [&before]).is_err());
    assert_eq!((context.wait(), context.wait()), (Err(error.clone()), Ok(())));
    assert_eq!(first(&run(&context, "Neg", [&before]).unwrap()), 1.0);
    assert_eq!(run(&context, "Neg", [&failed]).unwrap().value(), Err(error));
}

#[test]
fn threads_with_executors_of_their_own_share_pending_handles() {
    let context = asynchronous();
    let one = run(&context, "Abs", [&floats(&[-1.0; LARGE])]).unwrap();
    thread::scope(|scope| {
        for limit in 0..3 {
            let (context, one) = (&context, &one);
            scope.spawn(move || {
                context.set_thread_executor(Executor::asynchronous(NonZeroUsize::new(limit)));
                let add = |sum, _| run(context, "AddV2", [&sum, one]).unwrap();
                assert_eq!(first(&(0..50).fold(one.clone(), add)), 51.0);
            });
        }
    });
}

#[test]
fn only_an_input_that_nobody_else_holds_is_overwritten() {
    let context = context(ContextOptions::default());
    let address = |handle: &Handle| handle.value().unwrap().bytes().unwrap().as_ptr();
    let x = floats(&[2.0; 8]);
    let before = address(&x);
    assert_ne!(address(&run(&context, "Neg", [&x]).unwrap()), before);
    let y = context.run("Neg", Attrs::default(), [x]).unwrap().remove(0);
    assert_eq!((address(&y), first(&y)), (before, -2.0));
}

#[test]
fn repeated_calls_tell_apart_the_values_that_shape_their_results() {
    let (context, x) = (context(ContextOptions::default()), floats(&[1.0; 6]));
    for dims in [[2, 3], [3, 2], [2, 3], [4, 2], [6, 1]] {
        let reshaped = run(&context, "Reshape", [&x, &Value::vector(&dims).unwrap().into()]);
        let wanted = (dims != [4, 2]).then(|| Shape::from_i64s(&dims).unwrap());
        assert_eq!(reshaped.and_then(|y| y.shape()).ok(), wanted);
    }
}

#[test]
fn placement_follows_the_request_the_default_and_the_policy() {
    let second = DeviceSpec::parse("CPU:1").unwrap();
    let soft = context(ContextOptions {
        default_device: second,
        soft_placement: true,
        ..Default::default()
    });
    let x = floats(&[1.0]);
    for (request, index) in [("", '1'), ("CPU:0", '0'), ("CPU:*", '1'), ("GPU:0", '1')] {
        assert!(negate_on(&soft, request, &x).unwrap().device().as_str().ends_with(index));
    }
    let strict =
        context(ContextOptions { policy: PlacementPolicy::SilentForInt32, ..Default::default() });
    assert!(negate_on(&strict, "GPU:0", &x).unwrap_err().message().contains("device:CPU:1"));
    assert!(negate_on(&strict, "CPU:1", &x).unwrap_err().message().contains("input 0 is on"));
    assert!(negate_on(&strict, "CPU:1", &Value::scalar(1).unwrap().into()).is_ok());
    assert!(negate_on(&strict, "CPU:1", &strict.copy_to(&x, "CPU:1").unwrap()).is_ok());
}

#[test]
fn the_first_value_of_an_attr_is_kept() {
    let context = context(ContextOptions::default());
    let mut concat = Operation::new(context.clone(), context.callee("ConcatV2").unwrap());
    concat.add_input_list([floats(&[1.0]), floats(&[2.0])]);
    concat.add_input(Value::scalar(0i64).unwrap().into());
    concat.set_attr("Tidx", DType::I32.into());
    assert_eq!(concat.attrs(), attrs! { "N" => 2, "T" => DType::F32, "Tidx" => DType::I64 });
    assert!(concat.execute(0).is_err());
    assert_eq!(concat.execute(1).unwrap()[0].shape(), Ok(Shape::from([2])));
    assert_eq!(run(&context, "Cast", [&floats(&[1.0])]).unwrap_err().code(), Code::NotFound);
}

#[test]
fn the_outermost_step_closes_its_tensor_arrays() {
    for context in [context(ContextOptions::default()), asynchronous()] {
        context.start_step();
        context.start_step();
        let size = Value::scalar(3).unwrap().into();
        let array = context.run("TensorArrayV3", attrs! { "dtype" => DType::F32 }, [size]).unwrap();
        let size = || run(&context, "TensorArraySizeV3", [&array[0], &array[1]])?.to_host();
        context.end_step();
        assert_eq!(size(), Value::scalar(3));
        context.end_step();
        assert_eq!(size().unwrap_err().code(), Code::NotFound);
    }
}

/// Computes on the CPU, and lists the ops that reach it.
#[derive(Default)]
struct Spy(Mutex<Vec<String>>);

struct Watched(Handle);

impl CustomTensor for Watched {
    fn shape(&self) -> Result<Shape> {
        self.0.shape()
    }
}

fn unwatched(handle: &Handle) -> Handle {
    handle.custom_tensor::<Watched>().map_or(handle, |watched| &watched.0).clone()
}

impl CustomDevice for Spy {
    fn copy_in(&self, context: &Context, handle: &Handle) -> Result<Handle> {
        context.custom_handle(SPY, handle.dtype(), Box::new(Watched(handle.clone())))
    }

    fn copy_out(&self, context: &Context, handle: &Handle, target: DeviceName) -> Result<Handle> {
        context.copy_to(&unwatched(handle), target.as_str())
    }

    fn execute(&self, operation: &Operation, _: usize) -> Result<Handles> {
        let (context, name) = (operation.context(), operation.callee().name());
        self.0.lock().unwrap().push(name.into());
        let outputs =
            context.run(name, operation.attrs(), operation.inputs().iter().map(unwatched))?;
        outputs.iter().map(|output| self.copy_in(context, output)).collect()
    }

    fn claims(&self, operation: &Operation) -> Result<bool> {
        Ok(operation.callee().name() != "Abs")
    }
}

#[test]
fn a_custom_device_draws_the_ops_that_it_claims_and_that_are_not_placed() {
    let (context, spy) = (asynchronous(), Arc::new(Spy::default()));
    let name = context.register_device(SPY, spy.clone()).unwrap();
    assert_eq!(context.register_device(SPY, spy.clone()).unwrap_err().code(), Code::AlreadyExists);
    let x = negate_on(&context, "SPY:0", &floats(&[3.0])).unwrap();
    let squared = run(&context, "Square", [&x]).unwrap();
    assert_eq!((squared.device(), first(&squared)), (name, 9.0));
    for outside in [run(&context, "Abs", [&x]).unwrap(), negate_on(&context, "CPU:0", &x).unwrap()]
    {
        assert_eq!((outside.device(), first(&outside)), (DeviceName::HOST, 3.0));
    }
    assert_eq!(*spy.0.lock().unwrap(), ["Neg", "Square"]);
    drop(context);
    assert_eq!(Arc::strong_count(&spy), 1);
}

#[test]
fn weights_that_are_used_again_are_packed_until_a_client_takes_their_address() -> Result<()> {
    let context = context(ContextOptions::default());
    let window = attrs! { "strides" => [1, 1, 1, 1], "padding" => "VALID" };
    for (op, attrs, x, weights, terms) in [
        ("MatMul", attrs! {}, &[1, 700][..], &[700, 90][..], 700.0),
        ("MatMul", attrs! { "transpose_b" => true }, &[50, 700], &[90, 700], 700.0),
        ("Conv2D", window, &[1, 4, 4, 64], &[2, 2, 64, 64], 256.0),
    ] {
        let filled = |shape: &[usize], x: f32| {
            Value::from_slice(shape, &vec![x; shape.iter().product()]).map(Handle::from)
        };
        let weights = filled(weights, 1.0)?;
        let product = |by: f32| -> Result<f32> {
            Ok(first(&context.run(op, attrs.clone(), [filled(x, by)?, weights.clone()])?[0]))
        };
        context.engine().profile().start();
        for by in [1.0, 2.0, 3.0, 4.0, 5.0] {
            assert_eq!(product(by)?, by * terms);
        }
        let mut runs = Vec::from_iter(context.engine().profile().stop().iter().map(|it| it.runs));
        runs.sort();
        assert_eq!(
            runs,
            [2, 3],
            "{op} has one kernel that packs each time, and one that has packed"
        );
        let memory = weights.exposed_on_host()?.buffer().and_then(Buffer::on_host).unwrap();
        // SAFETY: the memory is exposed, and no op is running.
        unsafe { memory.as_ptr().cast::<f32>().write(11.0) };
        assert_eq!(product(1.0)?, terms + 10.0);
    }
    Ok(())
}

#[test]
fn packing_changes_no_bit() -> Result<()> {
    let (context, rng) = (context(ContextOptions::default()), &mut fastrand::Rng::with_seed(1));
    let window = attrs! { "strides" => [1, 1, 1, 1], "padding" => "SAME" };
    for (op, attrs, x, weights) in [
        ("MatMul", attrs! {}, &[1, 512][..], &[512, 256][..]),
        ("MatMul", attrs! {}, &[7, 512], &[512, 256]),
        ("MatMul", attrs! {}, &[40, 1030], &[1030, 1000]),
        ("MatMul", attrs! {}, &[600, 300], &[300, 260]),
        ("MatMul", attrs! { "transpose_b" => true }, &[30, 5000], &[20, 5000]),
        ("Conv2D", window.clone(), &[1, 9, 9, 96], &[3, 3, 96, 200]),
        ("Conv2D", window, &[1, 17, 17, 72], &[1, 7, 72, 80]),
    ] {
        let [x, weights] = [x, weights].map(|shape| {
            let numbers =
                Vec::from_iter((0..shape.iter().product()).map(|_: usize| rng.f32() - 0.5));
            Handle::from(Value::from_slice(shape, &numbers).unwrap())
        });
        let run = || context.run(op, attrs.clone(), [x.clone(), weights.clone()])?[0].to_host();
        let first = run()?;
        (0..4)
            .try_for_each(|_| run().map(|again| assert!(again == first, "{op} of {weights:?}")))?;
    }
    Ok(())
}

#[test]
fn weights_that_a_client_can_write_to_are_read_each_time() -> Result<()> {
    let context = context(ContextOptions::default());
    let x = Handle::from(Value::from_slice([1, 64], &[1f32; 64])?);
    let weights = Value::zeros(DType::F32, [64, 64])?.exposed()?;
    let Some(Buffer::Host(memory)) = weights.buffer().cloned() else { unreachable!() };
    let weights = Handle::from(weights);
    for step in 0..5u8 {
        // SAFETY: the memory is exposed, and no op is running.
        unsafe { memory.as_ptr().cast::<f32>().write(step.into()) };
        assert_eq!(first(&run(&context, "MatMul", [&x, &weights])?), f32::from(step));
    }
    Ok(())
}
