//! Random numbers as a pure function of a seed, or of a Philox key and counter.

use tenrec_core::prim::Distribution;

use crate::prelude::*;

/// TensorFlow's numbers for the algorithms that mean Philox: by name, and "choose for me".
pub(super) const PHILOX: i32 = 1;
const AUTOMATIC: i32 = 3;

const THREEFRY: i64 = 2;

/// The key under which TensorFlow scrambles a seed into a key and a counter.
const SCRAMBLING_KEY: [u32; 2] = [0x3ec8_f720, 0x0246_1e29];

/// How many blocks of the generator TensorFlow sets aside for each sample.
pub(super) const BLOCKS_PER_SAMPLE: u64 = 256;

const SEEDED: &str = "shape: T, seed: Tseed -> output: dtype";
const KEYED: &str = "shape: Tshape, key: uint64, counter: uint64, alg: int32 -> output: dtype";

const fn sampler(name: &'static str, arguments: &'static str, attrs: &'static str) -> Op {
    Op::new(name, arguments, attrs)
        .infer(sample_shape)
        .lower_one(|cx| sample(cx, Distribution::Bits))
}

const fn seeded(name: &'static str, lower: LowerOneFn) -> Op {
    let attrs =
        "dtype: {floats} = float32; T: {int32, int64} = int32; Tseed: {int32, int64} = int64";
    sampler(name, SEEDED, attrs).reads_on_host(&["shape"]).lower_one(lower)
}

const fn keyed(name: &'static str, lower: LowerOneFn) -> Op {
    sampler(name, KEYED, "dtype: {floats} = float32; Tshape: {int32, int64} = int32")
        .reads_on_host(&["shape", "alg"])
        .lower_one(lower)
}

const fn scrambler(name: &'static str, arguments: &'static str) -> Op {
    Op::new(name, arguments, "Tseed: {int32, int64} = int64").lower(key_and_counter).infer(|cx| {
        check_seed(cx, 0)?;
        Ok(smallvec![[Some(1)].into(), [Some(2)].into(), PartialShape::scalar()])
    })
}

pub(super) const OPS: &[Op] = &[
    seeded("StatelessRandomUniform", |cx| sample(cx, Distribution::Uniform)),
    seeded("StatelessRandomNormal", |cx| sample(cx, Distribution::Normal)),
    seeded("StatelessTruncatedNormal", |cx| sample(cx, Distribution::TruncatedNormal)),
    keyed("StatelessRandomUniformV2", |cx| sample(cx, Distribution::Uniform)),
    keyed("StatelessRandomNormalV2", |cx| sample(cx, Distribution::Normal)),
    keyed("StatelessTruncatedNormalV2", |cx| sample(cx, Distribution::TruncatedNormal)),
    sampler(
        "StatelessRandomUniformFullInt",
        SEEDED,
        "dtype: {int32, int64, uint32, uint64} = uint64; T: {int32, int64} = int32; \
         Tseed: {int32, int64, uint32, uint64} = int64",
    )
    .reads_on_host(&["shape"]),
    sampler(
        "StatelessRandomUniformFullIntV2",
        KEYED,
        "dtype: {int32, int64, uint32, uint64} = uint64; Tshape: {int32, int64} = int32",
    )
    .reads_on_host(&["shape", "alg"]),
    sampler(
        "StatelessRandomUniformInt",
        "shape: T, seed: Tseed, minval: dtype, maxval: dtype -> output: dtype",
        "dtype: {int32, int64}; T: {int32, int64}; Tseed: {int32, int64} = int64",
    )
    .reads_on_host(&["shape", "minval", "maxval"])
    .infer(|cx| check_bounds(cx).and(sample_shape(cx)))
    .lower_one(sample_between),
    sampler(
        "StatelessRandomUniformIntV2",
        "shape: Tshape, key: uint64, counter: uint64, alg: int32, minval: dtype, maxval: dtype \
         -> output: dtype",
        "dtype: {int32, int64, uint32, uint64}; Tshape: {int32, int64} = int32",
    )
    .reads_on_host(&["shape", "alg", "minval", "maxval"])
    .infer(|cx| check_bounds(cx).and(sample_shape(cx)))
    .lower_one(sample_between),
    scrambler("StatelessRandomGetKeyCounter", "seed: Tseed -> key: uint64, counter: uint64"),
    scrambler(
        "StatelessRandomGetKeyCounterAlg",
        "seed: Tseed -> key: uint64, counter: uint64, alg: int32",
    ),
    Op::new("StatelessRandomGetAlg", "-> alg: int32", "")
        .stateful()
        .infer(infer::scalars)
        .lower(|cx| cx.output_constant(Value::scalar(PHILOX)?)),
    Op::new("RngReadAndSkip", "resource: resource, alg: int32, delta: uint64 -> value: int64", "")
        .reads_variables(&["resource"])
        .reads_on_host(&["alg"])
        .infer(skipped_shape)
        .lower(skip),
    Op::new("RngSkip", "resource: resource, algorithm: int64, delta: int64 ->", "")
        .reads_variables(&["resource"])
        .reads_on_host(&["algorithm"])
        .infer(skipped_shape)
        .lower(skip),
];

