//! One way to call a model.

use std::collections::BTreeMap;
use std::fmt;

use tenrec_core::{DType, Result, Value, Values, ensure, err};
use tenrec_formats::{Annotation, Endpoint, SignatureDef};
use tenrec_graph::Output;
use tenrec_graph::compile::{self, Request, Survey};

use crate::train::recording::Recording;
use crate::train::tape;
use crate::{Model, Tensor};

/// The name, type and shape of a signature's input or output.
#[derive(Clone, Debug)]
pub struct TensorSpec(Endpoint, pub(crate) Annotation);

/// How the integers of a quantized tensor stand for real numbers: `(stored - zero_point) * scale`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quantization {
    /// The real number that one step is.
    pub scale: f32,
    /// The integer that stands for 0.
    pub zero_point: i32,
}

impl TensorSpec {
    /// The key in the signature.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// The sizes, each `None` where any is allowed, or `None` if any rank is.
    pub fn shape(&self) -> Option<&[Option<usize>]> {
        self.0.shape.dims()
    }

    /// What its integers stand for, if it belongs to a quantized TensorFlow Lite model.
    pub fn quantization(&self) -> Option<Quantization> {
        self.1.quantization.map(|(scale, zero_point)| Quantization { scale, zero_point })
    }

    fn check(&self, value: &Value) -> Result<()> {
        let Endpoint { name, dtype, shape, .. } = &self.0;
        let fits = value.dtype() == *dtype && shape.admits(value.shape());
        ensure!(fits, "input '{name}' must be {dtype}{shape}, but is {value}");
        Ok(())
    }
}

/// Such as `image: float32[?,8,8,1]`.
impl fmt::Display for TensorSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}{}", self.0.name, self.0.dtype, self.0.shape)
    }
}

/// Named inputs and outputs of a [`Model`]. It keeps the model alive.
#[derive(Clone, Debug)]
pub struct Signature {
    pub(crate) model: Model,
    name: String,
    inputs: Vec<TensorSpec>,
    outputs: Vec<TensorSpec>,
    /// The tensor of each input with its position among `inputs`, in order.
    fed: Vec<(Output, usize)>,
}

type Inputs<'a> = (&'a str, &'a Tensor);

impl Signature {
    pub(crate) fn new(model: Model, name: &str, def: &SignatureDef) -> Signature {
        let annotations = &model.0.file.annotations;
        let spec = |endpoint: &Endpoint| {
            TensorSpec(
                endpoint.clone(),
                annotations.get(&endpoint.tensor).cloned().unwrap_or_default(),
            )
        };
        let [inputs, outputs] =
            [&def.inputs, &def.outputs].map(|side| side.iter().map(spec).collect());
        let mut fed = Vec::from_iter(def.inputs.iter().map(|input| input.tensor).zip(0..));
        fed.sort_unstable();
        Signature { model, name: name.into(), inputs, outputs, fed }
    }

    /// The signature's name in the model.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The inputs, by name.
    pub fn inputs(&self) -> &[TensorSpec] {
        &self.inputs
    }

    /// The outputs, by name.
    pub fn outputs(&self) -> &[TensorSpec] {
        &self.outputs
    }

