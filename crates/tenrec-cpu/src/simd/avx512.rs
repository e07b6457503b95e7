//! Sixteen lanes: AVX-512 with the F, DQ, BW and VL extensions.

use std::arch::asm;
use std::arch::x86_64::*;

use super::{Simd, avx2};

pub(super) fn is_available() -> bool {
    avx2::is_available()
        && is_x86_feature_detected!("avx512f")
        && is_x86_feature_detected!("avx512dq")
        && is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("avx512vl")
}

#[inline(always)]
pub(crate) fn enter<R>(body: impl FnOnce() -> R) -> R {
    #[target_feature(enable = "avx2,fma,avx512f,avx512dq,avx512bw,avx512vl")]
    fn compiled<R>(body: impl FnOnce() -> R) -> R {
        body()
    }
    // SAFETY: `Isa::Avx512` is handed out only where the set is available.
    unsafe { compiled(body) }
}

#[inline]
#[target_feature(enable = "avx2,fma,avx512f,avx512dq,avx512bw,avx512vl")]
fn settle(mut lanes: __m512) -> __m512 {
    // SAFETY: it is only a comment.
    unsafe { asm!("/* {} */", inout(zmm_reg) lanes, options(nomem, nostack, preserves_flags)) };
    lanes
}

/// For a permutation of 16-bit lanes.
const fn half_indices(first: u16, repeats: u16, shift: u32) -> [u16; 32] {
    let (mut indices, mut lane) = ([0; 32], 0);
    while lane < 32 {
        indices[lane as usize] = first + ((lane / repeats) << shift);
        lane += 1;
    }
    indices
}

#[derive(Clone, Copy)]
pub(crate) struct Vector(__m512);

operators!(Vector: Add add _mm512_add_ps, Sub sub _mm512_sub_ps, Mul mul _mm512_mul_ps,
    Div div _mm512_div_ps, BitAnd bitand _mm512_and_ps, BitOr bitor _mm512_or_ps,
    BitXor bitxor _mm512_xor_ps);

impl Vector {
    intrinsics! {
        fn ints(self) -> __m512i { _mm512_castps_si512(self.0) }
        fn of_ints(ints: __m512i) -> Self { Self(_mm512_castsi512_ps(ints)) }
        fn first(count: usize) -> __mmask16 { ((1u32 << count) - 1) as u16 }
        fn by_bit(self, bit: i32, clear: Self, set: Self) -> Self {
            Self::select(_mm512_test_epi32_mask(self.ints(), _mm512_set1_epi32(bit)), set, clear)
        }
        fn among_32(self, table: &[f32]) -> Self {
            let (low, high) = (Self::load(table), Self::load(&table[16..]));
            Self(_mm512_permutex2var_ps(low.0, self.ints(), high.0))
        }
        fn among_64(self, table: &[f32]) -> Self {
            self.by_bit(32, self.among_32(table), self.among_32(&table[32..]))
        }
        fn among_128(self, table: &[f32]) -> Self {
            self.by_bit(64, self.among_64(table), self.among_64(&table[64..]))
        }
        fn among_256(self, table: &[f32]) -> Self {
            self.by_bit(128, self.among_128(table), self.among_128(&table[128..]))
        }
    }
}

impl Simd for Vector {
    const LANES: usize = 16;
    const REGISTERS: usize = 32;
    const FUSED: bool = true;
    const HAS_MASKS: bool = true;
    type Mask = __mmask16;

    /// Gathers are slow, so small tables are permuted instead.
    #[inline(always)]
    fn look_up<const N: usize>(table: &[f32], indices: [Self; N]) -> [Self; N] {
        // SAFETY: the instructions exist, and a gather's indices are masked to fit the table.
        unsafe {
            match table.len() {
                0..=16 => {
                    let table = Self::load_partial(table).0;
                    each!(indices, at => Self(_mm512_permutexvar_ps(at.ints(), table)))
                }
                32 => each!(indices, at => at.among_32(table)),
                64 => each!(indices, at => at.among_64(table)),
                128 => each!(indices, at => at.among_128(table)),
                256 => each!(indices, at => at.among_256(table)),
                len => {
                    let last = Self::splat_bits((len - 1).min(i32::MAX as usize) as u32);
                    let table = table.as_ptr();
                    each!(indices, at => Self(_mm512_i32gather_ps::<4>((at & last).ints(), table)))
                }
            }
        }
    }

