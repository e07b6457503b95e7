//! Zeros and sums of lists and optionals, which the gradients of loops and conditionals need.

use super::list::{List, unstack};
use super::optional::Optional;

use crate::prelude::*;

/// How deeply lists and optionals may lie inside each other. Each level costs native stack.
const MAX_NESTING: usize = 32;

/// Zeros of any dtype. A list or an optional keeps its structure.
pub(crate) fn zeros_like(value: &Value) -> Result<Value> {
    nested_zeros(value, 0)
}

fn nested_zeros(value: &Value, depth: usize) -> Result<Value> {
    if value.dtype() != DType::Variant {
        return Value::zeros(value.dtype(), value.shape());
    }
    ensure!(depth < MAX_NESTING, ResourceExhausted, "variants nest more than {MAX_NESTING} deep");
    let inner_zeros = |inner: &Value| nested_zeros(inner, depth + 1);
    let zeros = |element: &Value| {
        if let Ok(Optional(components)) = Optional::of(element) {
            let zeros = components.as_ref().map(|all| all.iter().map(inner_zeros).collect());
            return Ok(Value::variant(Optional(zeros.transpose()?)));
        }
        let mut list = List::of(element)?.clone();
        for item in list.items.iter_mut().flatten() {
            *item = inner_zeros(item)?;
        }
        Ok(Value::variant(list))
    };
    let elements = elements(value)?.iter().map(zeros).collect::<Result<Vec<_>>>()?;
    Value::joined(DType::Variant, value.shape(), &elements)
}

fn elements(variants: &Value) -> Result<Vec<Value>> {
    unstack(&variants.clone().reshaped([variants.count()])?)
}

/// `AddN` of variant tensors, whose shapes are equal.
pub(crate) fn add_variants(cx: &mut HostCall<'_>) -> Result<Values> {
    let mut sums = elements(cx.input(0))?;
    for input in &cx.inputs[1..] {
        for (sum, element) in sums.iter_mut().zip(elements(input)?) {
            *sum = add_elements(cx, sum, &element)?;
        }
    }
    Ok(smallvec![Value::joined(DType::Variant, cx.input(0).shape(), &sums)?])
}

fn add_elements(cx: &HostCall<'_>, left: &Value, right: &Value) -> Result<Value> {
    let add = |a: &Value, b: &Value| cx.run("AddN", smallvec![a.clone(), b.clone()]);
    if let (Ok(Optional(left)), Ok(Optional(right))) = (Optional::of(left), Optional::of(right)) {
        let sums = match (left, right) {
            (None, None) => None,
            (Some(left), Some(right)) if left.len() == right.len() => {
                Some(left.iter().zip(right).map(|(a, b)| add(a, b)).collect::<Result<_>>()?)
            }
            _ => bail!("the optionals hold different numbers of tensors"),
        };
        return Ok(Value::variant(Optional(sums)));
    }
    let (mut sum, other) = (List::of(left)?.clone(), List::of(right)?);
    sum.check_dtype(other.dtype)?;
    let (len, other_len) = (sum.items.len(), other.items.len());
    ensure!(len == other_len, "cannot add lists of {len} and {other_len} elements");
    sum.element_shape = sum.element_shape.merge(&other.element_shape)?;
    for (item, other) in sum.items.iter_mut().zip(&other.items) {
        *item = match (item.take(), other) {
            (Some(item), Some(other)) => Some(add(&item, other)?),
            (item, other) => item.or_else(|| other.clone()),
        };
    }
    Ok(Value::variant(sum))
}
