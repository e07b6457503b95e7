//! Recognising attention: a softmax between two products, with any scale, bias and mask.
//!
//! The elementwise steps before the softmax are merged into one expression, which must come to
//! `select(mask, scores * scale + bias, fill)`. The mask and the bias get steps of their own, without
//! the axes along which they only repeat.

mod formula;

use formula::{Affine, Formula, Side};
use smallvec::smallvec;
use tenrec_core::prim::{Attention, Expr, Map, Mask, MatMul, Piece, Prim, Term, View};
use tenrec_core::{DType, Program, Shape, SlotId, Step};

use super::Supports;
use super::dataflow::{Dataflow, credit};
use super::fuse::swallow;

/// Where the device has no kernel for it, the steps stay as they are.
pub(super) fn recognise(program: &mut Program, flow: &Dataflow, supports: Supports<'_>) {
    for softmax in 0..program.steps.len() {
        let Some(found) = (Matcher { program, flow }).around(softmax) else { continue };
        let Found { mut attention, mut step, last, sides } = found;
        let views = attention.bias.iter_mut().chain(attention.mask.as_mut().map(|it| &mut it.view));
        let mut computed = Vec::new();
        for (side, view) in sides.into_iter().zip(views) {
            let (slot, side_view, side) = side.place(program, &step);
            *view = side_view;
            step.inputs.push(slot);
            computed.extend(side);
        }
        let is_forward = attention.views().all(|(view, _)| view.strides.iter().all(|&it| it >= 0));
        step.prim = Prim::Attention(Box::new(attention));
        if is_forward && supports(program, &step) {
            // They take the places of the softmax and of the step before it, which both die.
            let before = flow.writer(program.steps[softmax].inputs[0]);
            for (index, side) in before.into_iter().chain([softmax]).zip(computed) {
                program.steps[index] = side;
            }
            program.steps[last] = step;
        }
    }
}

struct Found {
    /// The views of its bias and mask are still to be filled in.
    attention: Attention,
    /// It has the first three inputs.
    step: Step,
    /// The step that it replaces.
    last: usize,
    /// The bias and the mask, as far as there are any.
    sides: Vec<Side>,
}

/// A batch of matrices in a slot.
struct Factor {
    slot: SlotId,
    view: View,
    shape: Shape,
}

impl Factor {
    fn transposed(mut self) -> Factor {
        let rank = self.shape.rank();
        self.shape.swap(rank - 2, rank - 1);
        self.view.strides.swap(rank - 2, rank - 1);
        self
    }

    fn sizes(&self) -> [usize; 2] {
        [self.shape[self.shape.rank() - 2], self.shape[self.shape.rank() - 1]]
    }

    /// The same matrices, in a batch of another shape.
    fn over(self, batch: &[usize]) -> Option<Factor> {
        let shape: Shape = batch.iter().copied().chain(self.sizes()).collect();
        (shape.count() == self.shape.count()).then_some(())?;
        let view = View::dense(&shape).through(&shape, &self.view, &self.shape)?;
        Some(Factor { view, shape, ..self })
    }

    fn is_dense(&self) -> bool {
        self.view.is_dense(&self.shape)
    }
}

/// The two factors and the result of a product, or those of its transpose.
fn factors(step: &Step, is_transposed: bool) -> Option<[Factor; 3]> {
    let Prim::MatMul(MatMul { batch, m, k, n, a, b, epilogue }) = &step.prim else { return None };
    let shape = |matrix: [usize; 2]| batch.iter().copied().chain(matrix).collect::<Shape>();
    let [a, b, c] = [
        Factor { slot: step.inputs[0], view: a.clone(), shape: shape([*m, *k]) },
        Factor { slot: step.inputs[1], view: b.clone(), shape: shape([*k, *n]) },
        Factor {
            slot: step.outputs[0],
            view: View::dense(&shape([*m, *n])),
            shape: shape([*m, *n]),
        },
    ];
    let all = if is_transposed { [b, a, c].map(Factor::transposed) } else { [a, b, c] };
    (*k > 0 && *epilogue == Default::default()).then_some(all)
}

