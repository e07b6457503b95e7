//! Vectors as plain arrays, for targets without SIMD. Tests give them the shape of AVX-512.

use super::Simd;

const LANES: usize = if cfg!(test) { 16 } else { 4 };

#[derive(Clone, Copy)]
pub(crate) struct Vector([f32; LANES]);

/// Tests keep it out of line, since they want a quick build and no speed from it.
#[cfg_attr(test, inline(never))]
#[cfg_attr(not(test), inline(always))]
fn zip<A: Copy, T>(a: [A; LANES], b: [A; LANES], each: impl Fn(A, A) -> T) -> [T; LANES] {
    std::array::from_fn(|lane| each(a[lane], b[lane]))
}

macro_rules! floats {
    ($operator:tt) => {{
        fn apply(a: [f32; LANES], b: [f32; LANES]) -> [f32; LANES] {
            zip(a, b, |a, b| a $operator b)
        }
        apply
    }};
}

macro_rules! bits {
    (|$a:ident, $b:ident| $result:expr) => {
        |a, b| {
            zip(a, b, |a: f32, b: f32| {
                let ($a, $b) = (a.to_bits(), b.to_bits());
                f32::from_bits($result)
            })
        }
    };
}

operators!(Vector: Add add floats!(+), Sub sub floats!(-), Mul mul floats!(*), Div div floats!(/),
    BitAnd bitand bits!(|a, b| a & b), BitOr bitor bits!(|a, b| a | b),
    BitXor bitxor bits!(|a, b| a ^ b));

impl Vector {
    #[inline(always)]
    fn map(self, each: impl Fn(f32) -> f32) -> Self {
        Self(zip(self.0, self.0, |x, _| each(x)))
    }
}

impl Simd for Vector {
    const LANES: usize = LANES;
    const REGISTERS: usize = if cfg!(test) { 32 } else { 16 };
    const FUSED: bool = false;
    const HAS_MASKS: bool = cfg!(test);
    type Mask = [bool; LANES];

    intrinsics! {
        fn splat(value: f32) -> Self { Self([value; LANES]) }
        unsafe fn read(from: *const f32) -> Self { Self(from.cast::<[f32; LANES]>().read()) }
        unsafe fn write(self, to: *mut f32) { to.cast::<[f32; LANES]>().write(self.0) }
        fn mul_add(self, factor: Self, addend: Self) -> Self { self * factor + addend }
        fn sqrt(self) -> Self { self.map(f32::sqrt) }
        fn at_least(self, low: Self) -> Self { Self::select(self.lt(low), low, self) }
        fn at_most(self, high: Self) -> Self { Self::select(high.lt(self), high, self) }
        fn round(self) -> Self { self.map(f32::round_ties_even) }
        fn floor(self) -> Self { self.map(f32::floor) }
        fn lt(self, other: Self) -> Self::Mask { zip(self.0, other.0, |a, b| a < b) }
        fn eq(self, other: Self) -> Self::Mask { zip(self.0, other.0, |a, b| a == b) }
        fn ne(self, other: Self) -> Self::Mask { zip(self.0, other.0, |a, b| a != b) }
        fn select(mask: Self::Mask, then: Self, otherwise: Self) -> Self {
            Self(std::array::from_fn(|at| if mask[at] { then.0[at] } else { otherwise.0[at] }))
        }
        fn either(a: Self::Mask, b: Self::Mask) -> Self::Mask { zip(a, b, |a, b| a | b) }
        fn any(mask: Self::Mask) -> bool { mask.contains(&true) }
        fn int_to_float(self) -> Self { self.map(|x| x.to_bits() as i32 as f32) }
        fn int_sub(self, other: Self) -> Self {
            Self(bits!(|a, b| a.wrapping_sub(b))(self.0, other.0))
        }
        fn int_shift_left(self, bits: u32) -> Self {
            self.map(|x| f32::from_bits(x.to_bits() << bits))
        }
        fn int_shift_right(self, bits: u32) -> Self {
            self.map(|x| f32::from_bits((x.to_bits() as i32 >> bits) as u32))
        }
        fn sum(self) -> f32 { self.0.iter().sum() }
    }
}
