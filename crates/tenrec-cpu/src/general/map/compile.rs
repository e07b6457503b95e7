//! Turns an expression into a list of loops, widening operands until there is a loop for them.

use tenrec_core::prim::{BinaryOp, Expr, Term, UnaryOp};
use tenrec_core::{DType, Error, Result, Scalar, err};

use super::program::{Place, Program, Step};
use crate::math::cast::{self, wider};
use crate::math::{self, Loop};

/// A value of the program. While compiling, each step has a `Place::Temporary` with its number.
#[derive(Clone, Copy)]
struct Typed {
    place: Place,
    dtype: DType,
}

#[derive(Default)]
struct Compiler {
    steps: Vec<Step>,
    /// Bytes per element of each step's result.
    widths: Vec<usize>,
    constants: Vec<Scalar>,
    /// What the steps cost beyond one addition each.
    extra_cost: usize,
}

pub(crate) fn compile(expr: &Expr, input: &dyn Fn(usize) -> DType) -> Result<Program> {
    let mut compiler = Compiler::default();
    let mut terms: Vec<Typed> = Vec::with_capacity(expr.terms.len());
    for term in &expr.terms {
        terms.push(match *term {
            Term::Input(index) => Typed { place: Place::Input(index), dtype: input(index) },
            Term::Constant(scalar) => compiler.constant(scalar),
            Term::Unary(op, x) => compiler.unary(op, terms[x])?,
            Term::Binary(op, x, y) => compiler.binary(op, terms[x], terms[y])?,
            Term::Compare(op, x, y) => {
                let find = |dtype| math::compare(op, dtype);
                compiler.widened(&op, [terms[x], terms[y]], &find, &|_| DType::Bool)?
            }
            Term::Select(test, x, y) => {
                let dtype = terms[x].dtype;
                compiler.emit(math::select(dtype), &[terms[test], terms[x], terms[y]], dtype)
            }
            Term::Cast(dtype, x) => compiler.cast(terms[x], dtype.in_kernels())?,
        });
    }
    let result = *terms.last().ok_or_else(|| err!(Internal, "an expression has no terms"))?;
    Ok(compiler.finish(result))
}

fn unsupported(op: &dyn std::fmt::Debug, dtype: DType) -> Error {
    err!(Unimplemented, "{op:?} is not defined for {dtype}")
}

impl Compiler {
    fn emit(&mut self, run: Loop, operands: &[Typed], dtype: DType) -> Typed {
        let result = Place::Temporary(self.steps.len());
        let operands = [0, 1, 2].map(|i| operands.get(i).unwrap_or(&operands[0]).place);
        self.steps.push(Step { run, operands, result });
        self.widths.push(dtype.size());
        Typed { place: result, dtype }
    }

    /// A constant's place is the sum of the widths of those before it.
    fn constant(&mut self, scalar: Scalar) -> Typed {
        let before = self.constants.iter().take_while(|known| **known != scalar);
        let place = Place::Constant(before.map(|known| known.dtype().size()).sum());
        if !self.constants.contains(&scalar) {
            self.constants.push(scalar);
        }
        Typed { place, dtype: scalar.dtype().in_kernels() }
    }

    fn cast(&mut self, x: Typed, to: DType) -> Result<Typed> {
        let integers = x.dtype.is_integer() && to.is_integer();
        if x.dtype == to || integers && x.dtype.size() == to.size() {
            return Ok(Typed { dtype: to, ..x });
        }
        if let Some(run) = cast::direct(x.dtype, to) {
            return Ok(self.emit(run, &[x], to));
        }
        let stopover = cast::stopover(x.dtype, to).filter(|&via| via != x.dtype && via != to);
        let stopover = stopover.ok_or_else(|| unsupported(&Term::Cast(to, 0), x.dtype))?;
        let halfway = self.cast(x, stopover)?;
        self.cast(halfway, to)
    }

