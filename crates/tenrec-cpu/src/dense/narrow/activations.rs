//! Rounding activations as they come.

use super::microkernel::Dot;
use crate::dense::dequantize::Affine;
use crate::dense::lower::Matrices;
use crate::dense::storage::{BFloat16, Float32, Format, Storage};
use crate::simd::Simd;

const HIGHEST_CODE: f32 = 255.0;

/// Activations in float32 or bfloat16.
#[derive(Clone, Copy)]
pub(super) struct Floats<'a> {
    pub bytes: &'a [u8],
    pub storage: Storage,
}

impl<'a> Floats<'a> {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.bytes.len() >> self.storage.size().ilog2()
    }

    #[inline(always)]
    pub fn part(&self, start: usize, len: usize) -> Floats<'a> {
        let size = self.storage.size();
        Floats { bytes: &self.bytes[start * size..][..len * size], ..*self }
    }

    /// Calls `visit` with each vector and its position. The last overlaps the one before.
    #[inline(always)]
    fn for_each_vector<V: Simd>(&self, visit: impl FnMut(V, usize)) {
        match self.storage {
            Storage::BFloat16 => for_each_vector::<V, BFloat16>(self.bytes, visit),
            _ => for_each_vector::<V, Float32>(self.bytes, visit),
        }
    }
}

#[inline(always)]
fn for_each_vector<V: Simd, F: Format>(bytes: &[u8], mut visit: impl FnMut(V, usize)) {
    let len = bytes.len() / F::SIZE;
    assert!(len >= V::LANES);
    // SAFETY: each vector lies inside the bytes.
    unsafe {
        for at in (0..len / V::LANES).map(|vector| vector * V::LANES) {
            visit(F::read(bytes.as_ptr().add(at * F::SIZE), V::zero()), at);
        }
        if !len.is_multiple_of(V::LANES) {
            let at = len - V::LANES;
            visit(F::read(bytes.as_ptr().add(at * F::SIZE), V::zero()), at);
        }
    }
}

/// The extent of some numbers and of zero. `high` is NaN if one of them is not finite.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Range {
    low: f32,
    high: f32,
}

impl Range {
    pub fn union(ranges: &[Range]) -> Range {
        let highest = |a: f32, b: f32| if a > b || a.is_nan() { a } else { b };
        let wider =
            |a: Range, b: &Range| Range { low: a.low.min(b.low), high: highest(a.high, b.high) };
        ranges.iter().fold(Range::default(), wider)
    }

    /// Spreads the codes over the range. Zero gets a code of its own, so that padding stays exact.
    #[inline(always)]
    pub fn affine(self) -> Affine {
        let scale = self.high * (1.0 / HIGHEST_CODE) - self.low * (1.0 / HIGHEST_CODE);
        // A NaN stays, and so reaches all that is computed from these numbers.
        let scale = if scale < f32::MIN_POSITIVE { f32::MIN_POSITIVE } else { scale };
        Affine { scale, offset: (self.low / scale).round_ties_even() * scale }
    }
}

/// `floats` must fill a vector.
#[inline(always)]
pub(super) fn range<V: Simd>(floats: Floats<'_>) -> Range {
    let (mut low, mut high, mut bits) = (V::zero(), V::zero(), V::zero());
    floats.for_each_vector::<V>(
        #[inline(always)]
        |x, _| {
            // The product is a zero unless `x` is not finite.
            (low, high, bits) = (low.at_most(x), high.at_least(x), bits | (x * V::zero()));
        },
    );
    let high = if V::any(bits.is_nan()) { f32::NAN } else { high.largest() };
    Range { low: -(-low).largest(), high }
}

/// `from` must fill a vector.
#[inline(always)]
fn round<D: Dot>(from: Floats<'_>, Affine { scale, offset }: Affine, to: &mut [u8]) {
    let size = size_of::<f32>() / D::PER_WORD;
    assert_eq!(to.len(), from.len() * size);
    let (inverse, splat) = (1.0 / scale, D::Vector::splat);
    let (inverse, zero) = (splat(inverse), splat((-offset * inverse).round_ties_even()));
    from.for_each_vector::<D::Vector>(
        #[inline(always)]
        |mut x, at| {
            if D::IS_INTEGER {
                x = x.mul_add(inverse, zero).at_least(splat(0.0)).at_most(splat(HIGHEST_CODE));
            }
            // SAFETY: `to` has as many numbers.
            unsafe { D::store(x, to.as_mut_ptr().add(at * size)) };
        },
    );
}

/// Rounds `from`, which may be empty, between two runs of zeros.
pub(super) fn round_padded<D: Dot>(
    from: Floats<'_>,
    affine: Affine,
    [before, to, after]: [&mut [u8]; 3],
) {
    D::enter(
        #[inline(always)]
        || {
            let code = if D::IS_INTEGER {
                (-affine.offset / affine.scale).round_ties_even() as u8
            } else {
                0
            };
            for zeros in [before, after] {
                match D::PER_WORD {
                    2 => zeros.as_chunks_mut().0.fill(u16::from(code).to_ne_bytes()),
                    _ => zeros.fill(code),
                }
            }
            if !from.bytes.is_empty() {
                round::<D>(from, affine, to);
            }
        },
    )
}

/// Rounds the rows of `a` from `first` on, one for each of `scales`.
pub(super) fn round_rows<D: Dot>(
    a: Floats<'_>,
    layout: &Matrices,
    first: usize,
    to: &mut [u8],
    scales: &mut [Affine],
) {
    /// Rows are measured a few at a time, so that their divisions overlap.
    const GROUP: usize = 8;
    let depth = layout.columns.len();
    let row_bytes = depth * size_of::<f32>() / D::PER_WORD;
    D::enter(
        #[inline(always)]
        || {
            for (run, offset) in layout.rows.runs(first..first + scales.len()) {
                let source = |row: usize| {
                    let start =
                        layout.start + offset + (row - run.start) as isize * layout.rows.stride();
                    a.part(start as usize, depth)
                };
                for start in run.clone().step_by(GROUP) {
                    let group = start..run.end.min(start + GROUP);
                    for row in group.clone().filter(|_| D::IS_INTEGER) {
                        scales[row - first] = range::<D::Vector>(source(row)).affine();
                    }
                    for row in group {
                        let to = &mut to[(row - first) * row_bytes..][..row_bytes];
                        round::<D>(source(row), scales[row - first], to);
                    }
                }
            }
        },
    )
}
