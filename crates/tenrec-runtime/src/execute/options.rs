//! How an engine is set up.

use tenrec_core::Precision;

use super::FileAccess;
use crate::device::{Accelerators, DeviceSpec};
#[cfg(feature = "gpu")]
use crate::device::{GpuOptions, HostGpu};

#[derive(Clone)]
pub struct Options {
    /// The most threads that one kernel uses. `None` leaves it to `TENREC_THREADS` or the machine.
    pub threads: Option<usize>,
    /// How many `CPU:n` devices to list. They share the processors and the memory.
    pub cpus: usize,
    /// The other devices, which are listed after the CPUs.
    pub accelerators: Accelerators,
    /// Where work runs unless it is placed. Empty is the first CPU.
    pub default_device: DeviceSpec,
    /// The one accelerator, if it is the host application's own context.
    #[cfg(feature = "gpu")]
    pub host_gpu: Option<HostGpu>,
    /// What the GPUs have asked of their drivers.
    #[cfg(feature = "gpu")]
    pub gpu_counters: std::sync::Arc<tenrec_gpu::Counters>,
    /// Whether a primitive that its device does not support is an error, instead of running on
    /// the CPU.
    pub strict_device: bool,
    /// What graphs may round their weights and activations to, unless they train.
    pub precision: Precision,
    /// Whether programs are folded and fused. Turning it off is for testing those passes.
    pub optimize: bool,
    /// Whether the CPU takes a plan's independent kernels last to first. It is for testing that
    /// plans know their dependencies.
    pub reverses_branches: bool,
    /// What the program's own ops and graphs may read and write.
    pub files: FileAccess,
    /// The same for the ops of a loaded model, which may also read the model's own folder.
    pub model_files: FileAccess,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            threads: None,
            cpus: 1,
            accelerators: Accelerators::default(),
            default_device: DeviceSpec::default(),
            #[cfg(feature = "gpu")]
            host_gpu: None,
            #[cfg(feature = "gpu")]
            gpu_counters: Default::default(),
            strict_device: false,
            precision: Precision::Float32,
            optimize: true,
            reverses_branches: false,
            files: FileAccess::ALL,
            model_files: FileAccess::NOTHING,
        }
    }
}

#[cfg(feature = "gpu")]
impl Options {
    /// These options with the GPUs and the default device that `gpus` and the user's settings give.
    pub fn with_gpus(mut self, mut gpus: GpuOptions) -> tenrec_core::Result<Options> {
        self.gpu_counters = gpus.counters.clone();
        if let Some(driver) = gpus.host.take() {
            self.default_device = DeviceSpec::parse(gpus.device.as_deref().unwrap_or("GPU:0"))?;
            let (host, accelerators) = HostGpu::new(driver, gpus, self.threads)?;
            return Ok(Options { accelerators, host_gpu: Some(host), ..self });
        }
        let (accelerators, default_device) = gpus.open(self.threads)?;
        Ok(Options { accelerators, default_device, ..self })
    }
}
