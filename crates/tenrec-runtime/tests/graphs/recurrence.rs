//! Loops that multiply each element of a sequence by the same weights.

use super::*;

const STEPS: usize = 5;

/// What the loop does besides `state = tanh(state + sequence[i] * weights)`.
#[derive(Clone, Copy)]
enum Twist {
    None,
    BodyAssigns,
    ConditionAssigns,
    ListChanges,
}

struct Recurrence {
    builder: Builder,
    sequence: Wire,
    state: Wire,
    assign: Wire,
}

fn recurrence(twist: Twist) -> Recurrence {
    let mut b = Builder::default();
    let dtypes = [DType::I32, DType::F32, DType::Variant, DType::Resource];
    let halve = |f: &mut Builder, variable: Wire| {
        let content = f.read(variable);
        let half = f.by("Mul", content, scalar(0.5f32));
        f.op("AssignVariableOp", &[variable, half])
    };
    let cond = b.function("cond", &dtypes, |f, x| {
        let goes_on = f.by("Less", x[0], scalar(STEPS as i32));
        if let Twist::ConditionAssigns = twist {
            let assigned = halve(f, x[3]);
            f.after(goes_on, assigned);
        }
        vec![goes_on]
    });
    let body = b.function("body", &dtypes, |f, x| {
        let (any_shape, floats) =
            (f.constant(scalar(-1)), attrs! { "element_dtype" => DType::F32 });
        let item = f.with("TensorListGetItem", floats, &[x[2], x[0], any_shape]);
        let weights = f.read(x[3]);
        let product = f.op("MatMul", &[item, weights]);
        let sum = f.op("AddV2", &[x[1], product]);
        let (next, state) = (f.by("AddV2", x[0], scalar(1)), f.op("Tanh", &[sum]));
        let mut list = x[2];
        if let Twist::BodyAssigns = twist {
            let assigned = halve(f, x[3]);
            f.after(assigned, product);
            f.after(state, assigned);
        } else if let Twist::ListChanges = twist {
            let last = f.constant(scalar(STEPS as i32 - 1));
            list = f.op("TensorListSetItem", &[list, last, item]);
        }
        vec![next, state, list, x[3]]
    });
    let (sequence, variable) = (b.placeholder(DType::F32), b.variable("weights"));
    let weights = b.constant(noise(&mut fastrand::Rng::with_seed(1), &[6, 7]));
    let assign = b.op("AssignVariableOp", &[variable, weights]);
    let list = b.by("TensorListFromTensor", sequence, scalar(-1));
    let start = [b.constant(scalar(0)), b.constant(scalar(0f32)), list, variable];
    let state = b.ops("While", attrs! { "cond" => cond, "body" => body }, &start)[1];
    Recurrence { builder: b, sequence, state, assign }
}

impl Recurrence {
    /// The last state, and how many products it took.
    fn run(&self, shape: &[usize], optimize: bool) -> tenrec_core::Result<(Value, u64)> {
        let session = self.builder.start(Options { optimize, ..Options::default() });
        session.run(&[], &[], &[self.assign])?;
        let sequence = noise(&mut fastrand::Rng::with_seed(2), shape);
        let profile = session.0.engine().profile();
        profile.start();
        let state = session.run(&[(self.sequence, sequence)], &[self.state], &[])?.remove(0);
        let products = profile.stop().into_iter().filter(|step| step.kernel.starts_with("matmul"));
        Ok((state, products.map(|step| step.runs).sum()))
    }

    #[track_caller]
    fn products(&self, rows: usize) -> u64 {
        let [(got, products), (want, _)] =
            [true, false].map(|optimize| self.run(&[STEPS, rows, 6], optimize).unwrap());
        assert_close(&got, &want, "the last state");
        products
    }
}

#[test]
fn a_sequence_is_multiplied_at_once() {
    assert_eq!(recurrence(Twist::None).products(2), 1);
    assert_eq!(recurrence(Twist::None).products(32), 1);
    assert_eq!(recurrence(Twist::ListChanges).products(2), 1);
}

#[test]
fn a_loop_that_changes_its_weights_multiplies_in_each_step() {
    for twist in [Twist::BodyAssigns, Twist::ConditionAssigns] {
        assert_eq!(recurrence(twist).products(2), STEPS as u64);
    }
}

#[test]
fn a_wrong_sequence_fails_as_it_does_step_by_step() {
    let model = recurrence(Twist::None);
    for shape in [&[STEPS, 6][..], &[STEPS, 2, 5], &[STEPS, 1, 2, 6], &[STEPS - 1, 2, 6]] {
        let [got, want] = [true, false].map(|optimize| model.run(shape, optimize).unwrap_err());
        assert_eq!(got, want);
    }
}
