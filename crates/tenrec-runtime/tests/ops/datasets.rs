//! The errors and limits of datasets. Their values are among the recorded cases.

use tenrec_ops::attrs;

use super::*;

fn of_floats() -> Attrs {
    attrs! { "output_types" => [DType::F32], "output_shapes" => [PartialShape::unknown()] }
}

fn slices(tensor: Value) -> Value {
    run("TensorSliceDataset", of_floats(), &[tensor])
}

fn iterator(dataset: Value) -> Value {
    let iterator = run("AnonymousIteratorV3", of_floats(), &[]);
    run_all("MakeIterator", attrs! {}, &[dataset, iterator.clone()]);
    iterator
}

#[test]
fn an_iterator_runs_from_its_initialisation_to_its_end() {
    let blank = [run("AnonymousIteratorV3", of_floats(), &[])];
    assert_fails("IteratorGetNext", of_floats(), &blank, Code::FailedPrecondition, "uninitialised");
    let iterator = [iterator(slices(vector(&[4f32])))];
    assert_eq!(run("IteratorGetNext", of_floats(), &iterator), scalar(4f32));
    for _ in 0..2 {
        assert_fails(
            "IteratorGetNext",
            of_floats(),
            &iterator,
            Code::OutOfRange,
            "End of sequence",
        );
    }
}

#[test]
fn elements_that_do_not_fit_are_errors() {
    let invalid = Code::InvalidArgument;
    let uneven = [vector(&[1f32]), vector(&[1f32, 2.0])];
    assert_fails("TensorSliceDataset", of_floats(), &uneven, invalid, "first axis");
    assert_fails("TensorSliceDataset", of_floats(), &[scalar(1f32)], invalid, "first axis");
    let integers = [iterator(slices(vector(&[1])))];
    assert_fails("IteratorGetNext", of_floats(), &integers, invalid, "the dataset gives int32[]");
    let parts = [slices(vector(&[1f32])), slices(tensor(&[1, 1], &[1f32]))];
    let mixed = run("ConcatenateDataset", of_floats(), &parts);
    assert_fails(
        "DatasetToSingleElement",
        of_floats(),
        std::slice::from_ref(&mixed),
        invalid,
        "more than one",
    );
    let batches = [run("BatchDataset", of_floats(), &[mixed, scalar(2i64)])];
    assert_fails("DatasetToSingleElement", of_floats(), &batches, invalid, "different shapes");
}

#[test]
fn repeating_nothing_for_ever_ends() {
    let nothing = run("UnbatchDataset", of_floats(), &[slices(tensor::<f32>(&[2, 0], &[]))]);
    let repeated = [run("RepeatDataset", of_floats(), &[nothing, scalar(-1i64)])];
    assert_fails("DatasetToSingleElement", of_floats(), &repeated, Code::InvalidArgument, "empty");
}

#[test]
fn a_chain_deeper_than_the_stack_is_refused_and_freed() {
    let take = |dataset, _| run("TakeDataset", of_floats(), &[dataset, scalar(1i64)]);
    let chain = [(0..20_000).fold(slices(vector(&[1f32])), take)];
    assert_fails("DatasetToSingleElement", of_floats(), &chain, Code::ResourceExhausted, "nest");
}
