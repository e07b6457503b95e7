//! A model as its files describe it, whatever their format.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use rustc_hash::FxHashMap;
use tenrec_core::{Bytes, DType, PartialShape, Value};
use tenrec_graph::edit::{Facts, read_nodes};
use tenrec_graph::{Graph, Library, Node, NodeId, Output};

use crate::{Annotation, ModelFolder};

/// The signature that is meant when none is named.
pub const DEFAULT_SIGNATURE: &str = "serving_default";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    SavedModel,
    Keras,
    LayersModel,
    Checkpoint,
    GraphDef,
    TensorFlowJs,
    TensorFlowLite,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Format::SavedModel => "SavedModel",
            Format::Keras => "Keras model",
            Format::LayersModel => "TensorFlow.js layers model",
            Format::Checkpoint => "TF1 checkpoint",
            Format::GraphDef => "frozen GraphDef",
            Format::TensorFlowJs => "TensorFlow.js graph model",
            Format::TensorFlowLite => "TensorFlow Lite model",
        })
    }
}

#[derive(Clone, Debug)]
pub struct ModelFile {
    pub format: Format,
    /// The file that holds the graph.
    pub path: PathBuf,
    pub graph: Graph,
    pub library: Library,
    pub tags: Vec<String>,
    pub signatures: BTreeMap<String, SignatureDef>,
    /// For the tensors of some signatures' inputs and outputs.
    pub annotations: FxHashMap<Output, Annotation>,
    /// What must run, in order, before any signature does.
    pub setup: Vec<SetupRun>,
    /// The serialized `MetaGraphDef` of a SavedModel.
    pub meta_graph: Option<Bytes>,
    pub size_on_disk: u64,
    /// The files that its ops may read. Only a SavedModel has a folder to itself.
    pub folder: Option<ModelFolder>,
}

/// One way to call a model. Both lists are sorted by name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SignatureDef {
    pub inputs: Vec<Endpoint>,
    pub outputs: Vec<Endpoint>,
}

/// An input or output of a signature.
#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    pub name: String,
    pub tensor: Output,
    pub dtype: DType,
    pub shape: PartialShape,
}

/// One run of the graph that restores variables or fills tables.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SetupRun {
    pub feeds: Vec<(Output, Value)>,
    pub targets: Vec<NodeId>,
}

impl ModelFile {
    /// A model with one signature and nothing to set up.
    pub(crate) fn new(format: Format, graph: Graph, library: Library, only: SignatureDef) -> Self {
        ModelFile {
            format,
            path: PathBuf::new(),
            graph,
            library,
            tags: Vec::new(),
            signatures: [(DEFAULT_SIGNATURE.into(), only)].into(),
            annotations: FxHashMap::default(),
            setup: Vec::new(),
            meta_graph: None,
            size_on_disk: 0,
            folder: None,
        }
    }
}

impl SignatureDef {
    pub(crate) fn new(mut inputs: Vec<Endpoint>, mut outputs: Vec<Endpoint>) -> SignatureDef {
        inputs.sort_by(|a, b| a.name.cmp(&b.name));
        outputs.sort_by(|a, b| a.name.cmp(&b.name));
        SignatureDef { inputs, outputs }
    }

    /// The signature of a graph that declares none: from its placeholders to the nodes that no
    /// other node reads. Stray placeholders and constants, which freezing leaves, are neither.
    pub(crate) fn implied_by(graph: &Graph, library: &Library) -> SignatureDef {
        let (is_read, mut facts) = (read_nodes(graph), Facts::default());
        facts.extend(graph, library, None);
        let endpoints = |wanted: &dyn Fn(NodeId, &Node) -> bool| -> Vec<Endpoint> {
            let nodes = graph.nodes().iter().enumerate().filter(|&(id, node)| wanted(id, node));
            nodes.flat_map(|(id, node)| endpoints_of(id, node, &facts)).collect()
        };
        let is_source = |node: &Node| is_placeholder(node) || node.op == "Const";
        let outputs = endpoints(&|id, node| !is_read[id] && !is_source(node));
        if outputs.is_empty() {
            let inputs = endpoints(&|_, node| is_placeholder(node));
            return SignatureDef::new(inputs, endpoints(&|id, _| !is_read[id]));
        }
        SignatureDef::new(endpoints(&|id, node| is_read[id] && is_placeholder(node)), outputs)
    }
}

pub(crate) fn is_placeholder(node: &Node) -> bool {
    matches!(&*node.op, "Placeholder" | "PlaceholderV2")
}

pub(crate) fn endpoints_of(id: NodeId, node: &Node, facts: &Facts) -> Vec<Endpoint> {
    let endpoint = |index, dtype, shape| {
        let name = if index == 0 { node.name.clone() } else { format!("{}:{index}", node.name) };
        Endpoint { name, tensor: Output { node: id, index }, dtype, shape }
    };
    match facts.outputs(id) {
        Ok(outputs) => {
            let outputs = outputs.iter().enumerate();
            outputs
                .map(|(index, fact)| endpoint(index, fact.port.dtype, fact.shape.clone()))
                .collect()
        }
        // The node cannot run. It stays an output, so that running the signature says why.
        Err(_) => {
            let dtype = node.attrs.dtype("T").unwrap_or(DType::F32);
            vec![endpoint(0, dtype, PartialShape::unknown())]
        }
    }
}
