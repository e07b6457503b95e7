//! Softmax and layer normalisation. Both find two numbers for each row, and then apply them.

use tenrec_core::prim::{Axis, BinaryOp, Term, TermId, UnaryOp, View};
use tenrec_core::{DType, Scalar};
use tenrec_shader::{
    Input, Kind, Val, each_quad, fma, input, inputs, params, select, store, store_quad, vector,
    when,
};

use super::Fold;
use super::reduce::Reduction;
use super::team::{self, Team};
use crate::lanes::Lanes;
use crate::map::Formula;
use crate::math::{self, float};
use crate::{Planner, Program, Tensor, Work};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Norm {
    /// `exp(x - center) * spread`
    Softmax,
    /// `x - center - spread`
    LogSoftmax,
    /// `(x - center) * spread * scale + shift`
    Layer,
}

#[derive(Clone, Copy)]
pub(crate) struct Rows {
    pub norm: Norm,
    pub rows: usize,
    pub len: usize,
    pub epsilon: f32,
}

impl Rows {
    pub fn write(self, plan: &mut Planner, inputs: &[Tensor], output: Tensor) -> Option<()> {
        (output.dtype == DType::F32).then_some(())?;
        let Rows { norm, rows, len, epsilon } = self;
        let (x, size) = (inputs[0], team::team_size(plan, len));
        let mut params = vec![rows, len, epsilon.to_bits() as usize];
        let mut formula = Formula::new([rows, len]);
        // Longer rows have too few invocations for their work, and their sums would drift.
        let steps = len.div_ceil(4 * size.unwrap_or(1)) + 1;
        let [center, spread] = if steps > (plan.iterations() / 3).min(1024) {
            self.statistics_by_reduction(plan, &mut formula, x)?
        } else if let Some(size) = size {
            params.push(size.ilog2() as usize);
            let work = Work::Groups(team::workgroups(rows, size));
            return plan.pass(
                &NormShader { norm, tiled: Some(Lanes::along(len)) },
                &params,
                inputs,
                output,
                work,
            );
        } else {
            let quads = plan.temporary(DType::F32, 4 * rows)?;
            plan.pass(&NormShader { norm, tiled: None }, &params, &[x], quads, Work::Quads(rows))?;
            [0, 1].map(|offset| formula.read(quads, View { offset, strides: [4, 0][..].into() }))
        };
        let x = formula.dense(x);
        let x = formula.binary(BinaryOp::Sub, x, center);
        let result = match norm {
            Norm::Softmax => {
                let exp = formula.push(Term::Unary(UnaryOp::Exp, x));
                formula.binary(BinaryOp::Mul, exp, spread)
            }
            Norm::LogSoftmax => formula.binary(BinaryOp::Sub, x, spread),
            Norm::Layer => {
                let [scale, shift] =
                    [1, 2].map(|i| formula.read(inputs[i], View::broadcast(&[len], 2)));
                let scaled =
                    [spread, scale].iter().fold(x, |x, &by| formula.binary(BinaryOp::Mul, x, by));
                formula.binary(BinaryOp::Add, scaled, shift)
            }
        };
        formula.write(plan, result, output)
    }

