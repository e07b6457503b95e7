//! A GPU that is the host application's own context.

use std::any::Any;
use std::sync::Arc;

use tenrec_core::{Buffer, Device, Result, ensure, err};
use tenrec_gpu::{Budget, Driver, Environment, Gpu, Reference, Settings};
use tenrec_recovery::{Recovering, Reopen};

use super::recovery::RecoveryOptions;
use super::{Accelerators, GpuOptions};

const LOST: &str = "the GPU was lost: hand over a new context";

#[derive(Clone)]
pub struct HostGpu {
    device: Recovering,
    options: GpuOptions,
    budget: Arc<Budget>,
}

fn open(
    driver: Arc<dyn Driver>,
    options: &GpuOptions,
    budget: &Arc<Budget>,
) -> Result<Arc<dyn Device>> {
    let settings = options.settings(driver.info(), &Environment::read()?);
    // A check of a shader would wait for the application's queue, so only earlier verdicts count.
    let reference = Some(Arc::new(Reference::remembered()));
    Ok(Arc::new(Gpu::new(driver, &Settings { reference, budget: budget.clone(), ..settings })))
}

impl HostGpu {
    /// The GPU, and the list in which it is the only one.
    pub(crate) fn new(
        driver: Arc<dyn Driver>,
        options: GpuOptions,
        threads: Option<usize>,
    ) -> Result<(HostGpu, Accelerators)> {
        let reopen: Reopen = Box::new(|| {
            let gone = err!(Unavailable, "only the application can hand over a new context");
            Box::pin(std::future::ready(Err(gone)))
        });
        let recovery = RecoveryOptions::read(options.fail_fast, threads)?;
        let budget = Arc::default();
        let device = recovery.wrap(0, open(driver, &options, &budget)?, reopen);
        let list = Accelerators::from_iter([Arc::new(device.clone()) as _]);
        Ok((
            HostGpu { device, options, budget },
            Accelerators { losses: recovery.losses(), ..list },
        ))
    }

    pub(crate) fn hand_over(&self, driver: Arc<dyn Driver>) -> Result<()> {
        self.device.hand_over(open(driver, &self.options, &self.budget)?)
    }

    /// Does `work` with the driver in use. No checkpoint reads anything back meanwhile.
    pub(crate) fn with<T>(&self, work: impl FnOnce(&Gpu) -> Result<T>) -> Result<T> {
        let held = self.device.hold_checkpoints();
        let inner = self.device.inner_device();
        let gpu = (&*inner as &dyn Any).downcast_ref();
        let result = gpu.ok_or_else(|| err!(Unavailable, "{LOST}")).and_then(work);
        drop(held);
        if result.is_err() {
            pollster::block_on(self.device.recover());
        }
        result
    }

    /// A tensor's buffer for one of the driver's.
    pub(crate) fn wrap(&self, inner: Buffer) -> Result<Buffer> {
        self.device.adopt(inner)
    }

    /// The buffer of `gpu` for a tensor's.
    pub(crate) fn unwrap(&self, buffer: &Buffer, gpu: &Gpu) -> Result<Buffer> {
        let inner = self.device.inner_buffer(buffer)?;
        ensure!(gpu.holds(&inner), Unavailable, "{LOST}");
        Ok(inner)
    }
}
