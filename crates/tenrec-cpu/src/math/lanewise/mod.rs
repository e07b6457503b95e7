//! Functions that are written for one number, without branches, so that the compiler vectorises
//! them in either precision.
//!
//! Each covers the usual arguments and gives NaN for the others, which the [scalar](super::scalar)
//! loops then compute. Those also compute everything on a processor without fused multiply-adds.

mod double;
mod integers;
mod single;

use std::mem::MaybeUninit;

use tenrec_core::prim::{BinaryOp, UnaryOp};
use tenrec_core::{Complex32, Complex64, DType, Element};

use super::chunk::{Chunk, Loop};
use crate::simd::{Isa, with_simd};

/// The elements whose results wait on the stack, so that they may replace their arguments.
const PIECE: usize = 256;

/// Runs `$body` as vector code and gives true, if the instruction set has fused multiply-adds.
macro_rules! if_fused {
    ($isa:expr, $body:expr) => {
        $crate::simd::with_simd!($isa, V => {
            if <V as $crate::simd::Simd>::FUSED {
                $body;
            }
            <V as $crate::simd::Simd>::FUSED
        })
    };
}
use if_fused;

/// The [`Loop`] of a function, and the operation that stands in where it gives NaN.
macro_rules! lanewise {
    ($op:ident, |$x:ident: $T:ty| $body:expr) => {
        lanewise!(@ unary($op), |$x: $T, _y| $body)
    };
    ($op:ident, |$x:ident: $T:ty, $y:ident| $body:expr) => {
        lanewise!(@ binary($op), |$x: $T, $y| $body)
    };
    (@ $arity:ident($op:ident), |$x:ident: $T:ty, $y:ident| $body:expr) => {
        |chunk| {
            use $crate::math::lanewise::{Lane, in_pieces};
            let quick = |xs: &[$T], ys: &[$T], results: &mut [std::mem::MaybeUninit<$T>]| {
                $crate::math::lanewise::if_fused!(
                    chunk.isa,
                    for ((result, &$x), &$y) in results.iter_mut().zip(xs).zip(ys) {
                        result.write($body);
                    }
                )
            };
            let exact = || $crate::math::scalar::$arity($op, <<$T as Lane>::Wide as tenrec_core::Element>::DTYPE);
            // SAFETY: this closure is only ever called as a `Loop`.
            unsafe { in_pieces(chunk, &quick, exact) };
            Ok(())
        }
    };
}
use lanewise;

/// The loop for exactly this type, if it has one here.
pub(super) fn unary(op: UnaryOp, dtype: DType) -> Option<Loop> {
    use UnaryOp::Exp;
    match dtype {
        _ if cfg!(target_family = "wasm") => None,
        DType::F32 => single::unary(op),
        DType::F64 => double::unary(op),
        DType::C128 if op == Exp => Some(lanewise!(Exp, |z: Complex64| double::complex_exp(z))),
        DType::C64 if op == Exp => Some(lanewise!(Exp, |z: Complex32| single::complex_exp(z))),
        _ => None,
    }
}

/// Like [`unary`].
pub(super) fn binary(op: BinaryOp, dtype: DType) -> Option<Loop> {
    use {BinaryOp::*, DType::*};
    Some(match (op, dtype) {
        _ if cfg!(target_family = "wasm") => return None,
        (Atan2, F32) => lanewise!(Atan2, |y: f32, x| single::atan2(y, x)),
        (Atan2, F64) => lanewise!(Atan2, |y: f64, x| double::atan2(y, x)),
        (Pow, F32) => lanewise!(Pow, |x: f32, y| double::single_power(x, y)),
        (Mod, F32) => lanewise!(Mod, |x: f32, y| double::single_remainder(x, y, false)),
        (FloorMod, F32) => lanewise!(FloorMod, |x: f32, y| double::single_remainder(x, y, true)),
        _ => return integers::division(op, dtype),
    })
}

trait Lane: Element {
    /// The type of the scalar loops.
    type Wide: Element;

    fn is_gap(self) -> bool;
    fn widen(self) -> Self::Wide;
    fn narrow(wide: Self::Wide) -> Self;
}

macro_rules! lanes {
    ($($T:ty as $Wide:ty: |$x:ident| $widen:expr, $narrow:expr;)+) => {$(
        impl Lane for $T {
            type Wide = $Wide;

            #[inline(always)]
            fn is_gap(self) -> bool { self.is_nan() }
            fn widen(self) -> $Wide { let $x = self; $widen }
            fn narrow($x: $Wide) -> Self { $narrow }
        }
    )+};
}

lanes! {
    f32 as f64: |x| x.into(), x as f32;
    f64 as f64: |x| x, x;
    Complex32 as Complex64: |z|
        Complex64::new(z.re.into(), z.im.into()), Complex32::new(z.re as f32, z.im as f32);
    Complex64 as Complex64: |z| z, z;
}

/// Writes every result and gives true, or writes nothing.
type Quick<'a, T> = &'a dyn Fn(&[T], &[T], &mut [MaybeUninit<T>]) -> bool;

fn has_gaps<T: Lane>(isa: Isa, results: &[T]) -> bool {
    with_simd!(isa, _V => {
        let mut has_gaps = false;
        for result in results {
            has_gaps |= result.is_gap();
        }
        has_gaps
    })
}

/// # Safety
/// As for a [`Loop`] on two operands of type `T`. A unary one has its operand in both places.
#[inline(never)]
unsafe fn in_pieces<T: Lane>(chunk: &Chunk, quick: Quick<'_, T>, exact: fn() -> Option<Loop>) {
    let mut results = [MaybeUninit::<T>::uninit(); PIECE];
    for start in (0..chunk.len).step_by(PIECE) {
        let results = &mut results[..PIECE.min(chunk.len - start)];
        // SAFETY: the piece lies in the operands, which are not written while they are borrowed.
        let [xs, ys] = [0, 1].map(|operand| unsafe {
            std::slice::from_raw_parts(
                chunk.operands[operand].cast::<T>().add(start),
                results.len(),
            )
        });
        let is_done = quick(xs, ys, results);
        // SAFETY: they have been written.
        if !is_done || has_gaps(chunk.isa, unsafe { results.assume_init_ref() }) {
            let (mut wide, mut gaps) = ([[bytemuck::Zeroable::zeroed(); PIECE]; 2], [0; PIECE]);
            let mut len = 0;
            for (at, result) in results.iter().enumerate() {
                (wide[0][len], wide[1][len], gaps[len]) = (xs[at].widen(), ys[at].widen(), at);
                // SAFETY: `quick` wrote the results if it gave true.
                len += usize::from(!is_done || unsafe { result.assume_init() }.is_gap());
            }
            let [x, y] = wide.each_mut().map(|operand| operand.as_mut_ptr().cast::<u8>());
            let exact = exact().expect("the scalar loops have every function");
            // SAFETY: both operands have `len` elements of the loop's type. Floats never fault.
            _ = unsafe { exact(&Chunk { result: x, operands: [x, y, x], len, isa: chunk.isa }) };
            for (&at, &result) in gaps[..len].iter().zip(&wide[0]) {
                results[at].write(T::narrow(result));
            }
        }
        let to = chunk.result.cast::<MaybeUninit<T>>().wrapping_add(start);
        // SAFETY: the piece lies in the result.
        unsafe { to.copy_from_nonoverlapping(results.as_ptr(), results.len()) };
    }
}
