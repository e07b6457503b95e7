//! Characters of text that may not be valid UTF-8.

use std::ops::Range;

/// The character at the start of `text`, which is not empty, and its length. As in ICU, bytes that
/// begin a character but do not finish it count as one, which is `None`.
#[inline]
pub(crate) fn first(text: &[u8]) -> (Option<char>, usize) {
    let bits = |byte: u8| u32::from(byte & 0x3f);
    match *text {
        [ascii @ ..0x80, ..] => (Some(ascii.into()), 1),
        [a @ 0xc2..=0xdf, b @ 0x80..=0xbf, ..] => (char::from_u32(bits(a) << 6 | bits(b)), 2),
        [a @ (0xe1..=0xec | 0xee..=0xef), b @ 0x80..=0xbf, c @ 0x80..=0xbf, ..]
        | [a @ 0xe0, b @ 0xa0..=0xbf, c @ 0x80..=0xbf, ..] => {
            (char::from_u32(bits(a & 0xf) << 12 | bits(b) << 6 | bits(c)), 3)
        }
        _ => first_of_rare(text),
    }
}

fn first_of_rare(text: &[u8]) -> (Option<char>, usize) {
    let Some(chunk) = text[..text.len().min(4)].utf8_chunks().next() else { return (None, 1) };
    let character = chunk.valid().chars().next();
    (character, character.map_or(chunk.invalid().len(), char::len_utf8))
}

/// Each character, and where it is.
#[inline]
pub(crate) fn characters(text: &[u8]) -> impl Iterator<Item = (Option<char>, Range<usize>)> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end;
        let (character, len) = (start < text.len()).then(|| first(&text[start..]))?;
        end += len;
        Some((character, start..end))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn characters_are_those_of_the_standard_library() {
        const BYTES: &[u8] = b"a\x80\x8f\x90\x9f\xa0\xbf\xc0\xc2\xdf\xe0\xe1\xed\xef\xf0\xf4\xf5";
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let text = Vec::from_iter((0..8).map(|_| BYTES[random.usize(..BYTES.len())]));
            let read = characters(&text).map(|(character, _)| character.unwrap_or('\u{fffd}'));
            assert_eq!(String::from_iter(read), String::from_utf8_lossy(&text));
        }
    }
}
