//! A tensor of the graph under construction, with the operations that layers are made of.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Sub};

use tenrec_core::{DType, Dim, PartialShape, err};
use tenrec_graph::Output;
use tenrec_graph::edit::NewNode;
use tenrec_ops::{Attrs, attrs};

use crate::builder::Builder;

/// Axes are counted as in Python: the last is -1.
#[derive(Clone, Copy)]
pub(crate) struct Tensor<'a> {
    pub graph: &'a Builder,
    pub at: Output,
    /// Which steps of a sequence are no padding. The result of an operation has none.
    pub mask: Option<Output>,
}

impl<'a> Tensor<'a> {
    /// The same tensor, with the lifetime of another reference to its graph.
    pub fn moved_to(self, graph: &Builder) -> Tensor<'_> {
        Tensor { graph, at: self.at, mask: self.mask }
    }

    /// Another output of the same node.
    pub fn output(self, index: usize) -> Self {
        Tensor { at: Output { index, ..self.at }, ..self }
    }

    pub fn mask(self) -> Option<Self> {
        self.mask.map(|at| Tensor { at, mask: None, ..self })
    }

    pub fn masked(self, mask: Option<Tensor<'_>>) -> Self {
        Tensor { mask: mask.map(|mask| mask.at), ..self }
    }

    pub fn dtype(self) -> DType {
        self.graph.fact(self.at, |fact| Some(fact.port.dtype)).unwrap_or(DType::F32)
    }

    pub fn shape(self) -> PartialShape {
        self.graph.fact(self.at, |fact| fact.shape.clone())
    }

    pub fn rank(self) -> i64 {
        let rank = self.shape().rank().ok_or_else(|| err!("the rank of a tensor is not known"));
        self.graph.attempt(rank) as i64
    }

    /// `axis`, counted from the front. It is 0 if there is no such axis, which is a failure.
    pub fn axis(self, axis: i64) -> i64 {
        let rank = self.rank();
        self.graph.attempt(match (-rank..rank).contains(&axis) {
            true => Ok(axis.rem_euclid(rank)),
            false => Err(err!("a tensor of shape {} has no axis {axis}", self.shape())),
        })
    }

    /// One that exceeds 32 bits counts as unknown, so that arithmetic on a few cannot overflow.
    pub fn dim(self, axis: i64) -> Dim {
        let dim = *self.shape().dims()?.get(self.axis(axis) as usize)?;
        dim.filter(|&size| i32::try_from(size).is_ok())
    }

    /// The size of an axis that must not depend on the input.
    pub fn fixed_dim(self, axis: i64) -> i64 {
        let unknown = || err!("axis {axis} of {} must have a fixed size", self.shape());
        self.graph.attempt(self.dim(axis).ok_or_else(unknown)) as i64
    }

    /// The size of an axis, as a constant if it can be.
    pub fn size(self, axis: i64) -> Self {
        match self.dim(axis) {
            Some(size) => self.graph.int(size as i64),
            None => self.map("Shape").pick(0, axis),
        }
    }

    pub fn sizes(self) -> Vec<Self> {
        (0..self.rank()).map(|axis| self.size(axis)).collect()
    }

    /// Its value, if it is one integer that is known already.
    pub fn known_int(self) -> Option<i64> {
        self.graph.fact(self.at, |fact| fact.value.as_ref()?.to_i64().ok())
    }

    /// Tells the graph what its ops cannot infer.
    pub fn with_shape(self, shape: &PartialShape) -> Self {
        let refine = |()| self.graph.0.borrow_mut().draft.refine(self.at, shape);
        self.graph.attempt(self.graph.check().and_then(refine));
        self
    }

    pub fn with_sizes(self, sizes: &[Tensor<'_>]) -> Self {
        let dim = |size: &Tensor<'_>| usize::try_from(size.known_int()?).ok();
        self.with_shape(&sizes.iter().map(dim).collect())
    }

    /// The op with this tensor as its first input.
    pub fn op_with(self, op: &str, others: &[Tensor<'_>], attrs: Attrs) -> Self {
        let first: &[Tensor<'_>] = &[self];
        let arguments = Vec::from_iter([first].into_iter().chain(others.chunks(1)));
        self.graph.node(op, &arguments, attrs)
    }

    pub fn op(self, op: &str, others: &[Tensor<'_>]) -> Self {
        self.op_with(op, others, attrs! {})
    }

    pub fn map(self, op: &str) -> Self {
        self.op(op, &[])
    }

    /// The same tensor, once the nodes of `effects` have run.
    pub fn after(self, effects: &[Tensor<'_>]) -> Self {
        let node =
            NewNode::new(self.graph.local_name("Identity"), "Identity", &[self.at], attrs! {});
        self.graph.add(NewNode { control: effects.iter().map(|it| it.at.node).collect(), ..node })
    }

    /// A constant of the same type.
    pub fn like(self, number: f64) -> Self {
        self.graph.number(self.dtype(), number)
    }

    /// The op between this tensor and a number.
    pub fn against(self, op: &str, number: f64) -> Self {
        self.op(op, &[self.like(number)])
    }

    pub fn clip(self, low: f64, high: f64) -> Self {
        self.against("Minimum", high).against("Maximum", low)
    }

    /// It keeps its mask.
    pub fn cast(self, dtype: DType) -> Self {
        match self.dtype() == dtype {
            true => self,
            false => self.op_with("Cast", &[], attrs! { "DstT" => dtype }).masked(self.mask()),
        }
    }

    /// As the integers of `dtype`, with what they cannot hold clipped.
    pub fn saturate(self, dtype: DType) -> Self {
        let count = 2f64.powi(8 * dtype.size() as i32);
        let low = if dtype.name().starts_with('u') { 0.0 } else { -count / 2.0 };
        self.clip(low, low + count - 1.0).cast(dtype)
    }

    /// In at least float32, as statistics need.
    pub fn widened(self) -> Self {
        if self.dtype() == DType::F64 { self } else { self.cast(DType::F32) }
    }

    pub fn select(self, if_true: Tensor<'_>, if_false: Tensor<'_>) -> Self {
        self.op("SelectV2", &[if_true, if_false])
    }

    pub fn reduce(self, op: &str, axes: &[i64], keeps_axes: bool) -> Self {
        self.op_with(op, &[self.graph.ints(axes)], attrs! { "keep_dims" => keeps_axes })
    }

    /// The mean and the variance, with the axes kept.
    pub fn moments(self, axes: &[i64]) -> (Self, Self) {
        let mean = self.reduce("Mean", axes, true);
        (mean, (self - mean).map("Square").reduce("Mean", axes, true))
    }

    /// Scaled to a length of 1, unless its squared length is below `floor`.
    pub fn unit(self, axes: &[i64], floor: f64) -> Self {
        self * self.map("Square").reduce("Sum", axes, true).against("Maximum", floor).map("Rsqrt")
    }

    pub fn einsum(self, equation: &str, other: Tensor<'_>) -> Self {
        self.graph.node("Einsum", &[&[self, other]], attrs! { "equation" => equation })
    }

    pub fn gather(self, indices: Tensor<'_>, axis: i64) -> Self {
        self.op("GatherV2", &[indices, self.graph.int(axis)])
    }

    pub fn reshape(self, dims: &[i64]) -> Self {
        self.op("Reshape", &[self.graph.ints(dims)])
    }

    pub fn reshape_to(self, sizes: &[Tensor<'_>]) -> Self {
        self.op("Reshape", &[self.graph.stack(sizes, 0)]).with_sizes(sizes)
    }

    /// Replaces `count` axes, from `first` on, by axes of these sizes.
    pub fn regroup(self, first: i64, count: usize, with: &[Self]) -> Self {
        let (sizes, first) = (self.sizes(), self.axis(first) as usize);
        let (before, after) = (sizes.iter().take(first), sizes.iter().skip(first + count));
        self.reshape_to(&Vec::from_iter(before.chain(with).chain(after).copied()))
    }

    /// Makes one axis of `axis` and the next.
    pub fn merge_axes(self, axis: i64) -> Self {
        self.regroup(axis, 2, &[self.size(axis) * self.size(axis + 1)])
    }

    pub fn expand(self, axis: i64) -> Self {
        self.op("ExpandDims", &[self.graph.int(axis)])
    }

    /// With axes of size 1 added at `axis` until it has `rank`.
    pub fn expand_to(self, rank: i64, axis: i64) -> Self {
        (self.rank()..rank).fold(self, |x, _| x.expand(axis))
    }

    pub fn squeeze(self, axes: &[i64]) -> Self {
        self.op_with("Squeeze", &[], attrs! { "squeeze_dims" => axes.to_vec() })
    }

    pub fn transpose(self, order: &[i64]) -> Self {
        self.op("Transpose", &[self.graph.ints(order)])
    }

    pub fn move_axis(self, from: i64, to: i64) -> Self {
        let (from, to) = (self.axis(from), self.axis(to));
        let mut order = Vec::from_iter((0..self.rank()).filter(|&axis| axis != from));
        order.insert((to as usize).min(order.len()), from);
        if from == to { self } else { self.transpose(&order) }
    }

    pub fn reverse(self, axes: &[i64]) -> Self {
        self.op("ReverseV2", &[self.graph.ints(axes)])
    }

    /// Python's `start:end` along one axis.
    pub fn slice(self, axis: i64, start: i64, end: Option<i64>) -> Self {
        self.strided(axis, start, end, false)
    }

    /// The part that has these `sizes` and starts at `corner`.
    pub fn window(self, corner: &[Tensor<'_>], sizes: &[Tensor<'_>]) -> Self {
        self.op("Slice", &[corner, sizes].map(|it| self.graph.stack(it, 0))).with_sizes(sizes)
    }

    /// Python's `index` along one axis.
    pub fn pick(self, axis: i64, index: i64) -> Self {
        self.strided(axis, index, Some(index + 1), true)
    }

    fn strided(self, axis: i64, start: i64, end: Option<i64>, drops_axis: bool) -> Self {
        // No mask has bits for more axes, and the op refuses a rank that needs them.
        let axis = self.axis(axis).min(62) as usize;
        let last = |others, last| self.graph.ints(&[vec![others; axis], vec![last]].concat());
        let (before, this) = ((1i64 << axis) - 1, 1i64 << axis);
        let attrs = attrs! {
            "begin_mask" => before,
            "end_mask" => before | if end.is_none() { this } else { 0 },
            "shrink_axis_mask" => if drops_axis { this } else { 0 },
        };
        let bounds = [last(0, start), last(0, end.unwrap_or(0)), last(1, 1)];
        self.op_with("StridedSlice", &bounds, attrs)
    }

    /// `N` equal parts along the last axis.
    pub fn split<const N: usize>(self) -> [Self; N] {
        let parts = self.graph.int(-1).op_with("Split", &[self], attrs! { "num_split" => N });
        std::array::from_fn(|index| parts.output(index))
    }

    /// Adds zeros. `amounts` are before and after for each axis, from `first` on.
    pub fn pad(self, first: usize, amounts: &[i64]) -> Self {
        let mut all = [&vec![0; 2 * first], amounts].concat();
        all.resize(all.len().max(2 * self.rank() as usize), 0);
        self.op("Pad", &[self.graph.int_array(&[all.len() / 2, 2], &all)])
    }

    /// Each element `times` times in a row.
    pub fn repeat(self, axis: i64, times: i64) -> Self {
        let axis = self.axis(axis);
        if times == 1 { self } else { self.expand(axis + 1).tile(axis + 1, times).merge_axes(axis) }
    }

    pub fn tile(self, axis: i64, times: i64) -> Self {
        let times = (0..self.rank()).map(|other| if other == axis { times } else { 1 });
        self.op("Tile", &[self.graph.ints(&Vec::from_iter(times))])
    }

    /// 0, 1 and so on, below this number.
    pub fn count_up(self) -> Self {
        self.like(0.0).op("Range", &[self, self.like(1.0)])
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:literal),+) => {$(
        impl<'a> $trait<Tensor<'_>> for Tensor<'a> {
            type Output = Self;

            fn $method(self, other: Tensor<'_>) -> Self {
                self.op($op, &[other])
            }
        }

        impl $trait<f64> for Tensor<'_> {
            type Output = Self;

            fn $method(self, number: f64) -> Self {
                self.against($op, number)
            }
        }
    )+};
}

operators!(
    Add add "AddV2", Sub sub "Sub", Mul mul "Mul", Div div "RealDiv",
    BitAnd bitand "LogicalAnd", BitOr bitor "LogicalOr"
);

impl Neg for Tensor<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.map("Neg")
    }
}
