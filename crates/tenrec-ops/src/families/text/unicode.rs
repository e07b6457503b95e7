//! Converting between encoded text and code points.

use super::{map_strings, ragged_rows};
use crate::prelude::*;

const fn decoder(name: &'static str, arguments: &'static str) -> Op {
    let attrs = "input_encoding: string; errors: {'strict', 'replace', 'ignore'} = 'replace'; \
                 replacement_char: int = 65533; replace_control_characters: bool = false; \
                 Tsplits: {int32, int64} = int64";
    Op::new(name, arguments, attrs).host(decode).infer(|cx| {
        let rows = cx.shape(0).count().map(|count| count.saturating_add(1));
        Ok(smallvec![[rows].into(), [None].into(), [None].into()])
    })
}

pub(super) const OPS: &[Op] = &[
    decoder("UnicodeDecode", "input: string -> row_splits: Tsplits, char_values: int32"),
    decoder(
        "UnicodeDecodeWithOffsets",
        "input: string -> row_splits: Tsplits, char_values: int32, char_to_byte_starts: int64",
    ),
    Op::new(
        "UnicodeEncode",
        "input_values: int32, input_splits: Tsplits -> output: string",
        "errors: {'ignore', 'replace', 'strict'} = 'replace'; \
         output_encoding: {'UTF-8', 'UTF-16-BE', 'UTF-32-BE'}; replacement_char: int = 65533; \
         Tsplits: {int32, int64} = int64",
    )
    .infer(|cx| {
        cx.check_rank(0, 1..=1)?;
        let [splits] = cx.dims(1)?;
        infer::one([splits.map(|count| count.saturating_sub(1))])
    })
    .host(encode),
    Op::new(
        "UnicodeTranscode",
        "input: string -> output: string",
        "input_encoding: string; output_encoding: {'UTF-8', 'UTF-16-BE', 'UTF-32-BE'}; \
         errors: {'strict', 'replace', 'ignore'} = 'replace'; replacement_char: int = 65533; \
         replace_control_characters: bool = false",
    )
    .infer(infer::like_input)
    .host(|cx| {
        let (from, to) =
            (Encoding::of(cx.attrs, "input_encoding")?, Encoding::of(cx.attrs, "output_encoding")?);
        let repair = Repair::of(cx.attrs)?;
        map_strings(
            cx,
            |text| Ok(to.encode(repair.decode(from, text)?.into_iter().map(|(_, c)| c))),
        )
    }),
];

#[derive(Clone, Copy)]
enum Encoding {
    Utf8,
    /// Characters up to this one, in a byte each.
    SingleByte(u8),
    /// UTF-16 or UTF-32. If it `reads_mark`, a byte order mark can overrule `is_big_endian`.
    Wide {
        width: usize,
        is_big_endian: bool,
        reads_mark: bool,
    },
}

impl Encoding {
    fn of(attrs: &Attrs, attr: &str) -> Result<Encoding> {
        let name = attrs.str(attr)?;
        let wide =
            |width, is_big_endian, reads_mark| Encoding::Wide { width, is_big_endian, reads_mark };
        Ok(match &*name.to_ascii_lowercase().replace(['-', '_', ' '], "") {
            "utf8" => Encoding::Utf8,
            "ascii" | "usascii" => Encoding::SingleByte(0x7f),
            "latin1" | "iso88591" => Encoding::SingleByte(0xff),
            "utf16" => wide(2, true, true),
            "utf16le" => wide(2, false, false),
            "utf16be" => wide(2, true, false),
            "utf32" => wide(4, true, true),
            "utf32le" => wide(4, false, false),
            "utf32be" => wide(4, true, false),
            _ => {
                bail!("the encoding '{name}' is not UTF-8, UTF-16, UTF-32, ISO-8859-1 or US-ASCII")
            }
        })
    }

    /// Each character, or `None` for a malformed one, with the number of bytes that it takes.
    fn decode(self, text: &[u8]) -> Vec<(usize, Option<char>)> {
        match self {
            Encoding::Utf8 => (text.utf8_chunks())
                .flat_map(|chunk| {
                    let malformed = Some((chunk.invalid().len(), None)).filter(|(len, _)| *len > 0);
                    chunk.valid().chars().map(|c| (c.len_utf8(), Some(c))).chain(malformed)
                })
                .collect(),
            Encoding::SingleByte(last) => {
                text.iter().map(|&byte| (1, (byte <= last).then_some(byte.into()))).collect()
            }
            Encoding::Wide { width, is_big_endian, reads_mark } => {
                decode_wide(text, width, is_big_endian, reads_mark)
            }
        }
    }

    /// Signatures allow only UTF-8 and the big-endian encodings here.
    fn encode(self, characters: impl Iterator<Item = char>) -> Bytes {
        let text: String = characters.collect();
        match self {
            Encoding::Wide { width: 2, .. } => {
                text.encode_utf16().flat_map(u16::to_be_bytes).collect()
            }
            Encoding::Wide { .. } => {
                text.chars().flat_map(|c| u32::from(c).to_be_bytes()).collect()
            }
            _ => text.into(),
        }
    }
}

