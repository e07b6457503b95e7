//! Winograd's algorithms on data that they round badly. Each output is judged by its own terms.

use super::*;

/// Gives an element from its index and a uniform number in `[-1, 1)`.
type Pattern = fn([usize; 4], f32) -> f32;

const PLAIN: Pattern = |_, x| x;
const POSITIVE: Pattern = |_, x| x.abs();
const WHOLE: Pattern = |_, x| (x * 9.0).round();

fn in_hole([_, row, column, _]: [usize; 4]) -> bool {
    (5..14).contains(&row) && (3..17).contains(&column)
}

fn filled(rng: &mut Rng, shape: Shape, pattern: Pattern) -> Value {
    let dims: [usize; 4] = shape[..].try_into().unwrap();
    let element = |mut flat: usize| {
        let mut index = [0; 4];
        for axis in (0..4).rev() {
            (index[axis], flat) = (flat % dims[axis], flat / dims[axis]);
        }
        pattern(index, rng.f32() * 2.0 - 1.0)
    };
    let elements = Vec::from_iter((0..shape.count()).map(element));
    Value::from_slice([elements.len()], &elements).unwrap().stamped()
}

fn case(rng: &mut Rng, prim: Prim, shapes: [Shape; 3], [a, b]: [Pattern; 2]) -> Case {
    let [first, second, output] = shapes;
    Case {
        prim,
        inputs: vec![filled(rng, first, a), filled(rng, second, b)],
        count: output.count(),
    }
}

/// Each form that applies a filter: both squares, the input's gradient, and lines along each axis.
fn filterings(patterns: [Pattern; 2]) -> Vec<Case> {
    let rng = &mut Rng::with_seed(12);
    let sizes = [
        [2, 21, 26, 20, 32, 3, 3],
        [1, 9, 9, 96, 200, 3, 3],
        [1, 26, 19, 72, 80, 7, 1],
        [1, 20, 61, 8, 8, 3, 21],
    ];
    let mut cases = Vec::new();
    for conv in sizes.map(|sizes| unstrided(rng, sizes)) {
        let [x, w, y] = [conv.input_shape(), conv.filter_shape(), conv.output_shape()];
        if cases.is_empty() {
            let shapes = [y.clone(), w.clone(), x.clone()];
            cases.push(case(rng, Prim::ConvInputGrad(conv.clone()), shapes, patterns));
        }
        cases.push(case(rng, Prim::Conv(conv, Epilogue::default()), [x, w, y], patterns));
    }
    cases
}

fn filter_gradient(patterns: [Pattern; 2]) -> Case {
    let rng = &mut Rng::with_seed(13);
    let conv = unstrided(rng, [3, 24, 24, 20, 32, 3, 3]);
    let shapes = [conv.input_shape(), conv.output_shape(), conv.filter_shape()];
    case(rng, Prim::ConvFilterGrad(conv), shapes, patterns)
}

/// Every output is within `precision` of the sum of its own terms' magnitudes. So it is zero if
/// they all are, and has their sign if they share one.
#[track_caller]
fn assert_local(case: &Case, precision: f64) {
    let expected = case.expected();
    for cpu in &Cpu::variants() {
        let runs = [true, false].map(|is_constant| case.run(cpu, is_constant));
        for got in runs.iter().map(|run| run.to_f64s().unwrap()) {
            for (at, (got, (wanted, size))) in got.iter().zip(&expected).enumerate() {
                let is_right = (got - wanted.re).abs() <= precision * size;
                assert!(
                    is_right,
                    "{got} at {at}, not {} of {size}: {cpu:?} {:?}",
                    wanted.re, case.prim
                );
            }
        }
    }
}

#[test]
fn ordinary_data_takes_the_transforms_unless_they_are_turned_off() {
    let rectified: Pattern = |_, x| x.max(0.0);
    let mut cases = filterings([rectified, PLAIN]);
    cases.push(filter_gradient([rectified, PLAIN]));
    for case in cases {
        let differs = |cpu: &Cpu| {
            let direct = case.run(&Cpu { uses_winograd: false, ..*cpu }, true);
            let pairs =
                std::iter::zip(case.run(cpu, true).to_f64s().unwrap(), direct.to_f64s().unwrap());
            pairs.filter(|(a, b)| a != b).count() > case.count / 2
        };
        assert!(Cpu::variants().iter().any(differs), "{:?}", case.prim);
    }
}

