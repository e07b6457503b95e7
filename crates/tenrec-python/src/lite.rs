//! A `.tflite` file by the indices of its subgraphs and tensors, under `tenrec.lite.Interpreter`.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tenrec::internal;
use tenrec_core::{Result, Shape, Values, err};
use tenrec_formats::tflite::{self, Entry, Granularity, Tensor};

use crate::arrays::{descriptor, to_array, to_value};
use crate::fork::Placement;
use crate::model::settings;
use crate::work::{detached, exception};

type Names = Vec<(String, usize)>;

#[pyclass(frozen, module = "tenrec._native")]
pub struct LiteModel {
    model: tenrec::Model,
    placement: Placement,
    entries: BTreeMap<usize, Entry>,
    reset: Option<usize>,
    /// Each with its key, subgraph, inputs and outputs.
    #[pyo3(get)]
    signatures: Vec<(String, usize, Names, Names)>,
    /// The ops that Tenrec lacks.
    #[pyo3(get)]
    missing: Vec<String>,
}

impl LiteModel {
    fn entry(&self, subgraph: usize) -> PyResult<&Entry> {
        let missing = || exception(err!("subgraph {subgraph} is not the first or a signature's"));
        self.entries.get(&subgraph).ok_or_else(missing)
    }
}

/// The second of each pair.
fn ends<T: Copy>(side: &[(usize, T)]) -> smallvec::SmallVec<[T; 4]> {
    side.iter().map(|&(_, end)| end).collect()
}

/// The fields of `_Tensor` in `lite.py`.
fn describe<'py>(py: Python<'py>, tensor: &Tensor) -> PyResult<Bound<'py, PyTuple>> {
    let (scales, zero_points, granularity) = match &tensor.quantization {
        Some(it) => (&it.scales[..], &it.zero_points[..], it.granularity),
        None => (&[][..], &[][..], Granularity::Tensor),
    };
    let (axis, block) = match granularity {
        Granularity::Tensor => (0, 0),
        Granularity::Channel(axis) => (axis, 0),
        Granularity::Block(size) => (0, size),
    };
    let (dtype, shape) = (descriptor(py, tensor.dtype)?, PyTuple::new(py, tensor.shape.iter())?);
    let open_shape = tensor.open_shape.to_i64s().unwrap_or_default();
    (&tensor.name, dtype, shape, open_shape, scales, zero_points, axis, block).into_pyobject(py)
}

#[pymethods]
impl LiteModel {
    #[new]
    fn new(py: Python<'_>, content: &[u8], threads: Option<NonZeroUsize>) -> PyResult<LiteModel> {
        detached(py, || {
            let content = tflite::copy_of(content)?;
            let tflite::LiteModel { file, entries, signatures, reset, missing } =
                tflite::translate(&content, &|_| Ok(None))?;
            let context = settings(None, threads).build()?;
            let signatures = signatures.into_iter();
            Ok(LiteModel {
                placement: Placement::of(&context)?,
                model: internal::start(&context, file)?,
                entries,
                reset,
                signatures: signatures
                    .map(|it| (it.key, it.subgraph, it.inputs, it.outputs))
                    .collect(),
                missing: missing.into_iter().collect(),
            })
        })
    }

    fn tensors<'py>(&self, py: Python<'py>, subgraph: usize) -> PyResult<Vec<Bound<'py, PyTuple>>> {
        self.entry(subgraph)?.tensors.iter().map(|tensor| describe(py, tensor)).collect()
    }

    /// The indices of the inputs, and those of the outputs.
    fn ends(&self, subgraph: usize) -> PyResult<[Vec<usize>; 2]> {
        let Entry { inputs, outputs, .. } = self.entry(subgraph)?;
        Ok([inputs, outputs].map(|side| side.iter().map(|&(index, _)| index).collect()))
    }

    fn constant<'py>(
        &self,
        py: Python<'py>,
        subgraph: usize,
        index: usize,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let value = self.entry(subgraph)?.tensors.get(index).and_then(|it| it.constant.clone());
        value.map(|value| to_array(py, value)).transpose()
    }

    /// Each is `None` if it depends on the data.
    fn output_shapes(
        &self,
        py: Python<'_>,
        subgraph: usize,
        shapes: Vec<Vec<usize>>,
    ) -> PyResult<Vec<Option<Vec<usize>>>> {
        let (Entry { inputs, outputs, .. }, session) =
            (self.entry(subgraph)?, internal::model_session(&self.model));
        let shapes = Vec::from_iter(shapes.iter().map(|shape| Shape::from(&shape[..])));
        let shapes = detached(py, || session.infer_shapes(&ends(inputs), &shapes, &ends(outputs)))?;
        Ok(shapes.into_iter().map(|shape| shape.map(|it| it.to_vec())).collect())
    }

    fn invoke<'py>(
        &self,
        py: Python<'py>,
        subgraph: usize,
        arrays: Vec<Bound<'py, PyAny>>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let Entry { tensors, inputs, outputs, done } = self.entry(subgraph)?;
        let values = inputs.iter().zip(&arrays).map(|(&(index, _), array)| {
            to_value(array, Some(tensors[index].dtype), &tensors[index].name)
        });
        let values = values.collect::<PyResult<Values>>()?;
        let session = internal::model_session(&self.model);
        let run = || session.run(&ends(inputs), values.clone(), &ends(outputs), &[*done]).wait();
        let results = detached(py, || self.placement.check().and_then(|()| run()))?;
        results.into_iter().map(|result| to_array(py, result)).collect()
    }

    /// Clears the state of the recurrent layers.
    fn reset(&self, py: Python<'_>) -> PyResult<()> {
        let session = internal::model_session(&self.model);
        let run = |reset| -> Result<()> {
            self.placement.check()?;
            session.run(&[], Values::new(), &[], &[reset]).wait().map(drop)
        };
        self.reset.map_or(Ok(()), |reset| detached(py, || run(reset)))
    }
}
