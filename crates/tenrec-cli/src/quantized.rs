//! Between real numbers and the integers that a quantized model takes and gives.

use tenrec::Quantization;
use tenrec_core::{DType, Result, Value, ensure};

use crate::note;

/// The least and the greatest integer of a quantized type.
fn limits(dtype: DType) -> [f64; 2] {
    let count = 256f64.powi(dtype.size() as i32);
    if dtype.is_unsigned() { [0.0, count - 1.0] } else { [-count / 2.0, count / 2.0 - 1.0] }
}

fn real(stored: f64, Quantization { scale, zero_point }: Quantization) -> f64 {
    (stored - f64::from(zero_point)) * f64::from(scale)
}

/// The least and the greatest number that it can stand for.
pub fn range(dtype: DType, quantization: Quantization) -> [f64; 2] {
    limits(dtype).map(|limit| real(limit, quantization))
}

pub fn describe(Quantization { scale, zero_point }: Quantization) -> String {
    format!("scale {scale}, zero point {zero_point}")
}

/// The nearest integers to the floats for input `name`.
pub fn quantize(
    name: &str,
    value: &Value,
    dtype: DType,
    quantization: Quantization,
) -> Result<Value> {
    let (Quantization { scale, zero_point }, [low, high]) = (quantization, limits(dtype));
    let (mut numbers, mut beyond) = (value.to_f64s()?, 0);
    for number in &mut numbers {
        ensure!(!number.is_nan(), "input '{name}' is quantized, and cannot hold a NaN");
        let stored = (*number / f64::from(scale)).round_ties_even() + f64::from(zero_point);
        // A range such as -1 to 1 is one step wider than 8 bits are.
        beyond += usize::from(stored < low - 1.0 || stored > high + 1.0);
        *number = stored.clamp(low, high);
    }
    note(format!("input '{name}' was quantized to {dtype} ({})", describe(quantization)));
    if beyond > 0 {
        let [low, high] = range(dtype, quantization).map(|end| end as f32);
        note(format!("{beyond} of its {} numbers were cut to fit {low} to {high}", numbers.len()));
    }
    Value::from_f64s(dtype, value.shape(), &numbers)
}

pub fn dequantize(value: &Value, quantization: Quantization) -> Result<Value> {
    let numbers = value.to_f64s()?.into_iter().map(|stored| real(stored, quantization));
    Value::from_f64s(DType::F32, value.shape(), &Vec::from_iter(numbers))
}
