//! Loading a model, and the devices that it may run on.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use tenrec::{Context, ContextBuilder, internal};
use tenrec_core::{Result, err};

use crate::fork::Placement;
use crate::observer::{self, Attachment, Forwarder};
use crate::signature::Signature;
use crate::work::{detached, exception, timed};

/// The full names of the devices. The first call loads the GPU drivers.
#[pyfunction]
pub fn devices(py: Python<'_>) -> PyResult<Vec<String>> {
    let names = detached(py, || Ok(Context::builder().device("CPU:0").build()?.devices()))?;
    // Listing a GPU is enough to start its driver's threads.
    names.iter().for_each(|name| _ = Placement::on(name));
    Ok(names)
}

pub fn thread_count(threads: Option<isize>) -> Result<Option<NonZeroUsize>> {
    let count = |given: isize| {
        let count = usize::try_from(given).ok().and_then(NonZeroUsize::new);
        count.ok_or_else(|| err!("there must be at least 1 thread, not {given}"))
    };
    threads.map(count).transpose()
}

pub fn settings(device: Option<&str>, threads: Option<NonZeroUsize>) -> ContextBuilder {
    let settings = Context::builder().device(device.unwrap_or_default());
    threads.into_iter().map(usize::from).fold(settings, ContextBuilder::threads)
}

/// The arguments of `tenrec.load`.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Options {
    device: Option<String>,
    precision: Option<String>,
    threads: Option<isize>,
    tags: Option<Vec<String>>,
    tuning: Option<PathBuf>,
    allow_files: Option<PathBuf>,
    timeout: Option<f64>,
}

/// The base of `tenrec.Model`. A call runs no Python.
#[pyclass(frozen, subclass, module = "tenrec._native")]
pub struct Model {
    model: tenrec::Model,
    context: Context,
    signatures: Py<PyDict>,
    /// Or else why there is none.
    default: Result<Py<Signature>>,
}

impl Model {
    fn default(&self) -> PyResult<&Signature> {
        self.default.as_ref().map(Py::get).map_err(|error| exception(error.clone()))
    }
}

#[pymethods]
impl Model {
    #[new]
    fn new(py: Python<'_>, path: PathBuf, options: Options) -> PyResult<Model> {
        let Options { device, precision, threads, tags, tuning, allow_files, timeout } = options;
        let load = || {
            let precision = precision.map(|name| name.parse()).transpose()?;
            let settings = settings(device.as_deref(), thread_count(threads)?);
            let settings = precision.into_iter().fold(settings, ContextBuilder::precision);
            let context =
                allow_files.into_iter().fold(settings, ContextBuilder::allow_files).build()?;
            let placement = Placement::of(&context)?;
            let model = match &tags {
                Some(tags) => {
                    context.load_tagged(path, &Vec::from_iter(tags.iter().map(|it| &**it)))
                }
                None => context.load(path),
            }?;
            tuning.iter().try_for_each(|path| model.load_tuning(path))?;
            Ok((context, placement, model))
        };
        let (context, placement, model) = detached(py, || timed(timeout, load))?;
        let signatures = PyDict::new(py);
        for name in model.signatures() {
            let signature = model.signature(name).map_err(exception)?;
            signatures.set_item(name, Signature::new(py, signature, placement))?;
        }
        let default = match model.default_signature() {
            Ok(signature) => Ok(Py::new(py, Signature::new(py, signature, placement))?),
            Err(error) => Err(error),
        };
        Ok(Model { model, context, signatures: signatures.unbind(), default })
    }

    #[pyo3(signature = (*only, **arrays))]
    fn __call__<'py>(
        &self,
        only: &Bound<'py, PyTuple>,
        arrays: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyDict>> {
        self.default()?.__call__(only, arrays)
    }

    /// Like a call, but it computes only `outputs`, and stops after `timeout` seconds.
    #[pyo3(signature = (inputs, *, outputs = None, timeout = None))]
    fn run<'py>(
        &self,
        inputs: &Bound<'py, PyAny>,
        outputs: Option<Vec<String>>,
        timeout: Option<f64>,
    ) -> PyResult<Bound<'py, PyDict>> {
        self.default()?.run(inputs, outputs, timeout)
    }

    /// The ways to call the model, by name.
    #[getter]
    fn signatures(&self, py: Python<'_>) -> Py<PyDict> {
        self.signatures.clone_ref(py)
    }

    /// Where it runs, such as `CPU:0`.
    #[getter]
    fn device(&self) -> PyResult<&str> {
        internal::engine(&self.context).default_device_name().map_err(exception)
    }

    /// Closes the model's GPU as a driver's reset would, to test how a program takes that.
    fn lose_device(&self, py: Python<'_>) -> PyResult<()> {
        let device = self.device()?;
        detached(py, || {
            Placement::on(device).check().and_then(|()| self.context.lose_device(device))
        })
    }

    fn _observe(&self, py: Python<'_>, listener: Py<PyAny>, values: bool) -> PyResult<Attachment> {
        detached(py, || Ok(Attachment::new(self.model.observe(Forwarder::new(listener, values)))))
    }

    fn _on_device_lost(&self, py: Python<'_>, listener: Py<PyAny>) -> PyResult<Attachment> {
        let report = move |loss: &_| observer::report_loss(&listener, loss);
        detached(py, || Ok(Attachment::new(self.context.on_device_lost(report))))
    }
}
