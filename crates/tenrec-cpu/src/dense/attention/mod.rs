//! Attention with an online softmax, so that no matrix of scores is ever written to memory.
//!
//! Many queries go through in [panels], and a few as single [rows].

mod masks;
mod panels;
mod rows;
#[cfg(test)]
mod tests;

use tenrec_core::prim::{Attention, View};
use tenrec_core::{Kernel, Region, Result};

use super::GRAIN;
use crate::Cpu;
use crate::io::{self, Shared};
use crate::parallel::split;

/// From this many queries on, it pays to give each a lane.
const PANEL_QUERIES: usize = 5;

/// The most queries in a task. They share each copy of a block of keys and values.
const TASK_QUERIES: usize = 256;

/// One matrix of an operand.
#[derive(Clone, Copy)]
struct Matrix<T> {
    origin: *const T,
    strides: [isize; 2],
}

impl<T> Matrix<T> {
    /// The matrix at position `index` of the batch.
    fn of(data: *const T, view: &View, batch: &[usize], index: usize) -> Matrix<T> {
        let origin = data.wrapping_add(view.position(batch, index));
        Matrix { origin, strides: [view.strides[batch.len()], view.strides[batch.len() + 1]] }
    }

    #[inline(always)]
    fn at(&self, row: usize, column: usize) -> *const T {
        let [down, across] = self.strides;
        self.origin.wrapping_offset(row as isize * down + column as isize * across)
    }
}

/// The operands of one position of the batch.
struct Head<'a> {
    sizes: &'a Attention,
    q: Matrix<f32>,
    k: Matrix<f32>,
    v: Matrix<f32>,
    bias: Option<Matrix<f32>>,
    mask: Option<Matrix<u8>>,
    output: Matrix<f32>,
}

struct AttentionKernel {
    cpu: Cpu,
    attention: Attention,
    takes_rows: bool,
    /// Into how many tasks the queries of a head are cut. That changes no result.
    parts: usize,
}

pub(crate) fn kernel(cpu: &Cpu, attention: &Attention) -> Box<dyn Kernel> {
    let Attention { ref batch, queries, keys, depth, width, ref k, ref v, .. } = *attention;
    let (heads, lanes) = (batch.count(), cpu.isa.lanes());
    let takes_rows =
        queries < PANEL_QUERIES && [k, v].iter().all(|view| view.strides.last() == Some(&1));
    // A single query is bound by its loads.
    let work = [queries.max(4), keys, (depth + width).div_ceil(lanes)];
    let cpu = cpu.limited(work.into_iter().fold(heads, usize::saturating_mul), GRAIN);
    let (fewest, most) = (queries.div_ceil(TASK_QUERIES), queries.div_ceil(lanes));
    let is_balanced = |parts: &usize| {
        (heads * parts).is_multiple_of(cpu.threads) || heads * parts >= 8 * cpu.threads
    };
    let parts = if takes_rows { 1 } else { (fewest..most).find(is_balanced).unwrap_or(most) };
    Box::new(AttentionKernel { cpu, attention: attention.clone(), takes_rows, parts })
}

impl Kernel for AttentionKernel {
    unsafe fn launch(&self, inputs: &[Region<'_>], outputs: &[Region<'_>]) -> Result<()> {
        let AttentionKernel { ref cpu, attention: ref it, takes_rows, parts } = *self;
        // SAFETY: the regions match the spec, and the output overlaps no input.
        let ([q, k, v], bias, mask, output) = unsafe {
            (
                [0, 1, 2].map(|at| io::input::<f32>(&inputs[at])),
                it.bias.as_ref().map(|view| (io::input::<f32>(&inputs[3]), view)),
                it.mask.as_ref().map(|mask| (io::input::<u8>(&inputs[inputs.len() - 1]), mask)),
                Shared::<f32>::of(&outputs[0]),
            )
        };
        cpu.try_for_each(it.batch.count() * parts, |task| {
            let (index, lanes) = (task / parts, cpu.isa.lanes());
            let matrix = |data: *const f32, view| Matrix::of(data, view, &it.batch, index);
            let head = Head {
                sizes: it,
                q: matrix(q.as_ptr(), &it.q),
                k: matrix(k.as_ptr(), &it.k),
                v: matrix(v.as_ptr(), &it.v),
                bias: bias.map(|(data, view)| matrix(data.as_ptr(), view)),
                mask: mask
                    .map(|(data, mask)| Matrix::of(data.as_ptr(), &mask.view, &it.batch, index)),
                output: matrix(output.as_ptr(), &it.output),
            };
            let vectors = split(it.queries.div_ceil(lanes), parts, task % parts);
            let queries = vectors.start * lanes..it.queries.min(vectors.end * lanes);
            // SAFETY: the views fit their operands, and each task has its own rows of the output.
            unsafe {
                match takes_rows {
                    true => rows::attend(cpu.isa, &head),
                    false => panels::attend(cpu.isa, &head, queries),
                }
            }
        })
    }
}
