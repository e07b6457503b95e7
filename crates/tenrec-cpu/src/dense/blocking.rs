//! Decides how a product is cut into tasks for the threads and blocks for the caches.
//!
//! Only the cuts of the output depend on the threads. Those of a sum depend on the shape alone, so
//! the number of threads changes no result.

use std::ops::Range;

use super::GRAIN;
use super::lower::Product;
use super::pack::Panels;
use super::tile::tallest;
use crate::Cpu;
use crate::parallel::split;
use crate::simd::HAS_PREFETCH;

/// The floats of a block of one panel, which every tile of a strip rereads from the first cache.
const PANEL_FLOATS: usize = 8192;

/// The rows of a block of `a`, which every panel rereads from the second cache.
const BLOCK_ROWS: usize = 144;

/// The same for sums up to this depth, where wasm takes as long to start a strip as for a few tiles.
const SHALLOW_DEPTH: usize = 256;
const SHALLOW_ROWS: usize = if cfg!(target_family = "wasm") { 2 * BLOCK_ROWS } else { BLOCK_ROWS };

/// Bounds the output that a task revisits for each block of its sums.
const TASK_ROWS: usize = 1024;

/// Bounds the block of `b` that a task packs.
const TASK_PANELS: usize = 16;

/// Rows that lie a multiple of this apart compete for the same few sets of every cache.
const ALIASING_FLOATS: isize = 1024;

/// A constant above this size comes from main memory in every run. A few rows of `a` can read it
/// where it lies about as fast as a packed copy, which would double a large model's memory.
const LARGE_FLOATS: usize = 1_000_000;

/// That takes panels this wide. A row of a narrower one is a single cache line, and such lines
/// evict each other: the product then takes up to three times as long.
const STREAMED_WIDTH: usize = 64;

/// The rows of such a constant in one block. More would evict each other from the second cache.
const STREAMED_DEPTH: usize = if HAS_PREFETCH { 128 } else { 256 };

/// An operand up to this size may stay in the second cache.
pub(super) const CACHED_FLOATS: usize = 1 << 18;

/// A `b` that is read in place is large from this size on, if its rows are [`DISTANT_FLOATS`] apart.
const UNCACHED_FLOATS: usize = 1 << 16;

/// The rows of such a `b` in one block: a few streams, which the processor can prefetch.
const PREFETCHED_DEPTH: usize = 8;

/// Elements that lie further apart than this share no cache line, nor a neighbouring one.
const DISTANT_FLOATS: isize = 64;

/// A block of `a` with distant columns is copied from this run of them on, and this width of `b`.
const SCATTERED_RUN: usize = 16;
const SCATTERED_COLUMNS: usize = 64;

/// A block of `a` whose rows alias is copied from this width of `b` on.
const ALIASED_COLUMNS: usize = 256;

/// An output up to this size is too small to share, so its sums are sliced instead.
const SLICED_FLOATS: usize = 4096;

/// The fewest terms in a slice of a sum, and the most slices.
const SLICE_DEPTH: usize = 2048;
const MOST_SLICES: usize = 32;

/// What it takes to store a sum, in terms of that sum.
const STORE_COST: usize = 4;

/// The work for which it pays to make another task.
const TASK_GRAIN: usize = 16 * GRAIN;

/// Threads that each pack `b` share out the rows only if there are this many for each column.
const ROWS_PER_PACKED_COLUMN: usize = 4;

/// With fewer tiles than this in each part, rows are shared out singly.
const FEWEST_WHOLE_TILES: usize = 8;

/// Whether `b` is known while the product is planned.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Known {
    Never,
    Constant,
    /// It may be packed once, but the sums must be blocked as if it were not known.
    Cached,
    /// It is not passed to the runs.
    OnlyNow,
}

/// Where tiles find `b`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Packing {
    /// Packed once, one matrix after the other.
    Once,
    /// Packed by each task, a block at a time.
    PerTask,
    /// Read where it lies, except for a last panel that ends inside a vector.
    InPlace,
}

