//! Branches and loops, as functions and as TF1's switches.

use tenrec_ops::FunctionRef;

use super::*;

#[test]
fn a_case_takes_its_last_branch_for_any_other_index() {
    let mut b = Builder::default();
    let branches =
        ["Neg", "Square"].map(|op| b.function(op, &[DType::I32], |f, x| vec![f.op(op, x)]));
    let (index, x) = (b.placeholder(DType::I32), b.constant(scalar(3)));
    let y = b.with("Case", attrs! { "branches" => branches, "Tout" => [DType::I32] }, &[index, x]);
    let session = b.start(Options::default());
    let results = [0, 1, 2, -1].map(|chosen| session.get(&[(index, scalar(chosen))], y));
    assert_eq!(results, [-3, 9, 9, 9].map(scalar));
}

#[test]
fn a_function_can_call_itself_through_a_branch_but_not_for_ever() {
    let mut b = Builder::default();
    let else_branch = b.function("zero", &[DType::I32], |f, _| vec![f.constant(scalar(0))]);
    let then_branch = FunctionRef { name: "step".into(), attrs: attrs! {} };
    let attrs = attrs! { "then_branch" => then_branch, "else_branch" => else_branch, "Tout" => [DType::I32] };
    b.function("triangle", &[DType::I32], |f, n| vec![f.with("If", attrs, &[n[0], n[0]])]);
    b.function("step", &[DType::I32], |f, n| {
        let less = f.by("Sub", n[0], scalar(1));
        let rest = f.call("triangle", &[less], DType::I32);
        vec![f.op("AddV2", &[n[0], rest])]
    });
    let n = b.placeholder(DType::I32);
    let sum = b.call("triangle", &[n], DType::I32);
    assert_eq!(b.run(&[(n, scalar(10))], &[sum]).unwrap(), [scalar(55)]);
    assert_eq!(b.run(&[(n, scalar(-1))], &[sum]).unwrap_err().code(), Code::ResourceExhausted);
}

#[test]
fn only_the_taken_side_of_a_switch_runs() {
    let mut b = Builder::default();
    let (x, zero) = (b.placeholder(DType::I32), b.constant(scalar(0)));
    let is_zero = b.op("Equal", &[x, zero]);
    let [nonzero, pivot] = b.ops("Switch", attrs! {}, &[x, is_zero])[..] else { panic!() };
    let (pivot, hundred, fallback) =
        (b.op("Identity", &[pivot]), b.constant(scalar(100)), b.constant(scalar(-1)));
    let (quotient, fallback) = (b.op("Div", &[hundred, nonzero]), b.after(fallback, pivot));
    let merged = b.ops("Merge", attrs! {}, &[fallback, quotient]);
    assert_eq!(b.run(&[(x, scalar(5))], &merged).unwrap(), [scalar(20), scalar(1)]);
    assert_eq!(b.run(&[(x, scalar(0))], &merged).unwrap(), [scalar(-1), scalar(0)]);
    assert!(b.run(&[(x, scalar(0))], &[quotient]).unwrap_err().message().contains("not taken"));
}

#[test]
fn a_trigger_outlives_its_dead_control_inputs() {
    let mut b = Builder::default();
    let (x, seven) = (b.placeholder(DType::Bool), b.constant(scalar(7)));
    let taken = b.ops("Switch", attrs! {}, &[x, x])[1];
    let branch = b.op("Identity", &[taken]);
    let trigger = b.op("ControlTrigger", &[]);
    let trigger = b.after(trigger, branch);
    let seven = b.after(seven, trigger);
    let untaken = Value::from_bools([], &[false]).unwrap();
    assert_eq!(b.run(&[(x, untaken)], &[seven]).unwrap(), [scalar(7)]);
}

/// A TF1 loop that starts from `initial` and applies `body` while the value is below `limit`.
/// `body` gets the value and the limit.
fn tf1_loop(
    b: &mut Builder,
    name: &str,
    [initial, limit]: [Wire; 2],
    body: impl FnOnce(&mut Builder, Wire, Wire) -> Wire,
) -> Wire {
    let entered = b.with("Enter", attrs! { "frame_name" => name }, &[initial]);
    let limit = b.with("Enter", attrs! { "frame_name" => name, "is_constant" => true }, &[limit]);
    let current = b.op("Merge", &[entered, entered]);
    let goes_on = b.op("Less", &[current, limit]);
    let goes_on = b.op("LoopCond", &[goes_on]);
    let [done, inside] = b.ops("Switch", attrs! {}, &[current, goes_on])[..] else { panic!() };
    let inside = b.op("Identity", &[inside]);
    let next = body(b, inside, limit);
    let next = b.op("NextIteration", &[next]);
    b.graph.node_mut(current.output.node).unwrap().inputs[1] = next.output;
    b.op("Exit", &[done])
}

#[test]
fn tf1_loops_nest() {
    let mut b = Builder::default();
    let (one, limit) = (b.constant(scalar(1)), b.placeholder(DType::I32));
    // Each round adds the first power of two that is not below the value: 1, 2, 4, 8, ..
    let result = tf1_loop(&mut b, "outer", [one, limit], |b, value, _| {
        let one = b.constant(scalar(1));
        let one = b.after(one, value);
        let power =
            tf1_loop(b, "inner", [one, value], |b, power, _| b.op("AddV2", &[power, power]));
        b.op("AddV2", &[value, power])
    });
    let session = b.start(Options::default());
    let results = [0, 2, 100].map(|given| session.get(&[(limit, scalar(given))], result));
    assert_eq!(results, [1, 2, 128].map(scalar));
}

