//! The features of one tile, as ops.

use std::array::from_fn;
use std::collections::HashMap;

use tenrec::{Op, Result, Tensor};

use super::variance::Boxes;
use super::{Feature, FeatureSet, gaussian};
use crate::Region;

impl FeatureSet {
    /// `[features, z, y, x]` for the `core` of some channels `[z, y, x]`. Around the core they must
    /// reach as far as the [halo](Self::halo), or else to the edge of the image.
    pub(crate) fn compute(&self, channels: &[Tensor], core: Region) -> Result<Tensor> {
        let planes = |image| {
            let (blurs, shared) = (HashMap::new(), HashMap::new());
            let mut channel = Channel { set: self, image, core, blurs, shared };
            let planes = self.filters.iter().map(|&feature| channel.planes(feature));
            Ok(planes.collect::<Result<Vec<_>>>()?.concat())
        };
        let planes = channels.iter().map(planes).collect::<Result<Vec<_>>>()?;
        let in_order = (0..self.count()).map(|at| &planes[at % self.channels][at / self.channels]);
        run(Op::new("Pack").inputs(in_order))
    }
}

fn run(op: Op) -> Result<Tensor> {
    Ok(op.run()?.remove(0))
}

/// One channel of a tile, with what several features have in common. Sigmas are keyed by bits.
struct Channel<'a> {
    set: &'a FeatureSet,
    image: &'a Tensor,
    core: Region,
    blurs: HashMap<u64, Tensor>,
    shared: HashMap<(u64, [usize; 3]), Tensor>,
}

