//! The eigenvalues and singular values of a real band whose norm is not far from 1.

use tenrec_core::{Result, Threads, bail, try_filled, vectors};

use crate::reflections::Band;

/// Steps for each value. Convergence takes two or three.
const MAX_STEPS: usize = 60;
/// Numbers below this count as zero, so that their squares stay in range.
const TINY: f64 = 1e-140;

/// Hears of each rotation of two rows, as `(i, j, cos, sin)`.
pub(crate) type Rotate<'a> = &'a mut dyn FnMut(usize, usize, f64, f64);

/// The cosine and sine that turn `(x, y)` into `(length, 0)`, and that length.
fn rotation(x: f64, y: f64) -> (f64, f64, f64) {
    let length = (x * x + y * y).sqrt();
    let length = if length < TINY { x.hypot(y) } else { length };
    if length == 0.0 { (1.0, 0.0, 0.0) } else { (x / length, y / length, length) }
}

/// Wilkinson's shift: the eigenvalue of `[[first, corner], [corner, last]]` that is nearer `last`.
fn shift(first: f64, corner: f64, last: f64) -> f64 {
    let gap = (first - last) / 2.0;
    let divisor = gap + rotation(gap, corner).2.copysign(gap);
    if divisor == 0.0 { last } else { last - corner * (corner / divisor) }
}

impl Band {
    /// The first and the last of the last run of elements beside the diagonal that matter.
    fn last_run(&mut self, epsilon: f64) -> Option<(usize, usize)> {
        let Band { diagonal, beside } = self;
        let couples = |&k: &usize| {
            beside[k].abs()
                > (0.5 * epsilon * (diagonal[k].abs() + diagonal[k + 1].abs())).max(TINY)
        };
        let last = (0..beside.len()).rfind(couples)?;
        let first = last - (0..last).rev().take_while(couples).count();
        beside.truncate(last + 1);
        if first > 0 {
            beside[first - 1] = 0.0;
        }
        Some((first, last))
    }

    /// The eigenvalues of a symmetric band, by implicit QR steps, in any order.
    pub fn eigenvalues(mut self, epsilon: f64, rotate: Rotate<'_>) -> Result<Vec<f64>> {
        for _ in 0..=MAX_STEPS * self.diagonal.len() {
            let Some((first, last)) = self.last_run(epsilon) else { return Ok(self.diagonal) };
            let Band { diagonal, beside } = &mut self;
            let shift = shift(diagonal[last], beside[last], diagonal[last + 1]);
            let (mut x, mut bulge) = (diagonal[first] - shift, beside[first]);
            for k in first..=last {
                let (cos, sin, length) = rotation(x, bulge);
                let (upper, off, lower) = (diagonal[k], beside[k], diagonal[k + 1]);
                let moved = sin * (sin * (lower - upper) + 2.0 * cos * off);
                (diagonal[k], diagonal[k + 1]) = (upper + moved, lower - moved);
                beside[k] = cos * sin * (lower - upper) + (cos * cos - sin * sin) * off;
                if k > first {
                    beside[k - 1] = length;
                }
                if k < last {
                    (x, bulge) = (beside[k], sin * beside[k + 1]);
                    beside[k + 1] *= cos;
                }
                rotate(k, k + 1, cos, sin);
            }
        }
        bail!("the eigenvalues did not converge")
    }

