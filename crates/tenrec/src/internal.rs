//! For Tenrec's own command line, bindings and tests. Not part of the public API.

use tenrec_core::{DType, Result, Value, Values};
use tenrec_graph::compile::Survey;
use tenrec_runtime::{Engine, Session, eager};

use crate::{Context, Model, Signature, Tensor, TensorSpec};

pub fn tensor(value: Value) -> Tensor {
    Tensor::from_value(value)
}

pub fn value(tensor: &Tensor) -> Result<Value> {
    tensor.handle.to_host()
}

pub fn engine(context: &Context) -> &Engine {
    context.0.engine()
}

pub fn context(context: eager::Context) -> Context {
    Context(context)
}

/// A context on the same device that neither folds nor fuses.
pub fn unoptimized(context: &Context) -> Result<Context> {
    eager::Context::new(engine(context).unoptimized(), &Default::default()).map(Context)
}

#[cfg(feature = "gpu")]
pub fn printing_warnings(mut builder: crate::ContextBuilder) -> crate::ContextBuilder {
    builder.gpus.prints_warnings = true;
    builder
}

pub fn file(model: &Model) -> &tenrec_formats::ModelFile {
    &model.0.file
}

pub fn file_of(signature: &Signature) -> &tenrec_formats::ModelFile {
    file(&signature.model)
}

pub fn annotation(spec: &TensorSpec) -> &tenrec_formats::Annotation {
    &spec.1
}

pub fn session(signature: &Signature) -> &Session {
    &signature.model.0.session
}

pub fn model_session(model: &Model) -> &Session {
    &model.0.session
}

pub fn run_values(signature: &Signature, names: &[&str], values: Values) -> Result<Values> {
    signature.run_values(names, values)
}

pub fn start(context: &Context, file: tenrec_formats::ModelFile) -> Result<Model> {
    Model::start(context, file)
}

pub fn dtype_of(signature: &Signature, name: &str) -> Option<DType> {
    signature.dtype_of(name)
}

pub fn survey(signature: &Signature) -> Result<Survey> {
    signature.survey()
}

/// Reads a model without restoring it, so that even one that cannot start can be looked at.
pub fn open(context: &Context, path: &std::path::Path, tags: Option<&[&str]>) -> Result<Model> {
    let mut file = tenrec_formats::load(path, tags)?;
    let session = Session::open(context.0.engine().clone(), &mut file);
    Ok(Model::of(context, session, file))
}
