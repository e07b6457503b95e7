//! 3-D convolutions with a constant filter, as 2-D ones by [squares](super::squares).
//!
//! The planes that the filter spans are stacked as channels, for one chunk of the output at a time,
//! so the stack stays in the cache.

use tenrec_core::prim::{Prim, Window};
use tenrec_core::{Result, Value};

use super::images::Images;
use super::squares;
use crate::Cpu;
use crate::dense::Method;
use crate::dense::finish::Finish;
use crate::dense::grid::Grid;
use crate::io::{Scratch, Shared};
use crate::simd::{Isa, Simd, with_simd};

/// The floats of a stack that leave room in the second cache for the transforms.
const STACK_FLOATS: usize = 1 << 16;

/// The fewest output pixels of a chunk, which share one pass over the filter.
const FEWEST_PIXELS: usize = 768;

/// The share of the time that is left for the convolution, once the planes are stacked.
const AFTER_STACKING: f64 = 0.85;

#[derive(Clone)]
struct Geometry {
    /// The window across the planes.
    depth: Window,
    /// Of the stacks of all the output's planes.
    images: Images,
    /// The planes and rows of a whole chunk. One of several planes has all their rows.
    chunk: [usize; 2],
}

impl Geometry {
    fn of(prim: &Prim) -> Option<Geometry> {
        let Prim::Conv(conv, _) = prim else { return None };
        let &[depth, down, across] = &conv.windows[..] else { return None };
        let (ins, outs) = (conv.in_channels, conv.out_channels);
        let mut flat = conv.clone();
        flat.windows.remove(0);
        (flat.batch, flat.in_channels) = (conv.batch * depth.output, depth.size * ins);
        let mut images = Images::three_by_three(&flat).filter(|it| it.tiles(1) * it.depth() > 0)?;
        let tap = (ins * outs) as isize;
        images.filter.rows = Grid::new([(9, tap), (depth.size, 9 * tap), (ins, outs as isize)]);
        let pixels = (STACK_FLOATS / images.in_channels).max(FEWEST_PIXELS);
        let rows = (pixels / across.output).max(1).next_multiple_of(4);
        let chunk = match rows / down.output {
            0 => [1, down.output.div_ceil(down.output.div_ceil(rows)).next_multiple_of(4)],
            planes => [planes.min(images.batch), down.output],
        };
        Some(Geometry { depth, images, chunk })
    }

    /// The convolution of one chunk. Its stack includes the rows of padding.
    fn of_chunk(&self, [planes, rows]: [usize; 2]) -> Images {
        let [down, across] = self.images.windows;
        let down = Window { input: rows + down.size - 1, output: rows, pad: 0, ..down };
        Images { batch: planes, windows: [down, across], ..self.images.clone() }
    }

    /// All planes, and the rows of each.
    fn extent(&self) -> [usize; 2] {
        [self.images.batch, self.images.windows[0].output]
    }

    fn chunks(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.extent()[axis].div_ceil(self.chunk[axis]))
    }

    /// The first plane and row of a chunk, and how many of each it has.
    fn locate(&self, index: usize) -> [[usize; 2]; 2] {
        // Neighbours in the order lie above each other, and so read mostly the same input.
        let [planes, _] = self.chunks();
        let first = [index % planes * self.chunk[0], index / planes * self.chunk[1]];
        [first, [0, 1].map(|axis| self.chunk[axis].min(self.extent()[axis] - first[axis]))]
    }

    /// Fills row `row` of the padded stack for output plane `plane`.
    fn stack_row(&self, isa: Isa, input: &[f32], [plane, row]: [usize; 2], to: &mut [f32]) {
        let (Geometry { depth, images, .. }, [down, across]) = (self, self.images.windows);
        let channels = images.in_channels / depth.size;
        for tap in 0..depth.size {
            let pixels = to.chunks_exact_mut(images.in_channels);
            let pixels = pixels.map(|pixel| &mut pixel[tap * channels..][..channels]);
            let Some((source, row)) =
                depth.source(plane % depth.output, tap).zip(down.source(row, 0))
            else {
                pixels.for_each(|pixel| pixel.fill(0.0));
                continue;
            };
            let row = (plane / depth.output * depth.input + source) * down.input + row;
            let pairs = pixels.zip(input[row * across.input * channels..].chunks_exact(channels));
            // A call for each pixel would take longer than its few vectors.
            with_simd!(isa, V => for (to, from) in pairs {
                let whole = channels / V::LANES * V::LANES;
                (0..whole).step_by(V::LANES).for_each(|at| V::load(&from[at..]).store(&mut to[at..]));
                if whole < channels {
                    to[whole..].copy_from_slice(&from[whole..]);
                }
            });
        }
    }
}

