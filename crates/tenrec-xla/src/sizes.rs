//! Arithmetic on sizes and indices, done or simplified now where that is possible.
//!
//! JAX spells a shape as a vector that it joins from scalars. Here such a vector is one `Pack` or
//! `Const`, from which the scalars can be had back.

use tenrec_core::{DType, Value};
use tenrec_graph::formula::{Builder, Wire};

/// Longer vectors are data.
pub const MAX_ITEMS: usize = 16;

/// The number, if `x` is a constant scalar of a type that sizes and conditions have.
pub fn constant(x: Wire<'_>) -> Option<i64> {
    let value = is_index(x.dtype).then(|| x.value())??;
    (value.shape().rank() == 0).then(|| value.to_i64().ok())?
}

fn is_index(dtype: DType) -> bool {
    matches!(dtype, DType::I32 | DType::I64 | DType::Bool)
}

pub fn scalar(builder: &Builder, dtype: DType, number: i64) -> Wire<'_> {
    builder.constant(Value::from_i64s(dtype, [], &[number]))
}

/// An int32 vector.
pub fn list<T: Copy + TryInto<i32>>(builder: &Builder, numbers: impl AsRef<[T]>) -> Wire<'_> {
    let numbers = numbers.as_ref().iter().map(|&number| number.try_into().ok());
    let numbers = numbers.collect::<Option<Vec<i32>>>();
    let numbers = numbers.ok_or_else(|| tenrec_core::err!("a size does not fit in 32 bits"));
    builder.constant(numbers.and_then(|numbers| Value::vector(&numbers)))
}

pub fn vector<'a>(builder: &'a Builder, items: &[Wire<'a>]) -> Wire<'a> {
    let dtype = items.first().map_or(DType::I32, |item| item.dtype);
    match items.iter().map(|&item| constant(item)).collect::<Option<Vec<_>>>() {
        Some(numbers) => builder.constant(Value::from_i64s(dtype, [numbers.len()], &numbers)),
        None => builder.stack(items, 0),
    }
}

/// The scalars of a [`vector`].
pub fn items(x: Wire<'_>) -> Option<Vec<Wire<'_>>> {
    x.made_by("Pack").or_else(|| {
        let value = is_index(x.dtype).then(|| x.value())??;
        (value.shape().rank() == 1 && value.count() <= MAX_ITEMS).then_some(())?;
        Some(value.to_i64s().ok()?.iter().map(|&n| scalar(x.builder, x.dtype, n)).collect())
    })
}

pub fn item(x: Wire<'_>, at: usize) -> Wire<'_> {
    items(x).and_then(|items| items.get(at).copied()).unwrap_or_else(|| x.at(at as i32))
}

pub fn cast(x: Wire<'_>, to: DType) -> Wire<'_> {
    match (constant(x), items(x)) {
        (Some(number), _) if is_index(to) && i32::try_from(number).is_ok() => {
            scalar(x.builder, to, number)
        }
        (_, Some(items)) if is_index(to) && !items.is_empty() => {
            vector(x.builder, &Vec::from_iter(items.into_iter().map(|item| cast(item, to))))
        }
        _ => x.cast(to),
    }
}

/// `op` on two scalars.
pub fn binary<'a>(op: &str, x: Wire<'a>, y: Wire<'a>) -> Wire<'a> {
    simplified(op, x, y).unwrap_or_else(|| x.binary(op, y))
}

fn simplified<'a>(op: &str, x: Wire<'a>, y: Wire<'a>) -> Option<Wire<'a>> {
    (matches!(x.dtype, DType::I32 | DType::I64) && x.dtype == y.dtype).then_some(())?;
    let number = match (op, constant(x), constant(y)) {
        ("AddV2", Some(x), Some(y)) => x.checked_add(y)?,
        ("Sub", Some(x), Some(y)) => x.checked_sub(y)?,
        ("Mul", Some(x), Some(y)) => x.checked_mul(y)?,
        ("Maximum", Some(x), Some(y)) => x.max(y),
        ("Minimum", Some(x), Some(y)) => x.min(y),
        ("Equal", Some(a), Some(b)) => {
            return Some(scalar(x.builder, DType::Bool, (a == b).into()));
        }
        ("AddV2", Some(0), _) => return Some(y),
        ("AddV2" | "Sub", _, Some(0)) => return Some(x),
        ("Sub", ..) if x == y => 0,
        ("Sub", ..) => return x.made_by("AddV2").filter(|sum| sum[0] == y).map(|sum| sum[1]),
        _ => return None,
    };
    i32::try_from(number).is_ok().then(|| scalar(x.builder, x.dtype, number))
}
