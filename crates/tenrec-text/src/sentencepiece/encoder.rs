//! From text to tokens: normalising, cutting by the model's algorithm, and framing.

use tenrec_core::{Result, bail, ensure};

use super::normalizer::{Normalized, Normalizer};
use super::proto::Algorithm;
use super::{Cut, Framing, SPACE, SentencePiece, bpe, unigram};
use crate::trie::Trie;
use crate::{Tokens, utf8};

/// Which of the ways to cut a text is wanted.
#[derive(Clone, Copy)]
pub enum Search {
    Best,
    /// Up to this many, each as a row.
    NBest(usize),
    /// One at random, from the best so many or from all. `alpha` sharpens a unigram model's odds,
    /// and is the chance that BPE skips a merge.
    Sample {
        among: Option<usize>,
        alpha: f32,
    },
}

/// A model, with the memory that the strings of a batch share.
pub struct Encoder<'a> {
    model: &'a SentencePiece,
    normalizer: Normalizer<'a>,
    frame: [Option<u32>; 2],
    reverses: bool,
    random: fastrand::Rng,
    normalized: Normalized,
    cuts: Vec<Cut>,
    lattice: unigram::Lattice<'a>,
    merger: bpe::Merger<'a>,
}

impl<'a> Encoder<'a> {
    /// SentencePiece's own limits.
    const MAX_ROWS: usize = 1024;
    const MAX_SAMPLED: usize = 512;

    pub fn new(model: &'a SentencePiece, framing: Framing, seed: u64) -> Result<Encoder<'a>> {
        let (symbols, is_suffix) =
            (Trie::new(&model.symbols), model.model.trainer.is_space_a_suffix);
        Ok(Encoder {
            model,
            normalizer: Normalizer::new(&model.model.normalizer, symbols, is_suffix)?,
            frame: model.frame(framing)?,
            reverses: framing.reverses,
            random: fastrand::Rng::with_seed(seed),
            normalized: Normalized::default(),
            cuts: Vec::new(),
            lattice: unigram::Lattice::new(model),
            merger: bpe::Merger::new(model),
        })
    }

    /// Adds whole rows.
    pub fn encode(&mut self, text: &[u8], search: Search, tokens: &mut Tokens) -> Result<()> {
        self.normalizer.normalize(text, &mut self.normalized);
        let Encoder { model, random, cuts, lattice, merger, .. } = self;
        let text = &self.normalized.text[..];
        cuts.clear();
        match (model.model.trainer.algorithm(), search) {
            (Algorithm::Unigram, Search::Best) => lattice.best(text, cuts),
            (Algorithm::Unigram, Search::NBest(count)) => {
                for (cuts, _) in lattice.n_best(text, count.min(Self::MAX_ROWS))? {
                    self.add_row(&cuts, tokens);
                }
                return Ok(());
            }
            (Algorithm::Unigram, Search::Sample { among: None, alpha }) => {
                lattice.sample(text, alpha.into(), random, cuts);
            }
            (Algorithm::Unigram, Search::Sample { among: Some(count), alpha }) => {
                let most = Self::MAX_SAMPLED;
                ensure!(count <= most, "'nbest_size' must be at most {most}, but is {count}");
                let mut best = lattice.n_best(text, count)?;
                let odds = best.iter().map(|(_, score)| f64::from(alpha * score));
                *cuts = best.swap_remove(unigram::choose(odds, random)).0;
            }
            (Algorithm::Bpe, Search::Best) => merger.merge(text, || false, cuts),
            (Algorithm::Bpe, Search::Sample { alpha, .. }) => {
                merger.merge(text, || random.f32() < alpha, cuts);
            }
            (Algorithm::Word, Search::Best) => model.cut_by(text, cuts, |rest| {
                (1..rest.len()).find(|&at| rest[at..].starts_with(SPACE)).unwrap_or(rest.len())
            }),
            (Algorithm::Character, Search::Best) => model.cut_by(text, cuts, |rest| {
                let symbol = Trie::new(&model.symbols).longest_prefix(rest);
                symbol.map_or_else(|| utf8::first(rest).1, |(len, _)| len)
            }),
            (algorithm, _) => bail!("a {algorithm:?} model has only one way to cut a text"),
        }
        self.add_row(&self.cuts, tokens);
        Ok(())
    }

    fn add_row(&self, cuts: &[Cut], tokens: &mut Tokens) {
        let (Normalized { text, origins }, model) = (&self.normalized, self.model);
        let add_piece = |tokens: &mut Tokens, id: u32, span| {
            tokens.push(id as i32, span, b"", &model.model.pieces[id as usize].text);
        };
        let (first_token, [bos, eos], mut start) = (tokens.all.len(), self.frame, 0);
        bos.into_iter().for_each(|id| add_piece(tokens, id, 0..0));
        let has_bytes = !model.byte_ids.is_empty();
        let are_one = |a: &Cut, b: &Cut| a.id == model.unknown && b.id == a.id && !has_bytes;
        for &Cut { id, end } in cuts.chunk_by(are_one).filter_map(<[Cut]>::last) {
            let span = origins[start]..origins[end];
            if id == model.unknown && has_bytes {
                for (&byte, at) in text[start..end].iter().zip(start + 1..) {
                    let source_end = if at == end { span.end } else { span.start };
                    add_piece(tokens, model.byte_ids[usize::from(byte)], span.start..source_end);
                }
            } else {
                tokens.push(id as i32, span, b"", &text[start..end]);
            }
            start = end;
        }
        eos.into_iter().for_each(|id| add_piece(tokens, id, 0..0));
        if self.reverses {
            tokens.all[first_token..].reverse();
        }
        tokens.end_row();
    }
}

impl SentencePiece {
    /// `first` gives the length of the piece that some text starts with.
    fn cut_by(&self, text: &[u8], cuts: &mut Vec<Cut>, first: impl Fn(&[u8]) -> usize) {
        let mut start = 0;
        while start < text.len() {
            let end = start + first(&text[start..]);
            cuts.push(Cut { id: self.id(&text[start..end]), end });
            start = end;
        }
    }
}
