//! Products in which a workgroup shares blocks of both operands in its memory.

use tenrec_shader::{Array, Val, Var, for_range, local_id, workgroup};

use super::blocks::{Loader, each_block};
use super::shader::{Frame, accumulate};
use super::tiles::Tile;

/// The terms in a block. It is the same for every tile, and so are the zeros that end a sum.
pub(super) const DEPTH: usize = 8;

/// A block of `a` lies transposed. The spare words put the terms of one row in different banks.
fn pitch(height: usize) -> usize {
    height + 4
}

pub(super) fn bytes([height, width]: [usize; 2]) -> usize {
    2 * DEPTH * (pitch(height) + width) * 4
}

pub(super) fn tiled(frame: &Frame, tile: Tile) {
    let ([height, width], [rows, columns]) = (tile.size, tile.own);
    let (invocations, pitch, quads) = (tile.invocations(), pitch(height), width / 4);
    workgroup([invocations as u32, 1, 1]);
    let a_blocks = Array::shared(frame.kind.lanes(1), 2 * DEPTH * pitch);
    let b_blocks = Array::shared(frame.kind.lanes(4), 2 * DEPTH * quads);
    let task = frame.shared_task(tile.size);
    let a = Loader::of_a(frame, &task, invocations, [height, DEPTH]);
    let b = Loader::of_b(frame, &task, invocations, [DEPTH, width]);

    // Its rows and columns come in fours, spread over the tile so that neighbours read neighbours.
    let (down, across, run) = (height / rows, width / columns, rows.min(4));
    let place = || [local_id(0) / across * run, local_id(0) % across];
    let own_rows = Vec::from_iter((0..rows).map(|row| row / run * down * run + row % run));
    let own_quads = Vec::from_iter((0..quads).step_by(across));
    let zeros = |_| own_quads.iter().map(|_| frame.zeros(4)).collect();
    let sums: Vec<Vec<Var>> = own_rows.iter().map(zeros).collect();

    let stash = |buffer: Val| {
        a.each_part(|part, terms| {
            let at = (buffer * DEPTH + a.share.term) * pitch + a.share.lines[part];
            (0..terms.lanes()).for_each(|term| a_blocks.set(at + term * pitch, terms.lane(term)));
        });
        b.each_part(|part, quad| {
            b_blocks.set((buffer * DEPTH + b.share.term) * quads + b.share.lines[part], quad);
        });
    };
    let multiply = |buffer: Val| {
        let [top, left] = place();
        let (top, left) = (buffer * (DEPTH * pitch) + top, buffer * (DEPTH * quads) + left);
        for_range(0, DEPTH, |term| {
            let (top, left) = (top + term * pitch, left + term * quads);
            let factors = Vec::from_iter(own_quads.iter().map(|&quad| b_blocks.get(left + quad)));
            for (&row, sums) in own_rows.iter().zip(&sums) {
                let element = a_blocks.get(top + row);
                sums.iter()
                    .zip(&factors)
                    .for_each(|(&sum, &factor)| accumulate(sum, element, factor));
            }
        });
    };
    each_block(
        &task,
        DEPTH,
        |first| [&a, &b].iter().for_each(|it| it.fetch(first)),
        stash,
        multiply,
    );

    let [top, left] = place();
    for (&row, sums) in own_rows.iter().zip(&sums) {
        for (&quad, sum) in own_quads.iter().zip(sums) {
            frame.store(&task, [top + row, (left + quad) * 4], sum.get());
        }
    }
}
