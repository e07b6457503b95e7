//! The part of a bias or a mask that belongs to one block of scores.

use std::ops::Range;

use super::Matrix;
use crate::dense::pack::copy_rectangle;
use crate::simd::Simd;

/// Whether a mask shows or hides a whole block, if that is quick to tell.
///
/// # Safety
/// The block must lie in the matrix.
#[inline(always)]
pub(super) unsafe fn uniformly(
    mask: Matrix<u8>,
    queries: &Range<usize>,
    keys: &Range<usize>,
) -> Option<bool> {
    (mask.strides[1] == 1).then_some(())?;
    let (mut all, mut any) = (u64::MAX, 0);
    for query in queries.clone().take(if mask.strides[0] == 0 { 1 } else { usize::MAX }) {
        // SAFETY: as the caller promises.
        let row = unsafe { std::slice::from_raw_parts(mask.at(query, keys.start), keys.len()) };
        for &word in row.as_chunks().0.iter().chain([row.last_chunk()?]) {
            (all, any) = (all & u64::from_ne_bytes(word), any | u64::from_ne_bytes(word));
        }
    }
    (any == 0 || all == u64::from_ne_bytes([1; 8])).then_some(any != 0)
}

/// A block of a bias, or of a mask as zeros and ones.
pub(super) struct Overlay<'a> {
    /// A row for each query, or one for all.
    numbers: &'a [f32],
    keys: usize,
    /// Both are NaN if a number is NaN or infinitely high.
    pub lowest: f32,
    pub highest: f32,
}

impl<'a> Overlay<'a> {
    /// # Safety
    /// The block must lie in the matrix.
    #[inline(always)]
    pub(super) unsafe fn read<V: Simd, T: Copy + Into<f32>>(
        from: Matrix<T>,
        queries: &Range<usize>,
        keys: &Range<usize>,
        room: &'a mut [f32],
    ) -> Overlay<'a> {
        let len = keys.len() * if from.strides[0] == 0 { 1 } else { queries.len() };
        for (query, row) in queries.clone().zip(room[..len].chunks_exact_mut(keys.len())) {
            let (start, stride) = (from.at(query, keys.start), from.strides[1]);
            for (key, number) in row.iter_mut().enumerate() {
                // SAFETY: as the caller promises. The usual stride gets a loop of vectors.
                *number = unsafe {
                    if stride == 1 { *start.add(key) } else { *start.offset(key as isize * stride) }
                }
                .into();
            }
        }
        let (first, padded) = (room[0], len.next_multiple_of(V::LANES));
        room[len..padded].fill(first);
        let (mut lowest, mut highest, mut spoiled) = (V::splat(first), V::splat(first), V::zero());
        for numbers in room[..padded].chunks_exact(V::LANES) {
            let numbers = V::load(numbers);
            (lowest, highest) = (numbers.at_most(lowest), numbers.at_least(highest));
            spoiled = spoiled | (numbers.at_least(V::zero()) * V::zero());
        }
        let spoiled = spoiled.sum();
        let (lowest, highest) = (spoiled - (-lowest).largest(), spoiled + highest.largest());
        Overlay { numbers: &room[..len], keys: keys.len(), lowest, highest }
    }

    /// Replaces each of `scores`, a row of `stride` queries for each key, by `combine` of it and
    /// its number. `room` is as long as they are.
    #[inline(always)]
    pub(super) fn apply<V: Simd>(
        &self,
        scores: &mut [f32],
        stride: usize,
        room: &mut [f32],
        combine: impl Fn(V, V) -> V,
    ) {
        let (queries, room) = (self.numbers.len() / self.keys, &mut room[..self.keys * stride]);
        if queries == 1 {
            for (row, &number) in scores.chunks_exact_mut(stride).zip(self.numbers) {
                for scores in row.chunks_exact_mut(V::LANES) {
                    combine(V::load(scores), V::splat(number)).store(scores);
                }
            }
            return;
        }
        if queries < stride {
            room.fill(0.0);
        }
        let (from, to) = (self.numbers.as_ptr(), room.as_mut_ptr());
        // SAFETY: the room has a row for each key, and a column for each query.
        unsafe {
            copy_rectangle::<V>(from, [1, self.keys as isize], [self.keys, queries], to, stride)
        };
        for (scores, numbers) in scores.chunks_exact_mut(V::LANES).zip(room.chunks_exact(V::LANES))
        {
            combine(V::load(scores), V::load(numbers)).store(scores);
        }
    }
}
