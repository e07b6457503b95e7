//! Splitting a function into pieces that each run on one task.
//!
//! A piece is an ordinary function, and what passes between pieces is copied like any other tensor.
//! So pieces are queued, journaled and replayed like ops, and none ever waits inside a worker.

mod nested;
mod partition;
mod piece;
mod place;

use std::sync::Arc;

pub(crate) use nested::{callees, is_repeatable};
use piece::{LocalPiece, RemotePiece};
use rustc_hash::FxHashMap;
use tenrec_core::{DType, Result};
use tenrec_graph::{Function, Output};
use tenrec_ops::Attrs;

use crate::view::View;

/// What a plan depends on of one input.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Argument {
    pub dtype: DType,
    /// The device of a resource.
    pub home: Option<usize>,
}

/// Tensors are named as in the function's body.
pub(crate) struct Plan {
    pub steps: Vec<Step>,
    pub results: Vec<Output>,
}

pub(crate) struct Step {
    pub device: usize,
    pub work: StepWork,
    pub inputs: Vec<Output>,
    pub outputs: Vec<Output>,
    /// Whether it has a control input on another task.
    pub waits: bool,
}

pub(crate) enum StepWork {
    Here(LocalPiece),
    There(RemotePiece),
    /// A call, a branch or a loop that spans tasks itself.
    Node(String, Attrs),
}

struct Planned {
    function: Arc<Function>,
    attrs: Attrs,
    plan: Option<Arc<Plan>>,
}

/// By the function's address, which its entry keeps from being used again.
#[derive(Default)]
pub(crate) struct Plans(FxHashMap<(usize, usize, Vec<Argument>), Planned>);

/// The plan for a call on `device`. There is none if that is our own, and nothing leaves it.
pub(crate) fn plan(
    view: &View,
    function: &Arc<Function>,
    attrs: &Attrs,
    arguments: Vec<Argument>,
    device: usize,
) -> Result<Option<Arc<Plan>>> {
    let key = (Arc::as_ptr(function).addr(), device, arguments);
    let Plans(plans) = &mut *view.plans.lock();
    if let Some(known) = plans.get(&key).filter(|known| known.attrs == *attrs) {
        return Ok(known.plan.clone());
    }
    let library = view.engine.library();
    let is_current =
        |old: &Arc<Function>| library.get(&old.name).is_some_and(|f| Arc::ptr_eq(f, old));
    plans.retain(|_, known| is_current(&known.function));
    let placed = place::place(view, &library, function, attrs, &key.2, device)?;
    let plan = placed
        .map(|placed| partition::partition(view, &library, &placed).map(Arc::new))
        .transpose()?;
    plans.insert(
        key,
        Planned { function: function.clone(), attrs: attrs.clone(), plan: plan.clone() },
    );
    Ok(plan)
}
