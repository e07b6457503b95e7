//! Products of activations that are rounded as they come, with a scale for each row, or for each
//! image where patches overlap.

use std::sync::Arc;

use bytemuck::Pod;
use tenrec_core::prim::Prim;
use tenrec_core::{Precision, Result, Value};

use super::activations::{self, Floats};
use super::weights::{self, Integral};
use super::{Channels, Microkernel, available};
use crate::Cpu;
use crate::dense::Method;
use crate::dense::blocking::{Blocking, Known, Task};
use crate::dense::dequantize::{Affine, Dequantize};
use crate::dense::finish::Finish;
use crate::dense::gemm::{Gemm, Operands};
use crate::dense::lower::{Lowered, Matrices, Product, lower};
use crate::dense::padding::Padding;
use crate::dense::storage::Storage;
use crate::dense::weights::Weights;
use crate::io::{Scratch, Shared};
use crate::simd::MAX_LANES;

/// Narrow numbers must save at least this share of the time, or exactness wins.
const LEAST_GAIN: f64 = 0.15;
/// The elements that it pays another thread to round.
const ROUNDING_GRAIN: usize = 16 << 10;

/// The bytes of a row of an image.
type Row = smallvec::SmallVec<[u8; 2048]>;

/// How activations are rounded.
enum Layout {
    /// They are stored as the words that they would be rounded to.
    Ready,
    /// Each row of this matrix lies in one piece, and gets a scale of its own.
    Rows(Matrices),
    /// Patches are read from rounded images, as they are from float32 ones.
    Images { count: usize, padding: Option<Padding> },
}

/// A way to compute a primitive, before its weights are rounded.
pub(in crate::dense) struct Choice {
    kernel: &'static Microkernel,
    input: Storage,
    layout: Layout,
    channels: Channels,
    /// Each in float32, with its `a` in words.
    products: Vec<(Product, Matrices)>,
    /// Its estimated time, over that of a direct float32 product.
    pub share: f64,
}

/// The fastest way that `precision` allows, if any is clearly faster than float32.
pub(in crate::dense) fn best(
    cpu: &Cpu,
    prim: &Prim,
    input: Storage,
    precision: Precision,
) -> Option<Choice> {
    if crate::IS_COMPACT {
        return None;
    }
    fastest(cpu, prim, input, precision).filter(|choice| choice.pays(cpu))
}

/// The same, however it compares with float32.
pub(in crate::dense) fn fastest(
    cpu: &Cpu,
    prim: &Prim,
    input: Storage,
    precision: Precision,
) -> Option<Choice> {
    let kernels = available(cpu.isa).filter(|kernel| kernel.precision <= precision);
    let choices = kernels.filter_map(|kernel| Choice::new(cpu, prim, input, kernel, true));
    let rank = |it: &Choice| (!it.kernel.beats_float32(cpu.isa), it.share);
    choices.min_by(|a, b| rank(a).partial_cmp(&rank(b)).unwrap_or(std::cmp::Ordering::Equal))
}

impl Choice {
    /// The way for a primitive that [asks](tenrec_core::prim::Narrow::quantizes_input) for int8.
    pub(in crate::dense) fn quantizing(cpu: &Cpu, prim: &Prim, input: Storage) -> Option<Choice> {
        let kernel = available(cpu.isa).find(|kernel| kernel.precision == Precision::Int8)?;
        Choice::new(cpu, prim, input, kernel, matches!(prim, Prim::MatMul(_)))
    }

