//! `FastSentencepieceTokenizer`, a simpler unigram tokenizer with models of its own. It works on
//! bytes and not characters, and treats spaces in its own way.

use tenrec_core::{Result, ensure, err};
use tenrec_proto::flatbuffer::{FlatBuffer, Strings, Table};

use super::normalizer::Rules;
use super::{Framing, SPACE};
use crate::trie::Trie;
use crate::{Tokens, damaged};

fn root<'a>(model: &'a FlatBuffer<'a>) -> Result<Table<'a>> {
    let table = model.root()?;
    let version = table.scalar::<u8>(0)?;
    ensure!(version == 0, Unimplemented, "the tokenizer's model has version {version}, not 0");
    Ok(table)
}

pub struct FastEncoder<'a> {
    bos: i32,
    eos: i32,
    /// Negative if there is no such piece.
    unknown: i32,
    unknown_score: f32,
    /// What is added to the id of every other piece.
    id_offset: i32,
    pieces: Trie<'a>,
    scores: &'a [[u8; 4]],
    removes_extra_spaces: bool,
    adds_space: bool,
    escapes_spaces: bool,
    rules: Rules<'a>,
}

/// The last piece of the best way to cut the start of a text.
#[derive(Clone, Copy)]
struct Step {
    score: f32,
    id: i32,
    start: usize,
}

fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r' | b'\n')
}

impl<'a> FastEncoder<'a> {
    pub fn new(model: &'a FlatBuffer<'a>) -> Result<FastEncoder<'a>> {
        let table = root(model)?;
        let trie = |field| table.table(field)?.words(0).map(Trie::new);
        Ok(FastEncoder {
            bos: table.int(1)?,
            eos: table.int(2)?,
            unknown: table.scalar_or(3, -1)?,
            unknown_score: table.scalar(4)?,
            id_offset: table.int(5)?,
            pieces: trie(6)?,
            scores: table.words(7)?.as_chunks().0,
            removes_extra_spaces: table.flag(8)?,
            adds_space: table.flag(9)?,
            escapes_spaces: table.flag(10)?,
            rules: Rules { trie: trie(11)?, replacements: table.bytes(12)? },
        })
    }

    /// The tokens have only ids.
    pub fn encode(&self, text: &[u8], framing: Framing, tokens: &mut Tokens) {
        let (steps, first_token) = (self.best_steps(&self.normalize(text)), tokens.all.len());
        let (mut add, mut end) = (|id| tokens.push(id, 0..0, b"", b""), steps.len() - 1);
        framing.adds_eos.then(|| add(self.eos));
        while let Some(Step { id, start, .. }) = steps[end] {
            add(if id == self.unknown { id } else { id.wrapping_add(self.id_offset) });
            end = start;
        }
        framing.adds_bos.then(|| add(self.bos));
        if !framing.reverses {
            tokens.all[first_token..].reverse();
        }
    }

    fn normalize(&self, text: &[u8]) -> Vec<u8> {
        let prefix: &[u8] = if self.adds_space && !text.is_empty() { b" " } else { b"" };
        let (source, mut at) = ([prefix, text].concat(), 0);
        let mut output = Vec::with_capacity(2 * source.len());
        // A space is held back until it is known to be neither extra nor the last.
        let mut held = None;
        let mut add = |byte: u8| match is_space(byte) && self.escapes_spaces {
            true => output.extend_from_slice(SPACE),
            false => output.push(byte),
        };
        while at < source.len() {
            let (len, unit) =
                self.rules.longest_match(&source[at..]).unwrap_or((1, &source[at..=at]));
            for &byte in unit {
                if self.removes_extra_spaces && is_space(byte) {
                    held = Some(held.map_or(byte, |_| b' '));
                } else {
                    held.take().into_iter().for_each(&mut add);
                    add(byte);
                }
            }
            at += len;
        }
        output
    }

    /// By the offset at which they end.
    fn best_steps(&self, text: &[u8]) -> Vec<Option<Step>> {
        let mut steps = vec![None::<Step>; text.len() + 1];
        for start in 0..text.len() {
            let last = steps[start];
            let Some(so_far) = last.map(|it| it.score).or((start == 0).then_some(0.0)) else {
                continue;
            };
            let mut offer = |end: usize, step: Step| {
                if steps[end].is_none_or(|old| old.score < step.score) {
                    steps[end] = Some(step);
                }
            };
            if self.unknown >= 0 {
                let run = last.filter(|it| it.id == self.unknown).map_or(start, |it| it.start);
                let score = so_far + self.unknown_score;
                offer(start + 1, Step { score, id: self.unknown, start: run });
            }
            self.pieces.each_prefix(&text[start..], |len, id| {
                if let Some(score) = self.scores.get(id as usize).copied().map(f32::from_le_bytes) {
                    offer(start + len, Step { score: so_far + score, id: id as i32, start });
                }
            });
        }
        steps
    }
}

pub struct FastDecoder<'a> {
    id_offset: i32,
    pieces: Strings<'a>,
    drops_first_space: bool,
}

impl<'a> FastDecoder<'a> {
    pub fn new(model: &'a FlatBuffer<'a>) -> Result<FastDecoder<'a>> {
        let table = root(model)?;
        let (id_offset, pieces) = (table.int(1)?, table.strings(2)?);
        Ok(FastDecoder { id_offset, pieces, drops_first_space: table.flag(5)? })
    }

    /// Adds the text of `ids` to `output`.
    pub fn decode(&self, ids: &[i32], output: &mut Vec<u8>) -> Result<()> {
        for (position, &id) in ids.iter().enumerate() {
            let index = Some(id.wrapping_sub(self.id_offset) as usize)
                .filter(|&it| it < self.pieces.count());
            let index =
                index.ok_or_else(|| err!(OutOfRange, "the model has no piece with id {id}"))?;
            output.extend_from_slice(match self.pieces.get(index).ok_or_else(damaged)? {
                [b' ', rest @ ..] if position == 0 && self.drops_first_space => rest,
                piece => piece,
            });
        }
        Ok(())
    }
}
