//! WordPiece: a word becomes the longest piece of the vocabulary that it starts with, and so on.

use crate::{Tokens, utf8};

pub struct Wordpiece<'a> {
    pub contains: &'a dyn Fn(&[u8]) -> bool,
    /// No piece has more bytes than this.
    pub longest_piece: usize,
    /// What marks a piece that does not begin its word.
    pub suffix_indicator: &'a [u8],
    /// Without one, what the vocabulary lacks stands for itself.
    pub unknown: Option<&'a [u8]>,
    pub max_word_bytes: usize,
    pub max_piece_characters: usize,
    /// Whether a character that no piece covers is unknown by itself, and not with its whole word.
    pub splits_unknown: bool,
    /// Room for a key to look up, and for the ends of its characters.
    pub scratch: (Vec<u8>, Vec<usize>),
}

impl Wordpiece<'_> {
    pub fn tokenize(&mut self, word: &[u8], tokens: &mut Tokens) {
        let whole = self.unknown.unwrap_or(word);
        if word.len() > self.max_word_bytes {
            // TensorFlow measures the token here, and not the word.
            return tokens.push(0, 0..whole.len(), b"", whole);
        }
        let (first_token, mut start) = (tokens.all.len(), 0);
        while start < word.len() {
            let prefix = if start == 0 { b"" } else { self.suffix_indicator };
            let rest = &word[start..];
            let (len, text) = match self.longest_match(prefix, rest) {
                Some(len) => (len, &rest[..len]),
                None if self.splits_unknown => {
                    let (_, len) = utf8::first(rest);
                    (len, self.unknown.unwrap_or(&rest[..len]))
                }
                None => {
                    tokens.all.truncate(first_token);
                    return tokens.push(0, 0..word.len(), b"", whole);
                }
            };
            tokens.push(0, start..start + len, prefix, text);
            start += len;
        }
    }

    fn longest_match(&mut self, prefix: &[u8], text: &[u8]) -> Option<usize> {
        let fits = |len: usize| len <= self.longest_piece;
        // Most words are pieces themselves.
        let is_short = fits(text.len()) && text.len() <= self.max_piece_characters;
        if prefix.is_empty() && is_short && (self.contains)(text) {
            return Some(text.len());
        }
        let (key, ends) = &mut self.scratch;
        let all_ends = utf8::characters(text).map(|(_, span)| span.end);
        ends.clear();
        ends.extend(all_ends.take(self.max_piece_characters).take_while(|&end| fits(end)));
        key.clear();
        key.extend_from_slice(prefix);
        key.extend_from_slice(&text[..*ends.last()?]);
        ends.iter().copied().rfind(|end| (self.contains)(&key[..prefix.len() + end]))
    }
}
