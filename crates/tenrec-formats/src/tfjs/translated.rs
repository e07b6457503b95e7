//! A model on its way from the browser's importer to the module that runs it: a line of JSON with
//! the signature and the targets of each setup run, and then a `GraphDef`. It is never stored.

use serde_json::{Value as Json, json};
use tenrec_core::{Bytes, Result, err};
use tenrec_graph::NodeId;
use tenrec_ops::attrs;
use tenrec_proto::{Message, decode};

use super::narrowed_signature;
use crate::{
    DEFAULT_SIGNATURE, Endpoint, Format, ModelFile, SetupRun, graph_from_def, graph_to_def,
};

/// With the default signature, or else the first.
pub fn encode_translated(model: ModelFile) -> Result<Vec<u8>> {
    let ModelFile { mut graph, library, signatures, setup, .. } = model;
    let mut runs = Vec::new();
    for SetupRun { feeds, targets } in setup {
        for (tensor, value) in feeds {
            let node = graph.node_mut(tensor.node)?;
            node.op = "Const".into();
            node.attrs = attrs! { "dtype" => value.dtype(), "value" => value };
        }
        runs.push(targets);
    }
    let signature = signatures.get(DEFAULT_SIGNATURE).or(signatures.values().next());
    let signature = signature.ok_or_else(|| err!("the model has no signature"))?;
    let info = |Endpoint { name, tensor, shape, .. }: &Endpoint| {
        let size = |dim: &Option<usize>| json!({ "size": dim.map_or(-1, |size| size as i64) });
        let shape = match shape.dims() {
            Some(dims) => json!({ "dim": Json::from_iter(dims.iter().map(size)) }),
            None => json!({ "unknownRank": true }),
        };
        let tensor = format!("{}:{}", graph.nodes()[tensor.node].name, tensor.index);
        (name.clone(), json!({ "name": tensor, "tensorShape": shape }))
    };
    let [inputs, outputs] =
        [&signature.inputs, &signature.outputs].map(|side| Json::from_iter(side.iter().map(info)));
    let header = json!({ "inputs": inputs, "outputs": outputs, "setup": runs });
    let mut encoded = format!("{header}\n").into_bytes();
    graph_to_def(&graph, &library)?.encode(&mut encoded).map_err(|error| err!("{error}"))?;
    Ok(encoded)
}

pub fn decode_translated(mut encoded: Bytes) -> Result<ModelFile> {
    let header =
        encoded.split_to(encoded.iter().position(|&it| it == b'\n').map_or(0, |at| at + 1));
    let header: Json = serde_json::from_slice(&header).map_err(|error| err!("{error}"))?;
    let (mut graph, library) = graph_from_def(decode(encoded)?)?;
    let signature = narrowed_signature(&header, &mut graph, &library)?;
    let id = |json: &Json| Ok(json.as_u64().ok_or_else(|| err!("{json} is no node"))? as NodeId);
    let run = |json| Ok(SetupRun { feeds: Vec::new(), targets: super::json::list(json, id)? });
    let setup = super::json::list(&header["setup"], run)?;
    Ok(ModelFile { setup, ..ModelFile::new(Format::TensorFlowJs, graph, library, signature) })
}
