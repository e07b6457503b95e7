//! Reductions. Each pass shortens the axis by folding blocks of it, in an order that is fixed, so
//! results repeat and long sums stay accurate.

use tenrec_core::prim::{Axis, BinaryOp, Map, ReduceOp, Term, TermId};
use tenrec_core::{DType, Error, Scalar};
use tenrec_shader::{Val, each_word, for_range, input, params, store, when};

use super::team::{self, Team};
use super::{Along, Fold, arg};
use crate::index::Divisor;
use crate::item::{Item, ItemVar};
use crate::lanes::Lanes;
use crate::map::{self, Expression, Formula, MapShader};
use crate::math::float::divide;
use crate::{Planner, Program, Tensor, Work, math};

pub(crate) fn plan(
    plan: &mut Planner,
    op: ReduceOp,
    axis: Axis,
    x: Tensor,
    output: Tensor,
) -> Option<()> {
    math::computes(x.dtype).then_some(())?;
    match op {
        ReduceOp::ArgMax => arg::plan(plan, Fold::Max, axis, x, output),
        ReduceOp::ArgMin => arg::plan(plan, Fold::Min, axis, x, output),
        ReduceOp::Mean if x.dtype != DType::F32 => integer_mean(plan, axis, x, output),
        _ => Reduction::of(op, axis).write(plan, x, output),
    }
}

/// `None` if the map may have a fault, which only a step of its own looks for.
pub(crate) fn of_map(
    plan: &mut Planner,
    (op, axis): (ReduceOp, Axis),
    map: &Map,
    inputs: &[Tensor],
    output: Tensor,
) -> Option<()> {
    let formula = Formula::of(map, inputs);
    let dtypes = formula.dtypes();
    formula.terms.iter().all(|&term| map::fault(term, &dtypes).is_none()).then_some(())?;
    Reduction::of(op, axis).write_of(plan, &formula, formula.terms.len() - 1, output)
}

fn integer_mean(plan: &mut Planner, axis: Axis, x: Tensor, output: Tensor) -> Option<()> {
    let dtype = if x.dtype == DType::U64 { x.dtype } else { DType::I64 };
    let (mut widen, mut divide) = (Formula::new([x.count]), Formula::new([output.count]));
    let narrow = widen.dense(x);
    let wide = widen.push(Term::Cast(dtype, narrow));
    let wide = if x.dtype == dtype || x.count == 0 {
        Tensor { dtype, ..x }
    } else {
        widen.compute(plan, wide)?
    };
    let sums = divide.dense(Reduction::new(Fold::Sum, axis).compute(plan, wide)?);
    let len = divide.integer(dtype, axis.len.max(1) as u64);
    let mean = divide.binary(BinaryOp::Div, sums, len);
    let mean = divide.push(Term::Cast(x.dtype, mean));
    divide.write(plan, mean, output)
}

/// Reports `error` if any `uint32` of `marks` has the [`FAULT`](super::FAULT) bit.
pub(crate) fn check(plan: &mut Planner, marks: Tensor, error: Error) -> Option<()> {
    let all = Axis { outer: 1, len: marks.count, inner: 1 };
    let flag = Reduction::new(Fold::Faults, all).compute(plan, marks)?;
    plan.check(flag, error);
    Some(())
}

#[derive(Clone, Copy)]
pub(crate) struct Reduction {
    pub fold: Fold,
    pub axis: Axis,
    /// What a sum of floats is divided by.
    pub divisor: usize,
}

impl Reduction {
    pub fn new(fold: Fold, axis: Axis) -> Reduction {
        Reduction { fold, axis, divisor: 1 }
    }

    pub fn compute(self, plan: &mut Planner, x: Tensor) -> Option<Tensor> {
        let output = plan.temporary(x.dtype, self.axis.outer * self.axis.inner)?;
        self.write(plan, x, output).map(|()| output)
    }

    fn of(op: ReduceOp, axis: Axis) -> Reduction {
        let fold = match op {
            ReduceOp::Sum | ReduceOp::Mean => Fold::Sum,
            ReduceOp::Product => Fold::Product,
            ReduceOp::Max | ReduceOp::ArgMax => Fold::Max,
            ReduceOp::Min | ReduceOp::ArgMin => Fold::Min,
        };
        Reduction { fold, axis, divisor: if op == ReduceOp::Mean { axis.len } else { 1 } }
    }

    /// Reduces a `float32` term, which has elements.
    pub fn compute_of(self, plan: &mut Planner, formula: &Formula, term: TermId) -> Option<Tensor> {
        let output = plan.temporary(DType::F32, self.axis.outer * self.axis.inner)?;
        self.write_of(plan, formula, term, output).map(|()| output)
    }

    /// The first pass computes the term as it goes, if it reads whole quads.
    fn write_of(
        self,
        plan: &mut Planner,
        formula: &Formula,
        term: TermId,
        output: Tensor,
    ) -> Option<()> {
        let reads_quads = self.axis.inner == 1 || self.axis.inner.is_multiple_of(4);
        let source = match formula.inlined(plan, term).filter(|_| reads_quads) {
            Some(expression) => Source::Computed(expression),
            None => Source::Stored(formula.compute(plan, term)?),
        };
        self.passes(plan, source, output)
    }

    pub fn write(self, plan: &mut Planner, x: Tensor, output: Tensor) -> Option<()> {
        if self.axis.len == 0 {
            let mut fill = Formula::new([output.count]);
            let nothing =
                if self.divisor == 0 { Scalar::new(f32::NAN) } else { self.fold.identity(x.dtype) };
            let nothing = fill.push(Term::Constant(nothing));
            return fill.write(plan, nothing, output);
        }
        self.passes(plan, Source::Stored(x), output)
    }

