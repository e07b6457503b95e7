//! Tensor lists and arrays, stacks, optionals and lookup tables.

use tenrec_ops::attrs;

use super::*;

const INVALID: Code = Code::InvalidArgument;

fn ints() -> Attrs {
    attrs! {"element_dtype" => DType::I32, "dtype" => DType::I32, "elem_type" => DType::I32}
}

fn stacked(list: &Value) -> Value {
    run("TensorListStack", ints(), &[list.clone(), scalar(-1)])
}

#[test]
fn a_list_is_a_value_whose_gaps_read_as_zeros() {
    let empty = run("TensorListReserve", ints(), &[scalar(-1), scalar(2)]);
    let first = run("TensorListSetItem", attrs! {}, &[empty.clone(), scalar(1), vector(&[1, 2])]);
    let second = run("TensorListPushBack", attrs! {}, &[first.clone(), vector(&[3, 4])]);
    assert_eq!(stacked(&first), tensor(&[2, 2], &[0, 0, 1, 2]));
    assert_eq!(stacked(&second), tensor(&[3, 2], &[0, 0, 1, 2, 3, 4]));
    let popped = run_all("TensorListPopBack", ints(), &[second, scalar(-1)]);
    assert_eq!((stacked(&popped[0]), &popped[1]), (stacked(&first), &vector(&[3, 4])));
    let sum = run("AddN", attrs! {}, &[first.clone(), empty.clone(), first.clone()]);
    assert_eq!(stacked(&sum), tensor(&[2, 2], &[0, 0, 2, 4]));
    assert_eq!(stacked(&run("ZerosLike", attrs! {}, &[sum])), tensor(&[2, 2], &[0; 4]));
    assert_fails("TensorListStack", ints(), &[empty, scalar(-1)], INVALID, "not fully known");
    let misdescribed = [first.clone(), scalar(1), vector(&[3])];
    assert_eq!(run("TensorListGetItem", ints(), &misdescribed), vector(&[1, 2]));
    assert_fails("TensorListGetItem", ints(), &[first, scalar(2), scalar(-1)], INVALID, "[0, 2)");
    let known = [Known::Shape(DType::Variant, &[]), Known::Value(vector(&[-1, 3]))];
    assert_eq!(infer("TensorListStack", ints().with("num_elements", 4), &known), ["[4,?,3]"]);
}

#[test]
fn lists_are_made_from_tensors_and_back() {
    let (numbers, lengths) = (vector(&[1, 2, 3]), vector(&[2i64, 0, 1]));
    let pieces = run("TensorListSplit", attrs! {}, &[numbers.clone(), scalar(-1), lengths.clone()]);
    assert_eq!(run_all("TensorListConcat", ints(), &[pieces]), [numbers.clone(), lengths]);
    let list = run("TensorListFromTensor", attrs! {}, &[numbers.clone(), scalar(-1)]);
    assert_eq!(
        run("TensorListGather", ints(), &[list, vector(&[2, 2]), scalar(-1)]),
        vector(&[3, 3])
    );
    let inputs = [numbers.clone(), vector(&[3, 0, 1]), scalar(-1), scalar(-1)];
    assert_eq!(stacked(&run("TensorListScatterV2", attrs! {}, &inputs)), vector(&[2, 3, 0, 1]));
    assert_fails(
        "TensorListSplit",
        attrs! {},
        &[numbers, scalar(-1), vector(&[2i64])],
        INVALID,
        "add up",
    );
}

#[test]
fn array_elements_are_written_once_but_their_gradients_add_up() {
    let [array, flow] = run_all("TensorArrayV3", ints(), &[scalar(2)]).try_into().unwrap();
    let write = |array: &Value| [array.clone(), scalar(1), vector(&[1, 2]), flow.clone()];
    run(
        "TensorArrayScatterV3",
        attrs! {},
        &[array.clone(), vector(&[1, 0]), tensor(&[2, 2], &[1, 2, 3, 4]), flow.clone()],
    );
    assert_fails("TensorArrayWriteV3", attrs! {}, &write(&array), INVALID, "written before");
    let read = [array.clone(), scalar(0), flow.clone()];
    assert_eq!(run("TensorArrayReadV3", ints(), &read), vector(&[3, 4]));
    assert_fails("TensorArrayReadV3", ints(), &read, INVALID, "cleared");
    let gradient =
        || run("TensorArrayGradV3", attrs! {"source" => "loss"}, &[array.clone(), flow.clone()]);
    run("TensorArrayWriteV3", attrs! {}, &write(&gradient()));
    run("TensorArrayWriteV3", attrs! {}, &write(&gradient()));
    assert_eq!(run("TensorArrayConcatV3", ints(), &[gradient(), flow]), vector(&[0, 0, 2, 4]));
}

#[test]
fn stacks_and_optionals_give_back_what_they_took() {
    let stack = &[run("StackV2", ints(), &[scalar(1)])];
    run("StackPushV2", attrs! {}, &[stack[0].clone(), scalar(7)]);
    assert_fails("StackPushV2", attrs! {}, &[stack[0].clone(), scalar(8)], INVALID, "full");
    assert_eq!(run("StackPopV2", ints(), stack), scalar(7));
    assert_fails("StackPopV2", ints(), stack, INVALID, "empty");
    let wanted =
        attrs! {"output_types" => [DType::I32], "output_shapes" => [PartialShape::unknown()]};
    let some = run("OptionalFromValue", attrs! {}, &[scalar(7)]);
    assert_eq!(run("OptionalGetValue", wanted.clone(), &[some]), scalar(7));
    assert_fails(
        "OptionalGetValue",
        wanted,
        &[run("OptionalNone", attrs! {}, &[])],
        INVALID,
        "empty",
    );
}

