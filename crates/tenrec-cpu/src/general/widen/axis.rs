//! Walks a long axis of a narrow type a tile at a time. Each tile starts with the *carry*, which
//! is the result of those before it in the wide type.

use std::ops::Range;

use tenrec_core::prim::{Axis, BinaryOp, Prim, ReduceOp, Scan, ScanOp};
use tenrec_core::{DType, Kernel, KernelSpec, Operand, Region, Result, Scalar};

use super::{TILE, cast, computed_as};
use crate::Cpu;
use crate::general::launch::{Operands, kernel};
use crate::general::reduce::{identity, scalar};
use crate::io::Scratch;

/// The fewest columns in a tile, since each of its rows is cast on its own.
const COLUMNS: usize = TILE / 32;

struct Walk {
    cpu: Cpu,
    prim: Prim,
    axis: Axis,
    narrow: DType,
    wide: DType,
}

/// A kernel, if the primitive has an axis and one slice of it is larger than a tile.
pub(super) fn prepare(cpu: &Cpu, spec: &KernelSpec<'_>) -> Option<Box<dyn Kernel>> {
    let axis = match *spec.prim {
        Prim::Reduce(_, axis) | Prim::Scan(Scan { axis, .. }) => axis,
        Prim::TopK { rows, len, .. } => Axis { outer: rows, len, inner: 1 },
        _ => return None,
    };
    let (cpu, prim, narrow) = (cpu.clone(), spec.prim.clone(), spec.inputs[0].dtype);
    let walk = Walk { cpu, wide: computed_as(&prim, narrow), prim, axis, narrow };
    (axis.len * axis.inner > TILE).then(|| kernel(move |operands| walk.run(operands)))
}

/// Some columns of one slice.
struct Strip<'a> {
    operands: Operands<'a>,
    outer: usize,
    columns: Range<usize>,
    /// The most rows in a tile, without the carry.
    height: usize,
}

impl Walk {
    fn run(&self, operands: Operands<'_>) -> Result<()> {
        let Axis { outer, len, inner } = self.axis;
        let width = inner.min((TILE / len).max(COLUMNS));
        for (outer, first) in
            (0..outer).flat_map(|at| (0..inner).step_by(width).map(move |x| (at, x)))
        {
            let columns = first..inner.min(first + width);
            let strip = Strip { operands, outer, columns, height: TILE / width };
            match self.prim {
                Prim::Reduce(op, _) => self.reduce(op, &strip),
                Prim::Scan(scan) => self.scan(scan, &strip),
                Prim::TopK { k, .. } => self.top_k(k, &strip),
                _ => unreachable!("only these have a walk"),
            }?;
        }
        Ok(())
    }

    fn reduce(&self, op: ReduceOp, strip: &Strip<'_>) -> Result<()> {
        let (width, size) = (strip.columns.len(), self.wide.size());
        let partial = if op == ReduceOp::Mean { ReduceOp::Sum } else { op };
        let gives_positions = matches!(op, ReduceOp::ArgMax | ReduceOp::ArgMin);
        let mut tile = self.filled(identity(partial), width, (strip.height + 1) * width)?;
        let mut results = Scratch::<u8>::new(width * size.max(size_of::<i64>()))?;
        let mut found = vec![0i64; if gives_positions { width } else { 0 }];
        for rows in self.tiles(strip.height) {
            self.widen(strip, &rows, &mut tile[width * size..])?;
            let axis = Axis { outer: 1, len: rows.len() + 1, inner: width };
            let (prim, input) = (Prim::Reduce(partial, axis), &tile[..axis.len * width * size]);
            if !gives_positions {
                self.launch(&prim, input, &mut [(self.wide, &mut results[..width * size])])?;
                tile[..width * size].copy_from_slice(&results[..width * size]);
                continue;
            }
            let results = &mut results[..width * size_of::<i64>()];
            self.launch(&prim, input, &mut [(DType::I64, results)])?;
            for (column, &row) in bytemuck::cast_slice::<_, i64>(results).iter().enumerate() {
                if row > 0 {
                    found[column] = rows.start as i64 + row - 1;
                    let best = (row as usize * width + column) * size;
                    tile.copy_within(best..best + size, column * size);
                }
            }
        }
        let start = strip.outer * self.axis.inner + strip.columns.start;
        if gives_positions {
            // SAFETY: the launch's output is ours.
            unsafe { strip.operands.output(0).write(start, &found) };
            return Ok(());
        }
        let divisor = (op == ReduceOp::Mean).then(|| scalar(self.wide, self.axis.len as f64));
        let division = divisor.transpose()?.map(|len| (BinaryOp::Div, len));
        self.narrow(strip, &tile[..width * size], start, division)
    }

    fn scan(&self, scan: Scan, strip: &Strip<'_>) -> Result<()> {
        let (Axis { len, inner, .. }, width) = (self.axis, strip.columns.len());
        let (row, count) = (width * self.wide.size(), (strip.height + 1) * width);
        let start = match scan.op {
            ScanOp::Sum => 0.0,
            ScanOp::Product => 1.0,
            ScanOp::LogSumExp => f64::NEG_INFINITY,
        };
        let mut tile = Scratch::<u8>::new(count * self.wide.size())?;
        let (mut totals, mut last) = (self.filled(start, width, count)?, 0);
        for rows in self.tiles(strip.height) {
            let rows = if scan.reverse { len - rows.end..len - rows.start } else { rows };
            let (carry, first) = if scan.reverse { (rows.len(), 0) } else { (0, 1) };
            tile[carry * row..][..row].copy_from_slice(&totals[last * row..][..row]);
            self.widen(strip, &rows, &mut tile[first * row..])?;
            let axis = Axis { outer: 1, len: rows.len() + 1, inner: width };
            let (prim, bytes) =
                (Prim::Scan(Scan { axis, exclusive: false, ..scan }), axis.len * row);
            self.launch(&prim, &tile[..bytes], &mut [(self.wide, &mut totals[..bytes])])?;
            last = rows.len() - carry;
            let own = &totals[usize::from(scan.exclusive == scan.reverse) * row..][..bytes - row];
            let start = (strip.outer * len + rows.start) * inner + strip.columns.start;
            self.narrow(strip, own, start, None)?;
        }
        Ok(())
    }

