//! Matrix products: walks the [blocks](super::blocking) and feeds the tiles.

mod buffered;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tenrec_core::{Precision, Result, Value};

use super::Method;
use super::blocking::{Blocking, Known, Packing, Task};
use super::dequantize::Dequantize;
use super::finish::Finish;
use super::grid::{Offsets, Table, blocks};
use super::lower::Product;
use super::narrow::Microkernel;
use super::pack::{Panels, Source};
use super::tile::{FLOAT32_TILES, Prefetch, Strip, TileTable, Tiling};
use super::weights::{Derivation, Form, Weights};
use crate::Cpu;
use crate::io::{Scratch, Shared};
use crate::parallel::split;
use crate::simd::{Simd, with_simd};

pub(super) struct Gemm {
    pub product: Product,
    pub blocking: Blocking,
    tiles: &'static TileTable,
    precision: Precision,
    a_rows: Table,
    a_columns: Table,
    c_rows: Table,
    weights: Option<Arc<Weights>>,
    direction: Direction,
}

/// Whether the latest run took its panels backwards. It has a cache line to itself.
#[derive(Default)]
#[repr(align(64))]
struct Direction(AtomicBool);

impl Direction {
    fn turn(&self) -> bool {
        let is_backwards = !self.0.load(Relaxed);
        self.0.store(is_backwards, Relaxed);
        is_backwards
    }
}

pub(super) fn plan(
    cpu: &Cpu,
    product: Product,
    b: Option<&Value>,
    known: Known,
) -> Result<Box<dyn Method>> {
    let blocking = Blocking::new(cpu, &product, b.map_or(Known::Never, |_| known));
    let b = b.filter(|_| blocking.packing == Packing::Once);
    let weights = b.map(|b| prepack(cpu, &product, blocking.panels, b, None)).transpose()?;
    Ok(Box::new(Gemm::new(product, blocking, None, weights)))
}

/// A method that holds its second operand, which is `constant` or derived from it, and not empty.
pub(super) fn plan_packed(
    cpu: &Cpu,
    product: Product,
    constant: &Value,
    derivation: Option<Derivation<'_>>,
) -> Result<Box<dyn Method>> {
    let blocking = Blocking::new(cpu, &product, Known::OnlyNow);
    let weights = prepack(cpu, &product, blocking.panels, constant, derivation)?;
    Ok(Box::new(Gemm::new(product, blocking, None, Some(weights))))
}

fn prepack(
    cpu: &Cpu,
    product: &Product,
    panels: Panels,
    b: &Value,
    derivation: Option<Derivation<'_>>,
) -> Result<Arc<Weights>> {
    const GRAIN_FLOATS: usize = 1 << 15;
    let [batch, _, k, _] = product.sizes();
    let matrix = panels.packed_len(0..panels.count, k);
    let transform = derivation.as_ref().map(|derivation| derivation.transform);
    let form = Form::Packed { source: product.b.clone(), panels, transform };
    let pack = |b: &[f32], to: Shared<'_, f32>| {
        let derived = derivation.as_ref().map(|derivation| (derivation.apply)(b)).transpose()?;
        let b = derived.as_deref().unwrap_or(b);
        let cpu = cpu.limited(matrix * batch, GRAIN_FLOATS);
        let parts = cpu.threads.div_ceil(batch).min(panels.count);
        cpu.for_each(batch * parts, |task| {
            let (batch, range) = (task / parts, split(panels.count, parts, task % parts));
            let to =
                to.as_ptr().wrapping_add(batch * matrix + panels.packed_len(0..range.start, k));
            // SAFETY: `b` is the product's operand, and each task has its own panels of `to`.
            unsafe { panels.pack(cpu.isa, Source::new(b, &product.b, batch), 0..k, range, to) }
        });
        Ok(())
    };
    // SAFETY: the tasks pack every panel of every matrix.
    Weights::shared(b, form, |b| unsafe {
        Weights::new(matrix.saturating_mul(batch), |to| pack(b, to))
    })
}

impl Method for Gemm {
    unsafe fn run(
        &self,
        a: &[f32],
        b: &[f32],
        out: Shared<'_, f32>,
        finish: &Finish<'_>,
    ) -> Result<()> {
        let (Blocking { cpu, slices, .. }, [_, m, _, n]) = (&self.blocking, self.product.sizes());
        let run_tasks = |out: Shared<'_, f32>, finish: &Finish<'_>| {
            self.for_each_task(|task| {
                let operands = Operands { a: a.as_ptr(), b, dequantize: Dequantize::default() };
                // SAFETY: the caller vouches for the operands, and no two tasks share an output.
                unsafe {
                    self.run_task(
                        task,
                        operands,
                        out.as_ptr().wrapping_add(task.slice * m * n),
                        finish,
                    )
                }
            })
        };
        if *slices == 1 {
            return run_tasks(out, finish);
        }
        // The output is dense, and each slice gets a copy of it.
        let start = self.product.c.start;
        let mut partial = Scratch::new(start as usize + slices * m * n)?;
        run_tasks(Shared::new(&mut partial), &Finish::NOTHING)?;
        let (partial, out) = (&partial[start as usize..], out.as_ptr());
        with_simd!(cpu.isa, V => for column in (0..n).step_by(V::LANES) {
            let count = V::LANES.min(n - column);
            let channels = finish.for_channels(column, count);
            for at in (column..m * n).step_by(n) {
                let mut sum = V::zero();
                for slice in partial.chunks(m * n) {
                    sum = sum + V::load_partial(&slice[at..at + count]);
                }
                // SAFETY: these are channels of one row of the output.
                unsafe { channels.store(sum, out, start + at as isize) };
            }
        });
        // SAFETY: that is the product's whole output.
        unsafe { finish.activate(cpu.isa, out, [start], m * n) };
        Ok(())
    }
}

