//! The Rust API on every GPU driver that is installed.

mod embedded;
mod gl_host;
mod hosts;
mod owned;
mod resident;
mod variables;

use tenrec::{Context, Model, Tensor, internal};
use tenrec_gpu::Counts;

/// What `work` asks of the context's drivers.
fn counted<T>(context: &Context, work: impl FnOnce() -> T) -> (T, Counts) {
    let before = internal::engine(context).gpu_counts();
    let result = work();
    (result, internal::engine(context).gpu_counts() - before)
}

fn floats(tensor: &Tensor) -> Vec<f32> {
    tensor.to_vec().unwrap()
}

fn digits(context: &Context) -> Model {
    context.load(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits/model")).unwrap()
}

#[track_caller]
fn assert_close(got: &[f32], expected: &[f32], tolerance: f32) {
    let is_close = got.iter().zip(expected).all(|(x, y)| (x - y).abs() <= tolerance);
    assert!(is_close && got.len() == expected.len(), "{got:?} is not {expected:?}");
}
