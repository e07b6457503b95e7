//! The epilogue of a float32 product, applied to sums while they are still in registers.

use tenrec_core::prim::{Activation, Epilogue, UnaryOp};

use super::store::Store;
use crate::simd::{Isa, Simd};

/// An [`Epilogue`] with its operands.
#[derive(Clone, Copy)]
// With the bounds in the first 16 bytes, V8 would share their addresses' sums with a tile's inner
// loop, and spill them in every turn.
#[repr(C)]
pub(super) struct Finish<'a> {
    /// The scales, the biases and the slopes.
    pub by_channel: [Option<&'a [f32]>; 3],
    pub residual: Option<&'a [f32]>,
    pub low: Option<f32>,
    pub high: Option<f32>,
    pub unary: Option<UnaryOp>,
    /// If there is one, it takes the results in place of a float32 output.
    pub store: Option<&'a Store>,
}

impl<'a> Finish<'a> {
    pub(super) const NOTHING: Self = Finish {
        by_channel: [None; 3],
        residual: None,
        low: None,
        high: None,
        unary: None,
        store: None,
    };

    #[inline]
    pub(super) fn new(epilogue: Epilogue, mut operands: impl Iterator<Item = &'a [f32]>) -> Self {
        let mut next = |present: bool| if present { operands.next() } else { None };
        let by_channel = [next(epilogue.scale), next(epilogue.bias), next(epilogue.has_slopes())];
        let finish = Finish { by_channel, residual: next(epilogue.residual), ..Finish::NOTHING };
        match epilogue.activation {
            Some(Activation::Clamp { low, high }) => Finish {
                low: (low != f32::NEG_INFINITY).then_some(low),
                high: (high != f32::INFINITY).then_some(high),
                ..finish
            },
            Some(Activation::Unary(op)) => Finish { unary: Some(op), ..finish },
            Some(Activation::Leaky) | None => finish,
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
        // SAFETY: the caller's promise.
        unsafe { self.apply_to::<V, R, W>(sums, at, channel, Whole) }
    }

    /// Like [`apply`](Self::apply), for as much of each row as `extent` says.
    #[inline(always)]
    pub(super) unsafe fn apply_to<V: Simd, const R: usize, const W: usize>(
        &self,
        sums: &mut [[V; W]; R],
        at: &[isize; R],
        channel: usize,
        extent: impl Extent,
    ) {
        macro_rules! each {
            ($(let $name:ident = $operand:ident;)* |$sum:ident, $row:pat_param, $vector:ident| $value:expr) => {
                for $vector in 0..W {
                    $(let $name = extent.read::<V, W>($operand.as_ptr().add(channel), $vector);)*
                    for row in 0..R {
                        let ($sum, $row) = (sums[row][$vector], row);
                        sums[row][$vector] = $value;
                    }
                }
            };
        }
        let [scales, biases, slopes] = self.by_channel;
        // SAFETY: the operands cover every channel and every element of the output.
        unsafe {
            match (scales, biases) {
                (Some(scales), Some(biases)) => {
                    each!(let scale = scales; let bias = biases; |sum, _, v| sum.mul_add(scale, bias));
                }
                (Some(scales), None) => each!(let scale = scales; |sum, _, v| sum * scale),
                (None, Some(biases)) => each!(let bias = biases; |sum, _, v| sum + bias),
                (None, None) => {}
            }
            if let Some(residual) = self.residual {
                each!(|sum, row, v| sum + extent.read::<V, W>(residual.as_ptr().offset(at[row]), v));
            }
            if let Some(slopes) = slopes {
                each!(let slope = slopes; |sum, _, v| leak(sum, slope));
            }
        }
        if let Some(low) = self.low {
            each!(|sum, _, v| sum.at_least(V::splat(low)));
        }
        if let Some(high) = self.high {
            each!(|sum, _, v| sum.at_most(V::splat(high)));
        }
    }

    /// The epilogue of `count` channels from `channel` on, which fit one vector.
    #[inline(always)]
    pub(super) fn for_channels<V: Simd>(&self, channel: usize, count: usize) -> Channels<'a, V> {
        // Adding a negative zero changes nothing, not even the sign of a zero.
        let mut factors = [V::splat(1.0), V::splat(-0.0), V::splat(1.0)];
        for (lanes, operand) in factors.iter_mut().zip(self.by_channel) {
            if let Some(operand) = operand {
                *lanes = V::load_partial(&operand[channel..channel + count]);
            }
        }
        let low = V::splat(self.low.unwrap_or(f32::NEG_INFINITY));
        let high = V::splat(self.high.unwrap_or(f32::INFINITY));
        let [scale, bias, slope] = factors;
        let slope = self.by_channel[2].map(|_| slope);
        Channels { scale, bias, slope, residual: self.residual, low, high, count }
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

#[inline(always)]
fn leak<V: Simd>(x: V, slope: V) -> V {
    V::select(V::zero().lt(x), x, x * slope)
}

/// How much of the last of a row's `W` vectors lies inside the output.
pub(super) trait Extent: Copy {
    /// # Safety
    /// That much of the row must be readable.
    unsafe fn read<V: Simd, const W: usize>(self, row: *const f32, vector: usize) -> V;
}

#[derive(Clone, Copy)]
struct Whole;

/// So many lanes, where [masks](Simd::HAS_MASKS) make that free. Elsewhere it must be all.
#[derive(Clone, Copy)]
pub(super) struct Masked(pub usize);

impl Extent for Whole {
    #[inline(always)]
    unsafe fn read<V: Simd, const W: usize>(self, row: *const f32, vector: usize) -> V {
        // SAFETY: as the caller promises.
        unsafe { V::read(row.add(vector * V::LANES)) }
    }
}

impl Extent for Masked {
    #[inline(always)]
    unsafe fn read<V: Simd, const W: usize>(self, row: *const f32, vector: usize) -> V {
        // SAFETY: as the caller promises.
        unsafe {
            let from = row.add(vector * V::LANES);
            if V::HAS_MASKS && vector + 1 == W {
                V::read_first(from, self.0)
            } else {
                V::read(from)
            }
        }
    }
}

impl Masked {
    /// # Safety
    /// That much of the row must be writable.
    #[inline(always)]
    pub(super) unsafe fn write<V: Simd, const W: usize>(self, lanes: &[V; W], row: *mut f32) {
        for (vector, lanes) in lanes.iter().enumerate() {
            // SAFETY: as the caller promises.
            unsafe {
                let to = row.add(vector * V::LANES);
                if V::HAS_MASKS && vector + 1 == W {
                    lanes.write_first(to, self.0)
                } else {
                    lanes.write(to)
                }
            }
        }
    }
}

/// [`Finish::apply`] for a few channels, where they do not fill a vector or a tile.
pub(super) struct Channels<'a, V> {
    scale: V,
    bias: V,
    slope: Option<V>,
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
            if let Some(slope) = self.slope {
                value = leak(value, slope);
            }
            value.at_least(self.low).at_most(self.high).write_first(out.offset(at), self.count);
        }
    }
}
