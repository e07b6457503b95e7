//! What the passes recognise, and what they must leave alone.

use std::f32::consts::{FRAC_1_SQRT_2, SQRT_2};

use fastrand::Rng;

use super::*;

/// The kernels that run for the graph that `write` builds, which must also give what it gives
/// without optimisation.
#[track_caller]
fn described(
    shape: &[usize],
    write: impl FnOnce(&mut Builder, Wire, &mut Rng) -> Wire,
) -> Vec<String> {
    let (mut b, rng) = (Builder::default(), &mut Rng::with_seed(2));
    let x = b.placeholder(DType::F32);
    let y = write(&mut b, x, rng);
    let feeds = [(x, noise(rng, shape))];
    let (result, kernels) = b.start(Options::default()).describe(&feeds, y);
    let plain = b.start(Options { optimize: false, ..Options::default() }).get(&feeds, y);
    assert_close(&result, &plain, "optimised and plain");
    kernels
}

#[track_caller]
fn kernels(
    shape: &[usize],
    write: impl FnOnce(&mut Builder, Wire, &mut Rng) -> Wire,
) -> Vec<String> {
    builder::primitives(&described(shape, write))
}

fn conv(b: &mut Builder, x: Wire, padding: &str, rng: &mut Rng) -> Wire {
    let filter = b.constant(noise(rng, &[3, 3, 4, 4]));
    b.with("Conv2D", attrs! { "strides" => [1, 1, 1, 1], "padding" => padding }, &[x, filter])
}

/// As Keras 3 writes it.
fn batch_norm(b: &mut Builder, x: Wire, rng: &mut Rng) -> Wire {
    let variance = b.constant(vector(&[0.5f32, 1.0, 2.0, 3.0]));
    let inverse = b.op("Rsqrt", &[variance]);
    let centred = b.by("Sub", x, noise(rng, &[4]));
    let scaled = b.op("Mul", &[centred, inverse]);
    b.by("AddV2", scaled, noise(rng, &[4]))
}

#[test]
fn a_residual_block_is_only_its_convolutions() {
    let found = kernels(&[2, 6, 5, 4], |b, x, rng| {
        let padded = b.by("Pad", x, tensor(&[4, 2], &[0, 0, 2, 0, 1, 1, 0, 0]));
        let [left, right] = [(padded, "VALID"), (x, "SAME")].map(|(x, padding)| {
            let y = conv(b, x, padding, rng);
            let y = b.by("BiasAdd", y, noise(rng, &[4]));
            batch_norm(b, y, rng)
        });
        let sum = b.op("AddV2", &[left, right]);
        b.op("Relu6", &[sum])
    });
    assert_eq!(found, ["conv", "conv"]);
}

#[test]
fn padding_that_is_not_zero_stays() {
    let found = kernels(&[1, 4, 4, 4], |b, x, rng| {
        let (amounts, fill) =
            (b.constant(tensor(&[4, 2], &[0, 0, 1, 1, 1, 1, 0, 0])), b.constant(scalar(1f32)));
        let padded = b.op("PadV2", &[x, amounts, fill]);
        conv(b, padded, "VALID", rng)
    });
    assert_eq!(found, ["copy", "conv"]);
}

/// As TensorFlow writes a dilated convolution. `margins` has the paddings and then the crops.
fn between_blocks(
    b: &mut Builder,
    x: Wire,
    rates: [[i32; 2]; 2],
    margins: [[i32; 4]; 2],
    layer: impl FnOnce(&mut Builder, Wire) -> Wire,
) -> Wire {
    let rates = rates.map(|rates| b.constant(vector(&rates)));
    let margins = margins.map(|margins| b.constant(tensor(&[2, 2], &margins)));
    let dealt = b.op("SpaceToBatchND", &[x, rates[0], margins[0]]);
    let y = layer(b, dealt);
    b.op("BatchToSpaceND", &[y, rates[1], margins[1]])
}

#[test]
fn a_convolution_between_blocks_is_a_dilated_one() {
    let rng = &mut Rng::with_seed(5);
    for round in 0..60 {
        let [rows, columns] = [rng.i32(1..4), rng.i32(2..5)];
        let [height, width] = [rng.i32(2 * rows..12), rng.i32(2 * columns..12)];
        let [below, right] = [(-height).rem_euclid(rows), (-width).rem_euclid(columns)];
        let (padding, reach) = if round % 3 == 0 { ("SAME", 0) } else { ("VALID", 1) };
        let [top, left] = [reach * rows, reach * columns];
        let margins = [[top, top + below, left, left + right], [0, below, 0, right]];
        let op = ["Conv2D", "DepthwiseConv2dNative"][round % 2];
        let shape = [rng.usize(1..3), height as usize, width as usize, 4];
        let found = kernels(&shape, |b, x, rng| {
            let y = between_blocks(b, x, [[rows, columns]; 2], margins, |b, x| {
                let filter = b.constant(noise(rng, &[3, 3, 4, [4, 1][round % 2]]));
                b.with(op, attrs! { "strides" => [1, 1, 1, 1], "padding" => padding }, &[x, filter])
            });
            batch_norm(b, y, rng)
        });
        assert_eq!(found, ["conv"], "{shape:?} at {rows} x {columns}");
    }
}

