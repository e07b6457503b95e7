//! Shaping, slicing, joining and padding.

use tenrec_ops::attrs;

use super::*;

/// The numbers 0, 1, 2 and so on.
pub(super) fn counting(shape: &[usize]) -> Value {
    tensor(shape, &Vec::from_iter(0..shape.iter().product::<usize>() as i32))
}

#[track_caller]
pub(super) fn check(op: &str, attrs: Attrs, inputs: &[Value], shape: &[usize], want: &[i32]) {
    assert_eq!(run(op, attrs, inputs), tensor(shape, want));
}

#[track_caller]
pub(super) fn refuse(op: &str, attrs: Attrs, inputs: &[Value], words: &str) {
    assert_fails(op, attrs, inputs, Code::InvalidArgument, words);
}

#[test]
fn sizes_and_axes_that_do_not_fit_are_refused() {
    let (x, none) = (|| counting(&[2, 3]), Attrs::default);
    refuse("Reshape", none(), &[x(), vector(&[-1, 4])], "of 6 elements");
    refuse("Reshape", none(), &[x(), vector(&[-1, -1])], "at most one");
    refuse("Squeeze", attrs! { "squeeze_dims" => [0] }, &[x()], "must be 1");
    refuse("Shape", none(), &[counting(&[0, 1 << 31])], "does not fit in int32");
    refuse("Range", none(), &[0, 5, -1].map(scalar), "do not lead");
    refuse("Range", none(), &[0.0, f32::NAN, 1.0].map(scalar), "cannot cover");
    refuse("Fill", none(), &[vector(&[1i64 << 40; 2]), scalar(0)], "too many elements");
    refuse("ReverseSequence", attrs! { "seq_dim" => 1 }, &[x(), vector(&[-1, 3])], "-1");
    refuse("ReverseSequence", attrs! { "seq_dim" => 1 }, &[x(), vector(&[4, 3])], "3");
    refuse("Transpose", none(), &[x(), vector(&[1, 1])], "twice");
    refuse("BroadcastTo", none(), &[counting(&[2]), vector(&[1])], "cannot broadcast");
    assert_eq!(run("ConcatV2", none(), &[scalar(4), scalar(5), scalar(0)]), vector(&[4, 5]));
    refuse("ConcatV2", none(), &[scalar(4), scalar(5), scalar(-1)], "axis");
    refuse("ConcatV2", none(), &[scalar(4), vector(&[5]), scalar(0)], "axis");
    refuse("ConcatV2", none(), &[x(), counting(&[2, 1]), scalar(0)], "differ only along axis 0");
    refuse("Split", attrs! { "num_split" => 2 }, &[scalar(1), x()], "divisible by 2");
    let inputs = [counting(&[2]), tensor(&[1, 2], &[2, 0])];
    refuse("MirrorPad", attrs! { "mode" => "REFLECT" }, &inputs, "less than the size");
    refuse("MatrixDiagPartV3", none(), &[counting(&[2, 2]), scalar(2), scalar(0)], "lacks");
}

#[test]
fn a_range_may_span_all_integers() {
    let wide = run("Range", attrs! {}, &[i64::MIN, i64::MAX, i64::MAX].map(scalar));
    assert_eq!(wide, vector(&[i64::MIN, -1, i64::MAX - 1]));
}

#[test]
fn channels_that_come_first_move_to_space_and_back() {
    let attrs = || attrs! { "block_size" => 2, "data_format" => "NCHW" };
    let (packed, spread) =
        (counting(&[1, 8, 1, 1]), tensor(&[1, 2, 2, 2], &[0, 2, 4, 6, 1, 3, 5, 7]));
    assert_eq!(run("DepthToSpace", attrs(), std::slice::from_ref(&packed)), spread);
    assert_eq!(run("SpaceToDepth", attrs(), &[spread]), packed);
}

