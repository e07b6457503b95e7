//! Depthwise convolution of channels that do not fill a vector. With a stride of 1, a row of pixels
//! is one run of numbers, in which each tap lies a fixed distance from its output.

use bytemuck::Pod;
use smallvec::SmallVec;
use tenrec_core::Result;

use super::Geometry;
use crate::dense::finish::Finish;
use crate::dense::storage::{BFloat16, Codes, Float32, Format, Storage};
use crate::dense::{GRAIN, Method};
use crate::io::{Scratch, Shared};
use crate::simd::{MAX_LANES, Simd, with_simd};

/// The vectors of a tile.
const WIDTH: usize = 4;
const MOST: usize = WIDTH * MAX_LANES;

/// A tile's worth of clear lanes, of set ones, and of clear ones again.
static MASKS: [f32; 3 * MOST] = {
    let (mut masks, mut lane) = ([0.0; 3 * MOST], MOST);
    while lane < 2 * MOST {
        masks[lane] = f32::from_bits(!0);
        lane += 1;
    }
    masks
};

pub(super) fn suits(geometry: &Geometry) -> bool {
    let (Geometry { across, channels, .. }, lanes) = (geometry, geometry.cpu.isa.lanes());
    *channels < lanes
        && across.stride == 1
        && across.dilation <= across.input
        && across.output.min(across.input) * channels >= WIDTH * lanes
}

pub(super) struct Flat {
    geometry: Geometry,
    input: Storage,
    run_row: unsafe fn(&Flat, Row<'_>),
}

/// One row of the output.
struct Row<'a> {
    input: &'a [u8],
    taps: &'a [Tap],
    /// Its operands are repeated like the weights.
    finish: &'a Finish<'a>,
    out: *mut f32,
    start: usize,
}

#[derive(Clone, Copy)]
struct Tap {
    /// The element at which its row of the input starts, and how far along that it lies.
    row: usize,
    shift: isize,
    weights: *const f32,
}

impl Flat {
    pub(super) fn new(geometry: Geometry, input: Storage) -> Flat {
        let run_row = match input {
            Storage::Float32 => Flat::row::<Float32>,
            Storage::BFloat16 => Flat::row::<BFloat16>,
            Storage::Codes(_) => Flat::row::<Codes>,
        };
        Flat { geometry, input, run_row }
    }

    /// The length to which numbers by channel are repeated, so that a tile can start at any.
    fn period(&self) -> usize {
        (self.geometry.channels + MOST).next_multiple_of(MAX_LANES)
    }

