//! The executor, which runs single ops, stretches and control flow, and the engine that it runs on.

mod block;
mod control;
mod counted;
mod direct;
mod engine;
mod finite_check;
mod loops;
mod options;
mod packed;
mod plan_cache;
mod recorded;
mod rendezvous;
mod scope;
mod site;
mod stretch;
mod trace;
mod transfer;
mod update;
mod variants;
mod watched;
mod watched_call;

use control::{Executable, LazyFunction};
pub(crate) use direct::Direct;
pub use engine::Engine;
pub use options::Options;
pub use recorded::Recorder;
pub use rendezvous::{Delivery, Rendezvous};
pub(crate) use scope::{Scope, Space};
use site::{OpPlan, Site};
pub use tenrec_formats::FileAccess;
pub(crate) use variants::Variants;
