//! Random numbers. JAX's usual generator needs none of this, for it is plain arithmetic.

use super::prelude::*;

pub(super) const OPS: &[Entry] =
    &[("rng_bit_generator_v1", "rng_algorithm", bits), ("rng_v1", "rng_distribution", unseeded)];

/// Uniform between two bounds, or normal with a mean and a deviation.
fn unseeded<'a>(cx: &mut Operation<'_, 'a>) -> Results<'a> {
    const NORMAL: i64 = 2;
    let ([a, b], shape) = (cx.wholes()?, cx.result_shape(2)?);
    let draw = |op: &str| shape.op(op, &[], attrs! { "dtype" => a.dtype });
    cx.give([match cx.int("rng_distribution")? {
        NORMAL => draw("RandomStandardNormal") * b + a,
        _ if a.dtype.is_integer() => shape.op("RandomUniformInt", &[a, b], attrs! {}),
        _ => draw("RandomUniform") * (b - a) + a,
    }])
}

/// For JAX's `rbg` keys: Philox, as on XLA's CPU. The state is the key, and one or both words of the counter.
pub(super) fn bits<'a>(cx: &mut Operation<'_, 'a>) -> Results<'a> {
    const THREE_FRY: i64 = 1;
    const PHILOX_IN_TENSORFLOW: i32 = 1;
    ensure!(cx.int("rng_algorithm")? != THREE_FRY, Unimplemented, "with the algorithm THREE_FRY");
    let (state, declared, builder) = (cx.input(0)?, cx.result_type(1)?, cx.builder());
    let shape = match declared.dims.iter().copied().collect::<Option<Vec<_>>>() {
        Some(sizes) => sizes::list(builder, sizes),
        None => cx.size_input(1)?,
    };
    ensure!(declared.dtype.is_integer(), Unimplemented, "with the type {}", declared.dtype);
    let (word, per_block) =
        if declared.dtype.size() == 8 { (DType::U64, 2.0) } else { (DType::U32, 4.0) };
    let (has_high, words) = (state.dims[..] == [Some(3)], state.whole());
    let (key, low) = (words.slice(0, 1), words.slice(1, 2));
    let high = if has_high { words.slice(2, 3) } else { key };
    let inputs = [shape, key, builder.concat(&[low, high], 0), builder.int(PHILOX_IN_TENSORFLOW)];
    let drawn = builder.op("StatelessRandomUniformFullIntV2", &inputs, attrs! { "dtype" => word });
    let count = drawn.op("Size", &[], attrs! { "out_type" => DType::I64 }).cast(DType::U64);
    let next = low + (count + (per_block - 1.0)) / per_block;
    let carried = high + next.binary("Less", low).cast(DType::U64);
    let state = builder.concat(&[key, next, carried][..2 + usize::from(has_high)], 0);
    cx.give([state, drawn])
}
