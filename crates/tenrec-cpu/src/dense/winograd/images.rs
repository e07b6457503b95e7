//! Which convolutions Winograd's algorithm suits, and how its tiles cover them.

use tenrec_core::Result;
use tenrec_core::prim::{Conv, Epilogue, Prim, Window};

use super::with_fetch;
use crate::dense::GRAIN;
use crate::dense::blocking::CACHED_FLOATS;
use crate::dense::grid::Grid;
use crate::dense::lower::{Lowered, Matrices, lower};
use crate::dense::tile::LINE;
use crate::simd::{Isa, prefetch};

/// The corner of a tile in the output.
#[derive(Clone, Copy)]
pub(super) struct Corner {
    pub image: usize,
    pub top: usize,
    pub left: usize,
}

/// The geometry of a convolution with stride 1.
#[derive(Clone)]
pub(super) struct Images {
    pub batch: usize,
    pub windows: [Window; 2],
    pub in_channels: usize,
    pub out_channels: usize,
    /// A row for each tap and input channel.
    pub filter: Matrices,
}

impl Images {
    /// Of a 3x3 convolution or the gradient of its input.
    pub(super) fn of(prim: &Prim) -> Option<Images> {
        match prim {
            Prim::Conv(conv, _) => Images::three_by_three(conv),
            Prim::ConvInputGrad(conv) => Images::three_by_three(conv).map(Images::backward),
            _ => None,
        }
    }

    pub(super) fn new(conv: &Conv) -> Option<Images> {
        let windows: [Window; 2] = conv.windows.as_slice().try_into().ok()?;
        let is_plain = |w: &Window| (w.stride, w.dilation) == (1, 1) && w.pad < w.size;
        let Conv { batch, in_channels, out_channels, groups, .. } = *conv;
        (groups == 1 && windows.iter().all(is_plain)).then(|| {
            let depth = windows[0].size * windows[1].size * in_channels;
            let filter = Matrices::dense(depth, out_channels);
            Images { batch, windows, in_channels, out_channels, filter }
        })
    }

    pub(super) fn three_by_three(conv: &Conv) -> Option<Images> {
        Images::new(conv).filter(|images| images.windows.iter().all(|window| window.size == 3))
    }

    /// The input's gradient is a convolution too, with the filter turned round and transposed.
    fn backward(self) -> Images {
        let Images { batch, in_channels: ins, out_channels: outs, .. } = self;
        let tap = (ins * outs) as isize;
        let (rows, columns) = (Grid::new([(9, -tap), (outs, 1)]), Grid::line(ins, outs as isize));
        let filter = Matrices { start: 8 * tap, rows, columns, ..self.filter };
        let back = |w: Window| Window { input: w.output, output: w.input, pad: 2 - w.pad, ..w };
        let windows = self.windows.map(back);
        Images { batch, windows, in_channels: outs, out_channels: ins, filter }
    }

    /// The direct convolution.
    pub(super) fn lowered(&self) -> Result<Lowered> {
        let Images { batch, in_channels, out_channels, .. } = *self;
        let conv =
            Conv { batch, windows: self.windows.into(), in_channels, out_channels, groups: 1 };
        let mut lowered = lower(&Prim::Conv(conv, Epilogue::NONE))?;
        lowered.products[0].b = self.filter.clone();
        Ok(lowered)
    }

    /// The elements of a window.
    pub(super) fn depth(&self) -> usize {
        self.filter.rows.len()
    }

    /// The input pixel under `tap` of output pixel `pixel`, or `None` for padding.
    #[inline]
    pub(super) fn source(&self, pixel: usize, tap: [usize; 2]) -> Option<usize> {
        let [down, across] = &self.windows;
        let (row, column) = (pixel / across.output, pixel % across.output);
        let row = row / down.output * down.input + down.source(row % down.output, tap[0])?;
        Some(row * across.input + across.source(column, tap[1])?)
    }

    /// Copies the window of output pixel `pixel`, in the order of the filter's rows.
    pub(super) fn copy_window(&self, input: &[f32], pixel: usize, to: &mut [f32]) {
        let (wide, channels) = (self.windows[1].size, self.in_channels);
        for (tap, to) in to.chunks_mut(channels).enumerate() {
            match self.source(pixel, [tap / wide, tap % wide]) {
                Some(source) => to.copy_from_slice(&input[source * channels..][..channels]),
                None => to.fill(0.0),
            }
        }
    }

