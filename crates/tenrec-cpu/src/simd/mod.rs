//! One vector interface over every instruction set, and the run-time choice between them.
//!
//! A kernel is a function generic over `V: Simd`, entered through [`with_simd!`]. It and whatever
//! it calls, closures included, must be `#[inline(always)]`: only inlined code is compiled for the
//! chosen instruction set.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Sub};
use std::sync::OnceLock;

/// Implements the operators of a vector type from one function each.
macro_rules! operators {
    ($vector:ident: $($trait:ident $method:ident $function:expr),+) => {
        $(impl std::ops::$trait for $vector {
            type Output = $vector;
            #[inline(always)]
            fn $method(self, other: $vector) -> $vector {
                // SAFETY: `with_simd!` names a vector type only where its instructions exist.
                #[allow(unused_unsafe)]
                $vector(unsafe { $function(self.0, other.0) })
            }
        })+
        impl std::ops::Neg for $vector {
            type Output = $vector;
            #[inline(always)]
            fn neg(self) -> $vector {
                self ^ $vector::splat(-0.0)
            }
        }
    };
}

/// Defines inlined methods whose bodies are intrinsics.
macro_rules! intrinsics {
    ($($($keyword:ident)+ ($($parameters:tt)*) $(-> $result:ty)? $body:block)+) => {$(
        #[inline(always)]
        #[allow(unused_unsafe)]
        $($keyword)+ ($($parameters)*) $(-> $result)? {
            // SAFETY: `with_simd!` names a vector type only where its instructions exist, and
            // the callers of unsafe methods vouch for their pointers.
            unsafe { $body }
        }
    )+};
}

/// `each!(vectors, lanes => expression)` maps an array in place, with no closure to be inlined.
#[cfg(target_arch = "x86_64")]
macro_rules! each {
    ($vectors:ident, $lanes:ident => $result:expr) => {{
        let mut vectors = $vectors;
        for vector in &mut vectors {
            let $lanes = *vector;
            *vector = $result;
        }
        vectors
    }};
}

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg_attr(target_arch = "x86_64", path = "sse2.rs")]
#[cfg_attr(target_arch = "aarch64", path = "neon.rs")]
#[cfg_attr(all(target_arch = "wasm32", target_feature = "simd128"), path = "wasm.rs")]
#[cfg_attr(
    not(any(target_arch = "x86_64", target_arch = "aarch64", target_feature = "simd128")),
    path = "portable.rs"
)]
mod baseline;
#[cfg(test)]
mod portable;
#[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
pub(crate) mod relaxed;
#[cfg(test)]
mod tests;

/// The vector types, for [`with_simd!`] alone: using one anywhere else may be an illegal
/// instruction.
pub(crate) mod sets {
    pub(crate) use super::baseline::Vector as Baseline;
    #[cfg(test)]
    pub(crate) use super::portable::Vector as Emulated;
    #[cfg(target_arch = "x86_64")]
    pub(crate) use super::{
        avx2::{Vector as Avx2, enter as enter_avx2},
        avx512::{Vector as Avx512, enter as enter_avx512},
    };

    /// Keeps each instruction set's code out of the dispatching function.
    #[inline(never)]
    pub(crate) fn enter_baseline<R>(body: impl FnOnce() -> R) -> R {
        body()
    }
}

/// The most lanes that any vector has.
pub(crate) const MAX_LANES: usize = 16;

