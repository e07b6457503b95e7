//! Winograd's algorithms that interpolate at 0, ±1, ±2, ±½ and infinity.
//!
//! They give `side` outputs of a filter with `POINTS + 1 - side` taps, and all share one transform
//! of the input.

use crate::simd::Simd;

pub(super) const POINTS: usize = 8;

/// The finite points, each with the value that its row of [`input`] has there as a polynomial.
const FINITE: [(f64, f64); POINTS - 1] = [
    (0.0, 1.0),
    (1.0, -4.5),
    (-1.0, -4.5),
    (2.0, 90.0),
    (-2.0, 90.0),
    (0.5, 45.0 / 32.0),
    (-0.5, 45.0 / 32.0),
];

pub(super) const fn taps(side: usize) -> usize {
    POINTS + 1 - side
}

/// What `tap` of the filter adds to `point`.
pub(super) fn weight(side: usize, point: usize, tap: usize) -> f32 {
    match FINITE.get(point) {
        Some((at, norm)) => (at.powi(tap as i32) / norm) as f32,
        None => f32::from(tap + 1 == taps(side)),
    }
}

/// `factor * x + addend`
#[inline(always)]
fn scaled<V: Simd>(factor: f32, x: V, addend: V) -> V {
    x.mul_add(V::splat(factor), addend)
}

#[inline(always)]
pub(super) fn input<V: Simd>([a, b, c, d, e, f, g, h]: [V; POINTS]) -> [V; POINTS] {
    let (one_even, one_odd) = (scaled(-4.25, e, c + g), scaled(-4.25, d, b + f));
    let (far_even, far_odd) =
        (scaled(-1.25, e, scaled(0.25, c, g)), scaled(-1.25, d, scaled(0.25, b, f)));
    let (near_even, near_odd) =
        (scaled(-5.0, e, scaled(4.0, c, g)), scaled(-5.0, d, scaled(4.0, b, f)));
    [
        scaled(5.25, e - c, a - g),
        one_even + one_odd,
        one_even - one_odd,
        scaled(2.0, far_odd, far_even),
        scaled(-2.0, far_odd, far_even),
        scaled(0.5, near_odd, near_even),
        scaled(-0.5, near_odd, near_even),
        scaled(5.25, d - f, h - b),
    ]
}

/// Output `index` of `side`.
#[inline(always)]
pub(super) fn output<V: Simd>(products: &[V; POINTS], index: usize, side: usize) -> V {
    const POWERS: [(f32, f32); POINTS - 2] =
        [(1.0, 1.0), (2.0, 0.5), (4.0, 0.25), (8.0, 0.125), (16.0, 0.0625), (32.0, 0.03125)];
    let (&[zero, a, b, c, d, e, f, infinity], (far, near)) = (products, POWERS[index]);
    let sign = if index.is_multiple_of(2) { 1.0 } else { -1.0 };
    let sum = scaled(near, scaled(sign, f, e), scaled(far, scaled(sign, d, c), scaled(sign, b, a)));
    match index {
        0 => sum + zero,
        _ if index + 1 == side => sum + infinity,
        _ => sum,
    }
}