/// A method for `prim`, if the algorithm applies and promises to be faster.
pub(super) fn plan(
    cpu: &Cpu,
    prim: &Prim,
    b: Option<&Value>,
    to_beat: f64,
) -> Result<Option<Box<dyn Method>>> {
    let Some(geometry) = b.and_then(|_| Geometry::of(prim)) else { return Ok(None) };
    let whole = geometry.of_chunk(geometry.chunk);
    let Some(side) = whole.best_side(cpu.isa, true, to_beat * AFTER_STACKING) else {
        return Ok(None);
    };
    let count: usize = geometry.chunks().iter().product();
    // Few chunks take turns, and each gets all the threads.
    let alone = cpu.limited(0, 1);
    let (outer, inner) = if count < 4 * cpu.threads { (&alone, cpu) } else { (cpu, &alone) };
    let method = |size| squares::plan_side(inner, geometry.of_chunk(size), side, b);
    let methods = method(geometry.chunk)?.zip(method(geometry.locate(count - 1)[1])?);
    let Some((whole, last)) = methods else { return Ok(None) };
    let (outer, inner) = (outer.clone(), inner.clone());
    Ok(Some(Box::new(Volumes { outer, inner, geometry, whole, last })))
}

/// Whether [`plan`] would try it on a constant filter.
pub(super) fn pays(cpu: &Cpu, prim: &Prim, to_beat: f64) -> bool {
    let chunk = Geometry::of(prim).map(|geometry| geometry.of_chunk(geometry.chunk));
    chunk.is_some_and(|it| it.best_side(cpu.isa, true, to_beat * AFTER_STACKING).is_some())
}

struct Volumes {
    /// The threads that share the chunks, and those that share one.
    outer: Cpu,
    inner: Cpu,
    geometry: Geometry,
    whole: Box<dyn Method>,
    /// For the chunks that are cut short.
    last: Box<dyn Method>,
}

impl Volumes {
    fn stack(&self, input: &[f32], [first, size]: [[usize; 2]; 2]) -> Result<Scratch<f32>> {
        const GRAIN_FLOATS: usize = 8 << 10;
        let Images { windows: [down, across], in_channels, .. } = self.geometry.images;
        let (rows, len) = (size[1] + down.size - 1, across.input * in_channels);
        let mut stack = Scratch::new(size[0] * rows * len)?;
        let to = Shared::new(&mut stack);
        self.inner.for_ranges(size[0] * rows, GRAIN_FLOATS / len.max(1), |own| {
            for at in own {
                // SAFETY: each task has its own rows, and scratch memory is initialised.
                let to = unsafe { to.part(at * len..(at + 1) * len).assume_init_mut() };
                let place = [first[0] + at / rows, first[1] + at % rows];
                self.geometry.stack_row(self.inner.isa, input, place, to);
            }
        });
        Ok(stack)
    }
}

impl Method for Volumes {
    unsafe fn run(
        &self,
        a: &[f32],
        b: &[f32],
        out: Shared<'_, f32>,
        finish: &Finish<'_>,
    ) -> Result<()> {
        let (geometry, row_len) = (&self.geometry, self.geometry.images.row_len());
        self.outer.try_for_each(geometry.chunks().iter().product(), |index| {
            let chunk @ [first, size] = geometry.locate(index);
            let start = (first[0] * geometry.extent()[1] + first[1]) * row_len;
            let own = start..start + size[0] * size[1] * row_len;
            let finish = Finish { residual: finish.residual.map(|it| &it[own.clone()]), ..*finish };
            let method = if size == geometry.chunk { &self.whole } else { &self.last };
            // SAFETY: the method was planned for a stack of this size, and no two chunks overlap.
            unsafe { method.run(&self.stack(a, chunk)?, b, out.range(own), &finish) }
        })
    }
}
