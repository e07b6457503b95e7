//! TensorFlow.js models: a graph or Keras's layers in JSON, and constants in weight files.

mod json;
mod narrowing;
#[cfg(test)]
mod tests;
mod translated;
mod typing;
mod weights;

use std::sync::Arc;

use serde_json::Value as Json;
use tenrec_core::{Bytes, DType, PartialShape, Result, ensure, err};
use tenrec_graph::edit::{ports, read_nodes, unique_name};
use tenrec_graph::{Graph, Library, Node, NodeId, Output};
use tenrec_ops::attrs;
use tenrec_proto::dtype_from_number;

pub use self::translated::{decode_translated, encode_translated};
use self::weights::Weights;
use crate::file::damaged;
use crate::keras::layers_model;
use crate::model::is_placeholder;
use crate::{Endpoint, Format, ModelFile, SetupRun, SignatureDef, graph_from_def};

/// Gives the content of a weight file, by the name that the model has for it.
pub type ReadFile<'a> = &'a dyn Fn(&str) -> Result<Bytes>;

/// Reads a model from the content of its JSON file.
pub fn parse(content: &[u8], read_file: ReadFile<'_>) -> Result<ModelFile> {
    read(content, read_file, |model, weights| match model["modelTopology"]["node"].is_array() {
        true => graph_model(model, weights),
        false => layers_model(&model["modelTopology"], weights.by_name.into_iter().collect()),
    })
}

/// The same for graph models alone, so that a program need not link the Keras importer.
pub fn parse_graph_model(content: &[u8], read_file: ReadFile<'_>) -> Result<ModelFile> {
    read(content, read_file, graph_model)
}

fn read(
    content: &[u8],
    read_file: ReadFile<'_>,
    build: fn(&Json, Weights) -> Result<ModelFile>,
) -> Result<ModelFile> {
    let text = content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(content);
    let model: Json = serde_json::from_slice(text).map_err(|error| damaged(err!("{error}")))?;
    let is_keras = model["class_name"].is_string() && model["config"].is_object();
    ensure!(
        !is_keras,
        "this is a Keras model's configuration, without its weights. In Python, \
         write a whole one with `model.save('model.keras')`"
    );
    let has_topology = model["modelTopology"].is_object();
    ensure!(has_topology, "this JSON is no TensorFlow.js model: it has no modelTopology");
    let weights = weights::read(&model["weightsManifest"], read_file)?;
    let size_on_disk = content.len() as u64 + weights.size_on_disk;
    Ok(ModelFile { size_on_disk, ..build(&model, weights)? })
}

fn graph_model(model: &Json, weights: Weights) -> Result<ModelFile> {
    let (mut graph, mut library) = read_graph(&model["modelTopology"], &weights)?;

    let declared = [&model["userDefinedMetadata"]["signature"], &model["signature"]];
    let declared = declared.into_iter().find(|json| json.is_object()).unwrap_or(&Json::Null);
    let signature = narrowed_signature(declared, &mut graph, &library)?;
    let mut setup = Vec::new();
    if model["modelInitializer"].is_object() {
        let (initializer, functions) = read_graph(&model["modelInitializer"], &weights)?;
        for (name, function) in functions {
            library.entry(name).or_insert(function);
        }
        let ids = absorb(&mut graph, &initializer)?;
        let resources = &model["initializerSignature"]["outputs"];
        connect_resources(&mut graph, &declared["inputs"], resources, &initializer, &ids)?;
        let last = read_nodes(&initializer).into_iter().zip(ids).filter(|(is_read, _)| !is_read);
        setup.push(SetupRun { feeds: Vec::new(), targets: last.map(|(_, id)| id).collect() });
    }
    Ok(ModelFile { setup, ..ModelFile::new(Format::TensorFlowJs, graph, library, signature) })
}

fn read_graph(json: &Json, weights: &Weights) -> Result<(Graph, Library)> {
    let (mut graph, untyped) = graph_from_def(json::graph(json).map_err(damaged)?)?;
    let mut library = untyped.clone();
    let bodies = library.values_mut().map(|function| &mut Arc::make_mut(function).body);
    for graph in bodies.chain([&mut graph]) {
        typing::attach_weights(graph, weights)?;
        typing::make_strict(graph, &untyped)?;
    }
    Ok((graph, library))
}

