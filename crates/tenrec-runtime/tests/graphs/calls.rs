//! Pruning, feeding, inlining, and graphs that are wrong.

use tenrec_graph::compile::Request;

use super::*;

#[test]
fn a_feed_cuts_off_what_lies_above_it() {
    let mut b = Builder::default();
    let unfed = b.placeholder(DType::F32);
    let unknown = b.raw("FromAnotherWorld", attrs! {}, &[unfed], DType::F32);
    let doubled = b.by("Mul", unknown, scalar(2f32));
    assert_eq!(b.run(&[(unknown, scalar(4f32))], &[doubled]).unwrap(), [scalar(8f32)]);
    let error = b.run(&[], &[unfed]).unwrap_err();
    assert!(error.message().contains("'Placeholder_0'") && error.message().contains("must feed"));
}

#[test]
fn all_missing_ops_are_listed_before_anything_runs() {
    let mut b = Builder::default();
    let (variable, one) = (b.variable("v"), b.constant(scalar(1f32)));
    let assign = b.op("AssignVariableOp", &[variable, one]);
    let branch =
        b.function("branch", &[DType::F32], |f, x| vec![f.raw("Zap", attrs! {}, x, DType::F32)]);
    let alien = b.raw("Alien", attrs! {}, &[one], DType::F32);
    b.raw("Unneeded", attrs! {}, &[one], DType::F32);
    let attrs =
        attrs! { "then_branch" => branch.clone(), "else_branch" => branch, "Tout" => [DType::F32] };
    let (result, read) = (b.with("If", attrs, &[one, alien]), b.read(variable));
    let session = b.start(Options::default());
    let error = session.run(&[], &[result], &[assign]).unwrap_err();
    assert_eq!(error.message(), "the model needs ops that Tenrec lacks: Alien, Zap");
    assert_eq!(session.run(&[], &[read], &[]).unwrap_err().code(), Code::FailedPrecondition);
}

#[test]
fn a_node_inside_a_function_is_fetched_and_blamed_by_name() {
    let mut b = Builder::default();
    b.function("f", &[DType::F32], |f, x| {
        let negated = f.op("Neg", x);
        vec![f.by("AddV2", negated, vector(&[1f32, 2.0]))]
    });
    let x = b.placeholder(DType::F32);
    let y = b.call("f", &[x], DType::F32);
    let session = b.start(Options::default());
    let (feeds, searched) = (vec![x.output], vec![y.output]);
    let request =
        Request { feeds, searched, inner_fetches: vec!["Neg_1".into()], ..Request::default() };
    let inner =
        session.0.run_request(&request, [scalar(3f32)].into_iter().collect(), None).wait().unwrap();
    assert_eq!(inner[..], [scalar(-3f32)]);
    assert_eq!(
        session.run(&[(x, vector(&[0f32; 3]))], &[y], &[]).unwrap_err().message(),
        "node 'StatefulPartitionedCall_1/AddV2_3' (AddV2): incompatible shapes [3] and [2] \
         (inputs: float32[3], float32[2])"
    );
}

#[test]
fn one_session_serves_many_shapes() {
    let mut b = Builder::default();
    let x = b.placeholder(DType::I32);
    let (size, zero, one) = (b.op("Size", &[x]), b.constant(scalar(0)), b.constant(scalar(1)));
    let positions = b.op("Range", &[zero, size, one]);
    let y = b.op("Mul", &[x, positions]);
    let session = b.start(Options::default());
    for len in (0..80).chain(0..80) {
        let expected = Vec::from_iter((0..len).map(|position| 3 * position));
        assert_eq!(session.get(&[(x, vector(&vec![3; len as usize]))], y), vector(&expected));
    }
}

#[test]
fn strings_pass_through_primitives() {
    let words = |words: &[&'static str]| {
        Value::from_strings([words.len()], words.iter().map(|&word| word.into()).collect()).unwrap()
    };
    let mut b = Builder::default();
    let (x, more, axis) =
        (b.placeholder(DType::String), b.constant(words(&["c"])), b.constant(scalar(0)));
    let joined = b.op("ConcatV2", &[x, more, axis]);
    let (reversed, is_c) =
        (b.by("ReverseV2", joined, vector(&[0])), b.op("Equal", &[joined, more]));
    let expected = [words(&["c", "b", "c"]), Value::from_bools([3], &[true, false, true]).unwrap()];
    assert_eq!(b.run(&[(x, words(&["c", "b"]))], &[reversed, is_c]).unwrap(), expected);
}

#[test]
fn malformed_graphs_are_errors() {
    let message = |b: &Builder, fetch| b.run(&[], &[fetch]).unwrap_err().to_string();
    let mut b = Builder::default();
    let (float, int) = (b.constant(scalar(1f32)), b.constant(scalar(1)));

    let first = b.op("Neg", &[float]);
    let second = b.op("Neg", &[first]);
    b.after(first, second);
    assert!(message(&b, second).contains("cycle"));

    let mistyped = b.op("AddV2", &[float, Wire { dtype: DType::F32, ..int }]);
    assert!(message(&b, mistyped).contains("input 1 ('y') must be float32, but is int32"));

    let mut absent = float;
    absent.output.index = 5;
    assert!(message(&b, absent).contains("has no output 5"));

    b.function("forever", &[DType::F32], |f, x| vec![f.call("forever", x, DType::F32)]);
    let endless = b.call("forever", &[float], DType::F32);
    assert!(message(&b, endless).contains("calls nest more than 64 deep"));
}

#[test]
fn a_chain_deeper_than_the_stack_runs() {
    let mut b = Builder::default();
    let (x, one) = (b.placeholder(DType::I32), b.constant(scalar(1)));
    let sum = (0..5_000).fold(x, |sum, _| b.op("AddV2", &[sum, one]));
    assert_eq!(b.run(&[(x, scalar(1))], &[sum]).unwrap(), [scalar(5_001)]);
}

#[test]
fn a_batched_call_passes_its_inputs_and_then_its_captures() {
    let mut b = Builder::default();
    let f = b.function("f", &[DType::I32; 2], |f, x| vec![f.op("Sub", x)]);
    let inputs = [5, 3].map(|x| b.constant(vector(&[x])));
    let limits =
        attrs! { "num_batch_threads" => 1, "max_batch_size" => 8, "batch_timeout_micros" => 0 };
    let y = b.with("BatchFunction", limits.with("f", f).with("Tout", [DType::I32]), &inputs);
    assert_eq!(b.run(&[], &[y]).unwrap(), [vector(&[2])]);
}
