//! Eight lanes: AVX2 with FMA.

use std::arch::asm;
use std::arch::x86_64::*;

use super::Simd;

pub(super) fn is_available() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")
}

#[inline(always)]
pub(crate) fn enter<R>(body: impl FnOnce() -> R) -> R {
    #[target_feature(enable = "avx2,fma")]
    fn compiled<R>(body: impl FnOnce() -> R) -> R {
        body()
    }
    // SAFETY: `Isa::Avx2` is handed out only where the set is available.
    unsafe { compiled(body) }
}

#[inline]
#[target_feature(enable = "avx2,fma")]
fn settle(mut lanes: __m256) -> __m256 {
    // SAFETY: it is only a comment.
    unsafe { asm!("/* {} */", inout(ymm_reg) lanes, options(nomem, nostack, preserves_flags)) };
    lanes
}

#[derive(Clone, Copy)]
pub(crate) struct Vector(__m256);

operators!(Vector: Add add _mm256_add_ps, Sub sub _mm256_sub_ps, Mul mul _mm256_mul_ps,
    Div div _mm256_div_ps, BitAnd bitand _mm256_and_ps, BitOr bitor _mm256_or_ps,
    BitXor bitxor _mm256_xor_ps);

impl Vector {
    intrinsics! {
        fn ints(self) -> __m256i { _mm256_castps_si256(self.0) }
        fn of_ints(ints: __m256i) -> Self { Self(_mm256_castsi256_ps(ints)) }
        fn first(count: usize) -> __m256i {
            let lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
            _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), lanes)
        }
        fn by_bit(self, bit: u32, clear: Self, set: Self) -> Self {
            Self::select(self.int_shift_left(bit.leading_zeros()).0, set, clear)
        }
        fn among_8(self, table: &[f32]) -> Self {
            Self(_mm256_permutevar8x32_ps(Self::load(table).0, self.ints()))
        }
        fn among_16(self, table: &[f32]) -> Self {
            self.by_bit(8, self.among_8(table), self.among_8(&table[8..]))
        }
        fn among_32(self, table: &[f32]) -> Self {
            self.by_bit(16, self.among_16(table), self.among_16(&table[16..]))
        }
        fn among_64(self, table: &[f32]) -> Self {
            self.by_bit(32, self.among_32(table), self.among_32(&table[32..]))
        }
    }
}

impl Simd for Vector {
    const LANES: usize = 8;
    const REGISTERS: usize = 16;
    const FUSED: bool = true;
    type Mask = __m256;

    /// Gathers are slow, so small tables are permuted instead.
    #[inline(always)]
    fn look_up<const N: usize>(table: &[f32], indices: [Self; N]) -> [Self; N] {
        // SAFETY: the instructions exist, and a gather's indices are masked to fit the table.
        unsafe {
            match table.len() {
                0..=8 => {
                    let table = Self::load_partial(table).0;
                    each!(indices, at => Self(_mm256_permutevar8x32_ps(table, at.ints())))
                }
                16 => each!(indices, at => at.among_16(table)),
                32 => each!(indices, at => at.among_32(table)),
                64 => each!(indices, at => at.among_64(table)),
                len => {
                    let last = Self::splat_bits((len - 1).min(i32::MAX as usize) as u32);
                    let table = table.as_ptr();
                    each!(indices, at => Self(_mm256_i32gather_ps::<4>(table, (at & last).ints())))
                }
            }
        }
    }

