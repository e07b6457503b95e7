//! A graph of the ops that a program has called one by one. See `web/src/trace`.

use std::sync::Arc;

use serde_json::Value as Json;
use tenrec_core::{DType, PartialShape, Result, Shape, Value, err};
use tenrec_formats::{Endpoint, SignatureDef};
use tenrec_graph::{Graph, Node, Output};
use tenrec_ops::{Attrs, attrs};
use tenrec_runtime::Session;
use tenrec_runtime::eager::Context;

use crate::{Model, Op, Table};

impl Model {
    /// `trace` is JSON with three lists. Its tensors are numbered: first the inputs, and then the
    /// outputs of one call after another.
    ///
    /// - `inputs`: for each, its `handle` and `shape`, and whether it `isConstant`. The others are
    ///   the model's inputs. Constants must be on the host.
    /// - `calls`: for each, its `op`, its `attrs` as text, and its `inputs`. Each of those is a
    ///   `tensor`, with a `shape` if it is to be reshaped.
    /// - `results`: the tensors that the model gives.
    pub fn traced(trace: &str, handles: &Table, context: &Context) -> Result<Model> {
        let trace: Json = serde_json::from_str(trace).map_err(|error| err!("{error}"))?;
        let (mut builder, mut tensors, mut inputs) = (Builder::default(), Vec::new(), Vec::new());
        for input in items(&trace["inputs"]) {
            let handle = number(&input["handle"])? as u32;
            tensors.push(if input["isConstant"] == true {
                let value = handles.stamp(handle, context)?.reshaped(shape(&input["shape"])?)?;
                builder.constant(value)?
            } else {
                let attrs = attrs! { "dtype" => handles.get(handle)?.dtype() };
                let fed = builder.add("Placeholder", &attrs, &[])?[0];
                inputs.push(endpoint(fed));
                fed
            });
        }
        for call in items(&trace["calls"]) {
            let operand = |input: &Json| {
                let tensor = find(&tensors, &input["tensor"])?;
                input.get("shape").map_or(Ok(tensor), |to| builder.reshape(tensor, &shape(to)?))
            };
            let operands = items(&call["inputs"]).map(operand).collect::<Result<Vec<_>>>()?;
            let [name, attrs] = ["op", "attrs"].map(|key| call[key].as_str().unwrap_or_default());
            tensors.extend(builder.add(name, &Op::new(name, attrs)?.attrs, &operands)?);
        }
        let outputs = items(&trace["results"]).map(|result| find(&tensors, result).map(endpoint));
        let signature = SignatureDef { inputs, outputs: outputs.collect::<Result<_>>()? };
        let session = Session::new(context.engine().clone(), builder.0.into(), Arc::default());
        Ok(Model::of(session, signature, context))
    }
}

type Tensor = (Output, DType);

#[derive(Default)]
struct Builder(Graph);

impl Builder {
    fn add(&mut self, op: &str, attrs: &Attrs, operands: &[Tensor]) -> Result<Vec<Tensor>> {
        let def = tenrec_ops::find(op).ok_or_else(|| err!(NotFound, "there is no op {op}"))?;
        let call = def.bind_to(attrs, &Vec::from_iter(operands.iter().map(|x| x.1)))?;
        let node = self.0.add(Node {
            name: format!("{op}_{}", self.0.nodes().len()),
            op: op.into(),
            inputs: operands.iter().map(|x| x.0).collect(),
            attrs: call.attrs,
            ..Node::default()
        })?;
        let outputs = call.outputs.iter().enumerate();
        Ok(outputs.map(|(index, port)| (Output { node, index }, port.dtype)).collect())
    }

    fn constant(&mut self, value: Value) -> Result<Tensor> {
        Ok(self.add("Const", &attrs! { "dtype" => value.dtype(), "value" => value }, &[])?[0])
    }

    fn reshape(&mut self, tensor: Tensor, shape: &Shape) -> Result<Tensor> {
        let sizes = Value::vector(&Vec::from_iter(shape.iter().map(|&size| size as i64)))?;
        let operands = [tensor, self.constant(sizes)?];
        Ok(self.add("Reshape", &Attrs::default(), &operands)?[0])
    }
}

fn endpoint((tensor, dtype): Tensor) -> Endpoint {
    Endpoint { name: String::new(), tensor, dtype, shape: PartialShape::unknown() }
}

fn items(list: &Json) -> impl Iterator<Item = &Json> {
    list.as_array().into_iter().flatten()
}

fn number(json: &Json) -> Result<usize> {
    json.as_u64().map(|number| number as usize).ok_or_else(|| err!("{json} is no number"))
}

fn shape(json: &Json) -> Result<Shape> {
    items(json).map(number).collect()
}

fn find(tensors: &[Tensor], json: &Json) -> Result<Tensor> {
    tensors.get(number(json)?).copied().ok_or_else(|| err!("the trace has no tensor {json}"))
}
