//! Variables: ordering, folding and references.

use tenrec_core::PartialShape;

use super::*;

#[test]
fn assigning_a_folded_weight_changes_the_next_result() {
    let rng = &mut fastrand::Rng::with_seed(1);
    let mut b = Builder::default();
    let (x, new, weights) = (b.placeholder(DType::F32), b.placeholder(DType::F32), b.variable("w"));
    let (assign, read) = (b.op("AssignVariableOp", &[weights, new]), b.read(weights));
    let halved = b.by("Mul", read, scalar(0.5f32));
    let y = b.op("MatMul", &[x, halved]);
    let (session, mut current) = (b.start(Options::default()), None);
    // Quiet spells of every length let the weight be folded, unfolded and folded again.
    for run in 0..200 {
        if run == 0 || rng.usize(..=run / 4) == 0 {
            let value = current.insert(noise(rng, &[20, 30]));
            session.run(&[(new, value.clone())], &[], &[assign]).unwrap();
        }
        let rows = rng.usize(1..4);
        let (input, weight) = (noise(rng, &[rows, 20]), current.clone().unwrap());
        let expected = b.run(&[(x, input.clone()), (read, weight)], &[y]).unwrap();
        assert_close(&session.get(&[(x, input)], y), &expected[0], &format!("run {run}"));
    }
}

#[test]
fn a_call_has_its_effects_before_its_result_is_used() {
    let mut b = Builder::default();
    b.function("bump", &[DType::Resource], |f, variable| {
        let (before, one) = (f.read(variable[0]), f.constant(scalar(1f32)));
        let add = f.op("AssignAddVariableOp", &[variable[0], one]);
        f.after(add, before);
        vec![before]
    });
    let (variable, ten) = (b.variable("v"), b.constant(scalar(10f32)));
    let assign = b.op("AssignVariableOp", &[variable, ten]);
    let [first, second] = [(); 2].map(|()| b.call("bump", &[variable], DType::F32));
    let last = b.read(variable);
    let fetches = [b.after(first, assign), b.after(second, first), b.after(last, second)];
    assert_eq!(b.run(&[], &fetches).unwrap(), [10f32, 11.0, 12.0].map(scalar));
}

#[test]
fn a_read_waits_for_a_branch_that_finds_the_variable_by_name() {
    let mut b = Builder::default();
    let branch = b.function("set", &[DType::F32], |f, x| {
        let variable = f.variable("v");
        f.op("AssignVariableOp", &[variable, x[0]]);
        x.to_vec()
    });
    let (x, variable) = (b.placeholder(DType::F32), b.variable("v"));
    let doubled = b.op("AddV2", &[x, x]);
    let attrs =
        attrs! { "then_branch" => branch.clone(), "else_branch" => branch, "Tout" => [DType::F32] };
    let (set, read) = (b.with("If", attrs, &[x, doubled]), b.read(variable));
    let read = b.after(read, set);
    assert_eq!(b.run(&[(x, scalar(2f32))], &[read]).unwrap(), [scalar(4f32)]);
}

#[test]
fn a_tf1_reference_is_read_where_it_is_used() {
    let mut b = Builder::default();
    let typed = attrs! { "T" => DType::I32 };
    let variable = b.with(
        "VariableV2",
        attrs! { "dtype" => DType::I32, "shape" => PartialShape::scalar() },
        &[],
    );
    let five = b.constant(scalar(5));
    let initialise = b.with("Assign", typed.clone(), &[variable, five]);
    let add = b.with("AssignAdd", typed, &[variable, five]);
    let negated = b.op("Neg", &[Wire { dtype: DType::I32, ..variable }]);
    let negated = b.after(negated, add);
    let session = b.start(Options::default());
    assert_eq!(session.run(&[], &[variable], &[]).unwrap_err().code(), Code::FailedPrecondition);
    assert_eq!(session.get(&[], initialise), scalar(5));
    assert_eq!([session.get(&[], negated), session.get(&[], negated)], [scalar(-10), scalar(-15)]);
}

