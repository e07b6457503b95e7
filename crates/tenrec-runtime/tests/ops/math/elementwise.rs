use std::f64::consts::{FRAC_PI_2, LN_2, PI};

use tenrec_core::{bf16, f16};

use super::*;

#[test]
fn functions_of_two_numbers() {
    let cases = [
        ("FloorMod", [-7.0, 7.0], [2.0, -2.0], [1.0, -1.0]),
        ("TruncateDiv", [-7.0, 7.0], [2.0, 2.0], [-3.0, 3.0]),
        ("SquaredDifference", [1.0, 5.0], [4.0, 3.0], [9.0, 4.0]),
        ("MulNoNan", [INF, 2.0], [0.0, 3.0], [0.0, 6.0]),
        ("DivNoNan", [1.0, 1.0], [0.0, 4.0], [0.0, 0.25]),
        ("Xlogy", [0.0, 1.0], [0.0, 2.0], [0.0, LN_2]),
        ("Xlog1py", [0.0, 1.0], [-1.0, 1.0], [0.0, LN_2]),
        ("SqrtGrad", [0.0, 2.0], [0.0, 1.0], [0.0, 0.25]),
        ("RsqrtGrad", [2.0, 1.0], [1.0, 3.0], [-4.0, -1.5]),
        ("Igamma", [1.0, -1.0], [LN_2, 1.0], [0.5, NAN]),
        ("Igammac", [2.0, 1e12], [3.0, 1e12], [4.0 * (-3f64).exp(), 0.5]),
        ("Zeta", [2.0, 2.0], [1.0, -1e15 - 0.5], [PI * PI / 6.0, PI * PI]),
        ("Polygamma", [0.0, 1.0], [1.0, 0.5], [-0.577_215_665, PI * PI / 2.0]),
    ];
    for (op, x, y, z) in cases {
        assert_close(&run(op, attrs! {}, &[vector(&x), vector(&y)]), &vector(&z));
    }
    let next = run("NextAfter", attrs! {}, &[scalar(1f32), scalar(2f32)]);
    assert_eq!(next, scalar(1.0 + f32::EPSILON));
    let beta = run("Betainc", attrs! {}, &[scalar(2.0), scalar(1.0), vector(&[0.3, 0.9, 2.0])]);
    assert_close(&beta, &vector(&[0.09, 0.81, NAN]));
}

#[test]
fn operands_broadcast() {
    let (column, row) = (tensor(&[2, 1], &[10, 20]), vector(&[1, 2]));
    assert_eq!(run("Sub", attrs! {}, &[column, row.clone()]), tensor(&[2, 2], &[9, 8, 19, 18]));
    let texts = [strings(&[2, 1], &["a", ""]), strings(&[2], &["x", "y"])];
    assert_eq!(run("Add", attrs! {}, &texts), strings(&[2, 2], &["ax", "ay", "x", "y"]));
    assert_invalid("Mul", attrs! {}, &[row, vector(&[1, 2, 3])], "incompatible shapes");
    assert_eq!(infer("AddV2", attrs! {}, &[partial(&[-1, 1]), partial(&[3])]), ["[?,3]"]);
}

#[test]
fn sums_and_clips_need_equal_shapes() {
    let (x, short) = (vector(&[1, 5, 9]), vector(&[1]));
    assert_eq!(run("AddN", attrs! {}, &[x.clone(), x.clone(), x.clone()]), vector(&[3, 15, 27]));
    assert_invalid("AddN", attrs! {}, &[x.clone(), short.clone()], "must be equal");
    let clipped = run("ClipByValue", attrs! {}, &[x.clone(), scalar(2), vector(&[3, 4, 10])]);
    assert_eq!(clipped, vector(&[2, 4, 9]));
    assert_invalid("ClipByValue", attrs! {}, &[x, short, scalar(3)], "'clip_value_min'");
}

#[test]
fn mismatched_shapes_can_be_merely_unequal() {
    let (lenient, inputs) =
        (attrs! {"incompatible_shape_error" => false}, [zeros(&[2]), zeros(&[3])]);
    assert_eq!(run("NotEqual", lenient.clone(), &inputs), bools(&[], &[true]));
    assert_invalid("Equal", attrs! {}, &inputs, "incompatible shapes");
    assert_eq!(infer("Equal", lenient, &[partial(&[-1]), partial(&[3])]), ["[unknown rank]"]);
}

#[test]
fn the_old_select_picks_rows_and_the_new_one_broadcasts() {
    let branches = [tensor(&[2, 2], &[1, 2, 3, 4]), tensor(&[2, 2], &[0; 4])];
    let inputs =
        |condition: &[bool]| [&[bools(&[condition.len()], condition)], &branches[..]].concat();
    assert_eq!(run("Select", attrs! {}, &inputs(&[true, false])), tensor(&[2, 2], &[1, 2, 0, 0]));
    assert_eq!(run("SelectV2", attrs! {}, &inputs(&[true, false])), tensor(&[2, 2], &[1, 0, 3, 0]));
    assert_invalid("Select", attrs! {}, &inputs(&[true]), "one element per row");
}

#[test]
fn a_truncating_cast_drops_bits() {
    let to = |dtype: DType, truncate: bool| attrs! {"DstT" => dtype, "Truncate" => truncate};
    let x = [vector(&[1.999f32, -1.999, 65535.0, 65536.0])];
    let halves = [0x3ffe, 0xbffe, 0x7bff, 0x7c00].map(f16::from_bits);
    assert_eq!(run("Cast", to(DType::F16, true), &x), vector(&halves));
    assert_eq!(run("Cast", to(DType::BF16, true), &x).to_f64s().unwrap()[0], 2.0 - 1.0 / 128.0);
    assert_eq!(
        run("Cast", to(DType::BF16, false), &x).as_slice::<bf16>().unwrap()[0].to_f32(),
        2.0
    );
}

#[test]
fn a_cast_needs_its_type() {
    assert_fails("Cast", attrs! {}, &[scalar(1)], Code::NotFound, "'DstT' is missing");
}

#[test]
fn a_bitcast_splits_or_merges_the_last_axis() {
    let (word, bytes) = (vector(&[0x0403_0201]), tensor(&[1, 4], &[1u8, 2, 3, 4]));
    assert_eq!(run("Bitcast", attrs! {"type" => DType::U8}, std::slice::from_ref(&word)), bytes);
    assert_eq!(run("Bitcast", attrs! {"type" => DType::I32}, &[bytes]), word);
    assert_invalid("Bitcast", attrs! {"type" => DType::I64}, &[word], "must have size 2");
}

#[test]
fn complex_numbers_come_apart() {
    let z = [run("Complex", attrs! {}, &[scalar(0f32), scalar(-2f32)])];
    for (op, part) in [("Real", 0.0), ("Imag", -2.0), ("ComplexAbs", 2.0), ("Angle", -FRAC_PI_2)] {
        assert_close(&run(op, attrs! {}, &z), &scalar(part as f32));
    }
    assert_invalid("Real", attrs! {"Tout" => DType::F64}, &z, "goes with float32");
}
