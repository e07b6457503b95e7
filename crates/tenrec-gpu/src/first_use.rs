//! Comparing each kind of shader with the CPU, when it is first used with a driver's version.
//!
//! A kind is a shader's name. It is tried on one of the doctor's samples, if possible one with the
//! very same source, which then needs no compilation of its own.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;
use tenrec_core::{Code, Device, Result, bail};
use tenrec_kernels::{Recipe, Sample, Tile, recipe_with_tile, samples};

use crate::disk::DiskCache;
use crate::doctor::{mismatch, run_kernel, run_sample};
use crate::settings::covers;
use crate::{Gpu, Settings, Source};

/// The device that shaders are compared with, and the verdicts so far on one other device.
pub struct Reference {
    cpu: Option<Arc<dyn Device>>,
    /// What is wrong with each kind. It is empty for a sound one.
    faults: Mutex<HashMap<String, String>>,
}

impl Reference {
    pub fn new(cpu: Arc<dyn Device>) -> Reference {
        Reference { cpu: Some(cpu), faults: Mutex::default() }
    }

    /// One that checks nothing, and knows the verdicts that are on the disk.
    pub fn remembered() -> Reference {
        Reference { cpu: None, faults: Mutex::default() }
    }

    /// Whether the device may be made to wait for a trial's result.
    pub(crate) fn may_wait(&self) -> bool {
        self.cpu.is_some()
    }
}

/// Fails with `Unimplemented` if `gpu` miscomputes a kind of shader in the `recipe` of `primitive`.
pub(crate) fn check(
    gpu: &Gpu,
    settings: &Settings,
    primitive: &str,
    recipe: &Recipe,
) -> Result<()> {
    // A browser cannot wait for a read.
    let Some(reference) = settings.reference.as_ref().filter(|_| !cfg!(target_arch = "wasm32"))
    else {
        return Ok(());
    };
    let checker = Checker { gpu, settings, reference };
    for source in recipe.passes.iter().map(|pass| &pass.source) {
        let fault = match checker.remembered(&source.name, &|| checker.examine(primitive, source)) {
            // The check waits for another day, since the kernel itself may still fit.
            Err(error) if error.code() == Code::ResourceExhausted => continue,
            fault => fault?,
        };
        if !fault.is_empty() {
            bail!(Unimplemented, "{} is wrong on {}: {fault}", source.name, gpu.info());
        }
    }
    Ok(())
}

struct Checker<'a> {
    gpu: &'a Gpu,
    settings: &'a Settings,
    reference: &'a Reference,
}

impl Checker<'_> {
    /// The fault of `kind`: from memory, from the disk, or else from `examine`.
    fn remembered(&self, kind: &str, examine: &dyn Fn() -> Result<String>) -> Result<String> {
        if let Some(fault) = self.reference.faults.lock().get(kind) {
            return Ok(fault.clone());
        }
        let (info, cache) = (self.gpu.info(), self.settings.cache.as_ref());
        let disk = cache.map(|cache| DiskCache::new(&cache.join("verdicts"), info));
        // Another release has other shaders under the same names.
        let key = format!("{} {kind}", env!("CARGO_PKG_VERSION"));
        let fault = match disk.as_ref().and_then(|disk| disk.get(&key)) {
            Some(fault) => String::from_utf8_lossy(&fault).into(),
            None if self.reference.cpu.is_none() => String::new(),
            None => {
                let fault = examine()?;
                if let Some(Err(error)) = disk.map(|disk| disk.put(&key, fault.as_bytes())) {
                    tracing::debug!(%error, "cannot keep the verdict on {kind}");
                }
                fault
            }
        };
        let is_new = self.reference.faults.lock().insert(kind.into(), fault.clone()).is_none();
        if is_new && !fault.is_empty() {
            let warning = format_args!("the CPU stands in for {kind}, wrong on {info}: {fault}");
            self.settings.warn(warning);
        }
        Ok(fault)
    }

    fn examine(&self, primitive: &str, source: &Source) -> Result<String> {
        let _span = tracing::debug_span!("check", shader = source.name).entered();
        let mut samples = samples();
        samples.retain(|it| it.prim.name() == primitive || source.name.starts_with(it.prim.name()));
        // No sample is large enough to get every tile by itself.
        let limits = self.gpu.limits();
        let tile = Tile::all(limits).find(|tile| source.name.ends_with(&tile.to_string()));
        let mut known = Vec::new();
        for sample in &samples {
            let recipe = sample.with_spec(|spec| recipe_with_tile(spec, limits, tile));
            known.extend(recipe.into_iter().flat_map(|it| it.passes).map(|it| (it.source, sample)));
        }
        let same = known.iter().find(|(other, _)| **other == *source);
        if let Some((_, sample)) = same.or(known.iter().find(|it| it.0.name == source.name)) {
            return self.run(sample, tile);
        }
        // A fused map is as sound as its steps, and any other shader as its nearest relative.
        let mut parts = Vec::from_iter(known.iter().filter(|it| covers(&it.0.name, &source.name)));
        if parts.is_empty() {
            let shared = |name: &str| name.split('-').filter(|it| covers(it, &source.name)).count();
            parts.extend(known.iter().rev().max_by_key(|it| shared(&it.0.name)));
        }
        for (part, sample) in parts {
            let fault = self.remembered(&part.name, &|| self.run(sample, tile))?;
            if !fault.is_empty() {
                return Ok(fault);
            }
        }
        Ok(String::new())
    }

    /// A loss is no verdict, since it may have any cause.
    fn run(&self, sample: &Sample, tile: Option<Tile>) -> Result<String> {
        let Some(cpu) = &self.reference.cpu else { return Ok(String::new()) };
        let kernel = match sample.with_spec(|spec| self.gpu.kernel_with_tile(spec, tile)) {
            Err(error) if error.code() == Code::Unimplemented => return Ok(String::new()),
            kernel => kernel?,
        };
        let expected = at_once(run_sample(&**cpu, sample))?;
        let fault = match at_once(run_kernel(self.gpu, &kernel, sample)) {
            // No sample has a bad index, so the shader that looks for one is wrong.
            Err(error) if error.code() == Code::InvalidArgument => Some(error.to_string()),
            got => mismatch(sample, &got?, &expected),
        };
        Ok(fault.map_or_else(String::new, |fault| format!("in {}, {fault}", sample.name)))
    }
}

/// A native driver blocks when it is polled.
pub(crate) fn at_once<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    match pin!(work).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => result,
        Poll::Pending => bail!(Internal, "the driver does not wait for a read"),
    }
}