pub(super) fn check_seed(cx: &Infer<'_>, input: usize) -> Result<()> {
    let shape = cx.shape(input);
    ensure!(shape.admits(&[2]), "'seed' must have shape [2], but has shape {shape}");
    Ok(())
}

fn check_algorithm(cx: &Infer<'_>, input: usize) -> Result<()> {
    cx.check_scalar(input)?;
    let Some(id) = cx.int(input)? else { return Ok(()) };
    ensure!(id != THREEFRY, Unimplemented, "ThreeFry is not available: use Philox, {PHILOX}");
    let is_philox = id == PHILOX.into() || id == AUTOMATIC.into();
    ensure!(is_philox, "the algorithm must be {PHILOX} (Philox) or {AUTOMATIC} (any), not {id}");
    Ok(())
}

/// Inputs 1 to 3 are a key, a counter and an algorithm.
pub(super) fn check_key_and_counter(cx: &Infer<'_>) -> Result<()> {
    ensure!(cx.shape(1).admits(&[1]), "'key' must have shape [1]");
    let [words] = cx.dims(2)?;
    ensure!(words.is_none_or(|words| words >= 2), "'counter' must have at least 2 elements");
    check_algorithm(cx, 3)
}

fn takes_seed(call: &Call) -> bool {
    call.attrs.contains("Tseed")
}

fn sample_shape(cx: &Infer<'_>) -> Result<Shapes> {
    if takes_seed(cx.call) {
        check_seed(cx, 1)?
    } else {
        check_key_and_counter(cx)?
    }
    infer::one(cx.shape_from(0)?)
}

/// The last two inputs are the bounds of a range of integers.
pub(super) fn check_bounds(cx: &Infer<'_>) -> Result<()> {
    let [low, high] = [2, 1].map(|from_end| cx.inputs.len() - from_end);
    cx.check_scalar(low).and(cx.check_scalar(high))?;
    let exact = |n: i64| if cx.dtype(low) == DType::U64 { i128::from(n as u64) } else { n.into() };
    if let (Some(low), Some(high)) = (cx.int(low)?.map(exact), cx.int(high)?.map(exact))
        && cx.shape_from(0)?.count() > Some(0)
    {
        ensure!(low < high, "'minval' must be below 'maxval', but they are {low} and {high}");
    }
    Ok(())
}

/// The two 32-bit words of each integer of a vector, the low one first.
fn words(cx: &mut Lower<'_>, numbers: Val) -> Result<Val> {
    let (count, numbers) = (cx.count(numbers), cx.cast(numbers, DType::U64)?);
    let (column, shifts) = (cx.reshape(numbers, [count, 1])?, Value::vector(&[0u64, 32])?);
    let shifts = cx.constant(shifts);
    let shifted = cx.binary(BinaryOp::RightShift, column, shifts)?;
    let words = cx.cast(shifted, DType::U32)?;
    cx.reshape(words, [2 * count])
}

