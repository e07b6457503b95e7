//! One signature of a whole model.

use std::sync::Arc;

use serde_json::json;
use tenrec_core::{PartialShape, Result, Values, ensure, err};
use tenrec_formats::{DEFAULT_SIGNATURE, Endpoint, ModelFile, SignatureDef};
use tenrec_graph::edit::ports;
use tenrec_runtime::Session;
use tenrec_runtime::eager::{Context, Handle, Handles};

pub struct Model {
    session: Arc<Session>,
    signature: SignatureDef,
}

impl Model {
    pub fn new(mut file: ModelFile, context: &Context) -> Result<Model> {
        let signature = file.signatures.remove(DEFAULT_SIGNATURE).unwrap_or_default();
        let session = Session::load(context.engine().clone(), &mut file)?;
        Ok(Model::of(session, signature, context))
    }

    pub(crate) fn of(session: Session, signature: SignatureDef, context: &Context) -> Model {
        let session = session.on(context.default_device()).without_downloads();
        Model { session: Arc::new(session), signature }
    }

    /// The same graph between other tensors. A name is one of the signature, or `node:index`.
    pub fn part(&self, inputs: &[String], outputs: &[String]) -> Result<Model> {
        let side = |names: &[String], declared: &[Endpoint]| -> Result<Vec<Endpoint>> {
            names.iter().map(|name| self.endpoint(name, declared)).collect()
        };
        let inputs = side(inputs, &self.signature.inputs)?;
        let signature = SignatureDef { inputs, outputs: side(outputs, &self.signature.outputs)? };
        Ok(Model { session: self.session.clone(), signature })
    }

    fn endpoint(&self, name: &str, declared: &[Endpoint]) -> Result<Endpoint> {
        let graph = self.session.graph();
        let tensor = graph.find_output(name);
        let known = declared.iter().find(|endpoint| endpoint.name == name);
        if let Some(known) = known.or_else(|| declared.iter().find(|x| Some(x.tensor) == tensor)) {
            return Ok(Endpoint { name: name.into(), ..known.clone() });
        }
        let missing = || err!(NotFound, "the model has no tensor called '{name}'");
        let tensor = tensor.ok_or_else(missing)?;
        let outputs = ports(graph.node(tensor.node)?, &self.session.library())?.outputs;
        let dtype = outputs.get(tensor.index).ok_or_else(missing)?.dtype;
        Ok(Endpoint { name: name.into(), tensor, dtype, shape: PartialShape::unknown() })
    }

    /// As JSON: `inputs` and `outputs`, each with a `name`, a `dtype` and a `shape`.
    pub fn signature(&self) -> String {
        let describe = |endpoints: &[Endpoint]| {
            Vec::from_iter(endpoints.iter().map(|Endpoint { name, dtype, shape, .. }| {
                json!({ "name": name, "dtype": dtype.name(), "shape": shape.dims() })
            }))
        };
        let SignatureDef { inputs, outputs } = &self.signature;
        json!({ "inputs": describe(inputs), "outputs": describe(outputs) }).to_string()
    }

    /// Inputs and outputs are in the order of the [`signature`](Self::signature).
    pub async fn run(&self, inputs: &[Handle], context: &Context) -> Result<Handles> {
        let (mut values, device) = (Values::new(), context.default_device());
        for (input, Endpoint { name, shape, .. }) in inputs.iter().zip(&self.signature.inputs) {
            let given = &input.shape()?;
            ensure!(shape.admits(given), "input '{name}' must have shape {shape}, but has {given}");
            // With a stamp, which is for graphs that have it as a weight, it would be folded.
            values.push(context.mirror(input, device).await?.unstamped());
        }
        let [feeds, fetches] = [&self.signature.inputs, &self.signature.outputs]
            .map(|endpoints| Vec::from_iter(endpoints.iter().map(|endpoint| endpoint.tensor)));
        let results = self.session.run(&feeds, values, &fetches, &[]).get().await?;
        Ok(results.into_iter().map(|result| context.adopt(result.unstamped(), device)).collect())
    }
}
