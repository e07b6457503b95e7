//! The types, shapes and constant values of a graph's tensors.

use rustc_hash::FxHashMap;
use tenrec_core::{DType, PartialShape, Result, Value, Values, ensure, err};
use tenrec_ops::{Call, Fact, Flow, InputRole, Port, Run};

use super::inputs_first;
use crate::{Graph, Library, Node, NodeId, Output, Parameter};

/// Constants are propagated for the sake of shapes and axes, which are never larger than this.
const MAX_PROPAGATED_ELEMENTS: usize = tenrec_core::MAX_RANK;

/// Computes a stateless op on the host.
pub type Evaluate = fn(&Call, Values) -> Result<Values>;

/// The types of a node's tensors.
#[derive(Clone, Debug, Default)]
pub struct Ports {
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
}

/// What the node's op, or the function that it names, takes and gives.
pub fn ports(node: &Node, library: &Library) -> Result<Ports> {
    if let Some(op) = tenrec_ops::find(&node.op) {
        let Call { inputs, outputs, .. } = op.bind(&node.attrs)?;
        return Ok(Ports { inputs, outputs });
    }
    let function = library.get(&node.op);
    let function =
        function.ok_or_else(|| err!(NotFound, "Op type not registered '{}'", node.op))?;
    let port = |parameter: &Parameter| -> Result<Port> {
        let dtype = parameter.dtype.map_or_else(|| node.attrs.dtype("T"), Ok)?;
        Ok(Port { dtype, is_ref: false })
    };
    let side = |parameters: &[Parameter]| parameters.iter().map(port).collect::<Result<_>>();
    Ok(Ports { inputs: side(&function.inputs)?, outputs: side(&function.outputs)? })
}

/// What is known of a tensor before the graph runs.
#[derive(Clone, Debug)]
pub struct TensorFact {
    pub port: Port,
    pub shape: PartialShape,
    pub value: Option<Value>,
    /// The shape of the variable behind a resource handle.
    content: PartialShape,
}

#[derive(Clone, Debug)]
struct NodeFacts {
    /// An error if not even the types are known.
    outputs: Result<Vec<TensorFact>>,
    /// Whether the inputs suit the node.
    verdict: Result<()>,
}

/// The facts about a graph's nodes, which can keep up with a graph that grows.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    nodes: Vec<NodeFacts>,
    /// What users have said of tensors, which still holds when their nodes are taken in again.
    refined: FxHashMap<Output, TensorFact>,
}

impl Facts {
    /// Takes in the nodes that are new. With `evaluate`, small integer tensors are computed too.
    pub fn extend(&mut self, graph: &Graph, library: &Library, evaluate: Option<Evaluate>) {
        let first = self.nodes.len();
        self.nodes
            .resize(graph.nodes().len(), NodeFacts { outputs: Ok(Vec::new()), verdict: Ok(()) });
        for id in inputs_first(graph, first).order {
            let mut facts = self.infer(&graph.nodes()[id], library, evaluate);
            for (index, fact) in facts.outputs.iter_mut().flatten().enumerate() {
                if let Some(said) = self.refined.get(&Output { node: id, index }) {
                    // The node has changed if the two no longer agree.
                    _ = fact.refine(&said.shape, &said.content);
                }
            }
            self.nodes[id] = facts;
        }
    }

    /// Forgets the nodes from `len` on.
    pub fn truncate(&mut self, len: usize) {
        self.nodes.truncate(len);
    }

    fn node(&self, id: NodeId) -> Result<&NodeFacts> {
        self.nodes.get(id).ok_or_else(|| err!("the graph has no node number {id}"))
    }

    /// Whether the node's op exists, and its attrs and inputs are valid as far as they are known.
    pub fn check(&self, id: NodeId) -> Result<()> {
        self.outputs(id)?;
        self.node(id)?.verdict.clone()
    }

    pub fn outputs(&self, id: NodeId) -> Result<&[TensorFact]> {
        self.node(id)?.outputs.as_deref().map_err(Clone::clone)
    }

    pub fn tensor(&self, Output { node, index }: Output) -> Result<&TensorFact> {
        let outputs = self.outputs(node)?;
        let count = outputs.len();
        outputs
            .get(index)
            .ok_or_else(|| err!(OutOfRange, "there is no output {index} among {count}"))
    }

    /// Adds what a user knows of the shape of a tensor, and of the variable that it is the handle
    /// of. Nodes that are added later benefit from it.
    pub fn refine(
        &mut self,
        tensor: Output,
        shape: &PartialShape,
        content: &PartialShape,
    ) -> Result<()> {
        let mut fact = self.tensor(tensor)?.clone();
        fact.refine(shape, content)?;
        self.refined
            .entry(tensor)
            .or_insert(TensorFact::unknown(fact.port))
            .refine(shape, content)
            .ok();
        if let Ok(outputs) = &mut self.nodes[tensor.node].outputs {
            outputs[tensor.index] = fact;
        }
        Ok(())
    }