#[test]
fn blocks_that_come_back_in_another_shape_or_place_are_copied() {
    let with = |rates, crops| {
        kernels(&[1, 12, 12, 4], |b, x, rng| {
            between_blocks(b, x, rates, [[0; 4], crops], |b, x| conv(b, x, "SAME", rng))
        })
    };
    assert_eq!(with([[2, 3], [3, 2]], [0; 4]), ["copy", "conv", "copy"]);
    assert_eq!(with([[2, 3]; 2], [1, 0, 0, 1]), ["conv", "copy"]);
}

#[test]
fn a_convolution_along_one_axis_absorbs_each_padding() {
    let found = kernels(&[2, 9, 4], |b, x, rng| {
        let causal = b.by("Pad", x, tensor(&[3, 2], &[0, 0, 2, 0, 0, 0]));
        let both = b.by("Pad", causal, tensor(&[3, 2], &[0, 0, 1, 3, 0, 0]));
        let image = b.by("ExpandDims", both, scalar(1));
        let filter = b.constant(noise(rng, &[1, 3, 4, 4]));
        let attrs = attrs! { "strides" => [1, 1, 2, 1], "padding" => "VALID" };
        b.with("Conv2D", attrs, &[image, filter])
    });
    assert_eq!(found, ["conv"]);
}

#[test]
fn a_dense_block_grows_in_place_unless_a_part_is_read_later() {
    for (axis, rereads) in [(3, false), (3, true), (1, false), (0, false)] {
        let found = described(&[2, 3, 5, 4], |b, x, rng| {
            let (axis, mut stages) = (b.constant(scalar(axis)), vec![x]);
            let rest = b.constant(vector(&[0, 1, 2, 3]));
            for _ in 0..5 {
                let so_far = stages[stages.len() - 1];
                let scaled = b.by("Mul", so_far, noise(rng, &[5, 1]));
                let total = b.op("Mean", &[scaled, rest]);
                let part = b.op("AddV2", &[x, total]);
                stages.push(b.op("ConcatV2", &[so_far, part, axis]));
            }
            let late = b.op("Max", &[stages[if rereads { 3 } else { 5 }], rest]);
            b.op("Mul", &[stages[5], late])
        });
        // A link's first piece is the chain's whole array.
        let (array, links) = if rereads { ("copy [480]", 3) } else { ("copy [720]", 5) };
        assert_eq!(found.iter().filter(|it| *it == array).count(), links, "{found:?}");
    }
}

#[test]
fn activations_are_found_in_any_spelling_and_only_with_the_right_constants() {
    type Spelling = fn(&mut Builder, Wire) -> Wire;
    fn times_x(b: &mut Builder, x: Wire, steps: &[(&str, Option<f32>)]) -> Wire {
        let step = |y, &(op, number): &(&str, Option<f32>)| match number {
            Some(number) => b.by(op, y, scalar(number)),
            None => b.op(op, &[y]),
        };
        let factor = steps.iter().fold(x, step);
        b.op("Mul", &[x, factor])
    }
    let fused: [Spelling; 5] = [
        |b, x| times_x(b, x, &[("Sigmoid", None)]),
        |b, x| {
            times_x(
                b,
                x,
                &[
                    ("RealDiv", Some(SQRT_2)),
                    ("Erf", None),
                    ("AddV2", Some(1.0)),
                    ("Mul", Some(0.5)),
                ],
            )
        },
        |b, x| {
            times_x(
                b,
                x,
                &[
                    ("Neg", None),
                    ("Mul", Some(FRAC_1_SQRT_2)),
                    ("Erfc", None),
                    ("RealDiv", Some(2.0)),
                ],
            )
        },
        |b, x| times_x(b, x, &[("AddV2", Some(3.0)), ("Relu6", None), ("RealDiv", Some(6.0))]),
        |b, x| {
            let cube = b.by("Pow", x, scalar(3f32));
            let cube = b.by("Mul", cube, scalar(0.044715f32));
            let inner = b.op("AddV2", &[x, cube]);
            let inner = b.by("Mul", inner, scalar(0.797_884_6_f32));
            let (tanh, half) = (b.op("Tanh", &[inner]), b.by("Mul", x, scalar(0.5f32)));
            let factor = b.by("AddV2", tanh, scalar(1f32));
            b.op("Mul", &[half, factor])
        },
    ];
    let near_miss: Spelling = |b, x| times_x(b, x, &[("Mul", Some(1.702)), ("Sigmoid", None)]);
    let after_matmul = |activation: Spelling| {
        kernels(&[5, 16], |b, x, rng| {
            let y = b.by("MatMul", x, noise(rng, &[16, 8]));
            let y = b.by("BiasAdd", y, noise(rng, &[8]));
            activation(b, y)
        })
    };
    fused.into_iter().for_each(|activation| assert_eq!(after_matmul(activation), ["matmul"]));
    assert_eq!(after_matmul(near_miss), ["matmul", "map"]);
}

