//! Depth-first execution: a chain of layers runs on one band of an image's rows at a time, so that
//! what passes between them stays in one core's cache. A band computes again the rows that it shares
//! with its neighbours, which makes the bands independent.

use std::ops::Range;

use smallvec::SmallVec;
use tenrec_core::prim::{Conv, Pool, Prim, Window};
use tenrec_core::{Program, Slot, SlotId, Step};

use super::slicing::{part_of, slicing};

/// What a band may have of an array. With its neighbour in the chain, it fits the second cache.
const BAND_BYTES: usize = 384 << 10;

/// Costs are in multiply-adds. This one is for each byte of an array beyond some size, which goes
/// to the shared cache or to main memory and comes back.
const SPILL_COSTS: [(usize, f64); 2] = [(BAND_BYTES, 3.5), (8 << 20, 4.0)];
/// For a byte of weights that is read again, and for a launch.
const WEIGHT_COST: f64 = 1.0;
const LAUNCH_COST: f64 = 30_000.0;

const MOST_STEPS: usize = 8;
const MOST_BANDS: usize = 1024;

/// Steps that run once for each band.
pub struct Banded {
    /// The steps for each shape of band. The first slots are the inputs, and the last the output.
    pub bodies: Vec<Program>,
    pub bands: Vec<Band>,
    /// What the steps read from outside, except constants that each band reads whole.
    pub inputs: Vec<SlotId>,
    pub output: SlotId,
}

#[derive(Clone)]
pub struct Band {
    pub body: usize,
    /// The byte at which it starts in each input, and then in the output.
    pub starts: Vec<usize>,
}

/// Which rows of an input a step needs for some of its output's.
#[derive(Clone, Copy, PartialEq)]
enum Reads {
    All,
    Same,
    Window,
}

struct Link<'a> {
    step: &'a Step,
    /// Along the rows. That of a step which keeps them apart has one tap.
    window: Window,
    reads: SmallVec<[Reads; 5]>,
}

/// The outermost axis that has rows, of a convolution or pool of one image.
fn row_window(prim: &mut Prim) -> Option<&mut Window> {
    let (Prim::Conv(Conv { batch: 1, windows, .. }, _)
    | Prim::Pool(_, Pool { batch: 1, windows, .. })) = prim
    else {
        return None;
    };
    windows.iter_mut().find(|window| window.input > 1 || window.output > 1)
}