#[test]
fn a_tf1_loop_carries_a_value_or_a_reference() {
    for [enter, merge, switch, add, next, exit] in [
        ["Enter", "Merge", "Switch", "AddV2", "NextIteration", "Exit"],
        ["RefEnter", "RefMerge", "RefSwitch", "AssignAdd", "RefNextIteration", "RefExit"],
    ] {
        let mut b = Builder::default();
        let op = |b: &mut Builder, op, inputs: &[Wire]| {
            b.raw(
                op,
                attrs! { "T" => DType::I32, "N" => 2, "frame_name" => "loop" },
                inputs,
                DType::I32,
            )
        };
        let declared =
            attrs! { "dtype" => DType::I32, "shape" => tenrec_core::PartialShape::scalar() };
        let (variable, three) =
            (b.with("VariableV2", declared.clone(), &[]), b.constant(scalar(3)));
        let limit = b.with("PlaceholderV2", declared, &[]);
        let start = op(&mut b, "Assign", &[variable, three]);
        let constant = attrs! { "frame_name" => "loop", "is_constant" => true };
        let [step, bound] = [three, limit].map(|x| b.with("Enter", constant.clone(), &[x]));
        let entered = op(&mut b, enter, &[start]);
        let current = op(&mut b, merge, &[entered, entered]);
        let goes_on = op(&mut b, "Less", &[current, bound]);
        let goes_on = op(&mut b, "LoopCond", &[goes_on]);
        let done = op(&mut b, switch, &[current, goes_on]);
        let inside = Wire { output: tenrec_graph::Output { index: 1, ..done.output }, ..done };
        let sum = op(&mut b, add, &[inside, step]);
        let sum = op(&mut b, next, &[sum]);
        b.graph.node_mut(current.output.node).unwrap().inputs[1] = sum.output;
        let result = op(&mut b, exit, &[done]);
        assert_eq!(b.run(&[(limit, scalar(10))], &[result]).unwrap(), [scalar(12)], "{enter}");
    }
}

#[test]
fn a_value_inside_a_tf1_loop_cannot_be_fetched() {
    let mut b = Builder::default();
    let (one, mut inner) = (b.constant(scalar(1)), None);
    tf1_loop(&mut b, "loop", [one, one], |b, x, _| *inner.insert(b.op("AddV2", &[x, x])));
    assert!(b.run(&[], &[inner.unwrap()]).unwrap_err().message().contains("inside a loop"));
}

#[test]
fn constants_of_nested_calls_stay_inside_a_tf1_loop() {
    let mut b = Builder::default();
    b.function("inner", &[DType::I32], |f, x| {
        let three = f.constant(scalar(3));
        let nine = f.op("Square", &[three]);
        vec![f.op("AddV2", &[x[0], nine])]
    });
    b.function("outer", &[DType::I32], |f, x| vec![f.call("inner", x, DType::I32)]);
    let bounds = [1, 20].map(|bound| b.constant(scalar(bound)));
    let result = tf1_loop(&mut b, "loop", bounds, |b, x, _| b.call("outer", &[x], DType::I32));
    assert_eq!(b.run(&[], &[result]).unwrap(), [scalar(28)]);
}

#[test]
fn a_switch_with_many_sides_takes_its_last_for_any_other_index() {
    let mut b = Builder::default();
    let (index, x) = (b.placeholder(DType::I32), b.constant(scalar(3)));
    let sides = b.ops("_SwitchN", attrs! { "num_outs" => 3 }, &[x, index]);
    let [first, second, third] = [0, 1, 2].map(|at| b.by("Mul", sides[at], scalar(at as i32 + 1)));
    let either = b.op("Merge", &[first, second]);
    let negated = b.op("Neg", &[either]);
    let (merged, unrelated) = (b.op("Merge", &[negated, third]), b.op("Neg", &[index]));
    for (chosen, expected) in [(0, -3), (1, -6), (2, 9), (7, 9), (-1, 9)] {
        let results = b.run(&[(index, scalar(chosen))], &[merged, unrelated]).unwrap();
        assert_eq!(results, [scalar(expected), scalar(-chosen)]);
    }
}

#[test]
fn independent_loops_and_those_that_need_them_all_finish_or_fail_as_one() {
    let mut b = Builder::default();
    let cond = b.function("above", &[DType::I32; 2], |f, x| vec![f.by("Greater", x[0], scalar(9))]);
    let body = b.function("divide", &[DType::I32; 2], |f, x| vec![f.op("Div", x), x[1]]);
    let attrs = attrs! { "cond" => cond, "body" => body };
    let [x, divisor] = [(); 2].map(|()| b.placeholder(DType::I32));
    let [two, ten] = [2, 10].map(|number| b.constant(scalar(number)));
    let firsts = [two, divisor, ten].map(|by| b.with("While", attrs.clone(), &[x, by]));
    let product = b.op("Mul", &[firsts[0], firsts[1]]);
    let seconds = [two, ten].map(|by| b.with("While", attrs.clone(), &[product, by]));
    let (fetches, session) = ([&firsts[..], &seconds].concat(), b.start(Options::default()));
    let run = |by: i32| session.run(&[(x, scalar(1000)), (divisor, scalar(by))], &fetches, &[]);
    assert_eq!(run(0).unwrap_err().code(), Code::InvalidArgument);
    assert_eq!(run(5).unwrap(), [7, 8, 1, 7, 5].map(scalar));
}
