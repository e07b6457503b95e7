//! Making an array the type and shape that an input takes, where that can mean only one thing.

use tenrec_core::{DType, Dim, Result, Value, bail};

use crate::note;

/// What cannot be made to fit is left as it is, for the run to refuse.
pub fn fit(name: &str, value: Value, dtype: Option<DType>, dims: Option<&[Dim]>) -> Result<Value> {
    let given = value.to_string();
    let value = match dtype {
        Some(dtype) if is_convertible(value.dtype(), dtype) => convert(&value, dtype)?,
        _ => value,
    };
    let value = match dims {
        Some([None | Some(1), item @ ..]) if admits(item, value.shape()) => {
            let batch = [&[1], &value.shape()[..]].concat();
            value.reshaped(batch)?
        }
        _ => value,
    };
    if value.to_string() != given {
        note(format!("input '{name}' is {given}, and was converted to {value}"));
    }
    Ok(value)
}

fn admits(dims: &[Dim], shape: &[usize]) -> bool {
    dims.len() == shape.len() && dims.iter().zip(shape).all(|(dim, &n)| dim.is_none_or(|d| d == n))
}

fn is_convertible(from: DType, to: DType) -> bool {
    from != to && !from.is_opaque() && !to.is_opaque() && from.is_complex() == to.is_complex()
}

/// A float may be rounded to a narrower float. Any other number must keep its value.
fn convert(value: &Value, dtype: DType) -> Result<Value> {
    let (from, shape) = (value.dtype(), value.shape());
    if from.is_complex() {
        let parts = Value::from_bytes(from.real(), [2 * value.count()], value.bytes()?)?;
        return Value::from_bytes(dtype, shape, convert(&parts, dtype.real())?.bytes()?);
    }
    let numbers = value.to_f64s()?;
    let converted = match from.is_float() || dtype.is_float() {
        true => Value::from_f64s(dtype, shape, &numbers)?,
        false => Value::from_i64s(dtype, shape, &value.to_i64s()?)?,
    };
    let may_round = from.is_float() && dtype.is_float();
    // Integers that differ can be the same float64.
    let exact = whole_parts(value)?.into_iter().zip(whole_parts(&converted)?);
    let pairs = numbers.into_iter().zip(converted.to_f64s()?).zip(exact);
    for (index, ((given, held), (given_whole, held_whole))) in pairs.enumerate() {
        let is_same = given == held && given_whole == held_whole;
        let is_rounded = may_round && given.is_finite() == held.is_finite();
        if !is_same && !is_rounded {
            let element = value.clone().reshaped([value.count()])?.rows(index..index + 1)?;
            let number = element.summary(1);
            let number = number.trim_matches(['[', ']']);
            bail!(
                "the input takes {dtype}, and {number} (element {index} of {value}) does not fit"
            );
        }
    }
    Ok(converted)
}

fn whole_parts(value: &Value) -> Result<Vec<i128>> {
    Ok(match value.dtype() {
        DType::I64 => value.as_slice::<i64>()?.iter().map(|&number| number.into()).collect(),
        DType::U64 => value.as_slice::<u64>()?.iter().map(|&number| number.into()).collect(),
        _ => value.to_f64s()?.into_iter().map(|number| number as i128).collect(),
    })
}

#[cfg(test)]
mod tests {
    use tenrec_core::{Complex32, Complex64, Element};

    use super::*;

    fn converted<T: Element>(numbers: &[T], dtype: DType) -> Result<Value> {
        convert(&Value::vector(numbers)?, dtype)
    }

    #[test]
    fn numbers_that_fit_keep_their_values() {
        let floats = converted(&[0.1, f64::NEG_INFINITY, f64::NAN], DType::F32).unwrap();
        assert!(
            matches!(floats.as_slice().unwrap(), [0.1, f32::NEG_INFINITY, nan] if nan.is_nan())
        );
        assert_eq!(converted(&[-(1i64 << 31), 7], DType::I32), Value::vector(&[i32::MIN, 7]));
        assert_eq!(converted(&[i64::MAX as u64], DType::I64), Value::vector(&[i64::MAX]));
        assert_eq!(converted(&[1f64, -0.0], DType::I32), Value::vector(&[1, 0]));
        assert_eq!(converted(&[255u8], DType::F32), Value::vector(&[255f32]));
        assert_eq!(converted(&[1i64, 0], DType::Bool), Value::from_bools([2], &[true, false]));
        let complex = converted(&[Complex64::new(0.1, -2.0)], DType::C64);
        assert_eq!(complex, Value::vector(&[Complex32::new(0.1, -2.0)]));
    }

    #[test]
    fn numbers_that_would_change_are_refused() {
        for (result, number) in [
            (converted(&[0, 1i64 << 31], DType::I32), "2147483648 (element 1 of int64[2])"),
            (converted(&[-1i64], DType::U64), "-1 "),
            (converted(&[u64::MAX], DType::I64), "18446744073709551615"),
            (converted(&[(1 << 24) + 1], DType::F32), "16777217"),
            (converted(&[(1i64 << 53) + 1], DType::F64), "9007199254740993"),
            (converted(&[(1u64 << 60) + 1], DType::F32), "1152921504606846977"),
            (converted(&[(1u64 << 63) as f64], DType::I64), "does not fit"),
            (converted(&[0.5f32], DType::I32), "0.5"),
            (converted(&[f32::NAN], DType::I32), "does not fit"),
            (converted(&[1e6f32], DType::F16), "does not fit"),
            (converted(&[2], DType::Bool), "2 "),
        ] {
            let error = result.unwrap_err();
            assert!(error.message().contains(number), "{error}");
        }
    }
}
