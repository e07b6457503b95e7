//! Conversions. A few types are hubs, and a cast without a loop of its own travels through them.

use half::slice::HalfFloatSliceExt;
use tenrec_core::{Complex32, Complex64, DType, f16};

use super::chunk::{Chunk, Loop, each};

/// The type in which `dtype` is computed if it has no loop for an operation. It holds every value.
pub(crate) fn wider(dtype: DType) -> Option<DType> {
    use DType::*;
    match dtype {
        F16 | BF16 => Some(F32),
        F32 => Some(F64),
        I8 | U8 | I16 | U16 => Some(I32),
        I32 | U32 => Some(I64),
        C64 => Some(C128),
        _ => None,
    }
}

/// The type to pass through on the way between two that have no [`direct`] loop.
pub(crate) fn stopover(from: DType, to: DType) -> Option<DType> {
    use DType::*;
    let hub = |dtype| if matches!(dtype, F32 | I32) { None } else { wider(dtype) };
    let complex = (from == C128 || to == C128).then_some(F64);
    (from == Bool).then_some(I32).or(hub(from)).or(hub(to)).or(complex)
}

/// NaN and whatever does not fit become the lowest integer, as in TensorFlow on x86.
macro_rules! truncate {
    ($x:ident: $Float:ty => $Int:ty) => {
        if $x.abs() < -(<$Int>::MIN as $Float) {
            // SAFETY: the value is finite and in range.
            unsafe { $x.to_int_unchecked::<$Int>() }
        } else {
            <$Int>::MIN
        }
    };
}

macro_rules! from_float {
    ($to:expr, $T:ty) => {
        match $to {
            F32 => each!(|x: $T| x as f32),
            F64 => each!(|x: $T| x as f64),
            I32 => each!(tuned |x: $T| truncate!(x: $T => i32)),
            I64 => each!(|x: $T| truncate!(x: $T => i64)),
            U64 => each!(|x: $T| if x > 0.0 { x as u64 } else { truncate!(x: $T => i64) as u64 }),
            Bool => each!(|x: $T| x != 0.0),
            _ => return None,
        }
    };
}

macro_rules! from_integer {
    ($to:expr, $T:ty) => {
        match $to {
            F32 => each!(|x: $T| x as f32),
            F64 => each!(|x: $T| x as f64),
            I32 | U32 => each!(|x: $T| x as i32),
            I64 | U64 => each!(|x: $T| x as i64),
            Bool => each!(|x: $T| x != 0),
            _ => return None,
        }
    };
}

#[allow(clippy::unnecessary_cast)] // One arm of each macro casts a type to itself.
pub(crate) fn direct(from: DType, to: DType) -> Option<Loop> {
    use DType::*;
    Some(match (from, to) {
        #[cfg(target_arch = "x86_64")]
        (F16, F32) if f16c::is_available() => f16c::widen,
        #[cfg(target_arch = "x86_64")]
        (F32, F16) if f16c::is_available() => f16c::narrow,
        (F16, F32) => |chunk| {
            // SAFETY: this closure is only ever called as a `Loop`.
            unsafe { chunk.operand::<f16>(0).convert_to_f32_slice(result(chunk)) };
            Ok(())
        },
        (F32, F16) => |chunk| {
            // SAFETY: this closure is only ever called as a `Loop`.
            unsafe { result::<f16>(chunk).convert_from_f32_slice(chunk.operand(0)) };
            Ok(())
        },
        (BF16, F32) => each!(tuned |x: u16| u32::from(x) << 16),
        (F32, BF16) => each!(tuned |x: u32| {
            let rounded = x.wrapping_add(0x7fff + (x >> 16 & 1)) >> 16;
            (if f32::from_bits(x).is_nan() { x >> 16 | 0x40 } else { rounded }) as u16
        }),
        (F32, C64) => each!(|x: f32| Complex32::from(x)),
        (F32, F64) => each!(tuned |x: f32| f64::from(x)),
        (F64, F32) => each!(tuned |x: f64| x as f32),
        (I32, I64 | U64) => each!(tuned |x: i32| i64::from(x)),
        (U8, F32) => each!(tuned |x: u8| f32::from(x)),
        (Bool, F32) => each!(tuned |x: u8| f32::from(x.min(1))),
        (Bool, I32) => each!(|x: u8| i32::from(x.min(1))),
        (U8, I32) => each!(|x: u8| i32::from(x)),
        (I8, I32) => each!(|x: i8| i32::from(x)),
        (U16, I32) => each!(|x: u16| i32::from(x)),
        (I16, I32) => each!(|x: i16| i32::from(x)),
        (U32, I64) => each!(|x: u32| i64::from(x)),
        (I32, I8 | U8) => each!(tuned |x: i32| x as u8),
        (I32, I16 | U16) => each!(|x: i32| x as u16),
        (C64, C128) => each!(|z: Complex32| Complex64::new(z.re.into(), z.im.into())),
        (C128, C64) => each!(|z: Complex64| Complex32::new(z.re as f32, z.im as f32)),
        (C128, F64) => each!(|z: Complex64| z.re),
        (F64, C128) => each!(|x: f64| Complex64::from(x)),
        (F32, _) => from_float!(to, f32),
        (F64, _) => from_float!(to, f64),
        (I32, _) => from_integer!(to, i32),
        (I64, _) => from_integer!(to, i64),
        (U64, _) => from_integer!(to, u64),
        _ => return None,
    })
}