/// A register of float32 lanes. The `int_` methods and the bit operators see the same bits as
/// int32.
pub(crate) trait Simd:
    Copy
    + 'static
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
    + BitAnd<Output = Self>
    + BitOr<Output = Self>
    + BitXor<Output = Self>
{
    const LANES: usize;
    const REGISTERS: usize;
    /// Whether [`mul_add`](Self::mul_add) rounds only once.
    const FUSED: bool;
    /// Whether reading or writing the first lanes costs no more than a whole vector.
    const HAS_MASKS: bool = false;
    /// One truth value per lane.
    type Mask: Copy;

    fn splat(value: f32) -> Self;
    /// # Safety
    /// `LANES` floats must be readable. They need no alignment.
    unsafe fn read(from: *const f32) -> Self;
    /// # Safety
    /// `LANES` floats must be writable. They need no alignment.
    unsafe fn write(self, to: *mut f32);

    /// `self * factor + addend`
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    fn sqrt(self) -> Self;
    /// The maximum. A NaN in `self` stays; one in `low` gives either operand.
    fn at_least(self, low: Self) -> Self;
    /// The minimum. A NaN in `self` stays; one in `high` gives either operand.
    fn at_most(self, high: Self) -> Self;
    /// Halves go to the even neighbour.
    fn round(self) -> Self;
    fn floor(self) -> Self;

    /// Like `eq`, false if either lane is NaN.
    fn lt(self, other: Self) -> Self::Mask;
    fn eq(self, other: Self) -> Self::Mask;
    /// True if either lane is NaN.
    fn ne(self, other: Self) -> Self::Mask;
    fn select(mask: Self::Mask, then: Self, otherwise: Self) -> Self;
    fn either(a: Self::Mask, b: Self::Mask) -> Self::Mask;
    /// Whether any lane is true.
    fn any(mask: Self::Mask) -> bool;

    fn int_to_float(self) -> Self;
    fn int_sub(self, other: Self) -> Self;
    fn int_shift_left(self, bits: u32) -> Self;
    /// Shifts the sign in.
    fn int_shift_right(self, bits: u32) -> Self;

    /// The sum of the lanes.
    fn sum(self) -> f32;

    /// The sum of the lanes of each vector, in any order.
    #[inline(always)]
    fn sums([a, b, c, d]: [Self; 4]) -> [f32; 4] {
        [a.sum(), b.sum(), c.sum(), d.sum()]
    }

    /// The same vector, but computed by this point of the program. Left alone, the compiler may
    /// start the loads of a whole unrolled loop first, and spill its registers for them.
    #[inline(always)]
    fn settled(self) -> Self {
        self
    }

    /// Replaces each int32 lane by that entry of a table, whose length is a power of two. A lane
    /// beyond the table gives unspecified bits.
    #[inline(always)]
    fn look_up<const N: usize>(table: &[f32], mut indices: [Self; N]) -> [Self; N] {
        let last = table.len().checked_sub(1).expect("a table has entries");
        for index in &mut indices {
            *index = match *table {
                [a, b] => {
                    let (a, b) = (Self::splat(a), Self::splat(b));
                    a ^ ((a ^ b) & Self::zero().int_sub(*index))
                }
                _ => {
                    let mut lanes = index.to_array();
                    for lane in &mut lanes[..Self::LANES] {
                        *lane = table[lane.to_bits() as usize & last];
                    }
                    Self::load(&lanes)
                }
            };
        }
        indices
    }

    /// Writes the transpose of a square of `LANES` rows. Strides count floats.
    ///
    /// # Safety
    /// Both squares must be valid, and must not overlap.
    #[inline(always)]
    unsafe fn transpose(from: *const f32, from_stride: usize, to: *mut f32, to_stride: usize) {
        for row in 0..Self::LANES {
            for column in 0..Self::LANES {
                // SAFETY: both positions lie in their squares.
                unsafe { *to.add(row * to_stride + column) = *from.add(column * from_stride + row) }
            }
        }
    }

    /// Reads the first `count` lanes, and sets the others to zero.
    ///
    /// # Safety
    /// `count <= LANES` floats must be readable.
    #[inline(always)]
    unsafe fn read_first(from: *const f32, count: usize) -> Self {
        let mut lanes = [0.0; MAX_LANES];
        for (index, lane) in lanes.iter_mut().enumerate().take(Self::LANES) {
            // SAFETY: the lane is among the first `count`.
            *lane = if index < count { unsafe { *from.add(index) } } else { 0.0 };
        }
        Self::load(&lanes)
    }

    /// # Safety
    /// `count <= LANES` floats must be writable.
    #[inline(always)]
    unsafe fn write_first(self, to: *mut f32, count: usize) {
        for (index, &lane) in self.to_array().iter().enumerate().take(Self::LANES) {
            if index < count {
                // SAFETY: the lane is among the first `count`.
                unsafe { *to.add(index) = lane }
            }
        }
    }

    /// Reads bytes into int32 lanes.
    ///
    /// # Safety
    /// `LANES` of them must be readable.
    #[inline(always)]
    unsafe fn read_bytes(from: *const u8) -> Self {
        let mut lanes = [0.0; MAX_LANES];
        for (index, lane) in lanes.iter_mut().enumerate().take(Self::LANES) {
            // SAFETY: as the caller promises.
            *lane = f32::from_bits(unsafe { *from.add(index) }.into());
        }
        Self::load(&lanes)
    }

    /// Writes int32 lanes that are from 0 to 255, as bytes.
    ///
    /// # Safety
    /// `LANES` bytes must be writable.
    #[inline(always)]
    unsafe fn write_bytes(self, to: *mut u8) {
        for (index, lane) in self.to_array().iter().enumerate().take(Self::LANES) {
            // SAFETY: as the caller promises.
            unsafe { *to.add(index) = lane.to_bits() as u8 }
        }
    }

    /// # Safety
    /// As for [`write_four_as_bytes`](Self::write_four_as_bytes).
    #[inline(always)]
    unsafe fn write_two_as_bytes([a, b]: [Self; 2], to: *mut u8) {
        // SAFETY: as the caller promises.
        unsafe {
            a.write_bytes(to);
            b.write_bytes(to.add(Self::LANES));
        }
    }

    /// Writes vectors whose int32 lanes are from 0 to 255, as bytes.
    ///
    /// # Safety
    /// That many must be writable.
    #[inline(always)]
    unsafe fn write_four_as_bytes(vectors: [Self; 4], to: *mut u8) {
        for (index, vector) in vectors.into_iter().enumerate() {
            // SAFETY: as the caller promises.
            unsafe { vector.write_bytes(to.add(index * Self::LANES)) }
        }
    }

    /// Reads bfloat16 numbers.
    ///
    /// # Safety
    /// `LANES` of them must be readable. They need no alignment.
    #[inline(always)]
    unsafe fn read_halves(from: *const u16) -> Self {
        let mut lanes = [0.0; MAX_LANES];
        for (index, lane) in lanes.iter_mut().enumerate().take(Self::LANES) {
            // SAFETY: as the caller promises.
            *lane = f32::from_bits(u32::from(unsafe { from.add(index).read_unaligned() }) << 16);
        }
        Self::load(&lanes)
    }

    /// Writes the upper half of each lane, which is its bfloat16 rounded toward zero.
    ///
    /// # Safety
    /// `LANES` halves must be writable. They need no alignment.
    #[inline(always)]
    unsafe fn write_halves(self, to: *mut u16) {
        for (index, lane) in self.to_array().iter().enumerate().take(Self::LANES) {
            // SAFETY: as the caller promises.
            unsafe { to.add(index).write_unaligned((lane.to_bits() >> 16) as u16) }
        }
    }

    #[inline(always)]
    fn zero() -> Self {
        Self::splat(0.0)
    }

    #[inline(always)]
    fn splat_bits(bits: u32) -> Self {
        Self::splat(f32::from_bits(bits))
    }

    /// The first `LANES` floats of a slice that has at least as many.
    #[inline(always)]
    fn load(from: &[f32]) -> Self {
        // SAFETY: slicing checks the length.
        unsafe { Self::read(from[..Self::LANES].as_ptr()) }
    }

    #[inline(always)]
    fn store(self, to: &mut [f32]) {
        // SAFETY: slicing checks the length.
        unsafe { self.write(to[..Self::LANES].as_mut_ptr()) }
    }

    /// As many lanes as the slice has. The others are zero.
    #[inline(always)]
    fn load_partial(from: &[f32]) -> Self {
        // SAFETY: no more than the slice is read.
        unsafe { Self::read_first(from.as_ptr(), from.len().min(Self::LANES)) }
    }

    /// The lanes, followed by zeros.
    #[inline(always)]
    fn to_array(self) -> [f32; MAX_LANES] {
        let mut lanes = [0.0; MAX_LANES];
        self.store(&mut lanes);
        lanes
    }

    #[inline(always)]
    fn abs(self) -> Self {
        self & Self::splat_bits(0x7fff_ffff)
    }

    #[inline(always)]
    fn is_nan(self) -> Self::Mask {
        self.ne(self)
    }

    /// The largest lane. Unspecified if one is NaN.
    #[inline(always)]
    fn largest(self) -> f32 {
        let (mut lanes, mut count) = (self.to_array(), Self::LANES);
        while count > 1 {
            count /= 2;
            for lane in 0..count {
                let (a, b) = (lanes[lane], lanes[lane + count]);
                lanes[lane] = if a > b { a } else { b };
            }
        }
        lanes[0]
    }
}

