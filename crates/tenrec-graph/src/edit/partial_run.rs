//! One run of a graph, whose feeds and fetches come in several steps.
//!
//! Each step is an ordinary run. Pure nodes may be computed again, but what a stateful node gave is
//! kept and fed to later steps, so that it takes effect once.

use std::collections::{BTreeMap, BTreeSet};

use tenrec_core::{Result, Value, Values, bail, ensure};
use tenrec_ops::Variable;

use super::order::needed_nodes;
use crate::{Graph, Node, NodeId, Output};

/// An ordinary run: feeds, their values, fetches and targets.
pub type Step<'a> = &'a dyn Fn(&[Output], Values, &[Output], &[NodeId]) -> Result<Values>;

#[derive(Clone, Debug, Default)]
pub struct PartialRun {
    /// What was announced and has not been done.
    feeds: BTreeSet<Output>,
    fetches: BTreeSet<Output>,
    targets: BTreeSet<NodeId>,
    known: BTreeMap<Output, Value>,
    /// The stateful nodes that have run.
    spent: BTreeSet<NodeId>,
}

/// Variables and tables are marked stateful, but naming one again does no harm.
fn has_effect(node: &Node) -> bool {
    let is_handle =
        Variable::is_declared_by(&node.op) || (node.op.contains("Table") && node.inputs.is_empty());
    !is_handle && tenrec_ops::find(&node.op).is_none_or(|op| op.is_stateful)
}

impl PartialRun {
    /// Announces everything that the steps will feed, fetch and run.
    pub fn new(feeds: &[Output], fetches: &[Output], targets: &[NodeId]) -> PartialRun {
        PartialRun {
            feeds: feeds.iter().copied().collect(),
            fetches: fetches.iter().copied().collect(),
            targets: targets.iter().copied().collect(),
            ..PartialRun::default()
        }
    }

    pub fn is_finished(&self) -> bool {
        self.feeds.is_empty() && self.fetches.is_empty() && self.targets.is_empty()
    }

    /// Takes some of the feeds, and gives some of the fetches. A step that fails can be repeated.
    pub fn step(
        &mut self,
        graph: &Graph,
        (feeds, values): (&[Output], Values),
        fetches: &[Output],
        targets: &[NodeId],
        run: Step<'_>,
    ) -> Result<Values> {
        let mut next = self.clone();
        let is_announced = feeds.iter().all(|feed| next.feeds.remove(feed))
            && fetches.iter().all(|fetch| next.fetches.remove(fetch))
            && targets.iter().all(|target| next.targets.remove(target));
        ensure!(is_announced, "each feed, fetch and target must be announced, and used only once");
        next.known.extend(feeds.iter().copied().zip(values));
        let results = next.compute(graph, fetches, targets, run)?;
        *self = next;
        Ok(results)
    }

    fn compute(
        &mut self,
        graph: &Graph,
        fetches: &[Output],
        targets: &[NodeId],
        run: Step<'_>,
    ) -> Result<Values> {
        let nodes = graph.nodes();
        let targets: Vec<_> =
            targets.iter().copied().filter(|id| !self.spent.contains(id)).collect();
        if fetches.is_empty() && targets.is_empty() {
            return Ok(Values::new());
        }
        let is_fed = |tensor| self.known.contains_key(&tensor) || self.feeds.contains(&tensor);
        let needed = needed_nodes(graph, fetches, &targets, is_fed);
        let mut read = needed.iter().flat_map(|&id| &nodes[id].inputs).chain(fetches);
        if let Some(feed) = read.find(|tensor| self.feeds.contains(tensor)) {
            bail!("'{}' must be fed first", nodes[feed.node].name);
        }
        let effects: BTreeSet<_> =
            needed.into_iter().filter(|&id| has_effect(&nodes[id])).collect();
        if let Some(&id) = effects.intersection(&self.spent).next() {
            bail!(Unimplemented, "two steps of a partial run cannot wait for '{}'", nodes[id].name);
        }

        let (later, later_targets) =
            (Vec::from_iter(self.fetches.clone()), Vec::from_iter(self.targets.clone()));
        let is_settled = |tensor: Output| is_fed(tensor) || effects.contains(&tensor.node);
        let needed_later = needed_nodes(graph, &later, &later_targets, is_settled);
        let read_later = needed_later
            .iter()
            .filter(|id| !effects.contains(id))
            .flat_map(|&id| &nodes[id].inputs)
            .chain(&later);
        let kept: BTreeSet<_> =
            read_later.filter(|tensor| effects.contains(&tensor.node)).collect();

        let all: Vec<Output> = fetches.iter().chain(kept).copied().collect();
        let (feeds, values): (Vec<Output>, Values) = self.known.clone().into_iter().unzip();
        let mut results = run(&feeds, values, &all, &targets)?;
        self.known.extend(all[fetches.len()..].iter().copied().zip(results.drain(fetches.len()..)));
        self.spent.extend(effects);
        Ok(results)
    }
}
