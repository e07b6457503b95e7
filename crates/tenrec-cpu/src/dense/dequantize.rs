//! From sums of integer codes to float32.

use crate::simd::Simd;

/// Turns sums of integer codes into float32, where `a = code * scale + offset` in each row, and
/// `b = code * scale` in each column.
#[derive(Clone, Copy, Default)]
pub(super) struct Dequantize<'a> {
    pub rows: &'a [Affine],
    /// These two are padded to whole vectors.
    pub column_scales: &'a [f32],
    /// Of the codes.
    pub column_sums: &'a [f32],
    /// If there are no `rows`, the codes of `a` have one zero point and nothing has a scale. These
    /// are that zero point, less the shift, times the sums, as int32.
    pub column_offsets: &'a [f32],
}

#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Affine {
    pub scale: f32,
    pub offset: f32,
}

impl Dequantize<'_> {
    /// Converts a tile. The offsets go into the first block of each sum, which is given the `shift`
    /// that was taken off the codes. Without `rows` it must be the only block.
    ///
    /// # Safety
    /// The tile's rows and vectors must lie inside the tables.
    #[inline(always)]
    pub(super) unsafe fn apply<V: Simd, const R: usize, const W: usize>(
        &self,
        sums: &mut [[V; W]; R],
        first_row: usize,
        column: usize,
        shift: Option<u8>,
    ) {
        if self.rows.is_empty() {
            for vector in 0..W {
                // SAFETY: the caller's promise.
                let offset = unsafe {
                    V::read(self.column_offsets.as_ptr().add(column + vector * V::LANES))
                };
                for sums in sums.iter_mut() {
                    sums[vector] = sums[vector].int_sub(offset).int_to_float();
                }
            }
            return;
        }
        // If this long loop is not unrolled, only the copy has to leave the registers.
        let mut copy = *sums;
        for (row, sums) in copy.iter_mut().enumerate() {
            // SAFETY: the caller's promise.
            let Affine { scale, offset } = unsafe { *self.rows.get_unchecked(first_row + row) };
            let offset = match shift {
                None => 0.0,
                Some(0) => offset,
                Some(shift) => offset + f32::from(shift) * scale,
            };
            let (scale, offset) = (V::splat(scale), V::splat(offset));
            for (vector, sum) in sums.iter_mut().enumerate() {
                let at = column + vector * V::LANES;
                // SAFETY: as above.
                unsafe {
                    let start = offset * V::read(self.column_sums.as_ptr().add(at));
                    let scaled = sum.int_to_float().mul_add(scale, start);
                    *sum = scaled * V::read(self.column_scales.as_ptr().add(at));
                }
            }
        }
        *sums = copy;
    }
}
