//! The dot product of 64-bit Arm, from Armv8.2 on.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};
use std::mem::transmute;

use super::Microkernel;
use super::microkernel::Dot;
use crate::dense::tile::Multiply;
use crate::simd::Isa;
use crate::simd::sets::Baseline;

pub(super) static MICROKERNELS: [Microkernel; 1] = [Microkernel::of::<Sdot>("Sdot", 3.0, |isa| {
    isa == Isa::Baseline && is_aarch64_feature_detected!("dotprod")
})];

struct Sdot;

/// Multiplies each word of `b` by the word `a`. Rust has no stable intrinsic for it.
#[inline]
#[target_feature(enable = "dotprod")]
fn sdot(mut sum: int32x4_t, a: f32, b: int8x16_t) -> int32x4_t {
    // SAFETY: it touches only these registers.
    unsafe {
        asm!("sdot {:v}.4s, {:v}.16b, {:v}.4b[0]", inout(vreg) sum, in(vreg) b, in(vreg) a,
            options(pure, nomem, nostack, preserves_flags));
    }
    sum
}

#[allow(clippy::missing_transmute_annotations)]
impl Multiply<Baseline> for Sdot {
    const IS_INTEGER: bool = true;
    /// The instruction takes both factors as signed.
    const CODE_SHIFT: u8 = 128;

    #[inline(always)]
    fn multiply_add(a: Baseline, b: Baseline, sum: Baseline) -> Baseline {
        // SAFETY: the instruction exists, and vectors of one size are any bits.
        unsafe {
            let word = vgetq_lane_f32::<0>(transmute(veorq_u8(transmute(a), vdupq_n_u8(0x80))));
            transmute(sdot(transmute(sum), word, transmute(b)))
        }
    }
}

impl Dot for Sdot {
    type Vector = Baseline;
    const PER_WORD: usize = 4;

    #[inline(always)]
    fn enter<R>(body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "dotprod")]
        fn compiled<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: a microkernel is handed out only where it is available.
        unsafe { compiled(body) }
    }

    #[inline(always)]
    unsafe fn store(lanes: Baseline, to: *mut u8) {
        // SAFETY: the caller has room, and vectors of one size are any bits.
        unsafe {
            let halves = vmovn_u32(vcvtnq_u32_f32(transmute::<Baseline, float32x4_t>(lanes)));
            let bytes = vreinterpret_u32_u8(vmovn_u16(vcombine_u16(halves, halves)));
            to.cast::<u32>().write_unaligned(vget_lane_u32::<0>(bytes));
        }
    }
}
