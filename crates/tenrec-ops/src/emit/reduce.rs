//! Reductions and matrix products over shaped values.

use tenrec_core::prim::{Axis, Epilogue, MatMul, Prim, ReduceOp, View};
use tenrec_core::{DType, Result, Shape, bail, ensure};

use super::{Emitter, Val};

impl Emitter {
    /// Reduces over `axes`, which stay in the result with size 1.
    pub fn reduce(&mut self, op: ReduceOp, x: Val, axes: &[usize]) -> Result<Val> {
        let source = self.shape(x);
        let is_reduced = |axis: &usize| axes.contains(axis) && source[*axis] != 1;
        let (reduced, kept): (Vec<usize>, Vec<usize>) = (0..source.rank()).partition(is_reduced);
        let shape: Shape =
            (0..source.rank()).map(|a| if is_reduced(&a) { 1 } else { source[a] }).collect();
        let finds_position = matches!(op, ReduceOp::ArgMax | ReduceOp::ArgMin);
        let dtype = if finds_position { DType::I64 } else { self.dtype(x) };
        let (Some(&first), Some(&last)) = (reduced.first(), reduced.last()) else {
            return if finds_position { self.zeros(dtype, shape) } else { Ok(x) };
        };
        let size =
            |axes: &mut dyn Iterator<Item = &usize>| axes.map(|&axis| source[axis]).product();
        let len = size(&mut reduced.iter());
        let is_one_run = kept.iter().all(|&axis| axis < first || axis > last || source[axis] == 1);
        // A run of axes at a time needs no transpose. Narrow types would be rounded in between.
        if !is_one_run && matches!(dtype, DType::F32 | DType::F64) {
            let gap = kept.iter().find(|&&axis| axis > first && source[axis] != 1);
            let (front, back) = reduced.split_at(reduced.partition_point(|axis| Some(axis) < gap));
            let partial = self.reduce(op, x, front)?;
            return self.reduce(op, partial, back);
        }
        let outer = size(&mut kept.iter().filter(|&&axis| axis < last));
        let inner = size(&mut kept.iter().filter(|&&axis| axis > last));
        let x = if is_one_run {
            x
        } else {
            let (before, after) = kept.split_at(kept.partition_point(|&axis| axis < last));
            self.transpose(x, &[before, &reduced, after].concat())?
        };
        self.prim(Prim::Reduce(op, Axis { outer, len, inner }), &[x], dtype, shape)
    }

    /// The product of the last two axes, each operand transposed if asked. The others broadcast.
    pub fn matmul(&mut self, a: Val, b: Val, transpose: [bool; 2]) -> Result<Val> {
        let (left, right) = (self.shape(a), self.shape(b));
        let ([a_batch @ .., a0, a1], [b_batch @ .., b0, b1]) = (&left[..], &right[..]) else {
            bail!("cannot multiply {left} by {right}: both must have rank 2 or more")
        };
        let (m, k) = if transpose[0] { (*a1, *a0) } else { (*a0, *a1) };
        let (depth, n) = if transpose[1] { (*b1, *b0) } else { (*b0, *b1) };
        ensure!(k == depth, "cannot multiply {left} by {right}: inner sizes are {k} and {depth}");
        let batch = Shape::from(a_batch).broadcast(&b_batch.into())?;
        let view = |shape: &Shape, transposed: bool| {
            let mut view = View::broadcast(shape, batch.rank() + 2);
            if transposed {
                view.strides.swap(batch.rank(), batch.rank() + 1);
            }
            view
        };
        let shape = [&batch[..], &[m, n]].concat();
        let (a_view, b_view) = (view(&left, transpose[0]), view(&right, transpose[1]));
        let product =
            MatMul { batch, m, k, n, a: a_view, b: b_view, epilogue: Epilogue::default() };
        self.prim(Prim::MatMul(product), &[a, b], self.dtype(a), shape)
    }
}
