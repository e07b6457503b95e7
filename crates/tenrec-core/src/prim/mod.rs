//! The primitives that every op lowers to, and that every device implements.
//!
//! A primitive sees its operands as flat arrays and carries its own geometry, so a reshape costs
//! nothing. Layouts are row-major and written as `[outer, .., inner]`. Unless a primitive says
//! otherwise, it takes every dtype for which it makes sense, and its data operands share one.
//! 16-bit floats are computed through float32, and integer arithmetic wraps.

mod attention;
mod display;
mod epilogue;
mod expr;
mod pixels;
mod validate;
mod view;
mod window;

pub use attention::{Attention, Mask};
pub use epilogue::{Activation, Addition, Epilogue, Narrow, ZeroPoints};
pub use expr::{BinaryOp, CompareOp, Expr, Term, TermId, UnaryOp};
pub use pixels::{Filter, FilterKind, Forest, Split};
pub use view::{Strides, View};
pub use window::{Conv, Pool, PoolKind, Window};

use crate::Shape;

/// One unit of work for a device. Each variant documents `inputs -> outputs`.
#[derive(Clone, Debug, PartialEq)]
pub enum Prim {
    /// `one input per view -> [shape]`
    Map(Map),
    /// `any number of inputs -> the array that the pieces write`
    ///
    /// Pieces are copied in order, so a later one overwrites an earlier one. Together they write
    /// every element.
    Copy(Vec<Piece>),
    /// `[outer, len, inner] -> [outer, inner]`
    Reduce(ReduceOp, Axis),
    /// `one input per view -> [outer, inner]`: the reduction of a map's float32 result.
    ///
    /// No op lowers to it. The optimiser makes it, for devices that support it.
    MapReduce(Box<Map>, ReduceOp, Axis),
    /// `[outer, len, inner] -> [outer, len, inner]`
    Scan(Scan),
    /// `a, b, epilogue operands -> [batch.., m, n]`
    MatMul(MatMul),
    /// `input, filter, epilogue operands -> output`
    Conv(Conv, Epilogue),
    /// `output gradient, filter -> input gradient`, also known as transposed convolution.
    ConvInputGrad(Conv),
    /// `input, output gradient -> filter gradient`
    ConvFilterGrad(Conv),
    /// `input -> output`
    Pool(PoolKind, Pool),
    /// `input -> int64 output`: where in its image (`[spatial.., channels]`, flat) each window's
    /// first maximum lies.
    PoolArgMax(Pool),
    /// For [`PoolKind::Max`], `output gradient, input -> input gradient`, where each window's first
    /// maximum gets the gradient. Otherwise `output gradient -> input gradient`.
    PoolGrad(PoolKind, Pool),
    /// `[rows, len] -> [rows, len]`
    Softmax { rows: usize, len: usize, log: bool },
    /// `x [rows, len], scale [len], shift [len] -> [rows, len]`:
    /// `(x - mean) / sqrt(variance + epsilon) * scale + shift`, with each row's biased variance.
    LayerNorm { rows: usize, len: usize, epsilon: f32 },
    /// `q, k, v, the bias and the mask if there are any -> output`
    ///
    /// No op lowers to it. The optimiser makes it of other primitives, for devices that support it.
    Attention(Box<Attention>),
    /// `table, indices -> slices`
    Gather(Gather),
    /// `base, indices, updates -> result`
    Scatter(Scatter),
    /// `[rows, len] -> values [rows, k], int32 positions [rows, k]`: the largest first, and equal
    /// values in their original order.
    TopK { rows: usize, len: usize, k: usize },
    /// `x [outer, len, inner], int32 sources [size, taps], weights [size, taps]
    /// -> [outer, size, inner]`
    ///
    /// Each output is the weighted sum of `taps` positions along the axis, which must lie on it.
    /// Resizing in all its methods, and its gradient, is one of these per axis. Floats only.
    Resample { axis: Axis, size: usize, taps: usize },
    /// `uint32 [6] -> any number of samples`
    ///
    /// The input is a Philox-4x32-10 counter (four words, lowest first) and then its key. The
    /// samples are those that TensorFlow's CPU kernels draw from the same state.
    Random(Distribution),
    /// `x [outer, len, inner], weights [taps] if it is weighted -> [outer, size, inner]`, in float32.
    Filter(Filter),
    /// `rows, splits, first leaves, weights, decisive leads -> winners or sums`
    Forest(Forest),
}

impl Prim {
    /// Whether the first output may be the very memory of `input`, if their sizes and dtypes match.
    pub fn may_overwrite(&self, input: usize) -> bool {
        match self {
            Prim::Map(map) => map.views[input].is_dense(&map.shape),
            Prim::Scatter(_) => input == 0,
            Prim::Copy(pieces) => {
                let [base, patches @ ..] = &pieces[..] else { return false };
                let stays = base.from.is_dense(&base.shape) && base.to.is_dense(&base.shape);
                stays && base.input == input && patches.iter().all(|piece| piece.input != input)
            }
            _ => false,
        }
    }

