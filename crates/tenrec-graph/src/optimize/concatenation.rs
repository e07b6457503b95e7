//! Chains of concatenations that each extend the one before, as in a dense block. They grow in
//! place in the last one's array, so each part is copied once and not once for each link.

use smallvec::smallvec;
use tenrec_core::prim::{Piece, Prim, View};
use tenrec_core::{Program, Result, Shape, SlotId, Step, Value};

use super::dataflow::{Dataflow, remove_dead_steps};
use super::views::redirect;

/// The array is filled with zeros first, which a shorter chain would not repay.
const FEWEST_LINKS: usize = 3;

/// A concatenation in a chain.
struct Link {
    step: usize,
    /// Its pieces, as they write into the chain's array.
    pieces: Vec<Piece>,
}

/// Only for a device that lets a copy overwrite its input.
pub(super) fn concatenate_in_place(program: &mut Program, results: &[SlotId]) -> Result<()> {
    if program.steps.iter().filter(|it| parts(program, it).is_some()).count() < FEWEST_LINKS {
        return Ok(());
    }
    remove_dead_steps(program, results);
    let flow = Dataflow::of(program, results);
    for step in (0..program.steps.len()).rev() {
        let last = parts(program, &program.steps[step]).map(|it| Link { step, pieces: it.into() });
        let chain = Vec::from_iter(std::iter::successors(last, |it| it.previous(program, &flow)));
        if chain.len() >= FEWEST_LINKS {
            rewrite(program, &flow, chain)?;
        }
    }
    Ok(())
}

/// The pieces of a copy that has several, of which none overwrites another.
fn parts<'a>(program: &Program, step: &'a Step) -> Option<&'a [Piece]> {
    let Prim::Copy(pieces) = &step.prim else { return None };
    let output = &program.slots[step.outputs[0]];
    let written = pieces.iter().fold(0usize, |sum, it| sum.saturating_add(it.shape.count()));
    (pieces.len() > 1 && written == output.count && !output.dtype.is_opaque()).then_some(pieces)
}

/// Makes a map read `slot` where `part` puts it, if the map can.
fn read_in_place(step: &mut Step, slot: SlotId, part: &Piece) -> Option<()> {
    let Prim::Map(_) = step.prim else { return None };
    let source = Piece { from: part.to.clone(), ..part.clone() };
    let mut uses = (0..step.inputs.len()).filter(|&at| step.inputs[at] == slot);
    uses.try_for_each(|at| redirect(&mut step.prim, at, &[], &source))
}

impl Link {
    /// The concatenation that is this one's first part, if its other readers are done by then.
    fn previous(&self, program: &Program, flow: &Dataflow) -> Option<Link> {
        let (first, others) = self.pieces.split_first()?;
        let inputs = &program.steps[self.step].inputs;
        let slot = inputs[first.input];
        let step = flow.writer(slot)?;
        let moved = |piece: &Piece| {
            let to = piece.to.through(&piece.shape, &first.to, &first.shape)?;
            Some(Piece { to, ..piece.clone() })
        };
        let pieces = parts(program, &program.steps[step])?.iter().map(moved).collect::<Option<_>>();
        let can_follow = |&reader: &usize| {
            let follows = || read_in_place(&mut program.steps[reader].clone(), slot, first);
            reader == self.step || reader < self.step && follows().is_some()
        };
        let extends = first.from.is_dense(&first.shape)
            && first.shape.count() == program.slots[slot].count
            && others.iter().all(|piece| inputs[piece.input] != slot)
            && flow.readers[slot].iter().all(can_follow);
        Some(Link { step, pieces: pieces.filter(|_| extends)? })
    }
}

/// `chain` starts with its last link.
fn rewrite(program: &mut Program, flow: &Dataflow, chain: Vec<Link>) -> Result<()> {
    let array = program.slots[program.steps[chain[0].step].outputs[0]].clone();
    let (shape, innermost) = (Shape::from([array.count]), chain.len() - 1);
    let whole = |input, from| Piece { input, shape: shape.clone(), from, to: View::dense(&shape) };
    for (position, Link { step, mut pieces }) in chain.into_iter().enumerate() {
        if position == innermost {
            let zero = program.add_constant(Value::zeros(array.dtype, [])?);
            let inputs = &mut program.steps[step].inputs;
            pieces.insert(0, whole(inputs.len(), View { offset: 0, strides: smallvec![0] }));
            inputs.push(zero);
        } else {
            let slot = program.steps[step].inputs[pieces[0].input];
            for &reader in flow.readers[slot].iter().filter(|&&reader| reader != step) {
                read_in_place(&mut program.steps[reader], slot, &pieces[0]);
            }
            program.slots[slot].count = array.count;
            pieces[0] = whole(pieces[0].input, View::dense(&shape));
        }
        program.steps[step].prim = Prim::Copy(pieces);
    }
    Ok(())
}
