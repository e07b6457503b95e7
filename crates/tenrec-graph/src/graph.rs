//! A dataflow graph of TensorFlow ops.

use rustc_hash::FxHashMap;
use tenrec_core::{Result, ensure, err};
use tenrec_ops::Attrs;

/// The position of a node in its [`Graph`].
pub type NodeId = usize;

/// One output tensor of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Output {
    pub node: NodeId,
    pub index: usize,
}

/// A node as its author wrote it. Nothing is checked until it is needed, so a file may hold ops
/// that Tenrec lacks as long as nobody runs them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: String,
    /// The name of an op, or of a function in the library.
    pub op: String,
    pub inputs: Vec<Output>,
    /// Nodes that must finish first.
    pub control: Vec<NodeId>,
    pub attrs: Attrs,
    /// The device that the author asked for, or empty.
    pub device: String,
}

/// Nodes with unique names, in any order: TF1 loops make cycles.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Graph {
    nodes: Vec<Node>,
    by_name: FxHashMap<String, NodeId>,
}

impl Graph {
    /// Adds a node. Its inputs may name nodes that are added later.
    pub fn add(&mut self, node: Node) -> Result<NodeId> {
        ensure!(self.find(&node.name).is_none(), "two nodes are called '{}'", node.name);
        self.by_name.insert(node.name.clone(), self.nodes.len());
        self.nodes.push(node);
        Ok(self.nodes.len() - 1)
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The nodes for editing. Their names must stay as they are.
    pub(crate) fn nodes_mut(&mut self) -> &mut [Node] {
        &mut self.nodes
    }

    pub(crate) fn into_nodes(self) -> Vec<Node> {
        self.nodes
    }

    pub fn node(&self, id: NodeId) -> Result<&Node> {
        self.nodes.get(id).ok_or_else(|| err!("the graph has no node number {id}"))
    }

    /// A node for editing. Its name must stay as it is.
    pub fn node_mut(&mut self, id: NodeId) -> Result<&mut Node> {
        self.nodes.get_mut(id).ok_or_else(|| err!("the graph has no node number {id}"))
    }

    pub fn find(&self, name: &str) -> Option<NodeId> {
        self.by_name.get(name).copied()
    }

    /// The tensor called `node` or `node:index`.
    pub fn find_output(&self, name: &str) -> Option<Output> {
        let (node, index) = split_index(name);
        Some(Output { node: self.find(node)?, index })
    }

    /// Removes the nodes that were added after there were `len`, to undo a failed edit.
    pub fn truncate(&mut self, len: usize) {
        for node in self.nodes.drain(len.min(self.nodes.len())..) {
            self.by_name.remove(&node.name);
        }
    }
}

/// Splits `node:index`. Without an index it is 0.
pub(crate) fn split_index(name: &str) -> (&str, usize) {
    let numbered = name.rsplit_once(':').and_then(|(node, at)| Some((node, at.parse().ok()?)));
    numbered.unwrap_or((name, 0))
}
