//! Decision forests, with a bit for each row.
//!
//! The rows of a block are [ranked](ranks) among each feature's thresholds, and then pass the
//! [trees] together, as [sets]. So a split costs a few instructions for 512 rows with AVX-512.
//!
//! Most winners are certain before the last trees have voted. The other rows are collected into new
//! blocks for those trees.

mod kinds;
mod ranks;
mod sets;
mod stage;
mod trees;

use std::ops::Range;

use tenrec_core::prim::Forest;
use tenrec_core::{Kernel, Result};

use self::sets::VECTORS;
use self::stage::Stage;
use super::launch::{Operands, kernel};
use crate::Cpu;
use crate::io::Scratch;
use crate::simd::{MAX_LANES, Simd, with_simd};

const MAX_BLOCK: usize = VECTORS * MAX_LANES;
/// The share of the weight that only the undecided rows wait for. No lead is decisive until it is
/// less than half.
const LATE_SHARE: f32 = 0.4;

pub(super) fn prepare(cpu: Cpu, forest: Forest) -> Box<dyn Kernel> {
    let block = VECTORS * cpu.isa.lanes();
    kernel(move |operands| {
        let leads = operands.input::<f32>(4);
        let is_late = |&lead: &f32| forest.picks_winner && lead <= LATE_SHARE * leads[0];
        let cut = leads.iter().position(is_late).map_or(forest.trees, |last| last + 1);
        let early = Stage::new(forest, operands, 0..cut)?;
        let late = Stage::new(forest, operands, cut..forest.trees)?;
        let decisive = if cut < forest.trees { leads[cut - 1] } else { -1.0 };
        let voting = Voting { forest, operands, early, late, decisive };
        cpu.try_for_ranges(
            forest.rows.div_ceil(block),
            1,
            |blocks| with_simd!(cpu.isa, V => voting.run::<V>(blocks)),
        )
    })
}

struct Voting<'a> {
    forest: Forest,
    operands: Operands<'a>,
    early: Stage,
    late: Stage,
    /// A lead beyond which the late trees cannot change the winner.
    decisive: f32,
}

impl Voting<'_> {
    #[inline(always)]
    fn run<V: Simd>(&self, blocks: Range<usize>) -> Result<()> {
        let Forest { rows, features, classes, picks_winner, .. } = self.forest;
        let (block, x) = (VECTORS * V::LANES, self.operands.input::<f32>(0));
        let mut sums = Scratch::<f32>::new(classes.saturating_mul(block))?;
        let mut undecided = Undecided::new(self.forest, block)?;
        let end = rows.min(blocks.end * block);
        for first in blocks.map(|index| index * block) {
            let (count, mut padded) = (block.min(rows - first), None);
            if count < block {
                let columns = padded.insert(Scratch::new(features.saturating_mul(block))?);
                for (column, x) in columns.chunks_exact_mut(block).zip(x.chunks_exact(rows)) {
                    column[..count].copy_from_slice(&x[first..]);
                    column[count..].fill(x[first]);
                }
            }
            let whole = (x.get(first..).unwrap_or_default(), rows);
            let (columns, stride) = padded.as_deref().map_or(whole, |columns| (columns, block));
            sums.fill(0.0);
            self.early.vote::<V>(columns, stride, &mut sums)?;
            if !picks_winner {
                for (class, sums) in sums.chunks_exact(block).enumerate() {
                    let at = class * rows + first;
                    // SAFETY: no other task has this block.
                    unsafe { self.operands.output(0).write(at, &sums[..count]) };
                }
                continue;
            }
            let (winners, leads) = leaders::<V>(&sums);
            // SAFETY: as above.
            unsafe { self.operands.output(0).write(first, &winners[..count]) };
            let (mut open, mut open_count) = ([0; MAX_BLOCK], 0);
            for (row, &lead) in leads[..count].iter().enumerate() {
                open[open_count] = row as u16;
                open_count += usize::from(lead <= self.decisive);
            }
            let mut open = &open[..open_count];
            loop {
                undecided.take(&mut open, first, (columns, stride), &sums);
                let is_last = open.is_empty() && first + count == end;
                if undecided.rows.len() == block || is_last && !undecided.rows.is_empty() {
                    self.decide::<V>(&mut undecided)?;
                }
                if open.is_empty() {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Lets the late trees vote on the rows, which then leave.
    #[inline(always)]
    fn decide<V: Simd>(&self, undecided: &mut Undecided) -> Result<()> {
        let Undecided { block, rows, columns, sums } = undecided;
        for column in columns.chunks_exact_mut(*block).chain(sums.chunks_exact_mut(*block)) {
            column[rows.len()..].fill(0.0);
        }
        self.late.vote::<V>(columns, *block, sums)?;
        for (row, winner) in rows.drain(..).zip(&leaders::<V>(sums).0) {
            // SAFETY: the row is in a block of this task.
            unsafe { self.operands.output(0).write(row, &[winner.to_bits()]) };
        }
        Ok(())
    }
}

/// A block that is filled with the rows that the early trees left open.
struct Undecided {
    block: usize,
    rows: Vec<usize>,
    /// `[features, block]`
    columns: Scratch<f32>,
    /// `[classes, block]`
    sums: Scratch<f32>,
}

impl Undecided {
    fn new(Forest { features, classes, .. }: Forest, block: usize) -> Result<Undecided> {
        let columns = Scratch::new(features.saturating_mul(block))?;
        let sums = Scratch::new(classes.saturating_mul(block))?;
        Ok(Undecided { block, rows: Vec::with_capacity(block), columns, sums })
    }

    /// Takes as many of the `open` rows as fit, from the block that starts at row `first`.
    fn take(&mut self, open: &mut &[u16], first: usize, x: (&[f32], usize), sums: &[f32]) {
        let (block, held, taken) = (self.block, self.rows.len(), *open);
        let (taken, rest) = taken.split_at(taken.len().min(block - held));
        *open = rest;
        self.rows.extend(taken.iter().map(|&row| first + usize::from(row)));
        for (to, (from, stride)) in [(&mut self.columns, x), (&mut self.sums, (sums, block))] {
            for (to, from) in to.chunks_exact_mut(block).zip(from.chunks(stride)) {
                to[held..]
                    .iter_mut()
                    .zip(taken)
                    .for_each(|(to, &row)| *to = from[usize::from(row)]);
            }
        }
    }
}

/// For each row, the first class with the largest sum as int32, and its lead over the next.
#[inline(always)]
fn leaders<V: Simd>(sums: &[f32]) -> ([f32; MAX_BLOCK], [f32; MAX_BLOCK]) {
    let (mut winners, mut leads) = ([0.0; MAX_BLOCK], [0.0; MAX_BLOCK]);
    let (block, lowest) = (VECTORS * V::LANES, V::splat(-f32::INFINITY));
    for row in (0..block).step_by(V::LANES) {
        let (mut winner, mut best, mut second) = (V::zero(), lowest, lowest);
        for (class, sums) in sums.chunks_exact(block).enumerate() {
            let sum = V::load(&sums[row..]);
            winner = V::select(best.lt(sum), V::splat_bits(class as u32), winner);
            (best, second) = (best.at_least(sum), second.at_least(best.at_most(sum)));
        }
        winner.store(&mut winners[row..]);
        (best - second).store(&mut leads[row..]);
    }
    (winners, leads)
}
