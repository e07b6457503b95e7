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
            if let Some((original, piece)) = sole_piece(copy)
                && copy.sources.len() <= MAX_SOURCES
                && redirect(&mut step.prim, input, &pieces_of, piece).is_some()
            {
                step.inputs[input] = original;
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
pub(super) fn redirect(
    prim: &mut Prim,
    input: usize,
    pieces_of: &[Positions],
    piece: &Piece,
) -> Option<()> {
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

/// What a copy of one piece reads, and that piece, if it writes its elements in order.
pub(super) fn sole_piece(step: &Step) -> Option<(SlotId, &Piece)> {
    let Prim::Copy(pieces) = &step.prim else { return None };
    let [piece] = &pieces[..] else { return None };
    piece.to.is_dense(&piece.shape).then(|| (step.inputs[piece.input], piece))
}

/// A form that is equal for all views which visit the same positions in the same order.
pub(super) fn walk(view: &View, shape: &[usize]) -> (Shape, [View; 1]) {
    let mut view = [view.clone()];
    (View::collapse(shape, &mut view), view)
}

/// A range on each axis of an array.
pub(super) struct Block {
    pub corner: Shape,
    pub shape: Shape,
}

impl Block {
    /// The block of an array of shape `whole` that `view` walks. Axes of size 1 do not matter.
    pub fn of(view: &View, shape: &[usize], whole: &[usize]) -> Option<Block> {
        let units = View::dense(Some(whole).filter(|it| !it.contains(&0))?).strides;
        let range = |(&unit, &dim): (&isize, &usize)| {
            let mut axes = shape.iter().zip(&view.strides);
            let along = axes.find(|&(&len, &stride)| dim > 1 && len > 1 && stride == unit);
            let (start, len) = (view.offset / unit as usize % dim, along.map_or(1, |it| *it.0));
            (start + len <= dim).then_some((start, len))
        };
        let ranges: Vec<_> = units.iter().zip(whole).map(range).collect::<Option<_>>()?;
        let (corner, lens) = (ranges.iter().map(|it| it.0), ranges.iter().map(|it| it.1));
        let block = Block { corner: corner.collect(), shape: lens.collect() };
        let own = View { offset: view.offset, strides: units };
        (walk(&own, &block.shape) == walk(view, shape)).then_some(block)
    }
}

/// Leaves the zero padding before a convolution to the convolution.
pub(super) fn absorb_padding(program: &mut Program, flow: &Dataflow) -> Result<()> {
    for index in 0..program.steps.len() {
        while let Step { prim: Prim::Conv(conv, epilogue), inputs, .. } = &program.steps[index]
            && let Some(pad) = flow.writer(inputs[0]).map(|writer| &program.steps[writer])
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
        && shape.count() == program.slots[image].count;
    let Block { corner, shape } = is_padding.then(|| Block::of(to, shape, &padded))??;
    let mut conv = conv.clone();
    for (axis, window) in (1..).zip(&mut conv.windows) {
        (window.input, window.pad) = (shape[axis], window.pad + corner[axis]);
    }
    (conv.input_shape() == shape).then_some((image, conv))
}
