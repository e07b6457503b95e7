//! Which steps fall apart into equal ones, each on its own consecutive part of the operands.

use smallvec::{SmallVec, smallvec};
use tenrec_core::prim::{Axis, Conv, MatMul, Piece, Pool, Prim, View};
use tenrec_core::{Shape, Slot, Step};

pub(super) struct Slicing {
    /// The step can be cut into any number of slices that divides this.
    pub finest: usize,
    /// Whether each slice reads only its part of an input. Otherwise all read the whole.
    pub cuts_input: SmallVec<[bool; 4]>,
}

pub(super) fn slicing(slots: &[Slot], step: &Step) -> Option<Slicing> {
    let count = |input: usize| slots[step.inputs[input]].count;
    let mut cuts_input: SmallVec<[bool; 4]> = smallvec![false; step.inputs.len()];
    let residual = step.inputs.len().saturating_sub(1);
    *cuts_input.first_mut()? = true;
    let finest = match &step.prim {
        Prim::Map(map) => {
            for (input, view) in map.views.iter().enumerate() {
                cuts_input[input] = is_cut(view, &map.shape, count(input))?;
            }
            map.shape[leading(&map.shape)?]
        }
        Prim::Copy(pieces) => {
            let (shape, output) = (&pieces.first()?.shape, slots[step.outputs[0]].count);
            let (finest, mut is_read) = (shape[leading(shape)?], vec![false; step.inputs.len()]);
            for Piece { input, shape, from, to } in pieces {
                let cut = is_cut(from, shape, count(*input))?;
                let agrees =
                    !std::mem::replace(&mut is_read[*input], true) || cuts_input[*input] == cut;
                (agrees && shape[leading(shape)?] == finest && is_cut(to, shape, output)?)
                    .then_some(())?;
                cuts_input[*input] = cut;
            }
            is_read.iter().all(|&it| it).then_some(finest)?
        }
        Prim::MatMul(MatMul { batch, m, k, n, a, b, epilogue }) => {
            let rows = [batch, &[*m][..]].concat();
            let axis = leading(&rows)?;
            cuts_input[residual] = epilogue.residual;
            cuts_input[0] = is_cut(a, &[&rows, &[*k][..]].concat(), count(0))?;
            cuts_input[1] =
                axis < batch.rank() && is_cut(b, &[batch, &[*k, *n][..]].concat(), count(1))?;
            rows[axis]
        }
        Prim::Conv(conv, epilogue) => {
            cuts_input[residual] = epilogue.residual;
            conv.batch
        }
        Prim::ConvInputGrad(conv) => conv.batch,
        Prim::Pool(_, pool) | Prim::PoolGrad(_, pool) => {
            cuts_input.fill(true);
            pool.batch
        }
        Prim::Softmax { rows, .. } | Prim::LayerNorm { rows, .. } => *rows,
        Prim::Reduce(_, axis) | Prim::Resample { axis, .. } => axis.outer,
        _ => return None,
    };
    (finest > 1).then_some(Slicing { finest, cuts_input })
}

/// The first axis that has more than one position.
fn leading(shape: &[usize]) -> Option<usize> {
    shape.iter().position(|&dim| dim != 1).filter(|_| !shape.contains(&0))
}

/// Whether each position of the leading axis stays in its own equal part of `count` elements, or
/// `false` if they all read the same. `None` if neither holds.
fn is_cut(view: &View, shape: &[usize], count: usize) -> Option<bool> {
    let axis = leading(shape)?;
    let (part, mut one) = (count / shape[axis], Shape::from(shape));
    one[axis] = 1;
    match view.strides[axis] {
        0 => Some(false),
        stride => (stride == part as isize && part * shape[axis] == count && view.fits(&one, part))
            .then_some(true),
    }
}

/// What `taken` consecutive slices of `prim` do, if it is cut into `count`.
pub(super) fn part_of(prim: &Prim, taken: usize, count: usize) -> Prim {
    let shrink = |shape: &mut [usize]| {
        shape
            .iter_mut()
            .filter(|dim| **dim != 1)
            .take(1)
            .for_each(|dim| *dim = *dim / count * taken);
    };
    let mut prim = prim.clone();
    match &mut prim {
        Prim::Map(map) => shrink(&mut map.shape),
        Prim::Copy(pieces) => pieces.iter_mut().for_each(|piece| shrink(&mut piece.shape)),
        Prim::MatMul(product) if product.batch.count() > 1 => shrink(&mut product.batch),
        Prim::MatMul(MatMul { m: len, .. })
        | Prim::Conv(Conv { batch: len, .. }, _)
        | Prim::ConvInputGrad(Conv { batch: len, .. })
        | Prim::Pool(_, Pool { batch: len, .. })
        | Prim::PoolGrad(_, Pool { batch: len, .. })
        | Prim::Softmax { rows: len, .. }
        | Prim::LayerNorm { rows: len, .. }
        | Prim::Reduce(_, Axis { outer: len, .. })
        | Prim::Resample { axis: Axis { outer: len, .. }, .. } => *len = *len / count * taken,
        _ => {}
    }
    prim
}
