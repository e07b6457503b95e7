//! Dilated convolutions, which TensorFlow writes as `SpaceToBatchND`, a plain convolution and
//! `BatchToSpaceND`.

use tenrec_core::prim::{Conv, Epilogue, Piece, Prim, View, Window};
use tenrec_core::{Program, Result, Shape, SlotId, Step};

use super::dataflow::{Dataflow, credit};
use super::views::{Block, sole_piece, walk};

/// From here on Winograd's algorithms, which know no dilation, save more than the copies cost.
const WINOGRAD_CHANNELS: usize = 32;

pub(super) fn recognise(program: &mut Program, flow: &Dataflow) -> Result<()> {
    for index in 0..program.steps.len() {
        if let Some((last, step)) = dilated(program, flow, index) {
            program.steps[last] = step;
        }
    }
    Ok(())
}

/// The step that does the work of the convolution at `index` and of the copies around it, and the
/// position of the last of those.
fn dilated(program: &Program, flow: &Dataflow, index: usize) -> Option<(usize, Step)> {
    let mut step = program.steps.get(index).filter(|it| is_candidate(&it.prim))?.clone();
    let Prim::Conv(conv, _) = &mut step.prim else { return None };
    let copy_of = |slot: SlotId| {
        let at = flow.only_reader(slot)?;
        let (source, piece) = sole_piece(&program.steps[at])?;
        (source == slot).then_some((at, piece))
    };
    let first = flow.writer(step.inputs[0])?;
    let ((image, split), (mut last, merge)) =
        (sole_piece(&program.steps[first])?, copy_of(step.outputs[0])?);
    *conv = interleaved(conv, split, merge)?;
    (program.slots[image].count == conv.input_shape().count()).then_some(())?;

    let mut sources = [first, last].map(|at| &program.steps[at].sources[..]).concat();
    if let Some((at, crop)) = copy_of(program.steps[last].outputs[0])
        && let Some(kept) = Block::of(&crop.from, &crop.shape, &conv.output_shape())
        && kept.corner.iter().all(|&start| start == 0)
        && (kept.shape[0], kept.shape.last()) == (conv.batch, Some(&conv.out_channels))
    {
        conv.windows.iter_mut().zip(&kept.shape[1..]).for_each(|(it, &len)| it.output = len);
        sources.extend_from_slice(&program.steps[at].sources);
        last = at;
    }
    (step.inputs[0], step.outputs[0]) = (image, program.steps[last].outputs[0]);
    credit(&mut step, &sources);
    Some((last, step))
}

fn is_candidate(prim: &Prim) -> bool {
    let Prim::Conv(conv @ Conv { batch: 2.., windows, .. }, epilogue) = prim else { return false };
    let suits_winograd = conv.groups == 1
        && conv.in_channels >= WINOGRAD_CHANNELS
        && windows.iter().all(|window| window.size == 3);
    *epilogue == Epilogue::default() && windows.iter().all(|it| it.stride == 1) && !suits_winograd
}

/// `conv` on whole images, if `split` deals their pixels out to a batch and `merge` undoes that.
fn interleaved(conv: &Conv, split: &Piece, merge: &Piece) -> Option<Conv> {
    let rates = rates(conv, split)?;
    let batch = conv.batch.checked_div(rates.checked_count().ok()?)?;
    // From [batch, (which block, where in it).., channels] to [where.., batch, which.., channels].
    let axes = rates.rank();
    let within = (1..=axes).map(|axis| 2 * axis);
    let order = Vec::from_iter(within.chain([0]).chain((0..=axes).map(|axis| 2 * axis + 1)));
    let mut inverse = Vec::from_iter(0..order.len());
    inverse.sort_by_key(|&axis| order[axis]);
    let shapes = |len: fn(&Window) -> usize, channels: usize| {
        let blocks = conv.windows.iter().zip(&*rates).flat_map(|(it, &rate)| [len(it), rate]);
        let whole = Shape::from_iter([batch].into_iter().chain(blocks).chain([channels]));
        (Shape::from_iter(order.iter().map(|&axis| whole[axis])), whole)
    };
    let (dealt, whole) = shapes(|it| it.input, conv.in_channels);
    let splits = dealt.count() == conv.input_shape().count()
        && walk(&View::dense(&whole).permuted(&order), &dealt) == walk(&split.from, &split.shape);
    let (dealt, whole) = shapes(|it| it.output, conv.out_channels);
    let merges =
        walk(&View::dense(&dealt).permuted(&inverse), &whole) == walk(&merge.from, &merge.shape);
    let spread = |(window, &rate): (&Window, &usize)| {
        let [input, output, dilation, pad] =
            [window.input, window.output, window.dilation, window.pad]
                .map(|it| it.checked_mul(rate));
        Some(Window { input: input?, output: output?, dilation: dilation?, pad: pad?, ..*window })
    };
    let windows = conv.windows.iter().zip(&*rates).map(spread).collect::<Option<_>>()?;
    (splits && merges).then(|| Conv { batch, windows, ..conv.clone() })
}

/// How many pixels apart `split` takes those of one image, along each axis. It is only a guess.
fn rates(conv: &Conv, split: &Piece) -> Option<Shape> {
    let image = Shape::from(&conv.input_shape()[1..]);
    let strides = View::dense(&image).through(&image, &split.from, &split.shape)?.strides;
    let (mut rates, mut unit) = (Shape::from(&image[..conv.windows.len()]), conv.in_channels);
    for (axis, window) in conv.windows.iter().enumerate().rev() {
        rates[axis] = (strides[axis].unsigned_abs() / unit).max(1);
        unit = unit.checked_mul(rates[axis])?.checked_mul(window.input)?;
    }
    Some(rates)
}