/// The key and the counter that a seed stands for.
fn scramble(cx: &mut Lower<'_>, seed: Val) -> Result<[Val; 2]> {
    let parts = [words(cx, seed)?, cx.constant(Value::vector(&SCRAMBLING_KEY)?)];
    let state = cx.concat(&parts, 0)?;
    let mixed = cx.prim(Prim::Random(Distribution::Bits), &[state], DType::U64, [2])?;
    let counter = [cx.zeros(DType::U64, [1])?, cx.narrow(mixed, 0, 1, 1)?];
    Ok([cx.narrow(mixed, 0, 0, 1)?, cx.concat(&counter, 0)?])
}

fn key_and_counter(cx: &mut Lower<'_>) -> Result<()> {
    for output in scramble(cx, cx.input(0))? {
        cx.output(output)?;
    }
    if cx.call.outputs.len() > 2 { cx.output_constant(Value::scalar(PHILOX)?) } else { Ok(()) }
}

fn draw(cx: &mut Lower<'_>, distribution: Distribution, dtype: DType) -> Result<Val> {
    let [key, counter] =
        if takes_seed(cx.call) { scramble(cx, cx.input(1))? } else { [cx.input(1), cx.input(2)] };
    let counter = cx.narrow(counter, 0, 0, 2)?;
    let state = cx.concat(&[counter, key], 0)?;
    let (state, shape) = (words(cx, state)?, cx.output_shape(0)?);
    cx.prim(Prim::Random(distribution), &[state], dtype, shape)
}

fn sample(cx: &mut Lower<'_>, distribution: Distribution) -> Result<Val> {
    draw(cx, distribution, cx.output_dtype(0))
}

fn sample_between(cx: &mut Lower<'_>) -> Result<Val> {
    let (dtype, last) = (cx.output_dtype(0), cx.inputs.len() - 1);
    let (low, high) = (cx.int(last - 1)?, cx.int(last)?);
    let unsigned = if dtype.size() == 4 { DType::U32 } else { DType::U64 };
    let range = cx.constant(Value::from_i64s(unsigned, [], &[high.wrapping_sub(low)])?);
    let low = cx.constant(Value::from_i64s(dtype, [], &[low])?);
    let bits = draw(cx, Distribution::Bits, unsigned)?;
    let offsets = cx.binary(BinaryOp::Mod, bits, range)?;
    let offsets = cx.cast(offsets, dtype)?;
    cx.add(offsets, low)
}

/// The variable of a generator holds a 128-bit counter, the low half first, and then a key.
fn skipped_shape(cx: &Infer<'_>) -> Result<Shapes> {
    check_algorithm(cx, 1).and(cx.check_scalar(2))?;
    infer::one([Some(3)])
}

fn skip(cx: &mut Lower<'_>) -> Result<()> {
    let [state, _, samples] = cx.args();
    let (dtype, shape) = (cx.dtype(state), cx.shape(state));
    let is_state = dtype == DType::I64 && shape.rank() == 1 && shape[0] >= 3;
    ensure!(is_state, "the state must be 3 or more int64 in a vector, but is {dtype}{shape}");
    let (samples, bits) = (cx.cast(samples, DType::U64)?, cx.cast(state, DType::U64)?);
    let (low, high) = (cx.narrow(bits, 0, 0, 1)?, cx.narrow(bits, 0, 1, 1)?);
    let blocks = cx.mul(samples, BLOCKS_PER_SAMPLE as f64)?;
    let advanced = cx.add(low, blocks)?;
    let wrapped = cx.less(advanced, low)?;
    let carry = cx.cast(wrapped, DType::U64)?;
    let parts = [advanced, cx.add(high, carry)?, cx.narrow(bits, 0, 2, shape[0] - 2)?];
    let next = cx.concat(&parts, 0)?;
    let next = cx.cast(next, DType::I64)?;
    cx.assign(0, next)?;
    if cx.call.outputs.is_empty() {
        return Ok(());
    }
    let previous = cx.narrow(state, 0, 0, 3)?;
    cx.output(previous)
}
