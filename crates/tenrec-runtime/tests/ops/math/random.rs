//! The expected samples are those that TensorFlow 2.22 draws.

use super::*;

#[test]
fn seeded_ops_continue_their_stream() {
    let cases = [
        ("RandomUniform", [[0.496_753_3f32, 0.256_065_8], [0.576_629_6, 0.891_705]]),
        ("RandomStandardNormal", [[1.182_071, -0.045_073_86], [-0.660_173_2, 0.815_647_9]]),
    ];
    for (op, calls) in cases {
        for first_two in calls {
            let attrs = attrs! {"dtype" => DType::F32, "seed" => 7, "seed2" => -3};
            assert_close(
                &run(op, attrs, &[vector(&[15])]).rows(0..2).unwrap(),
                &vector(&first_two),
            );
        }
    }
    let integers = run(
        "RandomUniformInt",
        attrs! {"seed" => 1},
        &[vector(&[3]), scalar(-5i64), scalar(1000i64)],
    );
    assert_eq!(integers, vector(&[788i64, 724, 451]));
    let classes =
        || run("Multinomial", attrs! {"seed" => 5}, &[tensor(&[1, 9], &[0f32; 9]), scalar(5)]);
    assert_eq!(
        [classes(), classes()],
        [[4, 3, 1, 7, 2], [0, 6, 0, 7, 1]].map(|row: [i64; 5]| tensor(&[1, 5], &row))
    );
    let shuffled = run("RandomShuffle", attrs! {"seed" => 4}, &[vector(&Vec::from_iter(0..10))]);
    assert_eq!(shuffled, vector(&[1, 2, 5, 7, 3, 6, 0, 9, 4, 8]));
}

#[test]
fn unseeded_ops_never_repeat() {
    let draw = || run("TruncatedNormal", attrs! {"dtype" => DType::F64}, &[vector(&[500])]);
    assert_ne!(draw(), draw());
    assert!(draw().to_f64s().unwrap().iter().all(|x| x.abs() < 2.0));
}

#[test]
fn a_seed_stands_for_a_key_and_a_counter() {
    let (shape, seed) = (vector(&[2, 3]), vector(&[-1, 2]));
    let state = run_all("StatelessRandomGetKeyCounterAlg", attrs! {}, std::slice::from_ref(&seed));
    let (key, counter) = (17_920_545_180_917_238_815u64, 139_143_306_436_182_141u64);
    assert_eq!(state, [vector(&[key]), vector(&[0, counter]), scalar(1)]);
    let mut keyed = [vec![shape.clone()], state].concat();
    let samples = run("StatelessRandomNormalV2", attrs! {}, &keyed);
    assert_eq!(samples, run("StatelessRandomNormal", attrs! {}, &[shape, seed]));
    keyed[3] = scalar(2);
    assert_fails("StatelessRandomNormalV2", attrs! {}, &keyed, Code::Unimplemented, "Philox");
}

#[test]
fn integer_ranges_may_be_wide_but_not_empty() {
    let inputs = |low: i32, high: i32| [vector(&[64]), vector(&[1, 2]), scalar(low), scalar(high)];
    let wide = run("StatelessRandomUniformInt", attrs! {}, &inputs(i32::MIN, i32::MAX));
    let quarters = Vec::from_iter(wide.to_i64s().unwrap().iter().map(|n| n >> 30));
    assert!((-2..2).all(|quarter| quarters.contains(&quarter)));
    assert_invalid("StatelessRandomUniformInt", attrs! {}, &inputs(3, 3), "must be below");
}

#[test]
fn classes_are_drawn_by_their_weight() {
    let logits = tensor(&[1, 3], &[1000.0, -INF, 1000.0 + 3f64.ln()]);
    let drawn = run("StatelessMultinomial", attrs! {}, &[logits, scalar(4000), vector(&[1, 2])]);
    let count = |class| drawn.to_i64s().unwrap().iter().filter(|&&drawn| drawn == class).count();
    assert!(count(1) == 0 && count(2).abs_diff(3000) < 100);
    assert_invalid("Multinomial", attrs! {}, &[zeros(&[1, 0]), scalar(1)], "at least one class");
}