/// Where one task finds the panels of `b`, for the current block of its sums.
struct PanelSource<'a> {
    gemm: &'a Gemm,
    task: &'a Task,
    b: Source<'a>,
    /// The panels that the task packs, and where to.
    packed: Range<usize>,
    copy: *mut f32,
    depth: Range<usize>,
}

impl PanelSource<'_> {
    /// The start and the row stride of `panel`, from row `top` on.
    #[inline]
    fn locate(&self, panel: usize, top: usize) -> (*const f32, isize) {
        let (panels, rows) = (&self.gemm.blocking.panels, &self.gemm.product.b.rows);
        let stride = panels.stride(panel);
        if let Some(weights) = &self.gemm.weights {
            let column = self.task.batch * panels.start(panels.count) + panels.start(panel);
            (weights.as_ptr().wrapping_add(column * rows.len() + top * stride), stride as isize)
        } else if self.packed.contains(&panel) {
            let start = panels.packed_len(self.packed.start..panel, self.depth.len());
            (self.copy.wrapping_add(start), stride as isize)
        } else {
            let start = top as isize * rows.stride() + panels.start(panel) as isize;
            (self.b.origin.wrapping_offset(start), rows.stride())
        }
    }

    /// What to prefetch while `rows` meet `panel`: the block that this thread reads next.
    #[inline]
    fn prefetch(&self, rows: &Range<usize>, panel: usize) -> Prefetch {
        let (PanelSource { task, depth, .. }, blocking) = (self, &self.gemm.blocking);
        if !blocking.prefetches {
            return Prefetch::Run(self.b.origin, 0);
        }
        let (next, top) = match panel + 1 {
            next if next < task.panels.end => (next, depth.start),
            _ if rows.end < task.rows.end => (task.panels.start, depth.start),
            _ if depth.end < task.depth.end => (task.panels.start, depth.end),
            next => (next % blocking.panels.count, 0),
        };
        let (start, stride) = self.locate(next, top);
        match blocking.packing {
            Packing::InPlace => Prefetch::Rows(start, stride),
            _ => Prefetch::Run(start, depth.len() * blocking.panels.stride(next)),
        }
    }
}

/// A block of `a`, as tiles address it.
struct Block<'a> {
    origin: *const f32,
    rows: &'a [isize],
    columns: &'a [isize],
    dequantize: Dequantize<'a>,
}

/// What a task multiplies. Only its own rows of `a` need exist.
#[derive(Clone, Copy)]
pub(super) struct Operands<'a> {
    pub a: *const f32,
    pub b: &'a [f32],
    /// Its rows start at the task's first.
    pub dequantize: Dequantize<'a>,
}

impl Gemm {
    pub(super) fn new(
        product: Product,
        blocking: Blocking,
        narrow: Option<&'static Microkernel>,
        weights: Option<Arc<Weights>>,
    ) -> Gemm {
        Gemm {
            a_rows: Table::new(&product.a.rows),
            a_columns: Table::new(&product.a.columns),
            c_rows: Table::new(&product.c.rows),
            product,
            blocking,
            tiles: narrow.map_or(&FLOAT32_TILES, |kernel| &kernel.tiles),
            precision: narrow.map_or(Precision::Float32, |kernel| kernel.precision),
            weights,
            direction: Direction::default(),
        }
    }

    #[inline]
    pub(super) fn for_each_task(&self, run: impl Fn(&Task) -> Result<()> + Sync) -> Result<()> {
        let Gemm { blocking, direction, .. } = self;
        let is_backwards = blocking.alternates && direction.turn();
        let task = |index| Task { is_backwards, ..blocking.task(index) };
        blocking.cpu.try_for_each(blocking.tasks(), |index| run(&task(index)))
    }

