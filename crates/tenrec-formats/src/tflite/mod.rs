//! TensorFlow Lite models, translated into graphs of TensorFlow's ops.
//!
//! `schema` and `tensor` read and check the file. `translator`, `scope` and `operation` walk the
//! model, a subgraph and an operator, and `ops` says what each operator means.

mod flexbuffer;
mod metadata;
mod operation;
mod ops;
mod quantized;
mod schema;
mod scope;
mod sparse;
mod tensor;
mod translator;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::Path;

use rustc_hash::{FxHashMap, FxHashSet};
pub use schema::Signature;
use tenrec_core::{Bytes, Code, Error, HostBuffer, Result, Value, ensure, err};
use tenrec_graph::{NodeId, Output};
use tenrec_proto::flatbuffer::FlatBuffer;
pub use tensor::{Granularity, Quantization, Tensor, decode_strings, encode_strings};

use self::schema::Model;
use self::translator::Translator;
use crate::file::{self, damaged, has_extension};
use crate::{Annotation, DEFAULT_SIGNATURE, Endpoint, Format, ModelFile, SetupRun, SignatureDef};
use tenrec_graph::formula::Builder;

/// A model, with what TensorFlow Lite's own API shows of it.
pub struct LiteModel {
    pub file: ModelFile,
    /// The first subgraph and those of the signatures, by their indices.
    pub entries: BTreeMap<usize, Entry>,
    pub signatures: Vec<Signature>,
    /// The node that clears the state of the recurrent layers.
    pub reset: Option<NodeId>,
    /// The ops that Tenrec lacks.
    pub missing: BTreeSet<String>,
}

/// A subgraph that a program can call.
pub struct Entry {
    pub tensors: Vec<Tensor>,
    /// The index of each input, and what to feed.
    pub inputs: Vec<(usize, Output)>,
    /// The index of each output, and what to fetch.
    pub outputs: Vec<(usize, Output)>,
    /// The node after which its effects have taken place.
    pub done: NodeId,
}

/// One use of a custom op.
pub struct CustomOp<'a> {
    pub name: &'a str,
    pub version: i32,
    pub options: &'a [u8],
    /// `None` for one that is left out. The callback gets only the others.
    pub inputs: Vec<Option<&'a Tensor>>,
    pub outputs: Vec<&'a Tensor>,
}

