//! The value of every op, against what `record.py` got from TensorFlow for `cases.txt`.

use std::collections::BTreeSet;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::Value as Json;
use tenrec_core::{Complex64, Shape, ensure};
use tenrec_graph::{Graph, Library, Node, Output};
use tenrec_ops::{AttrValue, Call, FunctionRef, attrs};
use tenrec_runtime::{FileAccess, Session};

use super::*;

/// Each is a list of calls, and a call is an op, its attrs, its inputs and its outputs.
fn cases() -> impl Iterator<Item = Json> {
    include_str!("values.jsonl").lines().map(|line| serde_json::from_str(line).unwrap())
}

fn list(json: &Json) -> impl Iterator<Item = &Json> {
    json.as_array().unwrap().iter()
}

fn integers(json: &Json) -> Vec<i64> {
    list(json).map(|x| x.as_i64().unwrap_or_else(|| x.as_u64().unwrap() as i64)).collect()
}

fn latin1(json: &Json) -> Bytes {
    json.as_str().unwrap().chars().map(|c| c as u8).collect()
}

fn dtype(json: &Json) -> DType {
    DType::from_name(json.as_str().unwrap()).unwrap()
}

fn decode(json: &Json) -> Result<Value> {
    let (dtype, shape, elements) =
        (dtype(&json[0]), Shape::from_i64s(&integers(&json[1]))?, &json[2]);
    let float = |x: &Json| x.as_f64().unwrap_or_else(|| x.as_str().unwrap().parse().unwrap());
    let floats = || Vec::from_iter(list(elements).map(float));
    if dtype == DType::String {
        Value::from_strings(shape, list(elements).map(latin1).collect())
    } else if dtype.is_complex() {
        let numbers = Vec::from_iter(floats().chunks(2).map(|z| Complex64::new(z[0], z[1])));
        Value::from_complexes(dtype, shape, &numbers)
    } else if dtype.is_float() || dtype.is_compact() {
        Value::from_f64s(dtype, shape, &floats())
    } else {
        let bytes = |x: i64| x.to_le_bytes().into_iter().take(dtype.size());
        Value::from_bytes(
            dtype,
            shape,
            &Vec::from_iter(integers(elements).into_iter().flat_map(bytes)),
        )
    }
}

/// One case as a graph, whose calls run in order. Inputs are fed, so that nothing is folded away.
#[derive(Default)]
struct Replay {
    graph: Graph,
    library: Library,
    calls: Vec<(usize, Call)>,
    feeds: Vec<(Output, Value)>,
    expected: Vec<(Output, Value)>,
}

impl Replay {
    fn attr(&mut self, json: &Json) -> Result<AttrValue> {
        Ok(match json {
            Json::Bool(value) => (*value).into(),
            Json::Number(number) if number.is_f64() => (number.as_f64().unwrap() as f32).into(),
            Json::String(_) => latin1(json).into(),
            Json::Array(items) => {
                items.iter().map(|item| self.attr(item)).collect::<Result<_>>()?
            }
            Json::Object(tagged) => match tagged.iter().map(|(k, v)| (&**k, v)).next().unwrap() {
                ("type", name) => dtype(name).into(),
                ("shape", Json::Null) => PartialShape::unknown().into(),
                ("shape", dims) => PartialShape::from_i64s(&integers(dims))?.into(),
                ("tensor", tensor) => decode(tensor)?.into(),
                (_, function) => {
                    let def = tenrec_proto::decode(
                        BASE64_STANDARD.decode(latin1(function)).unwrap().into(),
                    )?;
                    let function = tenrec_formats::function_from_def(def, &self.library)?;
                    let name = function.name.clone();
                    self.library.insert(name.clone(), function.into());
                    FunctionRef { name, attrs: attrs! {} }.into()
                }
            },
            number => number.as_i64().unwrap().into(),
        })
    }

    fn add(&mut self, op: &str, attrs: Attrs, inputs: Vec<Output>) -> Result<usize> {
        let (name, op) = (format!("{op}_{}", self.graph.nodes().len()), op.into());
        let control =
            self.calls.last().iter().filter(|_| op != "Placeholder").map(|it| it.0).collect();
        self.graph.add(Node { name, op, inputs, attrs, control, ..Node::default() })
    }

    fn input(&mut self, json: &Json) -> Result<(Output, DType)> {
        if json[0].is_number() {
            let [call, index] = [0, 1].map(|at| json[at].as_u64().unwrap() as usize);
            let (node, call) = &self.calls[call];
            return Ok((Output { node: *node, index }, call.outputs[index].carried()));
        }
        let (value, dtype) = (decode(json)?, dtype(&json[0]));
        let node = self.add("Placeholder", attrs! { "dtype" => dtype }, Vec::new())?;
        self.feeds.push((Output { node, index: 0 }, value));
        Ok((Output { node, index: 0 }, dtype))
    }

    fn call(&mut self, json: &Json) -> Result<()> {
        let (op, mut attrs) = (json[0].as_str().unwrap(), attrs! {});
        for (name, value) in json[1].as_object().unwrap() {
            attrs.set(name.clone(), self.attr(value)?);
        }
        let inputs = list(&json[2]).map(|input| self.input(input));
        let (inputs, dtypes): (Vec<_>, Vec<_>) = inputs.collect::<Result<_>>()?;
        let call = tenrec_ops::find(op).unwrap().bind_to(&attrs, &dtypes)?;
        ensure!(call.outputs.len() == list(&json[3]).count(), "{op} has other outputs");
        let node = self.add(op, call.attrs.clone(), inputs)?;
        for (index, output) in list(&json[3]).enumerate().filter(|(_, it)| !it.is_null()) {
            self.expected.push((Output { node, index }, decode(output)?));
        }
        self.calls.push((node, call));
        Ok(())
    }

