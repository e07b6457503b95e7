//! Every family of ops, run one op at a time through an engine.

mod array;
mod containers;
mod counterparts;
mod datasets;
mod effects;
mod examples;
mod flow;
mod image;
mod index;
mod large;
mod math;
mod nn;
mod queues;
mod recorded;
mod sparse;
mod text;
mod tokenizers;
mod variables;

use std::sync::{Arc, LazyLock};

use tenrec_core::{Bytes, Code, DType, Element, PartialShape, Result, Value};
use tenrec_ops::{Attrs, Fact};
use tenrec_runtime::{DeviceId, Engine, Options};

static ENGINE: LazyLock<Arc<Engine>> = LazyLock::new(|| Engine::new(Options::default()));

fn try_run(op: &str, attrs: Attrs, inputs: &[Value]) -> Result<Vec<Value>> {
    let op = tenrec_ops::find(op).unwrap_or_else(|| panic!("there is no op {op}"));
    ENGINE.run_op(op, &attrs, inputs.into(), DeviceId::CPU).wait().map(|outputs| outputs.into_vec())
}

/// All outputs of a call that must succeed.
#[track_caller]
fn run_all(op: &str, attrs: Attrs, inputs: &[Value]) -> Vec<Value> {
    try_run(op, attrs, inputs).unwrap()
}

/// The first output of a call that must succeed.
#[track_caller]
fn run(op: &str, attrs: Attrs, inputs: &[Value]) -> Value {
    run_all(op, attrs, inputs).remove(0)
}

/// Checks that a call fails with `code`, and that its message contains `words`.
#[track_caller]
fn assert_fails(op: &str, attrs: Attrs, inputs: &[Value], code: Code, words: &str) {
    let error = try_run(op, attrs, inputs).unwrap_err();
    assert!(error.code() == code && error.message().contains(words), "{error:?}");
}

/// What is known about an input while a graph is being built.
enum Known<'a> {
    /// -1 is an unknown dimension.
    Shape(DType, &'a [i64]),
    Nothing(DType),
    Value(Value),
}

/// The inferred output shapes, written like `[2,?]` or `[unknown rank]`.
#[track_caller]
fn infer(op: &str, attrs: Attrs, inputs: &[Known<'_>]) -> Vec<String> {
    let facts = Vec::from_iter(inputs.iter().map(|known| match known {
        Known::Shape(dtype, dims) => {
            Fact { dtype: *dtype, shape: PartialShape::from_i64s(dims).unwrap(), value: None }
        }
        Known::Nothing(dtype) => {
            Fact { dtype: *dtype, shape: PartialShape::unknown(), value: None }
        }
        Known::Value(value) => value.into(),
    }));
    let dtypes = Vec::from_iter(facts.iter().map(|fact| fact.dtype));
    let call = tenrec_ops::find(op).unwrap().bind_to(&attrs, &dtypes).unwrap();
    call.infer(&facts).unwrap().iter().map(PartialShape::to_string).collect()
}

fn tensor<T: Element>(shape: &[usize], elements: &[T]) -> Value {
    Value::from_slice(shape, elements).unwrap()
}

fn scalar<T: Element>(element: T) -> Value {
    tensor(&[], &[element])
}

fn vector<T: Element>(elements: &[T]) -> Value {
    tensor(&[elements.len()], elements)
}

fn bools(shape: &[usize], elements: &[bool]) -> Value {
    Value::from_bools(shape, elements).unwrap()
}

fn strings(shape: &[usize], texts: &[&str]) -> Value {
    let texts = texts.iter().map(|text| Bytes::copy_from_slice(text.as_bytes()));
    Value::from_strings(shape, texts.collect()).unwrap()
}

/// Equal dtypes and shapes, and floats within 1e-5, absolutely or relatively.
fn is_close(got: &Value, want: &Value) -> bool {
    let is_exact = !(want.dtype().is_float() || want.dtype().is_complex());
    if is_exact || (got.dtype(), got.shape()) != (want.dtype(), want.shape()) {
        return got == want;
    }
    let mut pairs = got.to_complexes().unwrap().into_iter().zip(want.to_complexes().unwrap());
    pairs.all(|(g, w)| match w.is_finite() {
        true => (g - w).norm() <= 1e-5 * (1.0 + w.norm()),
        false => g == w || g.is_nan() && w.is_nan(),
    })
}

#[track_caller]
fn assert_close(got: &Value, want: &Value) {
    assert!(is_close(got, want), "{got} {} is not {want} {}", got.summary(99), want.summary(99));
}
