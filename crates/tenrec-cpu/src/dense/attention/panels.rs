//! Attention for panels of queries, with one query in each lane.
//!
//! Scores and sums are held transposed. So the softmax never adds up lanes, and keys and values are
//! the operand that tiles broadcast, which needs no packing. Each block of keys updates a query's
//! highest score, the total of its weights, and its weighted sum of values.

use std::ops::Range;

use tenrec_core::Result;

use super::masks::{Overlay, uniformly};
use super::{Head, Matrix};
use crate::dense::dequantize::Dequantize;
use crate::dense::grid::blocks;
use crate::dense::pack::{Panels, copy_rectangle};
use crate::dense::tile::{FLOAT32_TILES, MAX_WIDTH, Prefetch, Strip, Tiling};
use crate::io::Scratch;
use crate::math::Pair;
use crate::math::functions::exp_nonpositive;
use crate::simd::{Isa, MAX_LANES, Simd, with_simd};

/// The most keys in a block, whose scores stay in the first cache.
const BLOCK_KEYS: usize = 72;

/// The floats of a block of scores.
const BLOCK_LEN: usize = BLOCK_KEYS * MAX_WIDTH * MAX_LANES;

/// A score this far below the highest gets a weight of exactly zero.
const NEGLIGIBLE: f32 = 100.0;

/// Some queries, and what the keys so far have given them. Each row has a lane for each query.
struct Panel<'a> {
    queries: Range<usize>,
    /// A row for each element of a query.
    q: &'a mut [f32],
    /// A row for each element of a value.
    sums: &'a mut [f32],
    highest: &'a mut [f32],
    totals: &'a mut [f32],
}

/// Some keys and their values, in dense rows.
struct Block<'a> {
    keys: Range<usize>,
    k: &'a [f32],
    v: &'a [f32],
}

/// What every meeting of a panel and a block uses.
struct Workspace<'a> {
    isa: Isa,
    head: &'a Head<'a>,
    /// `0, 1, 2..`, and its multiples by the depth, the width and the panel's stride.
    offsets: [&'a mut [isize]; 4],
    /// For the scores, the bias, the mask, and a transposed copy of either.
    rooms: [&'a mut [f32]; 4],
}

/// # Safety
/// The head's matrices must be valid, and these rows of the output the caller's to write.
pub(super) unsafe fn attend(isa: Isa, head: &Head<'_>, queries: Range<usize>) -> Result<()> {
    let (depth, width) = (head.sizes.depth, head.sizes.width);
    let panels = Panels::new(isa, BLOCK_KEYS, queries.len());
    let (rows, longest) = (depth + width + 2, BLOCK_KEYS.max(depth).max(width));
    let states_len = panels.packed_len(0..panels.count, rows);
    let mut floats = Scratch::<f32>::new(4 * BLOCK_LEN + states_len + BLOCK_KEYS * rows)?;
    let mut offsets = Scratch::<isize>::new(4 * longest)?;
    let ([a, b, c, d, states], copies) =
        carve(&mut floats, [BLOCK_LEN, BLOCK_LEN, BLOCK_LEN, BLOCK_LEN, states_len]);
    let (k, v) = copies.split_at_mut(BLOCK_KEYS * depth);
    let offsets = carve(&mut offsets, [longest; 4]).0;
    let mut workspace = Workspace { isa, head, offsets, rooms: [a, b, c, d] };
    for (table, step) in workspace.offsets.iter_mut().zip([1, depth, width]) {
        count_by(step, table);
    }
    let each_panel = |states: &mut [f32], visit: &mut dyn FnMut(Panel<'_>)| {
        for panel in 0..panels.count {
            let (stride, own) = (panels.stride(panel), panels.columns(panel..panel + 1));
            let ([q, sums, highest, totals], _) = carve(
                &mut states[panels.start(panel) * rows..],
                [depth, width, 1, 1].map(|rows| rows * stride),
            );
            let queries = queries.start + own.start..queries.start + own.end;
            visit(Panel { queries, q, sums, highest, totals });
        }
    };
    // SAFETY: the panels hold queries of the head, and the blocks its keys.
    unsafe {
        each_panel(states, &mut |panel| with_simd!(isa, V => panel.begin::<V>(head)));
        for keys in blocks(0..head.sizes.keys, BLOCK_KEYS) {
            let k = with_simd!(isa, V => dense_rows::<V>(head.k, &keys, depth, k));
            let v = with_simd!(isa, V => dense_rows::<V>(head.v, &keys, width, v));
            let block = Block { keys, k, v };
            each_panel(
                states,
                &mut |panel| with_simd!(isa, V => workspace.meet::<V>(panel, &block)),
            );
        }
        each_panel(states, &mut |panel| with_simd!(isa, V => panel.finish::<V>(head)));
    }
    Ok(())
}

/// Consecutive parts of these lengths, and the rest.
fn carve<T, const N: usize>(mut rest: &mut [T], lens: [usize; N]) -> ([&mut [T]; N], &mut [T]) {
    (lens.map(|len| rest.split_off_mut(..len).unwrap_or_default()), rest)
}

#[inline(always)]
fn count_by(step: usize, table: &mut [isize]) {
    table.iter_mut().enumerate().for_each(|(index, offset)| *offset = (index * step) as isize);
}

/// Rows that lie among those of other heads would evict each other from the cache, so they are
/// copied.
#[inline(always)]
unsafe fn dense_rows<'a, V: Simd>(
    from: Matrix<f32>,
    rows: &Range<usize>,
    len: usize,
    room: &'a mut [f32],
) -> &'a [f32] {
    let (start, room) = (from.at(rows.start, 0), &mut room[..rows.len() * len]);
    // SAFETY: the caller vouches for the rows.
    unsafe {
        if from.strides == [len as isize, 1] {
            return std::slice::from_raw_parts(start, room.len());
        }
        copy_rectangle::<V>(start, from.strides, [rows.len(), len], room.as_mut_ptr(), len);
    }
    room
}

