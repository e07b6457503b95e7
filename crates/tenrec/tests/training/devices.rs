//! Training on a device that has memory of its own.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tenrec_core::{Buffer, Device, DeviceMemory, Download, HostBuffer, Kernel, KernelSpec, Region};
use tenrec_cpu::Cpu;
use tenrec_runtime::eager::{self, DeviceSpec};
use tenrec_runtime::{Engine, Options};

use super::checkpoints::Run;
use super::*;

/// How many bytes went each way.
#[derive(Default)]
struct Traffic {
    up: AtomicUsize,
    down: AtomicUsize,
}

/// The CPU's kernels, behind a boundary at which copies are counted.
struct Metered(Cpu, Arc<Traffic>);
struct Memory(HostBuffer, Arc<Traffic>);
struct Launcher(Box<dyn Kernel>);

impl Metered {
    fn hold(&self, bytes: HostBuffer) -> Buffer {
        let length = bytes.bytes().len();
        Buffer::on_device(Memory(bytes, self.1.clone()), length)
    }
}

impl Device for Metered {
    fn kind(&self) -> &str {
        "GPU"
    }

    fn holds(&self, buffer: &Buffer) -> bool {
        matches!(buffer, Buffer::Device(_))
    }

    unsafe fn allocate(&self, bytes: usize) -> Result<Buffer> {
        Ok(self.hold(HostBuffer::copy_of(&vec![0; bytes])?))
    }

    fn upload(&self, bytes: &HostBuffer) -> Result<Buffer> {
        self.1.up.fetch_add(bytes.bytes().len(), Relaxed);
        Ok(self.hold(HostBuffer::copy_of(bytes.bytes())?))
    }

    fn supports(&self, spec: &KernelSpec<'_>) -> bool {
        self.0.supports(spec)
    }

    fn prepare(&self, spec: &KernelSpec<'_>) -> Result<Box<dyn Kernel>> {
        Ok(Box::new(Launcher(self.0.prepare(spec)?)))
    }
}

impl DeviceMemory for Memory {
    fn download(&self) -> Download {
        self.1.down.fetch_add(self.0.bytes().len(), Relaxed);
        Box::pin(std::future::ready(HostBuffer::copy_of(self.0.bytes())))
    }
}

impl Kernel for Launcher {
    unsafe fn launch(&self, inputs: &[Region<'_>], outputs: &[Region<'_>]) -> Result<()> {
        let [inputs, outputs] = [inputs, outputs].map(|regions| {
            Vec::from_iter(regions.iter().map(|region| match region {
                Region::Device(buffer) => {
                    Region::part_of(&buffer.memory_as::<Memory>().unwrap().0, 0, buffer.byte_len)
                }
                Region::Host { .. } => panic!("a kernel was given host memory"),
            }))
        });
        // SAFETY: the caller's promise, for the same bytes.
        unsafe { self.0.launch(&inputs, &outputs) }
    }
}

fn metered() -> Result<(Context, Arc<Traffic>)> {
    let (traffic, default_device) = (Arc::<Traffic>::default(), DeviceSpec::parse("GPU:0")?);
    let accelerators =
        [Arc::new(Metered(Cpu::new(None), traffic.clone())) as _].into_iter().collect();
    let engine = Engine::new(Options { accelerators, default_device, ..Options::default() });
    let context = eager::Context::new(engine, &Default::default())?;
    Ok((tenrec::internal::context(context), traffic))
}

#[test]
fn a_step_reads_nothing_back() -> Result<()> {
    let (context, traffic) = metered()?;
    let mut run = Run::new(1, &context)?;
    let losses = Vec::from_iter((0..3).map(|_| run.step().unwrap()));
    assert_eq!(traffic.down.load(Relaxed), 0);
    assert!(losses[2].device().ends_with("GPU:0"));
    let wanted = Run::new(1, Context::global()?)?.train(3)?;
    assert!(!differs(&numbers(&losses[2]), &wanted[2], 1e-4));
    Ok(())
}

#[test]
fn fine_tuning_moves_no_weights_after_the_first_step() -> Result<()> {
    [false, true].into_iter().try_for_each(fine_tune_on_a_device)
}

fn fine_tune_on_a_device(trains_head: bool) -> Result<()> {
    let (context, traffic) = metered()?;
    let model =
        context.load(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits/model"))?;
    let mut trained = model.trainable_variables()?;
    trained.retain(|name, _| name.contains("dense") == trains_head);
    let mut optimizer = Adam::new(0.01).build(&trained)?;
    let images = Random::new(3)?.in_context(&context).uniform([4, 8, 8, 1])?;
    for _ in 0..2 {
        traffic.up.store(0, Relaxed);
        optimizer.minimize(|| model.run([("image", &images)])?["probabilities"].square())?;
    }
    assert_eq!(traffic.down.load(Relaxed), 0);
    assert!(traffic.up.load(Relaxed) < 512, "{:?}", traffic.up);
    Ok(())
}

#[cfg(feature = "gpu")]
#[test]
fn a_gpu_trains_like_the_cpu_and_resumes_bit_for_bit() -> Result<()> {
    let drivers = tenrec_gpu::testing::each_driver();
    let Some(api) = drivers.first().map(|adapter| adapter.info.api.name()) else { return Ok(()) };
    let (folder, gpu) = (tempfile::tempdir()?, || Context::builder().device(api).build());
    let (mut run, mut resumed) = (Run::new(1, &gpu()?)?, Run::new(2, &gpu()?)?);
    let (got, wanted) = (run.train(2)?, Run::new(1, Context::global()?)?.train(2)?);
    assert!(!differs(&got.concat(), &wanted.concat(), 1e-3));
    run.checkpoint.save(folder.path().join("run"))?;
    resumed.checkpoint.restore(folder.path().join("run"))?;
    assert_eq!(resumed.train(2)?, run.train(2)?);
    Ok(())
}