impl Channel<'_> {
    fn planes(&mut self, feature: Feature) -> Result<Vec<Tensor>> {
        let axes = Vec::from_iter(self.set.axes().map(|(axis, _)| axis));
        let plane = match feature {
            Feature::Gaussian { sigma } => self.shared(sigma, &[]),
            Feature::Difference { sigma, minus_sigma } => {
                self.shared(sigma, &[])? - self.shared(minus_sigma, &[])?
            }
            Feature::Gradient { sigma } => {
                run(Op::new("TenrecHypot").inputs(&self.gradient(sigma, [0; 3])?))
            }
            Feature::Laplacian { sigma } => {
                let diagonal = axes.iter().map(|&axis| self.shared(sigma, &[axis, axis]));
                run(Op::new("AddN").inputs(&diagonal.collect::<Result<Vec<_>>>()?))
            }
            Feature::Hessian { sigma } => {
                return eigenvalues(axes.len(), |i, j| match i == j {
                    true => self.shared(sigma, &[axes[i], axes[j]]),
                    false => self.derivative(sigma, &[axes[i], axes[j]], [0; 3]),
                });
            }
            Feature::Structure { sigma, integration } => {
                let start = self.set.reach(integration, gaussian::radius);
                let (gradient, core) =
                    (self.gradient(sigma, start)?, Region { start, ..self.core });
                return eigenvalues(axes.len(), |i, j| {
                    self.blur(&(&gradient[i] * &gradient[j])?, integration, core, [0; 3])
                });
            }
            Feature::Min { radius } => self.extreme("MIN", radius),
            Feature::Max { radius } => self.extreme("MAX", radius),
            Feature::Mean { radius } => self.mean(radius),
            Feature::Variance { radius } => self.variance(radius),
        };
        Ok(vec![plane?])
    }

    /// Filters `x` along each axis, for `core` and a `rim` around it. `filter` gives an axis's op
    /// for the tensor so far and the size of a pixel, with the op's radius.
    fn separable(
        &self,
        x: &Tensor,
        core: Region,
        rim: [usize; 3],
        filter: impl Fn(&Tensor, f64) -> Result<(Op, usize)>,
    ) -> Result<Tensor> {
        self.set.axes().try_fold(x.clone(), |x, (axis, pixel)| {
            let (op, radius) = filter(&x, pixel)?;
            let start = core.start[axis] as i64 - (rim[axis] + radius) as i64;
            let size = core.size[axis] + 2 * rim[axis];
            run(op.attr("axis", axis).attr("start", start).attr("size", size))
        })
    }

    fn blur(&self, x: &Tensor, sigma: f64, core: Region, rim: [usize; 3]) -> Result<Tensor> {
        self.separable(x, core, rim, |x, pixel| weighted(x, &gaussian::kernel(sigma / pixel)))
    }

    /// A blur's derivative along each of `axes`, for the core and a `rim` around it.
    fn derivative(&mut self, sigma: f64, axes: &[usize], rim: [usize; 3]) -> Result<Tensor> {
        let blur_margin = self.set.blur_margin(sigma);
        if !self.blurs.contains_key(&sigma.to_bits()) {
            self.blurs
                .insert(sigma.to_bits(), self.blur(self.image, sigma, self.core, blur_margin)?);
        }
        let scale: f64 = axes.iter().map(|axis| 1.0 / self.set.pixel_size[2 - axis]).product();
        let margins: [usize; 3] = from_fn(|axis| blur_margin[axis] - rim[axis]);
        let op = Op::new("TenrecDerivative").input(&self.blurs[&sigma.to_bits()]);
        run(op.attr("orders", orders(axes)).attr("margins", margins).attr("scale", scale as f32))
    }

    /// A derivative that is kept for other features.
    fn shared(&mut self, sigma: f64, axes: &[usize]) -> Result<Tensor> {
        let key = (sigma.to_bits(), orders(axes));
        if !self.shared.contains_key(&key) {
            let derivative = self.derivative(sigma, axes, [0; 3])?;
            self.shared.insert(key, derivative);
        }
        Ok(self.shared[&key].clone())
    }

    fn gradient(&mut self, sigma: f64, rim: [usize; 3]) -> Result<Vec<Tensor>> {
        self.set.axes().map(|(axis, _)| self.derivative(sigma, &[axis], rim)).collect()
    }

    fn extreme(&self, pick: &str, radius: f64) -> Result<Tensor> {
        self.separable(self.image, self.core, [0; 3], |x, pixel| {
            let taps = box_width(radius / pixel);
            let op = Op::new("TenrecRankFilter").input(x).attr("pick", pick).attr("taps", taps);
            Ok((op, taps / 2))
        })
    }

    fn box_count(&self, radius: f64) -> f64 {
        self.set.axes().map(|(_, pixel)| box_width(radius / pixel) as f64).product()
    }

    fn mean(&self, radius: f64) -> Result<Tensor> {
        let ones = |x: &Tensor, pixel| weighted(x, &vec![1.0; box_width(radius / pixel)]);
        self.separable(self.image, self.core, [0; 3], ones)? / self.box_count(radius)
    }

    /// The unbiased estimate, which is 0 for a single pixel.
    fn variance(&self, radius: f64) -> Result<Tensor> {
        let mut boxes = Boxes::of_single_pixels(self.image)?;
        for (axis, pixel) in self.set.axes() {
            boxes = boxes.grow(axis, box_width(radius / pixel) / 2, self.core)?;
        }
        let count = self.box_count(radius);
        boxes.variance * if count > 1.0 { count / (count - 1.0) } else { 0.0 }
    }
}

fn orders(axes: &[usize]) -> [usize; 3] {
    from_fn(|axis| axes.iter().filter(|&&other| other == axis).count())
}

fn box_width(radius: f64) -> usize {
    2 * radius as usize + 1
}

fn weighted(x: &Tensor, weights: &[f32]) -> Result<(Op, usize)> {
    let op = Op::new("TenrecFilter").input(x).input(&Tensor::new([weights.len()], weights)?);
    Ok((op, weights.len() / 2))
}

/// Of the symmetric matrices with these entries, the largest first.
fn eigenvalues(
    size: usize,
    mut entry: impl FnMut(usize, usize) -> Result<Tensor>,
) -> Result<Vec<Tensor>> {
    let above = (0..size).flat_map(|i| (i + 1..size).map(move |j| (i, j)));
    let entries = (0..size).map(|i| (i, i)).chain(above).map(|(i, j)| entry(i, j));
    let entries = entries.collect::<Result<Vec<_>>>()?;
    let op = Op::new("TenrecEigenvalues").attr("N", size).attr("M", entries.len() - size);
    op.inputs(&entries).run()
}
