//! Observing an eager call. Its name is that of its op or function.

use std::sync::Arc;

use tenrec_core::Values;
use tenrec_ops::{Attrs, OpDef, Run};

use super::{Scope, Site};
use crate::cache::Hit;
use crate::observe::{Interest, Label, Operands, Watched};
use crate::outcome::Outcome;

#[cold]
pub(super) fn run_op<'a>(
    scope: Scope<'a>,
    op: &'static OpDef,
    attrs: &Attrs,
    inputs: Values,
) -> Outcome<'a, Values> {
    let label = Label { name: op.name.into(), op: op.name };
    let is_flow = |site: Hit<Arc<Site>>| matches!(site.call.run, Run::Flow(_));
    let hands_on = op.name == "ReadVariableOp"
        || scope.engine.site(scope, op, attrs, &inputs).is_ok_and(is_flow);
    run(scope, label, !hands_on, inputs, |inputs| scope.engine.dispatch(scope, op, attrs, inputs))
}

#[cold]
pub(super) fn run_function<'a>(
    scope: Scope<'a>,
    name: &str,
    inputs: Values,
    call: impl FnOnce(Values) -> Outcome<'a, Values>,
) -> Outcome<'a, Values> {
    run(scope, Label { name: name.into(), op: "PartitionedCall" }, false, inputs, call)
}

/// Does `work` on `inputs`, and tells the observers. Only a call that `computes` is screened.
fn run<'a>(
    scope: Scope<'a>,
    label: Label,
    computes: bool,
    inputs: Values,
    work: impl FnOnce(Values) -> Outcome<'a, Values>,
) -> Outcome<'a, Values> {
    let Some(observers) = scope.observers() else { return work(inputs) };
    let (interests, sources) = (observers.interests(&label), vec![None; inputs.len()]);
    let mut node = Watched { label, inputs: sources, interests, ..Watched::default() };
    let kept =
        (computes && node.has(Interest::NonFinite)).then(|| Operands::of(node.label.op, &inputs));
    let outcome = work(inputs);
    Outcome::later(async move {
        let outputs = Vec::from_iter(outcome.get().await?.into_iter().map(Some));
        node.slots.extend(0..outputs.len());
        let node = Arc::new(node);
        observers.report(&node, scope.target, &outputs).await?;
        if let Some(operands) = kept {
            observers.screen_op(&node, scope.target, &operands, &outputs).await?;
        }
        Ok(outputs.into_iter().flatten().collect())
    })
}
