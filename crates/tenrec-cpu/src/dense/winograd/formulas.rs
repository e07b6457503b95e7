//! Winograd's one-dimensional algorithms for three taps, which nest to give the 3x3 ones.

use std::f32::consts::{FRAC_1_SQRT_2, SQRT_2};

use crate::simd::Simd;

/// Computes `OUT` outputs from `IN = OUT + 2` inputs with `IN` multiplications:
/// `output(input(x) * filter(taps))`.
pub(super) trait Formula<const IN: usize, const OUT: usize>: Send + Sync + 'static {
    fn input<V: Simd>(x: [V; IN]) -> [V; IN];
    fn filter<V: Simd>(taps: [V; 3]) -> [V; IN];
    fn output<V: Simd>(products: [V; IN]) -> [V; OUT];
}

/// `factor * x + addend`
#[inline(always)]
fn scaled<V: Simd>(factor: f32, x: V, addend: V) -> V {
    x.mul_add(V::splat(factor), addend)
}

/// F(2, 3), which interpolates at 0, 1, -1 and infinity.
pub(super) struct Two;

impl Formula<4, 2> for Two {
    #[inline(always)]
    fn input<V: Simd>([a, b, c, d]: [V; 4]) -> [V; 4] {
        [a - c, b + c, c - b, d - b]
    }

    #[inline(always)]
    fn filter<V: Simd>([a, b, c]: [V; 3]) -> [V; 4] {
        let half = V::splat(0.5);
        [a, (a + c + b) * half, (a + c - b) * half, c]
    }

    #[inline(always)]
    fn output<V: Simd>([a, b, c, d]: [V; 4]) -> [V; 2] {
        [a + b + c, b - c + d]
    }
}

/// F(4, 3), which interpolates at 0, ±√½, ±√2 and infinity. Points that are closer to the unit
/// circle than the textbook's ±1 and ±2 round less, at the same cost.
pub(super) struct Four;

impl Formula<6, 4> for Four {
    #[inline(always)]
    fn input<V: Simd>([a, b, c, d, e, f]: [V; 6]) -> [V; 6] {
        let (near_even, near_odd) = (scaled(-2.0, c, e), scaled(-2.0, b, d));
        let (far_even, far_odd) = (scaled(-0.5, c, e), scaled(-0.5, b, d));
        [
            scaled(-2.5, c, a + e),
            scaled(FRAC_1_SQRT_2, near_odd, near_even),
            scaled(-FRAC_1_SQRT_2, near_odd, near_even),
            scaled(SQRT_2, far_odd, far_even),
            scaled(-SQRT_2, far_odd, far_even),
            scaled(-2.5, d, b + f),
        ]
    }

    #[inline(always)]
    fn filter<V: Simd>([a, b, c]: [V; 3]) -> [V; 6] {
        let near = scaled(0.5, c, a) * V::splat(-2.0 / 3.0);
        let far = scaled(2.0, c, a) * V::splat(1.0 / 6.0);
        [
            a,
            scaled(-SQRT_2 / 3.0, b, near),
            scaled(SQRT_2 / 3.0, b, near),
            scaled(SQRT_2 / 6.0, b, far),
            scaled(-SQRT_2 / 6.0, b, far),
            c,
        ]
    }

    #[inline(always)]
    fn output<V: Simd>([a, b, c, d, e, f]: [V; 6]) -> [V; 4] {
        let (near_even, near_odd, far_even, far_odd) = (b + c, b - c, d + e, d - e);
        [
            a + near_even + far_even,
            scaled(2.0, far_odd, near_odd) * V::splat(FRAC_1_SQRT_2),
            scaled(4.0, far_even, near_even) * V::splat(0.5),
            scaled(FRAC_1_SQRT_2 / 2.0, scaled(8.0, far_odd, near_odd), f),
        ]
    }
}

/// The transposed transforms, which gradients take.
impl Four {
    #[inline(always)]
    pub(super) fn output_transposed<V: Simd>([a, b, c, d]: [V; 4]) -> [V; 6] {
        let (near_even, near_odd) = (scaled(0.5, c, a), scaled(0.5, d, b));
        let (far_even, far_odd) = (scaled(2.0, c, a), scaled(2.0, d, b));
        [
            a,
            scaled(FRAC_1_SQRT_2, near_odd, near_even),
            scaled(-FRAC_1_SQRT_2, near_odd, near_even),
            scaled(SQRT_2, far_odd, far_even),
            scaled(-SQRT_2, far_odd, far_even),
            d,
        ]
    }

    #[inline(always)]
    pub(super) fn filter_transposed<V: Simd>([a, b, c, d, e, f]: [V; 6]) -> [V; 3] {
        let (near, far) = ((b + c) * V::splat(-2.0 / 3.0), (d + e) * V::splat(1.0 / 6.0));
        [
            a + near + far,
            scaled(-2.0, b - c, d - e) * V::splat(SQRT_2 / 6.0),
            scaled(0.5, near, scaled(2.0, far, f)),
        ]
    }
}
