//! Unicode's normalisation forms, with a record of what they changed.
//!
//! Text falls into *segments* that do not affect each other. Nearly all are one character, whose
//! result is looked up in a table.

use std::iter::once;
use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use caseless::Caseless;
use unicode_normalization::char::{canonical_combining_class, compose};
use unicode_normalization::{IsNormalized, UnicodeNormalization, is_nfc_quick};

use crate::{CharTable, utf8};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Nfc,
    Nfd,
    Nfkc,
    Nfkd,
    /// `NFKC_Casefold`, which also folds case and drops invisible characters.
    CaseFold,
}

/// What a form does with one character.
struct Entry {
    starts_segment: bool,
    /// `None` if it stays.
    replacement: Option<Box<[u8]>>,
}

/// Bytes that are not UTF-8 stay too.
static INVALID: Entry = Entry { starts_segment: true, replacement: None };

static TABLES: [OnceLock<CharTable<Entry>>; 5] = [const { OnceLock::new() }; 5];

/// Unicode's `Default_Ignorable_Code_Point`.
fn is_ignorable(character: char) -> bool {
    matches!(character as u32,
        0xad | 0x34f | 0x61c | 0x115f..=0x1160 | 0x17b4..=0x17b5 | 0x180b..=0x180f
        | 0x200b..=0x200f | 0x202a..=0x202e | 0x2060..=0x206f | 0x3164 | 0xfe00..=0xfe0f | 0xfeff
        | 0xffa0 | 0xfff0..=0xfff8 | 0x1bca0..=0x1bca3 | 0x1d173..=0x1d17a | 0xe0000..=0xe0fff)
}

/// Whether it can compose with a character before it.
fn may_join(character: char) -> bool {
    is_nfc_quick(once(character)) == IsNormalized::Maybe
}

impl Form {
    /// Adds the normal form of `text` to `output`, and its changes to `edits`.
    pub fn normalize(self, text: &[u8], output: &mut Vec<u8>, mut edits: Option<&mut Edits>) {
        let table = TABLES[self as usize].get_or_init(|| CharTable::new(move |it| self.entry(it)));
        let entry_at = |at: usize| {
            let (character, len) = utf8::first(&text[at..]);
            (character.map_or(&INVALID, |it| table.get(it)), at + len)
        };
        let (is_traced, origin, mut copied) = (edits.is_some(), output.len(), 0);
        let mut replace = |source: Range<usize>, replacement: &[u8]| {
            output.extend_from_slice(&text[copied..source.start]);
            output.extend_from_slice(replacement);
            copied = source.end;
            if let Some(edits) = &mut edits {
                let end = output.len() - origin;
                edits.changes.push(Change { source, result: end - replacement.len()..end });
            }
        };
        let (mut previous, mut at) = (0, 0);
        while at < text.len() {
            if text[at..].first_chunk::<8>().is_some_and(|run| run.is_ascii()) {
                (previous, at) = (at + 7, at + 8);
                continue;
            }
            let (entry, mut end) = entry_at(at);
            if entry.starts_segment && entry.replacement.is_none() {
                (previous, at) = (at, end);
                continue;
            }
            let first_end = end;
            while end < text.len()
                && let (Entry { starts_segment: false, .. }, next) = entry_at(end)
            {
                end = next;
            }
            if entry.starts_segment && end == first_end {
                replace(at..end, entry.replacement.as_deref().unwrap_or_default());
            } else {
                // A mark belongs to the character before it, unless that is invalid.
                let joins = !entry.starts_segment && str::from_utf8(&text[previous..at]).is_ok();
                let start = if joins { previous } else { at };
                self.normalize_segment(&text[start..end], is_traced, &mut |part, result| {
                    replace(start + part.start..start + part.end, result);
                });
            }
            (previous, at) = (end, end);
        }
        output.extend_from_slice(&text[copied..]);
        // The table leaves ASCII alone, so that runs of it can be skipped.
        if self == Form::CaseFold {
            output[origin..].make_ascii_lowercase();
        }
        if let Some(edits) = edits {
            edits.source_len = text.len();
        }
    }

