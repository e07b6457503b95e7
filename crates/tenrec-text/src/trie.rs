//! Double-array tries in the layout of the Darts-clone library, which tokenizers' files hold.
//!
//! A node is a 32-bit unit. Its child for a byte lies at `base ^ byte` and is labelled with that
//! byte. If a key ends at the node, the unit at `base` itself holds the key's value.

use tenrec_core::{Result, ensure};

const IS_VALUE: u32 = 1 << 31;
const HAS_VALUE: u32 = 1 << 8;
/// The distance to the base is counted in blocks.
const IS_FAR: u32 = 1 << 9;
const BLOCK: usize = 256;

#[derive(Clone, Copy)]
pub(crate) struct Trie<'a>(&'a [[u8; 4]]);

#[derive(Clone, Copy)]
pub(crate) struct Node {
    pub index: u32,
    unit: u32,
}

impl Node {
    #[inline]
    fn base(self) -> u32 {
        self.index ^ (self.unit >> 10) << if self.unit & IS_FAR == 0 { 0 } else { 8 }
    }
}

impl<'a> Trie<'a> {
    /// Any bytes are safe to search.
    pub fn new(units: &'a [u8]) -> Trie<'a> {
        Trie(units.as_chunks().0)
    }

    #[inline]
    pub fn node(self, index: u32) -> Node {
        let unit = self.0.get(index as usize).map_or(IS_VALUE, |unit| u32::from_le_bytes(*unit));
        Node { index, unit }
    }

    #[inline]
    pub fn root(self) -> Node {
        self.node(0)
    }

    #[inline]
    pub fn child(self, node: Node, byte: u8) -> Option<Node> {
        let child = self.node(node.base() ^ u32::from(byte));
        (child.unit & (IS_VALUE | 0xff) == byte.into()).then_some(child)
    }

    #[inline]
    pub fn descend(self, node: Node, path: &[u8]) -> Option<Node> {
        path.iter().try_fold(node, |node, &byte| self.child(node, byte))
    }

    #[inline]
    pub fn value(self, node: Node) -> Option<u32> {
        (node.unit & HAS_VALUE != 0).then(|| self.node(node.base()).unit & !IS_VALUE)
    }

    #[inline]
    pub fn get(self, key: &[u8]) -> Option<u32> {
        self.value(self.descend(self.root(), key)?)
    }

    /// Visits the length and value of each key that `text` starts with, the shortest first.
    #[inline]
    pub fn each_prefix(self, text: &[u8], mut visit: impl FnMut(usize, u32)) {
        let mut node = self.root();
        for (at, &byte) in text.iter().enumerate() {
            let Some(child) = self.child(node, byte) else { return };
            node = child;
            if let Some(value) = self.value(node) {
                visit(at + 1, value);
            }
        }
    }

    #[inline]
    pub fn longest_prefix(self, text: &[u8]) -> Option<(usize, u32)> {
        let mut longest = None;
        self.each_prefix(text, |len, value| longest = Some((len, value)));
        longest
    }
}

/// The units of a trie with these keys and values. Keys cannot hold a zero byte.
pub(crate) fn build(mut entries: Vec<(&[u8], u32)>) -> Result<Vec<u8>> {
    if entries.is_empty() {
        return Ok(Vec::new());
    }
    entries.sort_unstable();
    ensure!(entries.iter().all(|(key, _)| !key.contains(&0)), "a piece holds a zero byte");
    ensure!(entries.is_sorted_by(|a, b| a.0 < b.0), "a piece is listed twice");
    let mut builder = Builder::default();
    builder.add_block();
    builder.occupy(0, 0);
    builder.is_base[0] = true;
    let (mut pending, mut children) = (vec![(0, 0, &entries[..])], Vec::new());
    while let Some((index, depth, entries)) = pending.pop() {
        let label = |(key, _): &(&[u8], u32)| usize::from(key.get(depth).copied().unwrap_or(0));
        children
            .extend(entries.chunk_by(|a, b| label(a) == label(b)).map(|it| (label(&it[0]), it)));
        let base = builder.place(index, children.iter().map(|&(label, _)| label))?;
        for (label, entries) in children.drain(..) {
            if label == 0 {
                builder.units[index] |= HAS_VALUE;
                builder.occupy(base, IS_VALUE | entries[0].1);
            } else {
                builder.occupy(base ^ label, label as u32);
                pending.push((base ^ label, depth + 1, entries));
            }
        }
    }
    Ok(builder.units.iter().flat_map(|unit| unit.to_le_bytes()).collect())
}

#[derive(Default)]
struct Builder {
    units: Vec<u32>,
    /// A bit for each unit.
    vacant: Vec<u64>,
    /// Two nodes with one base would share their children.
    is_base: Vec<bool>,
}

impl Builder {
    /// Older gaps are given up, which keeps the search for room short.
    const SEARCHED_WORDS: usize = 4 * BLOCK / 64;

    fn add_block(&mut self) {
        self.units.extend([IS_VALUE; BLOCK]);
        self.vacant.extend([u64::MAX; BLOCK / 64]);
        self.is_base.extend([false; BLOCK]);
    }

    fn occupy(&mut self, index: usize, unit: u32) {
        self.units[index] = unit;
        self.vacant[index / 64] &= !(1 << (index % 64));
    }

    /// Gives the node at `index` a base at which there is room for all its `labels`.
    fn place(
        &mut self,
        index: usize,
        labels: impl Iterator<Item = usize> + Clone,
    ) -> Result<usize> {
        let is_vacant = |at: usize| self.vacant[at / 64] >> (at % 64) & 1 != 0;
        let is_near = |base: usize| (index ^ base) < 1 << 21;
        let fits = |&base: &usize| {
            !self.is_base[base]
                && (is_near(base) || (index ^ base).is_multiple_of(BLOCK))
                && labels.clone().all(|label| is_vacant(base ^ label))
        };
        let first = labels.clone().next().unwrap_or(0);
        let words = self.vacant.len().saturating_sub(Self::SEARCHED_WORDS)..self.vacant.len();
        let gaps = words.flat_map(|word| ones(self.vacant[word]).map(move |bit| 64 * word + bit));
        let base = gaps.map(|gap| gap ^ first).find(fits).unwrap_or_else(|| {
            self.add_block();
            self.units.len() - BLOCK + index % BLOCK
        });
        ensure!(base < 1 << 29, ResourceExhausted, "the vocabulary is too large");
        let distance = (index ^ base) as u32;
        self.units[index] |= if is_near(base) { distance << 10 } else { distance << 2 | IS_FAR };
        self.is_base[base] = true;
        Ok(base)
    }
}

/// The positions of the bits that are set.
fn ones(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros() as usize)?;
        word &= word - 1;
        Some(bit)
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn a_trie_holds_its_keys_and_no_others() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut key = |high| Vec::from_iter((0..random.usize(1..6)).map(|_| random.u8(1..=high)));
        let entries = BTreeMap::from_iter((0..4000).map(|id| (key([4, 255][id as usize % 2]), id)));
        let units = build(entries.iter().map(|(key, &id)| (&key[..], id)).collect()).unwrap();
        for key in entries.keys().cloned().chain((0..4000).map(|_| key(9))).chain([vec![0]]) {
            assert_eq!(Trie::new(&units).get(&key), entries.get(&key).copied(), "{key:?}");
        }
    }
}
