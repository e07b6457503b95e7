//! An eager tensor runtime that runs TensorFlow models.
//!
//! Load a SavedModel, a frozen graph or a TensorFlow.js model, and run it:
//!
//! ```
//! use tenrec::{Model, Tensor};
//!
//! # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits/model");
//! let model = Model::load(path)?;
//! let blank = Tensor::new([1, 8, 8, 1], &[0f32; 64])?;
//! let outputs = model.run([("image", &blank)])?;
//! assert_eq!(outputs["probabilities"].shape()?, [1, 10]);
//! # Ok::<(), tenrec::Error>(())
//! ```
//!
//! Or compute directly, with operators, methods, or any TensorFlow op by name:
//!
//! ```
//! use tenrec::{Op, Tensor};
//!
//! let x = Tensor::new([2, 2], &[1f32, 2.0, 3.0, 4.0])?;
//! let y = (x.matmul(&x)? - 10.0)?.relu()?;
//! assert_eq!(y.to_vec::<f32>()?, [0.0, 0.0, 5.0, 12.0]);
//!
//! let sums = Op::new("Cumsum").attr("reverse", true).input(&y).input(&Tensor::scalar(1)?).run()?;
//! assert_eq!(sums[0].to_vec::<f32>()?, [0.0, 0.0, 17.0, 12.0]);
//! # Ok::<(), tenrec::Error>(())
//! ```
//!
//! Nothing here panics on bad input: every failure is an [`Error`] with TensorFlow's status code.

#![warn(missing_docs)]

#[cfg(feature = "ndarray")]
mod array;
#[cfg(feature = "cluster")]
mod cluster;
mod context;
mod custom;
#[cfg(feature = "debug")]
mod debugger;
mod element;
#[cfg(feature = "gpu")]
pub mod embed;
#[cfg(feature = "gpu")]
mod gpu;
#[doc(hidden)]
pub mod internal;
mod loss;
mod math;
mod model;
mod observer;
mod op;
mod signature;
mod tensor;
mod train;
mod variable;

#[cfg(feature = "cluster")]
pub use cluster::Cluster;
pub use context::{Context, ContextBuilder};
pub use custom::CustomDevice;
#[cfg(feature = "debug")]
pub use debugger::Debugger;
pub use element::Element;
pub use loss::{DeviceLoss, LossOutcome, LossPolicy, LossSubscription};
pub use model::Model;
pub use observer::{Content, Interest, Node, NodeOutput, Observation, Observer};
pub use op::{Attr, Op};
pub use signature::{Quantization, Signature, TensorSpec};
pub use tenrec_core::{
    Cancellation, Code, Complex32, Complex64, DType, Error, Precision, Result, bf16, f16,
};
pub use tensor::Tensor;
pub use train::{Adam, Checkpoint, Differentiable, Optimizer, Padding, Random, Sgd, Tape};
pub use variable::Variable;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/limits.md")]
struct Limits;
