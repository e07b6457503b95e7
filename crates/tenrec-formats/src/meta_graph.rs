//! TF1 checkpoints: the graph of a training run in `PREFIX.meta`, and its variables in a bundle.

use std::fs;
use std::path::{Path, PathBuf};

use tenrec_core::{Bytes, Result, ensure, err};
use tenrec_graph::edit::{Facts, needed_nodes};
use tenrec_graph::{Graph, Library, NodeId};
use tenrec_proto::{MetaGraphDef, decode};

use crate::file::{self, damaged, has_extension};
use crate::model::{endpoints_of, is_placeholder};
use crate::saved_model::{initializers, path_value, signatures, tensor};
use crate::{Format, ModelFile, ModelFolder, SetupRun, SignatureDef, graph_from_def, limits};

/// The file in which a saver notes its latest checkpoint.
const STATE: &str = "checkpoint";

/// The prefix of the latest checkpoint beside `file`. The saver may have noted the path that it
/// had on another machine, so only the last part counts.
fn latest(file: &Path) -> Option<PathBuf> {
    let state = file::start_of(&file.with_file_name(STATE)).ok()?;
    let mut lines = state.split(|&byte| byte == b'\n').flat_map(str::from_utf8);
    let noted = lines.find_map(|line| line.strip_prefix("model_checkpoint_path:"))?;
    Some(file.with_file_name(noted.trim().trim_matches('"').rsplit(['/', '\\']).next()?))
}

/// The graph of the checkpoint that `path` names by its prefix, its index or the state file.
pub(crate) fn graph_file(path: &Path) -> Option<PathBuf> {
    let prefix = match path {
        _ if path.ends_with(STATE) => latest(path)?,
        _ if has_extension(path, "index") => path.with_extension(""),
        _ => Some(path.to_owned()).filter(|path| !path.exists())?,
    };
    Some(prefix.with_added_extension("meta")).filter(|graph| graph.is_file())
}

/// Whether it is a graph, and not one that the state file passes over for a later one.
pub(crate) fn is_current(path: &Path) -> bool {
    let latest = || graph_file(&path.with_file_name(STATE));
    has_extension(path, "meta") && latest().is_none_or(|latest| latest == path)
}

pub(crate) fn parse(content: Bytes, path: &Path, folder: ModelFolder) -> Result<ModelFile> {
    limits::check_encoded_meta_graph(content.clone())?;
    let mut meta: MetaGraphDef = decode(content.clone()).map_err(damaged)?;
    let graph_def = meta.graph_def.take().ok_or_else(|| damaged(err!("it has no graph")))?;
    let (graph, library) = graph_from_def(graph_def)?;
    let (mut setup, mut size_on_disk) = (Vec::new(), content.len() as u64);
    let mut own_files = None;
    if let Some(saver) = meta.saver_def.as_ref().filter(|saver| !saver.restore_op_name.is_empty()) {
        // A graph is often written once, and serves all later checkpoints.
        let own = path.with_extension("");
        let has_index = |prefix: &PathBuf| prefix.with_added_extension("index").exists();
        let prefix = Some(own.clone()).filter(has_index).or_else(|| latest(path).filter(has_index));
        let is_oldest = prefix.is_none() && own.is_file();
        ensure!(
            !is_oldest,
            Unimplemented,
            "checkpoints from before TensorFlow 0.12 are not supported"
        );
        let prefix = prefix.unwrap_or(own);
        file::open(prefix.with_added_extension("index"))
            .map_err(|e| e.within("cannot restore the variables"))?;
        size_on_disk += fs::metadata(prefix.with_added_extension("data-00000-of-00001"))
            .map_or(0, |it| it.len());
        let feeds = vec![(tensor(&graph, &saver.filename_tensor_name)?, path_value(&prefix))];
        setup.push(SetupRun { feeds, targets: vec![tensor(&graph, &saver.restore_op_name)?.node] });
        own_files = Some(folder.with_checkpoint_alone(prefix));
    }
    let targets = initializers(&meta, &graph)?;
    setup.extend((!targets.is_empty()).then_some(SetupRun { feeds: Vec::new(), targets }));
    let declared = signatures(&meta, &graph)?;
    let forward = forward_signature(&graph, &library);
    let model = ModelFile::new(Format::Checkpoint, graph, library, forward);
    let signatures = if declared.is_empty() { model.signatures } else { declared };
    Ok(ModelFile {
        signatures,
        setup,
        size_on_disk,
        meta_graph: Some(content),
        folder: own_files,
        ..model
    })
}

/// Such a graph holds training and saving too, and seldom says what its outputs are. These are the
/// last nodes that follow from a placeholder without any gradient, summary or assignment.
fn forward_signature(graph: &Graph, library: &Library) -> SignatureDef {
    let nodes = graph.nodes();
    let [mut is_forward, mut is_training, mut is_read] = [(); 3].map(|()| vec![false; nodes.len()]);
    for (id, node) in nodes.iter().enumerate() {
        let reads = |marks: &[bool]| node.inputs.iter().any(|input| marks[input.node]);
        let is_scope =
            |part: &str| part.starts_with("gradients") || part.starts_with("AssignMovingAvg");
        is_training[id] = reads(&is_training)
            || node.name.split('/').any(is_scope)
            || ["Assign", "Apply", "Assert", "Summary"].iter().any(|word| node.op.contains(word));
        is_forward[id] = !is_training[id] && (is_placeholder(node) || reads(&is_forward));
    }
    for (node, _) in nodes.iter().zip(&is_forward).filter(|(_, is_forward)| **is_forward) {
        let sources =
            node.inputs.iter().map(|input| input.node).chain(node.control.iter().copied());
        sources.for_each(|source| is_read[source] = true);
    }
    let mut facts = Facts::default();
    facts.extend(graph, library, None);
    let endpoint = |id: NodeId| endpoints_of(id, &nodes[id], &facts).into_iter().next();
    // Branches and loops leave such nodes behind.
    let is_stray = |id: NodeId| {
        matches!(&*nodes[id].op, "Exit" | "Switch" | "Shape" | "Enter")
            || nodes[id].name.contains("/switch_")
    };
    let is_last = |&id: &NodeId| {
        is_forward[id] && !is_read[id] && !is_placeholder(&nodes[id]) && !is_stray(id)
    };
    let outputs = Vec::from_iter((0..nodes.len()).filter(is_last).filter_map(endpoint));
    let needed =
        needed_nodes(graph, &Vec::from_iter(outputs.iter().map(|it| it.tensor)), &[], |_| false);
    let inputs = needed.into_iter().filter(|&id| is_placeholder(&nodes[id])).filter_map(endpoint);
    SignatureDef::new(inputs.collect(), outputs)
}