    fn of(case: &Json) -> Result<Replay> {
        let mut replay = Replay::default();
        list(case).try_for_each(|call| replay.call(call)).map(|()| replay)
    }

    fn check_values(self) -> Result<()> {
        let folder = tempfile::tempdir()?;
        let engine =
            Engine::new(Options { files: FileAccess::below(folder.path())?, ..Options::default() });
        let session = Session::new(engine, self.graph.into(), self.library.into());
        let (feeds, values): (Vec<_>, _) = self.feeds.into_iter().unzip();
        let fetches = Vec::from_iter(self.expected.iter().map(|(output, _)| *output));
        let results =
            session.run(&feeds, values, &fetches, &[self.calls.last().unwrap().0]).wait()?;
        for (got, (Output { node, index }, want)) in results.iter().zip(self.expected) {
            let name = session.graph().node(node)?.name.clone();
            let (got_text, want_text) = (got.summary(50), want.summary(50));
            ensure!(
                is_close(got, &want),
                "{name}:{index} is {got} {got_text}, not {want} {want_text}"
            );
        }
        Ok(())
    }

    /// Inference that knows only some of the inputs neither fails nor contradicts the results.
    fn check_shapes(self) -> Result<()> {
        let known =
            |output: &Output| self.feeds.iter().chain(&self.expected).find(|it| it.0 == *output);
        let mut random = fastrand::Rng::with_seed(3);
        for (node, call) in &self.calls {
            let inputs =
                self.graph.node(*node)?.inputs.iter().map(known).collect::<Option<Vec<_>>>();
            for inputs in std::iter::repeat_n(&inputs, 30).flatten() {
                let facts =
                    Vec::from_iter(inputs.iter().map(|(_, x)| partly_known(x, &mut random)));
                for (index, shape) in call.infer(&facts)?.iter().enumerate() {
                    let result = known(&Output { node: *node, index });
                    let fits = result.is_none_or(|(_, value)| shape.admits(value.shape()));
                    ensure!(fits, "{}:{index} cannot be {shape}, given {facts:?}", call.op.name);
                }
            }
        }
        Ok(())
    }
}

/// The op, attrs and inputs of each call that takes nothing from another.
pub(super) fn calls_of_tensors() -> Vec<(String, Attrs, Vec<Value>)> {
    let calls = |case: Json| {
        let replay = Replay::of(&case).unwrap();
        let fed =
            |input: &Output| replay.feeds.iter().find(|it| it.0 == *input).map(|it| it.1.clone());
        Vec::from_iter(replay.calls.iter().filter_map(|(node, call)| {
            let inputs =
                replay.graph.node(*node).unwrap().inputs.iter().map(fed).collect::<Option<_>>()?;
            Some((call.op.name.into(), call.attrs.clone(), inputs))
        }))
    };
    cases().flat_map(calls).collect()
}

fn partly_known<'a>(value: &'a Value, random: &mut fastrand::Rng) -> Fact<'a> {
    let shape = match random.u8(0..4) {
        0 => PartialShape::unknown(),
        1 => value.shape().iter().map(|&size| random.bool().then_some(size)).collect(),
        _ => return value.into(),
    };
    Fact { dtype: value.dtype(), shape, value: None }
}

fn check_all(check: fn(Replay) -> Result<()>) {
    let fault = |(case, line): (Json, usize)| {
        Some(format!("values.jsonl:{line}: {}", Replay::of(&case).and_then(check).err()?))
    };
    let faults = Vec::from_iter(cases().zip(1..).filter_map(fault));
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn values_are_tensorflows() {
    check_all(Replay::check_values);
}

#[test]
fn partial_shapes_agree_with_the_values() {
    check_all(Replay::check_shapes);
}

#[test]
fn every_op_has_a_case_or_a_test_of_its_own() {
    let mut missing = BTreeSet::from_iter(tenrec_ops::all().into_iter().map(|op| op.name));
    // Every case feeds through it.
    missing.remove("Placeholder");
    cases().for_each(|case| {
        list(&case).for_each(|call| _ = missing.remove(call[0].as_str().unwrap()))
    });
    let entries = include_str!("elsewhere.txt").replace("\n    ", " ");
    for entry in entries.lines().filter(|line| !line.starts_with('#')) {
        let words = Vec::from_iter(entry.split_whitespace());
        let [file, test, ops @ ..] = &words[..] else { continue };
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(file);
        let source = std::fs::read_to_string(path).expect(file);
        let (_, rest) = source.split_once(&format!("#[test]\nfn {test}(")).expect(test);
        let body = rest.split("\n}").next().unwrap();
        for op in ops {
            assert!(missing.remove(op), "{op} has a case, or is no op");
            assert!(body.split(['"', ' ']).any(|word| word == *op), "{test} lacks {op}");
        }
    }
    assert!(missing.is_empty(), "add these to cases.txt and run record.py: {missing:?}");
}
