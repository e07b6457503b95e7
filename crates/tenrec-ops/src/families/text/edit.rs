//! Measuring, cutting and changing the case of each string.

use super::{map_strings, trim};
use crate::families::math::broadcast;
use crate::prelude::*;

const STRING_TO_STRING: &str = "input: string -> output: string";

const fn change_case(name: &'static str) -> Op {
    Op::new(name, STRING_TO_STRING, "encoding: string = ''").infer(|cx| {
        let encoding = cx.attrs.str("encoding")?;
        ensure!(matches!(encoding, "" | "utf-8"), "encoding '{encoding}' must be '' or 'utf-8'");
        infer::like_input(cx)
    })
}

pub(super) const OPS: &[Op] = &[
    change_case("StringLower").host(|cx| recase(cx, <[u8]>::to_ascii_lowercase, str::to_lowercase)),
    change_case("StringUpper").host(|cx| recase(cx, <[u8]>::to_ascii_uppercase, str::to_uppercase)),
    Op::new("StringStrip", STRING_TO_STRING, "")
        .infer(infer::like_input)
        .host(|cx| map_strings(cx, |text| Ok(text.slice_ref(trim(text))))),
    Op::new(
        "StringLength",
        "input: string -> output: int32",
        "unit: {'BYTE', 'UTF8_CHAR'} = 'BYTE'",
    )
    .infer(infer::like_input)
    .host(|cx| {
        let (input, unit) = (cx.input(0), Unit::of(cx.attrs)?);
        let lengths: Vec<_> = input.strings()?.iter().map(|s| unit.count(s) as i32).collect();
        Ok(smallvec![Value::from_slice(input.shape(), &lengths)?])
    }),
    Op::new(
        "Substr",
        "input: string, pos: T, len: T -> output: string",
        "T: {int32, int64}; unit: {'BYTE', 'UTF8_CHAR'} = 'BYTE'",
    )
    .infer(|cx| infer::one(cx.shape(0).broadcast(&cx.shape(1).merge(cx.shape(2))?)?))
    .host(substrings),
];

fn recase(
    cx: &HostCall<'_>,
    ascii: fn(&[u8]) -> Vec<u8>,
    unicode: fn(&str) -> String,
) -> Result<Values> {
    let is_unicode = !cx.attrs.bytes("encoding")?.is_empty();
    map_strings(cx, |text| {
        Ok(if is_unicode {
            unicode(&String::from_utf8_lossy(text)).into()
        } else {
            ascii(text).into()
        })
    })
}

/// Whether `byte` begins a character of UTF-8 text.
fn starts_character(byte: u8) -> bool {
    byte & 0xc0 != 0x80
}

#[derive(Clone, Copy)]
enum Unit {
    Byte,
    Character,
}

impl Unit {
    fn of(attrs: &Attrs) -> Result<Unit> {
        Ok(if attrs.str("unit")? == "BYTE" { Unit::Byte } else { Unit::Character })
    }

    fn count(self, text: &[u8]) -> usize {
        match self {
            Unit::Byte => text.len(),
            Unit::Character => text.iter().filter(|&&byte| starts_character(byte)).count(),
        }
    }

    /// The bytes that the first `units` take, or all of them if there are fewer.
    fn bytes(self, text: &[u8], units: usize) -> usize {
        match self {
            Unit::Byte => units.min(text.len()),
            Unit::Character => {
                let mut starts =
                    (0..text.len()).filter(|&at| at == 0 || starts_character(text[at]));
                starts.nth(units).unwrap_or(text.len())
            }
        }
    }

    /// A negative `position` counts from the end, and a negative `len` takes all the other bytes,
    /// but no characters.
    fn substring(self, text: &Bytes, position: i64, len: i64) -> Result<Bytes> {
        let count = self.count(text) as i64;
        ensure!(
            (-count..=count).contains(&position),
            "position {position} is not in [-{count}, {count}]"
        );
        let start = if position < 0 { position + count } else { position };
        let start = self.bytes(text, start as usize);
        let len = if matches!(self, Unit::Character) { len.max(0) } else { len };
        Ok(text.slice(
            start..start + self.bytes(&text[start..], usize::try_from(len).unwrap_or(usize::MAX)),
        ))
    }
}

fn substrings(cx: &mut HostCall<'_>) -> Result<Values> {
    let ([input, positions, lens], shape) = (cx.args(), cx.output_shape(0)?);
    let sources = broadcast::positions([input, positions], &shape);
    let (texts, positions, lens) = (input.strings()?, positions.to_i64s()?, lens.to_i64s()?);
    let (unit, mut parts) = (Unit::of(cx.attrs)?, try_with_capacity(shape.count())?);
    for [text, at] in (0..shape.count()).map(sources) {
        parts.push(unit.substring(&texts[text], positions[at], lens[at])?);
    }
    Ok(smallvec![Value::from_strings(shape, parts)?])
}
