//! Comparing every kind of shader on a device with the CPU.

use std::collections::BTreeSet;

use tenrec_core::{Buffer, Code, DType, Device, HostBuffer, Kernel, Result, Value, err};
use tenrec_kernels::{Sample, recipe};

use crate::{Adapter, Settings};

/// What is wrong with one sample on one device.
#[derive(Clone, Debug)]
pub struct Finding {
    pub sample: String,
    /// The first wrong element, the build log, or the driver's error.
    pub fault: String,
    /// Whether the driver refused a shader. That is noticed in every run, so nothing is avoided.
    pub is_rejection: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Examination {
    pub passed: usize,
    /// Samples that this device leaves to the CPU anyway.
    pub unsupported: usize,
    pub shaders: u64,
    pub findings: Vec<Finding>,
    /// The names of the shaders to avoid.
    pub suspects: Vec<String>,
}

/// The bytes of each output of `sample` on `device`.
pub async fn run_sample(device: &dyn Device, sample: &Sample) -> Result<Vec<HostBuffer>> {
    run_kernel(device, &*sample.with_spec(|spec| device.prepare(spec))?, sample).await
}

pub(crate) async fn run_kernel(
    device: &dyn Device,
    kernel: &dyn Kernel,
    sample: &Sample,
) -> Result<Vec<HostBuffer>> {
    let upload = |input: &Value| device.upload(&HostBuffer::copy_of(input.bytes()?)?);
    // SAFETY: the kernel writes it.
    let allocate =
        |&(dtype, count): &(DType, usize)| unsafe { device.allocate(count * dtype.size()) };
    let inputs: Vec<Buffer> = sample.inputs.iter().map(upload).collect::<Result<_>>()?;
    let outputs: Vec<Buffer> = sample.outputs.iter().map(allocate).collect::<Result<_>>()?;
    let [read, written] =
        [&inputs, &outputs].map(|all| Vec::from_iter(all.iter().map(Buffer::region)));
    // SAFETY: the buffers are the device's, match the sample, and are nobody else's.
    unsafe { kernel.launch(&read, &written) }?;
    let mut contents = Vec::new();
    for output in &outputs {
        contents.push(match output {
            Buffer::Host(content) => content.clone(),
            Buffer::Device(buffer) => buffer.memory.download().await?,
        });
    }
    Ok(contents)
}

/// Describes the first element at which the outputs of two devices disagree.
pub(crate) fn mismatch(
    sample: &Sample,
    got: &[HostBuffer],
    expected: &[HostBuffer],
) -> Option<String> {
    let mut pairs = got.iter().zip(expected).enumerate();
    pairs.find_map(|(at, (x, y))| sample.mismatch(at, x.bytes(), y.bytes()))
}

/// Compiles and runs each of `samples` afresh, also with shaders that `settings` avoid.
pub async fn examine(
    adapter: &Adapter,
    settings: &Settings,
    cpu: &dyn Device,
    samples: impl Iterator<Item = &Sample>,
) -> Result<Examination> {
    let settings =
        Settings { cache: None, avoided: Vec::new(), reference: None, ..settings.clone() };
    let (mut gpu, before) = (adapter.open(&settings)?, settings.counters.get());
    let (mut report, mut sound, mut wrong) = (Examination::default(), BTreeSet::new(), Vec::new());
    for sample in samples {
        let Some(recipe) = sample.with_spec(|spec| recipe(spec, gpu.limits())) else {
            report.unsupported += 1;
            continue;
        };
        let shaders =
            BTreeSet::from_iter(recipe.passes.iter().map(|pass| pass.source.name.clone()));
        let expected = run_sample(cpu, sample).await?;
        let verdict = run_sample(&gpu, sample).await.and_then(|got| {
            mismatch(sample, &got, &expected)
                .map_or(Ok(()), |mismatch| Err(err!(DataLoss, "{mismatch}")))
        });
        let Err(fault) = verdict else {
            report.passed += 1;
            sound.extend(shaders);
            continue;
        };
        let is_rejection = fault.code() == Code::Unimplemented;
        if !is_rejection && fault.code() != Code::ResourceExhausted {
            wrong.push(shaders);
        }
        let (sample, fault) = (sample.name.clone(), fault.to_string());
        report.findings.push(Finding { sample, fault, is_rejection });
        if gpu.loss().is_some() {
            gpu = adapter.open(&settings)?;
        }
    }
    // Where some shaders of a wrong sample were right elsewhere, the others are to blame.
    let blame = |shaders: BTreeSet<String>| {
        if shaders.is_subset(&sound) { shaders } else { &shaders - &sound }
    };
    report.suspects =
        wrong.into_iter().flat_map(blame).collect::<BTreeSet<_>>().into_iter().collect();
    report.shaders = (settings.counters.get() - before).compiles;
    Ok(report)
}