/// An instruction set that this machine can run. Get one from [`Isa::detect`] or
/// [`Isa::available`], never by naming it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Isa {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    /// With FMA.
    #[cfg(target_arch = "x86_64")]
    Avx2,
    /// What the target always has: SSE2, NEON, WebAssembly SIMD or plain arrays.
    Baseline,
    /// Plain arrays in the shape of AVX-512, so that its tile sizes are tested everywhere.
    #[cfg(test)]
    Emulated,
}

impl Isa {
    /// Best first.
    pub(crate) fn available() -> Vec<Isa> {
        let sets = [
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx512, avx512::is_available()),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx2, avx2::is_available()),
            (Isa::Baseline, true),
            #[cfg(test)]
            (Isa::Emulated, true),
        ];
        sets.into_iter().filter_map(|(isa, available)| available.then_some(isa)).collect()
    }

    /// The set that `TENREC_ISA` names if it is available, and otherwise the best one.
    pub(crate) fn detect() -> Isa {
        static CHOSEN: OnceLock<Isa> = OnceLock::new();
        *CHOSEN.get_or_init(|| {
            let (sets, wanted) =
                (Isa::available(), std::env::var("TENREC_ISA").unwrap_or_default());
            *sets.iter().find(|isa| isa.name().eq_ignore_ascii_case(&wanted)).unwrap_or(&sets[0])
        })
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => "avx512",
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => "avx2",
            Isa::Baseline => "baseline",
            #[cfg(test)]
            Isa::Emulated => "emulated",
        }
    }

    /// [`Simd::LANES`] and [`Simd::REGISTERS`].
    #[inline]
    fn shape(self) -> (usize, usize) {
        match self {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => (sets::Avx512::LANES, sets::Avx512::REGISTERS),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => (sets::Avx2::LANES, sets::Avx2::REGISTERS),
            #[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
            Isa::Baseline => (sets::Baseline::LANES, baseline::registers()),
            #[cfg(not(all(target_arch = "wasm32", target_feature = "simd128")))]
            Isa::Baseline => (sets::Baseline::LANES, sets::Baseline::REGISTERS),
            #[cfg(test)]
            Isa::Emulated => (sets::Emulated::LANES, sets::Emulated::REGISTERS),
        }
    }

    #[inline]
    pub(crate) fn lanes(self) -> usize {
        self.shape().0
    }

    #[inline]
    pub(crate) fn registers(self) -> usize {
        self.shape().1
    }
}

