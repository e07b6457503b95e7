//! Operators and methods for the everyday ops. [`Op`] reaches all the others.

use std::ops::{Add, Div, Mul, Neg, Sub};

use tenrec_core::{DType, Result, Value, ensure};

use crate::{Op, Tensor};

/// A scalar of `like`'s type. An integer tensor takes only numbers that it can hold.
fn number_like(like: &Tensor, number: f64) -> Result<Tensor> {
    let (dtype, value) = (like.dtype(), Value::from_f64s(like.dtype(), [], &[number])?);
    ensure!(!dtype.is_integer() || value.to_f64()? == number, "{dtype} cannot hold {number}");
    Ok(Tensor::from_value(value))
}

fn int64s(numbers: impl IntoIterator<Item = i64>) -> Result<Tensor> {
    Value::vector(&Vec::from_iter(numbers)).map(Tensor::from_value)
}

fn axes(axes: &[isize]) -> Result<Tensor> {
    int64s(axes.iter().map(|&axis| axis as i64))
}

/// Operands broadcast. One that is passed by value may become the result's memory.
macro_rules! operators {
    ($($trait:ident $method:ident $op:literal),+) => {$(
        operators!(@ $trait $method, Tensor, Tensor, |x, y| Op::new($op).owned_input(x).owned_input(y).run_one());
        operators!(@ $trait $method, Tensor, &Tensor, |x, y| x.$method(y.clone()));
        operators!(@ $trait $method, &Tensor, Tensor, |x, y| x.clone().$method(y));
        operators!(@ $trait $method, &Tensor, &Tensor, |x, y| x.clone().$method(y));
        operators!(@ $trait $method, Tensor, f64, |x, y| { let y = number_like(&x, y)?; x.$method(y) });
        operators!(@ $trait $method, &Tensor, f64, |x, y| x.clone().$method(y));
        operators!(@ $trait $method, f64, Tensor, |x, y| number_like(&y, x)?.$method(y));
        operators!(@ $trait $method, f64, &Tensor, |x, y| x.$method(y.clone()));
    )+};
    (@ $trait:ident $method:ident, $left:ty, $right:ty, |$x:ident, $y:ident| $body:expr) => {
        impl $trait<$right> for $left {
            type Output = Result<Tensor>;

            fn $method(self, $y: $right) -> Result<Tensor> {
                let $x = self;
                $body
            }
        }
    };
}

operators!(Add add "AddV2", Sub sub "Sub", Mul mul "Mul", Div div "Div");

impl Neg for Tensor {
    type Output = Result<Tensor>;

    fn neg(self) -> Result<Tensor> {
        Op::new("Neg").owned_input(self).run_one()
    }
}

impl Neg for &Tensor {
    type Output = Result<Tensor>;

    fn neg(self) -> Result<Tensor> {
        -self.clone()
    }
}

macro_rules! unary {
    ($($method:ident $op:literal),+) => {$(
        #[doc = concat!("TensorFlow's `", $op, "`.")]
        pub fn $method(&self) -> Result<Tensor> {
            Op::new($op).input(self).run_one()
        }
    )+};
}

macro_rules! binary {
    ($($method:ident $op:literal),+) => {$(
        #[doc = concat!("TensorFlow's `", $op, "`, which broadcasts.")]
        pub fn $method(&self, other: &Tensor) -> Result<Tensor> {
            Op::new($op).inputs([self, other]).run_one()
        }
    )+};
}

macro_rules! reductions {
    ($($method:ident $op:literal),+) => {$(
        #[doc = concat!("TensorFlow's `", $op, "` over `over`. Negative axes count from the end.")]
        pub fn $method(&self, over: &[isize]) -> Result<Tensor> {
            Op::new($op).inputs([self, &axes(over)?]).run_one()
        }
    )+};
}

impl Tensor {
    unary!(abs "Abs", exp "Exp", log "Log", sqrt "Sqrt", tanh "Tanh", sigmoid "Sigmoid");
    unary!(square "Square", relu "Relu", softmax "Softmax", log_softmax "LogSoftmax");
    binary!(matmul "BatchMatMulV2", pow "Pow", maximum "Maximum", minimum "Minimum");
    binary!(equal "Equal", less "Less", greater "Greater");
    reductions!(sum "Sum", mean "Mean", max "Max", min "Min");

    /// The int64 position of the first maximum along `axis`.
    pub fn argmax(&self, axis: isize) -> Result<Tensor> {
        Op::new("ArgMax").inputs([self, &Tensor::scalar(axis as i64)?]).run_one()
    }

    /// The elements converted to `dtype`.
    pub fn cast(&self, dtype: DType) -> Result<Tensor> {
        Op::new("Cast").attr("DstT", dtype).input(self).run_one()
    }

    /// The same elements under another shape, in which one size may be -1 for "the rest".
    pub fn reshape(&self, shape: &[isize]) -> Result<Tensor> {
        Op::new("Reshape").inputs([self, &axes(shape)?]).run_one()
    }

    /// Axis `i` of the result is axis `order[i]` of this tensor.
    pub fn transpose(&self, order: &[isize]) -> Result<Tensor> {
        Op::new("Transpose").inputs([self, &axes(order)?]).run_one()
    }

    /// The block of `size` elements that begins at `start`.
    pub fn slice(&self, start: &[usize], size: &[usize]) -> Result<Tensor> {
        let tensor =
            |numbers: &[usize]| int64s(numbers.iter().map(|&n| n.min(i64::MAX as usize) as i64));
        Op::new("Slice").inputs([self, &tensor(start)?, &tensor(size)?]).run_one()
    }

    /// `parts` joined along `axis`.
    pub fn concat(parts: &[&Tensor], axis: isize) -> Result<Tensor> {
        if let [only] = parts {
            return Ok((*only).clone());
        }
        let axis = Tensor::scalar(axis as i64)?;
        Op::new("ConcatV2").inputs(parts.iter().copied()).input(&axis).run_one()
    }
}
