//! Remote devices and the worker, over TensorFlow's distributed runtime protocol.
//!
//! ```text
//! eager op ─► view: place, split, copy ─► link: queue, journal ─► gRPC ─► worker ─► eager op
//! ```
//!
//! A [`Client`] is what a context uses to reach other tasks. A [`Worker`] keeps a context for each
//! of its clients, and reaches its own peers in the same way.
//!
//! This crate is internal. Its interface may change in any release; use the `tenrec` crate.

mod client;
mod link;
pub mod messages;
pub mod net;
mod split;
#[cfg(test)]
mod tests;
mod topology;
mod view;
mod worker;

pub use client::{Client, JoinRequest, Settings};
pub use net::{Admission, Hosts, Tls};
pub use worker::{IsolatedWorker, Limits, Worker, WorkerOptions};
