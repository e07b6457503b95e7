//! WordPiece in linear time, on a trie with failure links that the model brings (Song and others,
//! "Fast WordPiece Tokenization", 2021). Where the trie has no way on, a node's link says which
//! pieces the text so far must begin with, and at which node the rest of it stands.

use std::sync::LazyLock;

use tenrec_core::{Result, ensure, err};
use tenrec_proto::flatbuffer::{FlatBuffer, Strings};
use unicode_properties::{GeneralCategoryGroup, UnicodeGeneralCategory};

use crate::trie::{Node, Trie};
use crate::{CharTable, Tokens, damaged, utf8};

pub struct FastWordpiece<'a> {
    trie: Trie<'a>,
    /// For each node, where its link leads and which of `pops` it gives.
    links: &'a [[[u8; 4]; 2]],
    pops: &'a [[u8; 4]],
    /// The nodes at which nothing is left over: after a piece, and after punctuation.
    suffix_root: u32,
    punctuation_root: u32,
    max_word_bytes: usize,
    suffix_indicator: &'a [u8],
    unknown: &'a [u8],
    unknown_id: i32,
    /// The pieces of a word that is only the suffix indicator.
    bare_indicator: &'a [[u8; 4]],
    /// Whether a string is a text to split into words, and not one word.
    splits_words: bool,
    /// The text of each piece, and whether it is a suffix.
    vocabulary: Option<(Strings<'a>, &'a [u8])>,
}

/// From the top: whether it is a suffix, its id, and its length less one.
#[derive(Clone, Copy)]
struct Piece(u32);

impl Piece {
    fn is_suffix(self) -> bool {
        self.0 >> 30 != 0
    }

    fn id(self) -> i32 {
        (self.0 >> 8 & 0x3f_ffff) as i32
    }

    fn len(self) -> usize {
        (self.0 & 0xff) as usize + 1
    }
}

fn pieces(words: &[[u8; 4]]) -> impl Iterator<Item = Piece> {
    words.iter().map(|word| Piece(u32::from_le_bytes(*word)))
}

/// Punctuation and Chinese characters are words by themselves.
fn stands_alone(character: Option<char>) -> bool {
    static IS_PUNCTUATION: LazyLock<CharTable<bool>> = LazyLock::new(|| {
        CharTable::new(|it| it.general_category_group() == GeneralCategoryGroup::Punctuation)
    });
    character.is_some_and(|character| match character as u32 {
        ..0x80 => character.is_ascii_punctuation(),
        0x3400..=0x4dbf | 0x4e00..=0x9fff | 0xf900..=0xfaff => true,
        0x20000..=0x2a6df | 0x2a700..=0x2ceaf | 0x2f800..=0x2fa1f => true,
        _ => *IS_PUNCTUATION.get(character),
    })
}

fn is_space(character: Option<char>) -> bool {
    character.is_some_and(char::is_whitespace)
}

impl<'a> FastWordpiece<'a> {
    pub fn new(model: &'a FlatBuffer<'a>) -> Result<FastWordpiece<'a>> {
        let table = model.root()?;
        Ok(FastWordpiece {
            trie: Trie::new(table.words(0)?),
            links: table.records(1, 8)?.as_chunks().0.as_chunks().0,
            pops: table.words(2)?.as_chunks().0,
            suffix_root: table.scalar(3)?,
            max_word_bytes: table.int(4)?.try_into().map_err(|_| damaged())?,
            suffix_indicator: table.bytes(5)?,
            unknown: table.bytes(6)?,
            unknown_id: table.int(7)?,
            bare_indicator: table.words(8)?.as_chunks().0,
            punctuation_root: table.scalar(9)?,
            splits_words: table.flag(10)?,
            vocabulary: table.flag(11)?.then_some((table.strings(12)?, table.bytes(13)?)),
        })
    }

    pub fn tokenize(&self, text: &[u8], tokens: &mut Tokens) -> Result<()> {
        if self.splits_words {
            return self.tokenize_text(text, tokens);
        }
        let mut word = Word::new(self, text, 0, tokens);
        if text.len() <= self.max_word_bytes && word.take_all(text)? {
            return word.finish(text.len());
        }
        word.give_up(text.len());
        Ok(())
    }

    fn tokenize_text(&self, text: &[u8], tokens: &mut Tokens) -> Result<()> {
        let (mut at, mut previous, mut current) = (0, None, None);
        while at < text.len() {
            let (mut word, mut next) = (Word::new(self, text, at, tokens), at);
            while at < text.len() {
                let (character, len) = utf8::first(&text[at..]);
                (previous, current, next) = (current, character, at + len);
                if next - word.start > self.max_word_bytes || !word.take(&text[at..next])? {
                    break;
                }
                at = next;
            }
            if at == text.len() || is_space(current) {
                word.finish(at)?;
                at = next;
            } else if !stands_alone(current) && !stands_alone(previous) {
                let rest = utf8::characters(&text[next..]);
                let rest = rest.take_while(|&(it, _)| !is_space(it) && !stands_alone(it));
                at = next + rest.last().map_or(0, |(_, span)| span.end);
                word.give_up(at);
            } else if at == word.start {
                at = next;
                word.give_up(at);
            } else {
                word.finish(at)?;
            }
        }
        Ok(())
    }

    /// Adds the words that `ids` spell to `text`, with spaces between them.
    pub fn detokenize(&self, ids: &[i32], text: &mut Vec<u8>) -> Result<()> {
        let (pieces, suffixes) = self.vocabulary.as_ref().ok_or_else(|| {
            err!(FailedPrecondition, "the tokenizer was made without 'support_detokenization'")
        })?;
        for (position, &id) in ids.iter().enumerate() {
            let (index, count) = (id as usize, suffixes.len());
            ensure!(index < count, OutOfRange, "id {id} is not in [0, {count})");
            text.extend_from_slice(match (position, suffixes[index] != 0) {
                (0, true) => self.suffix_indicator,
                (1.., false) => b" ",
                _ => b"",
            });
            text.extend_from_slice(pieces.get(index).ok_or_else(damaged)?);
        }
        Ok(())
    }
}

