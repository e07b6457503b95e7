//! Calling a model.

use numpy::PyArrayDescr;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};
use smallvec::SmallVec;
use tenrec::{Quantization, internal};
use tenrec_core::{Result, Value, Values};

use crate::arrays::{descriptor, to_array, to_value};
use crate::fork::Placement;
use crate::work::{detached, timed};

/// One way to call a model: `signature(**arrays)` gives a dictionary of arrays.
#[pyclass(frozen, module = "tenrec")]
pub struct Signature {
    signature: tenrec::Signature,
    output_names: Vec<Py<PyString>>,
    placement: Placement,
}

type Named<'py> = SmallVec<[(Bound<'py, PyString>, Bound<'py, PyAny>); 4]>;

impl Signature {
    pub fn new(py: Python<'_>, signature: tenrec::Signature, placement: Placement) -> Signature {
        let names = signature.outputs().iter().map(|it| PyString::intern(py, it.name()).unbind());
        Signature { output_names: names.collect(), signature, placement }
    }

    fn compute<'py>(
        &self,
        py: Python<'py>,
        inputs: Named<'py>,
        outputs: Option<Vec<String>>,
        timeout: Option<f64>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let (mut names, mut values) = (SmallVec::<[&str; 4]>::new(), Values::new());
        for (name, object) in &inputs {
            let name = name.to_str()?;
            values.push(to_value(object, internal::dtype_of(&self.signature, name), name)?);
            names.push(name);
        }
        let arrays = PyDict::new(py);
        let Some(outputs) = outputs else {
            // The last hold on an input is let go under the GIL, where that is quick.
            let run = || internal::run_values(&self.signature, &names, values.clone());
            let results =
                detached(py, || self.placement.check().and_then(|()| timed(timeout, run)))?;
            for (name, result) in self.output_names.iter().zip(results) {
                arrays.set_item(name, to_array(py, result)?)?;
            }
            return Ok(arrays);
        };
        let fetch = || self.fetch(&names, values, &outputs);
        for (name, result) in detached(py, || timed(timeout, fetch))? {
            arrays.set_item(name, to_array(py, result)?)?;
        }
        Ok(arrays)
    }

    fn fetch(
        &self,
        names: &[&str],
        values: Values,
        outputs: &[String],
    ) -> Result<Vec<(String, Value)>> {
        self.placement.check()?;
        let tensors = Vec::from_iter(values.into_iter().map(internal::tensor));
        let outputs = Vec::from_iter(outputs.iter().map(String::as_str));
        let results = self.signature.fetch(names.iter().copied().zip(&tensors), &outputs)?;
        results.into_iter().map(|(name, tensor)| Ok((name, internal::value(&tensor)?))).collect()
    }
}

fn named<'py>(arrays: Option<&Bound<'py, PyDict>>) -> PyResult<Named<'py>> {
    arrays.into_iter().flatten().map(|(name, array)| Ok((name.cast_into()?, array))).collect()
}

fn by_name<'py>(py: Python<'py>, specs: &[tenrec::TensorSpec]) -> PyResult<Bound<'py, PyDict>> {
    let named = PyDict::new(py);
    specs.iter().try_for_each(|spec| named.set_item(spec.name(), TensorSpec(spec.clone())))?;
    Ok(named)
}

#[pymethods]
impl Signature {
    #[pyo3(signature = (*only, **arrays))]
    pub fn __call__<'py>(
        &self,
        only: &Bound<'py, PyTuple>,
        arrays: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let (py, mut inputs) = (only.py(), named(arrays)?);
        match (only.len(), self.signature.inputs()) {
            (0, _) => {}
            (1, [spec]) if inputs.is_empty() => {
                inputs.push((PyString::new(py, spec.name()), only.get_item(0)?));
            }
            _ => {
                return Err(PyTypeError::new_err(format!(
                    "name the inputs of {}",
                    self.__repr__()
                )));
            }
        }
        self.compute(py, inputs, None, None)
    }

    /// Like a call, but it computes only `outputs`, and stops after `timeout` seconds.
    #[pyo3(signature = (inputs, *, outputs = None, timeout = None))]
    pub fn run<'py>(
        &self,
        inputs: &Bound<'py, PyAny>,
        outputs: Option<Vec<String>>,
        timeout: Option<f64>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let py = inputs.py();
        let inputs = py.get_type::<PyDict>().call1((inputs,))?.cast_into()?;
        self.compute(py, named(Some(&inputs))?, outputs, timeout)
    }

    #[getter]
    fn name(&self) -> &str {
        self.signature.name()
    }

    #[getter]
    fn inputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        by_name(py, self.signature.inputs())
    }

    #[getter]
    fn outputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        by_name(py, self.signature.outputs())
    }

    fn __repr__(&self) -> String {
        let [inputs, outputs] = [self.signature.inputs(), self.signature.outputs()]
            .map(|side| Vec::from_iter(side.iter().map(ToString::to_string)).join(", "));
        format!("<Signature {}({inputs}) -> ({outputs})>", self.name())
    }
}

/// An input or output of a signature.
#[pyclass(frozen, module = "tenrec")]
pub struct TensorSpec(tenrec::TensorSpec);

#[pymethods]
impl TensorSpec {
    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArrayDescr>> {
        descriptor(py, self.0.dtype()).cloned()
    }

    /// The sizes, each `None` where any is allowed, or `None` if any rank is.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyTuple>>> {
        self.0.shape().map(|sizes| PyTuple::new(py, sizes)).transpose()
    }

    /// The scale and zero point, if it belongs to a quantized TensorFlow Lite model.
    #[getter]
    fn quantization(&self) -> Option<(f32, i32)> {
        self.0.quantization().map(|Quantization { scale, zero_point }| (scale, zero_point))
    }

    fn __repr__(&self) -> String {
        format!("<TensorSpec {}>", self.0)
    }
}
