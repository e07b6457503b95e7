//! Solving and decomposing batches of matrices, in float32, float64 or complex128.
//!
//! Nearly all the time goes into the few loops of `kernels`. Large matrices share those among
//! threads, and small ones get a thread each.
//!
//! This crate is internal. Its interface may change in any release; use the `tenrec` crate.

mod field;
mod kernels;
mod matrix;
mod problems;
mod reflections;
mod spectra;
#[cfg(test)]
mod tests;
mod triangular;
mod tridiagonal;

use std::ops::Range;

use tenrec_core::prim::View;
use tenrec_core::{Complex64, DType, Result, Shape, Threads, Value, bail};

use self::field::Field;
use self::matrix::Matrix;
pub use self::problems::Problem;

/// Solves `problem` for each of a batch of matrices, with their right-hand sides if it takes any.
/// The batch axes broadcast. The results have the type of `matrices` and the given `shapes`, and
/// those that the problem leaves out are zero.
pub fn solve(
    problem: Problem,
    matrices: &Value,
    sides: Option<&Value>,
    shapes: &[Shape],
    threads: Threads<'_>,
) -> Result<Vec<Value>> {
    let dtype = matrices.dtype();
    let solve_some = match dtype {
        DType::F32 => Batch::solve::<f32>,
        DType::F64 => Batch::solve::<f64>,
        DType::C128 => Batch::solve::<Complex64>,
        _ => bail!(Internal, "linear algebra does not take {dtype}"),
    };
    let operands = [matrices, sides.unwrap_or(matrices)];
    let [left, right] = operands.map(|x| Shape::from(&x.shape()[..x.shape().rank() - 2]));
    let shape = left.broadcast(&right)?;
    let (count, outputs) = (shape.count(), &shapes[..problem.outputs()]);
    let mut parts = Vec::new();
    if outputs.iter().any(|shape| shape.count() > 0) {
        let views = [left, right].map(|own| View::broadcast(&own, shape.rank()));
        let sizes = outputs.iter().map(|shape| shape.count() / count).collect();
        let batch = Batch { problem, operands, shape, views, sizes, threads };
        let side = matrices.shape()[matrices.shape().rank() - 1];
        let nanoseconds = (matrices.count() / count * (side + 64) / 8 + 200).saturating_mul(count);
        parts =
            threads.map(Threads::ranges(count, nanoseconds), &|some| solve_some(&batch, some))?;
    }
    let output = |(at, shape): (usize, &Shape)| match &Vec::from_iter(
        parts.iter().filter_map(|part| part.get(at).cloned()),
    )[..]
    {
        [] => Value::zeros(dtype, shape),
        [whole] => whole.clone().reshaped(shape),
        parts => Value::joined(dtype, shape, parts),
    };
    shapes.iter().enumerate().map(output).collect()
}

struct Batch<'a> {
    problem: Problem,
    operands: [&'a Value; 2],
    shape: Shape,
    views: [View; 2],
    /// The elements that one matrix adds to each output.
    sizes: Vec<usize>,
    threads: Threads<'a>,
}

impl Batch<'_> {
    fn matrix<T: Field>(&self, operand: usize, index: usize) -> Result<Matrix<T>> {
        let shape = self.operands[operand].shape();
        let (rows, columns) = (shape[shape.rank() - 2], shape[shape.rank() - 1]);
        let start = self.views[operand].position(&self.shape, index) * rows * columns;
        Matrix::from_slice(rows, columns, &self.operands[operand].as_slice()?[start..])
    }

    fn solve<T: Field>(&self, indices: Range<usize>) -> Result<Vec<Value>> {
        let zeros = self.sizes.iter().map(|size| Value::zeros(T::DTYPE, [size * indices.len()]));
        let mut values = zeros.collect::<Result<Vec<_>>>()?;
        let outputs = values.iter_mut().map(Value::as_mut_slice);
        let mut outputs = outputs.collect::<Result<Vec<&mut [T]>>>()?;
        for (done, index) in indices.enumerate() {
            let mut own = [&mut [][..], &mut [], &mut []];
            for ((own, output), size) in own.iter_mut().zip(&mut outputs).zip(&self.sizes) {
                *own = &mut output[done * size..][..*size];
            }
            self.problem.solve(&|operand| self.matrix(operand, index), own, self.threads)?;
        }
        Ok(values)
    }
}
