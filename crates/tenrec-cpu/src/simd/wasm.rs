//! Four lanes in WebAssembly's 128-bit SIMD.

use std::arch::wasm32::*;

use super::{Simd, relaxed};

#[derive(Clone, Copy)]
pub(crate) struct Vector(v128);

operators!(Vector: Add add f32x4_add, Sub sub f32x4_sub, Mul mul f32x4_mul, Div div f32x4_div,
    BitAnd bitand v128_and, BitOr bitor v128_or, BitXor bitxor v128_xor);

/// How many a tile may fill here. Where a product is a step of its own, it needs some too.
#[inline]
pub(super) fn registers() -> usize {
    if !crate::IS_COMPACT && relaxed::fuses() { Vector::REGISTERS } else { 12 }
}

/// The int32 lanes as bytes.
#[inline(always)]
fn narrowed([a, b, c, d]: [Vector; 4]) -> v128 {
    u8x16_narrow_i16x8(i16x8_narrow_i32x4(a.0, b.0), i16x8_narrow_i32x4(c.0, d.0))
}

impl Simd for Vector {
    const LANES: usize = 4;
    /// An engine keeps one of x86's 16 for itself. See also [`registers`].
    const REGISTERS: usize = if crate::IS_COMPACT { 12 } else { 15 };
    /// Even a relaxed multiply-add rounds twice on an old processor.
    const FUSED: bool = false;
    type Mask = v128;

    intrinsics! {
        fn splat(value: f32) -> Self { Self(f32x4_splat(value)) }
        unsafe fn read(from: *const f32) -> Self { Self(v128_load(from.cast())) }
        unsafe fn write(self, to: *mut f32) { v128_store(to.cast(), self.0) }
        fn mul_add(self, factor: Self, addend: Self) -> Self {
            Self(relaxed::madd(self.0, factor.0, addend.0))
        }
        fn sqrt(self) -> Self { Self(f32x4_sqrt(self.0)) }
        fn at_least(self, low: Self) -> Self { Self(f32x4_pmax(self.0, low.0)) }
        fn at_most(self, high: Self) -> Self { Self(f32x4_pmin(self.0, high.0)) }
        fn round(self) -> Self { Self(f32x4_nearest(self.0)) }
        fn floor(self) -> Self { Self(f32x4_floor(self.0)) }
        fn lt(self, other: Self) -> v128 { f32x4_lt(self.0, other.0) }
        fn eq(self, other: Self) -> v128 { f32x4_eq(self.0, other.0) }
        fn ne(self, other: Self) -> v128 { f32x4_ne(self.0, other.0) }
        fn select(mask: v128, then: Self, otherwise: Self) -> Self {
            Self(relaxed::laneselect(then.0, otherwise.0, mask))
        }
        fn either(a: v128, b: v128) -> v128 { v128_or(a, b) }
        fn any(mask: v128) -> bool { v128_any_true(mask) }
        fn int_to_float(self) -> Self { Self(f32x4_convert_i32x4(self.0)) }
        fn int_sub(self, other: Self) -> Self { Self(i32x4_sub(self.0, other.0)) }
        fn int_shift_left(self, bits: u32) -> Self { Self(i32x4_shl(self.0, bits)) }
        fn int_shift_right(self, bits: u32) -> Self { Self(i32x4_shr(self.0, bits)) }
        unsafe fn read_bytes(from: *const u8) -> Self {
            let bytes = v128_load32_zero(from.cast());
            Self(u32x4_extend_low_u16x8(u16x8_extend_low_u8x16(bytes)))
        }
        unsafe fn write_bytes(self, to: *mut u8) {
            v128_store32_lane::<0>(narrowed([self; 4]), to.cast())
        }
        unsafe fn write_two_as_bytes(vectors: [Self; 2], to: *mut u8) {
            let [a, b] = vectors;
            v128_store64_lane::<0>(narrowed([a, b, a, b]), to.cast())
        }
        unsafe fn write_four_as_bytes(vectors: [Self; 4], to: *mut u8) {
            v128_store(to.cast(), narrowed(vectors))
        }
        fn sum(self) -> f32 {
            let [a, b, c, d, ..] = self.to_array();
            (a + c) + (b + d)
        }
    }
}
