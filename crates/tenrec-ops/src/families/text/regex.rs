//! Matching and replacing with regular expressions.

use super::pattern::{Extent, compile};
use super::writer::write_each;
use super::{elementwise, pass_over};
use crate::prelude::*;

pub(super) const OPS: &[Op] = &[
    Op::new("RegexFullMatch", "input: string, pattern: string -> output: bool", "")
        .infer(elementwise)
        .host(|cx| full_match(cx, cx.input(1).to_bytes()?)),
    Op::new("StaticRegexFullMatch", "input: string -> output: bool", "pattern: string")
        .infer(elementwise)
        .host(|cx| full_match(cx, cx.attrs.bytes("pattern")?)),
    Op::new(
        "RegexReplace",
        "input: string, pattern: string, rewrite: string -> output: string",
        "replace_global: bool = true",
    )
    .infer(elementwise)
    .host(|cx| replace(cx, cx.input(1).to_bytes()?, cx.input(2).to_bytes()?)),
    Op::new(
        "StaticRegexReplace",
        "input: string -> output: string",
        "pattern: string; rewrite: string; replace_global: bool = true",
    )
    .infer(elementwise)
    .host(|cx| replace(cx, cx.attrs.bytes("pattern")?, cx.attrs.bytes("rewrite")?)),
];

fn full_match(cx: &HostCall<'_>, pattern: &Bytes) -> Result<Values> {
    let (input, regex) = (cx.input(0), compile(pattern, Extent::WholeText)?);
    let matches: Vec<bool> = input.strings()?.iter().map(|text| regex.is_match(text)).collect();
    Ok(smallvec![Value::from_bools(input.shape(), &matches)?])
}

enum Piece {
    Byte(u8),
    Group(usize),
}

fn parse_rewrite(rewrite: &[u8]) -> Result<Vec<Piece>> {
    let (mut bytes, mut pieces) = (rewrite.iter(), Vec::new());
    while let Some(&byte) = bytes.next() {
        pieces.push(match if byte == b'\\' { bytes.next() } else { Some(&b'\\') } {
            Some(b'\\') => Piece::Byte(byte),
            Some(digit @ b'0'..=b'9') => Piece::Group((digit - b'0').into()),
            _ => bail!("in a rewrite, a digit or a backslash must follow each backslash"),
        });
    }
    Ok(pieces)
}

fn replace(cx: &HostCall<'_>, pattern: &Bytes, rewrite: &[u8]) -> Result<Values> {
    let (regex, pieces) = (compile(pattern, Extent::Anywhere)?, parse_rewrite(rewrite)?);
    // RE2 replaces nothing if the rewrite names a group that the pattern lacks.
    if pieces.iter().any(|piece| matches!(piece, Piece::Group(n) if *n >= regex.captures_len())) {
        return Ok(smallvec![cx.input(0).clone()]);
    }
    let (is_global, texts) = (cx.attrs.bool("replace_global")?, cx.input(0).strings()?);
    // Finding the groups takes a slower engine than finding the match.
    let needs_groups = pieces.iter().any(|piece| matches!(piece, Piece::Group(1..)));
    write_each(cx, pass_over(texts, [50, 5]) / texts.len().max(1), &|index, output| {
        let (text, mut last_end, mut from) = (&texts[index], None, 0);
        // Each thread has its own copy, and so its own scratch memory.
        let regex = compile(pattern, Extent::Anywhere)?;
        let mut groups = needs_groups.then(|| regex.capture_locations());
        while from <= text.len()
            && let Some(found) = match &mut groups {
                Some(groups) => regex.captures_read_at(groups, text, from),
                None => regex.find_at(text, from),
            }
        {
            // An empty match right after another match does not count: go on one character later.
            if found.is_empty() && last_end == Some(found.end()) {
                let next = text[from..text.len().min(from + 4)].utf8_chunks().next();
                from +=
                    next.and_then(|chunk| chunk.valid().chars().next()).map_or(1, char::len_utf8);
                continue;
            }
            output.write(&text[last_end.unwrap_or(0)..found.start()])?;
            for piece in &pieces {
                match piece {
                    Piece::Byte(byte) => output.write(&[*byte])?,
                    Piece::Group(0) => output.write(found.as_bytes())?,
                    Piece::Group(group) => {
                        let (start, end) =
                            groups.as_ref().and_then(|all| all.get(*group)).unwrap_or_default();
                        output.write(&text[start..end])?;
                    }
                }
            }
            last_end = Some(found.end());
            from = if is_global { found.end() } else { usize::MAX };
        }
        output.write(&text[last_end.unwrap_or(0)..])
    })
}
