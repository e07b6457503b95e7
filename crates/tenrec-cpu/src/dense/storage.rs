//! The types in which a float32 product's input, residual and output may lie in memory.

use tenrec_core::DType;

use crate::simd::Simd;

/// Adding it rounds a small float to an integer, which the low bits then hold.
pub(super) const ROUNDER: f32 = (3 << 22) as f32;

/// WebAssembly has no instruction that would gain from it, and its module must stay small.
pub(super) const HAS_BFLOAT16: bool = !cfg!(target_family = "wasm");

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Storage {
    Float32,
    BFloat16,
    /// Bytes that stand for themselves less this zero point.
    Codes(u8),
}

impl Storage {
    pub fn of(dtype: DType, zero_point: i16) -> Option<Storage> {
        match dtype {
            DType::F32 => Some(Storage::Float32),
            DType::BF16 if HAS_BFLOAT16 => Some(Storage::BFloat16),
            DType::U8 => zero_point.try_into().ok().map(Storage::Codes),
            _ => None,
        }
    }

    /// The bytes of a number.
    #[inline]
    pub fn size(self) -> usize {
        match self {
            Storage::Float32 => Float32::SIZE,
            Storage::BFloat16 => BFloat16::SIZE,
            Storage::Codes(_) => Codes::SIZE,
        }
    }

    /// What a [`Format`] wants to know of it: the zero point in int32 lanes.
    #[inline(always)]
    pub fn zero<V: Simd>(self) -> V {
        V::splat_bits(if let Storage::Codes(zero) = self { zero.into() } else { 0 })
    }
}

/// A [`Storage`] as a type, for the loops that are compiled for each.
pub(super) trait Format {
    const SIZE: usize;

    /// # Safety
    /// A vector's numbers must be readable.
    unsafe fn read<V: Simd>(from: *const u8, zero: V) -> V;

    /// Rounds the lanes. For codes they must be in range.
    ///
    /// # Safety
    /// Their numbers must be writable.
    unsafe fn write<V: Simd, const W: usize>(vectors: [V; W], to: *mut u8, zero: V);
}

pub(super) struct Float32;
pub(super) struct BFloat16;
pub(super) struct Codes;

impl Format for Float32 {
    const SIZE: usize = 4;

    #[inline(always)]
    unsafe fn read<V: Simd>(from: *const u8, _: V) -> V {
        // SAFETY: as the caller promises.
        unsafe { V::read(from.cast()) }
    }

    #[inline(always)]
    unsafe fn write<V: Simd, const W: usize>(vectors: [V; W], to: *mut u8, _: V) {
        for (index, lanes) in vectors.into_iter().enumerate() {
            // SAFETY: as the caller promises.
            unsafe { lanes.write(to.cast::<f32>().add(index * V::LANES)) }
        }
    }
}

impl Format for BFloat16 {
    const SIZE: usize = 2;

    #[inline(always)]
    unsafe fn read<V: Simd>(from: *const u8, _: V) -> V {
        // SAFETY: as the caller promises.
        unsafe { V::read_halves(from.cast()) }
    }

    #[inline(always)]
    unsafe fn write<V: Simd, const W: usize>(vectors: [V; W], to: *mut u8, _: V) {
        for (index, lanes) in vectors.into_iter().enumerate() {
            // Half a unit is added as a float, since a carry in the bits could turn NaN into zero.
            let rounded =
                (lanes & V::splat_bits(0xff80_0000)).mul_add(V::splat(1.0 / 256.0), lanes);
            // SAFETY: as the caller promises.
            unsafe { rounded.write_halves(to.cast::<u16>().add(index * V::LANES)) }
        }
    }
}

impl Format for Codes {
    const SIZE: usize = 1;

    #[inline(always)]
    unsafe fn read<V: Simd>(from: *const u8, zero: V) -> V {
        // SAFETY: as the caller promises.
        unsafe { V::read_bytes(from) }.int_sub(zero).int_to_float()
    }

    #[inline(always)]
    unsafe fn write<V: Simd, const W: usize>(mut vectors: [V; W], to: *mut u8, zero: V) {
        for lanes in &mut vectors {
            // The zero point comes after the rounding, where it cannot change which way a half goes.
            *lanes = (*lanes + V::splat(ROUNDER)).int_sub(V::splat(ROUNDER).int_sub(zero));
        }
        // SAFETY: as the caller promises.
        unsafe {
            match vectors[..] {
                [a, b, c, d] => V::write_four_as_bytes([a, b, c, d], to),
                [a, b] => V::write_two_as_bytes([a, b], to),
                _ => {
                    for (index, lanes) in vectors.into_iter().enumerate() {
                        lanes.write_bytes(to.add(index * V::LANES));
                    }
                }
            }
        }
    }
}
