//! Counted loops, which run in phases, against the same loops run step by step.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;

/// From the counter, the step's item and the states to the item to write and the next states.
type Step<'a> = &'a mut dyn FnMut(&mut Builder, Wire, Wire, &[Wire]) -> Vec<Wire>;

struct Loop {
    builder: Builder,
    /// The sequence, the first index, the limit and the states.
    feeds: Vec<Wire>,
    /// The counter, what was written, and the states.
    fetches: Vec<Wire>,
}

fn counted(states: usize, keeps_last: bool, step: Step<'_>) -> Loop {
    use DType::{F32, I32, Variant};
    let (mut b, floats) = (Builder::default(), attrs! { "element_dtype" => F32 });
    let dtypes = [vec![I32, I32, Variant, Variant], vec![F32; states]].concat();
    let cond = b.function("cond", &dtypes, |f, x| vec![f.op("Less", &x[..2])]);
    let body = b.function("body", &dtypes, |f, x| {
        let (any_shape, zero) = (f.constant(scalar(-1)), f.constant(scalar(0)));
        let item = f.with("TensorListGetItem", floats.clone(), &[x[2], x[0], any_shape]);
        let next = step(f, x[0], item, &x[4..]);
        let written =
            f.op("TensorListSetItem", &[x[3], if keeps_last { zero } else { x[0] }, next[0]]);
        [&[f.by("AddV2", x[0], scalar(1)), x[1], x[2], written], &next[1..]].concat()
    });
    let feeds = Vec::from_iter(
        [&[F32, I32, I32], &dtypes[4..]].concat().iter().map(|&it| b.placeholder(it)),
    );
    let (any_shape, one) = (b.constant(scalar(-1)), b.constant(scalar(1)));
    let items = b.op("TensorListFromTensor", &[feeds[0], any_shape]);
    let room = b.with(
        "TensorListReserve",
        floats.clone(),
        &[any_shape, if keeps_last { one } else { feeds[2] }],
    );
    let start = [&feeds[1..3], &[items, room], &feeds[3..]].concat();
    let end = b.ops("While", attrs! { "cond" => cond, "body" => body }, &start);
    let written = b.with("TensorListStack", floats, &[end[3], any_shape]);
    Loop { builder: b, feeds, fetches: [&[end[0], written], &end[4..]].concat() }
}

impl Loop {
    /// How often each kernel ran, for a sequence and states of these shapes.
    #[track_caller]
    fn check(&self, first: i32, sequence: &[usize], states: &[&[usize]]) -> BTreeMap<String, u64> {
        let rng = &mut Rng::with_seed(1);
        let start = [noise(rng, sequence), scalar(first), scalar(sequence[0] as i32)];
        let values = start.into_iter().chain(states.iter().map(|shape| noise(rng, shape)));
        let feeds = Vec::from_iter(self.feeds.iter().copied().zip(values));
        let plain = self.builder.start(Options { optimize: false, ..Options::default() });
        let want = plain.run(&feeds, &self.fetches, &[]).unwrap();
        let session = self.builder.start(Options::default());
        let run = || {
            let got = session.run(&feeds, &self.fetches, &[]).unwrap();
            got.iter().zip(&want).for_each(|(got, want)| assert_close(got, want, "a result"));
        };
        run();
        session.0.engine().profile().start();
        run();
        let mut runs = BTreeMap::new();
        for step in session.0.engine().profile().stop() {
            let name = if step.kernel == "host" { step.nodes[0].op.into() } else { step.kernel };
            *runs.entry(name).or_default() += step.runs;
        }
        runs
    }
}

fn project(f: &mut Builder, x: Wire, shape: [usize; 2], seed: u64) -> Wire {
    let weights = noise(&mut Rng::with_seed(seed), &shape);
    let weights = Vec::from_iter(
        weights.as_slice::<f32>().unwrap().iter().map(|w| w / (shape[0] as f32).sqrt()),
    );
    f.by("MatMul", x, tensor(&shape, &weights))
}

#[test]
fn stacked_cells_multiply_only_their_states_in_each_step() {
    let model = counted(2, false, &mut |f, _, item, states| {
        let mut cell = |x, state, depth| {
            let sum = [project(f, x, [depth, 80], 1), project(f, state, [80, 80], 2)];
            let sum = f.op("AddV2", &sum);
            f.op("Tanh", &[sum])
        };
        let lower = cell(item, states[0], 5);
        let upper = cell(lower, states[1], 80);
        vec![project(f, upper, [80, 3], 3), lower, upper]
    });
    let runs = model.check(0, &[7, 3, 5], &[&[3, 80], &[3, 80]]);
    let products =
        ["21x5x80", "21x80x80", "21x80x3", "3x80x80"].map(|it| runs[&format!("matmul [] {it}")]);
    assert_eq!(products, [1, 1, 1, 14]);
    assert!(!runs.keys().any(|kernel| kernel.ends_with("Item")), "{runs:?}");
    // Each half of the batch goes through the steps on its own.
    assert_eq!(model.check(2, &[7, 6, 5], &[&[6, 80], &[6, 80]])["matmul [] 3x80x80"], 20);
    // A state that is broadcast changes its shape once.
    model.check(0, &[7, 4, 5], &[&[1, 80], &[4, 80]]);
    model.check(0, &[2500, 1, 5], &[&[1, 80], &[1, 80]]);
}