fn table(op: &str, key: DType, value: DType, inputs: &[Value]) -> Value {
    run(op, attrs! {"key_dtype" => key, "value_dtype" => value}, inputs)
}

fn find(table: &Value, keys: Value, default: Value) -> Value {
    run("LookupTableFindV2", attrs! {}, &[table.clone(), keys, default])
}

#[test]
fn a_static_table_is_filled_once() {
    let (table, keys) =
        (table("HashTableV2", DType::String, DType::I32, &[]), strings(&[2], &["a", "b"]));
    let unfilled = [table.clone(), keys.clone(), scalar(0)];
    assert_fails(
        "LookupTableFindV2",
        attrs! {},
        &unfilled,
        Code::FailedPrecondition,
        "uninitialised",
    );
    let clashing = [table.clone(), strings(&[2], &["a", "a"]), vector(&[1, 2])];
    assert_fails("InitializeTableV2", attrs! {}, &clashing, Code::FailedPrecondition, "twice");
    let entries = [table.clone(), keys, vector(&[1, 2])];
    run_all("LookupTableImportV2", attrs! {}, &entries);
    run_all("InitializeTable", attrs! {}, &entries);
    assert_fails("LookupTableInsertV2", attrs! {}, &entries, Code::Unimplemented, "not mutable");
    assert_eq!(find(&table, strings(&[1, 2], &["b", "c"]), scalar(-1)), tensor(&[1, 2], &[2, -1]));
}

#[test]
fn a_vocabulary_file_fills_a_table() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "cat\t5\r\nbig dog\t7").unwrap();
    let table = table("HashTable", DType::String, DType::I64, &[]);
    let inputs = [table.clone(), strings(&[], &[file.path().to_str().unwrap()])];
    let columns = |value: i32| attrs! {"key_index" => 0, "value_index" => value, "offset" => 3};
    assert_fails(
        "InitializeTableFromTextFile",
        columns(2),
        &inputs,
        INVALID,
        "line 1 has no field 2",
    );
    run_all("InitializeTableFromTextFile", columns(-1), &inputs);
    assert_eq!(find(&table, strings(&[2], &["big dog", "cow"]), scalar(0i64)), vector(&[4i64, 0]));
}

#[test]
fn optionals_nest_without_limit_but_only_shallow_ones_have_zeros() {
    let nest = |depth: usize| {
        (0..depth).fold(scalar(1f32), |inner, _| run("OptionalFromValue", attrs! {}, &[inner]))
    };
    assert_eq!(run("ZerosLike", attrs! {}, &[nest(32)]).dtype(), DType::Variant);
    for depth in [33, 20_000] {
        assert_fails("ZerosLike", attrs! {}, &[nest(depth)], Code::ResourceExhausted, "nest");
    }
}

#[test]
fn a_mutable_table_reuses_the_place_of_a_removed_key() {
    let table = table("MutableHashTableV2", DType::I32, DType::String, &[]);
    run_all(
        "LookupTableInsertV2",
        attrs! {},
        &[table.clone(), vector(&[1, 2]), strings(&[2], &["a", "b"])],
    );
    run_all("LookupTableRemoveV2", attrs! {}, &[table.clone(), vector(&[1, 1, 9])]);
    run_all(
        "LookupTableInsertV2",
        attrs! {},
        &[table.clone(), vector(&[3, 4]), strings(&[2], &["c", "d"])],
    );
    let found = find(&table, vector(&[1, 2, 3, 4]), strings(&[], &["?"]));
    assert_eq!(found, strings(&[4], &["?", "b", "c", "d"]));
    assert_eq!(run("LookupTableSizeV2", attrs! {}, &[table]), scalar(3i64));
}

#[test]
fn the_first_dense_table_has_no_key_for_removed_entries() {
    let table = table("MutableDenseHashTable", DType::I64, DType::I32, &[scalar(0i64)]);
    run_all("LookupTableInsert", attrs! {}, &[table.clone(), vector(&[-1i64]), vector(&[4])]);
    assert_eq!(find(&table, vector(&[2i64, -1]), scalar(9)), vector(&[9, 4]));
}

#[test]
fn a_dense_table_exports_the_buckets_that_tensorflow_does() {
    let markers = [scalar(0i64), scalar(-1i64)];
    let [old, new] =
        [(); 2].map(|()| table("MutableDenseHashTableV2", DType::I64, DType::I32, &markers));
    run_all(
        "LookupTableInsertV2",
        attrs! {},
        &[old.clone(), vector(&[1i64, 9, 5]), vector(&[1, 2, 3])],
    );
    let saved = run_all(
        "LookupTableExportV2",
        attrs! {"Tkeys" => DType::I64, "Tvalues" => DType::I32},
        &[old],
    );
    assert_eq!(saved[0], tensor(&[8, 1], &[0i64, 1, 9, 0, 0, 5, 0, 0]));
    run_all("LookupTableImportV2", attrs! {}, &[vec![new.clone()], saved].concat());
    assert_eq!(find(&new, vector(&[9i64, 2]), scalar(-1)), vector(&[2, -1]));
    assert_fails("LookupTableFindV2", attrs! {}, &[new, scalar(0i64), scalar(0)], INVALID, "empty");
}
