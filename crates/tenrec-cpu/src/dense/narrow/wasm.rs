//! The dot products of WebAssembly.

use std::arch::wasm32::*;
use std::mem::transmute;

use super::Microkernel;
use super::depthwise::{self, Interleave};
use super::microkernel::Dot;
use crate::dense::tile::Multiply;
use crate::simd::relaxed;
use crate::simd::sets::{Baseline, enter_baseline};

pub(super) static MICROKERNELS: [Microkernel; 3] = [
    // x86 with VNNI.
    Microkernel::of::<Words<4, 0>>("WasmUnsigned", 4.0, |_| relaxed::exact_shift() == Some(0)),
    // Arm with the dot product.
    Microkernel::of::<Words<4, 128>>("WasmSigned", 3.0, |_| relaxed::exact_shift() == Some(128)),
    Microkernel::of::<Words<2, 0>>("WasmInt16", 1.5, |_| true),
];

/// Words of `PER_WORD` codes, which are multiplied less `SHIFT`.
struct Words<const PER_WORD: usize, const SHIFT: u8>;

#[allow(clippy::missing_transmute_annotations)]
impl<const PER_WORD: usize, const SHIFT: u8> Multiply<Baseline> for Words<PER_WORD, SHIFT> {
    const IS_INTEGER: bool = true;
    const CODE_SHIFT: u8 = SHIFT;
    const TEMPORARIES: usize = if PER_WORD == 4 { 0 } else { 1 };

    #[inline(always)]
    fn multiply_add(a: Baseline, b: Baseline, sum: Baseline) -> Baseline {
        // SAFETY: vectors of one size are any bits.
        unsafe {
            let (codes, weights, sum) = (transmute(a), transmute(b), transmute(sum));
            transmute(match PER_WORD {
                4 => relaxed::dot(weights, v128_xor(codes, u8x16_splat(SHIFT)), sum),
                _ => relaxed::dot16(sum, codes, weights),
            })
        }
    }
}

impl<const PER_WORD: usize, const SHIFT: u8> Dot for Words<PER_WORD, SHIFT> {
    type Vector = Baseline;
    const PER_WORD: usize = PER_WORD;
    const SHAPES: Option<&[[usize; 2]]> = Some(match PER_WORD {
        4 => &[[6, 2], [5, 2], [4, 2], [3, 3]],
        _ => &[[5, 2], [4, 2], [3, 2], [3, 3], [2, 3]],
    });
    const INTERLEAVE: Option<Interleave> = Some(interleave::<PER_WORD>);

    #[inline(always)]
    fn enter<R>(body: impl FnOnce() -> R) -> R {
        enter_baseline(body)
    }

    #[inline(always)]
    unsafe fn store(lanes: Baseline, to: *mut u8) {
        // SAFETY: the caller has room, and vectors of one size are any bits.
        unsafe {
            let ints = i32x4_trunc_sat_f32x4(f32x4_nearest(transmute::<Baseline, v128>(lanes)));
            let halves = i16x8_narrow_i32x4(ints, ints);
            match PER_WORD {
                4 => v128_store32_lane::<0>(u8x16_narrow_i16x8(halves, halves), to.cast()),
                _ => v128_store64_lane::<0>(halves, to.cast()),
            }
        }
    }
}

fn interleave<const PER_WORD: usize>(lines: [&[u8]; 4], words: &mut [u32]) {
    let lines = lines.map(|line| &line[..words.len()]);
    let (groups, rest) = words.as_chunks_mut::<16>();
    for (index, group) in groups.iter_mut().enumerate() {
        // SAFETY: each line has a code for each word.
        let codes = |line: usize| unsafe { v128_load(lines[line].as_ptr().add(16 * index).cast()) };
        let zero = u8x16_splat(0);
        let lines = match PER_WORD {
            4 => [codes(0), codes(1), codes(2), codes(3)],
            _ => [codes(0), zero, codes(1), zero],
        };
        let [low, high] = [zip_bytes(lines[0], lines[1]), zip_bytes(lines[2], lines[3])];
        for (half, to) in group.as_chunks_mut::<8>().0.iter_mut().enumerate() {
            let (a, b, to) = (low[half], high[half], to.as_mut_ptr().cast::<v128>());
            // SAFETY: eight words are two vectors.
            unsafe {
                v128_store(to, i16x8_shuffle::<0, 8, 1, 9, 2, 10, 3, 11>(a, b));
                v128_store(to.add(1), i16x8_shuffle::<4, 12, 5, 13, 6, 14, 7, 15>(a, b));
            }
        }
    }
    depthwise::interleave::<PER_WORD>(lines.map(|line| &line[line.len() - rest.len()..]), rest);
}

#[inline(always)]
fn zip_bytes(a: v128, b: v128) -> [v128; 2] {
    [
        i8x16_shuffle::<0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23>(a, b),
        i8x16_shuffle::<8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31>(a, b),
    ]
}
