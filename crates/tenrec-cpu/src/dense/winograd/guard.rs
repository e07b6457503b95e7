//! Finds the output pixels that a tile's rounding could harm, and computes those directly.
//!
//! A pixel's *mass* is the sum of its magnitudes, each times its channel's [scale](super::profile).
//! The rounding error in a tile grows with the largest mass that the tile reads. So a window must
//! have a fair share of that mass itself, without what may meet weak weights. By Cauchy and
//! Schwarz, that is at most the root of the filter's weakness times the window's sum of squares.
//!
//! Every output of a window that passes thus has products of its own that are far larger than its
//! error. A window of zeros passes only if its whole tile reads zeros.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use tenrec_core::{Result, Value};

use super::first_vector;
use super::images::Images;
use super::profile::Profile;
use crate::Cpu;
use crate::dense::blocking::CACHED_FLOATS;
use crate::dense::blocking::Known;
use crate::dense::finish::Finish;
use crate::dense::grid::blocks;
use crate::dense::lower::{Matrices, Product};
use crate::dense::{Direct, GRAIN, Method, gemm};
use crate::io::{Scratch, Shared};
use crate::simd::{MAX_LANES, Simd, prefetch, with_simd};

/// The share of its tile's largest mass that a window must have.
const FAIR_SHARE: f32 = 0.25;

/// Outside these masses, squares may underflow or overflow.
const LEAST_MASS: f32 = 1e-15;
const LARGEST_MASS: f32 = 1e17;

/// If more than one pixel in this many fails, all are computed directly.
const MOST_FAILING: usize = 4;

/// The fewest windows that are computed together, so that they share the packing of the filter.
const FEWEST_WINDOWS: usize = 256;

/// The pixels whose masses are kept at once.
const BAND_PIXELS: usize = 1 << 15;

/// How many floats ahead the input is fetched while it is weighed.
const AHEAD: usize = 1024;

/// Along each axis, the outputs of a tile and the inputs that it reads.
#[derive(Clone, Copy)]
pub(super) struct Tile {
    pub outputs: [usize; 2],
    pub inputs: [usize; 2],
}

struct Guarded {
    cpu: Cpu,
    images: Images,
    tile: Tile,
    /// That of a constant filter.
    profile: Option<Profile>,
    winograd: Box<dyn Method>,
}

/// The method that `winograd` makes with a guard around it, unless the `filter` is unsuited.
pub(super) fn plan(
    cpu: &Cpu,
    (images, tile): (Images, Tile),
    filter: Option<&Value>,
    winograd: impl FnOnce() -> Result<Box<dyn Method>>,
) -> Result<Option<Box<dyn Method>>> {
    let profile =
        match filter.map(|filter| Profile::shared(cpu.isa, &images, filter)).transpose()? {
            Some(None) => return Ok(None),
            profile => profile.flatten(),
        };
    let (cpu, winograd) = (cpu.clone(), winograd()?);
    Ok(Some(Box::new(Guarded { cpu, images, tile, profile, winograd })))
}

impl Method for Guarded {
    unsafe fn run(
        &self,
        a: &[f32],
        b: &[f32],
        out: Shared<'_, f32>,
        finish: &Finish<'_>,
    ) -> Result<()> {
        let profile = match &self.profile {
            None => Profile::new(self.cpu.isa, &self.images, b)?,
            constant => constant.clone(),
        };
        let failing = profile.map(|profile| self.failing_pixels(a, &profile)).transpose()?;
        // SAFETY: the caller vouches for the operands, which are those of the same primitive.
        unsafe {
            match failing.filter(|failing| failing.len() * MOST_FAILING <= self.images.tiles(1)) {
                Some(failing) => {
                    self.winograd.run(a, b, out, finish)?;
                    self.compute(&failing, [a, b], out.as_ptr(), finish)
                }
                None => Direct::of(&self.cpu, self.images.lowered()?, None, Known::Constant)?
                    .run(a, b, out, finish),
            }
        }
    }
}

