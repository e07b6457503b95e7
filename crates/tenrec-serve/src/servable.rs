//! A loaded version of a model, and calls of its signatures.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use prost::Message;
use tenrec::{Signature, internal};
use tenrec_core::{Dim, PartialShape, Result, Value, ensure, err};
use tenrec_formats::{DEFAULT_SIGNATURE, Endpoint, Format, ModelFile, SignatureDef};
use tenrec_proto::{TensorInfo, decode};

use crate::Loading;
use crate::config::{self, Batching};
use crate::messages::*;

pub struct Servable {
    pub name: String,
    pub version: i64,
    pub signature_defs: SignatureDefMap,
    methods: BTreeMap<String, Arc<Method>>,
}

/// A signature, with all that is needed to schedule a call of it.
pub struct Method {
    /// What replies name.
    pub spec: ModelSpec,
    pub inputs: Vec<Endpoint>,
    pub outputs: Vec<Endpoint>,
    /// Only if every input and output can have any number of rows.
    pub batching: Option<Batching>,
    /// In rows if it batches, and else in requests.
    pub max_queued: usize,
    defaults: BTreeMap<String, Value>,
    signature: Signature,
}

/// A call whose inputs have been checked.
#[derive(Clone)]
pub struct Task {
    pub method: Arc<Method>,
    /// One for each of the method's.
    pub inputs: Vec<Value>,
    /// Positions among the method's.
    pub outputs: Vec<usize>,
}

impl Servable {
    pub fn load(name: &str, version: i64, path: &Path, loading: &Loading) -> Result<Servable> {
        let tags = loading.tags.as_ref().map(|tags| Vec::from_iter(tags.iter().map(|it| &**it)));
        let mut file = tenrec_formats::load(path, tags.as_deref())?;
        let (signature_defs, declared) = (signature_defs(&file)?, file.signatures.clone());
        // What Serving can load has its shapes checked by `admits` alone.
        if file.format == Format::SavedModel {
            for input in file.signatures.values_mut().flat_map(|def| &mut def.inputs) {
                input.shape = PartialShape::unknown();
            }
        }
        let model = internal::start(&loading.context, file)?;
        let own_batching = path.join("assets.extra/batching_params.pbtxt");
        let batching = match loading.batches_per_model && own_batching.is_file() {
            true => Some(config::read(&own_batching, Batching::parse)?),
            false => loading.batching.clone(),
        };
        let mut methods = BTreeMap::new();
        for (key, SignatureDef { inputs, outputs }) in declared {
            let has_rows = |it: &Endpoint| it.shape.dims().is_none_or(|d| d.first() == Some(&None));
            let batching = batching.clone().filter(|_| inputs.iter().chain(&outputs).all(has_rows));
            let choice = Some(VersionChoice::Number(version));
            let method = Method {
                spec: ModelSpec { name: name.into(), choice, signature_name: key.clone() },
                max_queued: batching.as_ref().map_or(loading.max_queued, |it| it.max_queued_rows),
                defaults: defaults(signature_defs.signature_def.get(&key))?,
                signature: model.signature(&key)?,
                inputs,
                outputs,
                batching,
            };
            methods.insert(key, Arc::new(method));
        }
        Ok(Servable { name: name.into(), version, signature_defs, methods })
    }

    /// Without a name, the only signature or the default one.
    pub fn method(&self, name: &str) -> Result<&Arc<Method>> {
        let only =
            self.methods.values().next().filter(|_| name.is_empty() && self.methods.len() == 1);
        let name = if name.is_empty() { DEFAULT_SIGNATURE } else { name };
        only.or(self.methods.get(name)).ok_or_else(|| {
            let known = Vec::from_iter(self.methods.keys().map(String::as_str)).join(", ");
            err!(FailedPrecondition, "there is no signature '{name:.80}'; the model has: {known}")
        })
    }
}

fn defaults(def: Option<&Vec<u8>>) -> Result<BTreeMap<String, Value>> {
    let def: SignatureDefaults = decode(def.cloned().unwrap_or_default().into())?;
    def.defaults.into_iter().map(|(name, tensor)| Ok((name, tensor.to_value()?))).collect()
}

