//! Unicode normalisation and the tokenizers of TensorFlow Text, on plain bytes.
//!
//! A model was trained on what TensorFlow made of its text, so these give the same tokens and
//! offsets, even where TensorFlow is odd. Text need not be valid UTF-8, and offsets count bytes.
//!
//! This crate is internal. Its interface may change in any release; use the `tenrec` crate.

mod char_table;
mod fast_bert;
mod fast_wordpiece;
mod normalize;
mod sentencepiece;
mod tokens;
mod trie;
mod utf8;
mod whitespace;
mod wordpiece;

pub use char_table::CharTable;
pub use fast_bert::BertNormalizer;
pub use fast_wordpiece::FastWordpiece;
pub use normalize::{Edits, Form};
pub use sentencepiece::{Encoder, FastDecoder, FastEncoder, Framing, Search, SentencePiece};
pub use tokens::{Token, Tokens};
pub use whitespace::split_at_whitespace;
pub use wordpiece::Wordpiece;

fn damaged() -> tenrec_core::Error {
    tenrec_core::err!("the tokenizer's model is damaged")
}