#[test]
fn a_sparse_update_writes_in_place_unless_a_reader_holds_the_content() {
    let mut b = Builder::default();
    let [table, sums] = ["table", "sums"].map(|name| b.variable(name));
    let zeros = b.constant(Value::zeros(DType::F32, [100, 4]).unwrap());
    let setup = [table, sums].map(|variable| b.op("AssignVariableOp", &[variable, zeros]));
    let [at, end, one] = [[7], [8], [1]].map(|index| b.constant(vector(&index)));
    let (row, rate) = (b.constant(tensor(&[1, 4], &[1f32; 4])), b.constant(scalar(-1f32)));
    let other = b.constant(tensor(&[1, 4], &[9f32; 4]));
    let updates = [
        b.op("ResourceScatterAdd", &[table, at, row]),
        b.op("ResourceScatterNdAdd", &[table, at, row]),
        b.op("ResourceSparseApplyMomentum", &[table, sums, rate, row, at, rate]),
        b.op("ResourceStridedSliceAssign", &[table, at, end, one, other]),
    ];
    let (read, session) = (b.read(table), b.start(Options::default()));
    session.run(&[], &[], &setup).unwrap();
    let element = |content: &Value| content.as_slice::<f32>().unwrap()[7 * 4];
    let address = || session.get(&[], read).bytes().unwrap().as_ptr();
    for update in updates {
        let earlier = session.get(&[], read);
        let before = element(&earlier);
        session.run(&[], &[], &[update]).unwrap();
        assert_eq!(element(&earlier), before);
        assert_ne!(element(&session.get(&[], read)), before);
        let own = address();
        session.run(&[], &[], &[update]).unwrap();
        assert_eq!(address(), own);
    }
    let sum: f32 = session.get(&[], read).as_slice::<f32>().unwrap().iter().sum();
    assert_eq!(sum, 4.0 * 9.0);
}

#[test]
fn a_table_that_serves_lookups_is_still_updated_in_place() {
    let mut b = Builder::default();
    let (table, at, size) =
        (b.variable("table"), b.placeholder(DType::I32), b.placeholder(DType::I32));
    let (one, read) = (b.constant(scalar(1f32)), b.read(table));
    let (ones, row) = (b.op("Fill", &[size, one]), b.op("Gather", &[read, at]));
    let (start, add) =
        (b.op("AssignVariableOp", &[table, ones]), b.op("ResourceScatterAdd", &[table, at, one]));
    let (session, feed) = (b.start(Options::default()), [(at, vector(&[3]))]);
    session.run(&[(size, vector(&[1 << 18]))], &[], &[start]).unwrap();
    let addresses = [1f32, 2.0, 3.0].map(|wanted| {
        (0..100).for_each(|_| assert_eq!(session.get(&feed, row), vector(&[wanted])));
        session.run(&feed, &[], &[add]).unwrap();
        session.get(&[], read).bytes().unwrap().as_ptr()
    });
    assert_eq!(addresses, [addresses[0]; 3]);
}

#[test]
fn a_sparse_update_with_one_bad_index_changes_no_row() {
    let mut b = Builder::default();
    let [table, sums] = ["table", "sums"].map(|name| b.variable(name));
    let (x, indices) = (b.placeholder(DType::F32), b.constant(vector(&[0, 0, 2])));
    let copy = b.op("Neg", &[x]);
    let setup = [(table, copy), (sums, x)].map(|(to, from)| b.op("AssignVariableOp", &[to, from]));
    let (rows, rate) = (b.constant(vector(&[1f32; 3])), b.constant(scalar(1f32)));
    let scatter = b.op("ResourceScatterAdd", &[table, indices, rows]);
    let adagrad = b.op("ResourceSparseApplyAdagrad", &[table, sums, rate, rows, indices]);
    let (read, session) = (b.read(table), b.start(Options::default()));
    session.run(&[(x, vector(&[1f32, 2.0]))], &[], &setup).unwrap();
    for update in [scatter, adagrad] {
        assert_eq!(session.run(&[], &[], &[update]).unwrap_err().code(), Code::InvalidArgument);
        assert_eq!(session.get(&[], read), vector(&[-1f32, -2.0]));
    }
}

