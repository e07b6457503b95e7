//! Removing copies by letting their readers read the original.

use smallvec::SmallVec;
use tenrec_core::prim::{Conv, Piece, Prim, View};
use tenrec_core::{Program, Result, Shape, SlotId, Step};

use super::dataflow::{Dataflow, credit};

/// Up to this many elements a launch costs more than reading with any stride does.
const SMALL: usize = 256;
/// A copy that works for more nodes stays. Its readers would each list them all, so a long chain
/// of copies would take the square of its length.
const MAX_SOURCES: usize = 64;

/// Makes maps, copies and matmuls read through slices, transposes and broadcasts.
pub(super) fn look_through_copies(program: &mut Program, flow: &Dataflow) -> Result<()> {
    for index in 0..program.steps.len() {
        let (earlier, [step, ..]) = program.steps.split_at_mut(index) else { break };
        let (pieces_of, mut sources) = (pieces_by_input(step), Vec::new());
        for input in 0..step.inputs.len() {
            let Some(copy) = flow.writer(step.inputs[input]).map(|writer| &earlier[writer]) else {
                continue;
            };
            if let Prim::Copy(pieces) = &copy.prim
                && let [piece] = &pieces[..]
                && piece.to.is_dense(&piece.shape)
                && copy.sources.len() <= MAX_SOURCES
                && redirect(&mut step.prim, input, &pieces_of, piece).is_some()
            {
                step.inputs[input] = copy.inputs[piece.input];
                sources.extend_from_slice(&copy.sources);
            }
        }
        credit(step, &sources);
    }
    Ok(())
}

type Positions = SmallVec<[usize; 1]>;

/// For each input of a copy, the pieces that read it.
fn pieces_by_input(step: &Step) -> Vec<Positions> {
    let Prim::Copy(pieces) = &step.prim else { return Vec::new() };
    let mut positions = vec![Positions::new(); step.inputs.len()];
    for (position, piece) in pieces.iter().enumerate() {
        positions[piece.input].push(position);
    }
    positions
}

/// Changes the views of `prim` on `input` into views on the source of `piece`, if the kernel will
/// still find its elements side by side.
fn redirect(prim: &mut Prim, input: usize, pieces_of: &[Positions], piece: &Piece) -> Option<()> {
    let through = |view: &View, shape: &[usize]| view.through(shape, &piece.from, &piece.shape);
    match prim {
        Prim::Map(map) => {
            let view = through(&map.views[input], &map.shape)?;
            let innermost =
                map.shape.iter().rposition(|&dim| dim > 1).map_or(0, |axis| view.strides[axis]);
            (matches!(innermost, 0 | 1) || map.shape.count() <= SMALL).then_some(())?;
            map.views[input] = view;
        }
        Prim::Copy(pieces) => {
            let readers = pieces_of[input].iter().map(|&at| &pieces[at]);
            let views: Vec<_> =
                readers.map(|r| through(&r.from, &r.shape)).collect::<Option<_>>()?;
            pieces_of[input].iter().zip(views).for_each(|(&at, view)| pieces[at].from = view);
        }
        Prim::MatMul(product) if input < 2 => {
            let (old, matrix) = match input {
                0 => (&mut product.a, [product.m, product.k]),
                _ => (&mut product.b, [product.k, product.n]),
            };
            let view = through(old, &[&product.batch[..], &matrix].concat())?;
            let has_unit_stride = view.strides[product.batch.rank()..].contains(&1);
            (has_unit_stride && view.strides.iter().all(|&stride| stride >= 0)).then_some(())?;
            *old = view;
        }
        _ => return None,
    }
    Some(())
}

/// Leaves the zero padding before a convolution to the convolution.
pub(super) fn absorb_padding(program: &mut Program, flow: &Dataflow) -> Result<()> {
    for index in 0..program.steps.len() {
        let step = &program.steps[index];
        if let Prim::Conv(conv, epilogue) = &step.prim
            && let Some(pad) = flow.writer(step.inputs[0]).map(|writer| &program.steps[writer])
            && let Some((image, conv)) = unpadded(program, pad, conv)
        {
            let (prim, sources) = (Prim::Conv(conv, *epilogue), pad.sources.clone());
            let step = &mut program.steps[index];
            (step.prim, step.inputs[0]) = (prim, image);
            credit(step, &sources);
        }
    }
    Ok(())
}

/// The image that `pad` surrounds with zeros, and `conv` as a convolution of that.
fn unpadded(program: &Program, pad: &Step, conv: &Conv) -> Option<(SlotId, Conv)> {
    let Prim::Copy(pieces) = &pad.prim else { return None };
    let (Piece { input, shape, from, to }, borders) = pieces.split_first()?;
    let is_zero = |border: &Piece| {
        let fill = program.slots[pad.inputs[border.input]].constant.as_ref();
        fill.is_some_and(|fill| fill.bytes().is_ok_and(|bytes| bytes.iter().all(|&byte| byte == 0)))
    };
    let (image, padded) = (pad.inputs[*input], conv.input_shape());
    // Pieces cover the output, so if their sizes add up to it, no border overwrites the image.
    let is_padding = borders.iter().all(is_zero)
        && pieces.iter().map(|piece| piece.shape.count()).sum::<usize>() == padded.count()
        && from.is_dense(shape)
        && shape.count() == program.slots[image].count
        && to.strides == View::dense(&padded).strides;
    let corner = to
        .strides
        .iter()
        .zip(&*padded)
        .map(|(&unit, dim)| to.offset / unit.max(1) as usize % dim.max(&1));
    let corner: Shape = is_padding.then(|| corner.collect())?;
    let mut conv = conv.clone();
    for (axis, window) in (1..).zip(&mut conv.windows) {
        (corner[axis] + shape[axis] <= window.input).then_some(())?;
        (window.input, window.pad) = (shape[axis], window.pad + corner[axis]);
    }
    (conv.input_shape() == *shape && corner.last() == Some(&0)).then_some((image, conv))
}
