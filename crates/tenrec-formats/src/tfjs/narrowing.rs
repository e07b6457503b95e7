//! Giving a model's outputs the types that they have in TensorFlow.js.

use tenrec_core::{DType, Result, Value};
use tenrec_graph::edit::unique_name;
use tenrec_graph::{Graph, Node, Output};
use tenrec_ops::{Attrs, attrs};

use crate::Endpoint;

/// Casts `output` to int32 or float32. A run in which an element does not fit fails.
pub(super) fn narrow(graph: &mut Graph, output: &mut Endpoint) -> Result<()> {
    let (wide, from) = (output.tensor, output.dtype);
    let to = match from {
        _ if from.is_integer() => DType::I32,
        _ if from.is_float() => DType::F32,
        _ => from,
    };
    if to == from {
        return Ok(());
    }
    // A check would make the run wait for its GPU.
    let always_fits = from.size() < to.size() || is_index(graph, wide);
    let mut nodes = Nodes { scope: graph.node(wide.node)?.name.clone(), graph };
    (output.tensor, output.dtype) = (nodes.cast(wide, from, to)?, to);
    if always_fits {
        return Ok(());
    }
    let fits = nodes.all_fit([(wide, from), (output.tensor, to)])?;
    let message = format!("output '{}' does not fit in {to}", output.name);
    let inputs = [fits, nodes.constant(Value::string(message))?];
    let check = nodes.add("Assert", &inputs, attrs! { "T" => [DType::String] })?;
    output.tensor = nodes.add("Identity", &[output.tensor], attrs! { "T" => to })?;
    graph.node_mut(output.tensor.node)?.control.push(check.node);
    Ok(())
}

/// Whether the tensor holds positions along an axis, as the classes of a segmentation do.
fn is_index(graph: &Graph, tensor: Output) -> bool {
    let before = |node: &&Node| {
        let only_moves = matches!(&*node.op, "Identity" | "Reshape" | "Squeeze" | "ExpandDims");
        graph.node(node.inputs.first().filter(|_| only_moves)?.node).ok()
    };
    let way = std::iter::successors(graph.node(tensor.node).ok(), before);
    way.take(graph.nodes().len()).any(|node| matches!(&*node.op, "ArgMax" | "ArgMin"))
}

struct Nodes<'a> {
    graph: &'a mut Graph,
    scope: String,
}

impl Nodes<'_> {
    fn add(&mut self, op: &str, inputs: &[Output], attrs: Attrs) -> Result<Output> {
        let name = unique_name(self.graph, &format!("{}/{op}", self.scope));
        let node = Node { name, op: op.into(), inputs: inputs.into(), attrs, ..Node::default() };
        Ok(Output { node: self.graph.add(node)?, index: 0 })
    }

    fn constant(&mut self, value: Value) -> Result<Output> {
        self.add("Const", &[], attrs! { "dtype" => value.dtype(), "value" => value })
    }

    fn cast(&mut self, input: Output, from: DType, to: DType) -> Result<Output> {
        self.add("Cast", &[input], attrs! { "SrcT" => from, "DstT" => to })
    }

    /// Whether a tensor and its cast agree. A float may be rounded, but must not become infinite.
    fn all_fit(&mut self, both: [(Output, DType); 2]) -> Result<Output> {
        let common = match both[0].1 {
            DType::F64 => DType::Bool,
            DType::U64 => DType::F64,
            _ => DType::I64,
        };
        let [wide, narrow] = both.map(|(tensor, dtype)| match common {
            DType::Bool => self.add("IsFinite", &[tensor], attrs! { "T" => dtype }),
            _ => self.cast(tensor, dtype, common),
        });
        let fits = self.add("Equal", &[wide?, narrow?], attrs! { "T" => common })?;
        let inputs = [fits, self.constant(Value::vector(&[-1])?)?];
        let flat = self.add("Reshape", &inputs, attrs! { "T" => DType::Bool })?;
        let inputs = [flat, self.constant(Value::scalar(0)?)?];
        self.add("All", &inputs, attrs! {})
    }
}