    fn statistics_by_reduction(
        self,
        plan: &mut Planner,
        formula: &mut Formula,
        x: Tensor,
    ) -> Option<[TermId; 2]> {
        let (axis, layer) =
            (Axis { outer: self.rows, len: self.len, inner: 1 }, self.norm == Norm::Layer);
        let sum = Reduction { fold: Fold::Sum, axis, divisor: if layer { self.len } else { 1 } };
        let by_row = View::broadcast(&[self.rows, 1], 2);
        let centers = if layer { sum } else { Reduction::new(Fold::Max, axis) }.compute(plan, x)?;
        let (x, center) = (formula.dense(x), formula.read(centers, by_row.clone()));
        let x = formula.binary(BinaryOp::Sub, x, center);
        let term = formula.push(if layer {
            Term::Binary(BinaryOp::Mul, x, x)
        } else {
            Term::Unary(UnaryOp::Exp, x)
        });
        let totals = sum.compute_of(plan, formula, term)?;
        let total = formula.read(totals, by_row);
        let spread = match self.norm {
            Norm::Softmax => Term::Unary(UnaryOp::Reciprocal, total),
            Norm::LogSoftmax => Term::Unary(UnaryOp::Log, total),
            Norm::Layer => {
                let epsilon = formula.push(Term::Constant(Scalar::new(self.epsilon)));
                Term::Unary(UnaryOp::Rsqrt, formula.binary(BinaryOp::Add, total, epsilon))
            }
        };
        Some([center, formula.push(spread)])
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct NormShader {
    norm: Norm,
    /// A team writes its whole row. An invocation alone gives only the center and the spread.
    tiled: Option<Lanes>,
}

/// `exp(x)` for `x <= 0` or NaN.
pub(crate) fn decay(x: Val) -> Val {
    select(float::is_nan(x), x, math::exp_nonpositive(x))
}

impl NormShader {
    fn statistics(&self, team: &Team, x: Input, run: [Val; 2], epsilon: Val) -> [Val; 2] {
        let len = (run[1] - run[0]).to(Kind::F32);
        let fold = |fold, prepare: &dyn Fn(Val) -> Val| {
            team.fold(DType::F32, run, fold, |quad| prepare(x.float_quad(quad)))
        };
        if self.norm == Norm::Layer {
            let mean = float::divide(fold(Fold::Sum, &|x| x), len);
            let variance = fold(Fold::Sum, &|x| (x - mean) * (x - mean)) / len;
            return [mean, float::unary(UnaryOp::Rsqrt, variance + epsilon.as_float())];
        }
        let peak = fold(Fold::Peak, &|x| x);
        let sum = fold(Fold::Sum, &|x| decay(x - peak));
        let finish = if self.norm == Norm::Softmax { UnaryOp::Reciprocal } else { UnaryOp::Log };
        [peak, float::unary(finish, sum)]
    }
}

impl Program for NormShader {
    fn name(&self) -> String {
        let form =
            self.tiled.map_or("statistics".into(), |lanes| format!("tiled{}", lanes.suffix()));
        format!("normalize-{:?}-{form}", self.norm).to_lowercase()
    }

    fn record(&self) {
        let (x, [rows, len, epsilon]) = (input(), params());
        let run = |row: Val| [row * len, row * len + len];
        let Some(lanes) = self.tiled else {
            return each_quad(|row| {
                let [center, spread] = self.statistics(&Team::alone(), x, run(row), epsilon);
                vector([center, spread, spread, spread])
            });
        };
        let (affine, (team, row)) =
            ((self.norm == Norm::Layer).then(inputs::<2>), Team::of_workgroup());
        let run = run(row.min(rows - 1));
        let [center, spread] = self.statistics(&team, x, run, epsilon);
        let write = |quad: Val, inside: Val| {
            let x = x.float_quad(quad) - center;
            let column = quad * 4 - run[0];
            let column = if lanes == Lanes::Together {
                column
            } else {
                select(inside, column + vector(0..4), 0)
            };
            let result = match affine {
                Some(affine) => {
                    let [scale, shift] =
                        affine.map(|input| lanes.load(input, DType::F32, column).val());
                    fma(x * spread, scale, shift)
                }
                None if self.norm == Norm::Softmax => decay(x) * spread,
                None => x - spread,
            };
            match lanes {
                Lanes::Together => store_quad(quad, result),
                Lanes::Apart => (0..4).for_each(|lane| {
                    when(inside.lane(lane), || store(quad * 4 + lane, result.lane(lane)));
                }),
            }
        };
        when(row.lt(rows), || team.each_quad(run, write));
    }
}
