//! Variables.

use tenrec_ops::attrs;

use super::*;

const F32: DType = DType::F32;

fn handle(name: &str, dtype: DType) -> Value {
    let shape = PartialShape::unknown();
    run("VarHandleOp", attrs! {"dtype" => dtype, "shape" => shape, "shared_name" => name}, &[])
}

fn variable(content: Value) -> Value {
    let handle = handle(tenrec_ops::Variable::ANONYMOUS, content.dtype());
    run_all("AssignVariableOp", attrs! {}, &[handle.clone(), content]);
    handle
}

fn read(handle: &Value) -> Value {
    run("ReadVariableOp", attrs! {"dtype" => F32}, std::slice::from_ref(handle))
}

#[test]
fn a_name_is_one_variable_even_across_its_destruction() {
    let (first, typed) = (&[handle("shared", F32)], attrs! {"dtype" => F32});
    assert_fails("ReadVariableOp", typed.clone(), first, Code::FailedPrecondition, "'shared'");
    run_all("AssignVariableOp", attrs! {}, &[handle("shared", F32), scalar(1f32)]);
    assert_eq!(read(&first[0]), scalar(1f32));
    run_all("DestroyResourceOp", attrs! {}, first);
    assert_eq!(run("VarIsInitializedOp", attrs! {}, first), bools(&[], &[false]));
    run_all("AssignVariableOp", attrs! {}, &[first[0].clone(), scalar(2f32)]);
    assert_eq!(read(&handle("shared", F32)), scalar(2f32));
}

#[test]
fn updates_change_the_variable_but_not_earlier_reads() {
    let (rows, pair) = (vector(&[2, 2]), vector(&[10f32, 20.0]));
    let cases: [(_, &[Value], _); 7] = [
        ("AssignSubVariableOp", &[vector(&[1f32, 1.0, 1.0])], [0f32, 1.0, 2.0]),
        ("ResourceScatterUpdate", &[rows.clone(), pair.clone()], [1.0, 2.0, 20.0]),
        ("ResourceScatterAdd", &[rows.clone(), pair.clone()], [1.0, 2.0, 33.0]),
        ("ResourceScatterMul", &[rows, scalar(2f32)], [1.0, 2.0, 12.0]),
        ("ResourceScatterNdMax", &[tensor(&[2, 1], &[0, 1]), pair.clone()], [10.0, 20.0, 3.0]),
        ("ResourceScatterNdSub", &[tensor(&[1, 1], &[1]), vector(&[5f32])], [1.0, -3.0, 3.0]),
        (
            "ResourceStridedSliceAssign",
            &[vector(&[0]), vector(&[3]), vector(&[2]), pair],
            [10.0, 2.0, 20.0],
        ),
    ];
    for (op, inputs, want) in cases {
        let handle = variable(vector(&[1f32, 2.0, 3.0]));
        let before = read(&handle);
        run_all(op, attrs! {}, &[std::slice::from_ref(&handle), inputs].concat());
        assert_eq!((read(&handle), before), (vector(&want), vector(&[1f32, 2.0, 3.0])), "{op}");
    }
}

#[test]
fn a_refused_update_changes_nothing() {
    let handle = variable(vector(&[1f32, 2.0]));
    let cases: [(_, _, &[Value], _); 5] = [
        ("AssignVariableOp", attrs! {}, &[scalar(1)], "float32"),
        ("AssignVariableOp", attrs! {"validate_shape" => true}, &[scalar(1f32)], "float32[2]"),
        ("AssignAddVariableOp", attrs! {}, &[scalar(1f32)], "must be equal"),
        ("ResourceScatterAdd", attrs! {}, &[vector(&[0, 2]), vector(&[1f32, 1.0])], "2"),
        ("ResourceApplyGradientDescent", attrs! {}, &[scalar(1f32), vector(&[1f32])], "equal"),
    ];
    for (op, attrs, inputs, words) in cases {
        let inputs = [std::slice::from_ref(&handle), inputs].concat();
        assert_fails(op, attrs, &inputs, Code::InvalidArgument, words);
    }
    assert_eq!(read(&handle), vector(&[1f32, 2.0]));
}

#[test]
fn parts_of_a_variable_are_read() {
    let (handle, typed) =
        (variable(tensor(&[2, 2], &[1, 2, 3, 4])), attrs! {"dtype" => DType::I32});
    let inputs = [handle, vector(&[1, 0])];
    assert_eq!(run("ResourceGather", typed.clone(), &inputs), tensor(&[2, 2], &[3, 4, 1, 2]));
    assert_eq!(
        run("ResourceGather", typed.clone().with("batch_dims", 1), &inputs),
        vector(&[2, 3])
    );
    assert_eq!(run("ResourceGatherNd", typed.clone(), &inputs), scalar(3));
    assert_eq!(run("VariableShape", attrs! {}, &inputs[..1]), vector(&[2, 2]));
    let known = [Known::Shape(DType::Resource, &[]), Known::Shape(DType::I32, &[5])];
    assert_eq!(infer("ResourceGather", typed, &known), ["[unknown rank]"]);
}

#[test]
fn references_are_assigned_and_handed_on() {
    let declared = attrs! {"dtype" => DType::I32, "shape" => PartialShape::scalar()};
    let (reference, typed) = (run("VariableV2", declared, &[]), attrs! {"T" => DType::I32});
    let assigned = run("Assign", typed.clone(), &[reference.clone(), scalar(3)]);
    let counter = &[run("AssignAdd", typed.clone(), &[assigned, scalar(4)])];
    assert_eq!(counter[0], reference);
    let limited = typed.clone().with("limit", 8);
    assert_eq!(run("CountUpTo", limited.clone(), counter), scalar(7));
    assert_fails("CountUpTo", limited, counter, Code::OutOfRange, "limit of 8");
    assert_fails("Assign", typed, &[reference, vector(&[1])], Code::InvalidArgument, "int32[]");
}