    /// # Safety
    /// The operands must be the product's, and the task's part of `out` the caller's to write.
    pub(super) unsafe fn run_task(
        &self,
        task: &Task,
        Operands { a, b, dequantize }: Operands<'_>,
        out: *mut f32,
        finish: &Finish<'_>,
    ) -> Result<()> {
        if let Some(store) = finish.store.filter(|store| !self.tiles_can_write(store)) {
            // SAFETY: the caller's promise.
            return unsafe { self.run_buffered(task, a, dequantize, finish, store) };
        }
        let Gemm { product, blocking, .. } = self;
        let &Blocking { ref cpu, panels, copies_a, block: [most_rows, most_depth], .. } = blocking;
        let (a, b) =
            (Source::at(a, &product.a, task.batch), Source::new(b, &product.b, task.batch));
        let end = task.panels.end;
        let packed = match blocking.packing {
            Packing::PerTask => task.panels.clone(),
            Packing::InPlace if panels.columns(0..end).end < panels.start(end) => end - 1..end,
            _ => end..end,
        };
        let deepest = task.depth.len().min(most_depth);
        // The odd cache line keeps the rows of a copied `a` in different sets of the cache.
        let a_stride = deepest.next_multiple_of(32) + 16;
        let b_len = panels.packed_len(packed.clone(), deepest);
        let len = b_len + if copies_a { most_rows * a_stride } else { 0 };
        let mut scratch = if len > 0 { Some(Scratch::<f32>::new(len)?) } else { None };
        let copy = scratch.as_deref_mut().unwrap_or_default().as_mut_ptr();
        let (mut row_buffer, mut column_buffer) = (Offsets::new(), Offsets::new());
        if copies_a {
            row_buffer.extend((0..most_rows).map(|row| (row * a_stride) as isize));
            column_buffer.extend(0..deepest as isize);
        }

        for depth in blocks(task.depth.clone(), most_depth) {
            if !packed.is_empty() {
                // SAFETY: the scratch memory holds the deepest block.
                unsafe { panels.pack(cpu.isa, b, depth.clone(), packed.clone(), copy) };
            }
            let columns = match copies_a {
                true => &column_buffer[..depth.len()],
                false => self.a_columns.get(depth.clone(), &mut column_buffer),
            };
            let source = PanelSource { gemm: self, task, b, packed: packed.clone(), copy, depth };
            for rows in blocking.row_blocks(task.rows.clone()) {
                let scales =
                    dequantize.rows.get(rows.start - task.rows.start..).unwrap_or_default();
                let dequantize = Dequantize { rows: scales, ..dequantize };
                let block = if copies_a {
                    let to = copy.wrapping_add(b_len);
                    // SAFETY: the scratch memory holds the largest block.
                    unsafe { a.gather(cpu.isa, rows.clone(), source.depth.clone(), to, a_stride) };
                    Block { origin: to, rows: &row_buffer[..rows.len()], columns, dequantize }
                } else {
                    let (first, rows) = self.a_rows.relative(rows.clone(), &mut row_buffer);
                    Block { origin: a.origin.wrapping_offset(first), rows, columns, dequantize }
                };
                // SAFETY: the block is a part of the task.
                unsafe { self.run_block(&source, rows, &block, out, finish) };
            }
        }
        Ok(())
    }

    /// Multiplies `a`, which holds `rows`, by each of the task's panels.
    #[inline]
    unsafe fn run_block(
        &self,
        source @ PanelSource { task, depth, .. }: &PanelSource<'_>,
        rows: Range<usize>,
        a: &Block<'_>,
        out: *mut f32,
        finish: &Finish<'_>,
    ) {
        let (isa, panels) = (self.blocking.cpu.isa, &self.blocking.panels);
        let mut buffer = Offsets::new();
        let (first, out_rows) = self.c_rows.relative(rows.clone(), &mut buffer);
        let (origin, is_last) =
            (self.product.c.origin(task.batch) + first, depth.end == task.depth.end);
        let columns = &self.product.a.columns;
        let adjacent = if self.blocking.copies_a { depth.len() } else { columns.adjacent(depth) };
        let mut tiling = Tiling::new(isa, self.tiles, rows.len(), panels.width(task.panels.start));
        for (forwards, backwards) in task.panels.clone().zip(task.panels.clone().rev()) {
            let panel = if task.is_backwards { backwards } else { forwards };
            if panels.width(panel) != tiling.width {
                tiling = Tiling::new(isa, self.tiles, rows.len(), panels.width(panel));
            }
            let (b, b_stride) = source.locate(panel, depth.start);
            let columns = panels.columns(panel..panel + 1);
            let strip = Strip {
                a: a.origin,
                a_rows: a.rows,
                a_columns: a.columns,
                adjacent,
                b,
                b_stride,
                columns: columns.len(),
                out,
                start: origin + columns.start as isize,
                out_rows,
                accumulate: depth.start > task.depth.start,
                finish: is_last.then_some(finish),
                channel: task.batch * self.product.channel_step + columns.start,
                dequantize: a.dequantize,
                prefetches_output: self.blocking.prefetches_output && finish.store.is_none(),
                prefetch: source.prefetch(&rows, panel),
            };
            // SAFETY: the strip lies inside the task's part of the product.
            unsafe { tiling.multiply(&strip) };
        }
        if is_last {
            let columns = panels.columns(task.panels.clone());
            let starts = out_rows.iter().map(|row| origin + row + columns.start as isize);
            // SAFETY: these rows and columns are the task's.
            unsafe { finish.activate(isa, out, starts, columns.len()) };
        }
    }
}
