//! The body of a reduction: elementwise ops, written for scalars and applied to whole arrays.
//!
//! The attr `body` lists ops with their attrs. Each has one output and an attr `operands`, which
//! counts first the arguments and then the ops before it. `results` counts in the same way.

use crate::prelude::*;
use crate::{InputRole, Run};

pub(super) struct Body {
    steps: Vec<(Call, Vec<usize>)>,
    results: Vec<usize>,
}

impl Body {
    pub fn of(attrs: &Attrs) -> Result<Body> {
        let step = |step: &crate::FunctionRef| {
            let op = crate::find(&step.name).ok_or_else(|| err!("there is no op {}", step.name))?;
            let call = op.bind(&step.attrs)?;
            let is_plain = matches!(call.run, Run::Lower(_))
                && !op.is_stateful
                && call.outputs.len() == 1
                && call.roles.iter().all(|&role| role == InputRole::Data);
            ensure!(is_plain || op.name == "Const", Unimplemented, "a body has a {}", op.name);
            Ok((call, step.attrs.sizes("operands")?))
        };
        let steps = attrs.functions("body")?.into_iter().map(step).collect::<Result<_>>()?;
        Ok(Body { steps, results: attrs.sizes("results")? })
    }

    /// The name of its op, if it only applies one to two arguments.
    pub fn only_op(&self) -> Option<&str> {
        let [(call, operands)] = &self.steps[..] else { return None };
        (*operands == [0, 1] && self.results == [2]).then_some(call.op.name)
    }

    /// The results are shaped and typed like `left`.
    pub fn combine(&self, cx: &mut Emitter, left: &[Val], right: &[Val]) -> Result<Vec<Val>> {
        let mut values = [left, right].concat();
        let pick = |values: &[Val], positions: &[usize]| -> Result<Vec<Val>> {
            let picked = positions.iter().map(|&at| values.get(at).copied());
            picked.collect::<Option<_>>().ok_or_else(|| err!("a body reads what it has not made"))
        };
        for (call, operands) in &self.steps {
            let inputs = pick(&values, operands)?;
            call.check_dtypes(&Vec::from_iter(inputs.iter().map(|&x| cx.dtype(x))))?;
            values.push(match call.run {
                Run::Lower(_) => call.lower(cx, &inputs, &vec![None; inputs.len()])?.outputs[0],
                _ => cx.constant(call.constant()?.clone()),
            });
        }
        let results = pick(&values, &self.results)?;
        let agree = results.iter().map(|&x| cx.dtype(x)).eq(left.iter().map(|&x| cx.dtype(x)));
        ensure!(agree, "the results of a body must have the types of its arguments");
        let shape = cx.shape(left[0]);
        results.into_iter().map(|result| cx.broadcast_to(result, &shape)).collect()
    }
}
