//! Gathering, scattering, searching and counting.

use tenrec_ops::attrs;

use super::array::{check, counting, refuse};
use super::*;

#[test]
fn slices_are_gathered() {
    let x = || counting(&[2, 3]);
    check("GatherV2", attrs! {}, &[x(), vector(&[2i16, 0]), scalar(1)], &[2, 2], &[2, 0, 5, 3]);
    check(
        "GatherV2",
        attrs! { "batch_dims" => 1 },
        &[x(), vector(&[2, 0]), scalar(1)],
        &[2],
        &[2, 3],
    );
    let inputs = [x(), tensor(&[2, 2], &[1, 2, 0, 3])];
    check("GatherNd", attrs! { "bad_indices_policy" => "IGNORE" }, &inputs, &[2], &[5, 0]);
    refuse("GatherNd", attrs! {}, &inputs, "3");
    check("GatherNd", attrs! {}, &[counting(&[2]), counting(&[2, 0])], &[2, 2], &[0, 1, 0, 1]);
    let words = run("Gather", attrs! {}, &[strings(&[2], &["a", "b"]), vector(&[1, 1])]);
    assert_eq!(words, strings(&[2], &["b", "b"]));
    refuse("Gather", attrs! {}, &[counting(&[0]), vector(&[0])], "0");
}

#[test]
fn slices_are_scattered() {
    let (indices, updates) = (tensor(&[3, 1], &[2, 0, 2]), vector(&[5, 6, 1]));
    check(
        "ScatterNd",
        attrs! {},
        &[indices.clone(), updates.clone(), vector(&[4])],
        &[4],
        &[6, 0, 6, 0],
    );
    let inputs = [indices.clone(), strings(&[3], &["a", "b", "c"]), vector(&[3])];
    assert_eq!(run("ScatterNd", attrs! {}, &inputs), strings(&[3], &["b", "", "ac"]));
    let inputs = [counting(&[3]), indices.clone(), updates.clone()];
    check("ScatterNdNonAliasingAdd", attrs! {}, &inputs, &[3], &[6, 1, 8]);
    check("TensorScatterUpdate", attrs! {}, &inputs, &[3], &[6, 1, 1]);
    check("TensorScatterSub", attrs! {}, &inputs, &[3], &[-6, 1, -4]);
    check("TensorScatterMax", attrs! {}, &inputs, &[3], &[6, 1, 5]);
    let inputs = [counting(&[2]), indices.clone(), updates];
    check("TensorScatterAdd", attrs! { "bad_indices_policy" => "IGNORE" }, &inputs, &[2], &[6, 1]);
    refuse("TensorScatterAdd", attrs! {}, &inputs, "2");
    refuse("TensorScatterAdd", attrs! {}, &[counting(&[3]), indices, counting(&[2])], "shape [3]");
    check(
        "InplaceAdd",
        attrs! {},
        &[counting(&[3]), vector(&[-1]), vector(&[5])],
        &[3],
        &[0, 1, 7],
    );
}

#[test]
fn elements_are_ranked() {
    let x = || vector(&[3, 9, 3, 1]);
    assert_eq!(
        run_all("TopKV2", attrs! {}, &[x(), scalar(3)]),
        [vector(&[9, 3, 3]), vector(&[1, 0, 2])]
    );
    check("NthElement", attrs! {}, &[x(), scalar(0)], &[], &[1]);
    refuse("TopKV2", attrs! {}, &[x(), scalar(5)], "only 4");
    let scores = tensor(&[4, 2], &[1.0, 1.0, 1.0, 2.0, 1.0, f32::NAN, 1.0, 2.0]);
    let hits = run("InTopKV2", attrs! {}, &[scores, vector(&[1, 0, 0, 2]), scalar(1)]);
    assert_eq!(hits, bools(&[4], &[true, false, false, false]));
}

#[test]
fn searches_agree_with_counting() {
    let (mut random, values) = (fastrand::Rng::with_seed(7), Vec::from_iter(-1..7));
    for len in 0..20 {
        let mut sorted = Vec::from_iter((0..len).map(|_| random.i32(0..6)));
        sorted.sort_unstable();
        let below = |slack: i32| {
            Vec::from_iter(
                values.iter().map(|v| sorted.iter().filter(|&&s| s < v + slack).count() as i32),
            )
        };
        let inputs = [tensor(&[1, len], &sorted), tensor(&[1, 8], &values)];
        check("LowerBound", attrs! {}, &inputs, &[1, 8], &below(0));
        check("UpperBound", attrs! {}, &inputs, &[1, 8], &below(1));
    }
    check(
        "Bucketize",
        attrs! { "boundaries" => [0.5f32, 2.0] },
        &[counting(&[3])],
        &[3],
        &[0, 1, 2],
    );
}

#[test]
fn numbers_are_counted() {
    let (numbers, none) = (tensor(&[2, 3], &[1, 1, 7, 0, 2, 0]), counting(&[0]));
    let inputs = [numbers.clone(), scalar(3), none.clone()];
    check("Bincount", attrs! {}, &inputs, &[3], &[2, 2, 1]);
    check(
        "DenseBincount",
        attrs! { "binary_output" => true },
        &inputs,
        &[2, 3],
        &[0, 1, 0, 1, 0, 1],
    );
    check(
        "DenseBincount",
        attrs! {},
        &[numbers, scalar(2), counting(&[2, 3])],
        &[2, 2],
        &[0, 1, 8, 0],
    );
    refuse("DenseBincount", attrs! {}, &[tensor(&[2, 1], &[0, -1]), scalar(2), none], "-1");
}

#[test]
fn partitions_are_stitched_together() {
    let inputs = [counting(&[3]), vector(&[1, 0, 1])];
    let parts = run_all("DynamicPartition", attrs! { "num_partitions" => 2 }, &inputs);
    assert_eq!(parts, [vector(&[1]), vector(&[0, 2])]);
    refuse("DynamicPartition", attrs! { "num_partitions" => 1 }, &inputs, "not in [0, 1)");
    let inputs = [scalar(3), vector(&[0, 3]), scalar(7), vector(&[8, 9])];
    check("DynamicStitch", attrs! {}, &inputs, &[4], &[8, 0, 0, 9]);
    check("UnravelIndex", attrs! {}, &[vector(&[5, 1]), vector(&[2, 3])], &[2, 2], &[1, 0, 2, 1]);
}

#[test]
fn a_dynamic_slice_is_moved_until_it_fits() {
    let inputs = [counting(&[3, 3]), vector(&[5, -1]), vector(&[2, 2])];
    check("XlaDynamicSlice", attrs! {}, &inputs, &[2, 2], &[3, 4, 6, 7]);
    let inputs = [counting(&[2, 3]), tensor(&[1, 2], &[8, 9]), vector(&[1, 2])];
    check("XlaDynamicUpdateSlice", attrs! {}, &inputs, &[2, 3], &[0, 1, 2, 3, 8, 9]);
    let inputs = [counting(&[2]), counting(&[3]), vector(&[0])];
    refuse("XlaDynamicUpdateSlice", attrs! {}, &inputs, "does not fit");
}

#[test]
fn approximate_extremes_are_exact() {
    let attrs = attrs! { "k" => 2, "reduction_dimension" => 0, "is_max_k" => false };
    let found = run_all("ApproxTopK", attrs, &[tensor(&[3, 2], &[3f32, 4., 1., 6., 2., 5.])]);
    assert_eq!(found, [tensor(&[2, 2], &[1f32, 4., 2., 5.]), tensor(&[2, 2], &[1, 0, 2, 2])]);
}
