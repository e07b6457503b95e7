//! What happens to finished sums: the epilogue, and putting partial results together.

use tenrec_core::prim::{Activation, Epilogue, UnaryOp, View};
use tenrec_shader::{Input, Kind, Val, each_word, for_range, input, params, select, var};

use crate::index::{Dims, Strided};
use crate::math::float;
use crate::{Planner, Program, Tensor, Work};

/// An epilogue with its operands.
#[derive(Clone, Copy, Default)]
pub(super) struct Finish<'a> {
    pub epilogue: Epilogue,
    pub operands: &'a [Tensor],
}

/// What of a [`Finish`] a shader's text depends on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Steps {
    /// Scale, bias, slopes and residual.
    operands: [bool; 4],
    clamps: bool,
    function: Option<UnaryOp>,
}

impl Finish<'_> {
    pub fn steps(&self) -> Steps {
        let Epilogue { scale, bias, residual, activation, .. } = self.epilogue;
        let (clamps, function) = match activation {
            Some(Activation::Unary(op)) => (false, Some(op)),
            other => (matches!(other, Some(Activation::Clamp { .. })), None),
        };
        Steps { operands: [scale, bias, self.epilogue.has_slopes(), residual], clamps, function }
    }

    pub fn params(&self) -> [usize; 2] {
        match self.epilogue.activation {
            Some(Activation::Clamp { low, high }) => [low, high].map(|x| x.to_bits() as usize),
            _ => [0; 2],
        }
    }

    /// Adds up the slices of `sums`, each seen through `view` over `shape`, and finishes them. The
    /// last two axes of `shape` are the channels.
    pub fn collect(
        &self,
        plan: &mut Planner,
        (sums, slices): (Tensor, usize),
        (shape, view): ([usize; 3], View),
        output: Tensor,
    ) -> Option<()> {
        // A fragment goes through the loop for each of its four words.
        (4 * (slices + 2) <= plan.limits.loop_iterations as usize).then_some(())?;
        let mut words = vec![slices, sums.count / slices];
        words.extend(Dims::params(&shape).chain(Strided::params(&view)).chain([shape[2]]));
        words.extend(self.params());
        let program = Collect { kind: super::shader::kind(output), steps: self.steps() };
        let inputs = [&[sums], self.operands].concat();
        plan.pass(&program, &words, &inputs, output, Work::Words(output.count))
    }
}

/// A [`Finish`] inside a shader.
pub(super) struct Finisher {
    steps: Steps,
    operands: [Option<Input>; 4],
    limits: [Val; 2],
}

impl Finisher {
    /// Takes the shader's next inputs and parameters.
    pub fn declare(steps: Steps) -> Finisher {
        let operands = steps.operands.map(|is_present| is_present.then(input));
        Finisher { steps, operands, limits: params() }
    }

    /// `sum` has the channels from `channel` on, and goes to the output from `position` on. Both
    /// are multiples of its lanes.
    pub fn apply(&self, mut sum: Val, channel: Val, position: Val) -> Val {
        let ([scale, bias, slopes, residual], lanes) = (self.operands, sum.lanes());
        let load = |from, at| super::shader::vector_at(from, at, lanes).as_float();
        if let Some(scale) = scale {
            sum = sum * load(scale, channel);
        }
        for (addend, at) in [(bias, channel), (residual, position)] {
            sum = addend.map_or(sum, |addend| sum + load(addend, at));
        }
        if let Some(slopes) = slopes {
            sum = select(sum.gt(0.0), sum, sum * load(slopes, channel));
        }
        match self.steps.function {
            Some(op) => float::unary(op, sum),
            None if self.steps.clamps => {
                let [low, high] = self.limits.map(|limit| limit.as_float().splat(lanes));
                float::clamp(sum, low, high)
            }
            None => sum,
        }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Collect {
    kind: Kind,
    steps: Steps,
}

impl Program for Collect {
    fn name(&self) -> String {
        "product-collect".into()
    }

    fn record(&self) {
        let (sums, [slices, slice_len]) = (input(), params());
        let (dims, view, [columns]) = (Dims::param(3), Strided::param(3), params());
        let finisher = Finisher::declare(self.steps);
        each_word(|index| {
            let at = dims.coordinates(index);
            let position = view.position(&at);
            let load = |at| sums.word(at).cast_bits(self.kind);
            let mut sum = var(load(position));
            for_range(1, slices, |slice| sum += load(position + slice * slice_len));
            finisher.apply(sum.get(), at[1] * columns + at[2], index)
        });
    }
}
