//! `Classify`, `Regress` and `MultiInference`, which feed serialized `tf.Example`s.

use std::sync::Arc;

use prost::Message;
use tenrec_core::{Bytes, DType, Result, Value, bail, ensure, err};

use super::{Prepared, Scope};
use crate::budget::Lease;
use crate::messages::*;
use crate::servable::{Method, Task};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Classify,
    Regress,
}

pub enum Answer {
    Classes(ClassificationResult),
    Numbers(RegressionResult),
}

/// A call of a signature of either kind.
pub struct Question {
    kind: Kind,
    method: Arc<Method>,
    outputs: Vec<usize>,
    examples: usize,
}

/// So many fit in the largest request, once they are tensor elements.
pub fn max_examples(lease: &Lease) -> usize {
    lease.max_request() / size_of::<Bytes>()
}

/// Each example behind the context, which merges them.
pub fn examples_tensor(list: ExampleList, lease: &Lease) -> Result<Value> {
    let ExampleList { mut examples, context } = list;
    ensure!(!examples.is_empty(), "there are no examples");
    let added = examples.len().saturating_mul(context.len() + size_of::<Bytes>());
    lease.check_size("the list of examples", added)?;
    lease.reserve(added)?;
    if !context.is_empty() {
        examples.iter_mut().for_each(|it| *it = [&context[..], &it[..]].concat().into());
    }
    Value::from_strings([examples.len()], examples)
}

fn read(input: Option<Input>, lease: &Lease) -> Result<Value> {
    let list = input.and_then(|input| input.example_list_with_context.or(input.example_list));
    examples_tensor(decode(list.unwrap_or_default(), max_examples(lease))?, lease)
}

impl Question {
    pub fn new(kind: Kind, method: &Arc<Method>, examples: Value) -> Result<(Question, Task)> {
        let (what, names) = match kind {
            Kind::Classify => ("classify", &["classes", "scores"][..]),
            Kind::Regress => ("regress", &["outputs"][..]),
        };
        let outputs = Vec::from_iter(names.iter().flat_map(|name| method.output(name)));
        ensure!(
            matches!(&method.inputs[..], [only] if only.name == "inputs") && !outputs.is_empty(),
            "signature '{}' cannot {what}: that needs one input, 'inputs', and an output '{}'",
            method.spec.signature_name,
            names.join("' or '")
        );
        let count = examples.count();
        let task = method.task(vec![Some(examples)], outputs.clone())?;
        Ok((Question { kind, method: method.clone(), outputs, examples: count }, task))
    }

    pub fn answer(&self, values: &[Value]) -> Result<Answer> {
        let rows = self.examples;
        if self.kind == Kind::Regress {
            let value = &values[0];
            let fits = value.dtype() == DType::F32
                && [&[rows][..], &[rows, 1]].contains(&&value.shape()[..]);
            ensure!(fits, "'outputs' must be float32[{rows}] or [{rows},1], but is {value}");
            return Ok(Answer::Numbers(RegressionResult {
                regressions: value.as_slice()?.to_vec(),
            }));
        }
        let columns = values[0].shape().last().copied().unwrap_or(1);
        let (mut labels, mut scores) = (&[][..], &[][..]);
        for (&at, value) in self.outputs.iter().zip(values) {
            let name = &self.method.outputs[at].name;
            let dtype = if name == "classes" { DType::String } else { DType::F32 };
            let fits = value.dtype() == dtype && value.shape()[..] == [rows, columns];
            ensure!(fits, "'{name}' must be {dtype}[{rows},{columns}], but is {value}");
            match dtype {
                DType::String => labels = value.strings()?,
                _ => scores = value.as_slice::<f32>()?,
            }
        }
        let class = |at: usize| Class {
            label: labels.get(at).map(|it| String::from_utf8_lossy(it).into()).unwrap_or_default(),
            score: scores.get(at).copied().unwrap_or_default(),
        };
        let row =
            |row| Classifications { classes: (row * columns..).take(columns).map(class).collect() };
        Ok(Answer::Classes(ClassificationResult { classifications: (0..rows).map(row).collect() }))
    }

    fn encoded_answer(&self, values: &[Value]) -> Result<Option<Bytes>> {
        Ok(Some(match self.answer(values)? {
            Answer::Classes(result) => result.encode_to_vec().into(),
            Answer::Numbers(result) => result.encode_to_vec().into(),
        }))
    }
}

pub fn classify(scope: &Scope<'_>, body: Bytes) -> Result<Prepared> {
    single(Kind::Classify, scope, body)
}

pub fn regress(scope: &Scope<'_>, body: Bytes) -> Result<Prepared> {
    single(Kind::Regress, scope, body)
}

fn single(kind: Kind, scope: &Scope<'_>, body: Bytes) -> Result<Prepared> {
    let ExamplesRequest { model_spec, input } = decode(body, MAX_FIELDS)?;
    let servable = scope.servable(model_spec.as_ref())?;
    let method = servable.method(&model_spec.unwrap_or_default().signature_name);
    let method = method.map_err(|error| err!("{error}"))?;
    let (question, task) = Question::new(kind, method, read(input, scope.lease)?)?;
    Ok(Prepared::one(task, move |values| {
        let (result, spec) = (question.encoded_answer(&values)?, question.method.spec.clone());
        Ok(ExamplesResponse { result, model_spec: Some(spec) }.encode_to_vec())
    }))
}

pub fn multi_inference(scope: &Scope<'_>, body: Bytes) -> Result<Prepared> {
    let request: MultiInferenceRequest = decode(body, MAX_FIELDS)?;
    let first = request.tasks.first().ok_or_else(|| err!("the request has no tasks"))?;
    let servable = scope.servable(first.model_spec.as_ref())?;
    let examples = read(request.input, scope.lease)?;
    let (mut questions, mut tasks) = (Vec::<Question>::new(), Vec::new());
    for InferenceTask { model_spec, method_name } in &request.tasks {
        let name = |spec: &Option<ModelSpec>| spec.as_ref().map(|spec| spec.name.clone());
        ensure!(name(model_spec) == name(&first.model_spec), "all tasks must name one model");
        let kind = match &**method_name {
            "tensorflow/serving/classify" => Kind::Classify,
            "tensorflow/serving/regress" => Kind::Regress,
            _ => bail!(Unimplemented, "the method '{method_name:.80}' is not supported"),
        };
        let method = servable.method(model_spec.as_ref().map_or("", |spec| &spec.signature_name));
        let method = method.map_err(|error| err!("{error}"))?;
        let is_new = !questions.iter().any(|other| Arc::ptr_eq(&other.method, method));
        ensure!(is_new, "signature '{}' is asked for twice", method.spec.signature_name);
        let (question, task) = Question::new(kind, method, examples.clone())?;
        questions.push(question);
        tasks.push(task);
    }
    let result = |(question, values): (Question, Vec<Value>)| {
        let answer = question.encoded_answer(&values)?;
        Ok(InferenceResult {
            model_spec: Some(question.method.spec.clone()),
            classification_result: answer.clone().filter(|_| question.kind == Kind::Classify),
            regression_result: answer.filter(|_| question.kind == Kind::Regress),
        })
    };
    let reply = move |all: Vec<Vec<Value>>| {
        let results = questions.into_iter().zip(all).map(result).collect::<Result<_>>()?;
        Ok(MultiInferenceResponse { results }.encode_to_vec())
    };
    Ok(Prepared { tasks, reply: Box::new(reply) })
}
