//! Lets one kernel serve float32 a vector at a time, and other numbers one at a time.
//!
//! As with [`Simd`], whatever is generic over [`Lanes`] must be inlined.

use std::mem::MaybeUninit;

use super::number::Number;
use crate::math::functions;
use crate::simd::{MAX_LANES, Simd};

/// The ways to fold numbers, as const parameters.
pub(super) const SUM: u8 = 0;
pub(super) const PRODUCT: u8 = 1;
pub(super) const MAX: u8 = 2;
pub(super) const MIN: u8 = 3;
/// A maximum that passes over NaN in its first operand and starts from the lowest finite number,
/// as TensorFlow's pools do.
pub(super) const MAX_NUMBER: u8 = 4;

#[inline(always)]
pub(super) fn neutral<T: Number, const FOLD: u8>() -> T {
    [T::ZERO, T::ONE, T::LOWEST, T::HIGHEST, T::LOWEST_FINITE][FOLD as usize]
}

pub(super) trait Lanes: Copy {
    type Item: Number;
    const COUNT: usize;

    fn splat(item: Self::Item) -> Self;
    /// Reads `count` items, from 1 to `COUNT`. The other lanes are unspecified.
    ///
    /// # Safety
    /// They must be readable.
    unsafe fn read(from: *const Self::Item, count: usize) -> Self;
    /// # Safety
    /// `count` items, from 1 to `COUNT`, must be writable.
    unsafe fn write(self, to: *mut Self::Item, count: usize);
    /// Keeps the first `count` lanes, and takes the others from `padding`.
    fn padded(self, count: usize, padding: Self) -> Self;

    /// NaN wins [`MAX`] and [`MIN`].
    fn fold<const FOLD: u8>(self, other: Self) -> Self;
    fn fold_lanes<const FOLD: u8>(self) -> Self::Item;
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    fn over(self, count: usize) -> Self;
    fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self;
    fn if_equal(self, other: Self, then: Self, otherwise: Self) -> Self;

    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        self.fold::<SUM>(other)
    }

    #[inline(always)]
    fn times(self, other: Self) -> Self {
        self.fold::<PRODUCT>(other)
    }
}

#[derive(Clone, Copy)]
pub(super) struct One<T>(pub T);

#[derive(Clone, Copy)]
pub(super) struct Many<V>(pub V);

impl<T: Number> Lanes for One<T> {
    type Item = T;
    const COUNT: usize = 1;

    #[inline(always)]
    fn splat(item: T) -> Self {
        One(item)
    }

    #[inline(always)]
    unsafe fn read(from: *const T, _: usize) -> Self {
        // SAFETY: as the caller promises.
        One(unsafe { from.read() })
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut T, _: usize) {
        // SAFETY: as the caller promises.
        unsafe { to.write(self.0) }
    }

    #[inline(always)]
    fn padded(self, _: usize, _: Self) -> Self {
        self
    }

    #[inline(always)]
    fn fold<const FOLD: u8>(self, other: Self) -> Self {
        let (x, y) = (self.0, other.0);
        match FOLD {
            SUM => One(x.plus(y)),
            PRODUCT => One(x.times(y)),
            MAX => {
                if x.is_nan() | y.less(x) {
                    self
                } else {
                    other
                }
            }
            MAX_NUMBER => other.if_less(self, self, other),
            _ => {
                if x.is_nan() | x.less(y) {
                    self
                } else {
                    other
                }
            }
        }
    }

    #[inline(always)]
    fn fold_lanes<const FOLD: u8>(self) -> T {
        self.0
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        self.times(factor).plus(addend)
    }

    #[inline(always)]
    fn over(self, count: usize) -> Self {
        One(self.0.over(count))
    }

    #[inline(always)]
    fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self {
        if self.0.less(other.0) { then } else { otherwise }
    }

    #[inline(always)]
    fn if_equal(self, other: Self, then: Self, otherwise: Self) -> Self {
        if self.0 == other.0 { then } else { otherwise }
    }
}

impl<V: Simd> Lanes for Many<V> {
    type Item = f32;
    const COUNT: usize = V::LANES;

    #[inline(always)]
    fn splat(item: f32) -> Self {
        Many(V::splat(item))
    }