/// What the model declares, with outputs of TensorFlow.js's types. A side that it leaves out is
/// taken from the graph.
fn narrowed_signature(
    declared: &Json,
    graph: &mut Graph,
    library: &Library,
) -> Result<SignatureDef> {
    let side = |key: &str| -> Result<Vec<Endpoint>> {
        let entries =
            json::members(&declared[key]).filter(|(_, info)| info["resourceId"].is_null());
        entries.map(|(name, info)| endpoint(name, info, graph, library)).collect()
    };
    let (mut inputs, mut outputs) = (side("inputs")?, side("outputs")?);
    if inputs.is_empty() || outputs.is_empty() {
        let implied = SignatureDef::implied_by(graph, library);
        if inputs.is_empty() {
            inputs = implied.inputs;
            inputs.retain(|input| input.dtype != DType::Resource);
        }
        if outputs.is_empty() {
            outputs = implied.outputs;
        }
    }
    outputs.iter_mut().try_for_each(|output| narrowing::narrow(graph, output))?;
    Ok(SignatureDef::new(inputs, outputs))
}

fn tensor_of(name: &str, info: &Json, graph: &Graph) -> Result<Output> {
    let name = info["name"].as_str().unwrap_or(name);
    graph
        .find_output(name)
        .ok_or_else(|| err!("the signature names '{name}', which the graph lacks"))
}

/// Where a signature and its graph disagree the graph is right, as it is for TensorFlow.js.
fn endpoint(name: &str, info: &Json, graph: &Graph, library: &Library) -> Result<Endpoint> {
    let tensor = tensor_of(name, info, graph)?;
    let node = graph.node(tensor.node)?;
    let dtype = match ports(node, library).ok().and_then(|p| p.outputs.get(tensor.index).copied()) {
        Some(port) => port.dtype,
        None => dtype_from_number(json::type_number(&info["dtype"])?).unwrap_or(DType::F32),
    };
    let shape = match (node.attrs.shape("shape"), info.get("tensorShape")) {
        (Ok(shape), _) if is_placeholder(node) => shape.clone(),
        (_, Some(shape)) => json::shape(shape)?.to_partial_shape()?,
        (_, None) => PartialShape::unknown(),
    };
    Ok(Endpoint { name: name.into(), tensor, dtype, shape })
}

/// Copies the initializer into the graph, and gives the new id of each of its nodes. A table that
/// both have under one name is one table.
fn absorb(graph: &mut Graph, initializer: &Graph) -> Result<Vec<NodeId>> {
    let mut copy = |node: &Node| match graph.find(&node.name) {
        Some(id) if node.op.contains("HashTable") && graph.nodes()[id].op == node.op => Ok(id),
        _ => graph.add(Node { name: unique_name(graph, &node.name), ..node.clone() }),
    };
    let ids = initializer.nodes().iter().map(&mut copy).collect::<Result<Vec<_>>>()?;
    for (node, &id) in initializer.nodes().iter().zip(&ids) {
        let copy = graph.node_mut(id)?;
        copy.inputs = node.inputs.iter().map(|&at| Output { node: ids[at.node], ..at }).collect();
        copy.control = node.control.iter().map(|&source| ids[source]).collect();
    }
    Ok(ids)
}

/// Turns the placeholders that stand for the initializer's tables into edges from those tables.
fn connect_resources(
    graph: &mut Graph,
    inputs: &Json,
    resources: &Json,
    initializer: &Graph,
    ids: &[NodeId],
) -> Result<()> {
    for (name, input) in json::members(inputs).filter(|(_, info)| !info["resourceId"].is_null()) {
        let resource =
            json::members(resources).find(|(_, r)| r["resourceId"] == input["resourceId"]);
        let (key, info) = resource.ok_or_else(|| err!("nothing initialises input '{name}'"))?;
        let mut source = tensor_of(key, info, initializer)?;
        // Identities are skipped, because they may wait for the table to be filled again.
        for _ in initializer.nodes() {
            let node = initializer.node(source.node)?;
            let ("Identity", &[input]) = (&*node.op, &node.inputs[..]) else { break };
            source = input;
        }
        let placeholder = graph.node_mut(tensor_of(name, input, graph)?.node)?;
        placeholder.op = "Identity".into();
        placeholder.inputs = vec![Output { node: ids[source.node], ..source }];
        placeholder.attrs = attrs! { "T" => DType::Resource };
    }
    Ok(())
}
