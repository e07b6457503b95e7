//! The unigram model, in which a way to cut a text scores the sum of its pieces' log-probabilities.

use std::hint::select_unpredictable;

use tenrec_core::{Result, try_filled};

use super::proto::{Kind, Piece};
use super::{Cut, SentencePiece};
use crate::trie::Trie;
use crate::utf8;

pub(super) struct Scores {
    /// NaN for a piece that is not in use.
    pieces: Vec<f64>,
    unknown: f32,
}

impl Scores {
    pub fn of(pieces: &[Piece]) -> Scores {
        let normal = || pieces.iter().filter(|it| it.kind() == Kind::Normal).map(|it| it.score);
        let highest = normal().fold(f32::MIN_POSITIVE, f32::max);
        let score = |piece: &Piece| match piece.kind() {
            Kind::Unused => f64::NAN,
            // Better than any way to spell it from other pieces.
            Kind::UserDefined => f64::from(piece.text.len() as f32 * highest) - 0.1,
            _ => piece.score.into(),
        };
        let unknown = normal().fold(f32::MAX, f32::min) - 10.0;
        Scores { pieces: pieces.iter().map(score).collect(), unknown }
    }
}

/// The last piece of a way to cut the start of a text, and the score of the whole way.
#[derive(Clone, Copy)]
struct Step {
    score: f32,
    id: u32,
    /// 0 while there is no way.
    len: u32,
}

const NO_STEP: Step = Step { score: 0.0, id: 0, len: 0 };

pub(super) struct Lattice<'a> {
    model: &'a SentencePiece,
    /// By the offset at which they end.
    steps: Vec<Step>,
}

impl<'a> Lattice<'a> {
    pub fn new(model: &'a SentencePiece) -> Lattice<'a> {
        Lattice { model, steps: Vec::new() }
    }

    /// Visits the start, length, id and score of each piece in `text`, in the order of their starts.
    #[inline]
    fn each_edge(
        model: &SentencePiece,
        text: &[u8],
        mut visit: impl FnMut(usize, usize, u32, f64),
    ) {
        let (trie, scores) = (Trie::new(&model.pieces), &model.scores);
        for (_, span) in utf8::characters(text) {
            let mut is_covered = false;
            trie.each_prefix(&text[span.start..], |len, id| {
                let score = scores.pieces[id as usize];
                if !score.is_nan() {
                    is_covered |= len == span.len();
                    visit(span.start, len, id, score);
                }
            });
            if !is_covered {
                visit(span.start, span.len(), model.unknown, scores.unknown.into());
            }
        }
    }

    /// Viterbi's algorithm. It rounds as SentencePiece does, because that decides ties.
    pub fn best(&mut self, text: &[u8], cuts: &mut Vec<Cut>) {
        let (model, steps) = self.reset(text);
        Self::each_edge(model, text, |start, len, id, score| {
            let sum = score + f64::from(steps[start].score);
            let sum = if id == model.unknown { f64::from(sum as f32) } else { sum };
            let step = &mut steps[start + len];
            let is_better = (step.len == 0) | (sum > f64::from(step.score));
            *step = select_unpredictable(
                is_better,
                Step { score: sum as f32, id, len: len as u32 },
                *step,
            );
        });
        self.trace_back(cuts);
    }

    /// Draws from all ways, with odds of `exp(alpha * score)`. Each offset keeps one of the pieces
    /// that end there, chosen by the summed odds of the ways through it.
    pub fn sample(
        &mut self,
        text: &[u8],
        alpha: f64,
        random: &mut fastrand::Rng,
        cuts: &mut Vec<Cut>,
    ) {
        let (model, steps) = self.reset(text);
        let mut log_sums = vec![0.0; steps.len()];
        Self::each_edge(model, text, |start, len, id, score| {
            let (odds, end) = (log_sums[start] + alpha * score, start + len);
            let is_first = steps[end].len == 0;
            log_sums[end] = if is_first { odds } else { log_add(log_sums[end], odds) };
            if is_first || random.f64() < (odds - log_sums[end]).exp() {
                steps[end] = Step { score: 0.0, id, len: len as u32 };
            }
        });
        self.trace_back(cuts);
    }

    fn reset(&mut self, text: &[u8]) -> (&'a SentencePiece, &mut [Step]) {
        self.steps.clear();
        self.steps.resize(text.len() + 1, NO_STEP);
        (self.model, &mut self.steps)
    }

    fn trace_back(&self, cuts: &mut Vec<Cut>) {
        let mut end = self.steps.len() - 1;
        while end > 0 {
            cuts.push(Cut { id: self.steps[end].id, end });
            end -= self.steps[end].len as usize;
        }
        cuts.reverse();
    }

    /// The `count` best ways and their scores, of which there is at least one.
    pub fn n_best(&self, text: &[u8], count: usize) -> Result<Vec<(Vec<Cut>, f32)>> {
        // For each offset its best steps, each with the rank of the one that it follows.
        let mut ranked = try_filled((NO_STEP, 0), count.saturating_mul(text.len() + 1))?;
        let (mut found, mut merged) = (vec![0; text.len() + 1], Vec::new());
        found[0] = 1;
        Self::each_edge(self.model, text, |start, len, id, score| {
            let (end, len) = (start + len, len as u32);
            merged.extend_from_slice(&ranked[count * end..][..found[end]]);
            merged.extend((0..found[start]).map(|rank| {
                let score = ranked[count * start + rank].0.score + score as f32;
                (Step { score, id, len }, rank)
            }));
            merged.sort_by(|a: &(Step, usize), b| b.0.score.total_cmp(&a.0.score));
            found[end] = merged.len().min(count);
            ranked[count * end..][..found[end]].copy_from_slice(&merged[..found[end]]);
            merged.clear();
        });
        let way = |mut rank: usize| {
            let (mut cuts, mut end) = (Vec::new(), text.len());
            let score = ranked[count * end + rank].0.score;
            while end > 0 {
                let (step, previous) = ranked[count * end + rank];
                cuts.push(Cut { id: step.id, end });
                (end, rank) = (end - step.len as usize, previous);
            }
            cuts.reverse();
            (cuts, score)
        };
        Ok((0..found[text.len()]).map(way).collect())
    }
}

fn log_add(a: f64, b: f64) -> f64 {
    a.max(b) + (-(a - b).abs()).exp().ln_1p()
}

/// The position of one of `log_odds`, drawn by Gumbel's trick.
pub(super) fn choose(log_odds: impl Iterator<Item = f64>, random: &mut fastrand::Rng) -> usize {
    let noisy = log_odds.map(|odds| odds - (-random.f64().ln()).ln()).enumerate();
    noisy.max_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(position, _)| position)
}
