//! Eager execution: ops that run as they are called, on handles.
//!
//! The C API, the Rust API and the browser's module are thin layers over this one. An [`Operation`]
//! is placed by its [`Context`], then run by the thread's [`Executor`] or handed to a
//! [`CustomDevice`]. A host that must not block [starts](Operation::start) it instead.

mod context;
mod custom;
mod dispatch;
mod executor;
mod fork;
mod handle;
#[cfg(feature = "gpu")]
mod hosted;
mod mirrors;
mod operation;
mod per_thread;
mod placement;
mod polled;
mod queue;
mod remote;

pub use context::{Context, ContextOptions};
pub use custom::{CustomDevice, CustomTensor};
pub use executor::Executor;
pub use handle::{Handle, Handles};
pub use operation::{Callee, Operation};
pub use placement::PlacementPolicy;
pub use polled::Remainder;
pub use remote::{Located, Remote, RemoteTensor};

pub use crate::device::{DeviceName, DeviceSpec};