/// A word that is being read.
struct Word<'a> {
    model: &'a FastWordpiece<'a>,
    text: &'a [u8],
    start: usize,
    /// Where its next piece starts.
    covered: usize,
    node: Node,
    first_token: usize,
    tokens: &'a mut Tokens,
}

impl<'a> Word<'a> {
    fn new(model: &'a FastWordpiece, text: &'a [u8], start: usize, tokens: &'a mut Tokens) -> Self {
        let (node, first_token) = (model.trie.root(), tokens.all.len());
        Word { model, text, start, covered: start, node, first_token, tokens }
    }

    /// Goes on by `bytes`, if any pieces allow that.
    #[inline]
    fn take(&mut self, bytes: &[u8]) -> Result<bool> {
        loop {
            if let Some(node) = self.model.trie.descend(self.node, bytes) {
                self.node = node;
                return Ok(true);
            }
            if !self.follow_link()? {
                return Ok(false);
            }
        }
    }

    fn take_all(&mut self, bytes: &[u8]) -> Result<bool> {
        bytes.chunks(1).try_fold(true, |is_known, byte| Ok(is_known && self.take(byte)?))
    }

    /// Each link gives a piece, so the end of the text also ends a cycle of damaged links.
    fn follow_link(&mut self) -> Result<bool> {
        let FastWordpiece { trie, links, pops, .. } = self.model;
        let link = links.get(self.node.index as usize).ok_or_else(damaged)?;
        let [target, popped] = link.map(u32::from_le_bytes);
        if let Some(piece) = trie.value(self.node) {
            self.emit(Piece(piece))?;
        } else if target == u32::MAX {
            return Ok(false);
        } else {
            let (first, more) = ((popped >> 8) as usize, (popped & 0xff) as usize);
            let popped = pops.get(first..=first + more).ok_or_else(damaged)?;
            pieces(popped).try_for_each(|piece| self.emit(piece))?;
        }
        self.node = trie.node(target);
        Ok(true)
    }

    #[inline]
    fn emit(&mut self, piece: Piece) -> Result<()> {
        let FastWordpiece { suffix_indicator, unknown, unknown_id, .. } = *self.model;
        // A word that starts with the indicator matches suffixes from its first piece on.
        let (prefix, len) = match self.covered == self.start {
            true if piece.is_suffix() => (&[][..], suffix_indicator.len() + piece.len()),
            true => (&[][..], piece.len()),
            false => (suffix_indicator, piece.len()),
        };
        let span = self.covered..self.covered + len;
        let text = self.text.get(span.clone()).ok_or_else(damaged)?;
        self.covered = span.end;
        let text = if piece.id() == unknown_id { unknown } else { text };
        self.tokens.push(piece.id(), span, prefix, text);
        Ok(())
    }

    /// Turns what is left before `end` into pieces.
    fn finish(mut self, end: usize) -> Result<()> {
        let model = self.model;
        if self.node.index == 0 {
            return Ok(());
        }
        if self.node.index == model.suffix_root && self.covered == self.start {
            if pieces(model.bare_indicator).map(Piece::id).ne([model.unknown_id]) {
                return pieces(model.bare_indicator).try_for_each(|piece| self.emit(piece));
            }
            self.give_up(end);
            return Ok(());
        }
        while self.node.index != model.suffix_root && self.node.index != model.punctuation_root {
            if !self.follow_link()? {
                self.give_up(end);
                break;
            }
        }
        Ok(())
    }

    /// Replaces its pieces so far by the unknown token.
    fn give_up(self, end: usize) {
        self.tokens.all.truncate(self.first_token);
        self.tokens.push(self.model.unknown_id, self.start..end, b"", self.model.unknown);
    }
}
