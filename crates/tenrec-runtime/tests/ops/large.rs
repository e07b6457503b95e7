//! Ops at sizes that threads share and that take their quick ways, against plain definitions.

use fastrand::Rng;
use tenrec_ops::attrs;

use super::*;

fn wholes(count: usize, bound: i32) -> Vec<i32> {
    let mut rng = Rng::with_seed(count as u64);
    (0..count).map(|_| rng.i32(0..bound)).collect()
}

fn floats(count: usize) -> Vec<f32> {
    wholes(count, 1000).into_iter().map(|x| x as f32 / 1000.0).collect()
}

#[test]
fn counts_and_sums_cover_every_part() {
    let (mut ids, mut counts) = (wholes(70_001, 90), vec![0; 80]);
    ids.iter().filter(|&&id| id < 80).for_each(|&id| counts[id as usize] += 1);
    let inputs = [vector(&ids), scalar(80), vector::<i32>(&[])];
    assert_eq!(run("Bincount", attrs! {}, &inputs), vector(&counts));
    ids.retain(|&id| id < 80);
    let inputs = [vector(&ids), vector(&[0, 80]), scalar(80)];
    assert_eq!(run("HistogramFixedWidth", attrs! {}, &inputs), vector(&counts));
    ids.sort_unstable();
    let ones = tensor(&[ids.len(), 2], &vec![1f32; 2 * ids.len()]);
    let sums = Vec::from_iter(counts.iter().flat_map(|&count| [count as f32; 2]));
    assert_eq!(run("SegmentSum", attrs! {}, &[ones, vector(&ids)]), tensor(&[80, 2], &sums));
}

#[test]
fn where_finds_every_element_in_order() {
    let numbers = wholes(7 * 211 * 101, 3);
    let found = (0..numbers.len() as i64).filter(|&at| numbers[at as usize] != 0);
    let want = Vec::from_iter(found.flat_map(|at| [at / (211 * 101), at / 101 % 211, at % 101]));
    let got = run("Where", attrs! {}, &[tensor(&[7, 211, 101], &numbers)]);
    assert_eq!(got, tensor(&[want.len() / 3, 3], &want));
}

#[test]
fn bounds_are_found_in_lists_of_every_length() {
    let values = Vec::from_iter(-1..13);
    for len in 0..20 {
        let mut sorted = wholes(len, 12);
        sorted.sort_unstable();
        for (op, slack) in [("LowerBound", 0), ("UpperBound", 1)] {
            let place = |value| sorted.partition_point(|&x| x < value + slack) as i32;
            let got = run(op, attrs! {}, &[tensor(&[1, len], &sorted), tensor(&[1, 14], &values)]);
            assert_eq!(
                got,
                tensor(&[1, 14], &Vec::from_iter(values.iter().map(place))),
                "{op} {len}"
            );
        }
    }
}

#[test]
fn a_real_transform_of_three_axes_is_part_of_the_complex_one_and_inverts() {
    let (signal, lengths) = (tensor(&[2, 11, 30, 21], &floats(13_860)), vector(&[11, 30, 21]));
    let spectrum = run("RFFT3D", attrs! {}, &[signal.clone(), lengths.clone()]);
    let whole = run(
        "FFT3D",
        attrs! {},
        &[run("Cast", attrs! {"DstT" => DType::C64}, std::slice::from_ref(&signal))],
    );
    let half = run("Slice", attrs! {}, &[whole, vector(&[0; 4]), vector(&[2, 11, 30, 11])]);
    let pairs = spectrum.to_complexes().unwrap().into_iter().zip(half.to_complexes().unwrap());
    assert!(pairs.into_iter().all(|(a, b)| (a - b).norm() < 2e-3));
    assert_close(&run("IRFFT3D", attrs! {}, &[spectrum, lengths]), &signal);
}

#[test]
fn decimals_are_rounded_as_the_standard_library_does() {
    let mut rng = Rng::with_seed(3);
    let mut numbers = vec![0.5, 1.5, 2.5, -0.125, 0.0, -1e-7, 999_999_999.999_999_9, 1e-20, 1e30];
    numbers.extend((0..3000).map(|_| (rng.f64() - 0.5) * 10f64.powi(rng.i32(-8..11))));
    for precision in [0, 2, 6, 9] {
        let got = run("AsString", attrs! {"precision" => precision}, &[vector(&numbers)]);
        for (text, number) in got.strings().unwrap().iter().zip(&numbers) {
            assert_eq!(text, format!("{number:.precision$}").as_bytes());
        }
    }
}

#[test]
fn suppression_by_class_keeps_the_best_of_each_class_alone() {
    let (anchors, classes) = (300, 4);
    let (corners, scores) = (floats(4 * anchors), floats(anchors * classes));
    let mut want = Vec::new();
    for class in 0..classes {
        let own = Vec::from_iter(scores.iter().copied().skip(class).step_by(classes));
        let inputs = [
            tensor(&[anchors, 4], &corners),
            vector(&own),
            scalar(9),
            scalar(0.05f32),
            scalar(0.1f32),
        ];
        let kept = run("NonMaxSuppressionV3", attrs! {}, &inputs).to_i64s().unwrap();
        want.extend(kept.into_iter().map(|at| own[at as usize]));
    }
    want.sort_by(|a, b| b.total_cmp(a));
    let (boxes, scores) =
        (tensor(&[1, anchors, 1, 4], &corners), tensor(&[1, anchors, classes], &scores));
    let inputs = [boxes, scores, scalar(9), scalar(30), scalar(0.05f32), scalar(0.1f32)];
    assert_eq!(
        run_all("CombinedNonMaxSuppression", attrs! {}, &inputs)[1],
        tensor(&[1, 30], &want[..30])
    );
}
