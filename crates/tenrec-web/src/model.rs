//! Whole TensorFlow.js models.

use std::cell::RefCell;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;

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

    pub fn traced(runtime: &Runtime, trace: &str) -> Result<Model, JsError> {
        Ok(Model(Rc::new(tenrec_js::Model::traced(trace, &runtime.handles, &runtime.context)?)))
    }

    pub fn part(&self, inputs: Vec<String>, outputs: Vec<String>) -> Result<Model, JsError> {
        Ok(Model(Rc::new(self.0.part(&inputs, &outputs)?)))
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

    /// Like [`run`](Self::run), but it gives nothing instead of waiting.
    #[wasm_bindgen(js_name = runNow)]
    pub fn run_now(
        &self,
        runtime: &Runtime,
        inputs: &[u32],
        is_hurried: bool,
    ) -> Result<Option<Vec<u32>>, JsError> {
        let inputs = runtime.handles.decode(inputs)?;
        let run = pin!(self.0.run(&inputs, &runtime.context));
        let outcome = if is_hurried { runtime.hurry(run) } else { runtime.tasks.attempt(run) };
        let Poll::Ready(outputs) = outcome? else { return Ok(None) };
        Ok(Some(runtime.handles.encode(outputs)?))
    }
}