impl<'a> Link<'a> {
    /// `height` is the number of rows that come in.
    fn new(slots: &[Slot], step: &'a Step, height: usize) -> Option<Link<'a>> {
        let epilogue = step.prim.epilogue().copied().unwrap_or_default();
        // Such a convolution's rounding depends on the whole image.
        let is_plain = step.inputs.iter().all(|&slot| !slots[slot].dtype.is_opaque());
        (is_plain
            && step.outputs.len() == 1
            && !epilogue.narrow.is_some_and(|it| it.quantizes_input))
        .then_some(())?;
        if let Some(&mut window) = row_window(&mut step.prim.clone()) {
            let mut reads = SmallVec::from_elem(Reads::All, step.inputs.len());
            *reads.last_mut()? = if epilogue.residual { Reads::Same } else { Reads::All };
            reads[0] = Reads::Window;
            return (window.input == height).then_some(Link { step, window, reads });
        }
        let slicing = slicing(slots, step).filter(|it| it.finest.is_multiple_of(height))?;
        let reads =
            slicing.cuts_input.iter().map(|&cut| if cut { Reads::Same } else { Reads::All });
        let window =
            Window { input: height, output: height, size: 1, stride: 1, dilation: 1, pad: 0 };
        Some(Link { step, window, reads: reads.collect() })
    }

    /// The rows that come in for `rows` of the output, and the padding before them.
    fn source(&self, rows: &Range<usize>) -> (Range<usize>, usize) {
        let Window { input, size, stride, dilation, pad, .. } = self.window;
        let (first, end) =
            (rows.start * stride, (rows.end - 1) * stride + (size - 1) * dilation + 1);
        (first.saturating_sub(pad)..end.saturating_sub(pad).min(input), pad.saturating_sub(first))
    }

    /// An estimate for the whole step, and how much thin bands add to that.
    fn cost(&self, slots: &[Slot]) -> (f64, f64) {
        let (terms, loss) = match &self.step.prim {
            Prim::Conv(conv, _) => {
                let terms = (conv.filter_shape().count() / conv.out_channels) as f64;
                match conv.groups {
                    // Winograd's algorithms need whole tiles.
                    1 if self.window.size > 1 && conv.in_channels >= 16 => (terms, 0.1),
                    1 => (terms, 0.0),
                    _ => (2.0 * terms, 0.0),
                }
            }
            Prim::MatMul(product) => (product.k as f64, 0.0),
            _ => (8.0, 0.0),
        };
        let is_narrow = self.step.prim.epilogue().is_some_and(|it| it.narrow.is_some());
        let terms = if is_narrow { terms / 2.0 } else { terms };
        ((terms + 4.0) * slots[self.step.outputs[0]].count as f64, loss)
    }
}

/// Whether a chain may start with `step`.
pub(super) fn is_large(slots: &[Slot], step: &Step) -> bool {
    slots[step.outputs[0]].byte_len() > 2 * BAND_BYTES
}

/// The first of `steps` in bands, and how many of them, if that is estimated to save time.
/// `ends_in` says whether nothing after the step at some position needs a slot.
pub(super) fn first_chain(
    slots: &[Slot],
    steps: &[Step],
    ends_in: impl Fn(SlotId, usize) -> bool,
) -> Option<(Banded, usize)> {
    // One thread gains too little for the room that this takes in the browser's module.
    (is_large(slots, steps.first()?) && !cfg!(target_family = "wasm")).then_some(())?;
    let steps = &steps[..steps.len().min(MOST_STEPS)];
    let mut height =
        steps.iter().find_map(|step| row_window(&mut step.prim.clone()).map(|it| it.input))?;
    let (mut links, mut best) = (Vec::<Link<'_>>::new(), None);
    for step in steps {
        let Some(link) = Link::new(slots, step, height) else { break };
        if let Some(previous) = links.last().map(|it| it.step.outputs[0]) {
            let wanted = if link.reads[0] == Reads::Window { Reads::Window } else { Reads::Same };
            let mut uses = step
                .inputs
                .iter()
                .zip(&link.reads)
                .filter(|(slot, _)| **slot == previous)
                .peekable();
            if uses.peek().is_none()
                || !uses.all(|(_, reads)| *reads == wanted)
                || !ends_in(previous, links.len())
            {
                break;
            }
        }
        height = link.window.output;
        links.push(link);
        if let Some((count, gain)) = estimate(slots, &links)
            && gain > best.map_or(0.0, |(_, _, gain)| gain)
        {
            best = Some((links.len(), count, gain));
        }
    }
    let (len, count, _) = best?;
    Some((cut(slots, &links[..len], count), len))
}

/// The rows of each link's output in band `index` of `count`. `None` if a link would get no input.
fn rows_of(
    links: &[Link<'_>],
    count: usize,
    index: usize,
) -> Option<SmallVec<[Range<usize>; MOST_STEPS]>> {
    let height = links.last()?.window.output;
    let (mut all, mut rows) =
        (SmallVec::new(), index * height / count..(index + 1) * height / count);
    for link in links.iter().rev() {
        let source = Some(&rows).filter(|rows| !rows.is_empty()).map(|rows| link.source(rows).0)?;
        all.insert(0, std::mem::replace(&mut rows, source));
    }
    (!rows.is_empty()).then_some(all)
}

/// The fewest bands that fit the cache, and what they gain.
fn estimate(slots: &[Slot], links: &[Link<'_>]) -> Option<(usize, f64)> {
    let passed = &links[..links.len() - 1];
    let bytes = |link: &Link<'_>| slots[link.step.outputs[0]].byte_len();
    let fits = |&count: &usize| {
        rows_of(links, count, count / 2).is_some_and(|rows| {
            passed
                .iter()
                .zip(rows)
                .all(|(link, rows)| bytes(link) / link.window.output * rows.len() <= BAND_BYTES)
        })
    };
    // Multiples of four keep two or four threads busy.
    let fewest = passed.iter().map(bytes).max()?.div_ceil(BAND_BYTES).next_multiple_of(4);
    let count = (fewest..=(2 * fewest).min(MOST_BANDS)).step_by(4).find(fits)?;

    let mut computed = [0; MOST_STEPS];
    for index in 0..count {
        computed
            .iter_mut()
            .zip(rows_of(links, count, index)?)
            .for_each(|(sum, rows)| *sum += rows.len());
    }
    let spill =
        |bytes: usize| SPILL_COSTS.map(|(size, cost)| cost * bytes.saturating_sub(size) as f64);
    let mut gain: f64 = passed.iter().map(bytes).flat_map(spill).sum();
    for (link, computed) in links.iter().zip(computed) {
        let (cost, loss) = link.cost(slots);
        let whole =
            link.step.inputs.iter().zip(&link.reads).filter(|(_, reads)| **reads == Reads::All);
        let weights: f64 = whole.map(|(&slot, _)| slots[slot].byte_len() as f64).sum();
        gain -= cost * (computed as f64 / link.window.output as f64 - 1.0 + loss);
        gain -= count as f64 * (LAUNCH_COST + WEIGHT_COST * weights);
    }
    Some((count, gain))
}

fn cut(slots: &[Slot], links: &[Link<'_>], count: usize) -> Banded {
    let output = links[links.len() - 1].step.outputs[0];
    let mut banded = Banded { bodies: Vec::new(), bands: Vec::new(), inputs: Vec::new(), output };
    for rows in (0..count).filter_map(|index| rows_of(links, count, index)) {
        let (mut body, mut inputs, mut starts) = (Program::default(), Vec::new(), Vec::new());
        // The body's slot for some of the `height` rows of `slot`, and their first byte.
        let part = |slot: SlotId, rows: &Range<usize>, height: usize| {
            let Slot { dtype, count, .. } = slots[slot];
            let part = Slot { dtype, count: count / height * rows.len(), constant: None };
            (part, slots[slot].byte_len() / height * rows.start)
        };
        let mut steps = Vec::from_iter(links.iter().map(|link| link.step.clone()));
        let mut inner = Vec::new();
        for (position, (link, rows)) in links.iter().zip(&rows).enumerate() {
            for (at, (&slot, &reads)) in link.step.inputs.iter().zip(&link.reads).enumerate() {
                let is_kept = reads == Reads::All && slots[slot].constant.is_some();
                if is_kept || position > 0 && slot == links[position - 1].step.outputs[0] {
                    inner.push((position, at, is_kept.then_some(slot)));
                    continue;
                }
                let (part, start) = match reads {
                    Reads::All => part(slot, &(0..1), 1),
                    Reads::Same => part(slot, rows, link.window.output),
                    Reads::Window => part(slot, &link.source(rows).0, link.window.input),
                };
                steps[position].inputs[at] = body.slots.len();
                body.slots.push(part);
                inputs.push(slot);
                starts.push(start);
            }
        }
        for (position, (link, rows)) in links.iter().zip(&rows).enumerate() {
            for &(_, at, constant) in inner.iter().filter(|it| it.0 == position) {
                steps[position].inputs[at] = match constant {
                    Some(slot) => {
                        body.slots.push(slots[slot].clone());
                        body.slots.len() - 1
                    }
                    None => steps[position - 1].outputs[0],
                };
            }
            let (step, (source, pad)) = (&mut steps[position], link.source(rows));
            match row_window(&mut step.prim) {
                Some(window) => {
                    *window = Window { input: source.len(), output: rows.len(), pad, ..*window }
                }
                None => step.prim = part_of(&step.prim, rows.len(), link.window.output),
            }
            let (part, start) = part(step.outputs[0], rows, link.window.output);
            step.outputs[0] = body.slots.len();
            body.slots.push(part);
            starts.extend((position + 1 == links.len()).then_some(start));
        }
        body.steps = steps;
        let is_alike =
            |other: &Program| other.steps.iter().zip(&body.steps).all(|(a, b)| a.prim == b.prim);
        let known = banded.bodies.iter().position(is_alike);
        banded.bands.push(Band { body: known.unwrap_or(banded.bodies.len()), starts });
        banded.bodies.extend(known.is_none().then_some(body));
        banded.inputs = inputs;
    }
    banded
}