    fn infer(&self, node: &Node, library: &Library, evaluate: Option<Evaluate>) -> NodeFacts {
        let call = tenrec_ops::find(&node.op).and_then(|op| op.bind(&node.attrs).ok());
        let ports = match &call {
            Some(call) => Ports { inputs: call.inputs.clone(), outputs: call.outputs.clone() },
            None => match ports(node, library) {
                Ok(ports) => ports,
                Err(error) => return NodeFacts { outputs: Err(error), verdict: Ok(()) },
            },
        };
        let mut outputs: Vec<_> = ports.outputs.into_iter().map(TensorFact::unknown).collect();
        let inputs: Vec<_> = node.inputs.iter().map(|&input| self.tensor(input).ok()).collect();
        let mut verdict = check_types(&ports.inputs, &inputs);
        if let (Ok(()), Some(call)) = (&verdict, &call) {
            verdict = infer_shapes(call, &inputs, &mut outputs);
            if verdict.is_ok() {
                propagate(call, &inputs, &mut outputs, evaluate);
            }
        }
        // Exporters record shapes that inference cannot see, such as those of a function's results.
        let recorded =
            node.attrs.get("_output_shapes").and_then(|_| node.attrs.shapes("_output_shapes").ok());
        for (output, shape) in outputs.iter_mut().zip(recorded.unwrap_or_default()) {
            output.shape = output.shape.merge(shape).unwrap_or_else(|_| output.shape.clone());
        }
        NodeFacts { outputs: Ok(outputs), verdict }
    }
}

impl TensorFact {
    fn unknown(port: Port) -> TensorFact {
        let unknown = PartialShape::unknown;
        TensorFact { port, shape: unknown(), value: None, content: unknown() }
    }

    fn refine(&mut self, shape: &PartialShape, content: &PartialShape) -> Result<()> {
        (self.shape, self.content) = (self.shape.merge(shape)?, self.content.merge(content)?);
        Ok(())
    }
}

fn check_types(wanted: &[Port], inputs: &[Option<&TensorFact>]) -> Result<()> {
    let (count, given) = (wanted.len(), inputs.len());
    ensure!(count == given, "expected {count} inputs, got {given}");
    for (position, (wanted, input)) in wanted.iter().zip(inputs).enumerate() {
        let Some(TensorFact { port, .. }) = input else { continue };
        let (ours, theirs) = (wanted.dtype, port.dtype);
        ensure!(ours == theirs, "input {position} must be {ours}, but is {theirs}");
        ensure!(
            port.is_ref || !wanted.is_ref,
            "input {position} must be a reference to a variable"
        );
    }
    Ok(())
}

fn infer_shapes(
    call: &Call,
    inputs: &[Option<&TensorFact>],
    outputs: &mut [TensorFact],
) -> Result<()> {
    let fact = |position: usize| {
        let (port, role) = (call.inputs[position], call.roles[position]);
        let shape = inputs[position].map_or(PartialShape::unknown(), |input| match role {
            InputRole::Variable if !port.is_ref => input.content.clone(),
            _ if port.is_ref
                && role != InputRole::Variable
                && !matches!(call.run, Run::Flow(_)) =>
            {
                PartialShape::scalar()
            }
            _ => input.shape.clone(),
        });
        let stored = || call.attrs.dtype("dtype").or_else(|_| call.attrs.dtype("T")).ok();
        let dtype = (role == InputRole::Variable).then(stored).flatten().unwrap_or(port.dtype);
        Fact { dtype, shape, value: inputs[position].and_then(|input| input.value.as_ref()) }
    };
    let shapes = call.infer(&(0..inputs.len()).map(fact).collect::<Vec<_>>())?;
    let declared = || call.attrs.shape("shape").cloned().unwrap_or_default();
    for (output, shape) in outputs.iter_mut().zip(shapes) {
        output.shape = shape;
        // At run time a reference is a handle, but in a graph it has the shape of its variable.
        if output.port.is_ref && !matches!(call.run, Run::Flow(_)) {
            let input = inputs.first().copied().flatten().filter(|input| input.port.is_ref);
            output.shape = input.map_or_else(declared, |input| input.shape.clone());
        } else if call.op.name == "VarHandleOp" {
            output.content = declared();
        }
    }
    Ok(())
}

/// Fills in the values of the outputs, if they follow cheaply from what is known.
fn propagate(
    call: &Call,
    inputs: &[Option<&TensorFact>],
    outputs: &mut [TensorFact],
    evaluate: Option<Evaluate>,
) {
    let values = match call.run {
        Run::Flow(Flow::Const) => {
            call.constant().ok().map(|value| [value.clone()].into_iter().collect())
        }
        // A default is no constant, since it can be fed.
        Run::Flow(Flow::Forward) if call.op.name != "PlaceholderWithDefault" => {
            for (output, input) in outputs.iter_mut().zip(inputs) {
                let Some(input) = input else { continue };
                (output.value, output.content) = (input.value.clone(), input.content.clone());
            }
            None
        }
        Run::Flow(_) => None,
        _ => measure(call, inputs).map(|value| [value].into_iter().collect()).or_else(|| {
            let is_small = |output: &TensorFact| {
                matches!(output.port.dtype, DType::I32 | DType::I64)
                    && output.shape.count().is_some_and(|count| count <= MAX_PROPAGATED_ELEMENTS)
            };
            let evaluate =
                evaluate.filter(|_| !call.op.is_stateful && outputs.iter().all(is_small))?;
            let inputs = inputs.iter().map(|input| input.and_then(|input| input.value.clone()));
            evaluate(call, inputs.collect::<Option<_>>()?).ok()
        }),
    };
    let values: Values = values.unwrap_or_default();
    outputs.iter_mut().zip(values).for_each(|(output, value)| output.value = Some(value));
}

/// The result of an op that only looks at the shape of its input.
fn measure(call: &Call, inputs: &[Option<&TensorFact>]) -> Option<Value> {
    let (shape, dtype) = (&inputs.first()?.as_ref()?.shape, call.outputs.first()?.dtype);
    let value = match call.op.name {
        "Shape" => Value::from_i64s(dtype, [shape.rank()?], &shape.known()?.to_i64s()),
        "Size" => Value::from_i64s(dtype, [], &[shape.count()? as i64]),
        "Rank" => Value::from_i64s(dtype, [], &[shape.rank()? as i64]),
        _ => return None,
    };
    value.ok()
}