    fn normalize_segment(
        self,
        segment: &[u8],
        is_traced: bool,
        replace: &mut dyn FnMut(Range<usize>, &[u8]),
    ) {
        let segment = String::from_utf8_lossy(segment);
        // Marks that cannot join the character before them are a change of their own.
        let head = segment.chars().next().filter(|&it| is_traced && self.is_closed(it));
        let middle = head.map_or(0, char::len_utf8);
        for part in [0..middle, middle..segment.len()] {
            let result = self.apply(segment[part.clone()].chars());
            if result != segment[part.clone()] {
                replace(part, result.as_bytes());
            }
        }
    }

    fn entry(self, character: char) -> Entry {
        let result = self.apply(once(character));
        let starts_segment = result.nfd().next().is_some_and(|first| {
            canonical_combining_class(first) == 0 && !(self.composes() && may_join(first))
        });
        let changes = !character.is_ascii() && result.chars().ne([character]);
        Entry { starts_segment, replacement: changes.then(|| result.into_bytes().into()) }
    }

    fn composes(self) -> bool {
        !matches!(self, Form::Nfd | Form::Nfkd)
    }

    /// Whether nothing that follows `character` can change what it becomes.
    fn is_closed(self, character: char) -> bool {
        static JOINERS: LazyLock<Vec<char>> =
            LazyLock::new(|| ('\0'..'\u{20000}').filter(|&it| may_join(it)).collect());
        let Some(last) = self.apply(once(character)).pop() else { return false };
        let is_joined = || JOINERS.iter().any(|&next| compose(last, next).is_some());
        once(last).nfd().last().is_some_and(|it| canonical_combining_class(it) == 0)
            && !(self.composes() && (may_join(last) || is_joined()))
    }

    fn apply(self, text: impl Iterator<Item = char>) -> String {
        match self {
            Form::Nfc => text.nfc().collect(),
            Form::Nfd => text.nfd().collect(),
            Form::Nfkc => text.nfkc().collect(),
            Form::Nfkd => text.nfkd().collect(),
            // Each character is folded by itself, twice since a compatibility form may have case.
            Form::CaseFold => text
                .flat_map(|it| once(it).default_case_fold().nfkd().default_case_fold().nfkd())
                .filter(|&character| !is_ignorable(character))
                .nfc()
                .collect(),
        }
    }
}

/// How a normal form relates to its source.
#[derive(Debug, Default)]
pub struct Edits {
    changes: Vec<Change>,
    source_len: usize,
}

#[derive(Debug)]
struct Change {
    source: Range<usize>,
    result: Range<usize>,
}

impl Edits {
    /// An offset inside what has changed leads to the end of its source.
    pub fn source_offset(&self, offset: i64) -> usize {
        let Ok(offset) = usize::try_from(offset) else { return 0 };
        let reached = self.changes.partition_point(|change| change.result.start <= offset);
        let source = match self.changes[..reached].last() {
            None => offset,
            Some(Change { source, result }) if offset >= result.end => {
                source.end.saturating_add(offset - result.end)
            }
            Some(Change { source, result }) if offset == result.start => source.start,
            Some(Change { source, .. }) => source.end,
        };
        source.min(self.source_len)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn segments_give_what_the_whole_text_gives() {
        let alphabet = Vec::from_iter(
            "aEİßΣﬁ㈱Å\u{301}\u{323}\u{345}\u{334}\u{ad}\u{200d}\u{1100}\u{1161}\u{11a8}가ｶﾞ\u{9c7}\u{9be}\u{f73}"
                .chars(),
        );
        let mut random = fastrand::Rng::with_seed(1);
        for form in [Form::Nfc, Form::Nfd, Form::Nfkc, Form::Nfkd, Form::CaseFold].repeat(400) {
            let text = String::from_iter((0..6).map(|_| alphabet[random.usize(..alphabet.len())]));
            let mut output = Vec::new();
            form.normalize(text.as_bytes(), &mut output, Some(&mut Edits::default()));
            assert_eq!(output, form.apply(text.chars()).as_bytes(), "{form:?} {text:?}");
        }
    }
}