    pub(super) fn tiles(&self, side: usize) -> usize {
        self.batch * self.windows.iter().map(|w| w.output.div_ceil(side)).product::<usize>()
    }

    pub(super) fn corner(&self, tile: usize, side: usize) -> Corner {
        let [down, across] = self.windows.map(|w| w.output.div_ceil(side));
        let (row, left) = (tile / across, tile % across * side);
        Corner { image: row / down, top: row % down * side, left }
    }

    /// The rows and columns of a tile that lie inside the output.
    #[inline(always)]
    pub(super) fn extent(&self, corner: Corner, side: usize) -> [usize; 2] {
        let [down, across] = &self.windows;
        [side.min(down.output - corner.top), side.min(across.output - corner.left)]
    }

    #[inline(always)]
    pub(super) fn row_len(&self) -> usize {
        self.windows[1].output * self.out_channels
    }

    /// Where a tile starts in the output.
    #[inline(always)]
    pub(super) fn place(&self, corner: Corner) -> usize {
        let row = corner.image * self.windows[0].output + corner.top;
        row * self.row_len() + corner.left * self.out_channels
    }

    /// Whether the input and the output together outgrow the second cache.
    pub(super) fn are_large(&self) -> bool {
        self.tiles(1).saturating_mul(self.in_channels + self.out_channels) > 2 * CACHED_FLOATS
    }

    /// Starts to fetch the pixels that a tile writes.
    #[inline]
    pub(super) fn prefetch_output(&self, out: *const f32, corner: Corner, side: usize) {
        prefetch_rows(
            out.wrapping_add(self.place(corner)),
            side,
            side * self.out_channels,
            self.row_len(),
        );
    }

    /// Starts to fetch the pixels that a tile reads, and the one to its left does not.
    #[inline]
    pub(super) fn prefetch_input(&self, input: *const f32, corner: Corner, side: usize) {
        let [down, across] = &self.windows;
        let row = (corner.image * down.input + corner.top).saturating_sub(down.pad);
        let pixel = row * across.input + corner.left + 2 - across.pad;
        let channels = self.in_channels;
        prefetch_rows(
            input.wrapping_add(pixel * channels),
            side + 2,
            side * channels,
            across.input * channels,
        );
    }

    /// An estimate of the time with tiles of `side`, where 1 means no transform, in vector
    /// multiply-adds.
    pub(super) fn cost(&self, isa: Isa, side: usize, is_constant: bool) -> f64 {
        let lanes = isa.lanes();
        let (ins, outs) = (self.in_channels as f64, self.out_channels.div_ceil(lanes) as f64);
        let (tiles, points) = (self.tiles(side) as f64, ((side + 2) * (side + 2)) as f64);
        let products = tiles * points * (ins + 2.0) * outs;
        let transforms = if side == 1 { 0.0 } else { tiles * points * (ins / lanes as f64 + outs) };
        with_fetch(products, points * ins * outs * lanes as f64, is_constant) + 10.0 * transforms
    }

    /// The side of the tiles that promise to be fastest, or `None` for no transform at all.
    pub(super) fn best_side(&self, isa: Isa, is_constant: bool, to_beat: f64) -> Option<usize> {
        let [direct, two, four] = [1, 2, 4].map(|side| self.cost(isa, side, is_constant));
        // Where there is little to gain, less rounding and smaller weights win.
        let pays =
            direct >= (16 * GRAIN) as f64 && two.min(four) <= (0.9 * to_beat).min(0.8) * direct;
        let applies = self.in_channels >= isa.lanes().max(8);
        (applies && pays).then_some(if two * 0.9 < four { 2 } else { 4 })
    }
}

#[inline(always)]
fn prefetch_rows(first: *const f32, rows: usize, len: usize, stride: usize) {
    for row in 0..rows {
        (0..len).step_by(LINE).for_each(|at| prefetch(first.wrapping_add(row * stride + at)));
    }
}
