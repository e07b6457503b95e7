//! An op with its attrs completed and checked, so that its inputs and outputs are known.

use std::hash::BuildHasher;
use std::ops::Range;

use rustc_hash::FxBuildHasher;
use tenrec_core::{Code, DType, Error, Result, Value, bail, ensure};

use crate::op::Lowering;
use crate::{ArgDef, ArgType, AttrValue, Attrs, FunctionRef, OpDef, Run};

/// More tensors than any real op takes or gives, and few enough to allocate.
const MAX_LIST_LENGTH: usize = 1 << 20;

/// The type of one input or output tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Port {
    pub dtype: DType,
    /// A TF1 reference. At run time it carries a resource handle.
    pub is_ref: bool,
}

impl Port {
    /// The dtype of the value that passes at run time.
    pub fn carried(self) -> DType {
        if self.is_ref { DType::Resource } else { self.dtype }
    }
}

/// What an op needs of one input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputRole {
    /// Its elements, on the op's device.
    Data,
    /// Its elements, on the host, before anything is launched.
    Host,
    /// Only its dtype and shape.
    Shape,
    /// The content of the variable that it refers to.
    Variable,
}

/// A valid use of an op, up to the shapes and values of its inputs.
#[derive(Clone, Debug)]
pub struct Call {
    pub op: &'static OpDef,
    /// Every attr of the signature.
    pub attrs: Attrs,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub roles: Vec<InputRole>,
    pub run: Run,
}

impl ArgDef {
    /// How many tensors the argument stands for.
    pub fn length(&self, attrs: &Attrs) -> Result<usize> {
        let length = match (self.repeat, self.dtype) {
            (Some(count), _) => attrs.size(count)?,
            (None, ArgType::ListAttr(types)) => attrs.dtypes(types)?.len(),
            (None, _) => 1,
        };
        let name = self.name;
        ensure!(
            length <= MAX_LIST_LENGTH,
            "'{name}' has {length} tensors, above {MAX_LIST_LENGTH}"
        );
        Ok(length)
    }

    /// Sets the attrs that follow from the dtypes of the argument's tensors, unless they are set.
    pub fn deduce_attrs(&self, dtypes: &[DType], attrs: &mut Attrs) {
        if let Some(count) = self.repeat {
            attrs.set_default(count, dtypes.len());
        }
        match (self.dtype, dtypes.first()) {
            (ArgType::Attr(name), Some(&dtype)) if !self.is_ref => attrs.set_default(name, dtype),
            (ArgType::ListAttr(name), _) => attrs.set_default(name, dtypes.to_vec()),
            _ => {}
        }
    }

    fn ports(&self, attrs: &Attrs) -> Result<Vec<Port>> {
        let dtypes = match self.dtype {
            ArgType::Fixed(dtype) => vec![dtype; self.length(attrs)?],
            ArgType::Attr(name) => vec![attrs.dtype(name)?; self.length(attrs)?],
            ArgType::ListAttr(name) => attrs.dtypes(name)?,
        };
        Ok(dtypes.into_iter().map(|dtype| Port { dtype, is_ref: self.is_ref }).collect())
    }
}

/// The positions of the tensors of the argument called `name`, one of `args`.
fn span(args: &[ArgDef], name: &str, attrs: &Attrs) -> Result<Range<usize>> {
    let mut start = 0;
    for arg in args {
        let end = start + arg.length(attrs)?;
        if arg.name == name {
            return Ok(start..end);
        }
        start = end;
    }
    bail!("there is no argument '{name}'")
}

impl OpDef {
    /// `attrs` with defaults for the missing ones, and without those that the op does not have.
    pub fn complete(&self, attrs: &Attrs) -> Result<Attrs> {
        let attr = |def: &crate::AttrDef| -> Result<(&'static str, AttrValue)> {
            let value = attrs.get(def.name).or(def.default.as_ref());
            let value = value.ok_or_else(|| self.missing(def))?;
            def.check(value)?;
            Ok((def.name, value.clone()))
        };
        self.signature().attrs.iter().map(attr).collect()
    }

