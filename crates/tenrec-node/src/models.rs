//! Loading and running whole models.

use std::collections::BTreeMap;

use napi::bindgen_prelude::{AsyncTask, External, ExternalRef};
use serde_json::{Map, Value as Json, json};
use tenrec_core::{Bytes, Result, ensure, err};
use tenrec_formats::{ModelFile, load_content, refuse_lfs_pointer};
use tenrec_js::Model;
use tenrec_proto::{self as proto, MetaInfoDef, SavedModel, TensorInfo, decode};

use crate::Addon;
use crate::background::{Held, Job, spawn};

/// A `MetaGraphDef` without its graph, which is slow to decode.
#[derive(prost::Message)]
struct Interface {
    #[prost(message, optional, tag = "1")]
    meta_info_def: Option<MetaInfoDef>,
    #[prost(btree_map = "string, message", tag = "5")]
    signature_def: BTreeMap<String, proto::SignatureDef>,
}

fn describe_tensors(infos: BTreeMap<String, TensorInfo>) -> Json {
    let described = infos.into_iter().map(|(key, TensorInfo { name, dtype, tensor_shape, .. })| {
        let shape = Vec::from_iter(tensor_shape.unwrap_or_default().dim.iter().map(|dim| dim.size));
        (key, json!({ "name": name, "dtype": dtype, "shape": shape }))
    });
    Map::from_iter(described).into()
}

fn describe_graph(encoded: Bytes) -> Result<Json> {
    let Interface { meta_info_def, signature_def } = decode(encoded)?;
    let signatures = Map::from_iter(signature_def.into_iter().map(|(key, def)| {
        let [inputs, outputs] = [def.inputs, def.outputs].map(describe_tensors);
        (key, json!({ "inputs": inputs, "outputs": outputs }))
    }));
    Ok(json!({ "tags": meta_info_def.unwrap_or_default().tags, "signatures": signatures }))
}

impl Addon {
    /// As JSON: the tags and signatures of each graph in a `saved_model.pb`.
    pub fn describe_saved_model(&self, content: &[u8]) -> Result<String> {
        refuse_lfs_pointer(content)?;
        let SavedModel { meta_graphs, .. } = decode(Bytes::copy_from_slice(content))?;
        ensure!(!meta_graphs.is_empty(), DataLoss, "the file is truncated: it has no graph");
        Ok(meta_graphs.into_iter().map(describe_graph).collect::<Result<Json>>()?.to_string())
    }

    /// A promise of a model without a signature. As in TensorFlow, its parts take any shapes.
    pub fn load_saved_model(&self, folder: String, tags: Vec<String>) -> Result<AsyncTask<Job>> {
        let context = self.context.clone();
        Ok(spawn(move || {
            let tags = Vec::from_iter(tags.iter().map(String::as_str));
            let file = tenrec_formats::load(folder, Some(&tags))?;
            Model::new(ModelFile { signatures: BTreeMap::new(), ..file }, &context)
        }))
    }

    pub fn part(
        &self,
        model: ExternalRef<Held>,
        inputs: Vec<String>,
        outputs: Vec<String>,
    ) -> Result<External<Held>> {
        model.get::<Model>()?.part(&inputs, &outputs).map(Held::new)
    }

    pub fn traced(&self, trace: String) -> Result<External<Held>> {
        Model::traced(&trace, &self.tensors, &self.context).map(Held::new)
    }

    /// A model from a `.tflite` file, or from a `model.json` and its weight files.
    pub fn open_model(
        &self,
        content: &[u8],
        names: Vec<String>,
        files: Vec<&[u8]>,
    ) -> Result<External<Held>> {
        let files = BTreeMap::from_iter(names.into_iter().zip(files));
        let read = |name: &str| {
            let file = files.get(name).ok_or_else(|| err!(NotFound, "there is no file {name}"))?;
            Ok(Bytes::copy_from_slice(file))
        };
        let file = load_content(&Bytes::copy_from_slice(content), &read)?;
        Model::new(file, &self.context).map(Held::new)
    }

    pub fn signature(&self, model: ExternalRef<Held>) -> Result<String> {
        Ok(model.get::<Model>()?.signature())
    }

    pub fn run_model(&self, model: ExternalRef<Held>, inputs: Vec<u32>) -> Result<Vec<u32>> {
        let (model, inputs) = (model.get::<Model>()?, self.tensors.decode(&inputs)?);
        self.tensors.encode(pollster::block_on(model.run(&inputs, &self.context))?)
    }

    pub fn run_model_async(
        &self,
        model: ExternalRef<Held>,
        inputs: Vec<u32>,
    ) -> Result<AsyncTask<Job>> {
        let (model, inputs) = (model.get::<Model>()?, self.tensors.decode(&inputs)?);
        let context = self.context.clone();
        Ok(spawn(move || pollster::block_on(model.run(&inputs, &context))))
    }
}