/// Whether [`prefetch`] does anything.
pub(crate) const HAS_PREFETCH: bool = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));

/// Asks for the line at `address` in the second-level cache. Any address will do.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly));
    }
    _ = address;
}

/// `with_simd!(isa, V => kernel::<V>(arguments))` evaluates the expression with `V` naming the
/// vector type of `isa`, compiled for that instruction set.
macro_rules! with_simd {
    ($isa:expr, $vector:ident => $body:expr) => {
        match $isa {
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx512 => {
                $crate::simd::with_simd!(@Avx512, enter_avx512, $vector, $body)
            }
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx2 => {
                $crate::simd::with_simd!(@Avx2, enter_avx2, $vector, $body)
            }
            $crate::simd::Isa::Baseline => {
                $crate::simd::with_simd!(@Baseline, enter_baseline, $vector, $body)
            }
            #[cfg(test)]
            $crate::simd::Isa::Emulated => {
                $crate::simd::with_simd!(@Emulated, enter_baseline, $vector, $body)
            }
        }
    };
    (@$set:ident, $enter:ident, $vector:ident, $body:expr) => {{
        type $vector = $crate::simd::sets::$set;
        $crate::simd::sets::$enter(
            #[inline(always)]
            || $body,
        )
    }};
}
pub(crate) use with_simd;
