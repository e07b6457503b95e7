//! Whole numbers in float32, which the optimiser keeps in bytes, and leaky activations.

use fastrand::Rng;

use super::*;

fn bytes(rng: &mut Rng, dtype: DType, shape: &[usize]) -> Value {
    let least = if dtype == DType::I8 { -128 } else { 0 };
    let codes = Vec::from_iter((0..shape.iter().product()).map(|_| least + rng.i64(0..256)));
    Value::from_i64s(dtype, shape, &codes).unwrap()
}

fn cast(b: &mut Builder, x: Wire, dtype: DType) -> Wire {
    b.with("Cast", attrs! { "DstT" => dtype }, &[x])
}

fn steps(b: &mut Builder, stored: Wire, zero: f32) -> Wire {
    let floats = cast(b, stored, DType::F32);
    b.by("Sub", floats, scalar(zero))
}

/// Factors are powers of two, so that no order of the arithmetic rounds differently.
fn round(b: &mut Builder, x: Wire, factor: f32, low: f32) -> Wire {
    let scaled = b.by("Mul", x, scalar(factor));
    let raised = b.by("Maximum", scaled, scalar(low));
    let clamped = b.by("Minimum", raised, scalar(low + 255.0));
    let rounded = b.op("Round", &[clamped]);
    let whole = cast(b, rounded, DType::I32);
    cast(b, whole, DType::F32)
}

fn conv(b: &mut Builder, rng: &mut Rng, x: Wire, filter: [usize; 4], low: f32) -> Wire {
    let (dtype, zero) = if rng.bool() { (DType::I8, 0.0) } else { (DType::U8, 120.0) };
    let stored = b.constant(bytes(rng, dtype, &[filter[3], filter[0], filter[1], filter[2]]));
    let weights = steps(b, stored, zero);
    let weights = b.by("Transpose", weights, vector(&[1, 2, 3, 0]));
    let sums =
        b.with("Conv2D", attrs! { "strides" => [1, 1, 1, 1], "padding" => "SAME" }, &[x, weights]);
    round(b, sums, 1.0 / 1024.0, low)
}

/// The kernels that ran. The result must be the very one without optimisation.
#[track_caller]
fn exact(b: &Builder, feeds: &[(Wire, Value)], y: Wire) -> Vec<String> {
    let (got, kernels) = b.start(Options::default()).trace(feeds, y);
    assert!(got == b.start(Options { optimize: false, ..Options::default() }).get(feeds, y));
    kernels
}

/// Arm may have them too.
fn has_integer_kernels() -> bool {
    cfg!(target_arch = "x86_64") && tenrec_cpu::Cpu::new(None).instruction_set() != "baseline"
}

#[test]
fn a_residual_network_is_one_kernel_for_each_layer() {
    for seed in 0..8 {
        let (mut b, rng) = (Builder::default(), &mut Rng::with_seed(seed));
        let input = b.placeholder(DType::I8);
        let x = steps(&mut b, input, -3.0);
        let first = conv(&mut b, rng, x, [3, 3, 3, 24], 0.0);
        let window =
            attrs! { "ksize" => [1, 3, 3, 1], "strides" => [1, 2, 2, 1], "padding" => "SAME" };
        let pooled = b.with("MaxPool", window, &[first]);
        let wide = conv(&mut b, rng, pooled, [1, 1, 24, 64], -100.0);
        let spread = conv(&mut b, rng, wide, [3, 3, 1, 64], -7.0);
        let narrow = conv(&mut b, rng, spread, [1, 1, 64, 24], -128.0);
        let terms = [b.by("Mul", pooled, scalar(0.5f32)), b.by("Mul", narrow, scalar(0.75f32))];
        let sum = b.op("AddV2", &terms);
        let sum = round(&mut b, sum, 0.5, -60.0);
        let stored = b.by("AddV2", sum, scalar(60f32));
        let y = cast(&mut b, stored, DType::U8);
        let kernels = exact(&b, &[(input, bytes(rng, DType::I8, &[2, 9, 20, 3]))], y);
        assert!(
            !has_integer_kernels()
                || kernels == ["map", "conv", "pool", "conv", "conv", "conv", "map"],
            "{kernels:?}"
        );
    }
}

