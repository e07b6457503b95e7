//! A call of an op or a function, put together piece by piece.

use std::sync::Arc;

use smallvec::SmallVec;
use tenrec_core::{DType, Error, Result, bail, ensure, err};
use tenrec_graph::Function;
use tenrec_ops::{ArgDef, ArgType, AttrDef, AttrValue, Attrs, Name, OpDef};

use super::{Context, DeviceSpec, Handle};

/// What an [`Operation`] calls.
#[derive(Clone)]
pub enum Callee {
    Op(&'static OpDef),
    Function(Arc<Function>),
}

impl Callee {
    #[inline]
    pub fn name(&self) -> &str {
        match self {
            Callee::Op(op) => op.name,
            Callee::Function(function) => &function.name,
        }
    }

    /// The declaration of an op's attr.
    pub fn attr(&self, name: &str) -> Option<&'static AttrDef> {
        match self {
            Callee::Op(op) => op.signature().attr(name),
            Callee::Function(_) => None,
        }
    }

    #[inline]
    fn input_args(&self) -> &'static [ArgDef] {
        match self {
            Callee::Op(op) => &op.signature().inputs,
            Callee::Function(_) => &[],
        }
    }
}

/// The attr that gives the length of an argument, if it is a list.
#[inline]
pub(super) fn length_attr(arg: &ArgDef) -> Option<&'static str> {
    match arg.dtype {
        ArgType::ListAttr(types) => Some(types),
        _ => arg.repeat,
    }
}

/// A callee with its attrs, its inputs and perhaps a device.
///
/// As in TensorFlow, the first value that an attr gets is the one it keeps, and an input gives a
/// value to the attrs that describe it. Most calls never look at those, so they are worked out
/// only when someone could tell the difference.
#[derive(Clone)]
pub struct Operation {
    pub(super) context: Context,
    pub(super) callee: Callee,
    pub(super) attrs: Attrs,
    pub(super) inputs: SmallVec<[Handle; 4]>,
    device: Option<Box<DeviceSpec>>,
    progress: Progress,
    /// Whether the inputs came all at once, so that lists may take their lengths from them.
    is_complete: bool,
    /// A mistake in setting it up, which executing it reports.
    mistake: Option<Error>,
}

/// How many inputs have had their say about the attrs, and how many arguments they made up.
#[derive(Clone, Copy, Default)]
struct Progress {
    inputs: usize,
    args: usize,
}

impl Operation {
    #[inline]
    pub fn new(context: Context, callee: Callee) -> Operation {
        Operation {
            context,
            callee,
            attrs: Attrs::default(),
            inputs: SmallVec::new(),
            device: None,
            progress: Progress::default(),
            is_complete: false,
            mistake: None,
        }
    }

