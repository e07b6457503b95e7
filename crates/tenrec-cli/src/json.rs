//! Tensors as nested JSON arrays.

use serde_json::{Value as Json, json};
use tenrec_core::{Bytes, DType, Result, Shape, Value, bail, ensure, err};

/// The tensor of type `dtype` that `json` spells out. A number must fit the type.
pub fn read(json: &Json, dtype: DType) -> Result<Value> {
    let mut shape = Shape::scalar();
    let mut leaves = vec![json];
    while let Some(Json::Array(first)) = leaves.first() {
        let rows = leaves.iter().map(|row| row.as_array().filter(|row| row.len() == first.len()));
        let rows: Option<Vec<_>> = rows.collect();
        let rows =
            rows.ok_or_else(|| err!("the arrays at depth {} differ in length", shape.rank()))?;
        shape.push(first.len());
        leaves = rows.into_iter().flatten().collect();
    }
    fn each<T>(
        leaves: &[&Json],
        dtype: DType,
        read: impl Fn(&Json) -> Option<T>,
    ) -> Result<Vec<T>> {
        leaves.iter().map(|leaf| read(leaf).ok_or_else(|| err!("{leaf} is no {dtype}"))).collect()
    }
    match dtype {
        DType::String => {
            let text = |leaf: &Json| Some(Bytes::copy_from_slice(leaf.as_str()?.as_bytes()));
            Value::from_strings(shape, each(&leaves, dtype, text)?)
        }
        DType::Bool => Value::from_bools(shape, &each(&leaves, dtype, Json::as_bool)?),
        DType::U64 => Value::from_slice(shape, &each(&leaves, dtype, Json::as_u64)?),
        _ if dtype.is_integer() => {
            let numbers = each(&leaves, dtype, whole_number)?;
            let value = Value::from_i64s(dtype, shape, &numbers)?;
            for (given, held) in numbers.iter().zip(value.to_i64s()?) {
                ensure!(*given == held, "{given} does not fit in {dtype}");
            }
            Ok(value)
        }
        _ => {
            let value = Value::from_f64s(dtype, shape, &each(&leaves, dtype, Json::as_f64)?)?;
            let overflow = value.to_complexes()?.iter().position(|number| !number.is_finite());
            overflow.map_or(Ok(value), |at| Err(err!("{} does not fit in {dtype}", leaves[at])))
        }
    }
}

/// Many writers spell 1 as `1.0`. That is taken as long as no other integer is read as the same float.
fn whole_number(json: &Json) -> Option<i64> {
    let is_whole = |number: &f64| number.fract() == 0.0 && number.abs() < 2f64.powi(53);
    json.as_i64().or_else(|| json.as_f64().filter(is_whole).map(|number| number as i64))
}

/// JSON has no NaN or infinity, so those become strings.
pub fn float(number: f64) -> Json {
    if number.is_finite() { json!(number) } else { json!(number.to_string()) }
}

/// The elements, nested by axis. A complex number becomes `[real, imaginary]`.
pub fn write(value: &Value) -> Result<Json> {
    /// A tensor without elements takes no memory, however many empty arrays spell it.
    const MAX_EMPTY_ARRAYS: usize = 1 << 20;
    let arrays: usize = value.shape().iter().take_while(|&&len| len > 0).product();
    let fits = value.count() > 0 || arrays <= MAX_EMPTY_ARRAYS;
    ensure!(fits, ResourceExhausted, "{value} has too many empty rows for JSON");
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
            assert_eq!(write(&read(&json, dtype).unwrap()).unwrap(), json);
        }
    }

    #[test]
    fn a_vast_empty_tensor_is_refused() {
        let error = write(&Value::zeros(DType::F32, [1 << 40, 0]).unwrap()).unwrap_err();
        assert_eq!(error.code(), tenrec_core::Code::ResourceExhausted);
        assert_eq!(write(&Value::zeros(DType::F32, [0, 1 << 40]).unwrap()).unwrap(), json!([]));
    }

    #[test]
    fn ragged_arrays_and_unfit_numbers_are_refused() {
        let message = |json: Json, dtype| read(&json, dtype).unwrap_err().to_string();
        assert_eq!(
            message(json!([[1], [2, 3]]), DType::I32),
            "the arrays at depth 1 differ in length"
        );
        assert_eq!(message(json!([1, [2]]), DType::I32), "[2] is no int32");
        assert_eq!(message(json!([1.0, 1.5]), DType::I32), "1.5 is no int32");
        assert_eq!(message(json!([256]), DType::U8), "256 does not fit in uint8");
        assert_eq!(message(json!(1e6), DType::F16), "1000000.0 does not fit in float16");
    }
}