pub(super) struct Blocking {
    /// With no more threads than the product can use.
    pub cpu: Cpu,
    pub panels: Panels,
    pub packing: Packing,
    /// Whether blocks of `a` are copied, because each column lies in a cache line of its own, or
    /// because the rows would evict each other.
    pub copies_a: bool,
    /// Whether `b` is likely to come from beyond the core's own caches.
    pub prefetches: bool,
    /// The same for the output.
    pub prefetches_output: bool,
    /// Whether every other run takes the panels backwards, to start with those that are still in
    /// the cache. Read in a circle, weights that are a little too large for it would always miss.
    pub alternates: bool,
    /// The most rows and columns in a block of `a`.
    pub block: [usize; 2],
    /// Into how many tasks each sum is cut, for outputs that are too small to share.
    pub slices: usize,
    /// Into how many tasks the rows and the panels are cut.
    parts: [usize; 2],
    /// The rows of a full tile.
    height: usize,
    sizes: [usize; 4],
}

/// A part of one product of the batch.
pub(super) struct Task {
    pub batch: usize,
    pub slice: usize,
    pub rows: Range<usize>,
    pub depth: Range<usize>,
    pub panels: Range<usize>,
    pub is_backwards: bool,
}

impl Blocking {
    pub(super) fn new(cpu: &Cpu, product: &Product, known: Known) -> Blocking {
        if known == Known::Cached {
            let blocking = Blocking::new(cpu, product, Known::Never);
            let gains = blocking.packing == Packing::PerTask
                && blocking.slices == 1
                && product.sizes()[2] > 0;
            return Blocking {
                packing: if gains { Packing::Once } else { blocking.packing },
                ..blocking
            };
        }
        let (Product { a, b, c, .. }, sizes @ [batch, m, k, n]) = (product, product.sizes());
        let panels = Panels::new(cpu.isa, m, n);
        let height = tallest(cpu.isa.registers(), panels.width(0));
        let mut depth = PANEL_FLOATS / panels.stride(0);

        // Distant rows evict each other from the cache, which matters if they are reread.
        let footprint = k.min(depth).saturating_mul(b.rows.stride().unsigned_abs());
        let is_readable = b.columns.stride() == 1 && b.rows.is_line();
        let floats_of_b = k.saturating_mul(n);
        let is_streamed = (known == Known::Constant && is_readable && floats_of_b >= LARGE_FLOATS)
            && (2 * height + 1..=BLOCK_ROWS).contains(&m)
            && (panels.stride(0) >= STREAMED_WIDTH || !HAS_PREFETCH);
        let packing = match known != Known::Never && k > 0 {
            true if is_streamed && HAS_PREFETCH => Packing::InPlace,
            // Without prefetches, each narrow row of a panel would be waited for.
            true if is_streamed => Packing::PerTask,
            true => Packing::Once,
            false if is_readable && (m <= 2 * height || footprint <= PANEL_FLOATS) => {
                Packing::InPlace
            }
            false => Packing::PerTask,
        };
        let alternates = packing == Packing::Once && m == 1 && floats_of_b <= CACHED_FLOATS;
        let is_output_large = (batch * m).saturating_mul(n) > CACHED_FLOATS / 2;
        if alternates {
            depth = k;
        } else if is_streamed {
            depth = STREAMED_DEPTH;
        } else if packing == Packing::InPlace
            && b.rows.stride() > DISTANT_FLOATS
            && floats_of_b > UNCACHED_FLOATS
        {
            depth = PREFETCHED_DEPTH;
        } else if packing == Packing::PerTask && is_output_large {
            // Each block of a sum reads and writes the whole output.
            depth *= 2;
        }

        let is_scattered = a.columns.stride() >= DISTANT_FLOATS
            && a.columns.run() >= SCATTERED_RUN
            && n >= SCATTERED_COLUMNS;
        let is_aliased =
            a.rows.stride() % ALIASING_FLOATS == 0 && m >= BLOCK_ROWS && n >= ALIASED_COLUMNS;
        let is_dense = c.rows.is_line() && (m == 1 || c.rows.stride() == n as isize);
        let may_slice =
            batch == 1 && is_dense && m * n <= SLICED_FLOATS && packing != Packing::Once;
        let vectors = n.div_ceil(cpu.isa.lanes());
        // A single row is bound by its loads.
        let work =
            [m.max(2), k + STORE_COST, vectors].into_iter().fold(batch, usize::saturating_mul);
        let block_rows = if k <= SHALLOW_DEPTH { SHALLOW_ROWS } else { BLOCK_ROWS };
        let mut blocking = Blocking {
            cpu: cpu.limited(work, GRAIN),
            panels,
            packing,
            copies_a: is_scattered || is_aliased,
            prefetches: HAS_PREFETCH
                && (is_streamed
                    || packing != Packing::InPlace && (m > height || floats_of_b > CACHED_FLOATS)),
            prefetches_output: is_output_large,
            alternates,
            block: [block_rows.next_multiple_of(height), depth],
            slices: if may_slice { (k / SLICE_DEPTH).clamp(1, MOST_SLICES) } else { 1 },
            parts: [1; 2],
            height,
            sizes,
        };
        let tasks = blocking.cpu.parts(work, TASK_GRAIN).max(blocking.cpu.threads);
        blocking.parts = blocking.partition(tasks.div_ceil(batch * blocking.slices));
        blocking
    }