#[test]
fn no_pixel_reaches_beyond_its_windows() {
    let images: [Pattern; 7] = [
        |at, x| if in_hole(at) { 0.0 } else { x },
        |at, x| if in_hole(at) { x * 1e-7 } else { x },
        |at, x| if in_hole(at) { x * 1e-30 } else { 0.0 },
        |at, x| if at[1..3] == [6, 7] { 1e20 } else { x },
        |at, x| if at[1..] == [6, 7, 3] { -65535.0 } else { x },
        |at, x| if at[1..] == [4, 8, 0] { 1e38 } else { x },
        |_, x| if x > 0.99 { x } else { 0.0 },
    ];
    for image in images {
        filterings([image, PLAIN]).iter().for_each(|case| assert_local(case, 3e-5));
    }
}

#[test]
fn a_window_counts_only_what_meets_a_weight() {
    let masked_channels: Pattern = |at, x| if in_hole(at) && at[3] % 2 == 0 { 0.0 } else { x };
    let pairs: [[Pattern; 2]; 5] = [
        [masked_channels, |at, w| if at[2] % 2 == at[3] % 2 { w } else { 0.0 }],
        [masked_channels, |at, w| if at[3] == 5 && at[2] % 2 == 1 { w * 1e-9 } else { w }],
        [
            |at, x| if at[2] % 3 == 0 { 0.0 } else { x },
            |at, w| if at[..2] == [0, 0] { w } else { 0.0 },
        ],
        [
            |at, x| {
                if at[3] == 1 {
                    x * 1e9
                } else if in_hole(at) {
                    0.0
                } else {
                    x
                }
            },
            |at, w| if at[2] == 1 { w * 1e-18 } else { w },
        ],
        [|_, x| if x > 0.9 { x } else { 0.0 }, |_, w| if w.abs() < 0.1 { 0.0 } else { w.abs() }],
    ];
    for patterns in pairs {
        filterings(patterns).iter().for_each(|case| assert_local(case, 3e-5));
    }
}

#[test]
fn a_filter_gradient_sums_only_its_own_terms() {
    let pairs: [[Pattern; 2]; 5] = [
        [|at, x| if in_hole(at) { 1e6 } else { x }, |at, y| if at[1] > 17 { y } else { 0.0 }],
        [
            |at, x| if at[1] % 4 == 0 { x.abs() } else { 0.0 },
            |at, y| if at[1] % 4 == 0 { y.abs() } else { 0.0 },
        ],
        [|at, x| if at[1..] == [0, 0, 3] { 1e12 } else { x }, POSITIVE],
        [
            |at, x| if at[3] == 2 && x < 0.98 { 0.0 } else { x },
            |at, y| if at[3] == 7 && y < 0.98 { 0.0 } else { y },
        ],
        [PLAIN, |at, y| y * if in_hole(at) { 1e-25 } else { 0.0 }],
    ];
    pairs.into_iter().for_each(|patterns| assert_local(&filter_gradient(patterns), 3e-5));
}

#[test]
fn small_integers_give_exact_sums() {
    let mask: Pattern = |_, x| f32::from(x > -0.8);
    for patterns in [[WHOLE, WHOLE], [mask, |_, _| 1.0], [WHOLE, |_, w| (w * 8.0).round() / 16.0]] {
        filterings(patterns).iter().for_each(|case| assert_local(case, 0.0));
    }
    assert_local(&filter_gradient([WHOLE, mask]), 0.0);
}

#[test]
fn pixels_that_are_computed_directly_get_the_epilogue() {
    let rng = &mut Rng::with_seed(14);
    for wide in [3, 3, 3, 9, 9] {
        let conv = unstrided(rng, [1, 29, 30, 32, 35, 3, wide]);
        let mut case = with_gradients(rng, DType::F32, conv.clone()).remove(0);
        case.inputs[0] = filled(rng, conv.input_shape(), |at, x| if in_hole(at) { 0.0 } else { x });
        case.check();
    }
}
