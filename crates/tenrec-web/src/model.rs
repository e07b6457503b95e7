//! Whole TensorFlow.js models.

use std::cell::RefCell;
use std::rc::Rc;

use serde_json::json;
use tenrec_core::{Bytes, Result, Values, ensure, err};
use tenrec_formats::{DEFAULT_SIGNATURE, Endpoint, ModelFile, SignatureDef, tfjs};
use tenrec_runtime::Session;
use tenrec_runtime::eager::{Context, Handle, Handles};
use wasm_bindgen::prelude::*;

use crate::gpu::from_event_loop;
use crate::runtime::Runtime;
use crate::tasks::Resolvers;

/// The weight files that JavaScript has fetched, by the names that the model has for them.
#[wasm_bindgen]
#[derive(Default)]
pub struct Files(RefCell<Vec<(String, Bytes)>>);

#[wasm_bindgen]
impl Files {
    #[wasm_bindgen(constructor)]
    pub fn new() -> Files {
        Files::default()
    }

    pub fn add(&self, name: String, content: Vec<u8>) {
        self.0.borrow_mut().push((name, content.into()));
    }
}

#[wasm_bindgen]
pub struct Model(Rc<Loaded>);

struct Loaded {
    session: Session,
    signature: SignatureDef,
}

#[wasm_bindgen]
impl Model {
    #[wasm_bindgen(constructor)]
    pub fn new(runtime: &Runtime, json: &[u8], files: &Files) -> Result<Model, JsError> {
        let files = files.0.take();
        let file = tfjs::parse_graph_model(json, &|name| {
            let found = files.iter().find(|(other, _)| other == name);
            Ok(found.ok_or_else(|| err!(NotFound, "there is no file {name}"))?.1.clone())
        })?;
        drop(files);
        Ok(Model(Rc::new(Loaded::new(file, &runtime.context)?)))
    }

    /// From what `tenrec-web-import` has made of another format.
    pub fn translated(runtime: &Runtime, encoded: Vec<u8>) -> Result<Model, JsError> {
        let file = tfjs::decode_translated(encoded.into())?;
        Ok(Model(Rc::new(Loaded::new(file, &runtime.context)?)))
    }

    /// As JSON: `inputs` and `outputs`, each with a `name`, a `dtype` and a `shape`.
    pub fn signature(&self) -> String {
        let describe = |endpoints: &[Endpoint]| {
            Vec::from_iter(endpoints.iter().map(|Endpoint { name, dtype, shape, .. }| {
                json!({ "name": name, "dtype": dtype.name(), "shape": shape.dims() })
            }))
        };
        let SignatureDef { inputs, outputs } = &self.0.signature;
        json!({ "inputs": describe(inputs), "outputs": describe(outputs) }).to_string()
    }

    /// Inputs and outputs are in the order of the [`signature`](Self::signature).
    pub fn run(&self, runtime: &Runtime, inputs: &[u32], to: Resolvers) -> Result<(), JsError> {
        let (model, handles) = (self.0.clone(), runtime.handles.clone());
        let (inputs, context) = (handles.decode(inputs)?, runtime.context.clone());
        let run = async move { handles.encode(model.run(&inputs, &context).await?) };
        from_event_loop(|| runtime.tasks.promise(to, run));
        Ok(())
    }
}

impl Loaded {
    fn new(mut file: ModelFile, context: &Context) -> Result<Loaded> {
        let signature = file.signatures.remove(DEFAULT_SIGNATURE).unwrap_or_default();
        let session = Session::load(context.engine().clone(), &mut file)?;
        Ok(Loaded { session: session.on(context.default_device()).without_downloads(), signature })
    }

    async fn run(&self, inputs: &[Handle], context: &Context) -> Result<Handles> {
        let (mut values, device) = (Values::new(), context.default_device());
        for (input, Endpoint { name, shape, .. }) in inputs.iter().zip(&self.signature.inputs) {
            let given = &input.shape()?;
            ensure!(shape.admits(given), "input '{name}' must have shape {shape}, but has {given}");
            values.push(context.mirror(input, device).await?);
        }
        let [feeds, fetches] = [&self.signature.inputs, &self.signature.outputs]
            .map(|endpoints| Vec::from_iter(endpoints.iter().map(|endpoint| endpoint.tensor)));
        let results = self.session.run(&feeds, values, &fetches, &[]).get().await?;
        Ok(results.into_iter().map(|result| context.adopt(result.unstamped(), device)).collect())
    }
}
