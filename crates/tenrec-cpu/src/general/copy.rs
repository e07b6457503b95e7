//! Slices, transposes, concatenations, padding and fills.

use std::cmp::Reverse;
use std::ops::Range;

use tenrec_core::prim::{Piece, View};
use tenrec_core::{DType, Kernel, Shape};

use super::GRAIN;
use super::launch::{Operands, kernel};
use super::strided::{Strided, Walk};
use crate::Cpu;

/// A piece, ready to be copied.
struct Move {
    input: usize,
    /// In bytes.
    from: usize,
    to: usize,
    copy: Strided,
    /// The walk that threads share, in units of `unit` positions, each taking at least `grain`.
    shared: usize,
    unit: usize,
    grain: usize,
}

impl Move {
    fn new(cpu: &Cpu, piece: &Piece, width: usize) -> Move {
        // No element is written twice, so the axes may take the order of the output.
        let mut order: Shape = (0..piece.shape.rank()).collect();
        order.sort_by_key(|&axis| Reverse(piece.to.strides[axis].unsigned_abs()));
        let shape: Shape = order.iter().map(|&axis| piece.shape[axis]).collect();
        let mut views = [piece.from.permuted(&order), piece.to.permuted(&order)];
        let shape = View::collapse(&shape, &mut views);
        let [from, to] = views;
        let copy = Strided::new(cpu.isa, width, &shape, &from.strides, &to.strides);

        let lens = || copy.walks.iter().map(|walk| walk.len);
        let enough = lens().max().unwrap_or(0).min(8 * cpu.threads);
        let shared = lens().position(|len| len >= enough).unwrap_or(0);
        let Walk { len, from: step, .. } = copy.walks[shared];
        // Threads share no cache line, and no square of a transpose.
        let unit = if step == width as isize { 64 / width } else { 1 };
        let grain = (4 * GRAIN).div_ceil(shape.count() / len * unit * width);
        let (from, to) = (from.offset * width, to.offset * width);
        Move { input: piece.input, from, to, copy, shared, unit, grain }
    }

    fn walk(&self) -> Walk {
        self.copy.walks[self.shared]
    }

    /// Whether the shared walk is `rows`, and each of its positions writes only its own row.
    fn fills_rows_of(&self, rows: Walk, width: usize) -> bool {
        let walks = &self.copy.walks;
        let reach = |walk: &Walk| (walk.len - 1) as isize * walk.to;
        let end =
            (self.to + width) as isize + walks.iter().map(reach).sum::<isize>() - reach(&rows);
        (self.walk().len, self.walk().to, self.unit) == (rows.len, rows.to, 1)
            && walks.iter().all(|walk| walk.to >= 0)
            && end <= rows.to
    }

    /// Whether the output is this piece's input, which the other pieces patch.
    fn is_in_place(&self, operands: Operands<'_>) -> bool {
        operands.source(self.input) == operands.target()
    }

    /// Copies those of the `positions` that the shared walk has. No other task may have them.
    fn run(&self, operands: Operands<'_>, positions: Range<usize>) {
        let from = operands.source(self.input).wrapping_add(self.from);
        let (from, to) =
            self.walk().advance(positions.start, from, operands.target().wrapping_add(self.to));
        let len = self.walk().len.min(positions.end) - positions.start;
        // SAFETY: the views lie in their operands.
        unsafe { self.copy.run_part(self.shared, len, from, to) };
    }
}

pub(super) fn prepare(cpu: Cpu, pieces: &[Piece], dtype: DType) -> Box<dyn Kernel> {
    let pieces = pieces.iter().filter(|piece| !piece.shape.contains(&0));
    let moves: Vec<Move> = pieces.map(|piece| Move::new(&cpu, piece, dtype.size())).collect();
    if let [first, _, ..] = &moves[..]
        && moves.iter().all(|piece| piece.fills_rows_of(first.walk(), dtype.size()))
    {
        // A concatenation on an inner axis finishes each block of rows while it is in the cache.
        let Walk { len, to: row_bytes, .. } = first.walk();
        let block = (16 * 1024usize).div_ceil(row_bytes as usize);
        return kernel(move |operands| {
            cpu.for_ranges(len.div_ceil(block), 4, |blocks| {
                for start in blocks.map(|index| index * block) {
                    let moved = moves.iter().filter(|piece| !piece.is_in_place(operands));
                    moved.for_each(|piece| piece.run(operands, start..start + block));
                }
            });
            Ok(())
        });
    }
    kernel(move |operands| {
        for piece in moves.iter().filter(|piece| !piece.is_in_place(operands)) {
            cpu.for_ranges(piece.walk().len.div_ceil(piece.unit), piece.grain, |units| {
                piece.run(operands, units.start * piece.unit..units.end * piece.unit);
            });
        }
        Ok(())
    })
}