    #[inline(always)]
    unsafe fn read(from: *const f32, count: usize) -> Self {
        // SAFETY: as the caller promises.
        Many(unsafe { if count == V::LANES { V::read(from) } else { V::read_first(from, count) } })
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut f32, count: usize) {
        // SAFETY: as the caller promises.
        unsafe { if count == V::LANES { self.0.write(to) } else { self.0.write_first(to, count) } }
    }

    #[inline(always)]
    fn padded(self, count: usize, padding: Self) -> Self {
        const NUMBERS: [f32; MAX_LANES] =
            [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
        Many(V::load(&NUMBERS)).if_less(Self::splat(count as i32 as f32), self, padding)
    }

    #[inline(always)]
    fn fold<const FOLD: u8>(self, other: Self) -> Self {
        Many(match FOLD {
            SUM => self.0 + other.0,
            PRODUCT => self.0 * other.0,
            MAX => functions::max(self.0, other.0),
            MAX_NUMBER => other.if_less(self, self, other).0,
            _ => functions::min(self.0, other.0),
        })
    }

    #[inline(always)]
    fn fold_lanes<const FOLD: u8>(self) -> f32 {
        match FOLD {
            SUM => self.0.sum(),
            PRODUCT => self.0.to_array()[..V::LANES].iter().product(),
            _ if V::any(self.0.is_nan()) => f32::NAN,
            MAX | MAX_NUMBER => self.0.largest(),
            _ => -(-self.0).largest(),
        }
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        Many(self.0.mul_add(factor.0, addend.0))
    }

    #[inline(always)]
    fn over(self, count: usize) -> Self {
        Many(self.0 / V::splat(count as f32))
    }

    #[inline(always)]
    fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self {
        Many(V::select(self.0.lt(other.0), then.0, otherwise.0))
    }

    #[inline(always)]
    fn if_equal(self, other: Self, then: Self, otherwise: Self) -> Self {
        Many(V::select(self.0.eq(other.0), then.0, otherwise.0))
    }
}

/// Evaluates `$body` with `$L` naming the [`Lanes`] of a dtype that is computed as itself.
/// After `float`, the dtype is float32 or float64.
macro_rules! with_lanes {
    ($isa:expr, $dtype:expr, $L:ident => $body:expr) => {
        with_lanes!(@ $isa, $dtype, $L, $body, DType::F64 => f64, DType::U64 => u64,
            DType::C128 => tenrec_core::Complex64, _ => i64)
    };
    ($isa:expr, float $dtype:expr, $L:ident => $body:expr) => {
        with_lanes!(@ $isa, $dtype, $L, $body, _ => f64)
    };
    (@ $isa:expr, $dtype:expr, $L:ident, $body:expr, $($pattern:pat => $number:ty),+) => {
        match $dtype {
            DType::F32 => $crate::simd::with_simd!($isa, V => {
                type $L = $crate::general::lanes::Many<V>;
                $body
            }),
            $($pattern => { type $L = $crate::general::lanes::One<$number>; $body })+
        }
    };
}
pub(super) use with_lanes;

/// A closure that is compiled for the instruction set of its caller.
macro_rules! inlined {
    ($($closure:tt)+) => { std::convert::identity(#[inline(always)] $($closure)+) };
}
pub(super) use inlined;

/// Covers `0..len` with calls of `visit(start, count)`, a vector at a time.
#[inline(always)]
pub(super) fn each_vector<L: Lanes>(len: usize, mut visit: impl FnMut(usize, usize)) {
    let whole = len - len % L::COUNT;
    for vector in 0..len / L::COUNT {
        visit(vector * L::COUNT, L::COUNT);
    }
    if whole < len {
        visit(whole, len - whole);
    }
}

/// Folds `prepare` of each item, with four accumulators.
#[inline(always)]
pub(super) fn fold_run<L: Lanes, const FOLD: u8>(
    run: &[L::Item],
    prepare: impl Fn(L) -> L,
) -> L::Item {
    let neutral = L::splat(self::neutral::<_, FOLD>());
    let mut total = neutral;
    let strips = run.chunks_exact(4 * L::COUNT);
    let rest = strips.remainder();
    if rest.len() < run.len() {
        let mut totals = [neutral; 4];
        for strip in strips {
            for (index, total) in totals.iter_mut().enumerate() {
                // SAFETY: the strip has four vectors.
                let items = unsafe { L::read(strip.as_ptr().add(index * L::COUNT), L::COUNT) };
                *total = prepare(items).fold::<FOLD>(*total);
            }
        }
        total = totals[0].fold::<FOLD>(totals[1]).fold::<FOLD>(totals[2].fold::<FOLD>(totals[3]));
    }
    each_vector::<L>(
        rest.len(),
        #[inline(always)]
        |at, count| {
            // SAFETY: the items lie in `rest`.
            let items = prepare(unsafe { L::read(rest.as_ptr().add(at), count) });
            let items = if count < L::COUNT { items.padded(count, neutral) } else { items };
            total = items.fold::<FOLD>(total);
        },
    );
    total.fold_lanes::<FOLD>()
}

/// How several rows become one, column by column.
pub(super) trait Rows<L: Lanes> {
    fn count(&self) -> usize;
    fn row(&self, index: usize) -> *const L::Item;
    /// The total before the first row. `None` goes on from what the output holds.
    fn start(&self) -> Option<L>;
    fn step(&self, total: L, items: L, index: usize) -> L;
    /// What the total is divided by in the end, if anything.
    fn divisor(&self) -> Option<usize>;

    /// # Safety
    /// Every row is as long as `output`, which is initialised if there is no start.
    #[inline(always)]
    unsafe fn fold_into(&self, output: &mut [MaybeUninit<L::Item>]) {
        let (len, output) = (output.len(), output.as_mut_ptr().cast());
        let mut at = 0;
        // SAFETY: no strip goes past `len`.
        unsafe {
            while at + 4 * L::COUNT <= len {
                self.fold_strip::<4>(output, at, L::COUNT);
                at += 4 * L::COUNT;
            }
            if L::COUNT > 1 && at + 2 * L::COUNT <= len {
                self.fold_strip::<2>(output, at, L::COUNT);
                at += 2 * L::COUNT;
            }
            while at + L::COUNT <= len {
                self.fold_strip::<1>(output, at, L::COUNT);
                at += L::COUNT;
            }
            if at < len {
                self.fold_strip::<1>(output, at, len - at);
            }
        }
    }

    /// # Safety
    /// `N` vectors of `count` items from `at` lie in `output` and in every row.
    #[inline(always)]
    unsafe fn fold_strip<const N: usize>(&self, output: *mut L::Item, at: usize, count: usize) {
        let mut totals = [self.start().unwrap_or(L::splat(Number::ZERO)); N];
        // SAFETY: as the caller promises.
        unsafe {
            if self.start().is_none() {
                for (vector, total) in totals.iter_mut().enumerate() {
                    *total = L::read(output.add(at + vector * L::COUNT), count);
                }
            }
            for index in 0..self.count() {
                let row = self.row(index).add(at);
                for (vector, total) in totals.iter_mut().enumerate() {
                    *total = self.step(*total, L::read(row.add(vector * L::COUNT), count), index);
                }
            }
            for (vector, &total) in totals.iter().enumerate() {
                let total =
                    if let Some(count) = self.divisor() { total.over(count) } else { total };
                total.write(output.add(at + vector * L::COUNT), count);
            }
        }
    }
}

/// Rows at given offsets from `origin`, folded.
pub(super) struct Folded<'a, T, const FOLD: u8> {
    pub origin: *const T,
    pub offsets: &'a [usize],
    pub resume: bool,
    pub divisor: Option<usize>,
}

impl<L: Lanes, const FOLD: u8> Rows<L> for Folded<'_, L::Item, FOLD> {
    #[inline(always)]
    fn count(&self) -> usize {
        self.offsets.len()
    }

    #[inline(always)]
    fn row(&self, index: usize) -> *const L::Item {
        self.origin.wrapping_add(self.offsets[index])
    }

    #[inline(always)]
    fn start(&self) -> Option<L> {
        if self.resume { None } else { Some(L::splat(neutral::<_, FOLD>())) }
    }

    #[inline(always)]
    fn step(&self, total: L, items: L, _: usize) -> L {
        items.fold::<FOLD>(total)
    }

    #[inline(always)]
    fn divisor(&self) -> Option<usize> {
        self.divisor
    }
}
