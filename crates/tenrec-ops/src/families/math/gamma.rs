//! Samples of the gamma distribution, by Marsaglia and Tsang's rejection method.

use super::philox::{Philox, sample_each, samples_of_each};
use super::random::Position;
use super::stateless_random::BLOCKS_PER_SAMPLE;
use crate::prelude::*;

pub(super) const OPS: &[Op] = &[Op::new(
    "RandomGamma",
    "shape: S, alpha: T -> output: T",
    "seed: int = 0; seed2: int = 0; S: {int32, int64}; T: {float16, float32, float64}",
)
.stateful()
.infer(samples_of_each)
.host(|cx| {
    let start = Position::reserve_samples(cx, cx.output_shape(0)?.count() as u128)?;
    sample_each(cx, &cx.input(1).to_f64s()?, |&alpha, index| {
        gamma(alpha, &mut Philox::new(start, index * u128::from(BLOCKS_PER_SAMPLE)))
    })
})];

/// NaN if `alpha` describes no distribution.
fn gamma(alpha: f64, random: &mut Philox) -> f64 {
    if alpha.is_nan() || alpha < 0.0 {
        return f64::NAN;
    }
    if alpha == 1.0 {
        return -(1.0 - random.uniform()).ln();
    }
    // Below 1 the method needs a sample for `alpha + 1`, which is then scaled down.
    let mode = alpha + if alpha < 1.0 { 2.0 / 3.0 } else { -1.0 / 3.0 };
    loop {
        let x = random.normal();
        let cube = (1.0 + x / (3.0 * mode.sqrt())).powi(3);
        if cube <= 0.0 {
            continue;
        }
        let u = random.uniform();
        let is_clearly_inside = u < 1.0 - 0.0331 * x.powi(4);
        if is_clearly_inside || u.ln() < x * x / 2.0 + mode * (1.0 - cube + cube.ln()) {
            let scale = if alpha < 1.0 { random.uniform().powf(1.0 / alpha) } else { 1.0 };
            return mode * cube * scale;
        }
    }
}
