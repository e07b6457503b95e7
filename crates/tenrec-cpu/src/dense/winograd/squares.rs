//! float32 3x3 convolutions with stride 1, in up to four times fewer multiplications.
//!
//! A task transforms a block of tiles, multiplies it by one panel of the filter after the other,
//! and transforms each result back at once, so all that lies between stays in its core's cache.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use tenrec_core::prim::Prim;
use tenrec_core::{Result, Value};

use super::formulas::{Formula, Four, Two};
use super::guard::{self, Tile};
use super::images::{Corner, Images};
use super::{point_stride, transforms};
use crate::Cpu;
use crate::dense::finish::Finish;
use crate::dense::pack::{Panels, Source};
use crate::dense::tile::{FLOAT32_TILES, Prefetch, Strip, Tiling};
use crate::dense::weights::{Form, Transform, Weights};
use crate::dense::{GRAIN, Method};
use crate::io::{Scratch, Shared};
use crate::parallel::split;
use crate::simd::with_simd;

/// A method for `prim`, if Winograd's algorithm applies and promises to be faster.
pub(super) fn plan(
    cpu: &Cpu,
    prim: &Prim,
    b: Option<&Value>,
    to_beat: f64,
) -> Result<Option<Box<dyn Method>>> {
    let Some(images) = Images::of(prim) else { return Ok(None) };
    let Some(side) = images.best_side(cpu.isa, b.is_some(), to_beat) else { return Ok(None) };
    plan_side(cpu, images, side, b)
}

/// The method with tiles of that `side`, unless the filter is unsuited.
pub(super) fn plan_side(
    cpu: &Cpu,
    images: Images,
    side: usize,
    b: Option<&Value>,
) -> Result<Option<Box<dyn Method>>> {
    let tile = Tile { outputs: [side; 2], inputs: [side + 2; 2] };
    guard::plan(cpu, (images.clone(), tile), b, || {
        let cpu = &cpu.limited(images.cost(cpu.isa, side, true) as usize, 4 * GRAIN);
        Ok(if side == 2 {
            Box::new(Winograd::<Two, 4, 2>::new(cpu, images, b)?)
        } else {
            Box::new(Winograd::<Four, 6, 4>::new(cpu, images, b)?)
        })
    })
}

/// The side of the tiles that [`plan`] chooses.
#[cfg(test)]
pub(in crate::dense) fn side(cpu: &Cpu, prim: &Prim, is_constant: bool) -> Option<usize> {
    Images::of(prim)?.best_side(cpu.isa, is_constant, 1.0)
}

/// Into how many tasks to cut the tiles and the panels, when a tile has `depth` floats of input.
fn partition(threads: usize, tiles: usize, depth: usize, panels: &Panels) -> [usize; 2] {
    /// A block's input should fit the second cache, beside the rest.
    const BLOCK_FLOATS: usize = 40_000;
    /// With fewer tiles than this, a block waits for a large filter to stream by.
    const ENOUGH: usize = 24;
    let is_large = panels.packed_len(0..panels.count, depth) > 1 << 18;
    let most =
        if is_large { 2 * ENOUGH + 6 } else { (BLOCK_FLOATS / depth / 6 * 6).clamp(12, ENOUGH) };
    let down = tiles.div_ceil(most);
    if is_large && tiles < ENOUGH * threads {
        let across = threads.min(panels.count);
        [down.max(threads / across).min(tiles), across]
    } else {
        [down.next_multiple_of(threads).min(tiles), 1]
    }
}

struct Winograd<F, const IN: usize, const OUT: usize> {
    cpu: Cpu,
    images: Images,
    panels: Panels,
    /// The transformed filter: for each panel, the input channels of one point after the other.
    weights: Option<Arc<Weights>>,
    /// Into how many tasks the tiles and the panels are cut.
    parts: [usize; 2],
    /// The offsets of the input channels, and of a block's tiles before and after the product.
    channels: Vec<isize>,
    in_rows: Vec<isize>,
    out_rows: Vec<isize>,
    formula: PhantomData<F>,
}

