//! How a convolution is cut into tiles along one axis, and whether that pays.

use tenrec_core::prim::Window;

use super::formula::{POINTS, taps};
use crate::dense::GRAIN;
use crate::dense::grid::Grid;
use crate::dense::lower::{Matrices, Product};
use crate::dense::winograd::guard::Tile;
use crate::dense::winograd::images::Images;
use crate::dense::winograd::{point_stride, with_fetch};
use crate::simd::Isa;

/// The transformed input and the sums of one band should stay in the last cache.
const BAND_FLOATS: usize = 1 << 19;

/// In Winograd's domain each point is an image of its own, with a pixel for each tile, and meets a
/// filter of its own. A long filter is cut into pieces a tile apart, which share their inputs.
#[derive(Clone)]
pub(super) struct Layout {
    pub batch: usize,
    pub windows: [Window; 2],
    pub ins: usize,
    pub outs: usize,
    /// The axis that is transformed.
    pub axis: usize,
    /// The outputs of a tile along it.
    pub side: usize,
    /// How many neighbouring tiles share a row of the product, to fill a vector with few channels.
    pub fold: usize,
}

/// The images, and the rows of tiles in each, that are computed together.
#[derive(Clone, Copy)]
pub(super) struct Band {
    pub images: usize,
    pub rows: usize,
}

impl Layout {
    /// The layout that promises to be fastest, if it is clearly faster than no transform.
    pub(super) fn best(isa: Isa, images: &Images, to_beat: f64) -> Option<Layout> {
        let Images { batch, windows, in_channels: ins, out_channels: outs, .. } = *images;
        if ins < 4 || outs < 4 {
            return None;
        }
        let fold = (isa.lanes() / outs).max(1);
        let layout = |axis, side| Layout { batch, windows, ins, outs, axis, side, fold };
        let (cost, best) = (0..2)
            .flat_map(|axis| (2..=6).map(move |side| layout(axis, side)))
            .filter(|it| it.side <= taps(it.side) || windows[it.axis].size <= taps(it.side))
            .map(|layout| (layout.cost(isa), layout))
            .min_by(|a, b| a.0.total_cmp(&b.0))?;
        let (pixels, depth) = (images.tiles(1) as f64, images.depth() as f64);
        let vectors = (outs as f64 / isa.lanes() as f64).ceil() / fold as f64;
        let products = pixels * (depth + 2.0) * vectors;
        let direct = with_fetch(products, depth * outs as f64, true);
        // Narrow products do not fold pixels into idle lanes.
        let share = (0.9 * to_beat * fold as f64).min(0.8);
        (direct >= (16 * GRAIN) as f64 && cost <= share * direct).then_some(best)
    }

    /// An estimate of the time, in vector multiply-adds.
    fn cost(&self, isa: Isa) -> f64 {
        let product = |factors: &[usize]| factors.iter().map(|&x| x as f64).product::<f64>();
        let ([down, across], [high, wide]) = (self.tiles(), self.filter());
        let vectors = |channels: usize| channels.div_ceil(isa.lanes());
        let (depth, width) = (product(&[high, wide, self.ins]), self.fold * self.outs);
        let rows = product(&[POINTS, self.batch, down, across / self.fold]);
        let patches = product(&[POINTS, self.batch, down + high - 1, self.row_len()]);
        let moved =
            patches * vectors(self.ins) as f64 + rows * (self.fold * vectors(self.outs)) as f64;
        let products = rows * (depth + 2.0) * vectors(width) as f64;
        with_fetch(products, depth * product(&[POINTS, width]), true) + 10.0 * moved
    }

    /// The outputs of a tile along each axis.
    #[inline(always)]
    pub(super) fn steps(&self) -> [usize; 2] {
        if self.axis == 0 { [self.side, 1] } else { [1, self.side] }
    }

    pub(super) fn tiles(&self) -> [usize; 2] {
        let [down, across] = [0, 1].map(|at| self.windows[at].output.div_ceil(self.steps()[at]));
        [down, across.next_multiple_of(self.fold)]
    }

    /// The tiles that share a row of the product, as one.
    pub(super) fn tile(&self) -> Tile {
        let ([down, across], mut inputs) = (self.steps(), self.filter());
        inputs[self.axis] = (inputs[self.axis] - 1) * self.side + POINTS;
        Tile { outputs: [down, across * self.fold], inputs }
    }

    pub(super) fn pieces(&self) -> usize {
        self.windows[self.axis].size.saturating_sub(taps(self.side)).div_ceil(self.side) + 1
    }

    /// The taps of a point's filter.
    pub(super) fn filter(&self) -> [usize; 2] {
        let mut sizes = self.windows.map(|window| window.size);
        sizes[self.axis] = self.pieces();
        [sizes[0], sizes[1] + self.fold - 1]
    }

    /// The pixels in a row of a point's input.
    pub(super) fn row_len(&self) -> usize {
        self.tiles()[1] + self.filter()[1] - self.fold
    }

    /// The rows of a point's input for each image of `band`.
    pub(super) fn patch_rows(&self, band: Band) -> usize {
        band.rows + self.filter()[0] - 1
    }

    pub(super) fn band(&self) -> Band {
        let [down, across] = self.tiles();
        let row = POINTS * (self.row_len() * self.ins + across * self.outs);
        let even = |len: usize, most: usize| len.div_ceil(len.div_ceil(most.max(1)));
        // A low band would mostly transform the rows that it shares with the next.
        let most = (BAND_FLOATS / row).max(8 * (self.filter()[0] - 1));
        Band { images: even(self.batch, most / down), rows: even(down, most) }
    }

    /// The floats between the points of the input, and of the sums.
    pub(super) fn point_strides(&self, band: Band) -> [usize; 2] {
        let patches = self.patch_rows(band) * self.row_len() * self.ins;
        let sums = band.rows * self.tiles()[1] * self.outs;
        [patches, sums].map(|len| point_stride(band.images, len))
    }

    /// The convolutions of all points of a band.
    pub(super) fn product(&self, band: Band) -> Product {
        let ([patches, sums], [high, wide]) = (self.point_strides(band), self.filter());
        let (row, across) = (self.row_len() * self.ins, self.tiles()[1] / self.fold);
        let (depth, width) = (high * wide * self.ins, self.fold * self.outs);
        let grid = |axes: &[(usize, usize)]| Grid::new(axes.iter().map(|x| (x.0, x.1 as isize)));
        let matrices = |point: usize, rows: &[_], columns: &[_]| Matrices {
            start: 0,
            batch: grid(&[(POINTS, point)]),
            rows: grid(rows),
            columns: grid(columns),
        };
        let pixels = [
            (band.images, self.patch_rows(band) * row),
            (band.rows, row),
            (across, self.fold * self.ins),
        ];
        Product {
            a: matrices(patches, &pixels, &[(high, row), (wide * self.ins, 1)]),
            b: matrices(depth * width, &[(depth, width)], &[(width, 1)]),
            c: matrices(sums, &[(band.images * band.rows * across, width)], &[(width, 1)]),
            channel_step: 0,
        }
    }
}
