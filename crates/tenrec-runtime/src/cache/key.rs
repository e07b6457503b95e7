//! The keys of caches.

use std::hash::Hasher;

use rustc_hash::FxHasher;
use tenrec_core::Value;
use tenrec_ops::{AttrValue, Attrs};

/// A description spelled out in words, so that it is quick to hash and compare. Every part says how
/// long it is, so different descriptions never have the same words. It holds no tensor, and so
/// never delays the release of a client's memory.
#[derive(Clone, Debug, Default)]
pub(crate) struct Key {
    len: usize,
    /// Not a small vector, whose every push would ask where the words are.
    first: [u64; INLINE_WORDS],
    rest: Vec<u64>,
}

const INLINE_WORDS: usize = 16;

impl PartialEq for Key {
    #[inline]
    fn eq(&self, other: &Key) -> bool {
        let mut pairs = self.first.iter().zip(&other.first).take(self.len);
        self.len == other.len
            && pairs.all(|(ours, theirs)| ours == theirs)
            && (self.rest.is_empty() || self.rest == other.rest)
    }
}

impl Key {
    pub fn of(attrs: &Attrs) -> Key {
        let mut key = Key::default();
        key.attrs(attrs);
        key
    }

    #[inline(always)]
    pub fn word(&mut self, word: u64) {
        match self.first.get_mut(self.len) {
            Some(slot) => *slot = word,
            None => self.rest.push(word),
        }
        self.len += 1;
    }

    #[inline]
    pub fn bytes(&mut self, bytes: &[u8]) {
        self.word(bytes.len() as u64);
        let (words, rest) = bytes.as_chunks();
        words.iter().for_each(|&word| self.word(u64::from_le_bytes(word)));
        self.word(rest.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)));
    }

    /// The dtype and the shape.
    #[inline]
    pub fn layout(&mut self, value: &Value) {
        let dims = value.shape().as_slice();
        self.word((dims.len() as u64) << 8 | value.dtype() as u64);
        dims.iter().for_each(|&dim| self.word(dim as u64));
    }

    /// The elements of a host value, whose layout is in the key already.
    pub fn content(&mut self, value: &Value) {
        match value.strings() {
            Ok(strings) => strings.iter().for_each(|string| self.bytes(string)),
            Err(_) => self.bytes(value.bytes().unwrap_or_default()),
        }
    }

    #[inline]
    pub fn attrs(&mut self, attrs: &Attrs) {
        for (name, value) in attrs.iter() {
            self.bytes(name.as_bytes());
            self.attr(value);
        }
        self.word(u64::MAX);
    }

    fn attr(&mut self, value: &AttrValue) {
        let mut tagged =
            |tag: u64, word: u64| [tag, word].into_iter().for_each(|word| self.word(word));
        match value {
            AttrValue::Bool(value) => tagged(0, u64::from(*value)),
            AttrValue::Int(value) => tagged(1, *value as u64),
            AttrValue::Float(value) => tagged(2, value.to_bits().into()),
            AttrValue::Type(dtype) => tagged(3, *dtype as u64),
            AttrValue::String(text) => {
                self.word(4);
                self.bytes(text);
            }
            AttrValue::Shape(shape) => {
                tagged(5, shape.rank().map_or(u64::MAX, |rank| rank as u64));
                shape.to_i64s().into_iter().flatten().for_each(|dim| self.word(dim as u64));
            }
            AttrValue::Tensor(tensor) => {
                self.word(6);
                self.layout(tensor);
                self.content(tensor);
            }
            AttrValue::Function(function) => {
                self.word(7);
                self.bytes(function.name.as_bytes());
                self.attrs(&function.attrs);
            }
            AttrValue::List(items) => {
                tagged(8, items.len() as u64);
                items.iter().for_each(|item| self.attr(item));
            }
            AttrValue::Placeholder(_) | AttrValue::Unreadable(_) => {
                self.word(9);
                self.bytes(value.to_string().as_bytes());
            }
        }
    }

    pub fn byte_len(&self) -> usize {
        self.len * size_of::<u64>()
    }

    #[inline]
    pub fn hash(&self) -> usize {
        let mut hasher = FxHasher::default();
        self.first.iter().take(self.len).for_each(|&word| hasher.write_u64(word));
        self.rest.iter().for_each(|&word| hasher.write_u64(word));
        hasher.finish() as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn attrs_that_differ_only_in_kind_or_grouping_get_different_keys() {
        let values: [AttrValue; 6] =
            [1.into(), true.into(), [1].into(), ["a", "b"].into(), ["ab", ""].into(), "".into()];
        let keys = values.map(|value| {
            let mut key = Key::default();
            key.attr(&value);
            key
        });
        assert!((0..6).all(|a| (0..a).all(|b| keys[a] != keys[b])));
    }
}
