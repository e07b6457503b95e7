//! What an instruction set must supply to multiply narrow numbers, and what is made of that.

use std::hint::black_box;
use std::sync::OnceLock;
use std::time::Instant;

use tenrec_core::Precision;

use super::activations::{self, Floats, Range};
use super::depthwise::{self, Interleave, SumRow};
use crate::dense::dequantize::Affine;
use crate::dense::lower::Matrices;
use crate::dense::tile::{self, Multiply, Progress, Strip, TileTable, tile_shapes};
use crate::simd::{Isa, Simd, with_simd};

/// A dot product of words. Integer activations are codes from 0 to 255, and weights from -128 to 127.
pub(super) trait Dot: Multiply<Self::Vector> {
    type Vector: Simd;
    /// The numbers in a word.
    const PER_WORD: usize;
    /// To keep the code small, only these heights and widths of tile. Others go a row at a time.
    const SHAPES: Option<&[[usize; 2]]> = None;
    /// With one, it also computes [depthwise] convolutions.
    const INTERLEAVE: Option<Interleave> = None;

    /// Runs `body`, compiled with the instructions. They must be available.
    fn enter<R>(body: impl FnOnce() -> R) -> R;

    /// Rounds the lanes, which for integers are in the range of the codes or NaN, and stores them.
    ///
    /// # Safety
    /// There must be room for as many narrow numbers.
    unsafe fn store(lanes: Self::Vector, to: *mut u8);
}

/// The functions for one [`Dot`].
pub(in crate::dense) struct Microkernel {
    pub name: &'static str,
    pub precision: Precision,
    pub(super) per_word: usize,
    pub(super) code_shift: u8,
    /// How many times as many products a second it computes as float32 does, where it pays at all.
    pub(super) gain: f64,
    is_available: fn(Isa) -> bool,
    pub tiles: TileTable,
    pub(super) range: fn(Floats<'_>) -> Range,
    pub(super) round: fn(Floats<'_>, Affine, [&mut [u8]; 3]),
    pub(super) round_rows: fn(Floats<'_>, &Matrices, usize, &mut [u8], &mut [Affine]),
    pub(super) depthwise: Option<(Interleave, SumRow)>,
    spin: fn(),
    beats_float32: OnceLock<bool>,
}

impl Microkernel {
    /// `is_available` must not hold unless `D`'s instructions exist, and its vectors are the set's.
    #[cfg_attr(
        not(any(test, target_arch = "x86_64", target_arch = "aarch64", feature = "relaxed-simd")),
        expect(dead_code)
    )]
    pub(super) const fn of<D: Dot>(
        name: &'static str,
        gain: f64,
        is_available: fn(Isa) -> bool,
    ) -> Self {
        Microkernel {
            name,
            precision: if D::IS_INTEGER { Precision::Int8 } else { Precision::BFloat16 },
            per_word: D::PER_WORD,
            code_shift: D::CODE_SHIFT,
            gain,
            is_available,
            tiles: TileTable { shapes: tile_shapes!(tiles, D), temporaries: D::TEMPORARIES },
            range: |floats| {
                D::enter(
                    #[inline(always)]
                    || activations::range::<D::Vector>(floats),
                )
            },
            round: activations::round_padded::<D>,
            round_rows: activations::round_rows::<D>,
            depthwise: match D::INTERLEAVE {
                Some(interleave) => Some((interleave, depthwise::sum_row::<D>)),
                None => None,
            },
            spin: || {
                D::enter(
                    #[inline(always)]
                    || spin::<D::Vector, D>(),
                )
            },
            beats_float32: OnceLock::new(),
        }
    }

    /// Times the instruction, once. Some processors have it, and run it at half float32's speed.
    pub(super) fn beats_float32(&self, isa: Isa) -> bool {
        if cfg!(target_family = "wasm") {
            return true; // There is no clock.
        }
        let time = |work: &dyn Fn()| {
            let started = Instant::now();
            work();
            started.elapsed().as_secs_f64()
        };
        *self.beats_float32.get_or_init(|| {
            let float32 = || with_simd!(isa, V => spin::<V, tile::Float32>());
            let rounds = (0..16).map(|_| (time(&float32), time(&self.spin)));
            let (exact, narrow) =
                rounds.fold((f64::MAX, f64::MAX), |a, b| (a.0.min(b.0), a.1.min(b.1)));
            exact * self.per_word as f64 >= 1.2 * narrow
        })
    }
}

pub(in crate::dense) fn available(isa: Isa) -> impl Iterator<Item = &'static Microkernel> {
    let lists: &[&'static [Microkernel]] = &[
        #[cfg(target_arch = "x86_64")]
        &super::x86::MICROKERNELS,
        #[cfg(target_arch = "aarch64")]
        &super::arm::MICROKERNELS,
        #[cfg(all(target_arch = "wasm32", feature = "relaxed-simd"))]
        &super::wasm::MICROKERNELS,
        #[cfg(test)]
        &super::portable::MICROKERNELS,
    ];
    let all = Vec::from_iter(lists.iter().copied().flatten());
    all.into_iter().filter(move |kernel| (kernel.is_available)(isa))
}

unsafe fn tiles<D: Dot, const R: usize, const W: usize>(
    isa: Isa,
    strip: &Strip<'_>,
    progress: &mut Progress,
    count: usize,
) {
    if const { !has_shape::<D>(R, W) } {
        // SAFETY: those are the same rows.
        return unsafe { tiles::<D, 1, W>(isa, strip, progress, count * R) };
    }
    D::enter(
        #[inline(always)]
        // SAFETY: the caller's promise.
        || unsafe { tile::tiles::<D::Vector, D, R, W>(isa, strip, progress, count) },
    )
}

const fn has_shape<D: Dot>(height: usize, width: usize) -> bool {
    let Some(mut shapes) = D::SHAPES else { return true };
    while let [[rows, vectors], rest @ ..] = shapes {
        if *rows == height && *vectors == width {
            return true;
        }
        shapes = rest;
    }
    height == 1
}

/// A few microseconds of independent multiplications.
#[inline(always)]
fn spin<V: Simd, M: Multiply<V>>() {
    let (factor, mut sums) = (black_box(V::zero()), [black_box(V::zero()); 12]);
    for _ in 0..1000 {
        for sum in &mut sums {
            *sum = M::multiply_add(factor.settled(), factor, *sum).settled();
        }
    }
    black_box(sums);
}
