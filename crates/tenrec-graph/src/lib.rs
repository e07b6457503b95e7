//! Graphs and functions as model files describe them, and the passes that make them fast.
//!
//! This crate is internal. Its interface may change in any release; use the `tenrec` crate.

pub mod compile;
mod custom_gradient;
pub mod edit;
pub mod formula;
mod function;
mod graph;
mod library;
pub mod limits;
pub mod optimize;

pub use custom_gradient::CustomGradient;
pub use function::{Function, Parameter};
pub use graph::{Graph, Node, NodeId, Output};
pub use library::Library;
