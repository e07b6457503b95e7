//! Translating a whole model: the subgraphs that a program can call, the functions that those
//! call, and what must run first.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tenrec_core::{DType, Result, Value};
use tenrec_graph::{Function, Library, NodeId, Output};
use tenrec_ops::{AttrValue, FunctionRef, attrs};

use super::ops;
use super::schema::{Model, checked};
use super::scope::{Scope, variable_handle};
use super::{CustomOps, Entry};
use tenrec_graph::formula::{Builder, Wire};

pub(super) struct Translator<'a> {
    pub model: &'a Model<'a>,
    pub custom_ops: CustomOps<'a>,
    /// The type of each variable, by its name.
    pub variables: FxHashMap<String, DType>,
    /// The subgraphs that run once, when the model is loaded.
    pub initializers: RefCell<BTreeSet<usize>>,
    /// The ops that Tenrec lacks.
    pub missing: RefCell<BTreeSet<String>>,
    library: RefCell<Library>,
    /// The subgraphs that were called and may not be in the library yet.
    called: RefCell<Vec<usize>>,
    /// The variable tensors, each with its subgraph.
    states: RefCell<BTreeSet<(usize, usize)>>,
}

fn function_name(subgraph: usize) -> String {
    format!("subgraph_{subgraph}")
}

fn reference(name: String) -> AttrValue {
    FunctionRef { name, attrs: attrs! {} }.into()
}

impl<'a> Translator<'a> {
    pub fn new(model: &'a Model<'a>, custom_ops: CustomOps<'a>) -> Result<Translator<'a>> {
        let variables = ops::variable_types(model)?;
        let (initializers, missing, library, called, states) = Default::default();
        Ok(Translator {
            model,
            custom_ops,
            variables,
            initializers,
            missing,
            library,
            called,
            states,
        })
    }

    /// The attr that names a subgraph as a function.
    pub fn callee(&self, subgraph: i32) -> Result<AttrValue> {
        let subgraph = checked(subgraph, self.model.subgraphs.len(), "subgraph")?;
        self.called.borrow_mut().push(subgraph);
        Ok(reference(function_name(subgraph)))
    }

    /// Adds a function under a name that starts with its own, and gives the attr that names it.
    pub fn define(&self, mut function: Function) -> AttrValue {
        let mut library = self.library.borrow_mut();
        let name = format!("{}_{}", function.name, library.len());
        function.name = name.clone();
        library.insert(name.clone(), Arc::new(function));
        reference(name)
    }

    /// The name of the variable that keeps a variable tensor.
    pub fn state(&self, subgraph: usize, tensor: usize) -> String {
        self.states.borrow_mut().insert((subgraph, tensor));
        format!("state_{subgraph}_{tensor}")
    }

    /// Puts a subgraph into the model's own graph.
    pub fn entry(&self, builder: &Builder, index: usize) -> Result<Entry> {
        let subgraph = &self.model.subgraphs[index];
        let placeholder = |&input: &usize| {
            let tensor = &subgraph.tensors[input];
            let attrs = attrs! { "dtype" => tensor.dtype, "shape" => tensor.open_shape.clone() };
            builder.op("Placeholder", &[], attrs).named(&tensor.name)
        };
        let inputs = Vec::from_iter(subgraph.inputs.iter().map(placeholder));
        let scope = Scope::new(self, builder, index);
        let results = scope.translate(&inputs)?;
        builder.work_on(&function_name(index));
        let (done, _) = builder.node("NoOp", &[], attrs! {});
        let has_effects = !scope.effects().is_empty();
        builder.delay(done, scope.effects());
        // Whichever output a run asks for, the model's state moves on.
        let output = |(result, &tensor): (Wire<'_>, &usize)| {
            let output = result.unary("Identity").named(&subgraph.tensors[tensor].name).output;
            builder.delay(output.node, has_effects.then_some(done));
            (tensor, output)
        };
        let fed =
            |(input, &tensor): (&Wire<'_>, &usize)| -> (usize, Output) { (tensor, input.output) };
        Ok(Entry {
            tensors: subgraph.tensors.clone(),
            inputs: inputs.iter().zip(&subgraph.inputs).map(fed).collect(),
            outputs: results.into_iter().zip(&subgraph.outputs).map(output).collect(),
            done,
        })
    }

    /// Translates the subgraphs that were called, and those that they call.
    pub fn library(&self) -> Result<Library> {
        while let Some(index) = { self.called.borrow_mut().pop() } {
            let name = function_name(index);
            if self.library.borrow().contains_key(&name) {
                continue;
            }
            let (builder, subgraph) = (Builder::default(), &self.model.subgraphs[index]);
            let argument = |&input: &usize| builder.argument(subgraph.tensors[input].dtype);
            let arguments = Vec::from_iter(subgraph.inputs.iter().map(argument));
            let scope = Scope::new(self, &builder, index);
            let results = scope.translate(&arguments)?;
            let function = builder.function(name.clone(), &arguments, &results)?;
            let function = Function { effects: scope.effects(), ..function };
            self.library.borrow_mut().insert(name, Arc::new(function));
        }
        Ok(self.library.take())
    }

    /// A node that sets all variable tensors to the real number 0, if there are any.
    pub fn reset(&self, builder: &Builder) -> Option<NodeId> {
        builder.work_on("reset");
        let assign = |(subgraph, index): (usize, usize)| {
            let tensor = &self.model.subgraphs[subgraph].tensors[index];
            let zero = tensor.quantized().map_or(0, |parameters| parameters.zero_points[0]);
            let zero = builder.constant(Value::from_i64s(tensor.dtype, [], &[zero]));
            let shape = builder.constant(Value::vector(&tensor.shape.to_i64s()));
            let handle = variable_handle(builder, &self.state(subgraph, index), tensor.dtype);
            builder.node("AssignVariableOp", &[handle, shape.binary("Fill", zero)], attrs! {}).0
        };
        let assignments = Vec::from_iter(self.states.take().into_iter().map(assign));
        let all = (!assignments.is_empty()).then(|| builder.node("NoOp", &[], attrs! {}).0);
        all.inspect(|&all| builder.delay(all, assignments))
    }

    /// The nodes that call the initializers, in order.
    pub fn initialize(&self, builder: &Builder) -> Vec<NodeId> {
        builder.work_on("initialize");
        let call = |subgraph: usize| {
            let callee = reference(function_name(subgraph));
            let attrs = attrs! { "f" => callee, "Tout" => Vec::<DType>::new() };
            builder.node("StatefulPartitionedCall", &[], attrs).0
        };
        self.initializers.take().into_iter().map(call).collect()
    }
}
