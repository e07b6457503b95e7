//! Arithmetic, reductions, linear algebra and random numbers.

mod elementwise;
mod gradients;
mod linalg;
mod products;
mod quantize;
mod random;
mod reduce;
mod signal;
mod special;

use tenrec_core::Complex64;
use tenrec_ops::attrs;

use super::*;

const NAN: f64 = f64::NAN;
const INF: f64 = f64::INFINITY;

#[track_caller]
fn assert_invalid(op: &str, attrs: Attrs, inputs: &[Value], words: &str) {
    assert_fails(op, attrs, inputs, Code::InvalidArgument, words);
}

/// Numbers from -1 to 1, in both parts if they are complex.
fn noise(rng: &mut fastrand::Rng, dtype: DType, shape: &[usize]) -> Value {
    let mut number = || rng.f64() * 2.0 - 1.0;
    let count = shape.iter().product();
    let numbers = Vec::from_iter((0..count).map(|_| Complex64::new(number(), number())));
    Value::from_complexes(dtype, shape, &numbers).unwrap()
}

fn zeros(shape: &[usize]) -> Value {
    Value::zeros(DType::F64, shape).unwrap()
}

/// Doubles of which the shape is known as far as `dims` says.
fn partial(dims: &[i64]) -> Known<'_> {
    Known::Shape(DType::F64, dims)
}

#[test]
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn denormals_count_as_zero_in_kernels_and_host_functions() {
    let tiny = vector(&[1e-40f32, 0.0]);
    assert_eq!(run("Sign", attrs! {}, &[tiny]), vector(&[0f32, 0.0]));
    let matrix = tensor(&[2, 2], &[1e-20f32, 0.0, 0.0, 1e-20]);
    assert_eq!(run("MatrixDeterminant", attrs! {}, &[matrix]), scalar(0f32));
    assert_eq!(run("StringToNumber", attrs! {}, &[strings(&[], &["1e-40"])]), scalar(1e-40f32));
}