    /// That of a matmul or convolution.
    pub fn epilogue(&self) -> Option<&Epilogue> {
        match self {
            Prim::MatMul(MatMul { epilogue, .. }) | Prim::Conv(_, epilogue) => Some(epilogue),
            _ => None,
        }
    }

    pub fn epilogue_mut(&mut self) -> Option<&mut Epilogue> {
        match self {
            Prim::MatMul(MatMul { epilogue, .. }) | Prim::Conv(_, epilogue) => Some(epilogue),
            _ => None,
        }
    }

    /// A name for profiles and messages.
    pub fn name(&self) -> &'static str {
        match self {
            Prim::Map(_) => "map",
            Prim::Copy(_) => "copy",
            Prim::Reduce(..) => "reduce",
            Prim::MapReduce(..) => "map-reduce",
            Prim::Scan(_) => "scan",
            Prim::MatMul(_) => "matmul",
            Prim::Conv(..) => "conv",
            Prim::ConvInputGrad(_) => "conv-input-grad",
            Prim::ConvFilterGrad(_) => "conv-filter-grad",
            Prim::Pool(..) => "pool",
            Prim::PoolArgMax(_) => "pool-argmax",
            Prim::PoolGrad(..) => "pool-grad",
            Prim::Softmax { .. } => "softmax",
            Prim::LayerNorm { .. } => "layer-norm",
            Prim::Attention(_) => "attention",
            Prim::Gather(_) => "gather",
            Prim::Scatter(_) => "scatter",
            Prim::TopK { .. } => "top-k",
            Prim::Resample { .. } => "resample",
            Prim::Random(_) => "random",
            Prim::Filter(_) => "filter",
            Prim::Forest(_) => "forest",
        }
    }
}

/// An expression evaluated at every index of `shape`, with input `i` read through `views[i]`.
/// The inputs' dtypes may differ.
#[derive(Clone, Debug, PartialEq)]
pub struct Map {
    pub shape: Shape,
    pub views: Vec<View>,
    pub expr: Expr,
}

/// `output[to(index)] = inputs[input][from(index)]` for every index of `shape`.
/// `to` never names an element twice.
#[derive(Clone, Debug, PartialEq)]
pub struct Piece {
    pub input: usize,
    pub shape: Shape,
    pub from: View,
    pub to: View,
}

/// One axis of an array, with the axes before and after it flattened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    pub outer: usize,
    pub len: usize,
    pub inner: usize,
}

impl Axis {
    pub fn of(shape: &[usize], axis: usize) -> Axis {
        let (outer, inner) = (shape[..axis].iter().product(), shape[axis + 1..].iter().product());
        Axis { outer, len: shape[axis], inner }
    }
}

/// Over an empty axis each gives its identity: 0, 1, or the infinity or integer limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReduceOp {
    Sum,
    /// The sum divided by the length: NaN for no floats, 0 for no integers. Integers are summed in
    /// 64 bits and the quotient is truncated.
    Mean,
    Product,
    /// NaN wins. On bools it is "any".
    Max,
    /// NaN wins. On bools it is "all".
    Min,
    /// The int64 position of the first maximum.
    ArgMax,
    /// The int64 position of the first minimum.
    ArgMin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScanOp {
    Sum,
    Product,
    LogSumExp,
}

/// A running total along an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scan {
    pub op: ScanOp,
    pub axis: Axis,
    /// Whether each total leaves out its own element.
    pub exclusive: bool,
    pub reverse: bool,
}

/// A batch of matrix products. Views express transposed and broadcast operands; their strides are
/// never negative.
#[derive(Clone, Debug, PartialEq)]
pub struct MatMul {
    pub batch: Shape,
    pub m: usize,
    pub k: usize,
    pub n: usize,
    /// Over `[batch.., m, k]`.
    pub a: View,
    /// Over `[batch.., k, n]`.
    pub b: View,
    pub epilogue: Epilogue,
}

/// Picks slices by index: `table [batch, outer, bounds.., inner]` and int32 or int64
/// `indices [batch, count, bounds.len()]` give `[batch, outer, count, inner]`.
/// An index outside its bound is `InvalidArgument`.
#[derive(Clone, Debug, PartialEq)]
pub struct Gather {
    pub batch: usize,
    pub outer: usize,
    pub bounds: Shape,
    pub inner: usize,
    pub count: usize,
}

/// Copies `base [bounds.., inner]`, then applies `updates [count, inner]` in order at int32 or
/// int64 `indices [count, bounds.len()]`. An index outside its bound is `InvalidArgument`, found
/// before anything is written.
#[derive(Clone, Debug, PartialEq)]
pub struct Scatter {
    pub bounds: Shape,
    pub inner: usize,
    pub count: usize,
    /// `old = combine(old, update)`, with `Add`, `Sub`, `Mul`, `Div`, `Max` or `Min`. Without it
    /// the update replaces the old value.
    pub combine: Option<BinaryOp>,
    /// Whether an update at a negative index is dropped instead of refused.
    pub skip_negative: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    /// The generator's words, as 32- or 64-bit integers (the low word first).
    Bits,
    /// Floats in `[0, 1)`.
    Uniform,
    Normal,
    /// Normal, without the samples beyond two standard deviations.
    TruncatedNormal,
}
