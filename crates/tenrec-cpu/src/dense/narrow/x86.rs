//! The dot products of x86-64.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::Microkernel;
use super::microkernel::Dot;
use crate::dense::tile::Multiply;
use crate::simd::{Isa, sets};

/// Declares a [`Dot`] by its two operations, whose operands have the types that they ask for.
macro_rules! dots {
    ($($name:ident: $set:ident, [$feature:tt $(, $more:tt)*], $is_integer:literal, $per_word:literal, $gain:literal,
        |$a:ident, $b:ident, $sum:ident| $dot:expr, |$lanes:ident, $to:ident| $store:expr;)+) => {
        pub(super) static MICROKERNELS: [Microkernel; [$($gain),+].len()] = [$(
            Microkernel::of::<$name>(stringify!($name), $gain, |isa| {
                isa == Isa::$set && is_x86_feature_detected!($feature)
            })
        ),+];
        $(
        struct $name;

        #[allow(clippy::missing_transmute_annotations)]
        impl Multiply<sets::$set> for $name {
            const IS_INTEGER: bool = $is_integer;

            #[inline(always)]
            fn multiply_add(a: sets::$set, b: sets::$set, sum: sets::$set) -> sets::$set {
                // SAFETY: the instruction exists, and vectors of one size are any bits.
                unsafe {
                    let ($a, $b, $sum) = (transmute(a), transmute(b), transmute(sum));
                    transmute($dot)
                }
            }
        }

        #[allow(clippy::missing_transmute_annotations)]
        impl Dot for $name {
            type Vector = sets::$set;
            const PER_WORD: usize = $per_word;

            #[inline(always)]
            fn enter<R>(body: impl FnOnce() -> R) -> R {
                #[target_feature(enable = "avx2,fma", enable = $feature $(, enable = $more)*)]
                fn compiled<R>(body: impl FnOnce() -> R) -> R {
                    body()
                }
                // SAFETY: a microkernel is handed out only where it is available.
                unsafe { compiled(body) }
            }

            #[inline(always)]
            unsafe fn store(lanes: sets::$set, $to: *mut u8) {
                // SAFETY: as above, and the caller has room.
                unsafe {
                    let $lanes = transmute(lanes);
                    $store
                }
            }
        }
    )+};
}

dots! {
    Avx512Bf16: Avx512, ["avx512bf16", "avx512dq,avx512bw,avx512vl"], false, 2, 2.0,
        |a, b, sum| _mm512_dpbf16_ps(sum, a, b),
        |lanes, to| to.cast::<__m256bh>().write_unaligned(_mm512_cvtneps_pbh(lanes));
    Avx512Vnni: Avx512, ["avx512vnni", "avx512dq,avx512bw,avx512vl"], true, 4, 4.0,
        |a, b, sum| _mm512_dpbusd_epi32(sum, a, b),
        |lanes, to| _mm_storeu_si128(to.cast(), _mm512_cvtepi32_epi8(_mm512_cvtps_epi32(lanes)));
    AvxVnni: Avx2, ["avxvnni"], true, 4, 4.0,
        |a, b, sum| _mm256_dpbusd_avx_epi32(sum, a, b),
        |lanes, to| _mm_storeu_si64(to, _mm_packus_epi16(halves(lanes), halves(lanes)));
    // Its instruction for bytes saturates, so codes are kept in 16 bits.
    Avx2Int16: Avx2, ["avx2"], true, 2, 1.5,
        |a, b, sum| _mm256_add_epi32(sum, _mm256_madd_epi16(a, b)),
        |lanes, to| _mm_storeu_si128(to.cast(), halves(lanes));
}

/// The lanes as 16-bit integers.
#[inline]
#[target_feature(enable = "avx2")]
fn halves(lanes: __m256) -> __m128i {
    let ints = _mm256_cvtps_epi32(lanes);
    _mm_packus_epi32(_mm256_castsi256_si128(ints), _mm256_extracti128_si256::<1>(ints))
}