    unsafe fn row<F: Format>(&self, Row { input, taps, finish, out, start }: Row<'_>) {
        let Geometry { ref cpu, across, channels, .. } = self.geometry;
        let (len, in_len) = (across.output * channels, (across.input * channels) as isize);
        let (lowest, highest) =
            taps.iter().fold((0, 0), |(a, b), it| (it.shift.min(a), it.shift.max(b)));
        with_simd!(cpu.isa, V => {
            let (tile, zero) = (WIDTH * V::LANES, self.input.zero::<V>());
            let (mut phase, phase_step) = (0, tile % channels);
            for index in 0..len.div_ceil(tile) {
                // The last tile overlaps the one before it.
                let at = (index * tile).min(len - tile);
                if at < index * tile {
                    phase = at % channels;
                }
                let is_inside = at as isize + lowest >= 0 && (at + tile) as isize + highest <= in_len;
                let mut sums = [V::zero(); WIDTH];
                // SAFETY: only bytes of the input are read, and the tile lies in the caller's row.
                unsafe {
                    for tap in taps {
                        let first = at as isize + tap.shift;
                        let byte = (tap.row as isize + first) * F::SIZE as isize;
                        let (mut from, weights) = (input.as_ptr().wrapping_offset(byte), tap.weights.add(phase));
                        if is_inside {
                            for (vector, sum) in sums.iter_mut().enumerate() {
                                let x = F::read(from.add(vector * V::LANES * F::SIZE), zero);
                                *sum = x.mul_add(V::read(weights.add(vector * V::LANES)), *sum);
                            }
                            continue;
                        }
                        let (begin, end) = ((-first).max(0), (in_len - first).min(tile as isize));
                        if begin >= end {
                            continue;
                        }
                        let (begin, end, mut spare) = (begin as usize, end as usize, None);
                        if byte < 0 || byte as usize + tile * F::SIZE > input.len() {
                            let copy = spare.insert([0u8; MOST * size_of::<f32>()]).as_mut_ptr();
                            let (skipped, bytes) = (begin * F::SIZE, (end - begin) * F::SIZE);
                            copy.add(skipped).copy_from_nonoverlapping(from.wrapping_add(skipped), bytes);
                            from = copy;
                        }
                        // An input row is no shorter than a tile, so only one end can be padding.
                        let masks = MASKS.as_ptr().add(if begin > 0 { MOST - begin } else { 2 * MOST - end });
                        for (vector, sum) in sums.iter_mut().enumerate() {
                            let lane = vector * V::LANES;
                            let x = F::read(from.add(lane * F::SIZE), zero);
                            let product = x.mul_add(V::read(weights.add(lane)), *sum);
                            let mask = V::read(masks.add(lane));
                            *sum = *sum ^ ((*sum ^ product) & mask);
                        }
                    }
                    let (mut sums, place, mut buffer) = ([sums], start + at, [0.0; MOST]);
                    finish.apply(&mut sums, &[place as isize], phase);
                    let to = if finish.store.is_some() { buffer.as_mut_ptr() } else { out.add(place) };
                    for (vector, sum) in sums[0].iter().enumerate() {
                        sum.write(to.add(vector * V::LANES));
                    }
                    if let Some(store) = finish.store {
                        store.put(cpu.isa, &mut buffer, place as isize, &[0], tile);
                    }
                }
                phase += phase_step;
                phase -= if phase >= channels { channels } else { 0 };
            }
        })
    }
}

impl<A: Pod> Method<A> for Flat {
    unsafe fn run(
        &self,
        a: &[A],
        b: &[f32],
        out: Shared<'_, f32>,
        finish: &Finish<'_>,
    ) -> Result<()> {
        let (geometry @ &Geometry { ref cpu, across, channels, .. }, period) =
            (&self.geometry, self.period());
        let sources =
            finish.by_channel.into_iter().map(Option::unwrap_or_default).chain(b.chunks(channels));
        let mut repeated = Scratch::<f32>::new((3 + b.len() / channels) * period)?;
        for (to, from) in repeated.chunks_mut(period).zip(sources) {
            to.iter_mut().zip(from.iter().cycle()).for_each(|(to, from)| *to = *from);
        }
        let (operands, weights) = repeated.split_at(3 * period);
        let mut finish = *finish;
        for (operand, repeated) in finish.by_channel.iter_mut().zip(operands.chunks(period)) {
            *operand = operand.and(Some(repeated));
        }
        let (row_len, taps) = (across.output * channels, b.len() / channels);
        let work = (taps + 4) * row_len / cpu.isa.lanes();
        geometry.with_channels_repeated(bytemuck::cast_slice(a), |input| {
            cpu.for_ranges(geometry.rows(|w| w.output), GRAIN / work, |rows| {
                let mut taps = SmallVec::<[Tap; 32]>::new();
                for row in rows {
                    taps.clear();
                    geometry.for_each_source(row, |source, filter_row| {
                        taps.extend((0..across.size).map(|tap| Tap {
                            row: source * across.input * channels,
                            shift: ((tap * across.dilation) as isize - across.pad as isize)
                                * channels as isize,
                            weights: weights[(filter_row * across.size + tap) * period..].as_ptr(),
                        }));
                    });
                    let (out, start) = (out.as_ptr(), row * row_len);
                    // SAFETY: the caller vouches for the operands, and each row belongs to one task.
                    unsafe {
                        (self.run_row)(
                            self,
                            Row { input, taps: &taps, finish: &finish, out, start },
                        );
                        finish.activate(cpu.isa, out, [start as isize], row_len);
                    }
                }
            })
        })
    }
}