/// Those of a SavedModel, or the same for a format that has none.
fn signature_defs(file: &ModelFile) -> Result<SignatureDefMap> {
    if let Some(meta_graph) = file.meta_graph.clone() {
        let signature_def = decode::<MetaGraphSignatures>(meta_graph)?.signature_def;
        return Ok(SignatureDefMap { signature_def });
    }
    let info = |Endpoint { name, tensor, dtype, shape }: &Endpoint| {
        let tensor = format!("{}:{}", file.graph.nodes()[tensor.node].name, tensor.index);
        let (dtype, tensor_shape) = (*dtype as i32, Some(shape.into()));
        (name.clone(), TensorInfo { name: tensor, dtype, tensor_shape, ..TensorInfo::default() })
    };
    let defs = file.signatures.iter().map(|(name, def)| {
        let [inputs, outputs] = [&def.inputs, &def.outputs].map(|it| it.iter().map(info).collect());
        let method_name = "tensorflow/serving/predict".into();
        (name.clone(), tenrec_proto::SignatureDef { inputs, outputs, method_name }.encode_to_vec())
    });
    Ok(SignatureDefMap { signature_def: defs.collect() })
}

/// Serving checks no shapes, and its clients lean on that: they send `[3]` for `[1]` or `[?,1]`.
fn admits(declared: &[Dim], shape: &[usize]) -> bool {
    let fits = |(axis, dim): (usize, &Dim)| match shape.get(axis) {
        Some(&len) => axis == 0 || dim.is_none_or(|dim| dim == len),
        None => dim.is_none_or(|dim| dim == 1),
    };
    shape.len() <= declared.len().max(1) && declared.iter().enumerate().all(fits)
}

fn position(endpoints: &[Endpoint], name: &str, kind: &str) -> Result<usize> {
    endpoints.binary_search_by(|it| it.name.as_str().cmp(name)).map_err(|_| {
        let known = Vec::from_iter(endpoints.iter().map(|it| &*it.name)).join(", ");
        err!("there is no {kind} '{name:.80}'; the signature has: {known}")
    })
}

impl Method {
    /// Clients can name only the signature's tensors, and not others of the graph.
    pub fn input(&self, name: &str) -> Result<usize> {
        position(&self.inputs, name, "input")
    }

    pub fn output(&self, name: &str) -> Result<usize> {
        position(&self.outputs, name, "output")
    }

    /// A call for `outputs`, or for all if there are none. `given` has a place for each input.
    pub fn task(
        self: &Arc<Method>,
        given: Vec<Option<Value>>,
        mut outputs: Vec<usize>,
    ) -> Result<Task> {
        let checked = |(value, input): (Option<Value>, &Endpoint)| {
            let Endpoint { name, dtype, shape, .. } = input;
            let value = value.or_else(|| self.defaults.get(name).cloned());
            let value = value.ok_or_else(|| err!("input '{name}', {dtype}{shape}, is missing"))?;
            let fits =
                value.dtype() == *dtype && shape.dims().is_none_or(|it| admits(it, value.shape()));
            ensure!(fits, "input '{name}' must be {dtype}{shape}, but is {value}");
            Ok(value)
        };
        let inputs = given.into_iter().zip(&self.inputs).map(checked).collect::<Result<_>>()?;
        if outputs.is_empty() {
            outputs.extend(0..self.outputs.len());
        }
        Ok(Task { method: self.clone(), inputs, outputs })
    }
}

impl Task {
    pub fn run(&self) -> Result<Vec<Value>> {
        let Method { inputs, outputs, signature, .. } = &*self.method;
        let tensors = Vec::from_iter(self.inputs.iter().cloned().map(internal::tensor));
        let names = Vec::from_iter(self.outputs.iter().map(|&at| &*outputs[at].name));
        let results = signature.fetch(inputs.iter().map(|it| &*it.name).zip(&tensors), &names)?;
        names.iter().map(|&name| internal::value(&results[name])).collect()
    }
}
