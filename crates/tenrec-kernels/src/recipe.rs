//! What a GPU device does to run one primitive.

use std::ops::Range;
use std::sync::Arc;

use tenrec_core::{Error, Precision};
use tenrec_shader::{Dialect, Source};

use crate::Problem;

/// What a device can take in one pass. Recipes split their work to stay within it.
#[derive(Clone, Debug, PartialEq)]
pub struct Limits {
    pub dialect: Dialect,
    /// Whether workgroups are loops on a processor, where workgroup memory gains nothing.
    pub is_processor: bool,
    /// The largest allocation. In GLSL, the largest texture.
    pub buffer_bytes: u64,
    /// The largest window. Only WGSL has a limit below `buffer_bytes`.
    pub window_bytes: u64,
    /// The most inputs of one pass.
    pub inputs: usize,
    /// The most outputs of one pass. Only GLSL has more than one.
    pub outputs: usize,
    pub workgroup_invocations: u32,
    pub workgroup_bytes: u32,
    /// The most workgroups along each axis of a pass.
    pub workgroups: u32,
    /// The most loop iterations of one invocation in total. Some drivers silently stop there.
    pub loop_iterations: u32,
    pub features: Features,
}

impl Limits {
    /// Whether workgroups of this size exist, and gain from sharing `bytes` of memory.
    pub(crate) fn cooperates(&self, invocations: u32, bytes: u32) -> bool {
        self.dialect != Dialect::Glsl
            && !self.is_processor
            && invocations <= self.workgroup_invocations
            && bytes <= self.workgroup_bytes
    }
}

/// What only some devices have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Features {
    /// Whether an invocation can hold well over 64 words at no loss. On Intel's GPUs it cannot.
    pub has_many_registers: bool,
    /// Whether WGSL has subgroups, of at least 8 invocations.
    pub has_subgroups: bool,
    pub matrices: Option<Matrices>,
}

/// Cooperative matrices that multiply float16 and add up in float32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Matrices {
    /// 8 or 16.
    pub side: usize,
    /// The most invocations that a subgroup may have: a power of two, from 8 to 64.
    pub lanes: usize,
}

/// Passes that run in order, and together write every output.
#[derive(Clone, Debug, Default)]
pub struct Recipe {
    /// Sizes in bytes.
    pub temporaries: Vec<usize>,
    pub passes: Vec<Pass>,
    pub checks: Vec<Check>,
    /// Its product, if timing could find that a better tile.
    pub problem: Option<Problem>,
    /// The permission to round that it takes up.
    pub precision: Precision,
}

/// An operand of the kernel, or memory that lasts for one launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    Input(usize),
    Output(usize),
    Temporary(usize),
}

/// The part of a buffer that a shader sees.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Window {
    pub storage: Storage,
    /// `None` is all of it, and the only choice outside WGSL.
    pub bytes: Option<Range<u64>>,
}

/// One dispatch or draw. No output is among its inputs.
#[derive(Clone, Debug)]
pub struct Pass {
    pub source: Arc<Source>,
    /// `4 * source.param_vectors` words.
    pub params: Vec<u32>,
    pub inputs: Vec<Window>,
    pub output: Window,
    /// Each is as large as the first.
    pub more_outputs: Vec<Window>,
    /// How many workgroups run. GLSL ignores it, and draws the whole output.
    pub workgroups: [u32; 3],
    /// Whether it only rearranges constant weights into a temporary, which a device may keep.
    pub is_packing: bool,
    /// What the first parameter grows by to start one workgroup later. With that a device may run
    /// the pass in parts.
    pub stride: u32,
    /// An estimate of its time, in multiply-adds.
    pub work: u64,
}

/// A fault in the inputs' values, such as an index out of range. Passes stay in bounds regardless,
/// and the device reports the fault when something that depends on the outputs is read.
#[derive(Clone, Debug)]
pub struct Check {
    /// A temporary whose first word is not zero if the fault occurred.
    pub flag: usize,
    pub error: Error,
}