/// The largest magnitude, or NaN if one is not finite.
#[inline(always)]
fn magnitude<V: Simd>(numbers: &[f32]) -> f32 {
    let (mut largest, mut spoiled) = (V::zero(), V::zero());
    for numbers in numbers.chunks(V::LANES) {
        let numbers = V::load_partial(numbers);
        (largest, spoiled) = (numbers.abs().at_least(largest), spoiled | (numbers * V::zero()));
    }
    largest.largest() + spoiled.sum()
}

/// Multiplies each of `rows` by `factors`, lane by lane.
#[inline(always)]
fn scale_rows<V: Simd>(rows: &mut [f32], factors: &[f32]) {
    for row in rows.chunks_exact_mut(factors.len()) {
        for (lanes, factors) in row.chunks_exact_mut(V::LANES).zip(factors.chunks_exact(V::LANES)) {
            (V::load(lanes) * V::load(factors)).store(lanes);
        }
    }
}

impl Panel<'_> {
    #[inline(always)]
    unsafe fn begin<V: Simd>(self, head: &Head<'_>) {
        let ([down, across], stride) = (head.q.strides, self.totals.len());
        let (from, size) =
            (head.q.at(self.queries.start, 0), [head.sizes.depth, self.queries.len()]);
        if self.queries.len() < stride {
            self.q.fill(0.0);
        }
        // SAFETY: the queries are the head's, and `q` has a row for each of their elements.
        unsafe { copy_rectangle::<V>(from, [across, down], size, self.q.as_mut_ptr(), stride) };
        self.q.iter_mut().for_each(|element| *element *= head.sizes.scale);
        self.sums.fill(0.0);
        self.totals.fill(0.0);
        // Infinity would make NaNs of a first block that is all hidden.
        self.highest.fill(f32::MIN);
    }

    /// Turns `scores` into weights, and brings all that came before to their scale.
    #[inline(always)]
    fn weigh<V: Simd>(&mut self, scores: &mut [f32]) {
        let (stride, mut decays) = (self.totals.len(), [0.0; MAX_WIDTH * MAX_LANES]);
        // One polynomial at a time would leave the processor waiting.
        let mut lane = 0;
        while lane < stride {
            lane += match (stride - lane) / V::LANES {
                4 => self.weigh_lanes::<Pair<Pair<V>>>(scores, lane, &mut decays),
                2 | 3 => self.weigh_lanes::<Pair<V>>(scores, lane, &mut decays),
                _ => self.weigh_lanes::<V>(scores, lane, &mut decays),
            };
        }
        scale_rows::<V>(self.sums, &decays[..stride]);
    }

    #[inline(always)]
    fn weigh_lanes<W: Simd>(&mut self, scores: &mut [f32], at: usize, decays: &mut [f32]) -> usize {
        let (stride, before) = (self.totals.len(), W::load(&self.highest[at..]));
        let (mut highest, mut total) = (before, W::zero());
        for row in scores.chunks_exact(stride) {
            highest = W::load(&row[at..]).at_least(highest);
        }
        for row in scores.chunks_exact_mut(stride) {
            let weights = exp_nonpositive(W::load(&row[at..]) - highest);
            weights.store(&mut row[at..]);
            total = total + weights;
        }
        let decay = exp_nonpositive(before - highest);
        W::load(&self.totals[at..]).mul_add(decay, total).store(&mut self.totals[at..]);
        highest.store(&mut self.highest[at..]);
        decay.store(&mut decays[at..]);
        W::LANES
    }

    #[inline(always)]
    unsafe fn finish<V: Simd>(self, head: &Head<'_>) {
        // Cleared weights are zeros even where the softmax gave NaN for want of any weight.
        let clears = head.sizes.mask.as_ref().is_some_and(|mask| mask.clears);
        for total in self.totals.iter_mut() {
            *total = if clears && *total == 0.0 { 0.0 } else { 1.0 / *total };
        }
        scale_rows::<V>(self.sums, self.totals);
        let (to, stride) = (head.output.at(self.queries.start, 0), head.output.strides[0] as usize);
        let (strides, size) =
            ([1, self.totals.len() as isize], [self.queries.len(), head.sizes.width]);
        // SAFETY: these rows of the output are the task's.
        unsafe { copy_rectangle::<V>(self.sums.as_ptr(), strides, size, to.cast_mut(), stride) };
    }
}

