//! What the [guard](super::guard) needs to know of a filter.
//!
//! Each output channel is divided by its largest weight. The *scale* of an input channel is then
//! its largest weight, and a weight is *weak* if it is far below that scale.

use std::sync::Arc;

use tenrec_core::{Result, Value};

use super::images::Images;
use super::{column, first_vector};
use crate::dense::lower::Matrices;
use crate::dense::pack::Source;
use crate::dense::weights::{Form, Weights};
use crate::io::Scratch;
use crate::simd::{Isa, MAX_LANES, Simd, with_simd};

/// A weight is weak below this share of its input channel's scale.
const WEAK: f32 = 1.0 / 256.0;

/// Keeps a channel without weights in sight, since a huge input overflows in the transform.
const LEAST_SCALE: f32 = 1e-12;

/// Times the largest input that the guard passes, it leaves the transforms room.
const LARGEST_WEIGHT: f32 = 1e12;

/// Weights that are multiples of their largest one's power of two over this count as integers.
const FINEST_GRID: f32 = 4096.0;

/// The scale of each input channel, and then the weakness.
#[derive(Clone)]
pub(super) struct Profile(Arc<Weights>);

impl Profile {
    /// Like [`new`](Self::new), once for all kernels that have this `filter`.
    pub(super) fn shared(isa: Isa, images: &Images, filter: &Value) -> Result<Option<Profile>> {
        let form = Form::Profile { source: images.filter.clone(), channels: images.in_channels };
        let weights = Weights::shared(filter, form, |filter| measure(isa, images, filter))?;
        Ok(Profile(weights).if_useful(images))
    }

    /// `None` if the filter is better applied directly to any input.
    pub(super) fn new(isa: Isa, images: &Images, filter: &[f32]) -> Result<Option<Profile>> {
        Ok(Profile(Arc::new(measure(isa, images, filter)?)).if_useful(images))
    }

    fn if_useful(self, images: &Images) -> Option<Profile> {
        // With more, hardly a window would pass.
        (self.weakness() < images.depth() as f32 / 4.0).then_some(self)
    }

    pub(super) fn scales(&self) -> &[f32] {
        &self.0[..self.0.len() - 1]
    }

    /// The most weak weights that an output channel has. Each counts by the square of how far it
    /// falls short, so a zero counts as 1.
    pub(super) fn weakness(&self) -> f32 {
        self.0[self.0.len() - 1]
    }
}

fn measure(isa: Isa, images: &Images, filter: &[f32]) -> Result<Weights> {
    let (depth, ins, outs) = (images.depth(), images.in_channels, images.out_channels);
    let mut dense;
    let filter = if images.filter == Matrices::dense(depth, outs) {
        &filter[..depth * outs]
    } else {
        assert_eq!(filter.len(), depth * outs);
        dense = Scratch::<f32>::new(depth * outs)?;
        let source = Source::new(filter, &images.filter, 0);
        // SAFETY: that is the whole filter, and the copy has its size.
        unsafe { source.gather(isa, 0..depth, 0..outs, dense.as_mut_ptr(), outs) };
        &dense[..]
    };
    let mut scratch = Scratch::<f32>::new(2 * outs.next_multiple_of(MAX_LANES))?;
    scratch.fill(0.0);
    let (peaks, weaknesses) = scratch.split_at_mut(outs.next_multiple_of(MAX_LANES));
    with_simd!(isa, V => for row in filter.chunks(outs) {
        for at in (0..outs).step_by(V::LANES) {
            first_vector::<V>(&row[at..]).abs().at_least(V::load(&peaks[at..])).store(&mut peaks[at..]);
        }
    });
    // The transforms would round the sums of integers, which are exact when computed directly.
    let is_unsuited = |(out, &peak): (usize, &f32)| {
        let unit = f32::from_bits(peak.to_bits() & f32::INFINITY.to_bits());
        let is_whole = |w: f32| w.fract() == 0.0 || (w / unit * FINEST_GRID).fract() == 0.0;
        peak > LARGEST_WEIGHT || peak > 0.0 && column(filter, outs, out).all(is_whole)
    };
    let mut profile = vec![f32::INFINITY; ins + 1];
    if peaks.iter().enumerate().any(is_unsuited) {
        return Weights::copy_of(&profile);
    }
    let factors = peaks;
    factors.iter_mut().for_each(|x| *x = if x.is_normal() { x.recip() } else { 0.0 });
    with_simd!(isa, V => for (channel, scale) in profile[..ins].iter_mut().enumerate() {
        let taps = (&filter[channel * outs..], ins * outs);
        *scale = weigh_channel::<V>(taps, &factors[..], outs, weaknesses);
    });
    let live = weaknesses.iter().zip(factors).filter(|(_, factor)| **factor > 0.0);
    profile[ins] = live.fold(0.0, |most, (&weakness, _)| weakness.max(most));
    Weights::copy_of(&profile)
}

/// Gives the scale of the input channel whose rows lie `stride` apart in `taps`, and adds its weak
/// weights to the `weaknesses` of the output channels.
#[inline(always)]
fn weigh_channel<V: Simd>(
    (taps, stride): (&[f32], usize),
    factors: &[f32],
    outs: usize,
    weaknesses: &mut [f32],
) -> f32 {
    let mut largest = V::zero();
    for at in (0..outs).step_by(V::LANES) {
        let mut peak = V::zero();
        for row in taps.chunks(stride) {
            peak = first_vector::<V>(&row[at..]).abs().at_least(peak);
        }
        largest = (peak * V::load(&factors[at..])).at_least(largest);
    }
    let scale = largest.largest();
    if scale < LEAST_SCALE {
        return LEAST_SCALE;
    }
    let unit = V::splat(-1.0 / (WEAK * scale));
    for at in (0..outs).step_by(V::LANES) {
        let (factor, mut sum) = (V::load(&factors[at..]), V::load(&weaknesses[at..]));
        for row in taps.chunks(stride) {
            let weight = first_vector::<V>(&row[at..]).abs() * factor;
            let shortfall = weight.mul_add(unit, V::splat(1.0)).at_least(V::zero());
            sum = shortfall.mul_add(shortfall, sum);
        }
        sum.store(&mut weaknesses[at..]);
    }
    scale
}
