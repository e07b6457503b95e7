//! Observers, which hear of the nodes that run and of what they compute.
//!
//! An observer is asked about each node when a graph is compiled, so a run pays only for the nodes
//! that somebody wants. Reports are made above the devices, and so never repeated by a recovery.

mod content;
mod operands;
mod set;

use std::sync::Arc;

pub use content::{Content, Tap};
pub(crate) use operands::Operands;
pub(crate) use set::{ObserverSet, SetId};
use tenrec_core::Result;
pub use tenrec_graph::compile::{Interest, Label, TensorName, Watched};

use crate::device::Target;
pub use crate::listeners::Attachment;

/// It may be called from any thread, and from several at once. Ops that it runs are not observed.
pub trait Observer: Send + Sync {
    fn interest(&self, node: &Label) -> Interest;

    /// An error stops the run.
    fn observe(&self, event: &Event<'_>) -> Result<()>;
}

/// One execution of a node.
pub struct Event<'a> {
    pub node: &'a Arc<Watched>,
    pub device: &'a Target,
    /// Empty for [`Interest::Completion`]. The outputs of a `Switch` that are dead are left out.
    /// For [`Interest::NonFinite`], a tap that [is a variable](Tap::is_variable) has the content
    /// that an update has computed, and the slot of the input that refers to it.
    pub outputs: &'a [Tap],
    /// The numeric inputs, and only for [`Interest::NonFinite`].
    pub inputs: &'a [Tap],
}
