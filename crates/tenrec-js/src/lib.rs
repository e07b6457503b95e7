//! Tensors, ops and models as the TensorFlow.js back end in `web/src` sees them. `tenrec-web` binds
//! them to WebAssembly, and `tenrec-node` to Node-API.
//!
//! This crate is internal. Its interface may change in any release; use the npm packages.

mod handles;
mod model;
mod op;
mod trace;

pub use handles::{Table, dtype};
pub use model::Model;
pub use op::Op;