/// Gives the handle of a `Callback` for each custom op that the program has its own code for.
pub type CustomOps<'a> = &'a dyn Fn(CustomOp<'_>) -> Result<Option<Value>>;

pub fn has_identifier(start: &[u8]) -> bool {
    start.get(4..8) == Some(b"TFL3")
}

/// Whether a file is one, or by its name a damaged one.
pub(crate) fn is_meant(start: &[u8], path: &Path) -> bool {
    has_identifier(start)
        || has_extension(path, "tflite") && crate::foreign::by_content(start).is_none()
}

/// The content of a model's file.
pub fn read_file(path: &Path) -> Result<Bytes> {
    let (file, length) = file::open(path)?;
    read(file, length).map_err(file::about(path))
}

/// A copy of a model that a program holds in memory.
pub fn copy_of(content: &[u8]) -> Result<Bytes> {
    HostBuffer::copy_of(content).map(Bytes::from_owner)
}

/// Reads into a tensor's kind of memory, which is aligned and takes far fewer page faults.
pub(crate) fn read(mut file: impl Read, length: u64) -> Result<Bytes> {
    let mut content = HostBuffer::zeroed(length.try_into().unwrap_or(usize::MAX))?;
    file.read_exact(content.bytes_mut().unwrap_or_default())?;
    Ok(Bytes::from_owner(content))
}

/// Checks all that can be checked without looking at what the operators mean.
pub fn verify(content: &Bytes) -> Result<()> {
    with_model(content, |_| Ok(()))
}

pub fn translate(content: &Bytes, custom_ops: CustomOps<'_>) -> Result<LiteModel> {
    with_model(content, |model| LiteModel::new(model, custom_ops))
}

/// The model with its metadata, and without custom ops of the program's.
pub fn parse(content: &Bytes) -> Result<ModelFile> {
    with_model(content, |model| {
        let LiteModel { mut file, entries, .. } = LiteModel::new(model, &|_| Ok(None))?;
        if let Some((_, bytes)) = model.metadata.iter().find(|(name, _)| name == metadata::NAME) {
            let [inputs, outputs] = metadata::read(bytes).map_err(|e| e.within("its metadata"))?;
            let main = &entries[&0];
            let described = main.inputs.iter().zip(inputs).chain(main.outputs.iter().zip(outputs));
            for ((_, tensor), described) in described {
                let known = file.annotations.entry(*tensor).or_default();
                *known = Annotation { quantization: known.quantization, ..described };
            }
        }
        Ok(ModelFile { size_on_disk: content.len() as u64, ..file })
    })
}

fn with_model<T>(content: &Bytes, work: impl FnOnce(&Model<'_>) -> Result<T>) -> Result<T> {
    ensure!(
        has_identifier(content),
        DataLoss,
        "this is no TensorFlow Lite model: it lacks the mark TFL3"
    );
    let file = FlatBuffer::new(content);
    let explained =
        |error: Error| if error.code() == Code::InvalidArgument { damaged(error) } else { error };
    Model::read(&file, content).and_then(|model| work(&model)).map_err(explained)
}

impl LiteModel {
    fn new(model: &Model<'_>, custom_ops: CustomOps<'_>) -> Result<LiteModel> {
        let (translator, builder) = (Translator::new(model, custom_ops)?, Builder::default());
        let signatures = model.signatures.clone();
        let callable = BTreeSet::from_iter(signatures.iter().map(|it| it.subgraph).chain([0]));
        let entry = |index| Ok((index, translator.entry(&builder, index)?));
        let entries: BTreeMap<_, _> = callable.into_iter().map(entry).collect::<Result<_>>()?;
        let library = translator.library()?;
        let reset = translator.reset(&builder);
        let setup = reset.into_iter().chain(translator.initialize(&builder));
        let setup = setup.map(|node| SetupRun { feeds: Vec::new(), targets: vec![node] }).collect();
        let graph = builder.graph()?;
        crate::limits::check_graph(&graph, &library)?;

        let implied = signatures.is_empty().then(|| entries[&0].implied_signature());
        let def = |it: &Signature| Ok((it.key.clone(), entries[&it.subgraph].signature_def(it)?));
        let file = ModelFile {
            signatures: signatures.iter().chain(&implied).map(def).collect::<Result<_>>()?,
            annotations: entries.values().flat_map(Entry::annotations).collect(),
            setup,
            ..ModelFile::new(Format::TensorFlowLite, graph, library, SignatureDef::default())
        };
        Ok(LiteModel { file, entries, signatures, reset, missing: translator.missing.take() })
    }
}

impl Entry {
    /// Inputs and outputs go by their tensors' names, and a name that is taken gets a number.
    fn implied_signature(&self) -> Signature {
        let named = |side: &[(usize, Output)]| {
            let mut taken = FxHashSet::default();
            let name = |&(index, _): &(usize, Output)| match &self.tensors[index].name {
                name if name.is_empty() => (format!("tensor_{index}"), index),
                name if taken.insert(name) => (name.clone(), index),
                name => (format!("{name}_{index}"), index),
            };
            side.iter().map(name).collect()
        };
        let (inputs, outputs) = (named(&self.inputs), named(&self.outputs));
        Signature { key: DEFAULT_SIGNATURE.into(), subgraph: 0, inputs, outputs }
    }

    fn signature_def(&self, signature: &Signature) -> Result<SignatureDef> {
        let side = |names: &[(String, usize)], ends: &[(usize, Output)]| {
            let ends = FxHashMap::from_iter(ends.iter().copied());
            let endpoint = |(name, index): &(String, usize)| {
                let tensor = *ends.get(index).ok_or_else(|| {
                    err!("'{name}' of signature '{}' is no end of its subgraph", signature.key)
                })?;
                let Tensor { dtype, open_shape, .. } = &self.tensors[*index];
                Ok(Endpoint {
                    name: name.clone(),
                    tensor,
                    dtype: *dtype,
                    shape: open_shape.clone(),
                })
            };
            names.iter().map(endpoint).collect::<Result<Vec<_>>>()
        };
        let inputs = side(&signature.inputs, &self.inputs)?;
        Ok(SignatureDef::new(inputs, side(&signature.outputs, &self.outputs)?))
    }

    fn annotations(&self) -> impl Iterator<Item = (Output, Annotation)> {
        self.inputs.iter().chain(&self.outputs).filter_map(|&(index, tensor)| {
            let (scale, zero_point) = self.tensors[index].quantized()?.uniform()?;
            let quantization = Some((scale, zero_point.try_into().ok()?));
            Some((tensor, Annotation { quantization, ..Annotation::default() }))
        })
    }
}