    /// `None` unless the activations lie in whole words. `by_rows` allows a scale for each row.
    pub(in crate::dense) fn new(
        cpu: &Cpu,
        prim: &Prim,
        input: Storage,
        kernel: &'static Microkernel,
        by_rows: bool,
    ) -> Option<Choice> {
        let (Lowered { padding, products }, size) = (lower(prim).ok()?, kernel.per_word);
        let is_plain = |it: &Product| it.sizes()[0] == 1 && !it.sizes().contains(&0);
        let first = products.first().filter(|_| products.iter().all(is_plain))?;
        let ([_, m, k, _], columns) = (first.sizes(), &first.a.columns);
        let images = match prim {
            // A filter bank over a raw signal must keep weak frequencies beside strong ones.
            Prim::Conv(conv, _) if conv.in_channels == 1 => return None,
            Prim::Conv(conv, _) => Some((conv.input_shape(), conv.in_channels)),
            Prim::ConvInputGrad(conv) => Some((conv.output_shape(), conv.out_channels)),
            Prim::MatMul(_) => None,
            _ => return None,
        };
        let in_words = || products.iter().map(|it| it.a.in_words(size)).collect::<Option<Vec<_>>>();
        let is_rounded = input == Storage::BFloat16 && kernel.precision == Precision::BFloat16;
        let are_rows = by_rows && padding.is_none() && products.len() == 1 && columns.is_line();
        let mut channels = Channels::new(size, size);
        let (layout, words, rounded) = if is_rounded
            && padding.is_none()
            && let Some(words) = in_words()
        {
            (Layout::Ready, words, 0)
        } else if are_rows
            && k >= MAX_LANES
            && let Some(words) = columns.grouped(size)
        {
            let words = Matrices::dense(m, words.len());
            (Layout::Rows(first.a.clone()), vec![words], m.saturating_mul(k))
        } else {
            let (shape, given) = images?;
            (given * shape[shape.rank() - 2] >= MAX_LANES && shape.count() > 0).then_some(())?;
            channels = Channels::new(given, size);
            let (padding, words) = match prim {
                _ if channels.are_whole() => (padding, in_words()?),
                Prim::Conv(conv, _) if given > 2 => {
                    let (copy, product) = channels.lower(conv, true)?;
                    (copy, vec![product.a.in_words(size)?])
                }
                _ => return None,
            };
            (Layout::Images { count: shape[0], padding }, words, shape.count())
        };
        let products = Vec::from_iter(products.into_iter().zip(words));
        let mut choice = Choice { kernel, input, layout, channels, products, share: 1.0 };
        choice.share = choice.estimate_share(cpu, rounded);
        Some(choice)
    }

    pub(in crate::dense) fn rows(&self) -> usize {
        self.products[0].0.sizes()[1]
    }

    /// Whether it is clearly faster than float32.
    pub(in crate::dense) fn pays(&self, cpu: &Cpu) -> bool {
        // Products with very few columns have a float32 method that leaves no lane idle.
        let is_thin = |(product, _): &(Product, _)| {
            product.sizes()[3] < cpu.isa.lanes() && crate::dense::dot::plan(cpu, product).is_some()
        };
        self.share <= 1.0 - LEAST_GAIN
            && self.kernel.beats_float32(cpu.isa)
            && !self.products.iter().any(is_thin)
    }

    /// Counts in vector multiply-adds, where `rounded` is the number of activations.
    fn estimate_share(&self, cpu: &Cpu, rounded: usize) -> f64 {
        let (lanes, is_integer) = (cpu.isa.lanes(), self.kernel.precision == Precision::Int8);
        // For each run, each vector of activations, each row rounded alone, and each vector of sums.
        let filling = self.channels.padded as f64 / self.channels.given as f64;
        let [run, round, scale, store] =
            if is_integer { [1200.0, 11.0, 60.0, 8.0] } else { [600.0, 7.0, 8.0, 4.0] };
        let (mut exact, mut narrow) = (0.0, run + round * rounded as f64 / lanes as f64);
        for (product, _) in &self.products {
            let [_, m, k, n] = product.sizes();
            let (rows, vectors) = (m as f64, n.div_ceil(lanes) as f64);
            // Few rows wait for their weights.
            let sums = rows.max(4.0) * k as f64 * vectors;
            exact += sums + 4.0 * rows * vectors;
            narrow += filling * sums / self.kernel.gain + store * rows * vectors;
            narrow += if matches!(self.layout, Layout::Rows(_)) { scale * rows } else { 0.0 };
        }
        narrow / exact
    }

