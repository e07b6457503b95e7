//! Whole graphs, run through sessions.

mod attention;
mod builder;
mod calls;
mod control;
mod counted;
mod fusion;
mod gradients;
mod observers;
mod precision;
mod quantized;
mod random;
mod recurrence;
mod slices;
mod slow_device;
mod variables;

use builder::{Builder, Wire};
use tenrec_core::{Code, DType, Element, Value};
use tenrec_ops::attrs;
use tenrec_runtime::Options;

fn tensor<T: Element>(shape: &[usize], elements: &[T]) -> Value {
    Value::from_slice(shape, elements).unwrap()
}

fn scalar<T: Element>(element: T) -> Value {
    tensor(&[], &[element])
}

fn vector<T: Element>(elements: &[T]) -> Value {
    tensor(&[elements.len()], elements)
}

/// Floats from -1 to 1.
fn noise(rng: &mut fastrand::Rng, shape: &[usize]) -> Value {
    tensor(
        shape,
        &Vec::from_iter((0..shape.iter().product()).map(|_: usize| rng.f32() * 2.0 - 1.0)),
    )
}

/// Equal within 1e-4 of the largest magnitude.
#[track_caller]
fn assert_close(got: &Value, want: &Value, context: &str) {
    assert_eq!((got.dtype(), got.shape()), (want.dtype(), want.shape()), "{context}");
    let (got, want) = (got.to_f64s().unwrap(), want.to_f64s().unwrap());
    let tolerance = 1e-4 * want.iter().fold(1.0, |largest, x| x.abs().max(largest));
    for (index, (got, want)) in got.iter().zip(&want).enumerate() {
        assert!((got - want).abs() <= tolerance, "{context}: element {index} is {got}, not {want}");
    }
}
