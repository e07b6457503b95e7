//! Stand-ins for WebAssembly's relaxed SIMD. With the feature `relaxed-simd` they stay calls, which
//! `web/bindgen` replaces with instructions.
//!
//! The compiler must not know of relaxed SIMD: it would also relax each minimum and maximum, which
//! then lose NaN on x86.

// Without the feature there are no integer kernels.
#![cfg_attr(not(feature = "relaxed-simd"), expect(dead_code))]

use std::arch::wasm32::*;
use std::hint::black_box;
use std::sync::OnceLock;

macro_rules! stand_ins {
    ($($(#[$doc:meta])* fn $name:ident($a:ident, $b:ident, $c:ident) $body:block)+) => {$(
        $(#[$doc])*
        #[cfg_attr(not(feature = "relaxed-simd"), inline(always))]
        #[cfg_attr(feature = "relaxed-simd", inline(never))]
        #[cfg_attr(feature = "relaxed-simd", unsafe(export_name = concat!("relaxed_", stringify!($name))))]
        #[allow(improper_ctypes_definitions)]
        pub(crate) extern "C" fn $name($a: v128, $b: v128, $c: v128) -> v128 $body
    )+};
}

stand_ins! {
    /// `a * b + c`, rounded once or twice.
    fn madd(a, b, c) { f32x4_add(f32x4_mul(a, b), c) }

    /// Each 32-bit lane of `mask` must be all ones or all zeros.
    fn laneselect(then, otherwise, mask) { v128_bitselect(then, otherwise, mask) }

    /// Adds four products of bytes to each lane. Until it is replaced it takes two of 16 bits
    /// instead, and so is never [exact](exact_shift).
    fn dot(signed, either, sums) { i32x4_add(sums, i32x4_dot_i16x8(signed, either)) }

    /// Adds two products of 16 bits to each lane. That is plain SIMD, but the compiler keeps only
    /// calls in their order, and an engine spills registers in any other.
    fn dot16(sums, a, b) { i32x4_add(sums, i32x4_dot_i16x8(a, b)) }
}

/// Whether [`madd`] is one instruction, which shows in its rounding.
pub(crate) fn fuses() -> bool {
    static FUSES: OnceLock<bool> = OnceLock::new();
    *FUSES.get_or_init(|| {
        let [a, b, c] =
            black_box([1.0 + f32::EPSILON, 1.0 - f32::EPSILON, -1.0].map(|x| f32x4_splat(x)));
        f32x4_extract_lane::<0>(madd(a, b, c)) != 0.0
    })
}

/// What must be taken off a code for [`dot`] to be exact, if anything will do.
///
/// The instruction is defined only for second factors below 128. For others an engine does what its
/// processor does, and always the same: it takes them as unsigned or signed, and may saturate pairs.
pub(crate) fn exact_shift() -> Option<u8> {
    static SHIFT: OnceLock<Option<u8>> = OnceLock::new();
    let is_exact = |&shift: &u8| {
        [(0, -128), (0, 127), (255, -128), (255, 127)].into_iter().all(|(code, weight)| {
            let [weights, codes] = black_box([i8x16_splat(weight), u8x16_splat(code ^ shift)]);
            let sum = i32x4_extract_lane::<0>(dot(weights, codes, i32x4_splat(0)));
            sum == 4 * (i32::from(code) - i32::from(shift)) * i32::from(weight)
        })
    };
    *SHIFT.get_or_init(|| [0, 128].into_iter().find(is_exact))
}