/// `half` converts eight elements to a call, which takes several times as long as these loops.
#[cfg(target_arch = "x86_64")]
mod f16c {
    use std::arch::x86_64::*;

    use super::super::chunk::{Chunk, Fault};
    use crate::simd::Isa;

    pub(super) fn is_available() -> bool {
        Isa::detect() != Isa::Baseline && is_x86_feature_detected!("f16c")
    }

    /// # Safety
    /// As for a [`Loop`](super::Loop) from `A` to `R`.
    #[inline(always)]
    unsafe fn by_eights<A: Copy + Default, R: Copy>(
        chunk: &Chunk,
        convert: impl Fn([A; 8]) -> [R; 8],
    ) {
        // SAFETY: no access goes past the chunk's length.
        unsafe {
            let ((groups, rest), result) =
                (chunk.operand::<A>(0).as_chunks(), chunk.result.cast::<[R; 8]>());
            for (at, &group) in groups.iter().enumerate() {
                result.add(at).write(convert(group));
            }
            if !rest.is_empty() {
                let last =
                    convert(std::array::from_fn(|at| rest.get(at).copied().unwrap_or_default()));
                result.add(groups.len()).cast::<R>().copy_from(last.as_ptr(), rest.len());
            }
        }
    }

    #[target_feature(enable = "avx,f16c")]
    pub(super) unsafe fn widen(chunk: &Chunk) -> Result<(), Fault> {
        // SAFETY: this function is only ever called as a `Loop`.
        unsafe {
            by_eights::<u16, f32>(chunk, |x| bytemuck::cast(_mm256_cvtph_ps(bytemuck::cast(x))))
        };
        Ok(())
    }

    #[target_feature(enable = "avx,f16c")]
    pub(super) unsafe fn narrow(chunk: &Chunk) -> Result<(), Fault> {
        let round = |x| _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(bytemuck::cast(x));
        // SAFETY: this function is only ever called as a `Loop`.
        unsafe { by_eights::<f32, u16>(chunk, |x| bytemuck::cast(round(x))) };
        Ok(())
    }
}

/// The chunk's result, set to zeros, since it may be uninitialised.
///
/// # Safety
/// The result has elements of type `T`, and overlaps no operand.
unsafe fn result<'a, T: bytemuck::Pod>(chunk: &Chunk) -> &'a mut [T] {
    // SAFETY: as the caller promises.
    unsafe {
        chunk.result.cast::<T>().write_bytes(0, chunk.len);
        std::slice::from_raw_parts_mut(chunk.result.cast(), chunk.len)
    }
}
