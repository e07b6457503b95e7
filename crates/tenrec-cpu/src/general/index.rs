//! Gathers and scatters.

use std::mem::MaybeUninit;

use tenrec_core::prim::{BinaryOp, Expr, Gather, Scatter, Term};
use tenrec_core::{DType, Kernel, Result, bail, ensure};

use super::GRAIN;
use super::launch::{Operands, kernel};
use super::map::{compile, with_scratch};
use super::strided::copy_bytes;
use crate::Cpu;
use crate::io::Scratch;
use crate::math::Fault;

/// Stands for an index that is dropped.
const SKIPPED: usize = usize::MAX;

/// Turns the second input's indices into flat positions, or says which one is out of bounds.
type Locate = fn(Operands<'_>, &[usize], bool, &mut [usize]) -> Result<()>;

fn locator(indices: DType) -> Result<Locate> {
    match indices {
        DType::I32 => Ok(locate::<i32>),
        DType::I64 => Ok(locate::<i64>),
        _ => bail!(Unimplemented, "indices must be int32 or int64, not {indices}"),
    }
}

fn locate<I: bytemuck::Pod + Into<i64>>(
    operands: Operands<'_>,
    bounds: &[usize],
    skip_negative: bool,
    positions: &mut [usize],
) -> Result<()> {
    if bounds.is_empty() {
        positions.fill(0);
        return Ok(());
    }
    let indices = operands.input::<I>(1).chunks_exact(bounds.len());
    for (number, (position, index)) in positions.iter_mut().zip(indices).enumerate() {
        let (mut flat, mut inside) = (0usize, true);
        for (&coordinate, &bound) in index.iter().zip(bounds) {
            inside &= (coordinate.into() as u64) < bound as u64;
            flat = flat.wrapping_mul(bound).wrapping_add(coordinate.into() as usize);
        }
        *position = if inside { flat } else { SKIPPED };
        let skipped = || skip_negative && index.iter().any(|&coordinate| coordinate.into() < 0);
        if !inside && !skipped() {
            let index: Vec<i64> = index.iter().map(|&coordinate| coordinate.into()).collect();
            match (&index[..], bounds) {
                ([index], [bound]) => bail!("indices[{number}] = {index} is not in [0, {bound})"),
                _ => bail!("indices[{number}] = {index:?} does not index into shape {bounds:?}"),
            }
        }
    }
    Ok(())
}

pub(super) fn gather(
    cpu: Cpu,
    gather: Gather,
    dtype: DType,
    indices: DType,
) -> Result<Box<dyn Kernel>> {
    let locate = locator(indices)?;
    let Gather { batch, outer, bounds, inner, count } = gather;
    let bytes = inner * dtype.size();
    let (table_bytes, grain) = (bounds.count() * bytes, (4 * GRAIN).div_ceil(bytes + 16));
    Ok(kernel(move |operands| {
        let mut positions = Scratch::new(batch * count)?;
        locate(operands, &bounds, false, &mut positions)?;
        let (positions, tables, output) =
            (&*positions, operands.input::<u8>(0), operands.output(0));
        cpu.for_ranges(batch * outer * count, grain, |slices| {
            for line in slices.start / count..slices.end.div_ceil(count) {
                let first = line * count;
                let (start, end) = (slices.start.max(first), slices.end.min(first + count));
                let positions = &positions[line / outer * count..][start - first..end - first];
                let table = &tables[line * table_bytes..][..table_bytes];
                // SAFETY: the positions were checked, and each task has its own slices.
                unsafe {
                    let slices = output.part(start * bytes..end * bytes);
                    match bytes {
                        4 => pick(table, positions, 4, slices),
                        _ => pick(table, positions, bytes, slices),
                    }
                }
            }
        });
        Ok(())
    }))
}

/// # Safety
/// Every position names a slice of `bytes` in `table`.
#[inline(always)]
unsafe fn pick(table: &[u8], positions: &[usize], bytes: usize, slices: &mut [MaybeUninit<u8>]) {
    for (slice, position) in slices.chunks_exact_mut(bytes).zip(positions) {
        // SAFETY: as the caller promises.
        unsafe {
            copy_bytes(table.as_ptr().add(position * bytes), slice.as_mut_ptr().cast(), bytes)
        };
    }
}

pub(super) fn scatter(
    cpu: Cpu,
    scatter: Scatter,
    dtype: DType,
    indices: DType,
) -> Result<Box<dyn Kernel>> {
    const CHUNK: usize = 1024;
    let locate = locator(indices)?;
    let Scatter { bounds, inner, count, combine, skip_negative } = scatter;
    let (width, bytes) = (dtype.size(), inner * dtype.size());
    let divides_integers = combine == Some(BinaryOp::Div) && dtype.is_integer();
    let combine = combine.map(|op| {
        ensure!(op.result(dtype) == dtype, Unimplemented, "a scatter cannot combine with {op:?}");
        let terms = vec![Term::Input(0), Term::Input(1), Term::Binary(op, 0, 1)];
        compile(&Expr { terms }, &|_| dtype)?.for_chunks_of(inner.min(CHUNK), cpu.isa)
    });
    let combine = combine.transpose()?;
    let scratch_bytes = combine.as_ref().map_or(0, |combine| combine.scratch_bytes);
    // Threads own rows of the result, so each row takes its updates in order. They all read every
    // position, which pays only for long rows.
    let updating = cpu.limited(if inner < 32 { 0 } else { count * inner }, GRAIN);

    Ok(kernel(move |operands| {
        let mut positions = Scratch::new(count)?;
        locate(operands, &bounds, skip_negative, &mut positions)?;
        let (positions, all_updates) = (&*positions, operands.input::<u8>(2));
        let updates = || positions.iter().zip(all_updates.chunks_exact(bytes));
        let has_zero = |update: &[u8]| update.chunks(width).any(|x| x.iter().all(|&b| b == 0));
        if divides_integers && updates().any(|(&row, update)| row != SKIPPED && has_zero(update)) {
            return Err(Fault::DivisionByZero.into());
        }
        let (rows, output) = (bounds.count(), operands.output::<u8>(0));
        if operands.source(0) != output.as_ptr() {
            let base = operands.input::<u8>(0);
            // SAFETY: each task has its own range.
            cpu.for_ranges(base.len(), 4 * GRAIN, |range| unsafe {
                output.write(range.start, &base[range]);
            });
        }
        updating.try_for_ranges(rows, rows / updating.threads, |own| {
            with_scratch(scratch_bytes, |scratch| {
                for (row, update) in updates().filter(|(row, _)| own.contains(row)) {
                    let (old, update) =
                        (output.as_ptr().wrapping_add(row * bytes), update.as_ptr());
                    let Some(combine) = &combine else {
                        // SAFETY: the row is in bounds, and is this task's.
                        unsafe { copy_bytes(update, old, bytes) };
                        continue;
                    };
                    for start in (0..inner).step_by(CHUNK) {
                        let pair =
                            [old.cast_const(), update].map(|x| x.wrapping_add(start * width));
                        let len = CHUNK.min(inner - start);
                        // SAFETY: as above, and a program may overwrite an input.
                        unsafe { combine.run(len, |i| pair[i], pair[0].cast_mut(), scratch) }?;
                    }
                }
                Ok(())
            })
        })
    }))
}
