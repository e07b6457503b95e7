//! A GPU that is the host application's own context.

use std::any::Any;
use std::sync::Arc;

use tenrec_core::{Buffer, Device, Result, ensure, err};
use tenrec_gpu::{Driver, Environment, Gpu};
use tenrec_recovery::{Recovering, Reopen};

use super::recovery::RecoveryOptions;
use super::{Accelerators, GpuOptions};

const LOST: &str = "the GPU was lost: hand over a new context";

#[derive(Clone)]
pub struct HostGpu {
    device: Recovering,
    options: GpuOptions,
}

fn open(driver: Arc<dyn Driver>, options: &GpuOptions) -> Result<Arc<dyn Device>> {
    let settings = options.settings(driver.info(), &Environment::read()?);
    Ok(Arc::new(Gpu::new(driver, &settings)))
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
        let device = recovery.wrap(0, open(driver, &options)?, reopen);
        let list = Accelerators::from_iter([Arc::new(device.clone()) as _]);
        Ok((HostGpu { device, options }, Accelerators { losses: recovery.losses(), ..list }))
    }

    pub(crate) fn hand_over(&self, driver: Arc<dyn Driver>) -> Result<()> {
        self.device.hand_over(open(driver, &self.options)?)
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
