use tenrec_ops::attrs;

use super::*;

#[test]
fn a_constant_must_have_its_declared_type() {
    let constant = |dtype: DType| attrs! { "value" => scalar(0.5f32), "dtype" => dtype };
    assert_close(&run("Const", constant(DType::F32), &[]), &scalar(0.5f32));
    assert_fails("Const", constant(DType::I32), &[], Code::InvalidArgument, "'dtype' is int32");
}

#[test]
fn a_merge_knows_what_its_inputs_have_in_common() {
    let [narrow, any] = [Known::Shape(DType::I32, &[2, -1]), Known::Nothing(DType::I32)];
    let wide = || Known::Value(tensor(&[2, 1], &[1, 2]));
    assert_eq!(infer("Merge", attrs! {}, &[narrow, wide()]), ["[2,?]", "[]"]);
    assert_eq!(infer("Merge", attrs! {}, &[any, wide()]), ["[unknown rank]", "[]"]);
}

#[test]
fn conditions_and_stand_ins_for_branches() {
    let cases = [(scalar(0f32), false), (vector(&[0]), true), (strings(&[], &[""]), false)];
    for (value, truth) in cases {
        assert_eq!(run("ToBool", attrs! {}, &[value]), bools(&[], &[truth]));
    }
    let shape = PartialShape::from_i64s(&[-1, 2]).unwrap();
    let unused = run("FakeParam", attrs! { "dtype" => DType::I32, "shape" => shape }, &[]);
    assert_eq!(unused, tensor::<i32>(&[0, 2], &[]));
    assert_eq!(run("DeviceIndex", attrs! { "device_names" => ["GPU", "CPU"] }, &[]), scalar(1));
    assert_eq!(run("DeviceIndex", attrs! { "device_names" => ["GPU", "TPU"] }, &[]), scalar(2));
}

#[test]
fn a_default_must_fit_its_placeholder() {
    let shape = PartialShape::from_i64s(&[-1, 2]).unwrap();
    let attrs = attrs! { "dtype" => DType::I32, "shape" => shape };
    let call = tenrec_ops::find("PlaceholderWithDefault").unwrap().bind(&attrs).unwrap();
    let infer = |default: Value| call.infer(&[(&default).into()]).map(|all| all[0].to_string());
    assert_eq!(infer(tensor(&[1, 2], &[1, 2])).unwrap(), "[?,2]");
    assert_eq!(infer(vector(&[1])).unwrap_err().code(), Code::InvalidArgument);
}