    /// The singular values of an upper band, by Golub and Kahan's steps, in any order and with any
    /// signs. The rotations are those of its rows and of its columns.
    pub fn singular_values(
        mut self,
        epsilon: f64,
        [rows, columns]: [Rotate<'_>; 2],
    ) -> Result<Vec<f64>> {
        for _ in 0..=MAX_STEPS * self.diagonal.len() {
            let Some((first, last)) = self.last_run(epsilon) else { return Ok(self.diagonal) };
            let Band { diagonal: d, beside: e } = &mut self;
            let size = (first..=last)
                .fold(d[last + 1].abs(), |size, k| size.max(d[k].abs()).max(e[k].abs()));
            // A zero on the diagonal would stall the steps, and lets its row be cleared.
            if let Some(zero) = (first..=last).find(|&k| d[k].abs() <= f64::EPSILON * size) {
                let mut bulge = std::mem::take(&mut e[zero]);
                d[zero] = 0.0;
                for k in zero + 1..=last + 1 {
                    let (cos, sin, length) = rotation(d[k], bulge);
                    d[k] = length;
                    if k <= last {
                        (bulge, e[k]) = (-sin * e[k], cos * e[k]);
                    }
                    rows(k, zero, cos, sin);
                }
                continue;
            }
            let above = if last > first { e[last - 1] } else { 0.0 };
            let corner = [d[last].powi(2) + above * above, d[last + 1].powi(2) + e[last].powi(2)];
            let mut x = d[first].powi(2) - shift(corner[0], d[last] * e[last], corner[1]);
            let mut bulge = d[first] * e[first];
            for k in first..=last {
                let (cos, sin, length) = rotation(x, bulge);
                if k > first {
                    e[k - 1] = length;
                }
                let (upper, off) = (cos * d[k] + sin * e[k], cos * e[k] - sin * d[k]);
                let (below, lower) = (sin * d[k + 1], cos * d[k + 1]);
                columns(k, k + 1, cos, sin);
                let (cos, sin, length) = rotation(upper, below);
                (d[k], e[k], d[k + 1]) = (length, cos * off + sin * lower, cos * lower - sin * off);
                if k < last {
                    (x, bulge) = (e[k], sin * e[k + 1]);
                    e[k + 1] *= cos;
                }
                rows(k, k + 1, cos, sin);
            }
        }
        bail!("the singular values did not converge")
    }

    /// The symmetric band whose eigenvalues are the singular values of this one and their negatives.
    pub fn mirrored(&self) -> Band {
        let mut beside = Vec::with_capacity(2 * self.diagonal.len());
        for (k, &x) in self.diagonal.iter().enumerate() {
            beside.push(x);
            beside.extend(self.beside.get(k));
        }
        Band { diagonal: vec![0.0; 2 * self.diagonal.len()], beside }
    }

    /// The largest `count` eigenvalues of a symmetric band, ascending, by bisection. That takes more
    /// arithmetic than QR steps, but each value has a lane of its own and none waits for another.
    pub fn bisected(&self, count: usize, epsilon: f64, threads: Threads<'_>) -> Result<Vec<f64>> {
        const GROUP: usize = 32;
        // Halving the range of bit patterns finds small values as accurately as large ones.
        let number =
            |rank: u64| f64::from_bits(if rank >> 63 == 1 { rank ^ 1 << 63 } else { !rank });
        let lowest_bit = if epsilon > f64::EPSILON { 25 } else { 0 };
        let squares = [0.0].iter().chain(&self.beside).map(|x| (x * x).max(TINY * TINY));
        let rows: Vec<(f64, f64)> = self.diagonal.iter().copied().zip(squares).collect();
        let (mut values, skipped) = (try_filled(0.0, count)?, rows.len() - count);
        threads.for_rows(&mut values, GROUP, 8 * count * rows.len(), &|first, values| {
            for (group, values) in (first..).zip(values.chunks_mut(GROUP)) {
                let mut ranks = [0u64; GROUP];
                for bit in (lowest_bit..64).rev() {
                    let trials = ranks.map(|rank| number(rank | 1 << bit));
                    let below = count_below(&rows, &trials);
                    for (lane, rank) in ranks.iter_mut().enumerate() {
                        *rank |= u64::from(below[lane] <= (skipped + group * GROUP + lane) as u64)
                            << bit;
                    }
                }
                for (value, rank) in values.iter_mut().zip(ranks) {
                    *value = if number(rank).abs() < 4.0 * TINY { 0.0 } else { number(rank) };
                }
            }
            Ok(())
        })?;
        Ok(values)
    }
}

/// Sturm's count of the eigenvalues below each trial, from each row's diagonal element and the
/// square of the one before it. A pivot of zero leads to an infinite one, which does no harm.
fn count_below<const N: usize>(rows: &[(f64, f64)], trials: &[f64; N]) -> [u64; N] {
    vectors!({
        let (mut pivots, mut counts) = ([f64::INFINITY; N], [0; N]);
        for &(diagonal, square) in rows {
            for lane in 0..N {
                pivots[lane] = diagonal - trials[lane] - square / pivots[lane];
                counts[lane] += pivots[lane].to_bits() >> 63;
            }
        }
        counts
    })
}
