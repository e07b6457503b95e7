//! Tying a SavedModel's gradient functions to the nodes that name them.
//!
//! A node that cannot be tied keeps only the name, and differentiating it is an error.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tenrec_core::{Bytes, DType};
use tenrec_graph::{CustomGradient, Function, Graph, Library, Node, NodeId, Output, Parameter};
use tenrec_ops::{Attrs, FunctionRef};
use tenrec_proto::{MetaGraphGradients, SavedObjectGraph, StructuredValue, decode};

use crate::trainable::bound_nodes;

pub(crate) fn link(meta_graph: &Bytes, graph: &Graph, library: &mut Library) {
    let parts: MetaGraphGradients = decode(meta_graph.clone()).unwrap_or_default();
    let Some(registered) = parts.graph_def.and_then(|graph| graph.library) else { return };
    let mut gradients =
        FxHashMap::from_iter(registered.registered_gradients.into_iter().flat_map(|entry| {
            Some((entry.registered_op_type, library.get(&entry.gradient_func)?.clone()))
        }));
    if gradients.is_empty() {
        return;
    }
    let objects: SavedObjectGraph = decode(parts.object_graph_def).unwrap_or_default();
    let linker = Linker { graph, nodes: bound_nodes(&objects, graph).collect(), objects: &objects };
    for function in library.values_mut() {
        for id in 0..function.body.nodes().len() {
            let node = &function.body.nodes()[id];
            let name =
                tenrec_ops::find(&node.op).and_then(|op| CustomGradient::name(op, &node.attrs));
            let Some(name) = name.map(String::from) else { continue };
            let link = |gradient: &Arc<Function>| linker.link(function, id, gradient);
            // What a function captures belongs to one node.
            if gradients.get(&name).and_then(link).is_some_and(|captures| captures > 0) {
                gradients.remove(&name);
            }
        }
    }
}

struct Linker<'a> {
    graph: &'a Graph,
    objects: &'a SavedObjectGraph,
    /// The graph's node for each object that a signature uses.
    nodes: FxHashMap<i32, NodeId>,
}

impl Linker<'_> {
    /// Returns how many tensors `gradient` captures.
    fn link(&self, function: &mut Arc<Function>, id: NodeId, gradient: &Function) -> Option<usize> {
        let saved = self.objects.concrete_functions.get(&gradient.name)?;
        let (node, captures) = (function.body.node(id).ok()?, saved.bound_inputs.len());
        let fits = gradient.inputs.len() == node.inputs.len() + captures
            && (captures == 0 || node.op == "IdentityN");
        let receivers =
            fits.then(|| receivers(saved.output_signature.clone(), node.inputs.len()))??;
        let dtypes = gradient.inputs.iter().map(|Parameter { dtype, .. }| *dtype);
        let dtypes: Vec<DType> = dtypes.collect::<Option<_>>()?;

        let function = Arc::make_mut(function);
        let captured = saved.bound_inputs.iter().map(|&object| self.capture(object, function));
        let captured: Vec<Output> = captured.collect::<Option<_>>()?;
        let node = function.body.node_mut(id).ok()?;
        if captures > 0 {
            node.inputs.extend(captured);
            node.attrs.set("T", dtypes);
            node.attrs.retain(|name| name != "_output_shapes");
        }
        let function = FunctionRef { name: gradient.name.clone(), attrs: Attrs::default() };
        CustomGradient { function, captures, receivers }.write(&mut node.attrs);
        Some(captures)
    }

    /// An object as a tensor of `function`. A variable or a constant gets a node there.
    fn capture(&self, number: i32, function: &mut Function) -> Option<Output> {
        let object = self.objects.nodes.get(number as usize)?;
        if let Some(tensor) = &object.captured_tensor {
            let is_here = tensor.concrete_function == function.name;
            return function.body.find_output(&tensor.name).filter(|_| is_here);
        }
        let by_name = || match &object.variable {
            // TensorFlow numbers the nodes of variables whose names are the same.
            Some(variable) if self.graph.find(&format!("{}_1", variable.name)).is_some() => None,
            Some(variable) => self.graph.find(&variable.name),
            None => self.graph.find(&object.constant.as_ref()?.operation),
        };
        let source = self.graph.node(self.nodes.get(&number).copied().or_else(by_name)?).ok()?;
        let is_shared = source.attrs.str("shared_name").is_ok_and(|name| !name.is_empty());
        if !(source.op == "Const" || source.op == "VarHandleOp" && is_shared) {
            return None;
        }
        let name = format!("gradient_capture_{}", function.body.nodes().len());
        let (op, attrs) = (source.op.clone(), source.attrs.clone());
        let node = function.body.add(Node { name, op, attrs, ..Node::default() }).ok()?;
        Some(Output { node, index: 0 })
    }
}

/// Which of a node's `count` inputs get a gradient from a function that returns `signature`.
fn receivers(signature: Bytes, count: usize) -> Option<Vec<usize>> {
    let whole: StructuredValue = decode(signature.clone()).ok()?;
    let items = whole.list_value.or(whole.tuple_value).map_or(vec![signature], |list| list.value);
    let is_tensor = |item: Bytes| {
        let item: StructuredValue = decode(item).ok()?;
        item.tensor_spec_value.map(|_| true).or(item.none_value.map(|_| false))
    };
    let are_tensors: Vec<bool> = items.into_iter().map(is_tensor).collect::<Option<_>>()?;
    (are_tensors.len() == count).then(|| (0..count).filter(|&at| are_tensors[at]).collect())
}