    /// Computes all outputs. Besides the signature's inputs, any tensor of the top-level graph can
    /// be given as `node` or `node:index`, and what lies above it then does not run.
    pub fn run<'a>(
        &self,
        inputs: impl IntoIterator<Item = Inputs<'a>>,
    ) -> Result<BTreeMap<String, Tensor>> {
        self.fetch(inputs, &Vec::from_iter(self.outputs.iter().map(TensorSpec::name)))
    }

    /// Computes only `outputs`: outputs of the signature, or nodes on the way to them. A node
    /// inside a function is named `call/node`, and the end of a name is enough if it is unique.
    pub fn fetch<'a>(
        &self,
        inputs: impl IntoIterator<Item = Inputs<'a>>,
        outputs: &[&str],
    ) -> Result<BTreeMap<String, Tensor>> {
        let (mut request, mut values) = (Request::default(), Values::new());
        let mut recorded = tape::is_recording().then(Vec::new);
        for (name, tensor) in inputs {
            recorded.iter_mut().for_each(|feeds| feeds.push(tensor.clone()));
            let value = tensor.handle.value()?;
            request.feeds.push(self.feed(name, value)?);
            values.push(value.clone());
        }
        let mut names = Vec::new();
        for &name in outputs {
            match self.find(&self.outputs, name) {
                Some(tensor) => {
                    request.fetches.push(tensor);
                    names.push(name.to_owned());
                }
                None => request.inner_fetches.push(name.into()),
            }
        }
        if !request.inner_fetches.is_empty() {
            request.searched = tensors(&self.outputs);
        }
        let Model(model) = &self.model;
        let (context, session) = (&model.context, &model.session);
        // Queued ops may assign the model's variables. Their errors stay deferred.
        _ = context.0.executor().wait();
        let results = match recorded {
            Some(feeds) => Recording::new(context, session.library(), model.loaded, &feeds)
                .run(&feeds, |values, tape| session.run_request(&request, values, Some(tape))),
            None => (session.run_request(&request, values, None).wait())
                .map(|results| results.into_iter().map(|value| context.adopt(value)).collect()),
        };
        let results = results.map_err(|error| self.explain(error, &request))?;
        Ok(names.into_iter().chain(request.inner_fetches).zip(results).collect())
    }

    /// [`run`](Self::run) for a binding, which has no tape and no queued ops. The results are in the
    /// order of the outputs.
    pub(crate) fn run_values(&self, names: &[&str], values: Values) -> Result<Values> {
        let feeds = names.iter().zip(&values).map(|(name, value)| self.feed(name, value));
        let (feeds, fetches) = (feeds.collect::<Result<_>>()?, tensors(&self.outputs));
        let request = Request { feeds, fetches, ..Request::default() };
        let results = self.model.0.session.run_request(&request, values, None).wait();
        results.map_err(|error| self.explain(error, &request))
    }

    /// One of `specs`, which are sorted by name, or else a tensor of the graph.
    fn find(&self, specs: &[TensorSpec], name: &str) -> Option<Output> {
        let first = specs.partition_point(|spec| spec.name() < name);
        let spec = specs.get(first).filter(|spec| spec.name() == name);
        spec.map(|spec| spec.0.tensor).or_else(|| self.model.0.session.graph().find_output(name))
    }

    /// The type of the input or graph tensor called `name`, if that can be told.
    pub(crate) fn dtype_of(&self, name: &str) -> Option<DType> {
        if let Ok(at) = self.inputs.binary_search_by_key(&name, TensorSpec::name) {
            return Some(self.inputs[at].dtype());
        }
        let (tensor, graph) = (self.find(&self.inputs, name)?, self.model.0.session.graph());
        let node = graph.node(tensor.node).ok()?;
        let call = tenrec_ops::find(&node.op)?.bind(&node.attrs).ok()?;
        Some(call.outputs.get(tensor.index)?.dtype)
    }

    fn feed(&self, name: &str, value: &Value) -> Result<Output> {
        let tensor = self.find(&self.inputs, name);
        let tensor =
            tensor.ok_or_else(|| err!("there is no input '{name}'; {}", self.accepted()))?;
        let first = self.fed.partition_point(|&(fed, _)| fed < tensor);
        let mut specs = self.fed[first..].iter().take_while(|&&(fed, _)| fed == tensor);
        specs.try_for_each(|&(_, position)| self.inputs[position].check(value))?;
        Ok(tensor)
    }

    fn accepted(&self) -> String {
        let inputs = Vec::from_iter(self.inputs.iter().map(TensorSpec::to_string)).join(", ");
        format!(
            "signature '{}' takes {}",
            self.name,
            if inputs.is_empty() { "none" } else { &inputs }
        )
    }

    /// Which inputs a run needs shows only when it is compiled, and in terms of nodes.
    fn explain(&self, error: tenrec_core::Error, request: &Request) -> tenrec_core::Error {
        let is_absent = |spec: &&TensorSpec| !request.feeds.contains(&spec.0.tensor);
        let absent = Vec::from_iter(self.inputs.iter().filter(is_absent).map(TensorSpec::name));
        if absent.is_empty() || !error.message().contains(compile::UNFED) {
            return error;
        }
        err!("no value was given for '{}'; {}", absent.join("', '"), self.accepted())
    }

    pub(crate) fn survey(&self) -> Result<Survey> {
        self.model.0.session.survey(&self.model.0.file.signatures[&self.name])
    }
}

fn tensors(specs: &[TensorSpec]) -> Vec<Output> {
    specs.iter().map(|spec| spec.0.tensor).collect()
}
