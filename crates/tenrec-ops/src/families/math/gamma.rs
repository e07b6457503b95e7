//! Samples of the gamma distribution, by Marsaglia and Tsang's rejection method.

use std::f64::consts::TAU;

use super::random::Position;
use super::stateless_random::BLOCKS_PER_SAMPLE;
use crate::prelude::*;

/// How many samples get their uniform numbers from one draw.
const SAMPLES_PER_DRAW: usize = 64;

pub(super) const OPS: &[Op] = &[Op::new(
    "RandomGamma",
    "shape: S, alpha: T -> output: T",
    "seed: int = 0; seed2: int = 0; S: {int32, int64}; T: {float16, float32, float64}",
)
.stateful()
.infer(|cx| {
    let samples = cx.shape_from(0)?;
    infer::one(cx.shape(1).dims().map(|alphas| extended(&samples, alphas)).unwrap_or_default())
})
.host(random_gamma)];

fn random_gamma(cx: &mut HostCall<'_>) -> Result<Values> {
    let (alphas, shape) = (cx.input(1).to_f64s()?, cx.output_shape(0)?);
    let mut samples = try_filled(0.0, shape.count())?;
    let mut position = Position::reserve_samples(cx, samples.len() as u128)?;
    let per_alpha = samples.len() / alphas.len().max(1);
    for first in (0..samples.len()).step_by(SAMPLES_PER_DRAW) {
        let count = SAMPLES_PER_DRAW.min(samples.len() - first);
        let wanted = (DType::F64, [count, BLOCKS_PER_SAMPLE as usize, 2].into());
        let uniform = position.draw(cx, "StatelessRandomUniformV2", wanted, &[])?;
        let (blocks, _) = uniform.as_slice::<f64>()?.as_chunks();
        // The stream serves all samples of one alpha before the next, but alphas vary fastest.
        for (index, blocks) in (first..).zip(blocks.chunks(BLOCKS_PER_SAMPLE as usize)) {
            let (alpha, sample) = (index / per_alpha, index % per_alpha);
            let mut source = Source { blocks: blocks.iter(), normal: None, uniform: None };
            samples[sample * alphas.len() + alpha] =
                source.gamma(alphas[alpha]).unwrap_or(f64::NAN);
        }
        position.counter = position.counter.wrapping_add(blocks.len() as u128);
    }
    Ok(smallvec![Value::from_f64s(cx.output_dtype(0), shape, &samples)?])
}

/// The blocks set aside for one sample. Each gives two numbers, of which the second is used first.
struct Source<'a> {
    blocks: std::slice::Iter<'a, [f64; 2]>,
    normal: Option<f64>,
    uniform: Option<f64>,
}

impl Source<'_> {
    fn uniform(&mut self) -> Option<f64> {
        self.uniform.take().or_else(|| {
            let &[spare, number] = self.blocks.next()?;
            self.uniform = Some(spare);
            Some(number)
        })
    }

    fn normal(&mut self) -> Option<f64> {
        self.normal.take().or_else(|| {
            let &[radius, turn] = self.blocks.next()?;
            let radius = (-2.0 * radius.max(1e-7).ln()).sqrt();
            self.normal = Some(radius * (TAU * turn).sin());
            Some(radius * (TAU * turn).cos())
        })
    }

    /// `None` if `alpha` describes no distribution.
    fn gamma(&mut self, alpha: f64) -> Option<f64> {
        if alpha.is_nan() || alpha < 0.0 {
            return None;
        }
        if alpha == 1.0 {
            return Some(-(1.0 - self.uniform()?).ln());
        }
        // Below 1 the method needs a sample for `alpha + 1`, which is then scaled down.
        let mode = alpha + if alpha < 1.0 { 2.0 / 3.0 } else { -1.0 / 3.0 };
        loop {
            let x = self.normal()?;
            let cube = (1.0 + x / (3.0 * mode.sqrt())).powi(3);
            if cube <= 0.0 {
                continue;
            }
            let u = self.uniform()?;
            let is_clearly_inside = u < 1.0 - 0.0331 * x.powi(4);
            if is_clearly_inside || u.ln() < x * x / 2.0 + mode * (1.0 - cube + cube.ln()) {
                let scale = if alpha < 1.0 { self.uniform()?.powf(1.0 / alpha) } else { 1.0 };
                return Some(mode * cube * scale);
            }
        }
    }
}
