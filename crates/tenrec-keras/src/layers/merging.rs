//! Layers that make one tensor of several.

use tenrec_core::{DType, Result, ensure};

use crate::call::Call;
use crate::definition::{Definition, layer};
use crate::tensor::Tensor;

pub(super) const LAYERS: &[Definition] = &[
    layer("Add=AddV2 Subtract=Sub Multiply=Mul Maximum Minimum", "", |cx| merge(cx, cx.variant())),
    layer("Average", "", |cx| {
        let sum = merge(cx, "AddV2")?;
        let sum = if sum.dtype().is_float() { sum } else { sum.cast(DType::F64) };
        Ok((sum / cx.inputs()?.len() as f64).masked(sum.mask()))
    }),
    layer("Concatenate", "axis=-1", concatenate),
    layer("Dot", "axes normalize", dot),
];

/// With their masks, which Keras 3 overlooks before 3.4, and as floats if any is one.
fn inputs(cx: Call<'_>) -> Result<Vec<Tensor<'_>>> {
    let inputs = cx.inputs()?;
    let dtype = inputs.iter().map(|x| x.dtype()).find(|dtype| dtype.is_float());
    let prepare = |(position, x): (usize, Tensor<'_>)| {
        let x = x.moved_to(cx.graph);
        let mask = cx.mask_of(position, x)?.filter(|_| !cx.version().within(0..4));
        Ok(dtype.map_or(x, |dtype| x.cast(dtype)).masked(mask))
    };
    inputs.into_iter().enumerate().map(prepare).collect()
}

/// In Keras 3 a step counts if any input has it, where earlier all had to. A product,
/// maximum or minimum then leaves out the inputs that lack it.
fn joins_masks(cx: Call<'_>) -> bool {
    cx.version().is_3()
}

fn merge<'a>(cx: Call<'a>, op: &str) -> Result<Tensor<'a>> {
    let inputs = inputs(cx)?;
    let rank = inputs.iter().map(|x| x.rank()).max().unwrap_or(0);
    let skips_masked = joins_masks(cx) && !matches!(op, "AddV2" | "Sub");
    let pair = |a: Tensor<'a>, b: Tensor<'a>| {
        let mask = match (a.mask(), b.mask()) {
            (Some(a), Some(b)) => Some(if joins_masks(cx) { a | b } else { a & b }),
            (a, b) => a.or(b).filter(|_| !joins_masks(cx)),
        };
        let or_else = |x: Tensor<'a>, other: Tensor<'a>| match x.mask().filter(|_| skips_masked) {
            Some(mask) => mask.expand(-1).select(x, if op == "Mul" { x.like(1.0) } else { other }),
            None => x,
        };
        let b = or_else(b, a);
        or_else(a, b).expand_to(rank, 1).op(op, &[b.expand_to(rank, 1)]).masked(mask)
    };
    let y = inputs[1..].iter().copied().fold(inputs[0], pair);
    Ok(match y.mask().filter(|_| op == "Mul" && cx.version().since(16)) {
        Some(mask) => mask.expand(-1).select(y, y.like(0.0)).masked(Some(mask)),
        None => y,
    })
}

fn concatenate(cx: Call<'_>) -> Result<Tensor<'_>> {
    let (inputs, axis) = (inputs(cx)?, cx.get("axis").int()?);
    let y = cx.graph.concat(&inputs, axis);
    if inputs.iter().all(|x| x.mask.is_none()) {
        return Ok(y);
    }
    let column = |x: &Tensor<'_>| match x.mask() {
        Some(mask) => mask.moved_to(cx.graph).expand_to(x.rank(), -1),
        None => x.moved_to(cx.graph).slice(-1, 0, Some(1)).map("OnesLike").cast(DType::Bool),
    };
    let masks = cx.graph.concat(&Vec::from_iter(inputs.iter().map(column)), axis);
    Ok(y.masked(Some(masks.reduce(if joins_masks(cx) { "Any" } else { "All" }, &[-1], false))))
}

fn dot(cx: Call<'_>) -> Result<Tensor<'_>> {
    let [mut x, mut y] = inputs(cx)?[..] else { return Err(cx.first().refusal()) };
    let axes = cx.get("axes").tuple(2, i64::MIN)?;
    let (of_x, of_y) = (x.axis(axes[0]), y.axis(axes[1]));
    ensure!(of_x > 0 && of_y > 0 && x.rank().max(y.rank()) <= 12, "it cannot sum over these axes");
    if cx.is("normalize") {
        (x, y) = (x.unit(&[of_x], 1e-12), y.unit(&[of_y], 1e-12));
    }
    // `a` is the batch and `z` is summed over.
    let term = |x: Tensor<'_>, summed, first: u8| -> String {
        (1..x.rank())
            .map(|axis| if axis == summed { 'z' } else { (first + axis as u8).into() })
            .collect()
    };
    let (left, right) = (term(x, of_x, b'a'), term(y, of_y, b'm'));
    let kept = format!("{left}{right}").replace('z', "");
    Ok(x.einsum(&format!("a{left},a{right}->a{kept}"), y).expand_to(2, 1))
}