#[test]
fn what_is_derived_from_weights_is_computed_once_for_all_shapes_and_runs() {
    let mut b = Builder::default();
    let (x, variable) = (b.placeholder(DType::F32), b.variable("w"));
    let matrix = b.constant(noise(&mut fastrand::Rng::with_seed(2), &[32, 32]));
    let (assign, read) = (b.op("AssignVariableOp", &[variable, matrix]), b.read(variable));
    let largest = b.by("Max", read, vector(&[0, 1]));
    let [low, high] = [-1f32, 1.0].map(|end| b.constant(scalar(end)));
    let codes = b.constant(Value::from_bytes(DType::QI8, [32, 32], &[3; 1024]).unwrap());
    let (shape, last) = (b.op("Shape", &[x]), b.constant(scalar(1)));
    let depth = b.op("Gather", &[shape, last]);
    let depth = b.with("Cast", attrs! { "DstT" => DType::F32 }, &[depth]);
    let derived = [
        b.op("Mul", &[read, depth]),
        b.op("RealDiv", &[read, largest]),
        b.op("FakeQuantWithMinMaxVars", &[read, low, largest]),
        b.op("Dequantize", &[codes, low, high]),
        b.op("Dequantize", &[codes, low, largest]),
        b.op("MatrixInverse", &[read]),
    ];
    let products = derived.map(|weights| b.op("MatMul", &[x, weights]));
    let session = b.start(Options::default());
    session.run(&[], &[], &[assign]).unwrap();
    for (weights, product) in derived.into_iter().zip(products) {
        let [first, second] = [1, 2].map(|rows| {
            let feed = (x, Value::zeros(DType::F32, [rows, 32]).unwrap());
            session.run(&[feed], &[weights, product], &[]).unwrap().remove(0)
        });
        assert_eq!(first.bytes().unwrap().as_ptr(), second.bytes().unwrap().as_ptr());
    }
}

#[test]
fn a_fetched_reference_shows_the_updates_of_its_run() {
    let mut g = Builder::default();
    let attrs = attrs! { "dtype" => DType::F32, "shape" => tenrec_core::PartialShape::scalar() };
    let variable = g.with("VariableV2", attrs, &[]);
    let (one, no) =
        (g.constant(scalar(1f32)), g.constant(Value::from_bools([], &[false]).unwrap()));
    let dead = g.ops("Switch", attrs! {}, &[one, no])[1];
    let [start, step, skipped] = [("Assign", one), ("AssignAdd", one), ("AssignAdd", dead)]
        .map(|(op, x)| g.raw(op, attrs! { "T" => DType::F32 }, &[variable, x], DType::F32));
    let session = g.start(Options::default());
    for (target, wanted) in [(start, 1f32), (step, 2.0), (skipped, 2.0), (step, 3.0)] {
        assert_eq!(session.run(&[], &[variable], &[target]).unwrap(), [scalar(wanted)]);
    }
}

#[test]
fn a_queue_behind_a_reference_lasts_from_run_to_run() {
    let mut g = Builder::default();
    let floats = attrs! { "component_types" => [DType::F32], "Tcomponents" => [DType::F32] };
    let (queue, x) = (g.with("FIFOQueue", floats.clone(), &[]), g.constant(scalar(5f32)));
    let put = g.raw("QueueEnqueue", floats.clone(), &[queue, x], DType::F32);
    let take = g.raw("QueueDequeue", floats, &[queue], DType::F32);
    let session = g.start(Options::default());
    session.run(&[], &[], &[put]).unwrap();
    assert_eq!(session.get(&[], take), scalar(5f32));
    assert_eq!(session.run(&[], &[take], &[]).unwrap_err().code(), Code::DeadlineExceeded);
}
