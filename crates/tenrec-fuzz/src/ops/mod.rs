//! Op calls with random attrs and inputs. The input's files are among the strings that ops get,
//! which is how the ops that parse are reached.

mod call;
mod values;

use std::fs;
use std::path::Path;
use std::sync::Arc;

use tenrec_core::{DType, Result, Value, Values, err};
use tenrec_graph::edit::Draft;
use tenrec_graph::{Graph, Node, Output};
use tenrec_ops::{AttrKind, Call, Fact, OpDef, Run, attrs};
use tenrec_runtime::{DeviceId, Engine, Session};

use self::values::Generator;
use crate::{Input, sound};

/// Ops with one of these in their names make and use the same kind of resource or variant.
const FAMILIES: [&str; 10] = [
    "Dataset",
    "Table",
    "TensorArray",
    "TensorList",
    "Queue",
    "Stack",
    "Optional",
    "Summary",
    "Ragged",
    "Sparse",
];
/// How many calls of a family come first, to make and fill its handles.
const PRELUDE: usize = 10;
/// The name under which ops can read the first file.
const FILE_NAME: &str = "file";

/// Functions belong to the models' target, and printing would drown a fuzzer's reports.
fn is_fuzzed(op: &&'static OpDef) -> bool {
    let calls = op.signature().attrs.iter().any(|attr| attr.kind == AttrKind::Function);
    !calls && !op.name.starts_with("Print")
}

pub(crate) fn seeds() -> Result<Vec<Input>> {
    let seed = |op: &OpDef| Input { choices: op.name.repeat(8).into(), ..Input::new(op.name, []) };
    let mut seeds = Vec::from_iter(tenrec_ops::all().into_iter().filter(is_fuzzed).map(seed));
    let picture = tenrec::Tensor::new([3, 3, 3], &Vec::from_iter(0..27u8))?;
    for (encoder, readers) in [
        ("EncodePng", &["DecodePng", "DecodeImage"][..]),
        ("EncodeJpeg", &["DecodeJpeg", "DecodeAndCropJpeg", "ExtractJpegShape"]),
    ] {
        let file = tenrec::internal::value(&tenrec::Op::new(encoder).input(&picture).run()?[0])?;
        let file = file.to_bytes()?.to_vec();
        let seed = |name: &&str| Input { choices: vec![0], ..Input::new(name, [file.clone()]) };
        seeds.extend(readers.iter().map(seed));
    }
    Ok(seeds)
}

pub(crate) fn check(input: &Input, folder: &Path) -> Result<()> {
    let op = tenrec_ops::find(&input.name).filter(is_fuzzed).ok_or_else(|| err!("no such op"))?;
    if !input.files.is_empty() {
        fs::write(folder.join(FILE_NAME), input.file(0))?;
    }
    let (engine, mut generator) = (crate::engine(folder), Generator::new(input));
    if let Some(word) = FAMILIES.into_iter().find(|word| op.name.contains(word)) {
        let mut family = tenrec_ops::all();
        family.retain(|op| is_fuzzed(op) && op.name.contains(word) && call::may_use_handles(op));
        for _ in (0..PRELUDE).filter(|_| call::may_use_handles(op)) {
            _ = try_op(generator.choices.pick(&family), &engine, &mut generator);
        }
    }
    try_op(op, &engine, &mut generator)
}

fn try_op(op: &'static OpDef, engine: &Arc<Engine>, generator: &mut Generator<'_>) -> Result<()> {
    let (call, inputs, forecasts) = call::generate(op, generator)?;
    // As in TensorFlow, an eager op that only passes its inputs on does not look at them.
    if matches!(call.run, Run::Flow(_)) {
        sound(call.infer(&Vec::from_iter(inputs.iter().map(Fact::from))))?;
    }
    let outputs = sound(engine.run_op(op, &call.attrs, inputs.clone(), DeviceId::CPU).wait())?;
    // As in TensorFlow, inference believes these ops' `element_shape`, which only a gap obeys.
    let is_trusting = matches!(op.name, "TensorListGetItem" | "TensorListPopBack");
    // What inference said from part of the inputs must hold of the outputs.
    for (shape, (output, port)) in
        forecasts.iter().flat_map(|all| all.iter().zip(outputs.iter().zip(&call.outputs)))
    {
        assert!(
            port.is_ref || is_trusting || shape.admits(output.shape()),
            "{} gave {output}, not {shape}",
            op.name
        );
    }
    let is_handle = |value: &&Value| matches!(value.dtype(), DType::Resource | DType::Variant);
    generator.handles.extend(outputs.iter().filter(is_handle).cloned());
    if !op.is_stateful && !matches!(call.run, Run::Flow(_)) {
        _ = sound(differentiate(&call, inputs, engine));
    }
    Ok(())
}

/// Runs the call in a graph, and then its gradient.
fn differentiate(call: &Call, values: Values, engine: &Arc<Engine>) -> Result<()> {
    let (mut graph, mut feeds) = (Graph::default(), Vec::new());
    for (position, value) in values.iter().enumerate() {
        let (name, attrs) = (format!("x{position}"), attrs! { "dtype" => value.dtype() });
        let node = graph.add(Node { name, op: "Placeholder".into(), attrs, ..Node::default() })?;
        feeds.push(Output { node, index: 0 });
    }
    let (op, attrs, inputs) = (call.op.name.into(), call.attrs.clone(), feeds.clone());
    let node = graph.add(Node { name: "y".into(), op, attrs, inputs, ..Node::default() })?;
    let mut fetches = Vec::from_iter((0..call.outputs.len()).map(|index| Output { node, index }));
    let mut draft = Draft::new(graph.into(), Arc::default(), |_, _| Err(err!("it is not known")));
    let gradients = sound(draft.add_gradients(None, &fetches, &feeds, None));
    fetches.extend(gradients.into_iter().flatten().flatten());
    let session = Session::new(engine.clone(), draft.graph().clone(), draft.library().clone());
    session.run(&feeds, values, &fetches, &[]).wait().map(drop)
}
