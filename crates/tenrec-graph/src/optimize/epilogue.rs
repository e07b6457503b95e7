//! Moving what follows a matmul or convolution into its epilogue.
//!
//! Bias, batch norm and scaling all become one scale and one bias per channel. The weights stay as
//! they are, so plans for different shapes share their packed form.

use tenrec_core::prim::{Activation, BinaryOp, Epilogue, Prim, UnaryOp};
use tenrec_core::{DType, Program, Result, SlotId};

use super::dataflow::{Dataflow, credit};
use super::elementary::{Operand, Operation, add_vector, are_finite, operation};
use super::leaky;

/// An epilogue that is being put together.
#[derive(Clone, Default)]
struct Tail {
    scale: Option<Vec<f64>>,
    bias: Option<Vec<f64>>,
    /// A bias that is not constant, as in training. It excludes `bias`.
    variable_bias: Option<SlotId>,
    slopes: Option<Vec<f64>>,
    residual: Option<SlotId>,
    activation: Option<Activation>,
}

pub(super) fn absorb(program: &mut Program, flow: &Dataflow) -> Result<()> {
    // Where two convolutions meet in a sum, only one can take it.
    let mut is_taken = vec![false; program.steps.len()];
    for first in 0..program.steps.len() {
        let mut output = program.steps[first].outputs[0];
        let channels = match &program.steps[first].prim {
            _ if program.slots[output].dtype != DType::F32 => continue,
            Prim::MatMul(product) if product.epilogue == Epilogue::default() => product.n,
            Prim::Conv(conv, epilogue) if *epilogue == Epilogue::default() => conv.out_channels,
            _ => continue,
        };
        let (mut tail, mut last, mut sources) = (Tail::default(), first, Vec::new());
        while let Some(reader) = flow.only_reader(output).filter(|&reader| !is_taken[reader])
            && let Some(operation) = operation(program, &program.steps[reader])
            && let Some(longer) = tail.followed_by(operation, output, channels, program)
        {
            is_taken[reader] = true;
            sources.extend_from_slice(&program.steps[reader].sources);
            (tail, last, output) = (longer, reader, program.steps[reader].outputs[0]);
        }
        // Some GPUs bind no more than five inputs.
        if tail.activation.is_none()
            && (tail.scale.is_none() || tail.residual.is_none())
            && let Some((steps, slopes)) = leaky::after(program, flow, output, channels)
            && !steps.iter().any(|&step| is_taken[step])
        {
            (tail.activation, tail.slopes) = (Some(Activation::Leaky), Some(slopes));
            for reader in steps {
                is_taken[reader] = true;
                sources.extend_from_slice(&program.steps[reader].sources);
                (last, output) = (reader, program.steps[reader].outputs[0]);
            }
        }
        if last != first {
            // It takes the place of the last step, where the residual has been computed.
            let mut step = program.steps[first].clone();
            let epilogue = tail.finish(program, |slot| step.inputs.push(slot))?;
            match &mut step.prim {
                Prim::MatMul(product) => product.epilogue = epilogue,
                Prim::Conv(_, old) => *old = epilogue,
                _ => continue,
            }
            step.outputs[0] = output;
            credit(&mut step, &sources);
            program.steps[last] = step;
        }
    }
    Ok(())
}

