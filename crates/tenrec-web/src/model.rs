//! Whole TensorFlow.js models.

use std::cell::RefCell;
use std::rc::Rc;

use tenrec_core::{Bytes, err};
use tenrec_formats::tfjs;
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
pub struct Model(Rc<tenrec_js::Model>);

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
        Ok(Model(Rc::new(tenrec_js::Model::new(file, &runtime.context)?)))
    }

    /// From what `tenrec-web-import` has made of another format.
    pub fn translated(runtime: &Runtime, encoded: Vec<u8>) -> Result<Model, JsError> {
        let file = tfjs::decode_translated(encoded.into())?;
        Ok(Model(Rc::new(tenrec_js::Model::new(file, &runtime.context)?)))
    }

    pub fn signature(&self) -> String {
        self.0.signature()
    }

    pub fn run(&self, runtime: &Runtime, inputs: &[u32], to: Resolvers) -> Result<(), JsError> {
        let (model, handles) = (self.0.clone(), runtime.handles.clone());
        let (inputs, context) = (handles.decode(inputs)?, runtime.context.clone());
        let run = async move { handles.encode(model.run(&inputs, &context).await?) };
        from_event_loop(|| runtime.tasks.promise(to, run));
        Ok(())
    }
}
