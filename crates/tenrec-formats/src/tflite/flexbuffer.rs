//! FlexBuffers, the schemaless format in which custom ops keep their options.
//!
//! The crate of that name panics on damaged input, and would bring in three procedural macros.

use tenrec_core::{Error, Result, bail, ensure, err};

const INT: u8 = 1;
const UINT: u8 = 2;
const FLOAT: u8 = 3;
const KEY: u8 = 4;
const STRING: u8 = 5;
const MAP: u8 = 9;
const VECTOR: u8 = 10;
const BLOB: u8 = 25;
const BOOL: u8 = 26;
const BOOL_VECTOR: u8 = 36;

#[derive(Clone, Copy)]
pub(super) struct Flex<'a> {
    bytes: &'a [u8],
    /// Where the value lies, or else the offset to it, and the width of that.
    slot: usize,
    slot_width: usize,
    kind: u8,
    /// The width of the length and the items behind an offset.
    width: usize,
}

fn damaged() -> Error {
    err!("its options are no valid FlexBuffer")
}

fn before(position: usize, distance: usize) -> Result<usize> {
    position.checked_sub(distance).ok_or_else(damaged)
}

impl<'a> Flex<'a> {
    pub fn root(bytes: &'a [u8]) -> Result<Flex<'a>> {
        let &[.., packed, width @ (1 | 2 | 4 | 8)] = bytes else { return Err(damaged()) };
        let slot_width = usize::from(width);
        Ok(Flex::packed(bytes, before(bytes.len() - 2, slot_width)?, slot_width, packed))
    }

    fn packed(bytes: &'a [u8], slot: usize, slot_width: usize, packed: u8) -> Flex<'a> {
        Flex { bytes, slot, slot_width, kind: packed >> 2, width: 1 << (packed & 3) }
    }

    fn range(&self, start: usize, len: usize) -> Result<&'a [u8]> {
        self.bytes.get(start..start.saturating_add(len)).ok_or_else(damaged)
    }

    fn word(&self, position: usize, width: usize) -> Result<u64> {
        let bytes = self.range(position, width)?.iter().rev();
        Ok(bytes.fold(0, |word, &byte| word << 8 | u64::from(byte)))
    }

    fn target(&self) -> Result<usize> {
        before(self.slot, self.word(self.slot, self.slot_width)? as usize)
    }

    /// The word that lies `count` words before the items.
    fn header(&self, count: usize) -> Result<usize> {
        Ok(self.word(before(self.target()?, count * self.width)?, self.width)? as usize)
    }

    pub fn number(&self) -> Result<f64> {
        let (word, unused) = (self.word(self.slot, self.slot_width)?, 64 - 8 * self.slot_width);
        Ok(match (self.kind, self.slot_width) {
            (INT, _) => ((word << unused) as i64 >> unused) as f64,
            (UINT | BOOL, _) => word as f64,
            (FLOAT, 4) => f32::from_bits(word as u32).into(),
            (FLOAT, 8) => f64::from_bits(word),
            _ => bail!("one of its options is not the number that it should be"),
        })
    }

    pub fn bytes(&self) -> Result<&'a [u8]> {
        ensure!(
            matches!(self.kind, STRING | BLOB),
            "one of its options is not the text it should be"
        );
        self.range(self.target()?, self.header(1)?)
    }

    /// Those of a vector, or the values of a map.
    pub fn items(&self) -> Result<Vec<Flex<'a>>> {
        let (len, kind) = match self.kind {
            MAP | VECTOR => (self.header(1)?, None),
            typed @ 11..=15 => (self.header(1)?, Some(typed - 10)),
            fixed @ 16..=24 => (usize::from(fixed - 16) / 3 + 2, Some((fixed - 16) % 3 + INT)),
            BOOL_VECTOR => (self.header(1)?, Some(BOOL)),
            _ => bail!("one of its options is not the list that it should be"),
        };
        let start = self.target()?;
        let kinds = start + self.range(start, len.saturating_mul(self.width))?.len();
        let item = |index: usize| {
            let packed = kind.map_or_else(|| self.word(kinds + index, 1), |k| Ok((k << 2).into()));
            Ok(Flex::packed(self.bytes, start + index * self.width, self.width, packed? as u8))
        };
        (0..len).map(item).collect()
    }

    /// The value under `key` in a map.
    pub fn get(&self, key: &str) -> Result<Option<Flex<'a>>> {
        ensure!(self.kind == MAP, "its options are not a map");
        let (slot, width) = (before(self.target()?, 3 * self.width)?, self.header(2)?);
        ensure!(matches!(width, 1 | 2 | 4 | 8), "{}", damaged());
        let keys = Flex { slot, slot_width: self.width, kind: KEY + 10, width, ..*self };
        let wanted = [key.as_bytes(), b"\0"].concat();
        for (key, value) in keys.items()?.into_iter().zip(self.items()?) {
            if self.bytes[key.target()?..].starts_with(&wanted) {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    pub fn require(&self, key: &str) -> Result<Flex<'a>> {
        self.get(key)?.ok_or_else(|| err!("option '{key}' is missing"))
    }

    pub fn number_or(&self, key: &str, default: f64) -> Result<f64> {
        self.get(key)?.map_or(Ok(default), |value| value.number())
    }
}
