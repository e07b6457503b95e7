//! Tensors and examples in JSON, as TensorFlow Serving spells them.
//!
//! That dialect has `NaN` and `Infinity`, which `serde_json` refuses. A [`Json`] is only a checked
//! piece of the text, so numbers go straight into their tensor, rounded once, and no tree is built.

mod example;
mod syntax;
mod tensor;
#[cfg(test)]
mod tests;

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use tenrec_core::{Bytes, Result, ensure, err};

use self::syntax::Cursor;
pub use self::tensor::{TensorReader, check_empty_rows};

/// The text of one well-formed value.
#[derive(Clone, Copy, Debug)]
pub struct Json<'a>(&'a str);

impl<'a> Json<'a> {
    pub fn parse(text: &'a str) -> Result<Json<'a>> {
        let text = text.trim_start_matches('\u{feff}');
        syntax::check(text).map_err(|error| error.within("not valid JSON"))?;
        Ok(Json(text.trim_ascii()))
    }

    pub fn as_str(self) -> &'a str {
        self.0
    }

    pub fn is_array(self) -> bool {
        self.0.starts_with('[')
    }

    /// Whether this is an object other than `{"b64": ".."}`.
    pub fn is_record(self) -> bool {
        self.0.starts_with('{') && self.base64().is_none()
    }

    /// Whether this is an array that is not empty.
    pub fn has_items(self) -> bool {
        self.is_array() && self.inside().peek() != b']'
    }

    /// Whether this is an array that starts with a [record](Self::is_record).
    pub fn has_records(self) -> bool {
        let mut inside = self.inside();
        self.is_array() && inside.peek() == b'{' && inside.next().is_some_and(Json::is_record)
    }

    fn inside(self) -> Cursor<'a> {
        Cursor::new(self.0.get(1..).unwrap_or_default())
    }

    pub fn items(self) -> Result<impl Iterator<Item = Json<'a>>> {
        ensure!(self.is_array(), "expected an array, got {self}");
        Ok(self.inside())
    }

    /// The members of an object, in the order given.
    pub fn fields(self) -> Result<impl Iterator<Item = Result<(String, Json<'a>)>>> {
        ensure!(self.0.starts_with('{'), "expected an object, got {self}");
        let mut inside = self.inside();
        let pairs = std::iter::from_fn(move || inside.next().zip(inside.next()));
        Ok(pairs.map(|(name, value)| Ok((name.string()?, value))))
    }

    pub fn string(self) -> Result<String> {
        ensure!(self.0.starts_with('"'), "{self} is no string");
        serde_json::from_str(self.0).map_err(|error| err!("{self} is no valid string: {error}"))
    }

    fn base64(self) -> Option<Json<'a>> {
        let mut inside = self.0.starts_with('{').then(|| self.inside())?;
        inside.next().filter(|name| name.0 == "\"b64\"")?;
        inside.next().filter(|text| text.0.starts_with('"') && inside.peek() == b'}')
    }

    /// A string, or the content of `{"b64": ".."}`.
    pub fn bytes(self) -> Result<Bytes> {
        let Some(encoded) = self.base64() else { return Ok(self.string()?.into()) };
        let mut text = encoded.string()?.into_bytes();
        // Encoders differ in padding, and some break their lines.
        text.retain(|byte| !byte.is_ascii_whitespace());
        let end = text.iter().rposition(|&byte| byte != b'=').map_or(0, |last| last + 1);
        let decoded = STANDARD_NO_PAD.decode(&text[..end]);
        Ok(decoded.map_err(|error| err!("{encoded} is not base64: {error}"))?.into())
    }
}

/// The start of the text, for messages.
impl fmt::Display for Json<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = &self.0[..self.0.floor_char_boundary(60)];
        write!(f, "{shown}{}", if shown.len() < self.0.len() { ".." } else { "" })
    }
}
