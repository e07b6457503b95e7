//! Expresses matmuls, convolutions and their gradients as batches of matrix products.

use tenrec_core::prim::{Conv, MatMul, Prim, View, Window};
use tenrec_core::{Result, bail, try_with_capacity};

use super::grid::Grid;
use super::padding::{Margin, Padding};

/// A batch of matrices, with element `[i, r, c]` at `start + batch[i] + rows[r] + columns[c]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Matrices {
    pub start: isize,
    pub batch: Grid,
    pub rows: Grid,
    pub columns: Grid,
}

impl Matrices {
    /// One row-major matrix.
    pub(super) fn dense(rows: usize, columns: usize) -> Matrices {
        let (rows, columns) = (Grid::line(rows, columns as isize), Grid::line(columns, 1));
        Matrices { start: 0, batch: Grid::new([]), rows, columns }
    }

    #[inline]
    pub(super) fn origin(&self, batch: usize) -> isize {
        self.start + self.batch.offset(batch)
    }

    /// The matrices of words of `size` neighbouring columns, if all of those are aligned.
    pub(super) fn in_words(&self, size: usize) -> Option<Matrices> {
        let (rows, columns) = (self.rows.divided(size)?, self.columns.grouped(size)?);
        let (start, batch) = (self.start / size as isize, self.batch.divided(size)?);
        (self.start % size as isize == 0).then_some(Matrices { start, batch, rows, columns })
    }

    pub(super) fn transposed(&self) -> Matrices {
        Matrices { rows: self.columns.clone(), columns: self.rows.clone(), ..self.clone() }
    }
}

/// `c = a * b`. The columns of `b` lie on a line, and those of `c` are adjacent.
#[derive(Clone, Debug)]
pub(super) struct Product {
    pub a: Matrices,
    pub b: Matrices,
    pub c: Matrices,
    /// How many of the epilogue's channels lie between one member of the batch and the next.
    pub channel_step: usize,
}

impl Product {
    /// The batch size, `m`, `k` and `n`.
    #[inline]
    pub(super) fn sizes(&self) -> [usize; 4] {
        [self.c.batch.len(), self.c.rows.len(), self.b.rows.len(), self.c.columns.len()]
    }
}

/// Products that together write each element of the output once.
pub(super) struct Lowered {
    /// What to do to the first operand before the products read it.
    pub padding: Option<Padding>,
    pub products: Vec<Product>,
}

pub(super) fn lower(prim: &Prim) -> Result<Lowered> {
    match prim {
        Prim::MatMul(matmul) => Ok(Lowered { padding: None, products: vec![product(matmul)] }),
        Prim::Conv(conv, _) => {
            let (padding, [a, b, c]) = convolution(conv)?;
            let channel_step = c.columns.len();
            Ok(Lowered { padding, products: vec![Product { a, b, c, channel_step }] })
        }
        Prim::ConvFilterGrad(conv) => {
            let (padding, [patches, c, b]) = convolution(conv)?;
            let product = Product { a: patches.transposed(), b, c, channel_step: 0 };
            Ok(Lowered { padding, products: vec![product] })
        }
        Prim::ConvInputGrad(conv) => input_gradient(conv),
        _ => bail!(Internal, "{} is no matrix product", prim.name()),
    }
}

fn product(matmul: &MatMul) -> Product {
    let MatMul { batch, m, k, n, a, b, .. } = matmul;
    let rank = batch.rank();
    let c = View::dense(&[batch, &[*m, *n][..]].concat());
    // Batch axes that share one `b` only add rows, which makes for fewer and larger products.
    let axes = |view: &View, shared: bool| -> Vec<(usize, isize)> {
        let chosen = (0..rank).filter(|&axis| (b.strides[axis] == 0) == shared);
        chosen.map(|axis| (batch[axis], view.strides[axis])).collect()
    };
    let matrices = |view: &View, outer_rows: Vec<_>, rows: usize, columns: usize| Matrices {
        start: view.offset as isize,
        batch: Grid::new(axes(view, false)),
        rows: Grid::new(outer_rows.into_iter().chain([(rows, view.strides[rank])])),
        columns: Grid::line(columns, view.strides[rank + 1]),
    };
    Product {
        a: matrices(a, axes(a, true), *m, *k),
        b: matrices(b, Vec::new(), *k, *n),
        c: matrices(&c, axes(&c, true), *m, *n),
        channel_step: 0,
    }
}

/// `steps` times `stride`. An axis of one element may have any stride, however absurd.
fn times(steps: usize, stride: isize) -> isize {
    (steps as isize).wrapping_mul(stride)
}

