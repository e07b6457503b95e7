//! A model server with the interfaces, folders and configuration files of TensorFlow Serving.
//!
//! ```text
//! net ─► rest, grpc ─► api: check, convert ─► scheduler: queue, batch ─► servable ◄─ models: poll, swap
//! ```
//!
//! This crate is internal. Its interface may change in any release; use the `tenrec` command.

mod api;
mod budget;
pub mod config;
mod grpc;
mod isolated;
pub mod messages;
mod metrics;
mod models;
mod net;
mod options;
mod rest;
mod scheduler;
mod servable;
mod server;

pub use isolated::IsolatedServer;
pub use options::{Loading, Options, Source};
pub use server::run;
