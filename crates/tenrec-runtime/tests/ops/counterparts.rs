//! Ops that TensorFlow cannot run on a CPU, against the recorded ops that mean the same.

use tenrec_ops::attrs;

use super::nn::{noise, sizes_of};
use super::*;

#[test]
fn each_op_agrees_with_its_counterpart() {
    let (x, filter, dy) =
        (&noise(&[1, 3, 3, 2], 1), &noise(&[2, 2, 2, 1], 2), &noise(&[1, 2, 2, 1], 3));
    let (rows, ids, three) = (&noise(&[4, 2], 4), &vector(&[0, 1, 1, 2]), &scalar(3));
    let (zero, no_bias) = (&scalar(0), &vector(&[0f32; 2]));
    let attrs = attrs! {
        "strides" => [1; 4], "padding" => "VALID", "fused_ops" => ["BiasAdd"], "k" => 2, "alpha" => 0.5f32,
    };
    let pairs: [(_, &[&Value], _, &[&Value]); 13] = [
        ("SegmentSumV2", &[rows, ids, three], "SegmentSum", &[rows, ids]),
        ("SegmentProdV2", &[rows, ids, three], "SegmentProd", &[rows, ids]),
        ("SegmentMaxV2", &[rows, ids, three], "SegmentMax", &[rows, ids]),
        ("SegmentMinV2", &[rows, ids, three], "SegmentMin", &[rows, ids]),
        (
            "Conv2DBackpropInputV2",
            &[x, filter, dy],
            "Conv2DBackpropInput",
            &[&sizes_of(x), filter, dy],
        ),
        (
            "Conv2DBackpropFilterV2",
            &[x, filter, dy],
            "Conv2DBackpropFilter",
            &[x, &sizes_of(filter), dy],
        ),
        (
            "FusedDepthwiseConv2dNative",
            &[x, filter, no_bias],
            "DepthwiseConv2dNative",
            &[x, filter],
        ),
        (
            "_FusedDepthwiseConv2dNative",
            &[x, filter, no_bias],
            "DepthwiseConv2dNative",
            &[x, filter],
        ),
        ("Prelu", &[x, &scalar(0.5f32)], "LeakyRelu", &[x]),
        ("TopK", &[rows], "TopKV2", &[rows, &scalar(2)]),
        ("XlaSharding", &[x], "Identity", &[x]),
        (
            "TenrecHypot",
            &[&scalar(3f32), &scalar(-4f32)],
            "EuclideanNorm",
            &[&vector(&[3f32, -4.0]), zero],
        ),
        (
            "TileGrad",
            &[&vector(&[1, 2, 3, 5]), &vector(&[2])],
            "Sum",
            &[&tensor(&[2, 2], &[1, 2, 3, 5]), zero],
        ),
    ];
    let run = |op, inputs: &[&Value]| {
        run_all(op, attrs.clone(), &Vec::from_iter(inputs.iter().copied().cloned()))
    };
    for (op, inputs, counterpart, theirs) in pairs {
        let (got, want) = (run(op, inputs), run(counterpart, theirs));
        assert!(
            got.len() == want.len() && got.iter().zip(&want).all(|(a, b)| is_close(a, b)),
            "{op}"
        );
    }
}

#[test]
fn a_rank_filter_is_a_pool_along_one_axis() {
    let x = [noise(&[1, 5, 1, 1], 1)];
    let pool = attrs! { "ksize" => [1, 3, 1, 1], "strides" => [1; 4], "padding" => "VALID" };
    let filter = attrs! { "axis" => 1, "start" => 0, "size" => 3, "taps" => 3, "pick" => "MAX" };
    assert_eq!(run("TenrecRankFilter", filter, &x), run("MaxPool", pool, &x));
}
