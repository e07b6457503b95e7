//! The float32 loops that are written with vectors.

use tenrec_core::prim::{BinaryOp, UnaryOp};

use super::chunk::{Chunk, Loop};
use super::functions as f;
use super::pair::Pair;
use crate::simd::{Simd, with_simd};

/// Computes `W` vectors from `at` for as long as they fit, and says where it stopped.
///
/// # Safety
/// As for a [`Loop`] on two float32 operands. A unary one has its operand in both places.
#[inline(always)]
unsafe fn whole<W: Simd>(chunk: Chunk, mut at: usize, operation: impl Fn(W, W) -> W) -> usize {
    let Chunk { result, operands: [x, y, _], len, .. } = chunk;
    let (result, x, y) = (result.cast::<f32>(), x.cast::<f32>(), y.cast::<f32>());
    while at + W::LANES <= len {
        // SAFETY: the vector ends before `len`.
        unsafe { operation(W::read(x.add(at)), W::read(y.add(at))).write(result.add(at)) };
        at += W::LANES;
    }
    at
}

/// Computes everything from `at`. The last, partial vector takes the same instructions, so a
/// result does not depend on where in a chunk it lies.
///
/// # Safety
/// As for [`whole`].
#[inline(always)]
unsafe fn rest<V: Simd>(chunk: Chunk, at: usize, operation: impl Fn(V, V) -> V + Copy) {
    let Chunk { result, operands: [x, y, _], len, .. } = chunk;
    // SAFETY: no access goes past `len`.
    unsafe {
        let at = whole(chunk, at, operation);
        if at < len {
            let x = V::read_first(x.cast::<f32>().add(at), len - at);
            let y = V::read_first(y.cast::<f32>().add(at), len - at);
            operation(x, y).write_first(result.cast::<f32>().add(at), len - at);
        }
    }
}

/// The [`Loop`] of a function of vectors. Those that are `hot` take four vectors at a time.
macro_rules! vectors {
    ($($hot:ident)? |$x:ident| $body:expr) => { vectors!($($hot)? |$x, _y| $body) };
    (|$x:ident, $y:ident| $body:expr) => {
        |chunk| {
            // SAFETY: this closure is only ever called as a `Loop`.
            with_simd!(chunk.isa, V => unsafe { rest::<V>(*chunk, 0, #[inline(always)] |$x, $y| $body) });
            Ok(())
        }
    };
    (hot |$x:ident, $y:ident| $body:expr) => {
        |chunk| {
            // SAFETY: this closure is only ever called as a `Loop`.
            with_simd!(chunk.isa, V => unsafe {
                let at = whole::<Pair<Pair<V>>>(*chunk, 0, #[inline(always)] |$x, $y| $body);
                rest::<V>(*chunk, at, #[inline(always)] |$x, $y| $body)
            });
            Ok(())
        }
    };
}

/// Replaces the lanes of `result` whose angle is too large for the vector functions.
#[inline(always)]
fn with_large_angles<V: Simd>(angles: V, result: V, exact: fn(f64) -> f64) -> V {
    #[cold]
    fn replace(angles: &[f32], results: &mut [f32], exact: fn(f64) -> f64) {
        for (angle, result) in angles.iter().zip(results) {
            if angle.abs() > f::LARGEST_ANGLE {
                *result = exact(f64::from(*angle)) as f32;
            }
        }
    }
    if !V::any(V::splat(f::LARGEST_ANGLE).lt(angles.abs())) {
        return result;
    }
    let mut results = result.to_array();
    replace(&angles.to_array(), &mut results, exact);
    V::load(&results)
}

pub(super) fn unary(op: UnaryOp) -> Option<Loop> {
    use UnaryOp::*;
    Some(match op {
        Abs => vectors!(|x| x.abs()),
        Neg => vectors!(|x| -x),
        Sign => vectors!(|x| f::sign(x)),
        Floor => vectors!(|x| x.floor()),
        Ceil => vectors!(|x| -(-x).floor()),
        Round => vectors!(|x| x.round()),
        Sqrt => vectors!(|x| x.sqrt()),
        Rsqrt => vectors!(|x| f::reciprocal(x.sqrt())),
        Reciprocal => vectors!(|x| f::reciprocal(x)),
        Exp => vectors!(hot | x | f::exp(x)),
        Expm1 => vectors!(|x| f::expm1(x)),
        Log => vectors!(hot | x | f::log(x)),
        Log1p => vectors!(|x| f::log1p(x)),
        Sin => vectors!(|x| with_large_angles(x, f::sin(x), f64::sin)),
        Cos => vectors!(|x| with_large_angles(x, f::cos(x), f64::cos)),
        Tanh => vectors!(hot | x | f::tanh(x)),
        Sigmoid => vectors!(hot | x | f::sigmoid(x)),
        Softplus => vectors!(hot | x | f::softplus(x)),
        Swish => vectors!(hot | x | f::swish(x)),
        HardSwish => vectors!(|x| f::hard_swish(x)),
        Gelu => vectors!(hot | x | f::gelu(x)),
        GeluTanh => vectors!(hot | x | f::gelu_tanh(x)),
        Erf => vectors!(hot | x | f::erf(x)),
        Erfc => vectors!(hot | x | f::erfc(x)),
        _ => return None,
    })
}

pub(super) fn binary(op: BinaryOp) -> Option<Loop> {
    use BinaryOp::*;
    Some(match op {
        Add => vectors!(hot | x, y | x + y),
        Sub => vectors!(hot | x, y | x - y),
        Mul => vectors!(hot | x, y | x * y),
        Div => vectors!(|x, y| x / y),
        Max => vectors!(hot | x, y | f::max(x, y)),
        Min => vectors!(hot | x, y | f::min(x, y)),
        _ => return None,
    })
}
