//! Translating one subgraph: what stands for each of its tensors, and the order of its effects.

use std::cell::{Cell, RefCell};

use rustc_hash::FxHashMap;
use tenrec_core::{DType, Result, Value, bail, check_cancellation};
use tenrec_graph::{NodeId, Output};
use tenrec_ops::{Attrs, attrs};

use super::operation::Operation;
use super::ops;
use super::quantized::Quantizer;
use super::schema::Subgraph;
use super::translator::Translator;
use tenrec_graph::formula::{Builder, Wire};

/// The forms of a tensor that the graph has so far. Each is made when it is first needed.
#[derive(Clone, Copy, Default)]
pub(super) struct Forms<'a> {
    /// With the file's own type.
    pub stored: Option<Wire<'a>>,
    pub steps: Option<Wire<'a>>,
    pub real: Option<Wire<'a>>,
}

pub(super) struct Scope<'a> {
    pub translator: &'a Translator<'a>,
    pub builder: &'a Builder,
    pub subgraph: &'a Subgraph<'a>,
    index: usize,
    forms: Vec<Cell<Forms<'a>>>,
    /// The name of the variable behind each handle that was made here.
    handles: RefCell<FxHashMap<Output, String>>,
    /// The last node to use each variable, and under `None` the last that may have used any.
    effects: RefCell<FxHashMap<Option<String>, NodeId>>,
}

impl<'a> Scope<'a> {
    pub fn new(translator: &'a Translator<'a>, builder: &'a Builder, index: usize) -> Scope<'a> {
        let subgraph = &translator.model.subgraphs[index];
        let forms = subgraph.tensors.iter().map(|_| Cell::default()).collect();
        let (handles, effects) = Default::default();
        Scope { translator, builder, subgraph, index, forms, handles, effects }
    }

    /// Emits the operators, and gives the subgraph's outputs.
    pub fn translate(&'a self, inputs: &[Wire<'a>]) -> Result<Vec<Wire<'a>>> {
        for (&tensor, &input) in self.subgraph.inputs.iter().zip(inputs) {
            self.set(tensor, Forms { stored: Some(input), ..Forms::default() });
        }
        for (position, operator) in self.subgraph.operators.iter().enumerate() {
            check_cancellation()?;
            let result =
                operator.outputs.first().map(|&output| &*self.subgraph.tensors[output].name);
            self.builder
                .work_on(result.filter(|it| !it.is_empty()).unwrap_or(&format!("op_{position}")));
            let translated = ops::translate(&Operation::new(self, operator));
            self.builder.check().and(translated).map_err(|error| {
                let (subgraph, name) = (self.index, ops::name(operator));
                error.within(format!("subgraph {subgraph}: operator {position} ({name})"))
            })?;
        }
        self.subgraph.outputs.iter().map(|&output| self.stored(output)).collect()
    }

    pub fn set(&self, tensor: usize, forms: Forms<'a>) {
        self.forms[tensor].set(forms);
    }

    pub fn stored(&self, index: usize) -> Result<Wire<'a>> {
        let (tensor, forms) = (&self.subgraph.tensors[index], self.forms[index].get());
        let constant = |value| self.builder.constant(value).named(&tensor.name);
        let stored = match (forms.stored, forms.steps.zip(Quantizer::of(tensor)), &tensor.constant)
        {
            (Some(stored), ..) => stored,
            (_, Some((steps, quantizer)), _) => quantizer.stored(steps),
            _ if tensor.is_variable => self.read(self.state(index), tensor.dtype),
            (.., Some(value)) => constant(Ok(value.clone())),
            _ if tensor.shape.contains(&0) => constant(Value::zeros(tensor.dtype, &tensor.shape)),
            _ => bail!("tensor {index} ('{}') is used before it has a value", tensor.name),
        };
        self.set(index, Forms { stored: Some(stored), ..forms });
        Ok(stored)
    }

    pub fn steps(&self, index: usize, quantizer: Quantizer<'_>) -> Result<Wire<'a>> {
        let steps = match self.forms[index].get().steps {
            Some(steps) => steps,
            None => quantizer.steps(self.stored(index)?),
        };
        self.set(index, Forms { steps: Some(steps), ..self.forms[index].get() });
        Ok(steps)
    }

    /// The numbers that a quantized tensor stands for, and any other as it is stored.
    pub fn real(&self, index: usize) -> Result<Wire<'a>> {
        let real =
            match (self.forms[index].get().real, Quantizer::of(&self.subgraph.tensors[index])) {
                (Some(real), _) => real,
                (None, Some(quantizer)) => quantizer.real(self.steps(index, quantizer)?),
                (None, None) => self.stored(index)?,
            };
        self.set(index, Forms { real: Some(real), ..self.forms[index].get() });
        Ok(real)
    }

    /// The handle of the variable called `name`.
    pub fn variable(&self, name: String, dtype: DType) -> Wire<'a> {
        let handle = variable_handle(self.builder, &name, dtype);
        self.handles.borrow_mut().insert(handle.output, name);
        handle
    }

    /// The handle of the variable that keeps a variable tensor from run to run.
    pub fn state(&self, tensor: usize) -> Wire<'a> {
        let name = self.translator.state(self.index, tensor);
        self.variable(name, self.subgraph.tensors[tensor].dtype)
    }

    pub fn read(&self, handle: Wire<'a>, dtype: DType) -> Wire<'a> {
        let content = handle.op("ReadVariableOp", &[], attrs! { "dtype" => dtype });
        self.order(content.output.node, Some(handle));
        content
    }

    pub fn assign(&self, handle: Wire<'a>, value: Wire<'a>) {
        let (node, _) = self.builder.node("AssignVariableOp", &[handle, value], attrs! {});
        self.order(node, Some(handle));
    }

    /// A node that keeps its place among the others with effects, if it may have any.
    pub fn node(&self, op: &str, inputs: &[Wire<'a>], attrs: Attrs) -> Vec<Wire<'a>> {
        let (node, outputs) = self.builder.node(op, inputs, attrs);
        let takes_handle = inputs.iter().any(|input| input.dtype == DType::Resource);
        if takes_handle || tenrec_ops::find(op).is_some_and(|op| op.is_stateful) {
            self.order(node, None);
        }
        outputs
    }

    /// Operators run in the file's order, but only those that share a variable need to. So all the
    /// reads of a streaming model come first and all its writes last, around one fused stretch.
    pub fn order(&self, node: NodeId, handle: Option<Wire<'a>>) {
        let variable = handle.and_then(|it| self.handles.borrow().get(&it.output).cloned());
        let mut effects = self.effects.borrow_mut();
        match variable {
            Some(_) => {
                self.builder.delay(node, effects.get(&variable).or(effects.get(&None)).copied())
            }
            None => self.builder.delay(node, effects.drain().map(|(_, earlier)| earlier)),
        }
        effects.insert(variable, node);
    }

    /// The nodes after which all effects have taken place.
    pub fn effects(&self) -> Vec<NodeId> {
        self.effects.borrow().values().copied().collect()
    }
}

pub(super) fn variable_handle<'a>(builder: &'a Builder, name: &str, dtype: DType) -> Wire<'a> {
    let shape = tenrec_core::PartialShape::unknown();
    builder.op(
        "VarHandleOp",
        &[],
        attrs! { "shared_name" => name, "dtype" => dtype, "shape" => shape },
    )
}
