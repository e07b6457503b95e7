//! The CPU device: multi-threaded kernels for every primitive, with the instruction set chosen at
//! run time.
//!
//! This crate is internal. Its interface may change in any release; use the `tenrec` crate.

mod dense;
mod general;
mod io;
mod math;
mod parallel;
mod pool;
mod simd;

use tenrec_core::environment::{switch, variable};
use tenrec_core::prim::Prim;
use tenrec_core::{Buffer, Device, FlushDenormals, HostBuffer, Kernel, KernelSpec, Region, Result};

#[cfg(target_feature = "atomics")]
pub use crate::pool::{lose_worker, serve};
use crate::simd::Isa;

/// The browser's module does without that kernel, to stay small.
const HAS_ATTENTION: bool = !cfg!(target_family = "wasm");

/// Whether this is the browser's main module. To have room for the GPUs' code, it does without
/// narrow operands.
pub const IS_COMPACT: bool = cfg!(all(target_family = "wasm", not(feature = "relaxed-simd")));

/// The host's processors as a [`Device`]. It supports every primitive, but narrow operands only where
/// they save time.
#[derive(Clone, Debug)]
pub struct Cpu {
    threads: usize,
    isa: Isa,
    /// Unless `TENREC_WINOGRAD` turns it off.
    uses_winograd: bool,
}

impl Cpu {
    /// A device whose kernels use at most `threads` threads. `None` stands for
    /// `TENREC_THREADS`, or else one per physical core. All devices share one pool of threads.
    pub fn new(threads: Option<usize>) -> Cpu {
        let setting = || std::env::var("TENREC_THREADS").ok()?.parse().ok().filter(|&n| n > 0);
        let threads = threads.or_else(setting).unwrap_or_else(pool::cores);
        let uses_winograd = !matches!(variable("TENREC_WINOGRAD", switch), Ok(Some(false)));
        Cpu { threads: threads.clamp(1, pool::MAX_THREADS), isa: Isa::detect(), uses_winograd }
    }

    /// The instruction set in use: `avx512`, `avx2` or `baseline`. `TENREC_ISA` can lower it.
    pub fn instruction_set(&self) -> &'static str {
        self.isa.name()
    }

    /// A device for each instruction set that this machine can run, with one and three threads.
    #[cfg(test)]
    fn variants() -> Vec<Cpu> {
        Isa::available()
            .into_iter()
            .flat_map(|isa| [1, 3].map(|threads| Cpu { threads, isa, uses_winograd: true }))
            .collect()
    }
}

impl Device for Cpu {
    fn kind(&self) -> &str {
        "CPU"
    }

    fn uses_host_memory(&self) -> bool {
        true
    }

    fn holds(&self, buffer: &Buffer) -> bool {
        matches!(buffer, Buffer::Host(_))
    }

    unsafe fn allocate(&self, bytes: usize) -> Result<Buffer> {
        // SAFETY: the caller writes the buffer before reading it.
        unsafe { HostBuffer::uninit(bytes) }.map(Buffer::Host)
    }

    fn upload(&self, bytes: &HostBuffer) -> Result<Buffer> {
        Ok(Buffer::Host(bytes.clone()))
    }

    fn supports(&self, spec: &KernelSpec<'_>) -> bool {
        match spec.prim {
            Prim::Attention(_) => HAS_ATTENTION,
            Prim::MapReduce(map, _, axis) => general::map_reduce::pays(map, *axis),
            _ => dense::supports(self, spec),
        }
    }

    fn threads(&self) -> usize {
        self.threads
    }

    fn side_by_side(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        pool::share(self.threads, tasks, task);
    }

    fn prepare(&self, spec: &KernelSpec<'_>) -> Result<Box<dyn Kernel>> {
        spec.validate()?;
        let _mode = FlushDenormals::enter();
        let kernel = match spec.prim {
            Prim::MatMul(_) | Prim::Conv(..) | Prim::ConvInputGrad(_) | Prim::ConvFilterGrad(_) => {
                dense::prepare(self, spec)
            }
            Prim::Attention(attention) if HAS_ATTENTION => {
                Ok(dense::attention::kernel(self, attention))
            }
            _ => general::prepare(self, spec),
        };
        Ok(Box::new(Flushing(kernel?)))
    }
}

/// Runs a kernel with denormals as zeros. The pool's workers are always in that mode.
struct Flushing(Box<dyn Kernel>);

impl Kernel for Flushing {
    unsafe fn launch(&self, inputs: &[Region<'_>], outputs: &[Region<'_>]) -> Result<()> {
        let _mode = FlushDenormals::enter();
        // SAFETY: as the caller promises.
        unsafe { self.0.launch(inputs, outputs) }
    }

    fn precision(&self) -> tenrec_core::Precision {
        self.0.precision()
    }
}
