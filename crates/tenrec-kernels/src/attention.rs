//! Attention with an online softmax, so that no matrix of scores is written to memory.
//!
//! A workgroup takes [`SIDE`] queries through the keys, as many at a time. Each query is shared by
//! [`ACROSS`] invocations, which have four scores of a block each, and a quad of every [`SIDE`]
//! columns of the result.

use tenrec_core::DType;
use tenrec_core::prim::{Attention, View};
use tenrec_shader::{
    Array, Input, Kind, Val, Var, barrier, float, fma, for_range, for_step, group_index, input,
    local_id, params, select, store_quad, uint, var, vector, when, workgroup,
};

use crate::fold::normalize::decay;
use crate::index::{Dims, Divisor, Strided};
use crate::item::Item;
use crate::math::float::{is_nan, is_zero};
use crate::{Planner, Program, Tensor, Work};

const SIDE: usize = 32;
const ACROSS: usize = SIDE / 4;
/// The quads from one row of a block to the next. The spare one keeps rows in different banks.
const PITCH: usize = ACROSS + 1;
const BYTES: usize = 2 * SIDE * PITCH * 16 + SIDE * ACROSS * 4;
/// Fewer would leave most of a workgroup idle, and have few scores to store anyway.
const FEWEST_QUERIES: usize = 8;

fn has_quads(view: &View, shape: &[usize]) -> bool {
    let (last, mut outer) = (shape.len() - 1, shape.iter().zip(&view.strides).rev().skip(1));
    view.strides[last] == 1
        && [view.offset, shape[last]].iter().all(|size| size.is_multiple_of(4))
        && outer.all(|(&len, stride)| len == 1 || stride % 4 == 0)
}

