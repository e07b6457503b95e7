//! One signature of a whole model.

use serde_json::json;
use tenrec_core::{Result, Values, ensure};
use tenrec_formats::{DEFAULT_SIGNATURE, Endpoint, ModelFile, SignatureDef};
use tenrec_runtime::Session;
use tenrec_runtime::eager::{Context, Handle, Handles};

pub struct Model {
    session: Session,
    signature: SignatureDef,
}

impl Model {
    pub fn new(mut file: ModelFile, context: &Context) -> Result<Model> {
        let signature = file.signatures.remove(DEFAULT_SIGNATURE).unwrap_or_default();
        let session = Session::load(context.engine().clone(), &mut file)?;
        Ok(Model { session: session.on(context.default_device()).without_downloads(), signature })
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
            values.push(context.mirror(input, device).await?);
        }
        let [feeds, fetches] = [&self.signature.inputs, &self.signature.outputs]
            .map(|endpoints| Vec::from_iter(endpoints.iter().map(|endpoint| endpoint.tensor)));
        let results = self.session.run(&feeds, values, &fetches, &[]).get().await?;
        Ok(results.into_iter().map(|result| context.adopt(result.unstamped(), device)).collect())
    }
}
