//! Copying one graph into another.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tenrec_core::{Result, bail, ensure, err};
use tenrec_ops::AttrValue;

use super::draft::check_name;
use super::{Draft, first_free, inputs_first, ports};
use crate::{Graph, Library, Node, NodeId, Output};

/// Which edges of a node are meant: those of one output, or with `None` its control edges.
pub type Slot = Option<usize>;

#[derive(Clone, Debug, Default)]
pub struct ImportOptions {
    pub prefix: String,
    /// Whether a name that is taken gets a suffix, instead of being an error.
    pub uniquify_names: bool,
    pub uniquify_prefix: bool,
    pub default_device: String,
    /// Edges from these imported nodes come from existing nodes instead.
    pub replacements: BTreeMap<(String, Slot), Output>,
    /// Existing nodes that all the imported ones wait for.
    pub control: Vec<NodeId>,
    /// Imported tensors and nodes, by their old names, to find in the result.
    pub wanted_tensors: Vec<(String, usize)>,
    pub wanted_nodes: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Imported {
    pub tensors: Vec<Output>,
    pub nodes: Vec<NodeId>,
    /// The replacements that name nothing in the imported graph.
    pub unmatched: Vec<(String, Slot)>,
}

/// Where the edges of the imported graph lead in the result.
struct Edges {
    offset: NodeId,
    replacements: FxHashMap<(NodeId, Slot), Output>,
}

impl Edges {
    fn data(&self, Output { node, index }: Output) -> Output {
        let moved = Output { node: node + self.offset, index };
        self.replacements.get(&(node, Some(index))).copied().unwrap_or(moved)
    }

    fn control(&self, node: NodeId) -> NodeId {
        self.replacements.get(&(node, None)).map_or(node + self.offset, |existing| existing.node)
    }
}

impl Draft {
    /// Adds the nodes and functions of another graph. As in a model file, a node that cannot run
    /// is an error only when it has to.
    pub fn import(
        &mut self,
        source: Graph,
        library: Library,
        options: &ImportOptions,
    ) -> Result<Imported> {
        if let Some(id) = inputs_first(&source, 0).on_cycle {
            bail!("node '{}' depends on itself", source.nodes()[id].name);
        }
        self.atomically(|draft| {
            library.into_iter().try_for_each(|(_, function)| draft.add_function(function))?;
            let (edges, unmatched) = draft.match_replacements(&source, options)?;
            let find = |name: &String| {
                source.find(name).ok_or_else(|| err!("there is no node '{name}' to return"))
            };
            let tensor = |(name, index): &(String, usize)| {
                let node = find(name)?;
                ensure!(
                    draft.may_exist(&source, node, Some(*index)),
                    "'{name}' has no output {index}"
                );
                Ok(edges.data(Output { node, index: *index }))
            };
            let tensors = options.wanted_tensors.iter().map(tensor).collect::<Result<_>>()?;
            let nodes = options.wanted_nodes.iter().map(|name| Ok(find(name)? + edges.offset));
            let imported = Imported { tensors, nodes: nodes.collect::<Result<_>>()?, unmatched };
            let names = Renaming::new(&draft.graph, &source, options)?;
            let graph = Arc::make_mut(&mut draft.graph);
            for mut node in source.into_nodes() {
                names.apply(&mut node);
                reconnect(&mut node, &edges, &options.control);
                if node.device.is_empty() {
                    node.device.clone_from(&options.default_device);
                }
                graph.add(node)?;
            }
            Ok(imported)
        })
    }

    fn may_exist(&self, source: &Graph, node: NodeId, slot: Slot) -> bool {
        let count = || Some(ports(&source.nodes()[node], &self.library).ok()?.outputs.len());
        slot.is_none_or(|index| count().is_none_or(|count| index < count))
    }

