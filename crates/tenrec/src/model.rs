//! Models from files.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use tenrec_core::{Result, Stamp, Value, err};
use tenrec_formats::{DEFAULT_SIGNATURE, ModelFile, Trainable};
use tenrec_runtime::Session;

use crate::{Context, Signature, Tensor};

/// A loaded model with its own variables and tables. Cloning shares it, and any number of threads
/// may run it at once.
#[derive(Clone)]
pub struct Model(pub(crate) Arc<Loaded>);

pub(crate) struct Loaded {
    pub context: Context,
    pub session: Session,
    /// Without the graph, which the session has taken.
    pub file: ModelFile,
    /// Weights whose stamp is no later than this are still those of the file.
    pub loaded: Option<Stamp>,
    pub trainable: Trainable,
}

impl Model {
    /// Loads a SavedModel's folder, a frozen `.pb` graph, a `.keras`, `.h5` or `.tflite` file, a
    /// TF1 checkpoint, or a TensorFlow.js model's JSON file.
    /// [`Context::load`] does the same with other settings.
    pub fn load(path: impl AsRef<Path>) -> Result<Model> {
        Context::global()?.load(path)
    }

    pub(crate) fn start(context: &Context, mut file: ModelFile) -> Result<Model> {
        let session = Session::load(context.0.engine().clone(), &mut file)?;
        Ok(Model::of(context, session, file))
    }

    pub(crate) fn of(context: &Context, session: Session, mut file: ModelFile) -> Model {
        let session = session.on(context.0.default_device());
        let is_hosted = session.engine().is_hosted();
        let session = if is_hosted { session.without_downloads() } else { session };
        let (loaded, trainable) =
            (Value::string("").stamped().stamp(), Trainable::of(file.meta_graph.take()));
        Model(Arc::new(Loaded { context: context.clone(), session, file, loaded, trainable }))
    }

    /// Gives each layer the precision that `tenrec tune` chose for it, in place of the context's.
    /// A file that was made for other weights is `FailedPrecondition`.
    pub fn load_tuning(&self, path: impl AsRef<Path>) -> Result<()> {
        self.0.session.load_tuning(path.as_ref())
    }

    /// The names of the ways to call the model.
    pub fn signatures(&self) -> impl Iterator<Item = &str> {
        self.0.file.signatures.keys().map(String::as_str)
    }

    /// The signature called `name`.
    pub fn signature(&self, name: &str) -> Result<Signature> {
        let (name, def) = self.0.file.signatures.get_key_value(name).ok_or_else(|| {
            let known = Vec::from_iter(self.signatures()).join(", ");
            let known = if known.is_empty() { "none" } else { &known };
            err!(NotFound, "the model has no signature '{name}'; it has: {known}")
        })?;
        Ok(Signature::new(self.clone(), name, def))
    }

    /// The only signature, or else the one called `serving_default`.
    pub fn default_signature(&self) -> Result<Signature> {
        match Vec::from_iter(self.signatures().take(2))[..] {
            [only] => self.signature(only),
            _ => self.signature(DEFAULT_SIGNATURE),
        }
    }

    /// Runs the [default signature](Self::default_signature).
    pub fn run<'a>(
        &self,
        inputs: impl IntoIterator<Item = (&'a str, &'a Tensor)>,
    ) -> Result<BTreeMap<String, Tensor>> {
        self.default_signature()?.run(inputs)
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let signatures = Vec::from_iter(self.signatures());
        f.debug_struct("Model").field("signatures", &signatures).finish_non_exhaustive()
    }
}
