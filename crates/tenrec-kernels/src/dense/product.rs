//! A batch of matrix products over strided operands: the choice of a shader, and its parameters.

use tenrec_core::prim::View;
use tenrec_shader::{Dialect, Kind};

use super::bands::{self, BANDS};
use super::finish::Finish;
use super::halves::Examples;
use super::layout::{Extent, Operand, copied};
use super::shader::{Form, Multiply, Reads, kind};
use super::tiles::Problem;
use super::{matrices, registers, workgroup};
use crate::index::{Dims, Divisor};
use crate::{Planner, Tensor, Work};

/// A length, and the strides along it of `a`, of `b` and of the [guard](super::padding) of `a`.
#[derive(Clone, Copy)]
pub(super) struct Axis(pub usize, pub isize, pub isize, pub isize);

/// `out[batch, row, column] = sum of a[batch, row, sum] * b[batch, sum, column]`, where each of
/// `batch`, `row` and `sum` may run over several axes. The columns of `b` are whole vectors.
pub(super) struct Product {
    a: Operand,
    b: Operand,
    batch: Vec<Axis>,
    rows: Vec<Axis>,
    sums: Vec<Axis>,
    columns: usize,
    /// Whether `a` has columns too, in whole vectors, as in a depthwise convolution.
    is_by_column: bool,
    /// Whether the output is `[row, batch, column]`, as with groups of channels.
    is_interleaved: bool,
    /// Present if the operands may be rounded to float16.
    examples: Option<Examples>,
}

pub(super) fn count(axes: &[Axis]) -> usize {
    axes.iter().map(|axis| axis.0).product()
}

/// The same walk over 1 or 3 axes where that is possible, so that few shapes need a new shader.
fn collapsed(axes: &[Axis]) -> Vec<Axis> {
    let mut merged: Vec<Axis> = Vec::new();
    for &Axis(len, a, b, guard) in axes.iter().filter(|axis| axis.0 != 1) {
        let ends = [a, b, guard].map(|stride| stride.wrapping_mul(len as isize));
        match merged.last_mut() {
            Some(outer) if [outer.1, outer.2, outer.3] == ends => {
                *outer = Axis(outer.0 * len, a, b, guard)
            }
            _ => merged.push(Axis(len, a, b, guard)),
        }
    }
    if matches!(merged.len(), 0 | 2) {
        merged.insert(0, Axis(1, 0, 0, 0));
    }
    merged
}

impl Product {
    pub fn new(a: Operand, b: Operand, axes: [Vec<Axis>; 3], columns: usize) -> Product {
        let [batch, rows, sums] = axes.map(|axes| collapsed(&axes));
        Product {
            a,
            b,
            batch,
            rows,
            sums,
            columns,
            is_by_column: false,
            is_interleaved: false,
            examples: None,
        }
    }

    pub fn by_column(self) -> Product {
        Product { is_by_column: true, ..self }
    }

    pub fn interleaved(self) -> Product {
        Product { is_interleaved: true, ..self }
    }

    pub fn rounding(self, examples: Option<Examples>) -> Product {
        Product { examples, ..self }
    }

    fn reads(&self) -> Reads {
        let (&Axis(len, stride, _, guard), outer) =
            (&self.sums[self.sums.len() - 1], self.sums.len() - 1);
        let mut others = self.batch.iter().chain(&self.rows).chain(&self.sums[..outer]);
        let is_aligned = self.a.offset.is_multiple_of(4) && others.all(|axis| axis.1 % 4 == 0);
        match self.is_by_column {
            true => Reads::Columns,
            false if (stride, guard) == (1, 0) && len.is_multiple_of(4) && is_aligned => {
                Reads::Terms
            }
            false => Reads::Words,
        }
    }

    /// Whether every `depth` terms of a slice lie along the last axis of the sums.
    fn has_whole_blocks(&self, span: usize, depth: usize) -> bool {
        let run = self.sums[self.sums.len() - 1].0;
        count(&self.sums) > 0 && run.is_multiple_of(depth) && span.is_multiple_of(depth)
    }

    fn form(&self, plan: &mut Planner, kind: Kind, problem: Problem, span: usize) -> Form {
        let Problem { batch, rows, terms, columns } = problem;
        let (limits, reads) = (plan.limits, self.reads());
        let may_round = self.examples.is_some() && reads == Reads::Terms && batch == 1;
        let may_broadcast = reads == Reads::Terms && self.has_whole_blocks(span, workgroup::DEPTH);
        if self.is_by_column {
            // It has nothing to share.
        } else if bands::pay_off(limits, rows, batch * rows * columns, terms) {
            return Form::Bands;
        } else if let Some(form) = matrices::form(plan, problem, span).filter(|_| may_round) {
            return form;
        } else if let Some(tile) = problem.tile(plan, may_broadcast) {
            let timed = Some(problem).filter(|_| kind == Kind::F32).and_then(Problem::to_time);
            plan.recipe.problem = plan.recipe.problem.or(timed);
            return Form::Shared(tile);
        }
        match limits.dialect == Dialect::Glsl || rows < 4 {
            true => Form::Gather,
            false => Form::Registers(registers::Tile::choose(limits, columns, self.is_by_column)),
        }
    }

    /// How many terms one invocation adds up: no more than its loops may run, and few enough that
    /// a small output still fills the device. It depends on nothing but the shape and the limits.
    fn span(plan: &Planner, terms: usize, outputs: usize) -> usize {
        const FEWEST_TERMS: usize = 256;
        let wanted = if plan.limits.is_processor { 1 << 12 } else { 1 << 18 };
        let slices = (wanted / outputs).clamp(1, 256);
        // Each term may take a turn of the outer loop and two of the inner one.
        let most = plan.limits.loop_iterations as usize / 16 * 4;
        terms.div_ceil(slices).max(FEWEST_TERMS).next_multiple_of(16).min(most.max(4))
    }

