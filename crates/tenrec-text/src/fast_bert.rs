//! BERT's normalisation as a table, which the model brings, of what replaces each character.

use tenrec_core::Result;
use tenrec_proto::flatbuffer::FlatBuffer;

use crate::trie::Trie;
use crate::{damaged, utf8};

pub struct BertNormalizer<'a> {
    /// Each value is a flag for "changes", the place of the replacement in `pool`, and its length.
    trie: Trie<'a>,
    /// The value for the zero byte, which a trie cannot hold.
    zero: u32,
    pool: &'a [u8],
}

impl<'a> BertNormalizer<'a> {
    const CHANGES: u32 = 1 << 30;
    const LENGTH_BITS: u32 = 6;

    pub fn new(model: &'a FlatBuffer<'a>) -> Result<BertNormalizer<'a>> {
        let table = model.root()?;
        let (trie, zero) = (Trie::new(table.words(1)?), table.scalar(2)?);
        Ok(BertNormalizer { trie, zero, pool: table.bytes(3)? })
    }

    /// Adds to `output`. `origins` gets the offset in `text` of each new byte, and of the end.
    pub fn normalize(
        &self,
        text: &[u8],
        output: &mut Vec<u8>,
        mut origins: Option<&mut Vec<i64>>,
    ) -> Result<()> {
        let mut copied = 0;
        for (_, span) in utf8::characters(text) {
            let character = &text[span.clone()];
            let value = if character == [0] { Some(self.zero) } else { self.trie.get(character) };
            let Some(value) = value.filter(|value| value & Self::CHANGES != 0) else { continue };
            let start = ((value ^ Self::CHANGES) >> Self::LENGTH_BITS) as usize;
            let len = (value % (1 << Self::LENGTH_BITS)) as usize;
            output.extend_from_slice(&text[copied..span.start]);
            output.extend_from_slice(self.pool.get(start..start + len).ok_or_else(damaged)?);
            if let Some(origins) = &mut origins {
                origins.extend(copied as i64..span.start as i64);
                origins.extend(std::iter::repeat_n(span.start as i64, len));
            }
            copied = span.end;
        }
        output.extend_from_slice(&text[copied..]);
        if let Some(origins) = origins {
            origins.extend(copied as i64..=text.len() as i64);
        }
        Ok(())
    }
}
