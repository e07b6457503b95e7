//! SentencePiece's normalisation: the model's rules of replacement, and the care of spaces.

use tenrec_core::Result;

use super::SPACE;
use super::proto::NormalizerSpec;
use crate::trie::Trie;
use crate::{damaged, utf8};

#[derive(Clone, Copy)]
pub(super) struct Rules<'a> {
    pub trie: Trie<'a>,
    /// Each ends with a zero.
    pub replacements: &'a [u8],
}

impl<'a> Rules<'a> {
    fn parse(rules: &'a [u8]) -> Option<Rules<'a>> {
        let (size, rest) = rules.split_first_chunk().unwrap_or((&[0; 4], &[]));
        let (trie, replacements) = rest.split_at_checked(u32::from_le_bytes(*size) as usize)?;
        Some(Rules { trie: Trie::new(trie), replacements })
    }

    /// How many bytes at the start of `text` are replaced, and by what.
    #[inline]
    pub fn longest_match(self, text: &[u8]) -> Option<(usize, &'a [u8])> {
        let (len, start) = self.trie.longest_prefix(text)?;
        Some((len, self.replacements.get(start as usize..)?.split(|&byte| byte == 0).next()?))
    }
}

pub(super) struct Normalizer<'a> {
    spec: &'a NormalizerSpec,
    rules: Rules<'a>,
    /// The user's own symbols, to which no rule applies.
    symbols: Trie<'a>,
    is_space_a_suffix: bool,
}

#[derive(Default)]
pub(super) struct Normalized {
    pub text: Vec<u8>,
    /// The offset in the source of each byte, and of the end.
    pub origins: Vec<usize>,
}

impl Normalized {
    #[inline]
    fn push(&mut self, bytes: &[u8], origin: usize) {
        for &byte in bytes {
            self.text.push(byte);
            self.origins.push(origin);
        }
    }
}

impl<'a> Normalizer<'a> {
    pub fn new(
        spec: &'a NormalizerSpec,
        symbols: Trie<'a>,
        is_space_a_suffix: bool,
    ) -> Result<Self> {
        let rules = Rules::parse(&spec.rules).ok_or_else(damaged)?;
        Ok(Normalizer { spec, rules, symbols, is_space_a_suffix })
    }

    /// How many bytes at the start of `text` make one unit, and what that becomes.
    #[inline(always)]
    fn first<'t>(&'t self, text: &'t [u8]) -> (usize, &'t [u8]) {
        if let Some((len, _)) = self.symbols.longest_prefix(text) {
            return (len, &text[..len]);
        }
        self.rules.longest_match(text).unwrap_or_else(|| match utf8::first(text) {
            (Some(_), len) => (len, &text[..len]),
            (None, _) => (1, "\u{fffd}".as_bytes()),
        })
    }

    pub fn normalize(&self, text: &[u8], output: &mut Normalized) {
        let NormalizerSpec { adds_space, removes_extra_spaces, escapes_spaces, .. } = *self.spec;
        let (space, mut at) = (if escapes_spaces { SPACE } else { b" " }, 0);
        output.text.clear();
        output.origins.clear();
        while removes_extra_spaces
            && at < text.len()
            && let (len, b" ") = self.first(&text[at..])
        {
            at += len;
        }
        if at == text.len() {
            return;
        }
        if adds_space && !self.is_space_a_suffix {
            output.push(space, at);
        }
        let mut skips_spaces = removes_extra_spaces;
        while at < text.len() {
            let (len, mut unit) = self.first(&text[at..]);
            while skips_spaces && let [b' ', rest @ ..] = unit {
                unit = rest;
            }
            for &byte in unit {
                if byte == b' ' {
                    output.push(space, at)
                } else {
                    output.push(&[byte], at)
                }
                skips_spaces = removes_extra_spaces && byte == b' ';
            }
            at += len;
        }
        while removes_extra_spaces && output.text.ends_with(space) {
            let len = output.text.len() - space.len();
            at = output.origins[len];
            output.text.truncate(len);
            output.origins.truncate(len);
        }
        if adds_space && self.is_space_a_suffix {
            output.push(space, at);
        }
        output.origins.push(at);
    }
}