    /// Weights that are integers already stay as they are.
    pub(in crate::dense) fn plan(self, cpu: &Cpu, constant: &Value) -> Result<Rounding> {
        let Choice { kernel, input, layout, channels, products, .. } = self;
        let part = |(float32, a): (Product, Matrices)| {
            let b = Matrices::dense(a.columns.len(), float32.c.columns.len());
            let product = Product { a, b, ..float32.clone() };
            let blocking = Blocking::new(cpu, &product, Known::OnlyNow);
            let integral = constant.dtype().is_integer().then_some(Integral::PLAIN);
            let weights = weights::pack(
                cpu,
                kernel,
                (&float32.b, channels),
                integral,
                blocking.panels,
                constant,
            )?;
            Ok(Part {
                gemm: Gemm::new(product, blocking, Some(kernel), Some(weights.clone())),
                weights,
            })
        };
        let parts = products.into_iter().map(part).collect::<Result<_>>()?;
        Ok(Rounding { cpu: cpu.clone(), kernel, input, layout, channels, parts })
    }
}

pub(in crate::dense) struct Rounding {
    cpu: Cpu,
    kernel: &'static Microkernel,
    input: Storage,
    layout: Layout,
    channels: Channels,
    parts: Vec<Part>,
}

struct Part {
    gemm: Gemm,
    weights: Arc<Weights>,
}

impl Part {
    /// # Safety
    /// As for [`Gemm::run_task`]. `rows` has an entry for each of the task's.
    unsafe fn run(
        &self,
        task: &Task,
        (a, rows): (*const f32, &[Affine]),
        out: Shared<'_, f32>,
        finish: &Finish<'_>,
    ) -> Result<()> {
        let [column_scales, column_sums] =
            weights::columns(&self.weights, self.gemm.blocking.panels);
        let dequantize = Dequantize { rows, column_scales, column_sums, column_offsets: &[] };
        // SAFETY: the caller's promise.
        unsafe {
            self.gemm.run_task(task, Operands { a, b: &[], dequantize }, out.as_ptr(), finish)
        }
    }
}

impl Rounding {
    /// `rows` of `a` as words, with their scales.
    fn round_rows(
        &self,
        cpu: &Cpu,
        (a, layout): (Floats<'_>, &Matrices),
        rows: std::ops::Range<usize>,
    ) -> Result<(Scratch<f32>, Scratch<Affine>)> {
        let depth = layout.columns.len();
        let row_words = depth / self.kernel.per_word;
        let mut words = Scratch::new(rows.len().saturating_mul(row_words))?;
        let mut scales = Scratch::new(rows.len())?;
        let (to, scales_to) = (Shared::<f32>::new(&mut words), Shared::new(&mut scales));
        cpu.for_ranges(rows.len(), ROUNDING_GRAIN / depth, |own| {
            // SAFETY: each task has its own rows, and scratch memory is initialised.
            let (to, scales) = unsafe {
                let to = to.part(own.start * row_words..own.end * row_words).assume_init_mut();
                (to, scales_to.part(own.clone()).assume_init_mut())
            };
            let first = rows.start + own.start;
            (self.kernel.round_rows)(a, layout, first, bytemuck::cast_slice_mut(to), scales);
        });
        Ok((words, scales))
    }

    fn round_images(
        &self,
        a: Floats<'_>,
        count: usize,
        padding: Option<&Padding>,
    ) -> Result<(Scratch<f32>, Vec<Affine>)> {
        let Rounding { cpu, kernel, .. } = self;
        let (image_len, size) = (a.len() / count, size_of::<f32>() / kernel.per_word);
        let parts = cpu.parts(a.len(), ROUNDING_GRAIN).div_ceil(count).min(image_len / MAX_LANES);
        let part = |task: usize| {
            let (start, own) =
                (task / parts * image_len, crate::parallel::split(image_len, parts, task % parts));
            start + own.start..start + own.end
        };
        let cpu = &cpu.limited(a.len(), ROUNDING_GRAIN);
        let mut ranges = vec![activations::Range::default(); count * parts];
        if kernel.precision == Precision::Int8 {
            let to = Shared::new(&mut ranges);
            // SAFETY: each task has its own entry.
            cpu.for_each(count * parts, |task| unsafe {
                to.write(task, &[(kernel.range)(a.part(part(task).start, part(task).len()))])
            });
        }
        let scales =
            Vec::from_iter(ranges.chunks(parts).map(|it| activations::Range::union(it).affine()));
        let Some(padding) = padding else {
            let mut words = Scratch::<f32>::new(a.len() / kernel.per_word)?;
            let to = Shared::<u8>::new(bytemuck::cast_slice_mut(&mut words));
            cpu.for_each(count * parts, |task| {
                let own = part(task);
                // SAFETY: each task has its own part, and scratch memory is initialised.
                let to = unsafe { to.part(own.start * size..own.end * size).assume_init_mut() };
                (kernel.round)(
                    a.part(own.start, own.len()),
                    scales[task / parts],
                    [&mut [], to, &mut []],
                );
            });
            return Ok((words, scales));
        };
        let words = padding.fill(cpu, size, &|image, source, parts| {
            let Channels { given, padded } = self.channels;
            let len = parts[1].len() / size / padded * given;
            let from = a.part(source * len, len);
            if self.channels.are_whole() {
                return (kernel.round)(from, scales[image], parts);
            }
            let ([before, row, after], mut rounded) = (parts, Row::from_elem(0, len * size));
            (kernel.round)(from, scales[image], [before, &mut rounded, after]);
            self.channels.pad(size, &rounded, row);
        })?;
        Ok((words, scales))
    }
}

impl<A: Pod> Method<A> for Rounding {
    fn precision(&self) -> Precision {
        self.kernel.precision
    }