    fn match_replacements(
        &self,
        source: &Graph,
        options: &ImportOptions,
    ) -> Result<(Edges, Vec<(String, Slot)>)> {
        let (mut replacements, mut unmatched) = (FxHashMap::default(), Vec::new());
        options.control.iter().try_for_each(|&id| self.graph.node(id).map(drop))?;
        for ((name, slot), &existing) in &options.replacements {
            self.graph.node(existing.node)?;
            let Some(node) = source.find(name).filter(|&node| self.may_exist(source, node, *slot))
            else {
                unmatched.push((name.clone(), *slot));
                continue;
            };
            if let (Some(index), Ok(ports)) = (slot, ports(&source.nodes()[node], &self.library)) {
                let (old, new) = (ports.outputs[*index].dtype, self.dtype(existing)?);
                ensure!(old == new, "'{name}:{index}' is {old}, and cannot be replaced by {new}");
            }
            replacements.insert((node, *slot), existing);
        }
        Ok((Edges { offset: self.graph.nodes().len(), replacements }, unmatched))
    }
}

fn reconnect(node: &mut Node, edges: &Edges, control: &[NodeId]) {
    node.inputs.iter_mut().for_each(|input| *input = edges.data(*input));
    node.control.iter_mut().for_each(|source| *source = edges.control(*source));
    // A node with an imported source waits through that one.
    if node.sources().all(|source| source < edges.offset) {
        let missing: Vec<_> = control.iter().filter(|id| !node.control.contains(id)).collect();
        node.control.extend(missing);
    }
}

/// The new names of nodes, and of the frames of TF1 loops.
struct Renaming {
    prefix: String,
    nodes: FxHashMap<String, String>,
    taken_frames: FxHashSet<String>,
}

impl Renaming {
    fn new(target: &Graph, source: &Graph, options: &ImportOptions) -> Result<Renaming> {
        let taken = names_and_scopes(target);
        let mut prefix = options.prefix.trim_end_matches('/').to_owned();
        if !prefix.is_empty() {
            check_name(&prefix)?;
            prefix =
                first_free(&prefix, |name| options.uniquify_prefix && taken.contains(name)) + "/";
        }
        let mut nodes = FxHashMap::default();
        if options.uniquify_names && !taken.is_empty() {
            let mut used: FxHashSet<String> =
                names_and_scopes(source).into_iter().map(Into::into).collect();
            let is_taken = |name: &str| taken.contains(&*format!("{prefix}{name}"));
            for node in source.nodes().iter().filter(|node| is_taken(&node.name)) {
                let name = first_free(&node.name, |name| is_taken(name) || used.contains(name));
                used.insert(name.clone());
                nodes.insert(node.name.clone(), name);
            }
        }
        let taken_frames = target.nodes().iter().filter_map(frame_name).map(Into::into).collect();
        Ok(Renaming { prefix, nodes, taken_frames })
    }

    fn of(&self, name: &str) -> String {
        format!("{}{}", self.prefix, self.nodes.get(name).map_or(name, String::as_str))
    }

    fn apply(&self, node: &mut Node) {
        if let Some(frame) = frame_name(node) {
            let frame = format!("{}{frame}", self.prefix);
            node.attrs.set("frame_name", &*first_free(&frame, |f| self.taken_frames.contains(f)));
        }
        if self.prefix.is_empty() && self.nodes.is_empty() {
            return;
        }
        node.name = self.of(&node.name);
        if node.attrs.contains("_class") {
            let renamed = |class: &str| match class.strip_prefix("loc:@") {
                Some(name) => AttrValue::from(&*format!("loc:@{}", self.of(name))),
                None => class.into(),
            };
            let classes: AttrValue =
                node.attrs.strs("_class").into_iter().flatten().map(renamed).collect();
            node.attrs.set("_class", classes);
        }
    }
}

fn frame_name(node: &Node) -> Option<&str> {
    node.op.ends_with("Enter").then(|| node.attrs.str("frame_name").ok()).flatten()
}

/// For a node `a/b/c`: `a`, `a/b` and `a/b/c`.
pub(super) fn names_and_scopes(graph: &Graph) -> FxHashSet<&str> {
    let mut names = FxHashSet::default();
    for Node { name, .. } in graph.nodes() {
        names.extend(name.match_indices('/').map(|(end, _)| &name[..end]).chain([&**name]));
    }
    names
}