impl<F: Formula<IN, OUT>, const IN: usize, const OUT: usize> Winograd<F, IN, OUT> {
    fn new(cpu: &Cpu, images: Images, filter: Option<&Value>) -> Result<Self> {
        let (tiles, ins, outs) = (images.tiles(OUT), images.in_channels, images.out_channels);
        let panels = Panels::new(cpu.isa, usize::MAX, outs);
        let [down, across] = partition(cpu.threads, tiles, IN * IN * ins, &panels);
        let rows = |stride| (0..tiles.div_ceil(down)).map(|row| (row * stride) as isize).collect();
        let mut method = Winograd {
            cpu: cpu.clone(),
            images,
            panels,
            weights: None,
            parts: [down, across],
            channels: (0..ins as isize).collect(),
            in_rows: rows(ins),
            out_rows: rows(panels.stride(0)),
            formula: PhantomData,
        };
        if let Some(filter) = filter {
            let transform = Some(Transform { tile: [OUT; 2], taps: [3; 2] });
            let form = Form::Packed { source: method.images.filter.clone(), panels, transform };
            // SAFETY: the constant is the filter, whose transform writes all of that length.
            let transform = |filter: &[f32]| unsafe {
                Weights::new(method.weights_len(), |to| method.transform_filter(filter, to))
            };
            method.weights = Some(Weights::shared(filter, form, transform)?);
        }
        Ok(method)
    }

    fn depth(&self) -> usize {
        IN * IN * self.images.in_channels
    }

    fn weights_len(&self) -> usize {
        self.panels.packed_len(0..self.panels.count, self.depth())
    }

    unsafe fn transform_filter(&self, filter: &[f32], to: Shared<'_, f32>) -> Result<()> {
        let (panels, ins) = (&self.panels, self.images.in_channels);
        self.cpu.try_for_each(panels.count, |panel| {
            let len = ins * panels.stride(panel);
            let mut taps = Scratch::<f32>::new(9 * len)?;
            let source = Source::new(filter, &self.images.filter, 0);
            let to = to.as_ptr();
            // SAFETY: the scratch memory holds the panel, and each task has its own part of `to`.
            unsafe {
                panels.pack(self.cpu.isa, source, 0..9 * ins, panel..panel + 1, taps.as_mut_ptr());
                let (taps, to) = (taps.as_ptr(), to.add(panels.packed_len(0..panel, self.depth())));
                with_simd!(self.cpu.isa, V => transforms::filter::<V, F, IN, OUT>(taps, len, to));
            }
            Ok(())
        })
    }

