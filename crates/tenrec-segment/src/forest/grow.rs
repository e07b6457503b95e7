//! Breiman's method: trees without a depth limit, each from a bootstrap sample, with each split
//! the one of lowest Gini impurity among a few random features.

use std::sync::atomic::{AtomicUsize, Ordering};

use fastrand::Rng;
use tenrec::Result;

use super::{Forest, LEAF};
use crate::Progress;
use crate::workers::in_parallel;

#[derive(Clone, Copy, Debug)]
pub struct ForestOptions {
    pub trees: usize,
    pub seed: u64,
}

impl Default for ForestOptions {
    fn default() -> ForestOptions {
        ForestOptions { trees: 100, seed: 1 }
    }
}

pub(crate) struct Samples {
    /// `[features, samples]`, all finite.
    pub values: Vec<f32>,
    pub classes: Vec<u8>,
    pub class_count: usize,
}

impl Samples {
    fn feature(&self, feature: usize) -> &[f32] {
        &self.values[feature * self.classes.len()..][..self.classes.len()]
    }
}

impl ForestOptions {
    /// The forest, which does not depend on `threads`, and the share of samples that the trees
    /// which never saw them get right.
    pub(crate) fn grow(
        self,
        samples: &Samples,
        threads: usize,
        progress: Progress<'_>,
    ) -> Result<(Forest, Option<f64>)> {
        let (mut seeds, done) = (Rng::with_seed(self.seed), AtomicUsize::new(0));
        let trees = in_parallel(threads, (0..self.trees).map(|_| seeds.fork()), |rng| {
            let tree = Grower::new(samples, rng).grow();
            progress((done.fetch_add(1, Ordering::Relaxed) + 1) as f64 / self.trees as f64);
            Ok(tree)
        })?;
        let classes = samples.class_count;
        let (mut forest, mut votes) =
            (Forest::default(), vec![0.0; samples.classes.len() * classes]);
        for Tree { forest: tree, unseen } in trees {
            for (sample, leaf) in unseen {
                let weights = &tree.weights[leaf as usize * classes..][..classes];
                let votes = votes[sample as usize * classes..].iter_mut();
                votes.zip(weights).for_each(|(vote, weight)| *vote += weight);
            }
            forest.nodes.extend(tree.nodes);
            forest.thresholds.extend(tree.thresholds);
            forest.weights.extend(tree.weights);
        }
        let (mut judged, mut right) = (0, 0);
        for (votes, &class) in votes.chunks_exact(classes).zip(&samples.classes) {
            let most = votes.iter().copied().fold(0.0, f32::max);
            if most > 0.0 {
                judged += 1;
                right += u32::from(votes.iter().position(|&v| v == most) == Some(class.into()));
            }
        }
        Ok((forest, (judged > 0).then(|| f64::from(right) / f64::from(judged))))
    }
}

#[derive(Default)]
struct Tree {
    forest: Forest,
    /// Each sample that was not drawn, with the leaf that it reaches.
    unseen: Vec<(u32, u32)>,
}

struct Grower<'a> {
    samples: &'a Samples,
    rng: Rng,
    /// How often each sample was drawn.
    draws: Vec<u32>,
    features: Vec<usize>,
    /// A node's drawn samples, ordered by one feature.
    sorted: Vec<(f32, u32)>,
}

struct Split {
    feature: usize,
    threshold: f32,
    /// The higher, the purer the two sides.
    score: f64,
}

impl<'a> Grower<'a> {
    fn new(samples: &'a Samples, mut rng: Rng) -> Grower<'a> {
        let count = samples.classes.len();
        let mut draws = vec![0; count];
        (0..count).for_each(|_| draws[rng.u32(..count as u32) as usize] += 1);
        let features = (0..samples.values.len() / count).collect();
        Grower { samples, rng, draws, features, sorted: Vec::new() }
    }

    /// Samples that were not drawn go down the tree too, but weigh nothing.
    fn grow(mut self) -> Tree {
        let mut all = Vec::from_iter(0..self.draws.len() as u32);
        let (mut tree, mut waiting) = (Tree::default(), vec![&mut all[..]]);
        while let Some(members) = waiting.pop() {
            let mut counts = vec![0u64; self.samples.class_count];
            for sample in members.iter().map(|&sample| sample as usize) {
                counts[usize::from(self.samples.classes[sample])] += u64::from(self.draws[sample]);
            }
            let Some(Split { feature, threshold, .. }) = self.best_split(members, &counts) else {
                let leaf = (tree.forest.weights.len() / counts.len()) as u32;
                let unseen = members.iter().filter(|&&sample| self.draws[sample as usize] == 0);
                tree.unseen.extend(unseen.map(|&sample| (sample, leaf)));
                let total = counts.iter().sum::<u64>() as f32;
                tree.forest.weights.extend(counts.iter().map(|&count| count as f32 / total));
                tree.forest.nodes.push(LEAF);
                continue;
            };
            tree.forest.nodes.push(feature as i32);
            tree.forest.thresholds.push(threshold);
            let (values, mut below) = (self.samples.feature(feature), 0);
            for at in 0..members.len() {
                if values[members[at] as usize] < threshold {
                    members.swap(below, at);
                    below += 1;
                }
            }
            let (first, second) = members.split_at_mut(below);
            waiting.extend([second, first]);
        }
        tree
    }

    /// Tries as many features as Labkit does. One that is constant here does not count.
    fn best_split(&mut self, members: &[u32], counts: &[u64]) -> Option<Split> {
        if counts.iter().filter(|&&count| count > 0).count() < 2 {
            return None;
        }
        let total = self.features.len();
        let (mut tries, mut best) = ((total + 1).ilog2() + 1, None::<Split>);
        for at in 0..total {
            self.features.swap(at, self.rng.u32(at as u32..total as u32) as usize);
            let Some(split) = self.split_by(self.features[at], members, counts) else { continue };
            best = best.filter(|best| best.score >= split.score).or(Some(split));
            tries -= 1;
            if tries == 0 {
                break;
            }
        }
        best
    }

    fn split_by(&mut self, feature: usize, members: &[u32], counts: &[u64]) -> Option<Split> {
        let values = self.samples.feature(feature);
        let drawn = members.iter().filter(|&&sample| self.draws[sample as usize] > 0);
        self.sorted.clear();
        self.sorted.extend(drawn.map(|&sample| (values[sample as usize], sample)));
        self.sorted.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        // The impurity falls as each side's sum of squared class counts over its size rises.
        let mut moved = vec![0; counts.len()];
        let mut sizes = [0, counts.iter().sum()];
        let mut squares = [0, counts.iter().map(|count| count * count).sum()];
        let mut best = None::<Split>;
        for &[(value, sample), (next, _)] in self.sorted.array_windows() {
            let class = usize::from(self.samples.classes[sample as usize]);
            let weight = u64::from(self.draws[sample as usize]);
            squares[0] += weight * (2 * moved[class] + weight);
            squares[1] -= weight * (2 * (counts[class] - moved[class]) - weight);
            moved[class] += weight;
            sizes = [sizes[0] + weight, sizes[1] - weight];
            let score = squares[0] as f64 / sizes[0] as f64 + squares[1] as f64 / sizes[1] as f64;
            if value < next && best.as_ref().is_none_or(|best| score > best.score) {
                // Between neighbouring floats the midpoint may round down.
                let threshold = value.midpoint(next).max(value.next_up());
                best = Some(Split { feature, threshold, score });
            }
        }
        best
    }
}
