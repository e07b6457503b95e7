//! Ops that run on the host, and what they may ask of the runtime.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;
use tenrec_core::{
    Bytes, DType, FlushDenormals, Object, PartialShape, Result, Shape, Threads, Value, Values,
    bail, err,
};

use crate::call::with_inputs;
use crate::{Attrs, Call, Fact, Run};

/// The name under which ops share a resource.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ResourceKey {
    pub container: String,
    pub name: String,
}

impl ResourceKey {
    /// The container that an eager context empties at the end of each step.
    pub const PER_STEP: &str = "_tensor_arrays";
}

/// An open checkpoint in TensorFlow's bundle format.
pub trait Checkpoint {
    /// The whole tensor saved under `key`, or `NotFound`.
    fn tensor(&self, key: &str) -> Result<Value>;
}

/// A tensor to save under `key`, which may be only one block of what that key stands for.
pub struct SavedTensor<'a> {
    pub key: &'a str,
    pub value: &'a Value,
    /// The shape of the whole, and the block's range on each axis. `None` is all of an axis.
    pub block: Option<(Shape, Vec<Option<Range<usize>>>)>,
}

/// All that an op can reach beyond its inputs. The runtime implements it, and so decides what a
/// model may touch.
pub trait Host {
    /// The resource registered under `key`, which `create` makes if there is none.
    fn resource(
        &self,
        key: ResourceKey,
        create: &mut dyn FnMut() -> Result<Arc<dyn Object>>,
    ) -> Result<Arc<dyn Object>>;

    /// Withdraws the name of a resource. It lives on for as long as there are handles to it.
    fn forget_resource(&self, resource: &Arc<dyn Object>);

    /// Runs another op, or a function of the library, on the CPU.
    fn run(&self, op: &str, attrs: &Attrs, inputs: Values) -> Result<Values>;

    /// The CPU's threads.
    fn threads(&self) -> Threads<'_>;

    /// `value` in host memory.
    fn download(&self, value: Value) -> Result<Value>;

    fn read_file(&self, path: &str) -> Result<Bytes>;

    /// Replaces the file as a whole or not at all, and makes the folders that it needs.
    fn write_file(&self, path: &str, content: &[u8]) -> Result<()>;

    /// Adds to the end of the file, and makes it and its folders if they are missing.
    fn append_to_file(&self, path: &str, content: &[u8]) -> Result<()>;

    fn open_checkpoint(&self, prefix: &str) -> Result<Box<dyn Checkpoint>>;

    fn write_checkpoint(&self, prefix: &str, tensors: &[SavedTensor<'_>]) -> Result<()>;

    /// Moves the checkpoints at `sources` into one at `prefix`.
    fn merge_checkpoints(&self, sources: &[&str], prefix: &str) -> Result<()>;

    /// Shows text that the model itself asks to print.
    fn print(&self, text: &str);

    /// A number that differs from call to call and from run to run, for unseeded random ops.
    fn entropy(&self) -> u64;

    /// Seconds since 1970.
    fn wall_time(&self) -> f64;
}

/// What a host function sees. It owns its inputs, so it can update one that nobody else holds.
pub struct HostCall<'a> {
    pub call: &'a Call,
    pub attrs: &'a Attrs,
    pub host: &'a dyn Host,
    /// The name of the graph node, unique within its session. Empty for an eager call.
    pub node: &'a str,
    pub inputs: Values,
    shapes: &'a [PartialShape],
}

impl Call {
    /// Checks the inputs, which must be on the host, and runs the op's host function.
    pub fn run_on_host(&self, host: &dyn Host, node: &str, inputs: Values) -> Result<Values> {
        let Run::Host(run) = self.run else { bail!(Internal, "the op has no host function") };
        let blame =
            |error, inputs: &[Value]| with_inputs(error, inputs.iter().map(Value::to_string));
        let shapes = self.infer(&inputs.iter().map(Fact::from).collect::<SmallVec<[_; 4]>>());
        let shapes = shapes.map_err(|error| blame(error, &inputs))?;
        let mut cx =
            HostCall { call: self, attrs: &self.attrs, host, node, inputs, shapes: &shapes };
        // A stateful op only moves data, and may reach the application's own code.
        let _mode = (!self.op.is_stateful).then(FlushDenormals::enter);
        let outputs = run(&mut cx).map_err(|error| blame(error, &cx.inputs))?;
        self.check_outputs(outputs.iter().map(Value::dtype))?;
        Ok(outputs)
    }
}

impl HostCall<'_> {
    pub fn input(&self, input: usize) -> &Value {
        &self.inputs[input]
    }

    /// The first `N` inputs.
    pub fn args<const N: usize>(&self) -> [&Value; N] {
        std::array::from_fn(|input| &self.inputs[input])
    }

    /// The tensors of the argument called `name`.
    pub fn list(&self, name: &str) -> Result<&[Value]> {
        Ok(&self.inputs[self.call.input_span(name)?])
    }

    pub fn output_dtype(&self, output: usize) -> DType {
        self.call.outputs[output].dtype
    }

    /// The shape that inference gave for an output.
    pub fn output_shape(&self, output: usize) -> Result<Shape> {
        self.shapes[output].known().ok_or_else(|| err!(Internal, "output {output} has no shape"))
    }

    /// The first output of another op, which needs no attrs.
    pub fn run(&self, op: &str, inputs: Values) -> Result<Value> {
        Ok(self.host.run(op, &Attrs::default(), inputs)?.swap_remove(0))
    }

    pub fn threads(&self) -> Threads<'_> {
        self.host.threads()
    }

    /// `value` as another type, by the CPU's own kernels.
    pub fn cast(&self, value: &Value, dtype: DType) -> Result<Value> {
        if value.dtype() == dtype {
            return Ok(value.clone());
        }
        let attrs = crate::attrs! {"DstT" => dtype};
        Ok(self.host.run("Cast", &attrs, smallvec::smallvec![value.clone()])?.swap_remove(0))
    }

    /// The resource registered under `key`, which must be a `T`; `create` makes it if need be.
    pub fn resource<T: Object>(
        &self,
        key: ResourceKey,
        create: impl Fn() -> Result<T>,
    ) -> Result<Arc<T>> {
        let name = key.name.clone();
        let object = self.host.resource(key, &mut || Ok(Arc::new(create()?)))?;
        let any: Arc<dyn Any + Send + Sync> = object.clone();
        any.downcast().map_err(|_| err!("the name '{name}' is taken by {}", object.describe()))
    }
}