#[test]
fn rows_that_read_each_other_stay_together() {
    let model = counted(2, false, &mut |f, _, item, states| {
        let mixed = f.op("MatMul", &[item, states[0]]);
        let next = f.op("Tanh", &[mixed]);
        vec![next, next, f.op("AddV2", &[states[1], next])]
    });
    model.check(0, &[6, 72, 72], &[&[72, 72], &[72, 72]]);
}

#[test]
fn large_sequences_take_several_chunks() {
    let widen = |f: &mut Builder, x| project(f, x, [2, 1 << 17], 1);
    let axes = vector(&[0, 1]);
    let after_a_state = counted(1, false, &mut |f, _, item, states| {
        let state = f.op("AddV2", &[states[0], item]);
        let wide = widen(f, state);
        vec![f.by("Max", wide, axes.clone()), state]
    });
    after_a_state.check(0, &[21, 2, 2], &[&[2, 2]]);
    for is_first in [false, true] {
        // A slice at the counter keeps its phase from being one plan.
        let model = counted(1, true, &mut |f, at, item, states| {
            let item = if is_first { item } else { project(f, item, [2, 2], 2) };
            let (table, ends) =
                (f.constant(noise(&mut Rng::with_seed(3), &[40])), f.op("Pack", &[at]));
            let one = f.constant(vector(&[1]));
            let picked = f.op("Slice", &[table, ends, one]);
            let state = f.op("AddN", &[states[0], item]);
            let state = f.op("Mul", &[state, picked]);
            let tall = f.by("Tile", state, vector(&[1 << 16, 1]));
            let product = project(f, tall, [2, 1], 4);
            vec![f.by("Max", product, axes.clone()), state]
        });
        model.check(0, &[21, 2, 2], &[&[2, 2]]);
    }
}

/// Attention over a cache that is the first state. The second is the step's input if it `generates`.
fn decoder(generates: bool) -> Loop {
    counted(2, false, &mut |f, _, item, states| {
        let x = if generates { f.op("AddV2", &[states[1], item]) } else { item };
        let x = (0..20).fold(x, |x, layer| {
            let x = project(f, x, [8, 8], layer);
            f.op("Sin", &[x])
        });
        let axis = f.constant(scalar(0));
        let cache = f.op("ConcatV2", &[states[0], x, axis]);
        let scores = f.with("MatMul", attrs! { "transpose_b" => true }, &[x, cache]);
        let weights = f.op("Softmax", &[scores]);
        let sum = f.op("MatMul", &[weights, cache]);
        let y = project(f, sum, [8, 8], 30);
        vec![y, cache, y]
    })
}

#[test]
fn a_growing_cache_leaves_the_other_plans_as_they_are() {
    let scored = decoder(false).check(0, &[9, 1, 8], &[&[0, 8], &[1, 8]]);
    assert_eq!(scored["matmul [] 9x8x8"], 21);

    let model = decoder(true);
    model.check(0, &[9, 1, 8], &[&[0, 8], &[1, 8]]);
    let (session, rng) = (model.builder.start(Options::default()), &mut Rng::with_seed(1));
    let values =
        [noise(rng, &[9, 1, 8]), scalar(0), scalar(9), noise(rng, &[0, 8]), noise(rng, &[1, 8])];
    let feeds = Vec::from_iter(model.feeds.iter().copied().zip(values));
    session.run(&feeds, &model.fetches, &[]).unwrap();
    session.0.engine().profile().start();
    session.run(&feeds, &model.fetches, &[]).unwrap();
    let steps = session.0.engine().profile().stop();
    let runs = |name: &str| {
        Vec::from_iter(steps.iter().filter(|it| it.kernel.starts_with(name)).map(|it| it.runs))
    };
    assert_eq!((runs("matmul"), runs("attention")), (vec![9; 21], vec![1; 9]));
}

#[test]
fn random_bodies_give_what_they_give_step_by_step() {
    for seed in 0..100 {
        let rng = &mut Rng::with_seed(seed);
        let (states, rows, width) =
            (rng.usize(..4), [1, 4, 6][rng.usize(..3)], [3, 70][rng.usize(..2)]);
        let model = counted(states, rng.bool(), &mut |f, at, item, old| {
            let mut wires = [&[item, f.constant(noise(rng, &[rows, width]))], old].concat();
            for _ in 0..rng.usize(..8) {
                let [x, y] = [(); 2].map(|()| wires[rng.usize(..wires.len())]);
                let wire = match rng.u8(..8) {
                    0..3 => project(f, x, [width, width], rng.u64(..)),
                    3 => f.op("AddV2", &[x, y]),
                    4 => f.by("ReverseV2", x, vector(&[rng.i32(0..2)])),
                    5 => {
                        let time = f.with("Cast", attrs! { "DstT" => DType::F32 }, &[at]);
                        f.op("Minimum", &[x, time])
                    }
                    6 => {
                        let (row, update) = (
                            f.constant(tensor(&[1, 1], &[0])),
                            f.constant(noise(rng, &[1, width])),
                        );
                        f.op("TensorScatterAdd", &[x, row, update])
                    }
                    _ => f.op("Tanh", &[x]),
                };
                wires.push(wire);
            }
            // Later wires are the likelier.
            let mut pick = || wires[rng.usize(..wires.len()).max(rng.usize(..wires.len()))];
            Vec::from_iter((0..=states).map(|_| pick()))
        });
        model.check(
            rng.i32(0..2),
            &[rng.usize(2..7), rows, width],
            &vec![&[rows, width][..]; states],
        );
    }
}
