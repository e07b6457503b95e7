//! Integer division, which no processor vectorises, as a division of floats.

use tenrec_core::DType;
use tenrec_core::prim::BinaryOp;

use super::if_fused;
use crate::math::{Loop, scalar};

/// Below this, float64 holds an integer in its low bits, and a quotient rounds to the right side.
const REACH: i64 = 1 << 51;
const ROUNDER: f64 = (3 * REACH) as f64;

#[inline(always)]
fn to_float(x: i64) -> f64 {
    f64::from_bits(ROUNDER.to_bits().wrapping_add_signed(x)) - ROUNDER
}

#[inline(always)]
fn to_integer(x: f64) -> i64 {
    (x + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()) as i64
}

macro_rules! through_floats {
    ($op:ident, $dtype:ident, $T:ty, |$x:ident, $y:ident| $body:expr) => {
        |chunk| {
            let mut fits = true;
            // SAFETY: this closure is only ever called as a `Loop`.
            unsafe {
                let is_done = if_fused!(chunk.isa, {
                    for (&x, &y) in chunk.operand::<$T>(0).iter().zip(chunk.operand::<$T>(1)) {
                        let size = i64::from(x).unsigned_abs() | i64::from(y).unsigned_abs();
                        fits &= (size < REACH as u64) & (y != 0);
                    }
                    if fits {
                        chunk.apply(
                            #[inline(always)]
                            |x: $T, y: $T, (): ()| {
                                let ($x, $y) = (to_float(x.into()), to_float(y.into()));
                                to_integer($body) as $T
                            },
                        );
                    }
                });
                match scalar::binary($op, $dtype) {
                    Some(exact) if !(is_done && fits) => exact(chunk),
                    _ => Ok(()),
                }
            }
        }
    };
}

#[allow(clippy::useless_conversion, clippy::unnecessary_cast)] // For the second of the two types.
pub(super) fn division(op: BinaryOp, dtype: DType) -> Option<Loop> {
    use {BinaryOp::*, DType::*};
    macro_rules! of_type {
        ($dtype:ident, $T:ty) => {
            match op {
                Div => through_floats!(Div, $dtype, $T, |x, y| (x / y).trunc()),
                FloorDiv => through_floats!(FloorDiv, $dtype, $T, |x, y| (x / y).floor()),
                Mod => through_floats!(Mod, $dtype, $T, |x, y| x - (x / y).trunc() * y),
                FloorMod => through_floats!(FloorMod, $dtype, $T, |x, y| x - (x / y).floor() * y),
                _ => return None,
            }
        };
    }
    Some(match dtype {
        I32 => of_type!(I32, i32),
        I64 => of_type!(I64, i64),
        _ => return None,
    })
}