    /// TensorFlow says `NotFound` of an attr that gives the number of outputs, or their type where
    /// any number will do, because it needs those before it has checked the others.
    fn missing(&self, def: &crate::AttrDef) -> Error {
        let signature = self.signature();
        let takes_any_number = [DType::U8, DType::C64]
            .into_iter()
            .all(|dtype| def.check(&AttrValue::Type(dtype)).is_ok());
        let uses = |arg: &ArgDef| {
            arg.repeat == Some(def.name) || takes_any_number && arg.dtype == ArgType::Attr(def.name)
        };
        let shapes_outputs =
            signature.outputs.iter().any(uses) && !signature.inputs.iter().any(uses);
        let code = if shapes_outputs { Code::NotFound } else { Code::InvalidArgument };
        Error::new(code, format!("attr '{}' is missing", def.name))
    }

    /// Binds a graph node, whose attrs say all about its inputs.
    pub fn bind(&'static self, attrs: &Attrs) -> Result<Call> {
        let (attrs, signature) = (self.complete(attrs)?, self.signature());
        let (mut inputs, mut outputs, mut roles) = (Vec::new(), Vec::new(), Vec::new());
        for arg in &signature.outputs {
            outputs.extend(arg.ports(&attrs)?);
        }
        for arg in &signature.inputs {
            inputs.extend(arg.ports(&attrs)?);
            roles.resize(inputs.len(), self.role(arg.name));
        }
        let is_plain = |port: &Port| !port.carried().is_opaque() && !port.dtype.is_compact();
        let run = match (self.flow, self.lower, self.host) {
            (Some(flow), ..) => Run::Flow(flow),
            (_, Some(lower), None) => Run::Lower(lower),
            (_, Some(lower), Some(_)) if inputs.iter().chain(&outputs).all(is_plain) => {
                Run::Lower(lower)
            }
            (.., Some(host)) => Run::Host(host),
            (None, None, None) => bail!(Internal, "the op has no implementation"),
        };
        if let Run::Host(_) = run {
            let unread = |role: &&mut InputRole| **role != InputRole::Variable;
            roles.iter_mut().filter(unread).for_each(|role| *role = InputRole::Host);
        }
        Ok(Call { op: self, attrs, inputs, outputs, roles, run })
    }

    /// Binds an eager call: type and length attrs that are missing follow from the inputs' dtypes.
    pub fn bind_to(&'static self, attrs: &Attrs, dtypes: &[DType]) -> Result<Call> {
        let (mut attrs, args) = (attrs.clone(), &self.signature().inputs);
        let mut rest = dtypes;
        for (position, arg) in args.iter().enumerate() {
            // Lists of unknown length share evenly what the other arguments leave.
            let length = arg.length(&attrs).unwrap_or_else(|_| {
                let lengths = || args[position..].iter().map(|arg| arg.length(&attrs));
                let (known, lists) = (lengths().flatten().sum(), lengths().filter(Result::is_err));
                rest.len().saturating_sub(known) / lists.count()
            });
            let Some((ours, others)) = rest.split_at_checked(length) else {
                bail!("input '{}' is missing: only {} inputs were given", arg.name, dtypes.len())
            };
            arg.deduce_attrs(ours, &mut attrs);
            rest = others;
        }
        let call = self.bind(&attrs)?;
        call.check_dtypes(dtypes)?;
        Ok(call)
    }

    fn role(&self, argument: &str) -> InputRole {
        let roles = [
            (self.host_inputs, InputRole::Host),
            (self.shape_inputs, InputRole::Shape),
            (self.variables, InputRole::Variable),
        ];
        let listed = roles.into_iter().find(|(names, _)| names.contains(&argument));
        listed.map_or(InputRole::Data, |(_, role)| role)
    }
}

impl Call {
    /// The same call as primitives, if it is of a host op that has a lowering for data on a GPU.
    pub fn on_device(&self) -> Option<Call> {
        let lower = self.op.lower_on_device.filter(|_| matches!(self.run, Run::Host(_)))?;
        let roles = (0..self.inputs.len()).map(|input| self.op.role(self.input_name(input)));
        Some(Call { run: Run::Lower(Lowering::Any(lower)), roles: roles.collect(), ..self.clone() })
    }

