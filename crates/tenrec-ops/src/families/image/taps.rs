//! Which source pixels make each resized pixel along one axis, and with what weights.
//!
//! Positions are computed in float32, as TensorFlow does, because a rounding decides which pixel
//! is nearest.

use crate::prelude::*;

/// The weighted sources of each output position, `width` of them apiece.
pub(super) struct Taps {
    input: usize,
    output: usize,
    width: usize,
    sources: Vec<i32>,
    weights: Vec<f32>,
}

impl Taps {
    /// `fill` lists the sources and weights of one output position.
    pub fn new(
        input: usize,
        output: usize,
        fill: impl Fn(usize, &mut dyn FnMut(i64, f32)),
    ) -> Result<Taps> {
        let last = input as i64 - 1;
        Taps::from_entries(input, output, |entry| {
            for position in 0..output {
                fill(position, &mut |source, weight| {
                    entry(position, source.clamp(0, last) as usize, weight)
                });
            }
        })
    }

    /// `entries` lists every output position with each of its sources and weights. It runs twice.
    fn from_entries(
        input: usize,
        output: usize,
        entries: impl Fn(&mut dyn FnMut(usize, usize, f32)),
    ) -> Result<Taps> {
        let fits = i32::try_from(input.max(output)).is_ok();
        ensure!(fits, "cannot resize {input} pixels to {output}: the limit is {}", i32::MAX);
        let mut counts = try_filled(0u32, output)?;
        entries(&mut |position, _, weight| counts[position] += u32::from(weight != 0.0));
        let width = counts.iter().fold(1, |widest, &count| widest.max(count as usize));
        let total = output.saturating_mul(width);
        let (mut sources, mut weights) = (try_filled(0, total)?, try_filled(0.0, total)?);
        counts.fill(0);
        entries(&mut |position, source, weight| {
            if weight != 0.0 {
                let next = position * width + counts[position] as usize;
                // Spare taps repeat a real source, so that a NaN far away cannot leak in.
                let end = if counts[position] == 0 { next + width } else { next + 1 };
                sources[next..end].fill(source as i32);
                weights[next] = weight;
                counts[position] += 1;
            }
        });
        Ok(Taps { input, output, width, sources, weights })
    }

    /// The taps that carry a gradient from the outputs back to the sources.
    pub fn transposed(&self) -> Result<Taps> {
        Taps::from_entries(self.output, self.input, |entry| {
            for (tap, (&source, &weight)) in self.sources.iter().zip(&self.weights).enumerate() {
                entry(source as usize, tap / self.width, weight);
            }
        })
    }

    /// Whether the result is smaller than the source.
    pub fn shrinks(&self) -> bool {
        self.output < self.input
    }

    /// Drops the positions of `x` that are no source, if those are most, and adapts to that.
    pub fn skip_unused(&mut self, cx: &mut Lower<'_>, x: Val, axis: usize) -> Result<Val> {
        if 2 * self.sources.len() > self.input {
            return Ok(x);
        }
        let used = cx.constant(Value::vector(&self.sources)?);
        self.input = self.sources.len();
        self.sources.iter_mut().zip(0..).for_each(|(source, at)| *source = at);
        cx.take(x, axis, used)
    }

    /// Resamples one axis of `x`, which is float32 or float64.
    pub fn apply(&self, cx: &mut Lower<'_>, x: Val, axis: usize) -> Result<Val> {
        let is_identity = self.input == self.output
            && self.sources.iter().copied().eq(0..self.input as i32)
            && self.weights.iter().all(|&weight| weight == 1.0);
        if is_identity {
            return Ok(x);
        }
        let (mut shape, dtype) = (cx.shape(x), cx.dtype(x));
        let prim =
            Prim::Resample { axis: Axis::of(&shape, axis), size: self.output, taps: self.width };
        shape[axis] = self.output;
        let sources = cx.constant(Value::vector(&self.sources)?);
        let weights = cx.constant(Value::vector(&self.weights)?);
        let weights = cx.cast(weights, dtype)?;
        cx.prim(prim, &[x, sources, weights], dtype, shape)
    }
}

/// How the pixels of a resized axis line up with those of the original.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    input: usize,
    output: usize,
    /// Source pixels per output pixel.
    step: f32,
    aligns_corners: bool,
    has_half_pixel_centers: bool,
}

impl Grid {
    pub fn new(attrs: &Attrs, input: usize, output: usize) -> Result<Grid> {
        let aligns_corners = attrs.bool("align_corners")?;
        let has_half_pixel_centers = attrs.bool("half_pixel_centers").unwrap_or(false);
        let step = match aligns_corners && output > 1 {
            true => (input - 1) as f32 / (output - 1) as f32,
            false => input as f32 / output as f32,
        };
        Ok(Grid { input, output, step, aligns_corners, has_half_pixel_centers })
    }

    /// The source pixel at or before the centre of an output pixel, and the distance from it.
    fn locate(self, position: usize) -> (i64, f32) {
        let center = match self.has_half_pixel_centers {
            true => (position as f32 + 0.5) * self.step - 0.5,
            false => position as f32 * self.step,
        };
        (center.floor() as i64, center - center.floor())
    }

    pub fn nearest_source(self, position: usize) -> i64 {
        let offset = if self.has_half_pixel_centers { 0.5 } else { 0.0 };
        let center = (position as f32 + offset) * self.step;
        let source = if self.aligns_corners { center.round() } else { center.floor() };
        (source as i64).min(self.input as i64 - 1)
    }

    pub fn nearest(self) -> Result<Taps> {
        Taps::new(self.input, self.output, |position, tap| tap(self.nearest_source(position), 1.0))
    }