fn mean(b: &mut Builder, x: Wire, axis: i32) -> Wire {
    let axis = b.constant(scalar(axis));
    b.with("Mean", attrs! { "keep_dims" => true }, &[x, axis])
}

/// Keras 2 distributes the scale. Keras 3 corrects the variance for rounding in the mean.
fn layer_norm(b: &mut Builder, x: Wire, axis: i32, is_keras_3: bool, rng: &mut Rng) -> Wire {
    let m = mean(b, x, axis);
    let (centred, squares) = (b.op("Sub", &[x, m]), b.op("SquaredDifference", &[x, m]));
    let mut variance = mean(b, squares, axis);
    if is_keras_3 {
        let (squares, drift) = (b.op("Square", &[centred]), mean(b, centred, axis));
        let terms = [mean(b, squares, axis), b.op("Square", &[drift])];
        let difference = b.op("Sub", &terms);
        variance = b.by("Maximum", difference, scalar(0f32));
    }
    let padded = b.by("AddV2", variance, scalar(1e-3f32));
    let inverse = b.op("Rsqrt", &[padded]);
    let (scale, shift) = (b.by("Mul", inverse, noise(rng, &[6])), b.constant(noise(rng, &[6])));
    if is_keras_3 {
        let scaled = b.op("Mul", &[centred, scale]);
        return b.op("AddV2", &[scaled, shift]);
    }
    let (scaled, moved) = (b.op("Mul", &[x, scale]), b.op("Mul", &[m, scale]));
    let offset = b.op("Sub", &[shift, moved]);
    b.op("AddV2", &[scaled, offset])
}

#[test]
fn layer_norm_is_found_over_the_last_axis() {
    for is_keras_3 in [false, true] {
        for shape in [[2, 6, 6], [1, 1, 6]] {
            assert_eq!(
                kernels(&shape, |b, x, rng| layer_norm(b, x, -1, is_keras_3, rng)),
                ["layer-norm"]
            );
        }
        let across = kernels(&[2, 6, 6], |b, x, rng| layer_norm(b, x, 1, is_keras_3, rng));
        assert!(!across.contains(&"layer-norm".into()));
    }
}

#[test]
fn a_large_map_that_is_only_reduced_is_never_stored() {
    let cases: [(&[usize], &[i32], &[usize]); 4] = [
        (&[2, 96, 64, 12], &[1, 2], &[2, 1, 1, 12]),
        (&[6, 40, 50, 8], &[0, 1, 2], &[8]),
        (&[3, 90_000], &[1], &[3, 1]),
        (&[300, 256], &[0, 1], &[256]),
    ];
    for (shape, axes, centres) in cases {
        for op in ["Mean", "Max"] {
            let found = kernels(shape, |b, x, rng| {
                let backwards = b.by("ReverseV2", x, vector(&[0]));
                let squares = b.by("SquaredDifference", backwards, noise(rng, centres));
                b.by(op, squares, vector(axes))
            });
            assert_eq!(found, ["map-reduce"], "{shape:?}");
        }
    }
}

#[test]
fn slices_and_transposes_are_read_in_place() {
    let found = kernels(&[4, 8], |b, x, _| {
        let axis = b.constant(scalar(1));
        let halves = b.ops("Split", attrs! { "num_split" => 2 }, &[axis, x]);
        let (gate, turned) =
            (b.op("Sigmoid", &halves[..1]), b.by("Transpose", halves[1], vector(&[1, 0])));
        let gated = b.op("Mul", &[gate, halves[1]]);
        b.op("MatMul", &[gated, turned])
    });
    assert_eq!(found, ["map", "matmul"]);
}

#[test]
fn a_long_chain_of_copies_becomes_a_few() {
    let found = kernels(&[3, 5], |b, x, _| {
        (0..201).fold(x, |x, turn| b.by("ReverseV2", x, vector(&[turn % 2])))
    });
    assert_eq!(found, ["copy"; 4]);
}

#[test]
fn what_is_written_twice_runs_once() {
    let found = kernels(&[3, 5], |b, x, _| {
        let [first, twin, other] = [false, false, true].map(|reverse| {
            let axis = b.constant(scalar(1));
            b.with("Cumsum", attrs! { "reverse" => reverse }, &[x, axis])
        });
        b.op("AddN", &[first, twin, other])
    });
    assert_eq!(found, ["scan", "scan", "map"]);
}

#[test]
fn random_numbers_are_drawn_for_each_node() {
    let mut b = Builder::default();
    let shape = b.constant(vector(&[8]));
    let draws =
        [(); 2].map(|()| b.with("RandomUniform", attrs! { "dtype" => DType::F32 }, &[shape]));
    let values = b.run(&[], &draws).unwrap();
    assert_ne!(values[0], values[1]);
}
