//! The `TFE_` functions, over [`tenrec_runtime::eager`].

mod attrs;
mod cancellation;
mod cluster;
pub(crate) mod context;
mod custom;
mod dlpack;
#[cfg(feature = "gpu")]
mod embed;
mod executor;
mod functions;
mod handle;
mod inference;
pub(crate) mod op;