    /// Copies a tall `b` into panels as wide as a tile, because a processor's caches hold only a
    /// few rows that lie far apart. Returns the stride from one panel to the next.
    fn pack(&mut self, plan: &mut Planner, width: usize) -> Option<usize> {
        let (&[Axis(terms, a, stride, guard)], 1) = (&self.sums[..], count(&self.batch)) else {
            return Some(width);
        };
        if count(&self.rows) < 128 || stride < 256 || !self.columns.is_multiple_of(width) {
            return Some(width);
        }
        let panels = Extent::plain(self.columns / width, width as isize);
        let extents = [panels, Extent::plain(terms, stride), Extent::plain(width, 1)];
        self.b = copied(plan, (self.b.tensor, self.b.offset), &extents)?;
        self.sums = vec![Axis(terms, a, width as isize, guard)];
        Some(terms * width)
    }

    pub fn run(mut self, plan: &mut Planner, finish: Finish<'_>, output: Tensor) -> Option<()> {
        let (batch, rows, terms) = (count(&self.batch), count(&self.rows), count(&self.sums));
        let columns = self.columns.next_multiple_of(4);
        let outputs = (batch * rows).checked_mul(columns)?;
        i32::try_from(terms).ok()?;
        let span = Product::span(plan, terms, outputs);
        let slices = terms.div_ceil(span).max(1);
        let form = self.form(plan, kind(output), Problem { batch, rows, terms, columns }, span);
        let [height, width] = match form {
            Form::Gather => [1, 4],
            Form::Bands => [BANDS, 4],
            Form::Registers(tile) => tile.size(),
            Form::Shared(tile) => tile.size,
            Form::Matrices(_) => [matrices::SIDE; 2],
        };
        let is_wide = matches!(form, Form::Registers(tile) if tile.is_wide());
        let panel = if is_wide { self.pack(plan, width)? } else { width };

        let (peaks, example_rows) = match (form, self.examples.take()) {
            (Form::Matrices(_), Some(examples)) => {
                let stride = self.sums[self.sums.len() - 1].2;
                let peaks = examples.prepare(plan, &mut self.b, [terms, columns], stride)?;
                (peaks.to_vec(), Some(rows / examples.count))
            }
            _ => (Vec::new(), None),
        };

        let is_final =
            slices == 1 && columns == self.columns && (batch == 1 || !self.is_interleaved);
        let (own, sums) = match is_final {
            true => (finish, output),
            false => {
                (Finish::default(), plan.temporary(output.dtype, outputs.checked_mul(slices)?)?)
            }
        };
        let is_guarded = self.a.guard.is_needed();
        let tiles = [slices, batch, rows.div_ceil(height), columns.div_ceil(width)];
        let mut words = vec![self.a.offset, self.b.offset, rows, columns, terms, span, panel];
        words.push(tiles.iter().product());
        words.extend(tiles[1..].iter().flat_map(|&len| Divisor::params(len)));
        for axes in [&self.batch, &self.rows, &self.sums] {
            words.extend(Dims::params(&Vec::from_iter(axes.iter().map(|axis| axis.0))));
            let strides =
                |&Axis(_, a, b, guard)| [a, b, guard].into_iter().take(2 + usize::from(is_guarded));
            words.extend(axes.iter().flat_map(strides).map(|stride| stride as usize));
        }
        words.extend(self.a.guard.params().into_iter().filter(|_| is_guarded));
        words.push(self.sums[self.sums.len() - 1].0);
        words.extend(
            own.params().into_iter().chain(example_rows.into_iter().flat_map(Divisor::params)),
        );
        let program = Multiply {
            kind: kind(output),
            ranks: [self.batch.len(), self.rows.len(), self.sums.len()],
            reads: match self.reads() {
                // A processor broadcasts from memory for free.
                Reads::Terms if is_wide => Reads::Words,
                reads => reads,
            },
            form,
            steps: own.steps(),
            is_single: slices * batch == 1,
            is_guarded,
            has_whole_blocks: match form {
                Form::Shared(_) => self.has_whole_blocks(span, workgroup::DEPTH),
                Form::Matrices(_) => self.has_whole_blocks(span, matrices::DEPTH),
                _ => false,
            },
        };
        let tiles: usize = tiles.iter().product();
        let work = match form {
            Form::Gather | Form::Bands => Work::Quads(tiles),
            Form::Registers(tile) => Work::Groups(tiles.div_ceil(tile.invocations())),
            Form::Shared(_) | Form::Matrices(_) => Work::Groups(tiles),
        };
        let operands = [&[self.a.tensor, self.b.tensor], own.operands, &peaks].concat();
        if form == Form::Bands {
            let parts = plan.pass_to_several::<BANDS>(&program, &words, &operands, tiles)?;
            bands::stack(plan, &parts, [rows, columns], sums)?;
        } else {
            plan.pass(&program, &words, &operands, sums, work)?;
        }
        if is_final {
            return Some(());
        }
        let (shape, strides) = match self.is_interleaved {
            true => ([rows, batch, self.columns], [columns, rows * columns, 1]),
            false => ([batch * rows, 1, self.columns], [columns, 0, 1]),
        };
        let view = View { offset: 0, strides: strides.iter().map(|&s| s as isize).collect() };
        finish.collect(plan, (sums, slices), (shape, view), output)
    }
}