fn decode_wide(
    text: &[u8],
    width: usize,
    is_big_endian: bool,
    reads_mark: bool,
) -> Vec<(usize, Option<char>)> {
    let unit = |bytes: &[u8], is_big_endian: bool| {
        let shift_in = |unit: u32, byte: &u8| unit << 8 | u32::from(*byte);
        if is_big_endian { bytes.iter().fold(0, shift_in) } else { bytes.iter().rfold(0, shift_in) }
    };
    let first = text.get(..width).filter(|_| reads_mark);
    let marked =
        [true, false].into_iter().find(|&order| first.is_some_and(|b| unit(b, order) == 0xfeff));
    let skipped = marked.map_or(0, |_| width);
    let units = text[skipped..].chunks_exact(width);
    let left_over = units.remainder().len();
    let units = units.map(|bytes| unit(bytes, marked.unwrap_or(is_big_endian)));
    let mut characters: Vec<_> = match width {
        2 => char::decode_utf16(units.map(|unit| unit as u16))
            .map(|c| c.map_or((2, None), |c| (2 * c.len_utf16(), Some(c))))
            .collect(),
        _ => units.map(|unit| (4, char::from_u32(unit))).collect(),
    };
    characters.extend((left_over > 0).then_some((left_over, None)));
    // The mark counts as part of the first character.
    characters.iter_mut().take(1).for_each(|(len, _)| *len += skipped);
    characters
}

/// What becomes of malformed characters.
struct Repair {
    is_strict: bool,
    /// Without it they are dropped.
    replacement: Option<char>,
    replaces_controls: bool,
}

impl Repair {
    fn of(attrs: &Attrs) -> Result<Repair> {
        let (errors, number) = (attrs.str("errors")?, attrs.int("replacement_char")?);
        let replacement = u32::try_from(number).ok().and_then(char::from_u32);
        ensure!(replacement.is_some(), "the replacement, {number}, is not a character");
        Ok(Repair {
            is_strict: errors == "strict",
            replacement: replacement.filter(|_| errors != "ignore"),
            replaces_controls: attrs.get("replace_control_characters") == Some(&true.into()),
        })
    }

    fn apply(&self, character: Option<char>) -> Result<Option<char>> {
        ensure!(character.is_some() || !self.is_strict, "the text is not valid Unicode");
        Ok(character.filter(|&c| !self.replaces_controls || c >= ' ').or(self.replacement))
    }

    /// The characters, each after its position in `text`.
    fn decode(&self, encoding: Encoding, text: &[u8]) -> Result<Vec<(i64, char)>> {
        let (mut characters, mut position) = (Vec::new(), 0);
        for (len, character) in encoding.decode(text) {
            characters.extend(self.apply(character)?.map(|character| (position, character)));
            position += len as i64;
        }
        Ok(characters)
    }
}

fn decode(cx: &mut HostCall<'_>) -> Result<Values> {
    let (encoding, repair) = (Encoding::of(cx.attrs, "input_encoding")?, Repair::of(cx.attrs)?);
    let (mut splits, mut codes, mut starts) = (vec![0], Vec::new(), Vec::new());
    let has_starts = cx.call.outputs.len() > 2;
    let is_plain = matches!(encoding, Encoding::Utf8) && !repair.replaces_controls && !has_starts;
    for text in cx.input(0).strings()? {
        match str::from_utf8(text) {
            Ok(_) if is_plain && text.is_ascii() => {
                codes.extend(text.iter().map(|&byte| i32::from(byte)))
            }
            Ok(text) if is_plain => codes.extend(text.chars().map(|c| c as i32)),
            _ => {
                for (start, character) in repair.decode(encoding, text)? {
                    codes.push(character as i32);
                    starts.push(start);
                }
            }
        }
        splits.push(codes.len());
    }
    let mut outputs: Values =
        smallvec![sizes::to_vector(cx.output_dtype(0), &splits)?, Value::vector(&codes)?];
    outputs.extend(has_starts.then(|| Value::vector(&starts)).transpose()?);
    Ok(outputs)
}

fn encode(cx: &mut HostCall<'_>) -> Result<Values> {
    let (encoding, repair) = (Encoding::of(cx.attrs, "output_encoding")?, Repair::of(cx.attrs)?);
    let (codes, mut texts) = (cx.input(0).as_slice::<i32>()?, Vec::new());
    for row in ragged_rows(cx.input(1), codes.len())? {
        let characters = codes[row].iter().map(|&code| repair.apply(char::from_u32(code as u32)));
        texts.push(encoding.encode(characters.collect::<Result<Vec<_>>>()?.into_iter().flatten()));
    }
    Ok(smallvec![Value::from_strings([texts.len()], texts)?])
}
