//! Running sums of a constant, which is how Keras numbers the rows and columns of a causal mask.

use smallvec::smallvec;
use tenrec_core::prim::{Axis, Piece, Prim, Scan, ScanOp, View};
use tenrec_core::{Program, Result, Value};

use super::dataflow::{Dataflow, credit};

/// Makes each of them a broadcast of one line, which its readers can look through.
pub(super) fn broadcast(program: &mut Program, flow: &Dataflow) -> Result<()> {
    for index in 0..program.steps.len() {
        let step = &program.steps[index];
        let Prim::Scan(Scan { op: ScanOp::Sum, axis, exclusive, reverse: false }) = step.prim
        else {
            continue;
        };
        let Some(fill) = flow.writer(step.inputs[0]).map(|writer| &program.steps[writer]) else {
            continue;
        };
        if let (Prim::Copy(_), &[slot]) = (&fill.prim, &fill.inputs[..])
            && let Some(number) = &program.slots[slot].constant
            && number.count() == 1
            && number.dtype().is_integer()
            && let Ok(increment) = number.to_i64()
            && axis.outer * axis.inner > 1
        {
            let Axis { outer, len, inner } = axis;
            let mut line = tenrec_core::try_with_capacity(len)?;
            line.extend((i64::from(!exclusive)..).take(len).map(|at| at.wrapping_mul(increment)));
            let (line, sources) =
                (Value::from_i64s(number.dtype(), [len], &line)?, fill.sources.clone());
            let (line, shape) = (program.add_constant(line), [outer, len, inner]);
            let (from, to) = (View::broadcast(&[len, 1], 3), View::dense(&shape));
            let step = &mut program.steps[index];
            step.prim = Prim::Copy(vec![Piece { input: 0, shape: shape.into(), from, to }]);
            step.inputs = smallvec![line];
            credit(step, &sources);
        }
    }
    Ok(())
}
