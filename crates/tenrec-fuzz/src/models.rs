//! Model files in every format: read, edited as the choices say, imported, set up and run.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use tenrec_core::{Result, Value, Values, bail};
use tenrec_formats::{Endpoint, ModelFile, graph_to_def};
use tenrec_graph::edit::{Draft, ImportOptions};
use tenrec_graph::{Graph, Output};
use tenrec_runtime::Session;

use crate::choices::Choices;
use crate::{Input, in_repository, sound};

const SAVED_MODEL: [&str; 3] =
    ["saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"];
const CHECKPOINT: [&str; 3] =
    ["model.ckpt-2.meta", "model.ckpt-2.index", "model.ckpt-2.data-00000-of-00001"];

pub(crate) fn seeds() -> Result<Vec<Input>> {
    let recorded =
        ["flow", "old"].map(|name| format!("crates/tenrec/tests/training/recorded/{name}"));
    let mut seeds = Vec::new();
    for folder in recorded.iter().map(|folder| in_repository(folder)) {
        let files = SAVED_MODEL.iter().map(|name| Ok(fs::read(folder.join(name))?));
        let saved = Input::new(SAVED_MODEL[0], files.collect::<Result<Vec<_>>>()?);
        seeds.extend([Input { choices: vec![0], ..saved.clone() }, saved]);
    }
    let model = tenrec_formats::load(in_repository(&recorded[1]), None)?;
    let frozen = tenrec_proto::Message::encode_to_vec(&graph_to_def(&model.graph, &model.library)?);
    seeds.push(Input::new("graph.pb", [frozen]));
    let checkpoint = in_repository("crates/tenrec/tests/keras/recorded/tf1");
    let files = CHECKPOINT.iter().map(|name| Ok(fs::read(checkpoint.join(name))?));
    seeds.push(Input::new(CHECKPOINT[0], files.collect::<Result<Vec<_>>>()?));
    Ok(seeds)
}

pub(crate) fn check(input: &Input, folder: &Path) -> Result<()> {
    let names = match &*input.name {
        "saved_model.pb" => &SAVED_MODEL[..],
        "model.ckpt-2.meta" => &CHECKPOINT[..],
        "model.json" => &["model.json", "weights.bin"],
        name @ ("graph.pb" | "graph.pbtxt" | "saved_model.pbtxt") => &[name],
        name => bail!("no model is called '{name}'"),
    };
    let mut model = tenrec_formats::load(input.write(folder, names)?, None)?;
    if !input.choices.is_empty() {
        edit(&mut model, &mut Choices::new(&input.choices))?;
    }
    run(model, folder)
}

pub(crate) fn run(mut model: ModelFile, folder: &Path) -> Result<()> {
    _ = sound(graph_to_def(&model.graph, &model.library));
    let mut draft = Draft::default();
    _ = sound(draft.import(model.graph.clone(), model.library.clone(), &ImportOptions::default()));
    let session = Session::load(crate::engine(folder), &mut model)?;
    for signature in model.signatures.values() {
        let tensors = |side: &[Endpoint]| Vec::from_iter(side.iter().map(|it| it.tensor));
        let (feeds, fetches) = (tensors(&signature.inputs), tensors(&signature.outputs));
        let values = signature.inputs.iter().map(zeros).collect::<Result<Values>>()?;
        _ = sound(session.run(&feeds, values, &fetches, &[]).wait());
        _ = sound(draft.add_gradients(None, &fetches, &feeds, None));
    }
    Ok(())
}

fn zeros(input: &Endpoint) -> Result<Value> {
    let dims = input.shape.dims().unwrap_or_default().iter().map(|dim| dim.unwrap_or(2));
    Value::zeros(input.dtype, Vec::from_iter(dims))
}

/// Damage to a file's bytes seldom leaves a graph that is wrong and can still be read.
fn edit(model: &mut ModelFile, choices: &mut Choices<'_>) -> Result<()> {
    let mut functions = Vec::from_iter(model.library.values_mut().map(Arc::make_mut));
    functions.sort_by(|a, b| a.name.cmp(&b.name));
    for _ in 0..choices.below(4) {
        let chosen =
            if choices.one_in(2) { usize::MAX } else { choices.below(functions.len() + 1) };
        match functions.get_mut(chosen) {
            Some(function) => edit_node(&mut function.body, function.inputs.len(), choices)?,
            None => edit_node(&mut model.graph, 0, choices)?,
        }
    }
    Ok(())
}

/// The first nodes are `arguments`, which no file can change.
fn edit_node(graph: &mut Graph, arguments: usize, choices: &mut Choices<'_>) -> Result<()> {
    const FLOW: [&str; 8] =
        ["Identity", "Enter", "Exit", "NextIteration", "Merge", "Switch", "NoOp", "ControlTrigger"];
    let count = graph.nodes().len();
    if count <= arguments {
        return Ok(());
    }
    let source = choices.below(count);
    let other = graph.node(source)?.clone();
    let node = graph.node_mut(arguments + choices.below(count - arguments))?;
    let at = choices.below(node.inputs.len().max(1));
    let tensor = Output { node: source, index: choices.pick(&[0, 0, 0, 1, 2]) };
    match choices.below(8) {
        0..=2 if at < node.inputs.len() => node.inputs[at] = tensor,
        3 => node.control.push(source),
        4 => node.op = choices.pick(&FLOW).into(),
        5 => {
            other.attrs.iter().for_each(|(name, value)| node.attrs.set(name.clone(), value.clone()))
        }
        6 => (node.op, node.attrs, node.inputs) = (other.op, other.attrs, other.inputs),
        _ => {
            node.inputs.truncate(at);
            node.control.clear();
        }
    }
    Ok(())
}