    /// A call with all its attrs and inputs. The lengths of lists follow from the number of inputs.
    #[inline]
    pub fn complete(
        context: Context,
        callee: Callee,
        attrs: Attrs,
        inputs: impl IntoIterator<Item = Handle>,
    ) -> Operation {
        let inputs = inputs.into_iter().collect();
        Operation { attrs, inputs, is_complete: true, ..Operation::new(context, callee) }
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    pub fn callee(&self) -> &Callee {
        &self.callee
    }

    #[inline]
    pub fn inputs(&self) -> &[Handle] {
        &self.inputs
    }

    /// The device that was asked for.
    #[inline]
    pub fn device(&self) -> Option<&DeviceSpec> {
        self.device.as_deref()
    }

    /// Asks for a device, or with an empty name for none. Whether it exists shows on execution.
    pub fn set_device(&mut self, name: &str) -> Result<()> {
        let spec = DeviceSpec::parse(name)?;
        self.device = (spec != DeviceSpec::default()).then(|| Box::new(spec));
        Ok(())
    }

    #[inline]
    pub fn add_input(&mut self, input: Handle) {
        self.inputs.push(input);
    }

    /// Adds all the tensors of a list argument.
    pub fn add_input_list(&mut self, inputs: impl IntoIterator<Item = Handle>) {
        self.progress = deduce(&self.callee, &self.inputs, self.progress, &mut self.attrs);
        let start = self.inputs.len();
        self.inputs.extend(inputs);
        let arg = self.callee.input_args().get(self.progress.args);
        if let Some(arg) =
            arg.filter(|arg| length_attr(arg).is_some() && self.progress.inputs == start)
        {
            let dtypes: SmallVec<[DType; 8]> =
                self.inputs[start..].iter().map(Handle::dtype).collect();
            arg.deduce_attrs(&dtypes, &mut self.attrs);
            self.progress = Progress { inputs: self.inputs.len(), args: self.progress.args + 1 };
        }
    }

    /// Gives an attr its value, unless it has one.
    pub fn set_attr(&mut self, name: &str, value: AttrValue) {
        self.progress = deduce(&self.callee, &self.inputs, self.progress, &mut self.attrs);
        let declared = self.callee.attr(name).map(|attr| Name::Borrowed(attr.name));
        self.attrs.set_default(declared.unwrap_or_else(|| name.to_owned().into()), value);
    }

    /// The attrs that were set or follow from the inputs, without defaults.
    pub fn attrs(&self) -> Attrs {
        let mut attrs = self.attrs.clone();
        deduce(&self.callee, &self.inputs, self.progress, &mut attrs);
        attrs
    }

    /// Makes every execution fail, for a caller that has no other way to report `mistake`.
    pub fn spoil(&mut self, mistake: Error) {
        self.mistake.get_or_insert(mistake);
    }

    /// How many tensors the input argument called `name` stands for.
    pub fn input_length(&self, name: &str) -> Result<usize> {
        match &self.callee {
            Callee::Op(op) => self.length(&op.signature().inputs, "input", name),
            Callee::Function(f) if f.inputs.iter().any(|input| input.name == name) => Ok(1),
            Callee::Function(_) => self.length(&[], "input", name),
        }
    }

    pub fn output_length(&self, name: &str) -> Result<usize> {
        match &self.callee {
            Callee::Op(op) => self.length(&op.signature().outputs, "output", name),
            Callee::Function(f) if f.outputs.iter().any(|output| output.name == name) => Ok(1),
            Callee::Function(_) => self.length(&[], "output", name),
        }
    }

    fn length(&self, args: &[ArgDef], side: &str, name: &str) -> Result<usize> {
        let arg = args.iter().find(|arg| arg.name == name);
        let arg = arg.ok_or_else(|| err!("{} has no {side} '{name}'", self.callee.name()))?;
        let Some(attr) = length_attr(arg) else { return Ok(1) };
        let default = self.callee.attr(attr).and_then(|attr| attr.default.as_ref());
        match self.attrs.get(attr).or(default) {
            Some(value) => arg.length(&Attrs::default().with(attr, value.clone())),
            None => bail!(NotFound, "the length of '{name}' is attr '{attr}', which is not set"),
        }
    }

    /// Finds the mistakes that the engine would not, because it sees only a flat list of inputs.
    #[inline]
    pub(super) fn check(&self) -> Result<()> {
        if let Some(mistake) = &self.mistake {
            return Err(mistake.clone().within(self.callee.name()));
        }
        for arg in self.callee.input_args() {
            let Some(attr) = length_attr(arg) else { continue };
            let has_default = || self.callee.attr(attr).is_some_and(|attr| attr.default.is_some());
            ensure!(
                self.is_complete || self.attrs.contains(attr) || has_default(),
                "{}: input '{}' is a list, so add it as one or set attr '{attr}'",
                self.callee.name(),
                arg.name
            );
        }
        Ok(())
    }

    /// Lets go of the inputs, so that the operation can be given new ones.
    #[inline]
    pub(super) fn clear_inputs(&mut self) {
        self.inputs.clear();
        self.progress = Progress::default();
    }
}

/// Lets the inputs after `progress` set their type attrs. It stops at a list that was added one
/// tensor at a time, since nothing tells where that ends.
fn deduce(callee: &Callee, inputs: &[Handle], progress: Progress, attrs: &mut Attrs) -> Progress {
    let singles =
        callee.input_args()[progress.args..].iter().take_while(|arg| length_attr(arg).is_none());
    let pairs = singles.zip(&inputs[progress.inputs..]);
    let count = pairs.map(|(arg, input)| arg.deduce_attrs(&[input.dtype()], attrs)).count();
    Progress { inputs: progress.inputs + count, args: progress.args + count }
}
