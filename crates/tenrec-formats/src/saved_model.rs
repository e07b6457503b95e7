//! SavedModels, as TF1, Estimator, TF2 and Keras write them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use tenrec_core::{Bytes, DType, PartialShape, Result, Value, bail, ensure, err};
use tenrec_graph::{Graph, NodeId, Output};
use tenrec_ops::Variable;
use tenrec_proto::{
    self as proto, AssetFileDef, MetaGraphDef, MetaGraphHeader, SavedModel, TensorInfo, decode,
    dtype_from_number,
};

use crate::file::{self, damaged};
use crate::{
    Endpoint, Format, ModelFile, ModelFolder, SetupRun, SignatureDef, graph_from_def, limits,
};

/// Entries among the signatures that name an op, and are not for calling.
const INIT_SIGNATURE: &str = "__saved_model_init_op";
const TRAIN_SIGNATURE: &str = "__saved_model_train_op";

/// Where older exports name what initialises them, in order of precedence.
const INIT_COLLECTIONS: [&str; 3] = ["saved_model_main_op", "legacy_init_op", "table_initializer"];
const ASSET_COLLECTION: &str = "saved_model_assets";

/// `content` is the binary form of the graph's file in `folder`, which has `size` bytes.
pub(crate) fn parse(
    content: Bytes,
    size: u64,
    folder: ModelFolder,
    tags: Option<&[&str]>,
) -> Result<ModelFile> {
    let size_on_disk = size
        + size_of_files(&folder.path().join("variables"))
        + size_of_files(&folder.path().join("assets"));
    let (encoded, tags) = choose(decode(content).map_err(damaged)?, tags)?;
    limits::check_encoded_meta_graph(encoded.clone())?;
    let mut meta: MetaGraphDef = decode(encoded.clone()).map_err(damaged)?;
    let graph_def = meta.graph_def.take().ok_or_else(|| damaged(err!("it has no graph")))?;
    let (graph, mut library) = graph_from_def(graph_def)?;
    crate::custom_gradients::link(&encoded, &graph, &mut library);
    Ok(ModelFile {
        annotations: Default::default(),
        format: Format::SavedModel,
        path: PathBuf::new(),
        signatures: signatures(&meta, &graph)?,
        setup: setup(&meta, &graph, &folder)?,
        folder: Some(folder),
        graph,
        library,
        tags,
        meta_graph: Some(encoded),
        size_on_disk,
    })
}

fn size_of_files(folder: &Path) -> u64 {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let files = entries.flat_map(|entry| fs::metadata(entry.path())).filter(|file| file.is_file());
    files.map(|file| file.len()).sum()
}

/// The graph with exactly these tags. Without tags, the only graph or the one for serving.
fn choose(model: SavedModel, wanted: Option<&[&str]>) -> Result<(Bytes, Vec<String>)> {
    ensure!(!model.meta_graphs.is_empty(), DataLoss, "the file is truncated: it has no graph");
    let takes_any = wanted.is_none() && model.meta_graphs.len() == 1;
    let wanted: BTreeSet<&str> = wanted.unwrap_or(&["serve"]).iter().copied().collect();
    let mut offered = Vec::new();
    for encoded in model.meta_graphs {
        let header: MetaGraphHeader = decode(encoded.clone()).map_err(damaged)?;
        let tags = header.meta_info_def.unwrap_or_default().tags;
        if takes_any || tags.iter().map(String::as_str).collect::<BTreeSet<_>>() == wanted {
            return Ok((encoded, tags));
        }
        offered.push(format!("[{}]", tags.join(", ")));
    }
    let wanted = Vec::from_iter(wanted).join(", ");
    bail!(NotFound, "no graph has the tags [{wanted}]; the model has {}", offered.join(" and "))
}

pub(crate) fn tensor(graph: &Graph, name: &str) -> Result<Output> {
    graph.find_output(name).ok_or_else(|| err!(NotFound, "the graph has no tensor '{name}'"))
}

/// A signature that cannot be read does not keep the others from being used.
pub(crate) fn signatures(
    meta: &MetaGraphDef,
    graph: &Graph,
) -> Result<BTreeMap<String, SignatureDef>> {
    let (mut signatures, mut failure) = (BTreeMap::new(), None);
    for (name, def) in &meta.signature_def {
        match signature(def, graph) {
            _ if name == INIT_SIGNATURE || name == TRAIN_SIGNATURE => {}
            Ok(signature) => drop(signatures.insert(name.clone(), signature)),
            Err(error) => failure = Some(error.within(format_args!("signature '{name}'"))),
        }
    }
    failure.filter(|_| signatures.is_empty()).map_or(Ok(signatures), Err)
}

fn signature(def: &proto::SignatureDef, graph: &Graph) -> Result<SignatureDef> {
    let side = |infos: &BTreeMap<String, TensorInfo>| -> Result<Vec<Endpoint>> {
        let mut endpoints = Vec::new();
        for (name, info) in infos {
            add_endpoints(&mut endpoints, graph, name, info)?;
        }
        Ok(endpoints)
    };
    Ok(SignatureDef::new(side(&def.inputs)?, side(&def.outputs)?))
}