#[test]
fn slices_follow_numpy() {
    let slice = |begin: &[i64], end: &[i64], strides: &[i64]| {
        vec![counting(&[3, 4]), vector(begin), vector(end), vector(strides)]
    };
    // x[::-2, -1]
    let masks = || attrs! { "begin_mask" => 1, "end_mask" => 1, "shrink_axis_mask" => 2 };
    let mut inputs = slice(&[0, -1], &[0, 0], &[-2, 1]);
    check("StridedSlice", masks(), &inputs, &[2], &[11, 3]);
    inputs.push(scalar(-1));
    let updated = [0, 1, 2, -1, 4, 5, 6, 7, 8, 9, 10, -1];
    check("TensorStridedSliceUpdate", masks(), &inputs, &[3, 4], &updated);
    // x[..., None, 1:99:2]
    let masks = attrs! { "ellipsis_mask" => 1, "new_axis_mask" => 2 };
    let inputs = slice(&[0, 0, 1], &[0, 0, 99], &[1, 1, 2]);
    check("StridedSlice", masks, &inputs, &[3, 1, 2], &[1, 3, 5, 7, 9, 11]);
    let extremes = slice(&[i64::MAX], &[i64::MIN], &[i64::MIN]);
    check("StridedSlice", attrs! {}, &extremes, &[1, 4], &[8, 9, 10, 11]);
    refuse("StridedSlice", attrs! {}, &slice(&[0], &[1], &[0]), "must not be 0");
    refuse("StridedSlice", attrs! { "shrink_axis_mask" => 1 }, &slice(&[3], &[4], &[1]), "outside");
    check(
        "Slice",
        attrs! {},
        &[counting(&[3, 4]), vector(&[1, 2]), vector(&[1, -1])],
        &[1, 2],
        &[6, 7],
    );
    refuse(
        "Slice",
        attrs! {},
        &[counting(&[3]), vector(&[i64::MAX]), vector(&[i64::MAX])],
        "outside",
    );
}

#[test]
fn numbers_that_are_not_finite_are_caught() {
    let (attrs, finite) = (|| attrs! { "message" => "loss" }, [vector(&[1f32])]);
    assert_eq!(run("CheckNumerics", attrs(), &finite), finite[0]);
    refuse("CheckNumerics", attrs(), &[vector(&[1.0, f32::NAN])], "loss : Tensor had NaN");
}

#[test]
fn partial_shapes_keep_what_is_known() {
    let x = || Known::Shape(DType::F32, &[-1, 4, 6]);
    let ints = |numbers: &[i32]| Known::Value(vector(numbers));
    let some_ints = || Known::Shape(DType::I32, &[2]);
    let masks = || attrs! { "shrink_axis_mask" => 1 };
    for (op, attrs, inputs, want) in [
        ("Reshape", attrs! {}, vec![x(), ints(&[-1, 24])], "[?,24]"),
        ("Reshape", attrs! {}, vec![x(), some_ints()], "[?,?]"),
        ("Squeeze", attrs! {}, vec![x()], "[unknown rank]"),
        ("Transpose", attrs! {}, vec![x(), ints(&[2, 0, 1])], "[6,?,4]"),
        ("ConcatV2", attrs! {}, vec![x(), x(), Known::Value(scalar(1))], "[?,8,6]"),
        ("Pack", attrs! {}, vec![x(), Known::Nothing(DType::F32)], "[2,?,4,6]"),
        ("Tile", attrs! {}, vec![x(), ints(&[2, 2, 1])], "[?,8,6]"),
        ("StridedSlice", masks(), vec![x(), ints(&[0, 1]), ints(&[0, 3]), ints(&[1, 1])], "[2,6]"),
        ("StridedSlice", masks(), vec![x(), some_ints(), some_ints(), some_ints()], "[?,6]"),
        ("GatherV2", attrs! {}, vec![x(), some_ints(), Known::Value(scalar(1))], "[?,2,6]"),
        ("Where", attrs! {}, vec![x()], "[?,3]"),
    ] {
        assert_eq!(infer(op, attrs, &inputs), [want], "{op}");
    }
}