    pub fn bilinear(self) -> Result<Taps> {
        Taps::new(self.input, self.output, |position, tap| match self.locate(position) {
            (before, _) if before < 0 || before + 1 >= self.input as i64 => tap(before, 1.0),
            (before, fraction) => {
                tap(before, 1.0 - fraction);
                tap(before + 1, fraction);
            }
        })
    }

    pub fn bicubic(self) -> Result<Taps> {
        let sharpness = if self.has_half_pixel_centers { -0.5 } else { -0.75 };
        Taps::new(self.input, self.output, |position, tap| {
            let (before, fraction) = self.locate(position);
            // TensorFlow's weights come from a table with 1024 steps.
            let fraction = (fraction * 1024.0).round_ties_even() / 1024.0;
            // With half-pixel centres the edge is not repeated: what lies beyond it has no say.
            let counts = |source: i64| {
                !self.has_half_pixel_centers || (0..self.input as i64).contains(&source)
            };
            let taps = [-1, 0, 1, 2].map(|offset: i8| {
                let source = before + i64::from(offset);
                let weight = cubic(sharpness, (f32::from(offset) - fraction).abs());
                (source, if counts(source) { weight } else { 0.0 })
            });
            let total: f32 = taps.iter().map(|(_, weight)| weight).sum();
            taps.into_iter().for_each(|(source, weight)| tap(source, weight / total));
        })
    }

    /// Each output is the mean of the stretch of the source that it covers.
    pub fn area(self) -> Result<Taps> {
        Taps::new(self.input, self.output, |position, tap| {
            let (start, end) = (position as f32 * self.step, (position + 1) as f32 * self.step);
            if start == end {
                return tap(start as i64, 1.0);
            }
            for source in start.floor() as i64..end.ceil() as i64 {
                let covered = end.min((source + 1) as f32) - start.max(source as f32);
                tap(source, covered / self.step);
            }
        })
    }
}

/// Keys' cubic convolution kernel at a distance of `x`.
fn cubic(sharpness: f64, x: f32) -> f32 {
    let (a, x) = (sharpness, f64::from(x));
    (match x {
        ..1.0 => ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0,
        ..2.0 => (((x - 5.0) * x + 8.0) * x - 4.0) * a,
        _ => 0.0,
    }) as f32
}

/// A filter of `ScaleAndTranslate`: its weight at a distance, which is zero beyond the radius.
#[derive(Clone, Copy)]
pub(super) struct Kernel {
    radius: f32,
    weight: Profile,
}

type Profile = fn(f32) -> f32;

const KERNELS: &[(&str, f32, Profile)] = &[
    ("lanczos1", 1.0, |x| lanczos(1.0, x)),
    ("lanczos3", 3.0, |x| lanczos(3.0, x)),
    ("lanczos5", 5.0, |x| lanczos(5.0, x)),
    ("gaussian", 1.5, |x| if x < 1.5 { (-2.0 * x * x).exp() } else { 0.0 }),
    ("box", 1.0, |x| match x {
        ..0.5 => 1.0,
        0.5 => 0.5,
        _ => 0.0,
    }),
    ("triangle", 1.0, |x| (1.0 - x).max(0.0)),
    ("keyscubic", 2.0, |x| cubic(-0.5, x)),
    ("mitchellcubic", 2.0, |x| match x {
        ..1.0 => (7.0 / 6.0 * x - 2.0) * x * x + 8.0 / 9.0,
        ..2.0 => ((-7.0 / 18.0 * x + 2.0) * x - 10.0 / 3.0) * x + 16.0 / 9.0,
        _ => 0.0,
    }),
];

fn lanczos(radius: f32, x: f32) -> f32 {
    let angle = std::f32::consts::PI * x;
    match x {
        ..=1e-3 => 1.0,
        _ if x > radius => 0.0,
        _ => radius * angle.sin() * (angle / radius).sin() / (angle * angle),
    }
}

impl Kernel {
    pub fn named(name: &str) -> Result<Kernel> {
        let found = KERNELS.iter().find(|(known, ..)| known.eq_ignore_ascii_case(name));
        found.map(|&(_, radius, weight)| Kernel { radius, weight }).ok_or_else(|| {
            let names: Vec<_> = KERNELS.iter().map(|(name, ..)| *name).collect();
            err!("there is no kernel '{name}'; there are {}", names.join(", "))
        })
    }

    /// The taps for `output position = input position * scale + translation`. Outputs that lie
    /// outside the source have none.
    pub fn taps(
        self,
        [input, output]: [usize; 2],
        [scale, translation]: [f32; 2],
        antialias: bool,
    ) -> Result<Taps> {
        let step = 1.0 / scale;
        let spread = if antialias { step.max(1.0) } else { 1.0 };
        Taps::new(input, output, |position, tap| {
            let center = (position as f32 + 0.5) * step - step * translation;
            if !(0.0..=input as f32).contains(&center) {
                return;
            }
            let inside = |edge: f32| (edge as i64).clamp(0, input as i64 - 1);
            let first = inside((center - self.radius * spread - 0.5).ceil());
            let last = inside((center + self.radius * spread - 0.5).floor());
            let weight = |source: i64| {
                (self.weight)(((source as f32 + 0.5 - center) * spread.recip()).abs())
            };
            let total: f32 = (first..=last).map(weight).sum();
            if total.abs() >= 1000.0 * f32::MIN_POSITIVE {
                (first..=last).for_each(|source| tap(source, weight(source) / total));
            }
        })
    }
}
