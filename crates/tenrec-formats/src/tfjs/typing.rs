//! Making a TensorFlow.js graph as strictly typed as TensorFlow's.
//!
//! TensorFlow.js knows only float32, int32, bool, complex64 and string, and ignores type attrs. So
//! weights are stored in a narrower type than their node declares, and nodes that the converter or
//! an editor added may lack type attrs or contradict their inputs.

use tenrec_core::{DType, Result, Value, err};
use tenrec_graph::edit::{inputs_first, ports, unique_name};
use tenrec_graph::{Function, Graph, Library, Node, Output};
use tenrec_ops::{AttrValue, Port, attrs};

use super::weights::Weights;

/// Gives each constant its weight, in the type that the node declares.
pub(super) fn attach_weights(graph: &mut Graph, weights: &Weights) -> Result<()> {
    for id in 0..graph.nodes().len() {
        let node = graph.node_mut(id)?;
        match weights.by_name.get(&node.name) {
            _ if node.op != "Const" => {}
            Some(weight) => {
                let declared = node.attrs.dtype("dtype").unwrap_or(weight.dtype());
                let value = converted(weight, declared).unwrap_or_else(|_| weight.clone());
                node.attrs.set("dtype", value.dtype());
                node.attrs.set("value", value.stamped());
            }
            None => {
                let missing = err!(DataLoss, "the weight files have no '{}'", node.name);
                node.attrs.set_default("value", AttrValue::Unreadable(missing));
            }
        }
    }
    Ok(())
}

fn converted(weight: &Value, dtype: DType) -> Result<Value> {
    match weight.dtype() {
        stored if stored == dtype => Ok(weight.clone()),
        DType::I32 | DType::Bool if !dtype.is_float() => {
            Value::from_i64s(dtype, weight.shape(), &weight.to_i64s()?)
        }
        _ => Value::from_complexes(dtype, weight.shape(), &weight.to_complexes()?),
    }
}

/// Deduces the type attrs that are missing, and casts the inputs that contradict those that are not.
pub(super) fn make_strict(graph: &mut Graph, library: &Library) -> Result<()> {
    let mut outputs: Vec<Vec<Port>> = vec![Vec::new(); graph.nodes().len()];
    for id in inputs_first(graph, 0).order {
        let node = graph.node_mut(id)?;
        let dtype_of = |input: &Output| Some(outputs[input.node].get(input.index)?.dtype);
        let given: Vec<_> = node.inputs.iter().map(dtype_of).collect();
        deduce_attrs(node, &given);
        if node.op == Function::ARGUMENT {
            outputs[id].extend(node.attrs.dtype("T").map(|dtype| Port { dtype, is_ref: false }));
        }
        // A node that is still wrong is reported when it runs.
        let Ok(ports) = ports(node, library) else { continue };
        for (position, (given, wanted)) in given.into_iter().zip(&ports.inputs).enumerate() {
            let is_castable = |dtype: &DType| !dtype.is_opaque() && !wanted.dtype.is_opaque();
            if let Some(given) = given.filter(|given| *given != wanted.dtype).filter(is_castable) {
                let input = graph.node(id)?.inputs[position];
                graph.node_mut(id)?.inputs[position] = cast(graph, input, given, wanted.dtype)?;
            }
        }
        outputs[id] = ports.outputs;
    }
    Ok(())
}

fn deduce_attrs(node: &mut Node, given: &[Option<DType>]) {
    let Some(op) = tenrec_ops::find(&node.op) else { return };
    // The back edge of a loop has no type yet, but has that of the first input.
    let first = given.first().copied().flatten().filter(|_| node.op == "Merge");
    let given: Option<Vec<DType>> = given.iter().map(|dtype| dtype.or(first)).collect();
    let Some(given) = given else { return };
    if let ("Cast", &[dtype]) = (&*node.op, &given[..]) {
        node.attrs.set("SrcT", dtype);
    }
    let is_complete = op.signature().attrs.iter().all(|attr| node.attrs.contains(attr.name));
    if !is_complete && let Ok(call) = op.bind_to(&node.attrs, &given) {
        call.attrs.iter().for_each(|(name, value)| node.attrs.set(name.clone(), value.clone()));
    }
}

fn cast(graph: &mut Graph, input: Output, from: DType, to: DType) -> Result<Output> {
    let name = unique_name(graph, &format!("{}/Cast", graph.node(input.node)?.name));
    let attrs = attrs! { "SrcT" => from, "DstT" => to };
    let node = Node { name, op: "Cast".into(), inputs: vec![input], attrs, ..Node::default() };
    Ok(Output { node: graph.add(node)?, index: 0 })
}