impl Workspace<'_> {
    #[inline(always)]
    unsafe fn meet<V: Simd>(&mut self, mut panel: Panel<'_>, block: &Block<'_>) {
        let Workspace { isa, head, offsets: [units, depths, widths, strides], rooms } = self;
        let [scores, bias_room, mask_room, room] = rooms;
        let (it, keys, stride) = (head.sizes, block.keys.len(), panel.totals.len());
        let (fill, clears) = it.mask.as_ref().map_or((0.0, false), |mask| (mask.fill, mask.clears));
        let (mut shows, mut seen, mut bias) = (Some(true), None, None);
        // SAFETY: the queries and the keys are the head's.
        unsafe {
            if let Some(mask) = head.mask {
                shows = uniformly(mask, &panel.queries, &block.keys);
            }
            if let Some(mask) = head.mask.filter(|_| shows.is_none()) {
                seen = Some(Overlay::read::<V, _>(mask, &panel.queries, &block.keys, mask_room));
            }
            if let Some(from) = head.bias.filter(|_| shows != Some(false)) {
                bias = Some(Overlay::read::<V, _>(from, &panel.queries, &block.keys, bias_room));
            }
        }

        // A block whose weights are sure to be zeros is skipped, as half are under a causal mask.
        let ceiling = match (shows, &bias) {
            (Some(false), _) => fill,
            (Some(true), Some(bias)) if bias.highest < -NEGLIGIBLE => {
                let reach = magnitude::<V>(panel.q) * magnitude::<V>(block.k) * it.depth as f32;
                bias.highest + 2.0 * reach
            }
            _ => f32::INFINITY,
        };
        let own = &panel.highest[..panel.queries.len()];
        let is_idle = own.iter().all(|highest| ceiling - highest < -NEGLIGIBLE);
        let is_cleared = shows == Some(false) && clears;
        // Even a weight of zero hands on a NaN.
        let adds_nothing = (is_idle || is_cleared) && magnitude::<V>(block.v).is_finite();
        if is_idle && adds_nothing {
            return;
        }

        let scores = &mut scores[..keys * stride];
        count_by(stride, strides);
        if shows == Some(false) {
            scores.fill(fill);
        } else {
            let k = (block.k, &depths[..keys], &units[..it.depth]);
            // SAFETY: the offsets walk the block's keys.
            unsafe { multiply(*isa, k, panel.q, (scores, strides), false) };
        }
        if let Some(bias) = bias.filter(|bias| bias.lowest != 0.0 || bias.highest != 0.0) {
            bias.apply::<V>(
                scores,
                stride,
                room,
                #[inline(always)]
                |score, bias| score + bias,
            );
        }
        if let Some(seen) = &seen {
            hide::<V>(seen, fill, scores, stride, room);
        }
        panel.weigh::<V>(scores);
        if adds_nothing {
            return;
        } else if is_cleared {
            scores.fill(0.0);
        } else if let Some(seen) = seen.filter(|_| clears) {
            hide::<V>(&seen, 0.0, scores, stride, room);
        }
        let v = (block.v, &units[..it.width], &widths[..keys]);
        // SAFETY: the offsets walk the block's values, transposed.
        unsafe { multiply(*isa, v, scores, (panel.sums, strides), true) };
    }
}

#[inline(always)]
fn hide<V: Simd>(
    seen: &Overlay<'_>,
    fill: f32,
    scores: &mut [f32],
    stride: usize,
    room: &mut [f32],
) {
    seen.apply::<V>(
        scores,
        stride,
        room,
        #[inline(always)]
        |score, seen| V::select(seen.eq(V::zero()), V::splat(fill), score),
    );
}

/// `out = a · b`, or `out += a · b`, where `b` and `out` are dense and one panel wide.
///
/// # Safety
/// Each offset of a row plus that of a column must lie in `a`.
unsafe fn multiply(
    isa: Isa,
    (a, a_rows, a_columns): (&[f32], &[isize], &[isize]),
    b: &[f32],
    (out, out_rows): (&mut [f32], &[isize]),
    accumulate: bool,
) {
    let columns = b.len() / a_columns.len();
    let strip = Strip {
        a: a.as_ptr(),
        a_rows,
        a_columns,
        adjacent: 1,
        b: b.as_ptr(),
        b_stride: columns as isize,
        columns,
        out: out.as_mut_ptr(),
        start: 0,
        out_rows,
        accumulate,
        finish: None,
        channel: 0,
        dequantize: Dequantize::default(),
        prefetches_output: false,
        prefetch: Prefetch::Run(b.as_ptr(), 0),
    };
    // SAFETY: as the caller promises.
    unsafe {
        Tiling::new(isa, &FLOAT32_TILES, a_rows.len(), columns / isa.lanes()).multiply(&strip)
    }
}
