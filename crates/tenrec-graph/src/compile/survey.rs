//! What a request would run, so that every op that Tenrec lacks is found before anything does.

use std::collections::{BTreeMap, BTreeSet};

use tenrec_core::{Error, Result, bail, ensure};
use tenrec_ops::{AttrValue, Attrs};

use super::flat::{Flat, Kind, reachable};
use super::inline::{self, effects_of};
use super::{Label, Request};
use crate::{Graph, Library, Node};

#[derive(Debug, Default)]
pub struct Survey {
    /// The nodes that can be fetched: all but those inside branches and loops.
    pub nodes: Vec<Label>,
    /// How many nodes there are of each op, in branches and loops too.
    pub ops: BTreeMap<String, usize>,
    /// Why nodes of ops that Tenrec has cannot run, as with a dtype that it lacks.
    pub faults: Vec<Error>,
}

impl Survey {
    /// The ops that Tenrec lacks.
    pub fn missing(&self) -> Vec<&str> {
        self.ops.keys().map(String::as_str).filter(|op| tenrec_ops::find(op).is_none()).collect()
    }

    /// Fails with the reason if the request cannot run.
    pub fn verdict(&self) -> Result<()> {
        let missing = self.missing().join(", ");
        ensure!(missing.is_empty(), NotFound, "the model needs ops that Tenrec lacks: {missing}");
        self.faults.first().cloned().map_or(Ok(()), Err)
    }
}

/// Looks at what `request` needs, without running or refusing any of it.
pub fn survey(graph: &Graph, library: &Library, request: &Request) -> Result<Survey> {
    let mut flat = inline::graph(graph, library, request, false)?;
    flat.prune();
    let named = flat.nodes.iter().filter(|node| !node.label.name.is_empty());
    let computes = |node: &&super::flat::Node| node.output_count() > 0;
    let nodes = named.filter(computes).map(|node| node.label.clone()).collect();
    let mut faults = faults(&flat);
    let ops = count_ops(&flat, library, |function, node| {
        // Only a call can say what a placeholder stands for.
        let is_open = node.attrs.iter().any(|(_, it)| matches!(it, AttrValue::Placeholder(_)));
        let bound = tenrec_ops::find(&node.op).filter(|_| !is_open).map(|op| op.bind(&node.attrs));
        let place = format_args!("node '{function}/{}' ({})", node.name, node.op);
        faults.extend(bound.and_then(Result::err).map(|error| error.within(place)));
    });
    Ok(Survey { nodes, ops, faults })
}

/// Refuses a pruned graph that cannot run.
pub(super) fn check(flat: &Flat, library: &Library) -> Result<()> {
    let ops = count_ops(flat, library, |_, _| ());
    Survey { nodes: Vec::new(), ops, faults: faults(flat) }.verdict()?;
    for output in flat.nodes.iter().flat_map(|node| &node.inputs).chain(&flat.results) {
        let producer = &flat.nodes[output.node];
        if output.index >= producer.output_count() {
            bail!(OutOfRange, "{} has no output {}", producer.label, output.index);
        }
    }
    Ok(())
}

fn faults(flat: &Flat) -> Vec<Error> {
    let fault =
        |kind: &Kind| if let Kind::Invalid(error) = kind { Some(error.clone()) } else { None };
    flat.nodes.iter().filter_map(|node| fault(&node.kind)).collect()
}

/// `visit` gets the nodes of branches and loops, each with the name of its function.
fn count_ops(
    flat: &Flat,
    library: &Library,
    mut visit: impl FnMut(&str, &Node),
) -> BTreeMap<String, usize> {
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
            callees.extend(library.callee(node).map(|callee| &*callee.name));
            if !library.contains_key(&node.op) && id >= function.inputs.len() {
                visit(name, node);
                *counts.entry(&node.op).or_default() += 1;
            }
        });
    }
    counts.into_iter().map(|(op, count)| (op.into(), count)).collect()
}

pub fn functions_named_in(attrs: &Attrs) -> impl Iterator<Item = &str> {
    // Attrs that begin with an underscore are annotations, such as a function's gradient.
    let values = attrs.iter().filter(|(name, _)| !name.starts_with('_')).map(|(_, value)| value);
    let items = values.flat_map(|value| match value {
        AttrValue::List(items) => &items[..],
        single => std::slice::from_ref(single),
    });
    items.filter_map(|item| if let AttrValue::Function(f) = item { Some(&*f.name) } else { None })
}
