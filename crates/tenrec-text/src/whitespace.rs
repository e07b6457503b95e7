//! Splitting at whitespace.

use crate::{Tokens, utf8};

/// `spaces` has a bit for each code point, from 0 on, that is set for those that count as space.
pub fn split_at_whitespace(text: &[u8], spaces: &[u8], tokens: &mut Tokens) {
    let is_space =
        |c: char| spaces.get(c as usize / 8).is_some_and(|it| it >> (c as u8 % 8) & 1 != 0);
    let mut word_start = None;
    for (character, span) in utf8::characters(text) {
        if !character.is_some_and(is_space) {
            word_start = word_start.or(Some(span.start));
        } else if let Some(start) = word_start.take() {
            // TensorFlow leaves all but the last byte of a wide space with the word before it.
            tokens.push_part(text, start..span.end - 1);
        }
    }
    if let Some(start) = word_start {
        tokens.push_part(text, start..text.len());
    }
}