    intrinsics! {
        fn splat(value: f32) -> Self { Self(_mm512_set1_ps(value)) }
        unsafe fn read(from: *const f32) -> Self { Self(_mm512_loadu_ps(from)) }
        unsafe fn write(self, to: *mut f32) { _mm512_storeu_ps(to, self.0) }
        unsafe fn read_first(from: *const f32, count: usize) -> Self {
            Self(_mm512_maskz_loadu_ps(Self::first(count), from))
        }
        unsafe fn write_first(self, to: *mut f32, count: usize) {
            _mm512_mask_storeu_ps(to, Self::first(count), self.0)
        }
        unsafe fn read_bytes(from: *const u8) -> Self {
            Self::of_ints(_mm512_cvtepu8_epi32(_mm_loadu_si128(from.cast())))
        }
        unsafe fn write_bytes(self, to: *mut u8) {
            _mm_storeu_si128(to.cast(), _mm512_cvtepi32_epi8(self.ints()))
        }
        unsafe fn write_four_as_bytes(vectors: [Self; 4], to: *mut u8) {
            let [a, b, c, d] = vectors;
            let ab = _mm512_packs_epi32(a.ints(), b.ints());
            let bytes = _mm512_packus_epi16(ab, _mm512_packs_epi32(c.ints(), d.ints()));
            let order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
            _mm512_storeu_si512(to.cast(), _mm512_permutexvar_epi32(order, bytes))
        }
        unsafe fn read_halves(from: *const u16) -> Self {
            let halves = _mm512_castsi256_si512(_mm256_loadu_si256(from.cast()));
            let sources = _mm512_loadu_si512(const { half_indices(0, 2, 0) }.as_ptr().cast());
            Self::of_ints(_mm512_maskz_permutexvar_epi16(0xaaaa_aaaa, sources, halves))
        }
        unsafe fn write_halves(self, to: *mut u16) {
            let sources = _mm512_loadu_si512(const { half_indices(1, 1, 1) }.as_ptr().cast());
            let upper = _mm512_permutexvar_epi16(sources, self.ints());
            _mm256_storeu_si256(to.cast(), _mm512_castsi512_si256(upper))
        }
        fn mul_add(self, factor: Self, addend: Self) -> Self {
            Self(_mm512_fmadd_ps(self.0, factor.0, addend.0))
        }
        fn sqrt(self) -> Self { Self(_mm512_sqrt_ps(self.0)) }
        fn at_least(self, low: Self) -> Self { Self(_mm512_max_ps(low.0, self.0)) }
        fn at_most(self, high: Self) -> Self { Self(_mm512_min_ps(high.0, self.0)) }
        fn round(self) -> Self {
            Self(_mm512_roundscale_ps::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(self.0))
        }
        fn floor(self) -> Self {
            Self(_mm512_roundscale_ps::<{ _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC }>(self.0))
        }
        fn lt(self, other: Self) -> u16 { _mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, other.0) }
        fn eq(self, other: Self) -> u16 { _mm512_cmp_ps_mask::<_CMP_EQ_OQ>(self.0, other.0) }
        fn ne(self, other: Self) -> u16 { _mm512_cmp_ps_mask::<_CMP_NEQ_UQ>(self.0, other.0) }
        fn select(mask: u16, then: Self, otherwise: Self) -> Self {
            Self(_mm512_mask_blend_ps(mask, otherwise.0, then.0))
        }
        fn either(a: u16, b: u16) -> u16 { a | b }
        fn any(mask: u16) -> bool { mask != 0 }
        fn int_to_float(self) -> Self { Self(_mm512_cvtepi32_ps(self.ints())) }
        fn int_sub(self, other: Self) -> Self {
            Self::of_ints(_mm512_sub_epi32(self.ints(), other.ints()))
        }
        fn int_shift_left(self, bits: u32) -> Self {
            Self::of_ints(_mm512_sll_epi32(self.ints(), _mm_cvtsi32_si128(bits as i32)))
        }
        fn int_shift_right(self, bits: u32) -> Self {
            Self::of_ints(_mm512_sra_epi32(self.ints(), _mm_cvtsi32_si128(bits as i32)))
        }
        fn settled(self) -> Self { Self(settle(self.0)) }
        fn sum(self) -> f32 { _mm512_reduce_add_ps(self.0) }
        fn sums(vectors: [Self; 4]) -> [f32; 4] {
            let [Self(a), Self(b), Self(c), Self(d)] = vectors;
            let ab = _mm512_add_ps(_mm512_unpacklo_ps(a, b), _mm512_unpackhi_ps(a, b));
            let cd = _mm512_add_ps(_mm512_unpacklo_ps(c, d), _mm512_unpackhi_ps(c, d));
            let (low, high) = (_mm512_shuffle_ps::<0x44>(ab, cd), _mm512_shuffle_ps::<0xee>(ab, cd));
            let all = _mm512_add_ps(low, high);
            let two = _mm256_add_ps(_mm512_castps512_ps256(all), _mm512_extractf32x8_ps::<1>(all));
            bytemuck::cast(_mm_add_ps(_mm256_castps256_ps128(two), _mm256_extractf128_ps::<1>(two)))
        }
        fn largest(self) -> f32 { _mm512_reduce_max_ps(self.0) }
        unsafe fn transpose(from: *const f32, from_stride: usize, to: *mut f32, to_stride: usize) {
            for (row, column) in [(0, 0), (0, 8), (8, 0), (8, 8)] {
                let from = from.add(row * from_stride + column);
                let to = to.add(column * to_stride + row);
                avx2::Vector::transpose(from, from_stride, to, to_stride);
            }
        }
    }
}
