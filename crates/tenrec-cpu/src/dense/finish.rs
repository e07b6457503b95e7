//! The epilogue of a float32 product, applied to sums while they are still in registers.

use tenrec_core::prim::{Activation, Epilogue, UnaryOp};

use crate::simd::{Isa, Simd};

/// An [`Epilogue`] with its operands.
#[derive(Clone, Copy)]
pub(super) struct Finish<'a> {
    scale: Option<&'a [f32]>,
    bias: Option<&'a [f32]>,
    pub residual: Option<&'a [f32]>,
    low: Option<f32>,
    high: Option<f32>,
    unary: Option<UnaryOp>,
}

impl<'a> Finish<'a> {
    pub(super) const NOTHING: Self =
        Finish { scale: None, bias: None, residual: None, low: None, high: None, unary: None };

    #[inline]
    pub(super) fn new(epilogue: Epilogue, mut operands: impl Iterator<Item = &'a [f32]>) -> Self {
        let mut next = |present: bool| if present { operands.next() } else { None };
        let (scale, bias) = (next(epilogue.scale), next(epilogue.bias));
        let finish = Finish { scale, bias, residual: next(epilogue.residual), ..Finish::NOTHING };
        match epilogue.activation {
            Some(Activation::Clamp { low, high }) => Finish {
                low: (low != f32::NEG_INFINITY).then_some(low),
                high: (high != f32::INFINITY).then_some(high),
                ..finish
            },
            Some(Activation::Unary(op)) => Finish { unary: Some(op), ..finish },
            None => finish,
        }
    }

    /// Does all but a unary activation to a tile whose row `r` starts at `channel`, and at output
    /// element `at[r]`.
    ///
    /// # Safety
    /// The whole tile must lie inside the output.
    #[inline(always)]
    pub(super) unsafe fn apply<V: Simd, const R: usize, const W: usize>(
        &self,
        sums: &mut [[V; W]; R],
        at: &[isize; R],
        channel: usize,
    ) {
        macro_rules! each {
            (|$sum:ident, $row:pat_param, $lane:pat_param| $value:expr) => {
                for vector in 0..W {
                    for row in 0..R {
                        let ($sum, $row, $lane) = (sums[row][vector], row, vector * V::LANES);
                        sums[row][vector] = $value;
                    }
                }
            };
        }
        // SAFETY: the operands cover every channel and every element of the output.
        unsafe {
            match (self.scale, self.bias) {
                (Some(scale), Some(bias)) => {
                    each!(|sum, _, lane| sum.mul_add(
                        V::read(scale.as_ptr().add(channel + lane)),
                        V::read(bias.as_ptr().add(channel + lane))
                    ));
                }
                (Some(scale), None) => {
                    each!(|sum, _, lane| sum * V::read(scale.as_ptr().add(channel + lane)))
                }
                (None, Some(bias)) => {
                    each!(|sum, _, lane| sum + V::read(bias.as_ptr().add(channel + lane)))
                }
                (None, None) => {}
            }
            if let Some(residual) = self.residual {
                each!(|sum, row, lane| sum + V::read(residual.as_ptr().offset(at[row]).add(lane)));
            }
        }
        if let Some(low) = self.low {
            each!(|sum, _, _| sum.at_least(V::splat(low)));
        }
        if let Some(high) = self.high {
            each!(|sum, _, _| sum.at_most(V::splat(high)));
        }
    }

    /// The epilogue of `count` channels from `channel` on, which fit one vector.
    #[inline(always)]
    pub(super) fn for_channels<V: Simd>(&self, channel: usize, count: usize) -> Channels<'a, V> {
        // Adding a negative zero changes nothing, not even the sign of a zero.
        let mut factors = [V::splat(1.0), V::splat(-0.0)];
        for (lanes, operand) in factors.iter_mut().zip([self.scale, self.bias]) {
            if let Some(operand) = operand {
                *lanes = V::load_partial(&operand[channel..channel + count]);
            }
        }
        let low = V::splat(self.low.unwrap_or(f32::NEG_INFINITY));
        let high = V::splat(self.high.unwrap_or(f32::INFINITY));
        Channels { scale: factors[0], bias: factors[1], residual: self.residual, low, high, count }
    }

    /// Applies a unary activation to `len` stored elements from each of `starts`. It is too long
    /// for a tile's registers, so it runs on a block of output while that is in the cache.
    ///
    /// # Safety
    /// The elements must be the caller's to write.
    #[inline]
    pub(super) unsafe fn activate(
        &self,
        isa: Isa,
        out: *mut f32,
        starts: impl IntoIterator<Item = isize>,
        len: usize,
    ) {
        let Some(op) = self.unary else { return };
        let mut starts = starts.into_iter().peekable();
        while let Some(start) = starts.next() {
            let mut run = len;
            while starts.next_if_eq(&(start + run as isize)).is_some() {
                run += len;
            }
            // SAFETY: the run consists of the caller's elements.
            let values = unsafe { std::slice::from_raw_parts_mut(out.offset(start), run) };
            crate::math::unary_in_place(isa, op, values);
        }
    }
}

/// [`Finish::apply`] for a few channels, where they do not fill a vector or a tile.
pub(super) struct Channels<'a, V> {
    scale: V,
    bias: V,
    residual: Option<&'a [f32]>,
    low: V,
    high: V,
    count: usize,
}

impl<V: Simd> Channels<'_, V> {
    /// # Safety
    /// The channels from element `at` on must lie inside the output, and be the caller's to write.
    #[inline(always)]
    pub(super) unsafe fn store(&self, sum: V, out: *mut f32, at: isize) {
        let mut value = sum.mul_add(self.scale, self.bias);
        // SAFETY: the residual has the size of the output.
        unsafe {
            if let Some(residual) = self.residual {
                value = value + V::read_first(residual.as_ptr().offset(at), self.count);
            }
            value.at_least(self.low).at_most(self.high).write_first(out.offset(at), self.count);
        }
    }
}

/// Turns sums of integer codes into float32, where `a = code * scale + offset` in each row, and
/// `b = code * scale` in each column.
#[derive(Clone, Copy, Default)]
pub(super) struct Dequantize<'a> {
    pub rows: &'a [Affine],
    /// These two are padded to whole vectors.
    pub column_scales: &'a [f32],
    /// Of the codes.
    pub column_sums: &'a [f32],
}

#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Affine {
    pub scale: f32,
    pub offset: f32,
}

impl Dequantize<'_> {
    /// Converts a tile. The offsets go into the first block of each sum.
    ///
    /// # Safety
    /// The tile's rows and vectors must lie inside the tables.
    #[inline(always)]
    pub(super) unsafe fn apply<V: Simd, const R: usize, const W: usize>(
        &self,
        sums: &mut [[V; W]; R],
        first_row: usize,
        column: usize,
        is_first: bool,
    ) {
        for (row, sums) in sums.iter_mut().enumerate() {
            // SAFETY: the caller's promise.
            let Affine { scale, offset } = unsafe { *self.rows.get_unchecked(first_row + row) };
            let (scale, offset) = (V::splat(scale), V::splat(if is_first { offset } else { 0.0 }));
            for (vector, sum) in sums.iter_mut().enumerate() {
                let at = column + vector * V::LANES;
                // SAFETY: as above.
                unsafe {
                    let shift = offset * V::read(self.column_sums.as_ptr().add(at));
                    let scaled = sum.int_to_float().mul_add(scale, shift);
                    *sum = scaled * V::read(self.column_scales.as_ptr().add(at));
                }
            }
        }
    }
}
