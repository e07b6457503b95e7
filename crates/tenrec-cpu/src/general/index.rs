//! Gathers and scatters.

use std::mem::MaybeUninit;
use std::ops::Range;

use tenrec_core::prim::{BinaryOp, Expr, Gather, Scatter, Term};
use tenrec_core::{DType, Kernel, Result, bail, ensure};

use super::GRAIN;
use super::lanes::{Lanes, MAX, MIN, One};
use super::launch::{Operands, kernel};
use super::map::{compile, with_scratch};
use super::strided::copy_bytes;
use crate::Cpu;
use crate::io::Scratch;
use crate::math::Fault;
use crate::simd::{Isa, with_simd};

/// Stands for an index that is dropped.
const SKIPPED: usize = usize::MAX;

/// Turns the second input's indices, from the one with the given number on, into flat positions,
/// or says which one is out of bounds.
type Locate = fn(Operands<'_>, &[usize], bool, usize, &mut [usize]) -> Result<()>;

/// The most indices that a gather locates at once, so that their positions stay in the cache.
const LOCATED: usize = 2048;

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
    first: usize,
    positions: &mut [usize],
) -> Result<()> {
    let indices = &operands.input::<I>(1)[first * bounds.len()..];
    let are_inside = match *bounds {
        [] => {
            positions.fill(0);
            true
        }
        [a] => flatten(indices, &[a], positions),
        [a, b] => flatten(indices, &[a, b], positions),
        _ => flatten(indices, bounds, positions),
    };
    if are_inside {
        return Ok(());
    }
    for (number, (position, index)) in
        (first..).zip(positions.iter_mut().zip(indices.chunks(bounds.len())))
    {
        if flatten(index, bounds, &mut [0]) {
            continue;
        }
        *position = SKIPPED;
        if !(skip_negative && index.iter().any(|&coordinate| coordinate.into() < 0)) {
            let index: Vec<i64> = index.iter().map(|&coordinate| coordinate.into()).collect();
            match (&index[..], bounds) {
                ([index], [bound]) => bail!("indices[{number}] = {index} is not in [0, {bound})"),
                _ => bail!("indices[{number}] = {index:?} does not index into shape {bounds:?}"),
            }
        }
    }
    Ok(())
}

/// Writes the flat positions, and says whether all indices are in bounds.
#[inline(always)]
fn flatten<I: Copy + Into<i64>>(indices: &[I], bounds: &[usize], positions: &mut [usize]) -> bool {
    // Signs, which unlike comparisons of 64 bits vectorise on every processor.
    let mut signs = 0;
    for (position, index) in positions.iter_mut().zip(indices.chunks_exact(bounds.len())) {
        let mut flat = 0usize;
        for (&coordinate, &bound) in index.iter().zip(bounds) {
            signs |= coordinate.into() | (bound as i64 - 1).wrapping_sub(coordinate.into());
            flat = flat.wrapping_mul(bound).wrapping_add(coordinate.into() as usize);
        }
        *position = flat;
    }
    signs >= 0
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
    let gather = move |operands: Operands<'_>, slices: Range<usize>| {
        let (tables, output) = (operands.input::<u8>(0), operands.output(0));
        let (mut positions, mut located) = (Scratch::new(count.min(LOCATED))?, 0..0);
        for line in slices.start / count..slices.end.div_ceil(count) {
            let (table, first) = (&tables[line * table_bytes..][..table_bytes], line * count);
            let end = slices.end.min(first + count);
            for start in (slices.start.max(first)..end).step_by(LOCATED) {
                let positions = &mut positions[..LOCATED.min(end - start)];
                let index = line / outer * count + start - first;
                if located != (index..index + positions.len()) {
                    located = index..index + positions.len();
                    locate(operands, &bounds, false, index, positions)?;
                }
                // SAFETY: the positions were checked, and each task has its own slices.
                unsafe {
                    let slices = output.part(start * bytes..(start + positions.len()) * bytes);
                    match bytes {
                        1 => pick(table, positions, 1, slices),
                        3 => pick(table, positions, 3, slices),
                        4 => pick(table, positions, 4, slices),
                        8 => pick(table, positions, 8, slices),
                        12 => pick(table, positions, 12, slices),
                        _ => pick(table, positions, bytes, slices),
                    }
                }
            }
        }
        Ok(())
    };
    Ok(kernel(move |operands| {
        let all = batch * outer * count;
        // Alone, a thread finds the first bad index and not just any.
        cpu.try_for_ranges(all, grain, |slices| gather(operands, slices))
            .or_else(|_| gather(operands, 0..all))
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

/// The updates that fall on some rows of the result.
struct Updates<'a> {
    operands: Operands<'a>,
    positions: &'a [usize],
    inner: usize,
    own: Range<usize>,
}

impl Updates<'_> {
    /// # Safety
    /// The rows are initialised, of type `T`, and nobody else touches them.
    #[inline(always)]
    unsafe fn apply<T: bytemuck::Pod>(&self, inner: usize, combine: impl Fn(T, T) -> T) {
        let (output, own) = (self.operands.output::<T>(0).as_ptr(), self.own.clone());
        for (row, update) in
            self.positions.iter().zip(self.operands.input::<T>(2).chunks_exact(inner))
        {
            if own.contains(row) {
                // SAFETY: as the caller promises.
                let old = unsafe { std::slice::from_raw_parts_mut(output.add(row * inner), inner) };
                for (old, &new) in old.iter_mut().zip(update) {
                    *old = combine(*old, new);
                }
            }
        }
    }
}

/// The common scatters have loops of their own, since a short row costs less than starting an
/// expression on it.
fn typed_loop(op: BinaryOp, dtype: DType) -> Option<unsafe fn(Isa, &Updates<'_>)> {
    use {BinaryOp::*, DType::*};
    macro_rules! of {
        ($T:ty, $fold:expr) => {
            // SAFETY: as the loop's caller promises.
            |isa, updates| unsafe {
                match updates.inner {
                    1 => updates.apply::<$T>(1, $fold),
                    inner @ ..16 => updates.apply::<$T>(inner, $fold),
                    inner => with_simd!(isa, _V => updates.apply::<$T>(inner, $fold)),
                }
            }
        };
    }
    Some(match (op, dtype) {
        _ if cfg!(target_family = "wasm") => return None,
        (Add, F32) => of!(f32, |x, y| x + y),
        (Sub, F32) => of!(f32, |x, y| x - y),
        (Max, F32) => of!(f32, |x, y| One(x).fold::<MAX>(One(y)).0),
        (Min, F32) => of!(f32, |x, y| One(x).fold::<MIN>(One(y)).0),
        (Add, F64) => of!(f64, |x, y| x + y),
        (Add, I32 | U32) => of!(i32, i32::wrapping_add),
        (Add, I64 | U64) => of!(i64, i64::wrapping_add),
        _ => return None,
    })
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
    let typed = combine.and_then(|op| typed_loop(op, dtype));
    let combine = combine.filter(|_| typed.is_none()).map(|op| {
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
        locate(operands, &bounds, skip_negative, 0, &mut positions)?;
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
            if let Some(update) = typed {
                // SAFETY: the positions were checked, and these rows are this task's.
                unsafe { update(cpu.isa, &Updates { operands, positions, inner, own }) };
                return Ok(());
            }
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