    /// Computes `panels` of `tiles`.
    unsafe fn run_block(
        &self,
        [tiles, panels]: [Range<usize>; 2],
        input: &[f32],
        weights: &[f32],
        out: *mut f32,
        finish: &Finish<'_>,
    ) -> Result<()> {
        let (images, isa, ins) = (&self.images, self.cpu.isa, self.images.in_channels);
        let (count, row) = (tiles.len(), self.panels.stride(0));
        let (in_stride, out_stride) = (point_stride(count, ins), point_stride(count, row));
        let mut scratch = Scratch::<f32>::new(IN * IN * (in_stride + out_stride) + ins)?;
        let (patches, rest) = scratch.split_at_mut(IN * IN * in_stride);
        let (sums, zeros) = rest.split_at_mut(IN * IN * out_stride);
        zeros.fill(0.0);
        let (patches, sums, zeros) = (patches.as_mut_ptr(), sums.as_mut_ptr(), zeros.as_ptr());
        let later = tiles.end..images.tiles(OUT).min(tiles.end + count);
        let prefetches = images.are_large();
        let corners: smallvec::SmallVec<[Corner; 64]> =
            tiles.map(|tile| images.corner(tile, OUT)).collect();

        with_simd!(isa, V => for (tile, &corner) in corners.iter().enumerate() {
            let to = (patches.wrapping_add(tile * ins), in_stride);
            // SAFETY: the caller vouches for the input, and each point has a row for each tile.
            unsafe { transforms::input::<V, F, IN, OUT>(images, input.as_ptr(), zeros, corner, to) }
        });
        for panel in panels.clone() {
            let tiling = Tiling::new(isa, &FLOAT32_TILES, count, self.panels.width(panel));
            let stride = self.panels.stride(panel);
            let mut b = weights[self.panels.packed_len(0..panel, self.depth())..].as_ptr();
            for point in 0..IN * IN {
                let next = b.wrapping_add(ins * stride);
                let strip = Strip {
                    a: patches.wrapping_add(point * in_stride),
                    a_rows: &self.in_rows,
                    a_columns: &self.channels,
                    adjacent: ins,
                    b,
                    b_stride: stride as isize,
                    columns: stride,
                    out: sums,
                    start: (point * out_stride) as isize,
                    out_rows: &self.out_rows,
                    accumulate: false,
                    finish: None,
                    channel: 0,
                    dequantize: Default::default(),
                    prefetches_output: false,
                    prefetch: Prefetch::Run(next, ins * stride),
                };
                if prefetches && panel == panels.start {
                    // The products stay in the cache, so memory is free for what follows them.
                    for tile in split(count, IN * IN, point) {
                        images.prefetch_output(out, corners[tile], OUT);
                        if tile < later.len() {
                            let corner = images.corner(later.start + tile, OUT);
                            images.prefetch_input(input.as_ptr(), corner, OUT);
                        }
                    }
                }
                // SAFETY: the strip is one point of the patches, the weights and the sums.
                unsafe { tiling.multiply(&strip) };
                b = next;
            }
            let channels = self.panels.columns(panel..panel + 1);
            with_simd!(isa, V => for (tile, &corner) in corners.iter().enumerate() {
                let from = (sums.wrapping_add(tile * row).cast_const(), out_stride);
                let transform = transforms::output::<V, F, IN, OUT>;
                // SAFETY: the caller owns these channels of the tile.
                unsafe { transform(images, from, corner, &channels, out, finish) };
            });
        }
        let channels = self.panels.columns(panels);
        let pixels = corners.iter().flat_map(|&corner| {
            let ([rows, columns], first) = (images.extent(corner, OUT), images.place(corner));
            let starts = (0..rows).map(move |row| first + row * images.row_len() + channels.start);
            starts.flat_map(move |at| (0..columns).map(move |x| at + x * images.out_channels))
        });
        // SAFETY: the caller owns these channels of the tiles.
        unsafe { finish.activate(isa, out, pixels.map(|at| at as isize), channels.len()) };
        Ok(())
    }
}

impl<F: Formula<IN, OUT>, const IN: usize, const OUT: usize> Method for Winograd<F, IN, OUT> {
    unsafe fn run(
        &self,
        a: &[f32],
        b: &[f32],
        out: Shared<'_, f32>,
        finish: &Finish<'_>,
    ) -> Result<()> {
        let mut transformed;
        let weights = match &self.weights {
            Some(weights) => &weights[..],
            None => {
                transformed = Scratch::<f32>::new(self.weights_len())?;
                // SAFETY: the caller vouches for the filter.
                unsafe { self.transform_filter(b, Shared::new(&mut transformed)) }?;
                &transformed[..]
            }
        };
        let ([down, across], tiles) = (self.parts, self.images.tiles(OUT));
        self.cpu.try_for_each(down * across, |index| {
            let panels = split(self.panels.count, across, index / down);
            let block = [split(tiles, down, index % down), panels];
            // SAFETY: the caller vouches for the operands, and no two tasks share an output.
            unsafe { self.run_block(block, a, weights, out.as_ptr(), finish) }
        })
    }
}