#[derive(Clone, Copy)]
struct Matcher<'a> {
    program: &'a Program,
    flow: &'a Dataflow,
}

impl<'a> Matcher<'a> {
    /// The step that computes `slot` for just one reader.
    fn private_writer(self, slot: SlotId) -> Option<&'a Step> {
        let writer = self.flow.writer(slot)?;
        self.flow.only_reader(slot).map(|_| &self.program.steps[writer])
    }

    fn around(self, softmax: usize) -> Option<Found> {
        let softmax = &self.program.steps[softmax];
        let Prim::Softmax { log: false, .. } = softmax.prim else { return None };
        (self.program.slots[softmax.outputs[0]].dtype == DType::F32).then_some(())?;
        let (mut weights, mut clearing) = (softmax.outputs[0], None);
        let mut second = self.flow.only_reader(weights)?;
        if let step @ Step { prim: Prim::Map(_), .. } = &self.program.steps[second] {
            (weights, clearing) = (step.outputs[0], Some(step));
            second = self.flow.only_reader(weights)?;
        }
        // A mask may tell apart axes that a product takes as one, or the other way round.
        let batches = [&self.program.steps[second], self.private_writer(softmax.inputs[0])?];
        batches.into_iter().find_map(|step| {
            let batch = match &step.prim {
                Prim::MatMul(product) => &product.batch[..],
                Prim::Map(map) => &map.shape[..map.shape.rank().checked_sub(2)?],
                _ => return None,
            };
            self.over(batch, softmax, clearing, (second, weights))
        })
    }

    fn over(
        self,
        batch: &[usize],
        softmax: &Step,
        clearing: Option<&Step>,
        (second, weights): (usize, SlotId),
    ) -> Option<Found> {
        let mut step = self.program.steps[second].clone();
        let [p, v, output] = factors(&step, step.inputs[0] != weights)?.map(|it| it.over(batch));
        let (p, v, output) = (p?, v?, output?);
        let ([queries, keys], [_, width]) = (p.sizes(), v.sizes());
        let rows = Prim::Softmax { rows: p.shape.count() / keys, len: keys, log: false };
        (p.is_dense() && v.slot != weights && softmax.prim == rows).then_some(())?;

        let before = self.merged(softmax.inputs[0], &p.shape);
        let Prim::Map(map) = &before.prim else { return None };
        let (slot, [q, k]) = before.inputs.iter().zip(&map.views).find_map(|(&slot, view)| {
            let is_read_once = before.inputs.iter().filter(|&&other| other == slot).count() == 1;
            let scores = Factor { slot, view: view.clone(), shape: p.shape.clone() };
            Some((slot, self.scores(is_read_once.then_some(scores)?, &mut step)?))
        })?;
        let mut formula = Formula::new(self.program, map, &before.inputs, slot);
        let (mask, shown) = formula.selection();
        let Affine { scale, bias } = formula.affine(shown)?;
        if let Some(clearing) = clearing {
            let after = self.merged(weights, &p.shape);
            let (condition, _) = mask.as_ref()?;
            self.clears(&after, softmax.outputs[0], condition).then_some(())?;
            credit(&mut step, &clearing.sources);
        }
        credit(&mut step, &[&before.sources[..], &softmax.sources].concat());

        let [q, k, v] = [q, k.transposed(), v].map(|it| self.original(it, &mut step));
        // Constant weights are faster in the packed form that a product gives them.
        [&k, &v].iter().all(|it| self.program.slots[it.slot].constant.is_none()).then_some(())?;
        let (last, output) = self.rearranged(&output, &mut step).unwrap_or((second, output));
        (width == 1 || output.view.strides.last() == Some(&1)).then_some(())?;
        (step.inputs, step.outputs) = (smallvec![q.slot, k.slot, v.slot], smallvec![output.slot]);
        let (view, clears) = (View::default(), clearing.is_some());
        let attention = Attention {
            batch: batch.into(),
            queries,
            keys,
            depth: q.sizes()[1],
            width,
            q: q.view,
            k: k.view,
            v: v.view,
            output: output.view,
            scale,
            bias: bias.map(|_| View::default()),
            mask: mask.as_ref().map(|&(_, fill)| Mask { view, fill, clears }),
        };
        let sides = bias.map(|bias| formula.side(bias)).into_iter().chain(mask.map(|it| it.0));
        Some(Found { attention, step, last, sides: sides.collect() })
    }

    /// One map over `shape` for the elementwise steps that serve only to compute `slot`.
    fn merged(self, slot: SlotId, shape: &Shape) -> Step {
        let expr = Expr { terms: vec![Term::Input(0)] };
        let prim = Prim::Map(Map { shape: shape.clone(), views: vec![View::dense(shape)], expr });
        let mut step =
            Step { prim, inputs: smallvec![slot], outputs: smallvec![], sources: smallvec![] };
        while let Some(longer) =
            step.inputs.iter().find_map(|&input| swallow(&step, self.private_writer(input)?))
        {
            step = longer;
        }
        step
    }

    /// Whether `step` is `select(condition, weights, 0)`.
    fn clears(self, step: &Step, weights: SlotId, condition: &Side) -> bool {
        let Prim::Map(map) = &step.prim else { return false };
        let mut formula = Formula::new(self.program, map, &step.inputs, weights);
        let (mask, shown) = formula.selection();
        let is_weights =
            |at: usize| step.inputs[at] == weights && map.views[at].is_dense(&map.shape);
        mask.is_some_and(|(own, fill)| own == *condition && fill == 0.0)
            && matches!(map.expr.terms[shown], Term::Input(at) if is_weights(at))
    }

    /// The queries and the transposed keys, if `scores` are their product and serve nothing else.
    fn scores(self, scores: Factor, attention: &mut Step) -> Option<[Factor; 2]> {
        self.private_writer(scores.slot)?;
        let scores = self.original(scores, attention);
        let (product, batch) =
            (self.private_writer(scores.slot)?, scores.shape.split_last_chunk::<2>()?.0);
        [false, true].into_iter().find_map(|is_transposed| {
            let [q, k, c] = factors(product, is_transposed)?.map(|it| it.over(batch));
            let (c, mut views) = (c?, [scores.view.clone(), View::default()]);
            (c.shape == scores.shape).then_some(())?;
            views[1] = c.view;
            View::collapse(&c.shape, &mut views);
            (views[0] == views[1]).then_some(())?;
            credit(attention, &product.sources);
            Some([q?, k?])
        })
    }

    /// Reads through the copy that made `factor`, if a copy did.
    fn original(self, factor: Factor, reader: &mut Step) -> Factor {
        let mut through = || {
            let copy = &self.program.steps[self.flow.writer(factor.slot)?];
            let Piece { input, shape, from, .. } = only_piece(copy)?;
            let view = factor.view.through(&factor.shape, from, shape)?;
            let strides = &view.strides[view.strides.len() - 2..];
            (strides.contains(&1) && view.strides.iter().all(|&it| it >= 0)).then_some(())?;
            credit(reader, &copy.sources);
            Some(Factor { slot: copy.inputs[*input], view, shape: factor.shape.clone() })
        };
        through().unwrap_or(factor)
    }

    /// If all that happens to `output` is a transpose: that step, and where it puts the elements.
    fn rearranged(self, output: &Factor, writer: &mut Step) -> Option<(usize, Factor)> {
        let index = self.flow.only_reader(output.slot)?;
        let copy = &self.program.steps[index];
        let Piece { shape, from, to, .. } = only_piece(copy)?;
        let order = from.dense_order(shape).filter(|_| shape.count() == output.shape.count())?;
        let stored: Shape = order.iter().map(|&axis| shape[axis]).collect();
        let view = output.view.through(&output.shape, &to.permuted(&order), &stored)?;
        (view.strides.last() == Some(&1)).then_some(())?;
        credit(writer, &copy.sources);
        Some((index, Factor { slot: copy.outputs[0], view, shape: output.shape.clone() }))
    }
}

fn only_piece(step: &Step) -> Option<&Piece> {
    let Prim::Copy(pieces) = &step.prim else { return None };
    let [piece] = &pieces[..] else { return None };
    piece.to.is_dense(&piece.shape).then_some(piece)
}
