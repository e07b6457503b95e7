//! JSON's grammar, with `NaN` and `Infinity`.
//!
//! Loops over bytes use indices and patterns. This crate is optimised for size, so an iterator
//! would cost a call for each byte, and a picture in a request has millions.

use tenrec_core::{Result, bail, ensure};

use super::Json;

const MAX_NESTING: usize = 128;

/// Whether `text` is one value. Escapes are checked only when their string is read.
pub(super) fn check(text: &str) -> Result<()> {
    let mut cursor = Cursor::new(text);
    let outcome = cursor.check_value(0).and_then(|()| {
        cursor.skip_bytes(|byte| byte.is_ascii_whitespace());
        ensure!(cursor.at == text.len(), "more text follows the value");
        Ok(())
    });
    outcome.map_err(|error| error.within(format_args!("at offset {}", cursor.at)))
}

fn is_word(word: &[u8]) -> bool {
    fn after_digits(text: &[u8]) -> Option<&[u8]> {
        let mut rest = text;
        while let [b'0'..=b'9', more @ ..] = rest {
            rest = more;
        }
        (rest.len() < text.len()).then_some(rest)
    }
    let ([b'-', unsigned @ ..] | unsigned) = word;
    let mut rest =
        if let [b'0', rest @ ..] = unsigned { Some(rest) } else { after_digits(unsigned) };
    if let Some([b'.', fraction @ ..]) = rest {
        rest = after_digits(fraction);
    }
    if let Some([b'e' | b'E', b'+' | b'-', exponent @ ..] | [b'e' | b'E', exponent @ ..]) = rest {
        rest = after_digits(exponent);
    }
    matches!(rest, Some([]))
        || matches!(unsigned, b"NaN" | b"Inf" | b"Infinity")
        || matches!(word, b"true" | b"false" | b"null")
}

/// A place in a text. As an iterator, it gives the values up to the next closing bracket.
pub(super) struct Cursor<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Cursor<'a> {
        Cursor { text, at: 0 }
    }

    /// Gives the byte at which it stops, or 0 at the end.
    fn skip_bytes(&mut self, is_skipped: impl Fn(u8) -> bool) -> u8 {
        let (bytes, mut at) = (self.text.as_bytes(), self.at);
        while at < bytes.len() && is_skipped(bytes[at]) {
            at += 1;
        }
        self.at = at;
        if at < bytes.len() { bytes[at] } else { 0 }
    }

    /// The start of the next value or closing bracket.
    pub fn peek(&mut self) -> u8 {
        self.skip_bytes(|byte| byte.is_ascii_whitespace() || matches!(byte, b',' | b':'))
    }

    /// Moves past `wanted`, if that is next.
    pub fn eat(&mut self, wanted: u8) -> bool {
        let is_next = self.skip_bytes(|byte| byte.is_ascii_whitespace()) == wanted;
        self.at += usize::from(is_next);
        is_next
    }

    fn word(&mut self) -> &'a [u8] {
        let start = self.at;
        self.skip_bytes(
            |byte| matches!(byte, b'0'..=b'9' | b'.' | b'-' | b'+' | b'a'..=b'z' | b'A'..=b'Z'),
        );
        &self.text.as_bytes()[start..self.at]
    }

    /// Moves from inside a string to behind it, unless it never ends.
    fn leave_string(&mut self) -> bool {
        while self.skip_bytes(|byte| !matches!(byte, b'"' | b'\\')) == b'\\' {
            self.at = self.text.len().min(self.at + 2);
        }
        self.eat(b'"')
    }

    fn check_value(&mut self, depth: usize) -> Result<()> {
        let end = match self.skip_bytes(|byte| byte.is_ascii_whitespace()) {
            b'[' => b']',
            b'{' => b'}',
            b'"' => {
                self.at += 1;
                ensure!(self.leave_string(), "a string does not end");
                return Ok(());
            }
            _ if self.at == self.text.len() => bail!("the text ends where a value is expected"),
            _ => {
                ensure!(is_word(self.word()), "expected a value");
                return Ok(());
            }
        };
        self.at += 1;
        ensure!(depth < MAX_NESTING, "values are nested more than {MAX_NESTING} deep");
        let mut is_closed = self.eat(end);
        while !is_closed {
            if end == b'}' {
                let is_name = self.eat(b'"') && self.leave_string() && self.eat(b':');
                ensure!(is_name, "expected a name in quotes, and ':'");
            }
            self.check_value(depth + 1)?;
            is_closed = self.eat(end);
            ensure!(is_closed || self.eat(b','), "expected ',' or '{}'", char::from(end));
        }
        Ok(())
    }
}

impl<'a> Iterator for Cursor<'a> {
    type Item = Json<'a>;

    fn next(&mut self) -> Option<Json<'a>> {
        let (mut next, start, mut depth) = (self.peek(), self.at, 0);
        match next {
            0 | b']' | b'}' => return None,
            b'[' | b'{' | b'"' => loop {
                self.at += 1;
                match next {
                    b'[' | b'{' => depth += 1,
                    b'"' => _ = self.leave_string(),
                    _ => depth -= 1,
                }
                if depth == 0 {
                    break;
                }
                next = self.skip_bytes(|byte| !matches!(byte, b'[' | b']' | b'{' | b'}' | b'"'));
            },
            _ => _ = self.word(),
        }
        Some(Json(&self.text[start..self.at]))
    }
}