pub(crate) fn plan(
    plan: &mut Planner,
    it: &Attention,
    inputs: &[Tensor],
    output: Tensor,
) -> Option<()> {
    let (parts, shape) = (it.width.div_ceil(SIDE), it.shape(it.queries, it.width));
    // An invocation's sums take a quad for each of its rows in each part.
    let room = if plan.limits.features.has_many_registers { 8 } else { 4 };
    let rows = [4, 2, 1].into_iter().find(|rows| rows * parts.max(2) <= room)?;
    let steps = it.keys.div_ceil(SIDE) * (it.depth.div_ceil(SIDE) + parts) * (ACROSS + 3);
    let suits = it.queries >= FEWEST_QUERIES
        && has_quads(&it.output, &shape)
        && steps < plan.limits.loop_iterations as usize
        && plan.limits.cooperates((SIDE * ACROSS / rows) as u32, BYTES as u32);
    suits.then_some(())?;

    let blocks = it.queries.div_ceil(SIDE);
    let groups = it.batch.count() * blocks;
    let fill = it.mask.as_ref().map_or(0.0, |mask| mask.fill);
    let mut words = vec![groups, it.queries, it.keys, it.depth, it.width];
    words.extend([it.scale, fill].map(|number| number.to_bits() as usize));
    words.extend(Divisor::params(blocks).into_iter().chain(Dims::params(&it.batch)));
    words.extend(it.views().map(|(view, _)| view).chain([&it.output]).flat_map(Strided::params));
    let program = AttentionShader {
        rank: it.batch.rank(),
        rows,
        parts,
        in_quads: it.views().take(3).all(|(view, shape)| has_quads(view, &shape)),
        has_bias: it.bias.is_some(),
        mask: it.mask.as_ref().map(|mask| mask.clears),
    };
    plan.pass(&program, &words, inputs, output, Work::Groups(groups))
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct AttentionShader {
    /// Of the batch.
    rank: usize,
    /// How many queries an invocation has.
    rows: usize,
    /// How many blocks wide the values are.
    parts: usize,
    in_quads: bool,
    has_bias: bool,
    /// Whether the mask clears, if there is one.
    mask: Option<bool>,
}

/// Where one member of the batch lies in an operand.
#[derive(Clone, Copy)]
struct Matrix {
    origin: Val,
    strides: [Val; 2],
}

impl Matrix {
    /// Takes a view from the next parameters.
    fn param(rank: usize, member: &[Val]) -> Matrix {
        let view = Strided::param(rank + 2);
        let strides = [view.strides[rank], view.strides[rank + 1]];
        Matrix { origin: view.position(&member[..rank]), strides }
    }

    fn at(self, row: Val, column: Val) -> Val {
        self.origin + row * self.strides[0] + column * self.strides[1]
    }
}

impl AttentionShader {
    /// The rows of a block that this invocation has, and its place along them.
    fn place(&self) -> (Vec<Val>, Val) {
        let rows = (0..SIDE).step_by(SIDE / self.rows).map(|row| local_id(0) / ACROSS + row);
        (rows.collect(), local_id(0) % ACROSS)
    }

    /// Copies a block of a matrix from `corner` on, with zeros beyond its `size`.
    fn copy(&self, (from, matrix): (Input, Matrix), corner: [Val; 2], size: [Val; 2], to: Array) {
        let (rows, across) = self.place();
        let column = corner[1] + across * 4;
        let column = if self.in_quads { column } else { column + vector(0..4) };
        for own in rows {
            let row = corner[0] + own;
            let at = matrix.at(row.min(size[0] - 1), select(column.lt(size[1]), column, 0));
            let quad = if self.in_quads { from.float_quad(at >> 2) } else { from.float(at) };
            to.set(own * PITCH + across, select(row.lt(size[0]) & column.lt(size[1]), quad, 0.0));
        }
    }
}

/// What `combine` makes of one number from each invocation that shares a row.
fn gathered(board: Array, row: Val, combine: fn(Val, Val) -> Val) -> Val {
    let posted = |place: usize| board.get(row * ACROSS + place);
    (1..ACROSS).map(posted).fold(posted(0), combine)
}

impl Program for AttentionShader {
    fn name(&self) -> String {
        "attention".into()
    }

    fn record(&self) {
        workgroup([(SIDE * ACROSS / self.rows) as u32, 1, 1]);
        let [groups, queries, keys, depth, width, scale, fill] = params();
        // A spare workgroup repeats the last block, because it may not skip a barrier.
        let (member, block) = Divisor::param().split(group_index().min(groups - 1));
        let (member, top) = (Dims::param(self.rank).coordinates(member), block * SIDE);
        let operand = || (input(), Matrix::param(self.rank, &member));
        let (q, k, v) = (operand(), operand(), operand());
        let (bias, mask) = (self.has_bias.then(operand), self.mask.map(|_| operand()));
        let output = Matrix::param(self.rank, &member);
        // Queries and keys, and then weights and values.
        let [left, right] = [(); 2].map(|()| Array::shared(Kind::F32.lanes(4), SIDE * PITCH));
        let board = Array::shared(Kind::F32.lanes(1), SIDE * ACROSS);

        let (rows, across) = self.place();
        let each_row = |first: Val| Vec::from_iter(rows.iter().map(|_| var(first)));
        let (peaks, totals) = (each_row(float(f32::MIN)), each_row(float(0.0)));
        let sums = Vec::from_iter((0..self.parts).map(|_| each_row(float(0.0).splat(4))));
        let add_product = |sums: &[Var], quad: Val, factors: [Val; 4]| {
            for (&sum, &row) in sums.iter().zip(&rows) {
                let terms = left.get(row * PITCH + quad);
                (0..4).for_each(|term| sum.set(fma(terms.lane(term), factors[term], sum)));
            }
        };
        for_step(0, keys, SIDE, |first| {
            let products = each_row(float(0.0).splat(4));
            for_step(0, depth, SIDE, |term| {
                self.copy(q, [top, term], [queries, depth], left);
                self.copy(k, [first, term], [keys, depth], right);
                barrier();
                // Compilers would unroll a fixed count, and run out of registers.
                for_range(0, ((depth - term + 3) / 4).min(ACROSS), |quad| {
                    let keys =
                        [0, 1, 2, 3].map(|key| right.get((across + key * ACROSS) * PITCH + quad));
                    let factors = [0, 1, 2, 3].map(|term| vector(keys.map(|key| key.lane(term))));
                    add_product(&products, quad, factors);
                });
                barrier();
            });

            let key = first + across + vector((0..SIDE).step_by(ACROSS));
            let (exists, key) = (key.lt(keys), key.min(keys - 1));
            let score = |(&row, product): (&Val, &Var)| {
                let (query, mut score) =
                    ((top + row).min(queries - 1), *product * scale.as_float());
                if let Some((bias, matrix)) = bias {
                    score = score + bias.float(matrix.at(query, key));
                }
                let is_seen =
                    mask.map(|(mask, it)| Item::load(mask, DType::Bool, it.at(query, key)).val());
                let score =
                    is_seen.map_or(score, |is_seen| select(is_seen, score, fill.as_float()));
                let counted = select(exists & !is_nan(score), score, f32::MIN);
                board.set(row * ACROSS + across, counted.fold_lanes(Val::max));
                (score, is_seen.filter(|_| self.mask == Some(true)))
            };
            let scores = Vec::from_iter(rows.iter().zip(&products).map(score));
            barrier();
            for (own, (score, is_kept)) in scores.into_iter().enumerate() {
                let peak = gathered(board, rows[own], Val::max).max(peaks[own]);
                let (fading, weights) =
                    (decay(peaks[own] - peak), select(exists, decay(score - peak), 0.0));
                peaks[own].set(peak);
                totals[own].set(fma(totals[own], fading, weights.fold_lanes(|x, y| x + y)));
                sums.iter().for_each(|part| part[own].set(part[own] * fading));
                let weights = is_kept.map_or(weights, |is_kept| select(is_kept, weights, 0.0));
                left.set(rows[own] * PITCH + across, weights);
            }

            for (part, sums) in sums.iter().enumerate() {
                self.copy(v, [first, uint((part * SIDE) as u32)], [keys, width], right);
                barrier();
                for_range(0, (keys - first).min(ACROSS), |quad| {
                    let value = |key: usize| right.get((quad + key * ACROSS) * PITCH + across);
                    add_product(sums, quad, [0, 1, 2, 3].map(value));
                });
                barrier();
            }
        });

        rows.iter().zip(&totals).for_each(|(&row, &total)| board.set(row * ACROSS + across, total));
        barrier();
        for (own, &row) in rows.iter().enumerate() {
            let total = gathered(board, row, |x, y| x + y);
            let factor = select(is_zero(total) & (self.mask == Some(true)), 0.0, 1.0 / total);
            for (part, sums) in sums.iter().enumerate() {
                let (query, column) = (top + row, across * 4 + part * SIDE);
                when(group_index().lt(groups) & query.lt(queries) & column.lt(width), || {
                    store_quad(output.at(query, column) >> 2, sums[own] * factor);
                });
            }
        }
    }
}
