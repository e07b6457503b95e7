//! Printing tensors as nested JSON arrays.

use serde_json::{Value as Json, json};
use tenrec_core::{DType, Result, Value, bail};
use tenrec_formats::json::check_empty_rows;

/// JSON has no NaN or infinity, so those become strings.
pub fn float(number: f64) -> Json {
    if number.is_finite() { json!(number) } else { json!(number.to_string()) }
}

/// The elements, nested by axis. A complex number becomes `[real, imaginary]`.
pub fn write(value: &Value) -> Result<Json> {
    check_empty_rows(value)?;
    let dtype = value.dtype();
    let float = |number: f64| match dtype.real() {
        DType::F64 => float(number),
        // The shortest digits that identify the float32, not those of its exact value.
        _ => float((number as f32).to_string().parse().unwrap_or(number)),
    };
    let mut items: Vec<Json> = match dtype {
        DType::String => {
            value.strings()?.iter().map(|s| json!(String::from_utf8_lossy(s))).collect()
        }
        DType::Bool => value.to_bools()?.into_iter().map(Json::from).collect(),
        DType::U64 => value.as_slice::<u64>()?.iter().copied().map(Json::from).collect(),
        _ if dtype.is_opaque() => bail!("a {dtype} has no JSON form"),
        _ if dtype.is_float() => value.to_f64s()?.into_iter().map(float).collect(),
        _ if dtype.is_complex() => {
            value.to_complexes()?.iter().map(|z| json!([float(z.re), float(z.im)])).collect()
        }
        _ => value.to_i64s()?.into_iter().map(Json::from).collect(),
    };
    for (axis, &len) in value.shape().iter().enumerate().rev() {
        let mut rest = items.into_iter();
        let rows = value.shape()[..axis].iter().product();
        items = (0..rows).map(|_| rest.by_ref().take(len).collect()).collect();
    }
    Ok(items.pop().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_arrays_go_both_ways() {
        let cases = [
            (json!([[0.1, 2.0], [3.0, 4.5]]), DType::F32),
            (json!([[], []]), DType::I32),
            (json!("héllo"), DType::String),
            (json!([u64::MAX]), DType::U64),
        ];
        for (json, dtype) in cases {
            let text = json.to_string();
            let read = tenrec_formats::json::Json::parse(&text).unwrap().tensor(dtype);
            assert_eq!(write(&read.unwrap()).unwrap(), json);
        }
    }

    #[test]
    fn a_vast_empty_tensor_is_refused() {
        let error = write(&Value::zeros(DType::F32, [1 << 40, 0]).unwrap()).unwrap_err();
        assert_eq!(error.code(), tenrec_core::Code::ResourceExhausted);
        assert_eq!(write(&Value::zeros(DType::F32, [0, 1 << 40]).unwrap()).unwrap(), json!([]));
    }
}
