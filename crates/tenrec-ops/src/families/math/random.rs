//! Random ops that keep their place in a stream, and those that draw on the host.
//!
//! With a seed they repeat TensorFlow's numbers. They draw through the stateless ops.

use super::stateless_random::{
    BLOCKS_PER_SAMPLE, PHILOX, check_bounds, check_key_and_counter, check_seed,
};
use crate::RandomStreams;
use crate::families::array::sizes::scalar_size;
use crate::prelude::*;

const fn sampler(name: &'static str, host: HostFn) -> Op {
    let attrs = "seed: int = 0; seed2: int = 0; dtype: {floats}; T: {int32, int64}";
    Op::new(name, "shape: T -> output: dtype", attrs)
        .stateful()
        .infer(|cx| infer::one(cx.shape_from(0)?))
        .host(host)
}

pub(super) const OPS: &[Op] = &[
    sampler("RandomUniform", |cx| sample(cx, "StatelessRandomUniformV2")),
    sampler("RandomStandardNormal", |cx| sample(cx, "StatelessRandomNormalV2")),
    sampler("TruncatedNormal", |cx| sample(cx, "StatelessTruncatedNormalV2")),
    Op::new(
        "RandomUniformInt",
        "shape: T, minval: Tout, maxval: Tout -> output: Tout",
        "seed: int = 0; seed2: int = 0; Tout: {int32, int64}; T: {int32, int64}",
    )
    .stateful()
    .infer(|cx| check_bounds(cx).and(infer::one(cx.shape_from(0)?)))
    .host(|cx| sample(cx, "StatelessRandomUniformIntV2")),
    Op::new("RandomShuffle", "value: T -> output: T", "seed: int = 0; seed2: int = 0; T: type")
        .stateful()
        .infer(infer::like_input)
        .host(|cx| shuffle(cx, |cx, swaps| Position::reserve(cx, swaps.div_ceil(4) as u128))),
    Op::new(
        "StatelessShuffle",
        "value: T, key: uint64, counter: uint64, alg: int32 -> output: T",
        "T: type",
    )
    .infer(|cx| check_key_and_counter(cx).and(infer::like_input(cx)))
    .host(|cx| shuffle(cx, |cx, _| Position::at(cx.input(1), cx.input(2)))),
    Op::new(
        "Multinomial",
        "logits: T, num_samples: int32 -> output: output_dtype",
        "seed: int = 0; seed2: int = 0; T: {reals}; output_dtype: {int32, int64} = int64",
    )
    .stateful()
    .infer(multinomial_shape)
    .host(|cx| {
        // TensorFlow sets aside whole blocks for each row, and two words for each sample.
        let shape = cx.output_shape(0)?;
        let samples = 2 * shape[0] as u128 * shape[1].next_multiple_of(4) as u128;
        multinomial(cx, Position::reserve_samples(cx, samples)?)
    }),
    Op::new(
        "StatelessMultinomial",
        "logits: T, num_samples: int32, seed: Tseed -> output: output_dtype",
        "T: {reals}; Tseed: {int32, int64} = int64; output_dtype: {int32, int64} = int64",
    )
    .infer(|cx| check_seed(cx, 2).and(multinomial_shape(cx)))
    .host(|cx| multinomial(cx, Position::of_seed(cx, cx.input(2))?)),
];

/// A place in the Philox sequence.
#[derive(Clone, Copy)]
pub(super) struct Position {
    pub key: u64,
    /// Counts blocks of four 32-bit words.
    pub counter: u128,
}

impl Position {
    pub fn of_seed(cx: &HostCall<'_>, seed: &Value) -> Result<Position> {
        let state =
            cx.host.run("StatelessRandomGetKeyCounter", &attrs! {}, smallvec![seed.clone()])?;
        Position::at(&state[0], &state[1])
    }

    pub fn at(key: &Value, counter: &Value) -> Result<Position> {
        let (key, counter) = (key.as_slice::<u64>()?, counter.as_slice::<u64>()?);
        Ok(Position { key: key[0], counter: u128::from(counter[1]) << 64 | u128::from(counter[0]) })
    }

    /// The start of the next `blocks` of the node's stream. As in TensorFlow, eager calls with
    /// equal attrs share one stream.
    pub fn reserve(cx: &HostCall<'_>, blocks: u128) -> Result<Position> {
        let [seed, seed2] = [cx.attrs.int("seed")? as u64, cx.attrs.int("seed2")? as u64];
        let seeds = Some([seed, seed2]).filter(|&seeds| seeds != [0, 0]);
        let mut name = format!("{} {} {seed} {seed2}", cx.node, cx.call.op.name);
        if cx.node.is_empty() && seeds.is_some() {
            name.extend(cx.attrs.iter().map(|(_, value)| format!(" {value}")));
        }
        let fresh = || (cx.host.entropy(), u128::from(cx.host.entropy()) << 64);
        let streams = RandomStreams::of(cx.host)?;
        let (key, counter) = streams.reserve(&name, seeds, blocks).unwrap_or_else(fresh);
        Ok(Position { key, counter })
    }

