//! Runs ops, functions and graphs on devices.
//!
//! An [`Engine`] owns the devices and the caches, and runs single ops on values. A [`Session`] runs
//! graphs on an engine. Both return an [`Outcome`], which is ready unless a download is under way.
//!
//! This crate is internal. Its interface may change in any release; use the `tenrec` crate.

mod cache;
mod devices;
pub mod eager;
mod engine;
mod execute;
mod fence;
mod files;
#[cfg(feature = "gpu")]
pub mod gpus;
#[cfg(feature = "gpu")]
mod hosted;
mod key;
pub mod losses;
pub mod observe;
mod outcome;
mod plan;
mod profile;
mod rendezvous;
#[cfg(feature = "gpu")]
mod reopen;
mod scope;
mod session;
mod target;

pub use engine::{DeviceId, Engine, Options};
pub use files::FileAccess;
pub use outcome::Outcome;
pub use profile::{Profile, Span, SpanKind, StepTime, Timeline};
pub use rendezvous::{Delivery, Rendezvous};
pub use session::Session;
pub use target::Target;
