//! Observers that answer common questions: numerics checks, watched values, dumps, traces, reports,
//! and the comparison of two devices.
//!
//! This crate is internal. Its interface may change in any release; use the `tenrec` crate.

pub mod diff;
pub mod drift;
mod dump;
mod environment;
mod growing;
mod numerics;
mod pattern;
mod report;
mod stats;
mod step_stats;
mod tools;
mod trace;
mod watch;

pub use environment::attach_from_environment;
pub use step_stats::with_step_stats;
pub use tools::{Settings, Tools};
pub use watch::WatchedOutput;