    pub fn reserve_samples(cx: &HostCall<'_>, samples: u128) -> Result<Position> {
        Position::reserve(cx, samples * u128::from(BLOCKS_PER_SAMPLE))
    }

    /// Runs a stateless op from here. `bounds` are its inputs after the algorithm.
    pub fn draw(
        self,
        cx: &HostCall<'_>,
        op: &str,
        (dtype, shape): (DType, Shape),
        bounds: &[Value],
    ) -> Result<Value> {
        let mut inputs: Values = smallvec![
            Value::vector(&shape.to_i64s())?,
            Value::vector(&[self.key])?,
            Value::vector(&[self.counter as u64, (self.counter >> 64) as u64])?,
            Value::scalar(PHILOX)?,
        ];
        inputs.extend(bounds.iter().cloned());
        let attrs = attrs! {"dtype" => dtype, "Tshape" => DType::I64};
        Ok(cx.host.run(op, &attrs, inputs)?.swap_remove(0))
    }
}

fn sample(cx: &mut HostCall<'_>, op: &str) -> Result<Values> {
    let shape = cx.output_shape(0)?;
    let start = Position::reserve_samples(cx, shape.count() as u128)?;
    Ok(smallvec![start.draw(cx, op, (cx.output_dtype(0), shape), &cx.inputs[1..])?])
}

/// Reorders the rows. `start` gives the position from which to draw one word for each swap.
fn shuffle(
    cx: &mut HostCall<'_>,
    start: fn(&HostCall<'_>, usize) -> Result<Position>,
) -> Result<Values> {
    let value = cx.input(0);
    if value.count() <= 1 || value.shape()[0] == 1 {
        return Ok(smallvec![value.clone()]);
    }
    let rows = value.shape()[0];
    let wanted = (DType::U32, [rows - 1].into());
    let words = start(cx, rows - 1)?.draw(cx, "StatelessRandomUniformFullIntV2", wanted, &[])?;
    let mut order = try_with_capacity(rows)?;
    order.extend(0..rows);
    for (row, &word) in words.as_slice::<u32>()?.iter().enumerate() {
        order.swap(row, row + word as usize % (rows - row));
    }
    Ok(smallvec![value.take_rows(&order)?])
}

fn multinomial_shape(cx: &Infer<'_>) -> Result<Shapes> {
    let [batch, classes] = cx.dims(0)?;
    ensure!(classes != Some(0), "'logits' must have at least one class");
    infer::one([batch, scalar_size(cx, 1)?])
}

/// A logit that is not finite is never drawn. A row with no other gives the number of classes.
fn multinomial(cx: &HostCall<'_>, start: Position) -> Result<Values> {
    let (shape, classes) = (cx.output_shape(0)?, cx.input(0).shape()[1]);
    let uniform = start.draw(cx, "StatelessRandomUniformV2", (DType::F64, shape.clone()), &[])?;
    let (mut logits, mut drawn) =
        (cx.cast(cx.input(0), DType::F64)?, try_with_capacity(shape.count())?);
    let (finite, count) =
        (|x: f64| if x.is_finite() { x } else { f64::NEG_INFINITY }, logits.count());
    cx.threads().for_rows(logits.as_mut_slice::<f64>()?, classes, count, &|_, rows| {
        tenrec_core::vectors!(for row in rows.chunks_mut(classes) {
            let peak = row.iter().fold(f64::MIN, |peak, &x| peak.max(finite(x)));
            row.iter_mut().for_each(|x| *x = finite(*x) - peak);
        });
        Ok(())
    })?;
    let sums = cx.run("Cumsum", smallvec![cx.run("Exp", smallvec![logits])?, Value::scalar(1)?])?;
    let fractions = uniform.as_slice::<f64>()?.chunks(shape[1].max(1));
    for (row, fractions) in sums.as_slice::<f64>()?.chunks(classes).zip(fractions) {
        let total = row[classes - 1];
        drawn.extend(fractions.iter().map(|u| row.partition_point(|&sum| sum <= u * total) as i64));
    }
    Ok(smallvec![Value::from_i64s(cx.output_dtype(0), shape, &drawn)?])
}
