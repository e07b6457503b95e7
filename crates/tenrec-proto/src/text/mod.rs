//! Messages in text format (`.pbtxt`). They are rewritten in binary, and then decoded like any other.

mod scanner;
pub mod schema;
#[cfg(test)]
mod tests;

use prost::encoding as wire;
use tenrec_core::{Bytes, Result, ensure, err};

use self::scanner::Scanner;
use self::schema::{Field, Kind, Schema};
use crate::dtype_number;

/// The same as for binary messages.
const MAX_NESTING: usize = 100;

/// A message that a whole file may hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TextMessage {
    GraphDef,
    SavedModel,
}

impl TextMessage {
    fn schema(self) -> &'static Schema {
        match self {
            TextMessage::GraphDef => &schema::GRAPH,
            TextMessage::SavedModel => &schema::SAVED_MODEL,
        }
    }

    /// The message whose text begins with `start`, told by its first field.
    pub fn starting(start: &[u8]) -> Option<TextMessage> {
        // A binary graph can begin like a comment, but soon has a tag that is no text.
        if start.iter().take(256).any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace())
        {
            return None;
        }
        let mut scanner = Scanner::new(start);
        let name = scanner.word().ok()?;
        let is_it = |message: &TextMessage| message.schema().find(name).is_some();
        let message = [TextMessage::GraphDef, TextMessage::SavedModel].into_iter().find(is_it);
        message.filter(|_| matches!(scanner.peek(), Some(b':' | b'{' | b'<')))
    }

    /// The binary form of the fields of `text` that Tenrec uses. An error names the line.
    pub fn to_binary(self, text: &[u8]) -> Result<Bytes> {
        self.schema().to_binary(text)
    }
}

impl Schema {
    /// The binary form of the fields of `text` that this lists. An error names the line.
    pub fn to_binary(&self, text: &[u8]) -> Result<Bytes> {
        let mut scanner = Scanner::new(text);
        let binary = fields(&mut scanner, self, None, 0);
        binary
            .map(Bytes::from)
            .map_err(|error| error.within(format_args!("line {}", scanner.line())))
    }
}

/// The fields up to and including `end`, or to the end of the text.
fn fields(text: &mut Scanner, schema: &Schema, end: Option<u8>, depth: usize) -> Result<Vec<u8>> {
    ensure!(depth <= MAX_NESTING, "messages are nested more than {MAX_NESTING} deep");
    let (mut binary, mut seen) = (Vec::new(), 0u128);
    while !end.map_or(text.peek().is_none(), |end| text.take(end)) {
        let field = field_named(text, schema)?;
        let bit = 1 << field.number;
        ensure!(field.is_repeated || seen & bit == 0, "'{}' is given twice", field.name);
        seen |= bit;
        text.take(b':');
        if field.is_repeated && text.take(b'[') {
            while !text.take(b']') {
                value(text, field, depth, &mut binary)?;
                ensure!(text.take(b',') || text.peek() == Some(b']'), "expected ',' or ']'");
            }
        } else {
            value(text, field, depth, &mut binary)?;
        }
        _ = text.take(b',') || text.take(b';');
    }
    Ok(binary)
}

fn field_named(text: &mut Scanner, schema: &Schema) -> Result<&'static Field> {
    // An `Any` that is spelled out has its type in brackets.
    let is_type = text.take(b'[');
    let name = text.word()?;
    ensure!(!is_type || text.take(b']'), "expected ']'");
    let name = if is_type { name.rsplit('/').next().unwrap_or(name) } else { name };
    let field = schema.find(name).or(schema.is_open.then_some(&schema::IGNORED));
    field.ok_or_else(|| err!("{} has no field '{name:.40}'", schema.name))
}

fn value(text: &mut Scanner, field: &Field, depth: usize, binary: &mut Vec<u8>) -> Result<()> {
    let tag = field.number;
    match field.kind {
        Kind::Ignored => skip_value(text, depth)?,
        Kind::Message(schema) => wire::bytes::encode(tag, &message(text, schema, depth)?, binary),
        Kind::Text => wire::bytes::encode(tag, &text.string()?, binary),
        Kind::Float => wire::float::encode(tag, &(text.float()? as f32), binary),
        Kind::Double => wire::double::encode(tag, &text.float()?, binary),
        Kind::Bool => wire::bool::encode(tag, &text.boolean()?, binary),
        // All these are varints, in two's complement.
        Kind::Integer(low, high) => {
            wire::uint64::encode(tag, &(text.integer(low..=high)? as u64), binary)
        }
        Kind::DataType => wire::int32::encode(tag, &data_type(text)?, binary),
    }
    Ok(())
}

fn data_type(text: &mut Scanner) -> Result<i32> {
    match text.peek() {
        Some(b'D') => Ok(dtype_number(text.word()?)),
        _ => Ok(text.integer(0..=i32::MAX.into())? as i32),
    }
}

fn message(text: &mut Scanner, schema: &Schema, depth: usize) -> Result<Vec<u8>> {
    let brackets = [*b"{}", *b"<>"].into_iter().find(|&[start, _]| text.take(start));
    let [_, end] =
        brackets.ok_or_else(|| err!("expected '{{' and the fields of {}", schema.name))?;
    fields(text, schema, Some(end), depth + 1)
}

fn skip_value(text: &mut Scanner, depth: usize) -> Result<()> {
    match text.peek() {
        Some(b'{' | b'<') => message(text, &schema::ANYTHING, depth).map(drop),
        Some(b'"' | b'\'') => text.string().map(drop),
        _ => text.word().map(drop),
    }
}
