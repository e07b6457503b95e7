//! The arguments that say which model to use, and where to run it.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Args;
use tenrec::{Context, ContextBuilder, Model, Precision, Result, Signature, internal};

use crate::note;

#[derive(Args)]
pub struct ModelArguments {
    /// A SavedModel, a frozen .pb or .pbtxt graph, a .keras, .h5 or .tflite file, a TF1 checkpoint,
    /// a TensorFlow.js model, or a folder that holds one
    pub model: PathBuf,
    /// The signature to use [default: the only one, or serving_default]
    #[arg(long, short, value_name = "NAME")]
    pub signature: Option<String>,
    /// The tags of the graph in a SavedModel that has several [default: serve]
    #[arg(long, value_name = "TAG,..", value_delimiter = ',')]
    tags: Vec<String>,
    /// A file from `tenrec tune`, which gives each layer its precision
    #[arg(long, value_name = "FILE")]
    tuning: Option<PathBuf>,
}

#[derive(Args)]
pub struct DeviceArguments {
    /// Where to run: CPU:0, GPU:n, gpu (the best), an API, or part of a name from `tenrec devices`
    /// [default: TENREC_DEVICE, the saved device, or CPU:0]
    #[arg(long, value_name = "DEVICE")]
    device: Option<String>,
    /// Fail where the device cannot run an op, instead of running it on the CPU
    #[arg(long)]
    strict_device: bool,
    /// The most threads to use [default: TENREC_THREADS, or one per core]
    #[arg(long, value_name = "N")]
    pub threads: Option<NonZeroUsize>,
}

/// The settings of a context that runs a model.
#[derive(Args)]
pub struct ContextArguments {
    #[command(flatten)]
    device: DeviceArguments,
    /// What matmuls and convolutions may round to, where that is faster: float32, bfloat16 or int8
    /// [default: TENREC_PRECISION, or float32]
    #[arg(long, value_name = "PRECISION")]
    pub precision: Option<Precision>,
    /// Let the model's ops read and write files below this folder. Without it they can only read a
    /// SavedModel's own
    #[arg(long, value_name = "FOLDER")]
    allow_files: Option<PathBuf>,
}

impl ContextArguments {
    pub fn settings(&self) -> ContextBuilder {
        let builder =
            self.precision.into_iter().fold(self.device.settings(), ContextBuilder::precision);
        self.allow_files.iter().fold(builder, ContextBuilder::allow_files)
    }

    pub fn context(&self) -> Result<Context> {
        self.settings().build()
    }
}

impl DeviceArguments {
    pub fn settings(&self) -> ContextBuilder {
        let builder = Context::builder().device(self.device.as_deref().unwrap_or_default());
        let builder = builder.strict_device(self.strict_device);
        #[cfg(feature = "gpu")]
        let builder = crate::gpu::with_progress(builder);
        self.threads.into_iter().fold(builder, |builder, n| builder.threads(n.get()))
    }
}

impl ModelArguments {
    pub fn tags(&self) -> Option<Vec<&str>> {
        (!self.tags.is_empty()).then(|| self.tags.iter().map(String::as_str).collect())
    }

    /// Loads the model, and picks the signature.
    pub fn load(&self, context: &Context) -> Result<Signature> {
        let model = match self.tags() {
            Some(tags) => context.load_tagged(&self.model, &tags)?,
            None => context.load(&self.model)?,
        };
        self.tuning.iter().try_for_each(|path| model.load_tuning(path))?;
        self.note_choice(&model);
        self.pick(&model)
    }

    /// Says which version or snapshot was taken.
    pub fn note_choice(&self, model: &Model) {
        let file = &internal::file(model).path;
        if file.ancestors().take(2).all(|path| path != self.model) {
            note(format!("using {}", file.display()));
        }
    }

    pub fn pick(&self, model: &Model) -> Result<Signature> {
        self.signature
            .as_ref()
            .map_or_else(|| model.default_signature(), |name| model.signature(name))
    }
}