/// A sparse tensor `x` becomes `x/indices`, `x/values` and `x/dense_shape`, and the components of
/// any other composite `x/0`, `x/1` and so on.
fn add_endpoints(
    endpoints: &mut Vec<Endpoint>,
    graph: &Graph,
    name: &str,
    info: &TensorInfo,
) -> Result<()> {
    if let Some(composite) = &info.composite_tensor {
        for (position, component) in composite.components.iter().enumerate() {
            add_endpoints(endpoints, graph, &format!("{name}/{position}"), component)?;
        }
        return Ok(());
    }
    let dtype = dtype_from_number(info.dtype)?;
    let shape = info.tensor_shape.as_ref().map(|shape| shape.to_partial_shape());
    let shape = shape.transpose()?.unwrap_or_default();
    let rank = shape.rank();
    let parts = match &info.coo_sparse {
        None => vec![("", &info.name, dtype, shape)],
        Some(sparse) => vec![
            ("/indices", &sparse.indices_tensor_name, DType::I64, [None, rank].into()),
            ("/values", &sparse.values_tensor_name, dtype, PartialShape::of_rank(1)),
            ("/dense_shape", &sparse.dense_shape_tensor_name, DType::I64, [rank].into()),
        ],
    };
    for (suffix, tensor_name, dtype, shape) in parts {
        let tensor = tensor(graph, tensor_name)?;
        let shape = if has_no_shape(graph, tensor) { PartialShape::unknown() } else { shape };
        endpoints.push(Endpoint { name: format!("{name}{suffix}"), tensor, dtype, shape });
    }
    Ok(())
}

/// A placeholder that takes any shape does so whatever a signature says of it.
fn has_no_shape(graph: &Graph, tensor: Output) -> bool {
    let node = &graph.nodes()[tensor.node];
    node.op == "Placeholder" && node.attrs.shape("shape").is_ok_and(|shape| shape.rank().is_none())
}

pub(crate) fn path_value(path: &Path) -> Value {
    Value::string(path.as_os_str().as_encoded_bytes().to_vec())
}

fn setup(meta: &MetaGraphDef, graph: &Graph, folder: &ModelFolder) -> Result<Vec<SetupRun>> {
    let assets = asset_feeds(meta, graph, folder)?;
    let mut runs = Vec::new();
    if let Some(saver) = meta.saver_def.as_ref().filter(|saver| !saver.restore_op_name.is_empty()) {
        let prefix = folder.variables();
        match file::open(prefix.with_extension("index")) {
            Ok(_) => {
                let mut feeds = assets.clone();
                feeds.push((tensor(graph, &saver.filename_tensor_name)?, path_value(&prefix)));
                let targets = vec![tensor(graph, &saver.restore_op_name)?.node];
                runs.push(SetupRun { feeds, targets });
            }
            Err(error) if graph.nodes().iter().any(|node| Variable::is_declared_by(&node.op)) => {
                return Err(error.within("cannot restore the variables"));
            }
            Err(_) => {}
        }
    }
    let targets = initializers(meta, graph)?;
    if !targets.is_empty() {
        runs.push(SetupRun { feeds: assets, targets });
    }
    Ok(runs)
}

pub(crate) fn initializers(meta: &MetaGraphDef, graph: &Graph) -> Result<Vec<NodeId>> {
    let node = |name: &String| Ok(tensor(graph, name)?.node);
    if let Some(signature) = meta.signature_def.get(INIT_SIGNATURE) {
        return signature.outputs.values().map(|info| node(&info.name)).collect();
    }
    let listed = |key: &&str| meta.collection_def.get(*key)?.node_list.as_ref();
    INIT_COLLECTIONS.iter().find_map(listed).iter().flat_map(|list| &list.value).map(node).collect()
}

fn asset_feeds(
    meta: &MetaGraphDef,
    graph: &Graph,
    folder: &ModelFolder,
) -> Result<Vec<(Output, Value)>> {
    let mut assets = meta.asset_file_def.clone();
    let collection = meta.collection_def.get(ASSET_COLLECTION).and_then(|c| c.any_list.as_ref());
    for any in collection.iter().flat_map(|list| &list.value) {
        assets.push(decode::<AssetFileDef>(any.value.clone()).map_err(damaged)?);
    }
    // Some exports list their assets in both places.
    let mut feeds = BTreeMap::new();
    for asset in assets {
        let asset_file = folder.file(&Path::new("assets").join(&asset.filename))?;
        let path = asset_file.path();
        // A table would take the lines of a Git LFS pointer for its words.
        if path.is_file() {
            file::open(asset_file.clone())?;
        }
        feeds.insert(tensor(graph, &asset.tensor_info.unwrap_or_default().name)?, path_value(path));
    }
    Ok(feeds.into_iter().collect())
}