    fn top_k(&self, k: usize, strip: &Strip<'_>) -> Result<()> {
        let (size, height) = (self.wide.size(), strip.height.max(k));
        let mut tile = Scratch::<u8>::new((k + height) * size)?;
        let mut best = Scratch::<u8>::new(k * size)?;
        let (mut found, mut chosen) = (Scratch::<i32>::new(k)?, Scratch::<i32>::new(k)?);
        for rows in self.tiles(height) {
            let carried = if rows.start == 0 { 0 } else { k };
            tile[..k * size].copy_from_slice(&best);
            self.widen(strip, &rows, &mut tile[carried * size..])?;
            let len = carried + rows.len();
            let outputs = &mut [
                (self.wide, &mut best[..]),
                (DType::I32, bytemuck::cast_slice_mut(&mut chosen)),
            ];
            self.launch(&Prim::TopK { rows: 1, len, k }, &tile[..len * size], outputs)?;
            for at in chosen.iter_mut() {
                let fresh = (*at as usize).checked_sub(carried);
                *at = fresh.map_or_else(|| found[*at as usize], |row| (rows.start + row) as i32);
            }
            found.copy_from_slice(&chosen);
        }
        // SAFETY: the launch's output is ours.
        unsafe { strip.operands.output(1).write(strip.outer * k, &found) };
        self.narrow(strip, &best, strip.outer * k, None)
    }

    /// The rows of each tile.
    fn tiles(&self, height: usize) -> impl Iterator<Item = Range<usize>> {
        (0..self.axis.len).step_by(height).map(move |top| top..self.axis.len.min(top + height))
    }

    /// Room for `count` wide elements, of which the first `width` are `number`.
    fn filled(&self, number: f64, width: usize, count: usize) -> Result<Scratch<u8>> {
        let (number, size) = (scalar(self.wide, number)?, self.wide.size());
        let mut room = Scratch::new(count * size)?;
        room.chunks_mut(size).take(width).for_each(|to| to.copy_from_slice(number.bytes()));
        Ok(room)
    }

    /// Runs a primitive on a tile.
    fn launch(&self, prim: &Prim, tile: &[u8], results: &mut [(DType, &mut [u8])]) -> Result<()> {
        let operand =
            |dtype: DType, len| Operand { dtype, count: len / dtype.size(), constant: None };
        let inputs = &[operand(self.wide, tile.len())];
        let outputs = &Vec::from_iter(results.iter().map(|(dtype, to)| operand(*dtype, to.len())));
        let kernel = crate::general::prepare(&self.cpu, &KernelSpec::new(prim, inputs, outputs))?;
        let outputs = Vec::from_iter(results.iter_mut().map(|(_, to)| writable(to)));
        // SAFETY: the callers give each primitive operands of its sizes, in aligned memory.
        unsafe { kernel.launch(&[readable(tile)], &outputs) }
    }

    /// Casts `rows` of the strip's input to the start of `tile`.
    fn widen(&self, strip: &Strip<'_>, rows: &Range<usize>, tile: &mut [u8]) -> Result<()> {
        let (Axis { len, inner, .. }, width) = (self.axis, strip.columns.len());
        let (narrow, wide) = (self.narrow.size(), self.wide.size());
        let run = if width == inner { rows.len() * width } else { width };
        let cast = cast(&self.cpu, run, [self.narrow, self.wide], None)?;
        let start = (strip.outer * len + rows.start) * inner + strip.columns.start;
        for (row, to) in tile[..rows.len() * width * wide].chunks_mut(run * wide).enumerate() {
            let from = &strip.operands.input(0)[(start + row * inner) * narrow..][..run * narrow];
            // SAFETY: both are runs of the cast's length.
            unsafe { cast.launch(&[readable(from)], &[writable(to)]) }?;
        }
        Ok(())
    }

    /// Casts `results` to rows of the strip's output, from element `start` on.
    fn narrow(
        &self,
        strip: &Strip<'_>,
        results: &[u8],
        start: usize,
        first: Option<(BinaryOp, Scalar)>,
    ) -> Result<()> {
        let (inner, width) = (self.axis.inner, strip.columns.len());
        let (narrow, wide) = (self.narrow.size(), self.wide.size());
        let run = if width == inner { results.len() / wide } else { width };
        let cast = cast(&self.cpu, run, [self.wide, self.narrow], first)?;
        for (row, from) in results.chunks(run * wide).enumerate() {
            let data = strip.operands.target().wrapping_add((start + row * inner) * narrow);
            // SAFETY: both are runs of the cast's length, and the launch's output is ours.
            unsafe { cast.launch(&[readable(from)], &[Region::Host { data, len: run * narrow }]) }?;
        }
        Ok(())
    }
}

fn readable(bytes: &[u8]) -> Region<'_> {
    Region::Host { data: bytes.as_ptr().cast_mut(), len: bytes.len() }
}

fn writable(bytes: &mut [u8]) -> Region<'_> {
    Region::Host { data: bytes.as_mut_ptr(), len: bytes.len() }
}