    /// Computes in the narrowest type for which `find` has a loop, and rounds back.
    fn widened<const N: usize>(
        &mut self,
        op: &dyn std::fmt::Debug,
        mut operands: [Typed; N],
        find: &dyn Fn(DType) -> Option<Loop>,
        result: &dyn Fn(DType) -> DType,
    ) -> Result<Typed> {
        let dtype = operands[0].dtype;
        let mut candidates = std::iter::successors(Some(dtype), |&dtype| wider(dtype));
        let found = candidates.find_map(|wide| Some((wide, find(wide)?)));
        let (wide, run) = found.ok_or_else(|| unsupported(op, dtype))?;
        for operand in &mut operands {
            *operand = self.cast(*operand, wide)?;
        }
        let computed = self.emit(run, &operands, result(wide));
        self.cast(computed, result(dtype))
    }

    fn unary(&mut self, op: UnaryOp, x: Typed) -> Result<Typed> {
        let changes_nothing = match op {
            UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Round => x.dtype.is_integer(),
            UnaryOp::Real | UnaryOp::Conj => !x.dtype.is_complex(),
            UnaryOp::Abs => x.dtype.is_unsigned(),
            _ => false,
        };
        if changes_nothing {
            return Ok(x);
        }
        self.extra_cost += if matches!(op, UnaryOp::Abs | UnaryOp::Neg) { 0 } else { 3 };
        let find = |dtype| math::unary(op, dtype);
        self.widened(&op, [x], &find, &|dtype| op.result(dtype))
    }

    fn binary(&mut self, op: BinaryOp, x: Typed, mut y: Typed) -> Result<Typed> {
        match op {
            // The quotient is rounded to its own type first.
            BinaryOp::FloorDiv if x.dtype.is_float() => {
                let quotient = self.binary(BinaryOp::Div, x, y)?;
                return self.unary(UnaryOp::Floor, quotient);
            }
            // A wider type's loop would allow longer shifts.
            BinaryOp::LeftShift | BinaryOp::RightShift if x.dtype.is_integer() => {
                let longest = (8 * x.dtype.size() as u64 - 1).to_le_bytes();
                let longest = self.constant(Scalar::from_bytes(x.dtype, &longest));
                y = self.binary(BinaryOp::Min, y, longest)?;
            }
            BinaryOp::Complex if op.result(x.dtype) == x.dtype => {
                return Err(unsupported(&op, x.dtype));
            }
            BinaryOp::Pow | BinaryOp::Atan2 | BinaryOp::Mod | BinaryOp::FloorMod => {
                self.extra_cost += 30;
            }
            _ => {}
        }
        let find = |dtype| math::binary(op, dtype);
        self.widened(&op, [x, y], &find, &|dtype| op.result(dtype))
    }

    /// Sends the last step to the output, and lets the others share as few buffers as they can.
    fn finish(mut self, result: Typed) -> Program {
        if self.steps.last().is_none_or(|last| last.result != result.place) {
            self.emit(math::identity(result.dtype), &[result], result.dtype);
        }
        let Compiler { mut steps, widths, constants, extra_cost } = self;
        let mut last_read = vec![0; steps.len()];
        for (now, step) in steps.iter().enumerate() {
            for place in step.operands {
                if let Place::Temporary(made) = place {
                    last_read[made] = now;
                }
            }
        }
        // Each buffer's offset and the step whose result it holds.
        let mut buffers: Vec<(usize, usize)> = vec![];
        let mut temporary_width = 0;
        for now in 0..steps.len() {
            steps[now].operands = steps[now].operands.map(|place| match place {
                Place::Temporary(made) => steps[made].result,
                other => other,
            });
            let is_free = |held: usize| widths[held] == widths[now] && last_read[held] < now;
            steps[now].result = if now + 1 == steps.len() {
                Place::Output
            } else if let Some((offset, held)) = buffers.iter_mut().find(|(_, held)| is_free(*held))
            {
                *held = now;
                Place::Temporary(*offset)
            } else {
                buffers.push((temporary_width, now));
                temporary_width += widths[now];
                Place::Temporary(temporary_width - widths[now])
            };
        }
        let spare_width = if result.dtype == DType::F32 { 0 } else { result.dtype.size() };
        Program { cost: steps.len() + extra_cost, steps, constants, temporary_width, spare_width }
    }
}
