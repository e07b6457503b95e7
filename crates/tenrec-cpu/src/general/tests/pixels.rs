use tenrec_core::prim::{Axis, Filter, FilterKind, Forest, Split};

use super::*;

#[test]
fn filters_repeat_the_ends_of_their_axis() {
    let mut rng = Rng::with_seed(1);
    for case in 0..90 {
        let kind = [FilterKind::Weighted, FilterKind::Max, FilterKind::Min][case % 3];
        let dims = shape(&mut rng, 3, 6000);
        let axis = Axis::of(&dims, rng.usize(..3));
        let Axis { outer, len, inner } = axis;
        let (taps, size) = (rng.usize(1..9), rng.usize(1..len + 9));
        let start = rng.isize(-12..len as isize + 3);
        let (mut x, weights) = (wholes(&mut rng, dims.count(), 99), wholes(&mut rng, taps, 9));
        x[rng.usize(..dims.count())] = if case % 2 == 0 { f64::NAN } else { -7.0 };
        let result = |at: usize| {
            let tap = |tap: usize| {
                let position = start + (at / inner % size + tap) as isize;
                let position = position.clamp(0, len as isize - 1) as usize;
                x[(at / inner / size * len + position) * inner + at % inner]
            };
            match kind {
                FilterKind::Weighted => (0..taps).map(|t| tap(t) * weights[t]).sum(),
                _ if (0..taps).map(tap).any(f64::is_nan) => f64::NAN,
                FilterKind::Max => (0..taps).map(tap).fold(f64::MIN, f64::max),
                FilterKind::Min => (0..taps).map(tap).fold(f64::MAX, f64::min),
            }
        };
        let want = value(F32, &Vec::from_iter((0..outer * size * inner).map(result)));
        let inputs = [value(F32, &x), value(F32, &weights)];
        let inputs = &inputs[..if kind == FilterKind::Weighted { 2 } else { 1 }];
        check(&Prim::Filter(Filter { kind, axis, start, size, taps }), inputs, &want, 0.0);
    }
}

const EDGES: [f32; 6] = [0.0, -0.0, 1e-30, f32::INFINITY, -f32::INFINITY, f32::NAN];

/// One of about `2 * spread` numbers, so that features often equal thresholds.
fn number(rng: &mut Rng, spread: i32) -> f32 {
    match rng.usize(..20 * EDGES.len()) {
        edge if edge < EDGES.len() => EDGES[edge],
        _ => rng.i32(-spread..=spread) as f32 / 4.0,
    }
}

struct Trees {
    splits: Vec<Split>,
    firsts: Vec<u32>,
}

impl Trees {
    fn random(rng: &mut Rng, trees: usize, leaves: usize, features: usize, spread: i32) -> Trees {
        let (mut splits, mut firsts) = (vec![], vec![0]);
        for tree in 0..trees {
            firsts.push(firsts[tree] + length(rng, leaves) as u32);
            let mut waiting = vec![(firsts[tree], firsts[tree + 1])];
            while let Some((first, end)) = waiting.pop() {
                if end - first > 1 {
                    let (feature, middle) = (rng.u32(..features as u32), rng.u32(first + 1..end));
                    let threshold = number(rng, spread);
                    splits.push(Split { feature, threshold, first, middle, end });
                    waiting.extend([(middle, end), (first, middle)]);
                }
            }
        }
        Trees { splits, firsts }
    }

    fn leaf(&self, tree: usize, feature: impl Fn(usize) -> f32) -> usize {
        let (mut first, mut end) = (self.firsts[tree], self.firsts[tree + 1]);
        let mut at = first as usize - tree;
        while end - first > 1 {
            let split = self.splits[at];
            if feature(split.feature as usize) < split.threshold {
                (end, at) = (split.middle, at + 1);
            } else {
                (first, at) = (split.middle, at + (split.middle - first) as usize);
            }
        }
        first as usize
    }
}

/// `[classes, leaves]`, none above 1. Most leaves favour one class, so that many rows are decided
/// early and others tie.
fn leaf_weights(rng: &mut Rng, classes: usize, leaves: usize, style: usize) -> Vec<f32> {
    let (mut weights, favourite) = (vec![0.0; classes * leaves], rng.usize(..classes));
    for leaf in 0..leaves {
        for _ in 0..if style == 2 { rng.usize(..4) } else { 1 } {
            let class = if rng.bool() { favourite } else { rng.usize(..classes) };
            weights[class * leaves + leaf] = if style == 0 { 1.0 } else { rng.f32() };
        }
    }
    weights
}

#[test]
fn forests_give_the_sums_and_winners_of_a_walk_through_every_tree() {
    let mut rng = Rng::with_seed(2);
    for case in 0..72 {
        // The larger forests have more thresholds and weights than fit in registers.
        let (most_leaves, spread) = [(60, 4), (200, 100), (1500, 4000)][case / 3 % 3];
        let rows = [length(&mut rng, 500), 1024, rng.usize(513..2000), 1][case / 9 % 4];
        let (features, classes, trees) = (rng.usize(1..6), rng.usize(1..7), rng.usize(1..40));
        let all = Trees::random(&mut rng, trees, most_leaves, features, spread);
        let leaves = all.firsts[trees] as usize;
        let x = Vec::from_iter((0..features * rows).map(|_| number(&mut rng, spread)));
        let weights = leaf_weights(&mut rng, classes, leaves, case % 3);
        let mut sums = vec![0f32; classes * rows];
        for (row, tree) in (0..rows).flat_map(|row| (0..trees).map(move |tree| (row, tree))) {
            let leaf = all.leaf(tree, |feature| x[feature * rows + row]);
            (0..classes).for_each(|c| sums[c * rows + row] += weights[c * leaves + leaf]);
        }
        let winner = |row: usize| {
            let sum = |class: &usize| sums[class * rows + row];
            (0..classes).min_by(|a, b| sum(b).total_cmp(&sum(a))).unwrap() as i32
        };
        let winners = Vec::from_iter((0..rows).map(winner));
        let leads = Vec::from_iter((0..trees).rev().map(|left| left as f32 + 0.001));
        let inputs = [
            Value::vector(&x).unwrap(),
            Value::vector::<u32>(bytemuck::cast_slice(&all.splits)).unwrap(),
            Value::vector(&all.firsts).unwrap(),
            Value::vector(&weights).unwrap(),
            Value::vector(&leads).unwrap(),
        ];
        for (picks_winner, want) in [(true, Value::vector(&winners)), (false, Value::vector(&sums))]
        {
            let longest_walk = leaves - trees;
            let forest =
                Forest { rows, features, classes, trees, leaves, longest_walk, picks_winner };
            check(&Prim::Forest(forest), &inputs, &want.unwrap(), 0.0);
        }
    }
}
