//! The bodies of `:predict`, `:classify` and `:regress`.

use std::sync::Arc;

use tenrec_core::{Error, Result, Value, bail, ensure, err};
use tenrec_formats::json::{Json, TensorReader};

use super::write;
use crate::api::examples::{Kind, Question, examples_tensor, max_examples};
use crate::api::{Prepared, Scope, size_of_value};
use crate::messages::{ExampleList, ModelSpec};
use crate::servable::Method;

/// The signature that the body names, and its members that have these `keys`.
fn open<'a>(
    scope: &Scope<'_>,
    spec: &ModelSpec,
    body: &'a [u8],
    keys: [&str; 2],
) -> Result<(Arc<Method>, [Option<Json<'a>>; 2])> {
    let servable = (scope.find)(spec)?;
    let text = str::from_utf8(body).map_err(|error| err!("the request is not UTF-8: {error}"))?;
    let (mut signature, mut members) = (String::new(), [None; 2]);
    for field in Json::parse(text)?.fields()? {
        let (key, value) = field?;
        if key == "signature_name" {
            signature = value.string().map_err(|error| error.within(key))?;
        } else if let Some(at) = keys.iter().position(|wanted| *wanted == key) {
            ensure!(members[at].replace(value).is_none(), "'{key}' is given twice");
        }
    }
    Ok((servable.method(&signature)?.clone(), members))
}

pub fn predict(scope: &Scope<'_>, spec: &ModelSpec, body: &[u8]) -> Result<Prepared> {
    let (method, members) = open(scope, spec, body, ["instances", "inputs"])?;
    let (inputs, write): (_, fn(&Method, &[Value]) -> _) = match members {
        [Some(instances), None] => (rows(&method, instances)?, write::rows),
        [None, Some(inputs)] => (columns(&method, inputs)?, write::columns),
        [None, None] => bail!("Missing 'inputs' or 'instances' key"),
        _ => bail!("give only one of 'inputs' and 'instances'"),
    };
    scope.lease.reserve(inputs.iter().flatten().map(size_of_value).sum())?;
    Ok(Prepared::one(method.task(inputs, Vec::new())?, move |values| write(&method, &values)))
}

fn within(name: &str) -> impl Fn(Error) -> Error {
    move |error| error.within(format_args!("input '{name}'"))
}

/// The only input, from a tensor without a name.
fn unnamed(method: &Method, json: Json<'_>) -> Result<Vec<Option<Value>>> {
    let [only] = &method.inputs[..] else {
        let names = Vec::from_iter(method.inputs.iter().map(|it| &*it.name)).join(", ");
        bail!("name the inputs in an object; the signature has: {names}")
    };
    Ok(vec![Some(json.tensor(only.dtype).map_err(within(&only.name))?)])
}

fn columns(method: &Method, json: Json<'_>) -> Result<Vec<Option<Value>>> {
    if !json.is_record() {
        return unnamed(method, json);
    }
    let mut inputs = vec![None; method.inputs.len()];
    for field in json.fields()? {
        let (name, json) = field?;
        // In this form, Serving passes over what the signature lacks.
        let Some(at) = method.inputs.iter().position(|input| input.name == name) else { continue };
        let value = json.tensor(method.inputs[at].dtype).map_err(within(&name))?;
        ensure!(inputs[at].replace(value).is_none(), "input '{name}' is given twice");
    }
    Ok(inputs)
}

fn rows(method: &Method, json: Json<'_>) -> Result<Vec<Option<Value>>> {
    ensure!(json.has_items(), "'instances' must be an array with at least one item");
    if !json.has_records() {
        return unnamed(method, json);
    }
    let mut readers = Vec::from_iter(method.inputs.iter().map(|it| TensorReader::new(it.dtype)));
    for (row, instance) in json.items()?.enumerate() {
        let mut read = || {
            for field in instance.fields()? {
                let (name, json) = field?;
                readers[method.input(&name)?].push(json).map_err(within(&name))?;
            }
            let is_even = readers.iter().all(|reader| [0, row + 1].contains(&reader.rows()));
            ensure!(is_even, "each instance must have the same inputs, once each");
            Ok(())
        };
        read().map_err(|error: Error| error.within(format_args!("instance {row}")))?;
    }
    readers
        .into_iter()
        .map(|reader| (reader.rows() > 0).then(|| reader.finish()).transpose())
        .collect()
}

pub fn classify(scope: &Scope<'_>, spec: &ModelSpec, body: &[u8]) -> Result<Prepared> {
    examples(Kind::Classify, scope, spec, body)
}

pub fn regress(scope: &Scope<'_>, spec: &ModelSpec, body: &[u8]) -> Result<Prepared> {
    examples(Kind::Regress, scope, spec, body)
}

fn examples(kind: Kind, scope: &Scope<'_>, spec: &ModelSpec, body: &[u8]) -> Result<Prepared> {
    let (method, [examples, context]) = open(scope, spec, body, ["examples", "context"])?;
    let examples = examples.ok_or_else(|| err!("Missing 'examples' key"))?.items()?;
    // One more than fit, so that too many are refused.
    let examples = examples.take(max_examples(scope.lease) + 1).map(Json::example);
    let list = ExampleList {
        examples: examples.collect::<Result<_>>()?,
        context: context.map(Json::example).transpose()?.unwrap_or_default(),
    };
    let (question, task) = Question::new(kind, &method, examples_tensor(list, scope.lease)?)?;
    Ok(Prepared::one(task, move |values| write::results(&question.answer(&values)?)))
}
