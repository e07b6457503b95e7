//! Kernels as closures over their operands.

use bytemuck::Pod;
use tenrec_core::{Kernel, Region, Result};

use crate::io::{self, Shared};

/// The memory of one launch, which keeps the promises of [`Kernel::launch`].
#[derive(Clone, Copy)]
pub(super) struct Operands<'a> {
    pub inputs: &'a [Region<'a>],
    pub outputs: &'a [Region<'a>],
}

// SAFETY: the regions are plain memory, and the tasks of a launch write disjoint parts of it.
unsafe impl Sync for Operands<'_> {}

#[inline]
fn address(region: &Region<'_>) -> *mut u8 {
    match *region {
        Region::Host { data, .. } => data,
        Region::Device(_) => std::ptr::null_mut(),
    }
}

impl<'a> Operands<'a> {
    /// Where an input starts, for kernels that may overwrite it.
    #[inline]
    pub fn source(&self, index: usize) -> *const u8 {
        address(&self.inputs[index])
    }

    /// Where an operand starts. The outputs are numbered after the inputs.
    pub fn address(&self, index: usize) -> *mut u8 {
        address(self.inputs.get(index).unwrap_or_else(|| &self.outputs[index - self.inputs.len()]))
    }

    /// Where the first output starts.
    #[inline]
    pub fn target(&self) -> *mut u8 {
        address(&self.outputs[0])
    }

    /// An input that the output does not overwrite, as elements of its own type or as bytes.
    #[inline]
    pub fn input<T: Pod>(&self, index: usize) -> &'a [T] {
        // SAFETY: a launch's regions are valid, and aligned for their types.
        unsafe { io::input(&self.inputs[index]) }
    }

    /// An output, as elements of its own type or as bytes. Each task takes its own part.
    #[inline]
    pub fn output<T: Pod>(&self, index: usize) -> Shared<'a, T> {
        // SAFETY: as for `input`.
        unsafe { Shared::of(&self.outputs[index]) }
    }
}

pub(super) fn kernel(
    body: impl Fn(Operands<'_>) -> Result<()> + Send + Sync + 'static,
) -> Box<dyn Kernel> {
    struct Closure<F>(F);

    impl<F: Fn(Operands<'_>) -> Result<()> + Send + Sync> Kernel for Closure<F> {
        unsafe fn launch(&self, inputs: &[Region<'_>], outputs: &[Region<'_>]) -> Result<()> {
            (self.0)(Operands { inputs, outputs })
        }
    }
    Box::new(Closure(body))
}