impl Tail {
    /// The tail that also does `operation` to `value`, its own result.
    fn followed_by(
        &self,
        operation: Operation<'_>,
        value: SlotId,
        channels: usize,
        program: &Program,
    ) -> Option<Tail> {
        let is_ours = |operand: Operand<'_>| operand.whole() == Some(value);
        let (op, other) = match operation {
            Operation::Unary(UnaryOp::Neg, x) if is_ours(x) => {
                (BinaryOp::Mul, Operand::Number(-1.0))
            }
            Operation::Unary(op, x) if is_ours(x) && self.activation.is_none() => {
                return Some(Tail { activation: Some(Activation::Unary(op)), ..self.clone() });
            }
            Operation::Binary(op, x, y) if is_ours(x) => (op, y),
            Operation::Binary(
                op @ (BinaryOp::Add | BinaryOp::Mul | BinaryOp::Max | BinaryOp::Min),
                x,
                y,
            ) if is_ours(y) => (op, x),
            _ => return None,
        };
        if matches!(other, Operand::Array(array) if array.slot == value) {
            return None;
        }
        let mapped = |f: fn(f64) -> f64| {
            other
                .column_constants(program, channels)
                .map(|c| c.into_iter().map(f).collect::<Vec<_>>())
        };
        match (op, other) {
            (BinaryOp::Max, Operand::Number(low)) => self.clamped(low, f32::INFINITY),
            (BinaryOp::Min, Operand::Number(high)) => self.clamped(f32::NEG_INFINITY, high),
            _ if self.activation.is_some() => None,
            (BinaryOp::Mul, _) => self.scaled(mapped(|c| c)?),
            (BinaryOp::Div, _) => self.scaled(mapped(f64::recip)?),
            (BinaryOp::Sub, _) => self.shifted(mapped(|c| -c)?),
            (BinaryOp::Add, _) => match mapped(|c| c) {
                Some(shift) => self.shifted(shift),
                None => self.plus(other, channels),
            },
            _ => None,
        }
    }

    fn clamped(&self, new_low: f32, new_high: f32) -> Option<Tail> {
        let (low, high) = match self.activation {
            None => (new_low, new_high),
            Some(Activation::Clamp { low, high }) => (low.max(new_low), high.min(new_high)),
            Some(_) => return None,
        };
        let activation = Some(Activation::Clamp { low, high });
        (new_low <= new_high && low <= high).then(|| Tail { activation, ..self.clone() })
    }

    fn scaled(&self, factors: Vec<f64>) -> Option<Tail> {
        let times = |old: &Vec<f64>| old.iter().zip(&factors).map(|(a, b)| a * b).collect();
        let (scale, bias) = (self.scale.as_ref().map(times), self.bias.as_ref().map(times));
        let tail = Tail { scale: scale.or(Some(factors)), bias, ..self.clone() };
        (self.residual.is_none() && self.variable_bias.is_none() && tail.is_finite())
            .then_some(tail)
    }

    fn shifted(&self, mut bias: Vec<f64>) -> Option<Tail> {
        bias.iter_mut().zip(self.bias.iter().flatten()).for_each(|(new, old)| *new += old);
        let tail = Tail { bias: Some(bias), ..self.clone() };
        (self.variable_bias.is_none() && tail.is_finite()).then_some(tail)
    }

    fn plus(&self, other: Operand<'_>, channels: usize) -> Option<Tail> {
        let has_bias = self.bias.is_some() || self.variable_bias.is_some();
        match (other.per_column(channels), other.whole()) {
            (bias @ Some(_), _) if !has_bias => Some(Tail { variable_bias: bias, ..self.clone() }),
            (_, residual @ Some(_)) if self.residual.is_none() => {
                Some(Tail { residual, ..self.clone() })
            }
            _ => None,
        }
    }

    fn is_finite(&self) -> bool {
        self.scale.iter().chain(&self.bias).all(|numbers| are_finite(numbers))
    }

    /// Gives `add_input` the epilogue's operands, in order.
    fn finish(self, program: &mut Program, add_input: impl FnMut(SlotId)) -> Result<Epilogue> {
        let mut slot =
            |numbers: Option<Vec<f64>>| numbers.map(|n| add_vector(program, &n)).transpose();
        let (scale, bias) = (slot(self.scale)?, slot(self.bias)?.or(self.variable_bias));
        let operands = [scale, bias, slot(self.slopes)?, self.residual];
        operands.into_iter().flatten().for_each(add_input);
        let [scale, bias, _, residual] = operands.map(|operand| operand.is_some());
        Ok(Epilogue { scale, bias, residual, activation: self.activation, narrow: None })
    }
}
