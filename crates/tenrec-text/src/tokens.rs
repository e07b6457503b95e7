//! What a tokenizer makes of a batch of strings.

use std::ops::Range;

#[derive(Clone, Debug)]
pub struct Token {
    /// 0 if the tokenizer has no ids.
    pub id: i32,
    /// Its place in the string that it came from.
    pub span: Range<usize>,
    /// Its place in [`Tokens::spellings`].
    pub spelling: Range<usize>,
}

/// Rows of tokens.
#[derive(Debug, Default)]
pub struct Tokens {
    pub all: Vec<Token>,
    /// How many tokens there were when each row ended.
    pub row_ends: Vec<usize>,
    /// The text of all tokens in one block, which spares an allocation for each.
    pub spellings: Vec<u8>,
}

impl Tokens {
    /// Adds a token that is spelled as `prefix` and then `text`.
    #[inline]
    pub fn push(&mut self, id: i32, span: Range<usize>, prefix: &[u8], text: &[u8]) {
        let start = self.spellings.len();
        if !prefix.is_empty() {
            self.spellings.extend_from_slice(prefix);
        }
        self.spellings.extend_from_slice(text);
        self.all.push(Token { id, span, spelling: start..self.spellings.len() });
    }

    /// Adds a part of `text` as it stands.
    #[inline]
    pub fn push_part(&mut self, text: &[u8], span: Range<usize>) {
        self.push(0, span.clone(), b"", &text[span]);
    }

    pub fn end_row(&mut self) {
        self.row_ends.push(self.all.len());
    }

    /// The bytes of memory in use.
    pub fn size(&self) -> usize {
        size_of_val(&self.all[..]) + size_of_val(&self.row_ends[..]) + self.spellings.len()
    }
}
