//! Writing graphs and functions in tests.

use std::sync::Arc;

use tenrec_core::{DType, PartialShape, Result, Value};
use tenrec_graph::{Function, Graph, Library, Node, Output, Parameter};
use tenrec_ops::{Attrs, FunctionRef, attrs};
use tenrec_runtime::{DeviceId, Engine, Options, Session};

#[derive(Clone, Copy, Debug)]
pub struct Wire {
    pub output: Output,
    pub dtype: DType,
}

#[derive(Clone, Default)]
pub struct Builder {
    pub graph: Graph,
    pub library: Library,
}

impl Builder {
    /// Adds a node as it is, and names it after its op and position.
    pub fn raw(&mut self, op: &str, attrs: Attrs, inputs: &[Wire], dtype: DType) -> Wire {
        let name = format!("{op}_{}", self.graph.nodes().len());
        let inputs = inputs.iter().map(|input| input.output).collect();
        let node = self.graph.add(Node { name, op: op.into(), inputs, attrs, ..Node::default() });
        Wire { output: Output { node: node.unwrap(), index: 0 }, dtype }
    }

    /// Adds a node with the attrs that follow from its inputs. One without outputs gets a dummy.
    pub fn ops(&mut self, op: &str, attrs: Attrs, inputs: &[Wire]) -> Vec<Wire> {
        let dtypes = Vec::from_iter(inputs.iter().map(|input| input.dtype));
        let call = tenrec_ops::find(op).unwrap().bind_to(&attrs, &dtypes).unwrap();
        let first = self.raw(op, call.attrs, inputs, DType::Bool);
        let wire = |(index, port): (usize, &tenrec_ops::Port)| Wire {
            output: Output { index, ..first.output },
            dtype: port.carried(),
        };
        let wires = Vec::from_iter(call.outputs.iter().enumerate().map(wire));
        if wires.is_empty() { vec![first] } else { wires }
    }

    pub fn with(&mut self, op: &str, attrs: Attrs, inputs: &[Wire]) -> Wire {
        self.ops(op, attrs, inputs)[0]
    }

    pub fn op(&mut self, op: &str, inputs: &[Wire]) -> Wire {
        self.with(op, attrs! {}, inputs)
    }

    /// `op(x, constant)`.
    pub fn by(&mut self, op: &str, x: Wire, constant: Value) -> Wire {
        let constant = self.constant(constant);
        self.op(op, &[x, constant])
    }

    pub fn constant(&mut self, value: Value) -> Wire {
        self.with("Const", attrs! { "dtype" => value.dtype(), "value" => value }, &[])
    }

    pub fn placeholder(&mut self, dtype: DType) -> Wire {
        self.with("Placeholder", attrs! { "dtype" => dtype }, &[])
    }

    /// The handle of a float32 variable.
    pub fn variable(&mut self, name: &str) -> Wire {
        let attrs = attrs! { "dtype" => DType::F32, "shape" => PartialShape::unknown() };
        self.with("VarHandleOp", attrs.with("shared_name", name), &[])
    }

    pub fn read(&mut self, variable: Wire) -> Wire {
        self.with("ReadVariableOp", attrs! { "dtype" => DType::F32 }, &[variable])
    }

    /// Makes `wire` wait for `before`.
    pub fn after(&mut self, wire: Wire, before: Wire) -> Wire {
        self.graph.node_mut(wire.output.node).unwrap().control.push(before.output.node);
        wire
    }

    pub fn function(
        &mut self,
        name: &str,
        dtypes: &[DType],
        write: impl FnOnce(&mut Builder, &[Wire]) -> Vec<Wire>,
    ) -> FunctionRef {
        let mut body = Builder::default();
        let argument = |&dtype| body.raw(Function::ARGUMENT, attrs! {}, &[], dtype);
        let arguments = Vec::from_iter(dtypes.iter().map(argument));
        let results = write(&mut body, &arguments);
        let parameters = |wires: &[Wire]| {
            Vec::from_iter(
                wires.iter().map(|w| Parameter { name: "x".into(), dtype: Some(w.dtype) }),
            )
        };
        let function = Function {
            name: name.into(),
            inputs: parameters(&arguments),
            outputs: parameters(&results),
            body: body.graph,
            results: results.iter().map(|result| result.output).collect(),
            ..Function::default()
        };
        self.library.extend(body.library);
        self.library.insert(name.into(), Arc::new(function));
        FunctionRef { name: name.into(), attrs: attrs! {} }
    }

    /// A call of a function with one result of type `dtype`.
    pub fn call(&mut self, name: &str, inputs: &[Wire], dtype: DType) -> Wire {
        let f = FunctionRef { name: name.into(), attrs: attrs! {} };
        self.with("StatefulPartitionedCall", attrs! { "f" => f, "Tout" => [dtype] }, inputs)
    }

    /// A session on the last of the devices.
    pub fn start(&self, options: Options) -> Runner {
        let engine = Engine::new(options);
        let device = DeviceId(engine.devices().len() - 1);
        Runner(
            Session::new(engine, self.graph.clone().into(), self.library.clone().into()).on(device),
        )
    }

    /// One run in a new session.
    pub fn run(&self, feeds: &[(Wire, Value)], fetches: &[Wire]) -> Result<Vec<Value>> {
        self.start(Options::default()).run(feeds, fetches, &[])
    }
}

pub struct Runner(pub Session);

impl Runner {
    pub fn run(
        &self,
        feeds: &[(Wire, Value)],
        fetches: &[Wire],
        targets: &[Wire],
    ) -> Result<Vec<Value>> {
        let (feeds, values): (Vec<_>, _) = feeds.iter().map(|(w, v)| (w.output, v.clone())).unzip();
        let fetches = Vec::from_iter(fetches.iter().map(|fetch| fetch.output));
        let targets = Vec::from_iter(targets.iter().map(|target| target.output.node));
        self.0.run(&feeds, values, &fetches, &targets).wait().map(|values| values.into_vec())
    }

    pub fn get(&self, feeds: &[(Wire, Value)], fetch: Wire) -> Value {
        self.run(feeds, &[fetch], &[]).unwrap().remove(0)
    }

    /// The result, and the primitive of each kernel that ran.
    pub fn trace(&self, feeds: &[(Wire, Value)], fetch: Wire) -> (Value, Vec<String>) {
        let (result, kernels) = self.describe(feeds, fetch);
        (result, primitives(&kernels))
    }

    /// The same with each kernel's geometry.
    pub fn describe(&self, feeds: &[(Wire, Value)], fetch: Wire) -> (Value, Vec<String>) {
        let profile = self.0.engine().profile();
        profile.start();
        let result = self.get(feeds, fetch);
        (result, profile.stop().into_iter().map(|step| step.kernel).collect())
    }
}

pub fn primitives(kernels: &[String]) -> Vec<String> {
    kernels.iter().map(|kernel| kernel.split(' ').next().unwrap().into()).collect()
}
