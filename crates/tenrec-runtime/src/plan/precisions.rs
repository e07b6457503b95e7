//! Which products of a graph may be computed how coarsely.

use std::collections::BTreeMap;

use tenrec_core::{Precision, Stamp, Version};
use tenrec_graph::compile::Label;

pub struct Precisions {
    /// Stands for them in the keys of plans.
    pub(crate) id: Stamp,
    default: Precision,
    by_node: BTreeMap<String, Precision>,
}

impl Precisions {
    /// `default` is for the nodes that are not named.
    pub fn new(default: Precision, by_node: BTreeMap<String, Precision>) -> Precisions {
        Precisions { id: Version::unique().stamp(), default, by_node }
    }

    /// That of a kernel which works for `nodes`.
    pub(super) fn of<'a>(&self, nodes: impl Iterator<Item = &'a Label>) -> Precision {
        nodes
            .filter_map(|node| self.by_node.get(&*node.name).copied())
            .min()
            .unwrap_or(self.default)
    }
}