impl Guarded {
    /// The tiles along each axis.
    fn tiles(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.images.windows[axis].output.div_ceil(self.tile.outputs[axis]))
    }

    /// The inputs that `tiles` neighbouring tiles read along `axis`, with their padding.
    fn reach(&self, axis: usize, tiles: usize) -> usize {
        (tiles - 1) * self.tile.outputs[axis] + self.tile.inputs[axis]
    }

    /// In order.
    fn failing_pixels(&self, input: &[f32], profile: &Profile) -> Result<Vec<usize>> {
        let ([down, across], failing) = (self.tiles(), Mutex::new(Vec::new()));
        let row = self.reach(1, across) * self.tile.outputs[0];
        let work = row * (self.images.in_channels.div_ceil(self.cpu.isa.lanes()) + 4);
        self.cpu.try_for_ranges(self.images.batch * down, GRAIN / 2 / work, |rows| {
            let mut found = Vec::new();
            for image in rows.start / down..rows.end.div_ceil(down) {
                let own =
                    rows.start.saturating_sub(image * down)..down.min(rows.end - image * down);
                for rows in blocks(own, (BAND_PIXELS / row).max(self.tile.inputs[0])) {
                    let band = Band { guarded: self, profile, image, rows };
                    with_simd!(self.cpu.isa, V => band.test::<V>(input, &mut found))?;
                }
            }
            failing.lock().unwrap_or_else(PoisonError::into_inner).append(&mut found);
            Ok(())
        })?;
        let mut failing = failing.into_inner().unwrap_or_else(PoisonError::into_inner);
        failing.sort_unstable();
        Ok(failing)
    }

    /// Computes `pixels` of the output as their windows times the filter.
    ///
    /// # Safety
    /// The operands must be the primitive's, and the output the caller's to write.
    unsafe fn compute(
        &self,
        pixels: &[usize],
        [input, filter]: [&[f32]; 2],
        out: *mut f32,
        finish: &Finish<'_>,
    ) -> Result<()> {
        let (Guarded { cpu, images, .. }, depth) = (self, self.images.depth());
        let outs = images.out_channels;
        for pixels in pixels.chunks((CACHED_FLOATS / depth).max(FEWEST_WINDOWS)) {
            let mut windows = Scratch::<f32>::new(pixels.len() * depth)?;
            let mut sums = Scratch::<f32>::new(pixels.len() * outs)?;
            for (&pixel, to) in pixels.iter().zip(windows.chunks_mut(depth)) {
                images.copy_window(input, pixel, to);
            }
            let [a, c] = [depth, outs].map(|columns| Matrices::dense(pixels.len(), columns));
            let product = Product { a, b: images.filter.clone(), c, channel_step: 0 };
            // SAFETY: the product is of these windows and the filter, and the pixels are outputs.
            unsafe {
                let to = Shared::new(&mut sums);
                gemm::plan(cpu, product, None, Known::Constant)?.run(
                    &windows,
                    filter,
                    to,
                    &Finish::NOTHING,
                )?;
                with_simd!(cpu.isa, V => for first in (0..outs).step_by(V::LANES) {
                    let channels = finish.for_channels(first, V::LANES.min(outs - first));
                    for (pixel, sums) in pixels.iter().zip(sums.chunks(outs)) {
                        let at = (pixel * outs + first) as isize;
                        channels.store(first_vector::<V>(&sums[first..]), out, at);
                    }
                });
                finish.activate(cpu.isa, out, pixels.iter().map(|at| (at * outs) as isize), outs);
            }
        }
        Ok(())
    }
}

/// Some rows of tiles of one image.
struct Band<'a> {
    guarded: &'a Guarded,
    profile: &'a Profile,
    image: usize,
    rows: Range<usize>,
}

impl Band<'_> {
    /// Adds the pixels that fail to `found`.
    #[inline(always)]
    fn test<V: Simd>(&self, input: &[f32], found: &mut Vec<usize>) -> Result<()> {
        let Guarded { images: Images { windows: [down, across], .. }, tile, .. } = self.guarded;
        let height = self.guarded.reach(0, self.rows.len());
        // Vectors may stick out of a row.
        let stride =
            self.guarded.reach(1, self.guarded.tiles()[1]).next_multiple_of(MAX_LANES) + MAX_LANES;
        let mut scratch = Scratch::<f32>::new((2 * height + 4) * stride)?;
        scratch.fill(0.0);
        let (masses, rest) = scratch.split_at_mut(height * stride);
        let (squares, rest) = rest.split_at_mut(height * stride);
        let (limits, rest) = rest.split_at_mut(stride);
        let (peaks, rest) = rest.split_at_mut(stride);
        let (mass_columns, square_columns) = rest.split_at_mut(stride);
        self.weigh::<V>(input, stride, masses, squares);

        let first = self.rows.start * tile.outputs[0];
        for row in first..down.output.min(self.rows.end * tile.outputs[0]) {
            let top = (row - first) * stride;
            if row % tile.outputs[0] == 0 {
                let patch = &masses[top..][..tile.inputs[0] * stride];
                find_limits::<V>(patch, tile, peaks, &mut limits[..across.output]);
            }
            for at in (0..stride - MAX_LANES).step_by(V::LANES) {
                add_up::<V>(&masses[top + at..], down.size, stride).store(&mut mass_columns[at..]);
                add_up::<V>(&squares[top + at..], down.size, stride)
                    .store(&mut square_columns[at..]);
            }
            for at in (0..across.output).step_by(V::LANES) {
                let mass = add_up::<V>(&mass_columns[at..], across.size, 1);
                let square = add_up::<V>(&square_columns[at..], across.size, 1);
                let weak = (square * V::splat(self.profile.weakness())).sqrt();
                let margin = mass - weak - V::load(&limits[at..]);
                if V::any(V::either(margin.lt(V::zero()), margin.is_nan())) {
                    let start = (self.image * down.output + row) * across.output;
                    let lanes = (at..across.output.min(at + V::LANES)).zip(margin.to_array());
                    found
                        .extend(lanes.filter(|(_, x)| *x < 0.0 || x.is_nan()).map(|x| start + x.0));
                }
            }
        }
        Ok(())
    }

    /// Finds the mass and the sum of squares of each pixel that the band reads, but for padding.
    #[inline(always)]
    fn weigh<V: Simd>(
        &self,
        input: &[f32],
        stride: usize,
        masses: &mut [f32],
        squares: &mut [f32],
    ) {
        let Guarded { images: Images { windows: [down, across], .. }, tile, .. } = self.guarded;
        let scales = self.profile.scales();
        let (channels, width) = (scales.len(), across.input.min(stride - MAX_LANES - across.pad));
        let rows = masses.chunks_mut(stride).zip(squares.chunks_mut(stride));
        for (row, (masses, squares)) in (self.rows.start * tile.outputs[0]..).zip(rows) {
            let Some(row) = down.source(row, 0) else { continue };
            let first = (self.image * down.input + row) * across.input;
            let pixels = &input[first * channels..][..width * channels];
            let (masses, squares) = (&mut masses[across.pad..], &mut squares[across.pad..]);
            for at in (0..width).step_by(4) {
                let [mass, square] = weigh_four::<V>(&pixels[at * channels..], scales);
                masses[at..at + 4].copy_from_slice(&mass);
                squares[at..at + 4].copy_from_slice(&square);
            }
            for beyond in width..width.next_multiple_of(4) {
                (masses[beyond], squares[beyond]) = (0.0, 0.0);
            }
        }
    }
}

