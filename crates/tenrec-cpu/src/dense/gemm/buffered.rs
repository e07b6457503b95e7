//! Products whose results go through a [`Store`]. A few rows of one panel are summed to the end in a
//! buffer, before the next are begun.

use tenrec_core::{Precision, Result, err};

use super::Gemm;
use crate::dense::blocking::Task;
use crate::dense::dequantize::Dequantize;
use crate::dense::finish::Finish;
use crate::dense::grid::{Offsets, blocks};
use crate::dense::storage::{BFloat16, Codes};
use crate::dense::store::Store;
use crate::dense::tile::{Prefetch, Strip, Tiling};
use crate::io::Scratch;

/// The most rows in the buffer, which shares the first cache with a block of the panel.
const ROWS: usize = 56;

impl Gemm {
    /// Whether no buffer is needed.
    #[inline]
    pub(super) fn tiles_can_write(&self, store: &Store) -> bool {
        let ([_, _, k, n], blocking) = (self.product.sizes(), &self.blocking);
        let is_compiled = self.precision != Precision::Float32 && store.is_plain::<BFloat16>()
            || self.precision == Precision::Int8 && store.is_plain::<Codes>();
        is_compiled && k <= blocking.block[1] && n == blocking.panels.start(blocking.panels.count)
    }

    /// # Safety
    /// As for [`run_task`](Self::run_task).
    pub(super) unsafe fn run_buffered(
        &self,
        task: &Task,
        a: *const f32,
        dequantize: Dequantize<'_>,
        finish: &Finish<'_>,
        store: &Store,
    ) -> Result<()> {
        let Gemm { product, blocking, .. } = self;
        let (isa, panels, k) = (blocking.cpu.isa, &blocking.panels, task.depth.end);
        let weights = self.weights.as_ref().ok_or_else(|| err!(Internal, "nothing is packed"))?;
        let start_of = |panel: usize| {
            let column = task.batch * panels.start(panels.count) + panels.start(panel);
            weights.as_ptr().wrapping_add(column * k)
        };
        let finish = &Finish { store: None, ..*finish };
        let mut buffer = Scratch::<f32>::new(ROWS * panels.stride(0))?;
        let (mut a_rows, mut a_columns) = (Offsets::new(), Offsets::new());
        let mut c_rows = Offsets::new();
        let a_columns = self.a_columns.get(0..k, &mut a_columns);
        let (mut buffer_rows, mut buffer_stride) = ([0; ROWS], 0);

        for rows in blocking.row_blocks(task.rows.clone()) {
            let a_rows = self.a_rows.get(rows.clone(), &mut a_rows);
            let c_rows = self.c_rows.get(rows.clone(), &mut c_rows);
            let scales = dequantize.rows.get(rows.start - task.rows.start..).unwrap_or_default();
            // Whole tiles, unless all the rows fit.
            let each = if rows.len() <= ROWS { ROWS } else { 48 };
            let parts = rows.len().div_ceil(each);
            for (forwards, backwards) in task.panels.clone().zip(task.panels.clone().rev()) {
                let panel = if task.is_backwards { backwards } else { forwards };
                let (columns, stride) = (panels.columns(panel..panel + 1), panels.stride(panel));
                if buffer_stride != columns.len() {
                    buffer_stride = columns.len();
                    buffer_rows = std::array::from_fn(|row| (row * buffer_stride) as isize);
                }
                let is_last = panel + 1 == task.panels.end;
                let next =
                    if is_last && rows.end < task.rows.end { task.panels.start } else { panel + 1 };
                let next = start_of(if next == panels.count { 0 } else { next });
                for (part, (a_rows, c_rows)) in
                    a_rows.chunks(each).zip(c_rows.chunks(each)).enumerate()
                {
                    let tiling = Tiling::new(isa, self.tiles, a_rows.len(), panels.width(panel));
                    for depth in blocks(0..k, blocking.block[1]) {
                        // Each part fetches its share of the next panel.
                        let share =
                            if blocking.prefetches { depth.len() * stride / parts } else { 0 };
                        let ahead = next.wrapping_add(depth.start * stride + part * share);
                        let strip = Strip {
                            a: a.wrapping_offset(product.a.origin(task.batch)),
                            a_rows,
                            a_columns: &a_columns[depth.clone()],
                            adjacent: product.a.columns.adjacent(&depth),
                            b: start_of(panel).wrapping_add(depth.start * stride),
                            b_stride: stride as isize,
                            columns: columns.len(),
                            out: buffer.as_mut_ptr(),
                            start: 0,
                            out_rows: &buffer_rows[..a_rows.len()],
                            accumulate: depth.start > 0,
                            finish: (depth.end == k).then_some(finish),
                            channel: task.batch * product.channel_step + columns.start,
                            dequantize: Dequantize {
                                rows: scales.get(part * each..).unwrap_or_default(),
                                ..dequantize
                            },
                            prefetches_output: false,
                            prefetch: Prefetch::Run(ahead, share),
                        };
                        // SAFETY: the strip lies inside the task's part, and fits the buffer.
                        unsafe { tiling.multiply(&strip) };
                    }
                    let start = product.c.origin(task.batch) + columns.start as isize;
                    // SAFETY: these rows and columns are the task's.
                    unsafe { store.put(isa, &mut buffer, start, c_rows, columns.len()) };
                }
            }
        }
        Ok(())
    }
}
