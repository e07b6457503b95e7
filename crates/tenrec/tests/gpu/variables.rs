//! Updates of variables, on the CPU and on every driver.

use tenrec::{Code, Context, Op, Tensor, Variable};

use crate::floats;
use crate::owned::{contexts, vector};

fn every_device() -> impl Iterator<Item = Context> {
    [Context::builder().device("CPU:0").build().unwrap()].into_iter().chain(contexts())
}

fn update(op: &str, variables: &[&Variable], inputs: &[&Tensor]) -> tenrec::Result<()> {
    let handles = variables.iter().map(|variable| variable.handle());
    handles.chain(inputs.iter().copied()).fold(Op::new(op), Op::input).run().map(drop)
}

#[test]
fn threads_lose_no_update() {
    for context in every_device() {
        // New host tensors, so that each update starts with an upload.
        let row = |x: f32| Tensor::new([1, 2], &[x; 2]).unwrap().in_context(&context);
        let number = |x: f32| Tensor::scalar(x).unwrap().in_context(&context);
        let first = vector(&context, &[0]);
        let [variable, slot] = [(); 2].map(|()| Variable::new(&row(0.0)).unwrap());
        let step = |kind: usize| match kind % 4 {
            0 => update("AssignAddVariableOp", &[&variable], &[&row(1.0)]),
            1 => update("ResourceScatterAdd", &[&variable], &[&first, &row(1.0)]),
            2 => update("ResourceApplyGradientDescent", &[&variable], &[&number(1.0), &row(-1.0)]),
            _ => {
                let inputs = [&number(1.0), &row(-1.0), &first, &number(0.0)];
                update("ResourceSparseApplyMomentum", &[&variable, &slot], &inputs)
            }
        };
        std::thread::scope(|threads| {
            for thread in 0..4 {
                threads.spawn(move || (0..200).for_each(|run| step(thread + run).unwrap()));
            }
        });
        assert_eq!(floats(&variable.read().unwrap()), [800.0; 2], "{context:?}");
    }
}

#[test]
fn an_update_that_follows_a_bad_index_fails_and_changes_nothing() {
    for context in every_device() {
        let variable = Variable::new(&vector(&context, &[1f32; 300])).unwrap();
        let mut indices = [0; 300];
        indices[100] = 999;
        let table = vector(&context, &[5f32, 6.0]);
        let gather = Op::new("Gather").input(&table).input(&vector(&context, &indices));
        for op in ["AssignAddVariableOp", "AssignVariableOp"] {
            let outcome =
                gather.clone().run().and_then(|rows| update(op, &[&variable], &[&rows[0]]));
            assert_eq!(outcome.unwrap_err().code(), Code::InvalidArgument);
            assert_eq!(floats(&variable.read().unwrap()), [1.0; 300]);
        }
    }
}
