//! Byte-pair encoding: neighbours merge, the best-scoring pair first, while they make a piece.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;

use super::proto::Kind;
use super::{Cut, SentencePiece};
use crate::trie::{Node, Trie};
use crate::utf8;

/// A stretch of text that has merged so far. It is kept at the offset where it starts.
#[derive(Clone, Copy, Default)]
struct Symbol {
    previous: usize,
    /// 0 if no symbol starts here.
    end: usize,
    /// Where its text leads in the trie of pieces.
    node: Option<Node>,
    /// One of the user's symbols, which never merges.
    is_frozen: bool,
}

/// Two neighbours that make a piece. The greatest merges first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Pair {
    score: i32,
    start: Reverse<usize>,
    end: usize,
}

pub(super) struct Merger<'a> {
    model: &'a SentencePiece,
    symbols: Vec<Symbol>,
    pairs: BinaryHeap<Pair>,
    /// For a piece that is not in use, the length of the first of the two that make it.
    halves: FxHashMap<u32, usize>,
}

/// An integer that sorts as `score` does.
fn rank(score: f32) -> i32 {
    let bits = (score + 0.0).to_bits() as i32;
    if bits < 0 { bits ^ i32::MAX } else { bits }
}

impl<'a> Merger<'a> {
    pub fn new(model: &'a SentencePiece) -> Merger<'a> {
        Merger {
            model,
            symbols: Vec::new(),
            pairs: BinaryHeap::new(),
            halves: FxHashMap::default(),
        }
    }

    /// `skips` says whether to leave out the next merge.
    pub fn merge(&mut self, text: &[u8], mut skips: impl FnMut() -> bool, cuts: &mut Vec<Cut>) {
        let (trie, users) = (Trie::new(&self.model.pieces), Trie::new(&self.model.symbols));
        self.symbols.clear();
        self.symbols.resize(text.len() + 1, Symbol::default());
        self.halves.clear();
        let (mut previous, mut start) = (0, 0);
        while start < text.len() {
            let user = users.longest_prefix(&text[start..]);
            let end = start + user.map_or_else(|| utf8::first(&text[start..]).1, |(len, _)| len);
            let node = trie.descend(trie.root(), &text[start..end]);
            self.symbols[start] = Symbol { previous, end, node, is_frozen: user.is_some() };
            self.offer(text, previous, start);
            (previous, start) = (start, end);
        }
        while let Some(Pair { start: Reverse(start), end, .. }) = self.pairs.pop() {
            let Symbol { previous, end: middle, node, .. } = self.symbols[start];
            if middle == 0 || self.symbols[middle].end != end || skips() {
                continue;
            }
            self.symbols[start].node = node.and_then(|node| trie.descend(node, &text[middle..end]));
            self.symbols[start].end = end;
            self.symbols[middle].end = 0;
            self.symbols[end].previous = start;
            self.offer(text, previous, start);
            self.offer(text, start, end);
        }
        self.collect(text, cuts);
    }

    /// Notes the symbols at `left` and `right` as a pair, if they make a piece.
    #[inline]
    fn offer(&mut self, text: &[u8], left: usize, right: usize) {
        let (first, second) = (self.symbols[left], self.symbols[right]);
        if left == right || second.end == 0 || first.is_frozen || second.is_frozen {
            return;
        }
        let trie = Trie::new(&self.model.pieces);
        let node = first.node.and_then(|node| trie.descend(node, &text[right..second.end]));
        let Some(id) = node.and_then(|node| trie.value(node)) else { return };
        let piece = &self.model.model.pieces[id as usize];
        self.pairs.push(Pair { score: rank(piece.score), start: Reverse(left), end: second.end });
        if piece.kind() == Kind::Unused {
            self.halves.insert(id, right - left);
        }
    }

    /// Pieces that are not in use fall apart again.
    fn collect(&self, text: &[u8], cuts: &mut Vec<Cut>) {
        let (trie, mut start, mut ends) = (Trie::new(&self.model.pieces), 0, Vec::new());
        while start < text.len() {
            let symbol = self.symbols[start];
            let (end, id) = match ends.pop() {
                Some(end) => (end, None),
                None => (symbol.end, symbol.node.and_then(|node| trie.value(node))),
            };
            let id = id.unwrap_or_else(|| self.model.id(&text[start..end]));
            if let Some(half) = self.halves.get(&id) {
                ends.extend([end, start + half]);
            } else {
                cuts.push(Cut { id, end });
                start = end;
            }
        }
    }
}