/// The input's patches, the filter and the output, as one matrix for each group.
fn convolution(conv: &Conv) -> Result<(Option<Padding>, [Matrices; 3])> {
    let Conv { batch, windows, in_channels, out_channels, groups } = conv;
    let (depth, width) = (in_channels / groups, out_channels / groups);
    let margin = |w: &Window| {
        let reach = (w.output.saturating_sub(1).saturating_mul(w.stride))
            .saturating_add(w.size.saturating_sub(1).saturating_mul(w.dilation));
        let padded = reach.saturating_add(1).max(w.input.saturating_add(w.pad));
        Margin { before: w.pad, len: w.input, padded }
    };
    let padding = Padding::new(*batch, windows.iter().map(margin).collect(), *in_channels)?;
    let (image, strides) = padding.strides();
    let axes = || windows.iter().zip(&strides);
    let pixels = axes().map(|(w, &stride)| (w.output, times(w.stride, stride)));
    let taps = axes().map(|(w, &stride)| (w.size, times(w.dilation, stride)));
    let patches = Matrices {
        start: 0,
        batch: Grid::line(*groups, depth as isize),
        rows: Grid::new([(*batch, image)].into_iter().chain(pixels)),
        columns: Grid::new(taps.chain([(depth, 1)])),
    };
    let dense = |rows: &Grid| Matrices {
        start: 0,
        batch: Grid::line(*groups, width as isize),
        rows: Grid::line(rows.len(), *out_channels as isize),
        columns: Grid::line(width, 1),
    };
    let (filter, output) = (dense(&patches.columns), dense(&patches.rows));
    Ok((padding.if_needed(), [patches, filter, output]))
}

/// The input positions `first`, `first + stride` and so on along one axis. The same taps read all
/// of them, so their gradient is a convolution with stride 1.
struct Phase {
    first: usize,
    positions: usize,
    first_tap: usize,
    taps: usize,
    tap_step: usize,
    /// The output whose first tap reads the first position. It may lie outside the output.
    source: isize,
    /// How far that output moves back with each further tap.
    source_step: usize,
}

impl Phase {
    fn new(window: &Window, first: usize) -> Phase {
        let &Window { input, size, stride, dilation, pad, .. } = window;
        let distance = |tap: usize| (first + pad) as isize - (tap * dilation) as isize;
        let mut taps = (0..size).filter(|&tap| distance(tap) % stride as isize == 0);
        let count = taps.clone().count();
        let first_tap = taps.next().unwrap_or(0);
        let tap_step = taps.next().map_or(0, |second| second - first_tap);
        Phase {
            first,
            positions: (input - first).div_ceil(stride),
            first_tap,
            taps: count,
            tap_step,
            source: if count == 0 { 0 } else { distance(first_tap) / stride as isize },
            source_step: tap_step * dilation / stride,
        }
    }

    /// The margin that the output gradient needs for all `phases` of `window`.
    fn margin(window: &Window, phases: &[Phase]) -> Margin {
        let (mut low, mut high) = (0, window.output as isize);
        for phase in phases.iter().filter(|phase| phase.taps > 0) {
            low = low.min(phase.source - ((phase.taps - 1) * phase.source_step) as isize);
            high = high.max(phase.source + phase.positions as isize);
        }
        Margin { before: low.unsigned_abs(), len: window.output, padded: high.abs_diff(low) }
    }
}

/// One product for each combination of phases, so that none multiplies the zeros between strides.
fn input_gradient(conv: &Conv) -> Result<Lowered> {
    let Conv { batch, windows, in_channels, out_channels, groups } = conv;
    let (depth, width) = (in_channels / groups, out_channels / groups);
    let phases_of = |w: &Window| (0..w.stride.min(w.input)).map(|at| Phase::new(w, at)).collect();
    let phases: Vec<Vec<Phase>> = windows.iter().map(phases_of).collect();
    let margins: Vec<_> = windows.iter().zip(&phases).map(|(w, p)| Phase::margin(w, p)).collect();
    let padding = Padding::new(*batch, margins.clone(), *out_channels)?;
    let (image, a_strides) = padding.strides();
    let b_strides = View::dense(&conv.filter_shape()).strides;
    let c_strides = View::dense(&conv.input_shape()).strides;

    let count = phases.iter().map(Vec::len).product();
    let mut products = try_with_capacity(count)?;
    for mut index in 0..count {
        let (mut a_rows, mut c_rows) = (vec![(*batch, image)], vec![(*batch, c_strides[0])]);
        let (mut a_columns, mut b_rows) = (Vec::new(), Vec::new());
        let (mut a_start, mut b_start, mut c_start) = (0, 0, 0);
        for (axis, choices) in phases.iter().enumerate() {
            let phase = &choices[index % choices.len()];
            index /= choices.len();
            let (a, b, c) = (a_strides[axis], b_strides[axis], c_strides[axis + 1]);
            // Taking the taps backwards walks forwards through the output gradient.
            let last = phase.taps.saturating_sub(1);
            let source = phase.source - (last * phase.source_step) as isize;
            a_start += (source + margins[axis].before as isize) * a;
            b_start += times(phase.first_tap + last * phase.tap_step, b);
            c_start += times(phase.first, c);
            a_rows.push((phase.positions, a));
            c_rows.push((phase.positions, times(windows[axis].stride, c)));
            a_columns.push((phase.taps, times(phase.source_step, a)));
            b_rows.push((phase.taps, -times(phase.tap_step, b)));
        }
        a_columns.push((width, 1));
        b_rows.push((width, 1));
        let matrices = |start, group: usize, rows, columns| Matrices {
            start,
            batch: Grid::line(*groups, group as isize),
            rows: Grid::new(rows),
            columns: Grid::new(columns),
        };
        products.push(Product {
            a: matrices(a_start, width, a_rows, a_columns),
            b: matrices(b_start, width, b_rows, vec![(depth, *out_channels as isize)]),
            c: matrices(c_start, depth, c_rows, vec![(depth, 1)]),
            channel_step: 0,
        });
    }
    Ok(Lowered { padding: padding.if_needed(), products })
}