    intrinsics! {
        fn splat(value: f32) -> Self { Self(_mm256_set1_ps(value)) }
        unsafe fn read(from: *const f32) -> Self { Self(_mm256_loadu_ps(from)) }
        unsafe fn write(self, to: *mut f32) { _mm256_storeu_ps(to, self.0) }
        unsafe fn read_first(from: *const f32, count: usize) -> Self {
            Self(_mm256_maskload_ps(from, Self::first(count)))
        }
        // A masked store takes dozens of micro-operations on AMD processors.
        unsafe fn write_first(self, to: *mut f32, count: usize) {
            if count == 8 {
                return self.write(to);
            }
            let (mut to, mut rest) = (to, _mm256_castps256_ps128(self.0));
            if count & 4 != 0 {
                _mm_storeu_ps(to, rest);
                (to, rest) = (to.add(4), _mm256_extractf128_ps::<1>(self.0));
            }
            if count & 2 != 0 {
                to.cast::<f64>().write_unaligned(_mm_cvtsd_f64(_mm_castps_pd(rest)));
                (to, rest) = (to.add(2), _mm_movehl_ps(rest, rest));
            }
            if count & 1 != 0 {
                _mm_store_ss(to, rest);
            }
        }
        unsafe fn read_bytes(from: *const u8) -> Self {
            Self::of_ints(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)))
        }
        unsafe fn write_bytes(self, to: *mut u8) {
            let fours = _mm256_shuffle_epi8(self.ints(), _mm256_set1_epi32(0x0c08_0400));
            let (low, high) = (_mm256_castsi256_si128(fours), _mm256_extracti128_si256::<1>(fours));
            _mm_storeu_si64(to, _mm_unpacklo_epi32(low, high))
        }
        unsafe fn read_halves(from: *const u16) -> Self {
            Self::of_ints(_mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast()))).int_shift_left(16)
        }
        unsafe fn write_halves(self, to: *mut u16) {
            let upper = self.int_shift_right(16).ints();
            let (low, high) = (_mm256_castsi256_si128(upper), _mm256_extracti128_si256::<1>(upper));
            _mm_storeu_si128(to.cast(), _mm_packs_epi32(low, high))
        }
        fn mul_add(self, factor: Self, addend: Self) -> Self {
            Self(_mm256_fmadd_ps(self.0, factor.0, addend.0))
        }
        fn sqrt(self) -> Self { Self(_mm256_sqrt_ps(self.0)) }
        fn at_least(self, low: Self) -> Self { Self(_mm256_max_ps(low.0, self.0)) }
        fn at_most(self, high: Self) -> Self { Self(_mm256_min_ps(high.0, self.0)) }
        fn round(self) -> Self {
            Self(_mm256_round_ps::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(self.0))
        }
        fn floor(self) -> Self { Self(_mm256_floor_ps(self.0)) }
        fn lt(self, other: Self) -> __m256 { _mm256_cmp_ps::<_CMP_LT_OQ>(self.0, other.0) }
        fn eq(self, other: Self) -> __m256 { _mm256_cmp_ps::<_CMP_EQ_OQ>(self.0, other.0) }
        fn ne(self, other: Self) -> __m256 { _mm256_cmp_ps::<_CMP_NEQ_UQ>(self.0, other.0) }
        fn select(mask: __m256, then: Self, otherwise: Self) -> Self {
            Self(_mm256_blendv_ps(otherwise.0, then.0, mask))
        }
        fn either(a: __m256, b: __m256) -> __m256 { _mm256_or_ps(a, b) }
        fn any(mask: __m256) -> bool { _mm256_movemask_ps(mask) != 0 }
        fn int_to_float(self) -> Self { Self(_mm256_cvtepi32_ps(self.ints())) }
        fn int_sub(self, other: Self) -> Self {
            Self::of_ints(_mm256_sub_epi32(self.ints(), other.ints()))
        }
        fn int_shift_left(self, bits: u32) -> Self {
            Self::of_ints(_mm256_sll_epi32(self.ints(), _mm_cvtsi32_si128(bits as i32)))
        }
        fn int_shift_right(self, bits: u32) -> Self {
            Self::of_ints(_mm256_sra_epi32(self.ints(), _mm_cvtsi32_si128(bits as i32)))
        }
        fn settled(self) -> Self { Self(settle(self.0)) }
        fn sums(vectors: [Self; 4]) -> [f32; 4] {
            let [Self(a), Self(b), Self(c), Self(d)] = vectors;
            let two = _mm256_hadd_ps(_mm256_hadd_ps(a, b), _mm256_hadd_ps(c, d));
            bytemuck::cast(_mm_add_ps(_mm256_castps256_ps128(two), _mm256_extractf128_ps::<1>(two)))
        }
        fn sum(self) -> f32 {
            let four =
                _mm_add_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }
        unsafe fn transpose(from: *const f32, from_stride: usize, to: *mut f32, to_stride: usize) {
            for column in [0, 4] {
                // Rows `i` and `i + 4` share a register, so no shuffle crosses its halves.
                let mut rows = [_mm256_setzero_ps(); 4];
                for (index, row) in rows.iter_mut().enumerate() {
                    let low = from.add(index * from_stride + column);
                    *row = _mm256_loadu2_m128(low.add(4 * from_stride), low);
                }
                let [a, b, c, d] = rows;
                let (ab_low, ab_high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
                let (cd_low, cd_high) = (_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
                let columns = [
                    _mm256_shuffle_ps::<0x44>(ab_low, cd_low),
                    _mm256_shuffle_ps::<0xee>(ab_low, cd_low),
                    _mm256_shuffle_ps::<0x44>(ab_high, cd_high),
                    _mm256_shuffle_ps::<0xee>(ab_high, cd_high),
                ];
                for (index, &lanes) in columns.iter().enumerate() {
                    _mm256_storeu_ps(to.add((column + index) * to_stride), lanes);
                }
            }
        }
    }
}
