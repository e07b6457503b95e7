//! Which variables of a model its author meant to be trained.

use std::collections::BTreeSet;

use tenrec_core::{Bytes, Result};
use tenrec_graph::{Graph, NodeId};
use tenrec_keras::TRAINABLE;
use tenrec_proto::{BytesCollection, MetaGraphVariables, SavedObjectGraph, VariableDef, decode};

use crate::file::damaged;

/// The parts of a model's file that tell. They are decoded only when someone asks.
#[derive(Default)]
pub struct Trainable {
    /// TF1 lists the variables.
    collection: Bytes,
    /// TF2 marks them among its objects.
    objects: Bytes,
}

impl Trainable {
    /// `meta_graph` is that of a [`ModelFile`](crate::ModelFile).
    pub fn of(meta_graph: Option<Bytes>) -> Trainable {
        let parts: MetaGraphVariables =
            meta_graph.and_then(|meta| decode(meta).ok()).unwrap_or_default();
        // Copies, so that the rest of the file can be freed.
        let collection =
            parts.collection_def.get("trainable_variables").map_or(&[][..], |list| list);
        let [collection, objects] =
            [collection, &parts.object_graph_def].map(Bytes::copy_from_slice);
        Trainable { collection, objects }
    }

    /// The nodes of the model's `graph` that are those variables.
    pub fn nodes(&self, graph: &Graph) -> Result<BTreeSet<NodeId>> {
        let is_marked = |id: &NodeId| graph.nodes()[*id].attrs.get(TRAINABLE) == Some(&true.into());
        let mut nodes = BTreeSet::from_iter((0..graph.nodes().len()).filter(is_marked));
        let listed: BytesCollection = decode(self.collection.clone()).map_err(damaged)?;
        for encoded in listed.bytes_list.unwrap_or_default().value {
            let variable: VariableDef = decode(encoded).map_err(damaged)?;
            nodes.extend(graph.find_output(&variable.variable_name).map(|handle| handle.node));
        }
        let objects: SavedObjectGraph = decode(self.objects.clone()).map_err(damaged)?;
        let is_trainable = |object: i32| {
            let variable =
                objects.nodes.get(object as usize).and_then(|node| node.variable.as_ref());
            variable.is_some_and(|variable| variable.trainable)
        };
        let bound = bound_nodes(&objects, graph);
        nodes.extend(bound.filter(|(object, _)| is_trainable(*object)).map(|(_, node)| node));
        Ok(nodes)
    }
}

/// Objects with their nodes. No name ties them, but a signature's call passes the one for the other.
pub(crate) fn bound_nodes(
    objects: &SavedObjectGraph,
    graph: &Graph,
) -> impl Iterator<Item = (i32, NodeId)> {
    graph.nodes().iter().flat_map(|node| {
        let callee = node.attrs.function("f").map_or(&node.op, |callee| &callee.name);
        let bound = objects.concrete_functions.get(callee).into_iter();
        let bound = bound.flat_map(|function| function.bound_inputs.iter().rev().copied());
        bound.zip(node.inputs.iter().rev().map(|input| input.node))
    })
}