    fn passes(mut self, plan: &mut Planner, mut x: Source, output: Tensor) -> Option<()> {
        loop {
            let block = self.longest_block(plan, x.dtype());
            if self.axis.len <= block {
                return self.pass(plan, self.axis.len, x, output);
            }
            let len = self.axis.len.div_ceil(block);
            let partial = plan.temporary(x.dtype(), output.count * len)?;
            Reduction { divisor: 1, ..self }.pass(plan, block, x, partial)?;
            (x, self.axis.len) = (Source::Stored(partial), len);
        }
    }

    fn reads_runs(&self, dtype: DType) -> bool {
        self.axis.inner == 1 && dtype.size() == 4
    }

    fn longest_block(&self, plan: &Planner, dtype: DType) -> usize {
        let Axis { outer, len, inner } = self.axis;
        let steps = plan.iterations().min(256);
        match team::team_size(plan, len) {
            Some(size) if self.reads_runs(dtype) => 4 * size * steps.min(32),
            _ if self.reads_runs(dtype) => 4 * (steps - 1),
            // A GPU needs many thousands of invocations to be busy.
            _ if !plan.limits.is_processor && outer * inner < 1 << 16 => steps.min(64),
            _ => steps,
        }
    }

    /// Folds each `block` positions of the axis into one.
    pub fn blocks(self, plan: &mut Planner, block: usize, x: Tensor, output: Tensor) -> Option<()> {
        self.pass(plan, block, Source::Stored(x), output)
    }

    fn pass(self, plan: &mut Planner, block: usize, x: Source, output: Tensor) -> Option<()> {
        let Axis { len, inner, .. } = self.axis;
        let mut params = vec![len, block, (self.divisor as f32).to_bits() as usize];
        params.extend(Along::params(len.div_ceil(block), inner));
        let (form, work) = match team::team_size(plan, block) {
            _ if !self.reads_runs(x.dtype()) => {
                params.push(output.count);
                (Form::Columns(Lanes::along(inner)), Work::fours(output))
            }
            Some(size) => {
                params.extend([output.count, size.ilog2() as usize]);
                (Form::Tiled, Work::Groups(team::workgroups(output.count, size)))
            }
            None => (Form::Runs, Work::Words(output.count)),
        };
        let (fold, dtype) = (self.fold, x.dtype());
        let (producer, inputs) = match x {
            Source::Stored(x) => (None, vec![x]),
            Source::Computed(expression) => {
                params.extend(expression.params);
                (Some(expression.shader), expression.inputs)
            }
        };
        let divides = self.divisor != 1;
        plan.pass(
            &ReduceShader { fold, dtype, form, divides, producer },
            &params,
            &inputs,
            output,
            work,
        )
    }
}

/// The elements that a pass folds.
enum Source {
    Stored(Tensor),
    Computed(Expression),
}

impl Source {
    fn dtype(&self) -> DType {
        match self {
            Source::Stored(x) => x.dtype,
            Source::Computed(expression) => expression.shader.output,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Form {
    Columns(Lanes),
    /// The axis is innermost, and each block has one invocation.
    Runs,
    /// The axis is innermost, and each block has a team.
    Tiled,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct ReduceShader {
    fold: Fold,
    dtype: DType,
    form: Form,
    divides: bool,
    producer: Option<MapShader>,
}

impl Program for ReduceShader {
    fn name(&self) -> String {
        let form = match self.form {
            Form::Columns(lanes) => format!("columns{}", lanes.suffix()),
            form => format!("{form:?}").to_lowercase(),
        };
        // With the map's words in it, avoiding that map also avoids this.
        let producer = self.producer.as_ref().map_or(String::new(), |it| format!("-{}", it.name()));
        format!("reduce-{}-{}-{form}{producer}", self.fold.name(), self.dtype)
    }

    fn record(&self) {
        let ReduceShader { fold, dtype, form, divides, ref producer } = *self;
        let ([len, block, divisor], along) = (params(), Along::param());
        // It declares the inputs, so each form calls it once.
        let four = |quad: Val| match producer {
            Some(producer) => producer.four(quad).map(|part| part.splat(4)),
            None => Item::load_four(input(), dtype, quad, quad * 4 + 4),
        };
        let finish = |total: Val| if divides { divide(total, divisor.as_float()) } else { total };
        let fold_run = |team: &Team, index: Val, blocks: Divisor| {
            let (outer, number) = blocks.split(index);
            let run =
                [number * block, (number * block + block).min(len)].map(|at| outer * len + at);
            finish(team.fold(dtype, run, fold, |quad| four(quad).val()))
        };
        match form {
            Form::Runs => each_word(|index| fold_run(&Team::alone(), index, along.len)),
            Form::Tiled => {
                let ([count], (team, index)) = (params(), Team::of_workgroup());
                let total = fold_run(&team, index.min(count - 1), along.len);
                when(index.lt(count) & team.member.eq(0), || store(index, total));
            }
            Form::Columns(lanes) => lanes.each(dtype, |flat| {
                let [outer, number, column] = along.coordinates(flat);
                let (first, stride) = (number * block, along.inner.value);
                let (origin, steps) =
                    ((outer * len + first) * stride + column, (len - first).min(block));
                let total = ItemVar::new(fold.start(dtype), 4);
                for_range(0, steps.fold_lanes(Val::max), |step| {
                    let at = |step: Val| origin + step * stride;
                    total.set(match lanes {
                        Lanes::Together => fold.combine(total.get(), four(at(step) >> 2)),
                        Lanes::Apart => {
                            let x = Item::load(input(), dtype, at(step.min(steps - 1)));
                            fold.combine_if(step.lt(steps), total.get(), x)
                        }
                    });
                });
                total.get().map(finish)
            }),
        }
    }
}