/// The masses and the sums of squares of the first four `pixels`. The last stands in for any
/// that are missing.
#[inline(always)]
fn weigh_four<V: Simd>(pixels: &[f32], scales: &[f32]) -> [[f32; 4]; 2] {
    let (channels, mut starts) = (scales.len(), [pixels.as_ptr(); 4]);
    let last = pixels.len().checked_sub(channels).expect("a whole pixel");
    for (index, start) in starts.iter_mut().enumerate() {
        *start = start.wrapping_add(last.min(index * channels));
    }
    let (mut masses, mut squares) = ([V::zero(); 4], [V::zero(); 4]);
    macro_rules! add {
        ($channel:expr, $read:path $(, $count:expr)?) => {
            let scale = $read(scales.as_ptr().add($channel) $(, $count)?);
            for ((mass, square), start) in masses.iter_mut().zip(&mut squares).zip(starts) {
                prefetch(start.wrapping_add($channel + AHEAD));
                let scaled = $read(start.add($channel) $(, $count)?).abs() * scale;
                (*mass, *square) = (*mass + scaled, scaled.mul_add(scaled, *square));
            }
        };
    }
    // SAFETY: each start is followed by a whole pixel, and no more than its channels are read.
    unsafe {
        for vector in 0..channels / V::LANES {
            add!(vector * V::LANES, V::read);
        }
        if let rest @ 1.. = channels % V::LANES {
            add!(channels - rest, V::read_first, rest);
        }
    }
    [V::sums(masses), V::sums(squares)]
}

/// The sum of `count` vectors that lie `stride` apart.
#[inline(always)]
fn add_up<V: Simd>(values: &[f32], count: usize, stride: usize) -> V {
    let mut sum = V::load(values);
    for index in 1..count {
        sum = sum + V::load(&values[index * stride..]);
    }
    sum
}

/// Finds the mass that each window in a row of tiles must have, from the masses that they read.
#[inline(always)]
fn find_limits<V: Simd>(masses: &[f32], tile: &Tile, peaks: &mut [f32], limits: &mut [f32]) {
    for at in (0..peaks.len()).step_by(V::LANES) {
        let mut peak = V::zero();
        for row in masses.chunks_exact(peaks.len()) {
            let mass = V::load(&row[at..]);
            peak = V::select(
                mass.lt(V::splat(LARGEST_MASS)),
                mass.at_least(peak),
                V::splat(f32::INFINITY),
            );
        }
        peak.store(&mut peaks[at..]);
    }
    for (index, limits) in limits.chunks_mut(tile.outputs[1]).enumerate() {
        // Floats without a sign are ordered as their bits are.
        let read = peaks[index * tile.outputs[1]..][..tile.inputs[1]].iter();
        limits.fill(match f32::from_bits(read.fold(0, |peak, x| x.to_bits().max(peak))) {
            0.0 => 0.0,
            peak => (peak * FAIR_SHARE).max(LEAST_MASS),
        });
    }
}