    /// Cuts the output into about `wanted` tasks, if possible a multiple of the threads.
    fn partition(&self, wanted: usize) -> [usize; 2] {
        let ([_, m, k, n], threads) = (self.sizes, self.cpu.threads.min(wanted));
        let (tiles, panels) = (m.div_ceil(self.height), self.panels.count);
        let even =
            |parts: usize| if parts > threads { parts - parts % threads } else { parts.max(1) };
        // Threads that share out the rows each fetch all of `b`. Those that share out the panels
        // each fetch all of `a`, and leave their output in the wrong core for the next layer.
        let by_rows = match self.packing {
            Packing::PerTask => m > ROWS_PER_PACKED_COLUMN * n,
            _ => k.saturating_mul(n) <= m.saturating_mul(k + n),
        };
        let (mut down, mut across);
        if by_rows || panels < threads {
            // A task with few rows would fetch `b` faster than memory can deliver it.
            down = even(wanted.min(tiles).min((m / (BLOCK_ROWS / 2)).max(threads)));
            across = (wanted / down).clamp(1, panels);
        } else {
            across = even(wanted.min(panels));
            down = (wanted / across).min(m / BLOCK_ROWS).max(1);
        }
        if self.packing == Packing::PerTask && across * TASK_PANELS < panels {
            across = panels.div_ceil(TASK_PANELS).next_multiple_of(threads).min(panels);
        }
        if down * TASK_ROWS < m {
            down = m.div_ceil(TASK_ROWS).next_multiple_of(threads).min(tiles);
        }
        [down, across]
    }

    /// Whether each row of `a` belongs to one task.
    pub(super) fn owns_rows(&self) -> bool {
        self.parts[1] == 1 && self.slices == 1
    }

    #[inline]
    pub(super) fn tasks(&self) -> usize {
        self.sizes[0] * self.slices * self.parts[0] * self.parts[1]
    }

    #[inline]
    pub(super) fn task(&self, index: usize) -> Task {
        let ([_, m, k, _], [down, across]) = (self.sizes, self.parts);
        let (index, panels) = (index / across, split(self.panels.count, across, index % across));
        let (index, rows) = (index / down, self.split_rows(0..m, down, index % down));
        let (batch, slice) = (index / self.slices, index % self.slices);
        Task {
            batch,
            slice,
            rows,
            depth: split(k, self.slices, slice),
            panels,
            is_backwards: false,
        }
    }

    /// Cuts a task's `rows` into blocks.
    #[inline]
    pub(super) fn row_blocks(&self, rows: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let count = rows.len().div_ceil(self.block[0]);
        (0..count).map(move |index| self.split_rows(rows.clone(), count, index))
    }

    /// The `index`th of `parts` runs of whole tiles. Short runs are equal instead, so that no tile
    /// is left with a row or two.
    #[inline]
    fn split_rows(&self, rows: Range<usize>, parts: usize, index: usize) -> Range<usize> {
        if parts == 1 {
            return rows;
        }
        let unit =
            if rows.len() < FEWEST_WHOLE_TILES * parts * self.height { 1 } else { self.height };
        let run = split(rows.len().div_ceil(unit), parts, index);
        rows.start + run.start * unit..rows.end.min(rows.start + run.end * unit)
    }
}
