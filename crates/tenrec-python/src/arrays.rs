//! NumPy arrays as values and back, sharing their memory where that is safe.

use std::ffi::c_int;
use std::ptr;

use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API};
use numpy::{PyArray1, PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyTuple};
use tenrec_core::{Buffer, Bytes, DType, HostBuffer, Result, Shape, Value, ensure, err};

use crate::work::exception;

/// For a type that NumPy lacks, one that holds all its values.
fn wider(dtype: DType) -> Option<DType> {
    match dtype {
        DType::BF16 | DType::F8E5M2 | DType::F8E4M3 => Some(DType::F32),
        DType::I4 => Some(DType::I8),
        DType::U4 => Some(DType::U8),
        _ => None,
    }
}

fn cast(value: &Value, dtype: DType) -> Result<Value> {
    Value::from_f64s(dtype, value.shape(), &value.to_f64s()?)
}

/// NumPy's type for `dtype`.
pub fn descriptor(py: Python<'_>, dtype: DType) -> PyResult<&Bound<'_, PyArrayDescr>> {
    static ALL: PyOnceLock<Vec<(DType, Py<PyArrayDescr>)>> = PyOnceLock::new();
    let entry = |&dtype: &DType| {
        let plain = wider(dtype).unwrap_or(dtype).in_kernels();
        let name = if dtype.is_opaque() { "object" } else { plain.name() };
        PyResult::Ok((dtype, PyArrayDescr::new(py, name)?.unbind()))
    };
    let all = ALL.get_or_try_init(py, || DType::ALL.iter().map(entry).collect())?;
    let found = all.iter().find(|(own, _)| *own == dtype).map(|(_, it)| it.bind(py));
    found.ok_or_else(|| exception(err!(Internal, "{dtype} is not among the types")))
}

/// Anything like an array as a value of `dtype`, or without one of its own type.
pub fn to_value(object: &Bound<'_, PyAny>, dtype: Option<DType>, name: &str) -> PyResult<Value> {
    let py = object.py();
    let wanted = dtype.map(|dtype| descriptor(py, dtype)).transpose()?;
    if let (Some(dtype), Some(wanted)) = (dtype, wanted)
        && !dtype.is_opaque()
        && let Ok(array) = object.cast::<PyUntypedArray>()
        && array.dtype().is_equiv_to(wanted)
        && array.is_c_contiguous()
        && array.is_aligned()
    {
        return borrow(array, dtype)
            .map_err(|error| exception(error.within(format!("input '{name}'"))));
    }
    let array = py.import("tenrec._arrays")?.call_method1("convert", (object, wanted, name))?;
    let array = array.cast_into::<PyUntypedArray>()?;
    if array.dtype().has_object() {
        let strings = array.call_method0("ravel")?.try_iter()?;
        let copy = |it: Bound<'_, PyAny>| Ok(Bytes::copy_from_slice(it.extract()?));
        let strings = strings.map(|it| copy(it?)).collect::<PyResult<_>>()?;
        return Value::from_strings(array.shape(), strings).map_err(exception);
    }
    let own = array.dtype().getattr("name")?.extract::<String>()?;
    let dtype = dtype.or(DType::from_name(&own));
    let dtype =
        dtype.ok_or_else(|| exception(err!("input '{name}' has the unknown type {own}")))?;
    to_value(&array, Some(dtype), name)
}

/// `array` must be aligned, in row-major order, and of [`descriptor`]'s type for `dtype`.
fn borrow(array: &Bound<'_, PyUntypedArray>, dtype: DType) -> Result<Value> {
    if let Some(wide_type) = wider(dtype) {
        let wide = borrow(array, wide_type)?;
        let narrow = cast(&wide, dtype)?;
        let fits = wide_type.is_float() || cast(&narrow, wide_type)? == wide;
        ensure!(fits, "the numbers do not fit in {dtype}");
        return Ok(narrow);
    }
    let shape = Shape::from(array.shape());
    // NumPy calls an empty array aligned wherever it points.
    if shape.checked_count()? == 0 {
        return Value::zeros(dtype, shape);
    }
    // SAFETY: the array has that many aligned bytes, and cannot be resized while it is held.
    let buffer = unsafe {
        let data = (*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data;
        let lender = Box::new(array.clone().unbind());
        HostBuffer::borrowed(data.cast(), shape.count() * dtype.size(), lender)?
    };
    // What a variable keeps of it is then a copy, which the caller's later writes leave alone.
    Value::from_buffer(dtype, shape, Buffer::Host(buffer))?.exposed()
}

/// The base of an array whose memory is Tenrec's.
#[pyclass(frozen, module = "tenrec._native")]
struct Memory(#[expect(dead_code)] Value);

/// A writable array. It takes over the value's memory, or a copy if anything else can see that.
pub fn to_array(py: Python<'_>, mut value: Value) -> PyResult<Bound<'_, PyAny>> {
    if value.dtype() == DType::String {
        return strings(py, &value);
    }
    if let Some(wide_type) = wider(value.dtype()) {
        value = cast(&value, wide_type).map_err(exception)?;
    }
    let descriptor = descriptor(py, value.dtype())?.clone();
    let (data, shape) = (value.bytes_mut().map_err(exception)?.as_mut_ptr(), value.shape().clone());
    let memory = Bound::new(py, Memory(value))?;
    // SAFETY: the data fits the shape and type, and lives as long as the base. NumPy only reads the
    // sizes, and takes over the references to the descriptor and the base.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            npyffi::get_type_object(py, NpyTypes::PyArray_Type),
            descriptor.into_dtype_ptr(),
            shape.rank() as c_int,
            shape.as_ptr().cast_mut().cast(),
            ptr::null_mut(),
            data.cast(),
            NPY_ARRAY_WRITEABLE,
            ptr::null_mut(),
        );
        let array = Bound::from_owned_ptr_or_err(py, array)?;
        match PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), memory.into_ptr()) {
            0 => Ok(array),
            _ => Err(PyErr::fetch(py)),
        }
    }
}

fn strings<'py>(py: Python<'py>, value: &Value) -> PyResult<Bound<'py, PyAny>> {
    let strings = value.strings().map_err(exception)?.iter();
    let objects = strings.map(|string| PyBytes::new(py, string).into_any().unbind());
    let shape = PyTuple::new(py, value.shape().iter())?;
    PyArray1::from_iter(py, objects).call_method1("reshape", (shape,))
}