    unsafe fn run(
        &self,
        a: &[A],
        _: &[f32],
        out: Shared<'_, f32>,
        finish: &Finish<'_>,
    ) -> Result<()> {
        let first @ Part { gemm, .. } = &self.parts[0];
        let [_, m, row_words, _] = gemm.product.sizes();
        let a = Floats { bytes: bytemuck::cast_slice(a), storage: self.input };
        match &self.layout {
            Layout::Ready => self.parts.iter().try_for_each(|part| {
                // SAFETY: the caller vouches for the operands.
                part.gemm.for_each_task(|task| unsafe {
                    part.run(task, (a.bytes.as_ptr().cast(), &[]), out, finish)
                })
            }),
            // Rows that a task rounds for itself are still in its cache when it multiplies them.
            Layout::Rows(layout) if gemm.blocking.owns_rows() => gemm.for_each_task(|task| {
                let alone = self.cpu.limited(0, 1);
                let (words, scales) = self.round_rows(&alone, (a, layout), task.rows.clone())?;
                let a = words.as_ptr().wrapping_sub(task.rows.start * row_words);
                // SAFETY: the caller vouches for the output, and `a` has the task's rows.
                unsafe { first.run(task, (a, &scales), out, finish) }
            }),
            Layout::Rows(layout) => {
                let (words, scales) = self.round_rows(&self.cpu, (a, layout), 0..m)?;
                let (words, scales) = (&words[..], &scales[..]);
                // SAFETY: as above.
                gemm.for_each_task(|task| unsafe {
                    first.run(task, (words.as_ptr(), &scales[task.rows.clone()]), out, finish)
                })
            }
            Layout::Images { count, padding } => {
                let (words, scales) = self.round_images(a, *count, padding.as_ref())?;
                let words = &words[..];
                self.parts.iter().try_for_each(|part| {
                    let pixels = part.gemm.product.sizes()[1] / count;
                    part.gemm.for_each_task(|task| {
                        let mut rows = Scratch::new(task.rows.len())?;
                        let mut row = task.rows.start;
                        while row < task.rows.end {
                            let end = task.rows.end.min((row / pixels + 1) * pixels);
                            rows[row - task.rows.start..end - task.rows.start]
                                .fill(scales[row / pixels]);
                            row = end;
                        }
                        // SAFETY: as above, and the products were lowered for these images.
                        unsafe { part.run(task, (words.as_ptr(), &rows), out, finish) }
                    })
                })
            }
        }
    }
}
