//! What a request would run, so that every op that Tenrec lacks is found before anything does.

use std::collections::{BTreeMap, BTreeSet};

use tenrec_core::{Result, bail, ensure};
use tenrec_ops::{AttrValue, Attrs};

use super::flat::{Flat, Kind, reachable};
use super::inline::{self, effects_of};
use super::{Label, Request};
use crate::{Graph, Library};

#[derive(Debug, Default)]
pub struct Survey {
    /// The nodes that can be fetched: all but those inside branches and loops.
    pub nodes: Vec<Label>,
    /// How many nodes there are of each op, in branches and loops too.
    pub ops: BTreeMap<String, usize>,
}

impl Survey {
    /// The ops that Tenrec lacks.
    pub fn missing(&self) -> Vec<&str> {
        self.ops.keys().map(String::as_str).filter(|op| tenrec_ops::find(op).is_none()).collect()
    }
}

/// Looks at what `request` needs, without running or refusing any of it.
pub fn survey(graph: &Graph, library: &Library, request: &Request) -> Result<Survey> {
    let mut flat = inline::graph(graph, library, request, false)?;
    flat.prune();
    let named = flat.nodes.iter().filter(|node| !node.label.name.is_empty());
    let computes = |node: &&super::flat::Node| node.output_count() > 0;
    let nodes = named.filter(computes).map(|node| node.label.clone()).collect();
    Ok(Survey { nodes, ops: count_ops(&flat, library) })
}

/// Refuses a pruned graph that cannot run.
pub(super) fn check(flat: &Flat, library: &Library) -> Result<()> {
    let survey = Survey { nodes: Vec::new(), ops: count_ops(flat, library) };
    let missing = survey.missing().join(", ");
    ensure!(missing.is_empty(), NotFound, "the model needs ops that Tenrec lacks: {missing}");
    for node in &flat.nodes {
        if let Kind::Invalid(error) = &node.kind {
            return Err(error.clone());
        }
    }
    for output in flat.nodes.iter().flat_map(|node| &node.inputs).chain(&flat.results) {
        let producer = &flat.nodes[output.node];
        if output.index >= producer.output_count() {
            bail!(OutOfRange, "{} has no output {}", producer.label, output.index);
        }
    }
    Ok(())
}

fn count_ops(flat: &Flat, library: &Library) -> BTreeMap<String, usize> {
    let (mut counts, mut callees) = (BTreeMap::<&str, usize>::new(), Vec::new());
    for node in flat.nodes.iter().filter(|node| !node.label.name.is_empty()) {
        let op = if let Kind::Missing(op) = &node.kind { op } else { node.label.op };
        *counts.entry(op).or_default() += 1;
        callees.extend(node.call().into_iter().flat_map(|call| functions_named_in(&call.attrs)));
    }
    let mut seen = BTreeSet::new();
    while let Some(name) = callees.pop() {
        let Some(function) = library.get(name).filter(|_| seen.insert(name)) else { continue };
        let nodes = function.body.nodes();
        let roots = function.results.iter().map(|result| result.node).chain(effects_of(function));
        reachable(nodes.len(), roots, |id, stack| {
            let node = &nodes[id];
            stack.extend(node.inputs.iter().map(|input| input.node).chain(node.control.clone()));
            callees.extend(functions_named_in(&node.attrs));
            if library.contains_key(&node.op) {
                callees.push(&node.op);
            } else if id >= function.inputs.len() {
                *counts.entry(&node.op).or_default() += 1;
            }
        });
    }
    counts.into_iter().map(|(op, count)| (op.into(), count)).collect()
}

fn functions_named_in(attrs: &Attrs) -> impl Iterator<Item = &str> {
    // Attrs that begin with an underscore are annotations, such as a function's gradient.
    let values = attrs.iter().filter(|(name, _)| !name.starts_with('_')).map(|(_, value)| value);
    let items = values.flat_map(|value| match value {
        AttrValue::List(items) => &items[..],
        single => std::slice::from_ref(single),
    });
    items.filter_map(|item| if let AttrValue::Function(f) = item { Some(&*f.name) } else { None })
}