#[test]
fn codes_of_different_ranges_are_joined_padded_and_read_as_floats() {
    for lows in [[0.0, 0.0], [-20.0, -20.0], [-128.0, -3.0], [-255.0, 0.0], [5.0, 5.0]] {
        let (mut b, rng) = (Builder::default(), &mut Rng::with_seed(1));
        let input = b.placeholder(DType::U8);
        let x = steps(&mut b, input, 130.0);
        let [left, right] = lows.map(|low| conv(&mut b, rng, x, [1, 1, 8, 16], low));
        let axis = b.constant(scalar(3));
        let joined = b.op("ConcatV2", &[left, right, axis]);
        let padded = b.by("Pad", joined, tensor(&[4, 2], &[0, 0, 0, 0, 0, 0, 1, 3]));
        let mixed = conv(&mut b, rng, padded, [2, 2, 36, 16], -128.0);
        let sum = b.op("AddV2", &[mixed, left]);
        let sum = round(&mut b, sum, 1.0, -128.0);
        let y = b.op("Mul", &[sum, mixed]);
        exact(&b, &[(input, bytes(rng, DType::U8, &[1, 5, 6, 8]))], y);
    }
}

#[test]
fn sums_of_bytes_stay_exact_unless_they_become_floats() {
    for dtype in [DType::F32, DType::I64] {
        let (mut b, rng) = (Builder::default(), &mut Rng::with_seed(2));
        let x = b.placeholder(DType::I8);
        let filled = |code, shape: [usize; 2]| {
            Value::from_i64s(DType::I8, shape, &vec![code; shape[0] * shape[1]])
        };
        let weights = b.constant(filled(127, [3001, 20]).unwrap());
        let sums = b.with("BatchMatMulV3", attrs! { "Tout" => DType::I32 }, &[x, weights]);
        let y = cast(&mut b, sums, dtype);
        for input in [filled(-127, [3, 3001]).unwrap(), bytes(rng, DType::I8, &[3, 3001])] {
            exact(&b, &[(x, input)], y);
        }
    }
}

#[test]
fn rounding_alone_keeps_a_nan() {
    let (mut b, rng) = (Builder::default(), &mut Rng::with_seed(3));
    let x = b.placeholder(DType::F32);
    let raised = b.by("Maximum", x, scalar(0f32));
    let clamped = b.by("Minimum", raised, scalar(255f32));
    let rounded = b.op("Round", &[clamped]);
    let stored = b.constant(bytes(rng, DType::I8, &[32, 16]));
    let weights = cast(&mut b, stored, DType::F32);
    let y = b.op("MatMul", &[rounded, weights]);
    let got = b.start(Options::default()).get(&[(x, tensor(&[1, 32], &[f32::NAN; 32]))], y);
    assert!(got.to_f64s().unwrap().iter().all(|y| y.is_nan()));
}

#[test]
fn a_leaky_activation_joins_the_product_however_it_is_written() {
    type Spelling = fn(&mut Builder, Wire, Value) -> Wire;
    let spellings: [(Spelling, usize); 4] = [
        (|b, x, slopes| b.by("Prelu", x, slopes), 1),
        (|b, x, _| b.op("LeakyRelu", &[x]), 1),
        (
            |b, x, slopes| {
                let (above, negated) = (b.op("Relu", &[x]), b.op("Neg", &[x]));
                let below = b.op("Relu", &[negated]);
                let leaked = b.by("Mul", below, slopes);
                b.op("AddV2", &[above, leaked])
            },
            1,
        ),
        // With a slope above 1, this is no such activation.
        (
            |b, x, _| {
                let scaled = b.by("Mul", x, scalar(3f32));
                b.op("Maximum", &[scaled, x])
            },
            2,
        ),
    ];
    for (spell, count) in spellings {
        let (mut b, rng) = (Builder::default(), &mut Rng::with_seed(4));
        let x = b.placeholder(DType::F32);
        let product = b.by("MatMul", x, noise(rng, &[8, 21]));
        let y = spell(&mut b, product, noise(rng, &[21]));
        assert_eq!(exact(&b, &[(x, noise(rng, &[30, 8]))], y).len(), count);
    }
}
