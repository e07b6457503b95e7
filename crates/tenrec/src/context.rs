//! Where ops run.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use tenrec_core::{Precision, Result, Value};
use tenrec_runtime::eager::{self, ContextOptions};
use tenrec_runtime::{Engine, FileAccess, Options};

use crate::{Model, Tensor};

/// Devices, settings and cached plans. Cloning shares them, and any number of threads may use one.
///
/// Most programs need none of their own: tensors and models use [`Context::global`] unless they
/// are given another.
#[derive(Clone)]
pub struct Context(pub(crate) eager::Context);

/// The settings of a [`Context`] that is being made.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ContextBuilder {
    threads: Option<usize>,
    device: String,
    is_async: bool,
    is_strict: bool,
    precision: Option<Precision>,
    open_folder: Option<PathBuf>,
    #[cfg(feature = "gpu")]
    pub(crate) gpus: tenrec_runtime::device::GpuOptions,
}

impl ContextBuilder {
    /// The most threads that one op uses. The default is `TENREC_THREADS`, or else one per core.
    /// All contexts of a process share one pool.
    pub fn threads(self, threads: usize) -> ContextBuilder {
        ContextBuilder { threads: Some(threads), ..self }
    }

    /// Where ops and models run: `CPU:0`, `GPU:n`, `gpu` for the best one, an API such as `opencl`,
    /// or part of a device's name. The default is `TENREC_DEVICE`, or else what
    /// `tenrec devices --set-default` saved, or else `CPU:0`.
    pub fn device(self, name: &str) -> ContextBuilder {
        ContextBuilder { device: name.into(), ..self }
    }

    /// Makes it an error, `Unimplemented`, when a device cannot run an op. Otherwise the CPU does.
    pub fn strict_device(self, is_strict: bool) -> ContextBuilder {
        ContextBuilder { is_strict, ..self }
    }

    /// Lets models multiply in fewer bits where that is faster. The default is `TENREC_PRECISION`,
    /// or else float32. Single ops and training stay exact.
    pub fn precision(self, precision: Precision) -> ContextBuilder {
        ContextBuilder { precision: Some(precision), ..self }
    }

    /// Lets a large op return before it has finished. Its error then appears when its result is
    /// read, and later ops are refused until [`Context::wait`] has reported it.
    pub fn asynchronous(self, is_async: bool) -> ContextBuilder {
        ContextBuilder { is_async, ..self }
    }

    /// Lets the ops of loaded models read and write files below `folder`, at which their relative
    /// paths then start. Otherwise they can write nothing, and read only a SavedModel's own folder.
    /// An [`Op`](crate::Op) that the program runs itself can use any file.
    pub fn allow_files(self, folder: impl Into<PathBuf>) -> ContextBuilder {
        ContextBuilder { open_folder: Some(folder.into()), ..self }
    }

    /// Makes the context.
    pub fn build(self) -> Result<Context> {
        let (threads, strict_device) = (self.threads, self.is_strict);
        let model_files =
            self.open_folder.as_deref().map_or(Ok(FileAccess::NOTHING), FileAccess::below)?;
        let precision = self.precision.map_or_else(Precision::from_env, Ok)?;
        let options =
            Options { threads, precision, strict_device, model_files, ..Options::default() };
        let device = Some(self.device).filter(|device| !device.is_empty());
        #[cfg(feature = "gpu")]
        let options =
            options.with_gpus(tenrec_runtime::device::GpuOptions { device, ..self.gpus })?;
        #[cfg(not(feature = "gpu"))]
        let options = Options {
            default_device: eager::DeviceSpec::parse(&device.unwrap_or_default())?,
            ..options
        };
        let eager = ContextOptions { is_async: self.is_async, ..ContextOptions::default() };
        eager::Context::new(Engine::new(options), &eager).map(Context)
    }
}

impl Context {
    /// Starts to make a context with settings of its own.
    pub fn builder() -> ContextBuilder {
        ContextBuilder::default()
    }

    /// The process's context, with default settings.
    pub fn global() -> Result<&'static Context> {
        static GLOBAL: LazyLock<Result<Context>> = LazyLock::new(|| Context::builder().build());
        GLOBAL.as_ref().map_err(Clone::clone)
    }

    pub(crate) fn or_global(context: Option<&Context>) -> Result<&Context> {
        match context {
            Some(context) => Ok(context),
            None => Context::global(),
        }
    }

    /// A tensor for a value that was computed on the default device.
    pub(crate) fn adopt(&self, value: Value) -> Tensor {
        Tensor { handle: self.0.adopt(value, self.0.default_device()), context: Some(self.clone()) }
    }

    /// The full names of the devices. The first call may load GPU drivers.
    pub fn devices(&self) -> Vec<String> {
        self.0.devices().map(|name| name.as_str().into()).collect()
    }

    /// Like [`Model::load`], in this context.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<Model> {
        Model::start(self, tenrec_formats::load(path, None)?)
    }

    /// Loads the graph of a SavedModel that has exactly these tags.
    pub fn load_tagged(&self, path: impl AsRef<Path>, tags: &[&str]) -> Result<Model> {
        Model::start(self, tenrec_formats::load(path, Some(tags))?)
    }

    /// Waits for all asynchronous ops, and returns the error of the first that failed.
    pub fn wait(&self) -> Result<()> {
        self.0.wait()
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("devices", &self.devices()).finish_non_exhaustive()
    }
}
