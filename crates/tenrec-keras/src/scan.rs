//! Loops over the steps of sequences, in the form that TensorFlow gives a recurrent layer.

use std::sync::Arc;

use tenrec_core::{DType, PartialShape, Result};
use tenrec_graph::{Function, Graph, Parameter};
use tenrec_ops::{FunctionRef, attrs};

use crate::builder::Builder;
use crate::tensor::Tensor;
use crate::weights::Weight;

/// From one element of each sequence, the weights and the states to the next states.
pub(crate) type Step<'s> =
    &'s dyn for<'b> Fn(&[Tensor<'b>], &[Tensor<'b>], &[Tensor<'b>]) -> Result<Vec<Tensor<'b>>>;

pub(crate) struct Scan<'s, 'a> {
    /// Their first axis is time. There is at least one.
    pub sequences: &'s [Tensor<'a>],
    pub weights: &'s [&'s Weight],
    /// There is at least one.
    pub states: &'s [Tensor<'a>],
    /// Whether to keep the first state after every step.
    pub has_history: bool,
}

impl<'a> Scan<'_, 'a> {
    /// Gives the history, if that is wanted, and the last states.
    pub fn run(&self, step: Step<'_>) -> Result<(Option<Tensor<'a>>, Vec<Tensor<'a>>)> {
        let (graph, first) = (self.sequences[0].graph, self.states[0]);
        let (length, any) = (self.sequences[0].size(0), graph.int(-1));
        let element = attrs! { "element_dtype" => first.dtype() };
        let mut values = vec![graph.int(0), length];
        values.extend(self.sequences.iter().map(|x| x.op("TensorListFromTensor", &[any])));
        values.extend(self.weights.iter().map(|weight| weight.handle(graph)));
        let states = values.len()..values.len() + self.states.len();
        values.extend(self.states);
        if self.has_history {
            values.push(any.op_with("TensorListReserve", &[length], element.clone()));
        }

        let condition =
            function(graph, "cond", &values, &|it| Ok(vec![it[0].op("Less", &[it[1]])]))?;
        let body = function(graph, "body", &values, &|values| {
            let (time, any) = (values[0], values[0].graph.int(-1));
            let (lists, handles) = values[2..].split_at(self.sequences.len());
            let items = lists.iter().zip(self.sequences).map(|(list, sequence)| {
                let attrs = attrs! { "element_dtype" => sequence.dtype() };
                let shape = (1..sequence.rank()).map(|axis| sequence.dim(axis)).collect();
                list.op_with("TensorListGetItem", &[time, any], attrs).with_shape(&shape)
            });
            let weights = handles.iter().zip(self.weights).map(|(&at, weight)| weight.read(at));
            let (items, weights) = (Vec::from_iter(items), Vec::from_iter(weights));
            let next = step(&items, &weights, &values[states.clone()])?;
            let history = values.get(states.end).zip(next.first());
            let history = history.map(|(list, &x)| list.op("TensorListSetItem", &[time, x]));
            Ok([&[time + 1.0], &values[1..states.start], &next, history.as_slice()].concat())
        })?;
        let shapes = Vec::from_iter(values.iter().map(|value| value.shape()));
        let attrs = attrs! { "cond" => condition, "body" => body, "output_shapes" => shapes };
        let done = graph.node("While", &[&values], attrs);

        let history = self.has_history.then(|| {
            let sizes = first.sizes();
            let list = done.output(states.end);
            let history = list.op_with("TensorListStack", &[graph.stack(&sizes, 0)], element);
            history.with_sizes(&[&[length], &sizes[..]].concat())
        });
        Ok((history, states.map(|index| done.output(index)).collect()))
    }
}

/// Adds to `outer` a function that takes values like `examples`.
fn function(
    outer: &Builder,
    name: &str,
    examples: &[Tensor<'_>],
    build: &dyn for<'b> Fn(&[Tensor<'b>]) -> Result<Vec<Tensor<'b>>>,
) -> Result<FunctionRef> {
    outer.check()?;
    let graph = Builder::new();
    graph.0.borrow_mut().scope = name.into();
    let argument = |(dtype, shape): (DType, PartialShape)| graph.placeholder("value", dtype, shape);
    let arguments = Vec::from_iter(examples.iter().map(|x| argument((x.dtype(), x.shape()))));
    let results = build(&arguments);
    let results = graph.check().and(results)?;

    let mut body = Graph::clone(graph.0.borrow().draft.graph());
    let mut inputs = Vec::new();
    for (index, argument) in arguments.into_iter().enumerate() {
        let node = body.node_mut(argument.at.node)?;
        node.op = Function::ARGUMENT.into();
        node.attrs = attrs! { "index" => index, "T" => argument.dtype() };
        inputs.push(Parameter { name: node.name.clone(), dtype: Some(argument.dtype()) });
    }
    let output = |(index, x): (usize, &Tensor<'_>)| Parameter {
        name: format!("result_{index}"),
        dtype: Some(x.dtype()),
    };
    let name = outer.local_name(name);
    outer.0.borrow_mut().draft.add_function(Arc::new(Function {
        name: name.clone(),
        inputs,
        outputs: results.iter().enumerate().map(output).collect(),
        body,
        results: results.iter().map(|x| x.at).collect(),
        ..Function::default()
    }))?;
    Ok(FunctionRef { name, attrs: attrs! {} })
}
