//! Runs ops, functions and graphs on devices.
//!
//! An [`Engine`] owns the devices and the caches, and runs single ops on values. A [`Session`] runs
//! graphs on an engine. Both return an [`Outcome`], which is ready unless a download is under way.
//!
//! This crate is internal. Its interface may change in any release; use the `tenrec` crate.

// A module imports only from the groups above its own, which `tests/layers.rs` checks.
mod cache;
mod listeners;
mod outcome;

pub mod device;

mod profile;

pub mod observe;
mod plan;

mod execute;

pub mod eager;
mod session;

pub use device::{DeviceId, Target};
pub use execute::{Delivery, Engine, FileAccess, Options, Recorder, Rendezvous};
pub use outcome::Outcome;
pub use plan::Precisions;
pub use profile::{Profile, Span, SpanKind, StepTime, Timeline};
pub use session::{Session, evaluate};