    /// The positions of the input tensors that belong to one argument.
    pub fn input_span(&self, name: &str) -> Result<Range<usize>> {
        span(&self.op.signature().inputs, name, &self.attrs)
    }

    pub fn output_span(&self, name: &str) -> Result<Range<usize>> {
        span(&self.op.signature().outputs, name, &self.attrs)
    }

    /// The name of the argument that input `position` belongs to.
    pub fn input_name(&self, position: usize) -> &'static str {
        let holds = |name: &&str| self.input_span(name).is_ok_and(|span| span.contains(&position));
        self.op.signature().inputs.iter().map(|arg| arg.name).find(holds).unwrap_or("?")
    }

    /// Whether values of these dtypes can be the inputs.
    pub fn check_dtypes(&self, dtypes: &[DType]) -> Result<()> {
        let (wanted, given) = (self.inputs.len(), dtypes.len());
        ensure!(wanted == given, "expected {wanted} inputs, got {given}");
        for (position, (port, &dtype)) in self.inputs.iter().zip(dtypes).enumerate() {
            let wanted = port.carried();
            ensure!(
                wanted == dtype,
                "input {position} ('{}') must be {wanted}, but is {dtype}",
                self.input_name(position)
            );
        }
        Ok(())
    }

    /// Catches an op that contradicts its own signature before the mistake spreads.
    pub(crate) fn check_outputs(&self, dtypes: impl Iterator<Item = DType> + Clone) -> Result<()> {
        let agree = self.outputs.iter().map(|port| port.carried()).eq(dtypes.clone());
        ensure!(agree, Internal, "the op gave outputs of types {:?}", dtypes.collect::<Vec<_>>());
        Ok(())
    }

    /// Whether it may change a variable or another resource.
    pub fn may_change_resources(&self) -> bool {
        let takes_handle = self.inputs.iter().any(|port| port.carried() == DType::Resource);
        let only_reads = matches!(
            self.op.name,
            "ReadVariableOp"
                | "_ReadVariablesOp"
                | "ResourceGather"
                | "ResourceGatherNd"
                | "VariableShape"
        );
        // A dataset holds the handles that its functions use.
        let runs_dataset = matches!(self.op.name, "ReduceDataset" | "DatasetToSingleElement");
        // A branch or a loop can also reach a variable by its name.
        takes_handle && !only_reads || runs_dataset || self.op.flow.is_some() && self.op.is_stateful
    }

    /// The function that an op for calls runs. That of an `XlaCallModule` is the translation of its
    /// module, which is named after all that it depends on.
    pub fn callee(&self) -> Result<FunctionRef> {
        let Ok(module) = self.attrs.bytes("module") else {
            return self.attrs.function("f").cloned();
        };
        let others = self.attrs.iter().filter(|(name, _)| *name != "module");
        let others = Vec::from_iter(others.map(|(_, value)| value.to_string()));
        let name = format!("xla_module_{:016x}", FxBuildHasher.hash_one((module, others)));
        Ok(FunctionRef { name, attrs: Attrs::default() })
    }

    /// The value of a `Const`.
    pub fn constant(&self) -> Result<&Value> {
        let (value, dtype) = (self.attrs.tensor("value")?, self.attrs.dtype("dtype")?);
        ensure!(value.dtype() == dtype, "the value is {value}, but attr 'dtype' is {dtype}");
        Ok(value)
    }
}

/// Adds the types and shapes of an op's first inputs to its error.
#[cold]
pub(crate) fn with_inputs(error: Error, inputs: impl ExactSizeIterator<Item = String>) -> Error {
    const SHOWN: usize = 8;
    let more = if inputs.len() > SHOWN { ", ..." } else { "" };
    match Vec::from_iter(inputs.take(SHOWN)).join(", ") {
        none if none.is_empty() => error,
        inputs => Error::new(error.code(), format!("{error} (inputs: {inputs}{more})")),
    }
}
