//! Cuts a primitive on a narrow type into parts that do not depend on each other.

use std::ops::Range;

use smallvec::SmallVec;
use tenrec_core::prim::{Pool, Prim, Scan, Window};
use tenrec_core::{DType, Kernel, KernelSpec, Operand, Region, Result};

use super::{TILE, at_once};
use crate::Cpu;
use crate::general::launch::{Operands, kernel};

/// The elements of each operand that one part has, inputs first.
type Ranges = SmallVec<[Range<usize>; 4]>;

struct Slices {
    cpu: Cpu,
    prim: Prim,
    /// The dtype and the count of each input, and then of each output.
    operands: Vec<(DType, usize)>,
}

pub(super) fn prepare(cpu: &Cpu, spec: &KernelSpec<'_>) -> Box<dyn Kernel> {
    let operands = spec.inputs.iter().chain(spec.outputs).map(|x| (x.dtype, x.count)).collect();
    let slices = Slices { cpu: cpu.clone(), prim: spec.prim.clone(), operands };
    kernel(move |given| slices.run(given))
}

/// The number of slices: the size of the outermost axis.
fn outermost(prim: &mut Prim) -> &mut usize {
    match prim {
        Prim::Reduce(_, axis) | Prim::Scan(Scan { axis, .. }) | Prim::Resample { axis, .. } => {
            &mut axis.outer
        }
        Prim::Pool(_, pool) | Prim::PoolArgMax(pool) | Prim::PoolGrad(_, pool) => &mut pool.batch,
        Prim::Softmax { rows, .. } | Prim::LayerNorm { rows, .. } | Prim::TopK { rows, .. } => rows,
        _ => unreachable!("{} is never widened", prim.name()),
    }
}

impl Slices {
    fn run(&self, given: Operands<'_>) -> Result<()> {
        let mut prim = self.prim.clone();
        let (slices, inputs) = (*outermost(&mut prim), given.inputs.len());
        let slice = self.operands[0].1.max(self.operands[inputs].1) / slices;
        if let (Prim::Pool(kind, pool), true) = (&self.prim, slice > TILE) {
            return bands(pool).try_for_each(|(band, ranges)| {
                self.run_part(&Prim::Pool(*kind, band), ranges, given)
            });
        }
        let has_tables = matches!(prim, Prim::LayerNorm { .. } | Prim::Resample { .. });
        let step = (TILE / slice).max(1);
        (0..slices).step_by(step).try_for_each(|first| {
            let end = slices.min(first + step);
            *outermost(&mut prim) = end - first;
            let range = |(at, &(_, count))| match has_tables && (1..inputs).contains(&at) {
                true => 0..count,
                false => count / slices * first..count / slices * end,
            };
            self.run_part(&prim, self.operands.iter().enumerate().map(range).collect(), given)
        })
    }

    fn run_part(&self, prim: &Prim, ranges: Ranges, given: Operands<'_>) -> Result<()> {
        let (mut operands, mut regions) = (Vec::new(), Vec::new());
        for (at, (range, &(dtype, _))) in ranges.into_iter().zip(&self.operands).enumerate() {
            let data = given.address(at).wrapping_add(range.start * dtype.size());
            operands.push(Operand { dtype, count: range.len(), constant: None });
            regions.push(Region::Host { data, len: range.len() * dtype.size() });
        }
        let (inputs, outputs) = operands.split_at(given.inputs.len());
        let kernel = at_once(&self.cpu, &KernelSpec::new(prim, inputs, outputs))?;
        let (inputs, outputs) = regions.split_at(inputs.len());
        // SAFETY: the regions are those parts of the launch's that the primitive covers.
        unsafe { kernel.launch(inputs, outputs) }
    }
}

/// A pool for each band of output rows of each image, with what it reads and writes.
fn bands(pool: &Pool) -> impl Iterator<Item = (Pool, Ranges)> {
    let window @ Window { input, output, size, stride, dilation, pad } = pool.windows[0];
    let row = |len: fn(&Window) -> usize| pool.windows[1..].iter().map(len).product::<usize>();
    let (in_row, out_row) = (row(|w| w.input) * pool.channels, row(|w| w.output) * pool.channels);
    let reach = size.saturating_sub(1) * dilation + 1;
    // A low band would mostly cast the rows that it shares with the next.
    let height = (TILE / in_row.max(out_row)).max(2 * reach).div_ceil(stride);
    let bands = output.div_ceil(height);
    (0..pool.batch * bands).map(move |index| {
        let (image, top) = (index / bands, index % bands * height);
        let end = output.min(top + height);
        let [first, last] = [top * stride, (end - 1) * stride + reach];
        let [from, to] = [first, last].map(|padded| padded.saturating_sub(pad).min(input));
        let mut band = Pool { batch: 1, ..pool.clone() };
        let pad = pad.saturating_sub(first);
        band.windows[0] = Window { input: to - from, output: end - top, pad, ..window };
        let read = (image * input + from) * in_row..(image * input + to) * in_row;
        let written = (image * output + top) * out_row..(image * output + end) * out_row;
        (band, Ranges::from_iter([read, written]))
    })
}
