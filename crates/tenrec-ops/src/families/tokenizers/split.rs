//! Splitting text into words: at spaces, at a pattern, or where its script changes.

use std::sync::LazyLock;

use tenrec_text::{CharTable, Tokens, split_at_whitespace};

use super::Column::{Ends, RowSplits, Starts, Values as Spellings};
use super::{Part, offsets, read_splits, tokenize, vectors};
use crate::families::text::pattern::{Extent, compile};
use crate::families::text::script::script;
use crate::prelude::*;

const CODE_POINTS: &str = "input_values: int32, input_splits: Tsplits -> output_values: int32, \
    output_values_inner_splits: Tsplits, output_offset_starts: int64, output_offset_limits: int64, \
    output_outer_splits: Tsplits";

pub(super) const OPS: &[Op] = &[
    Op::new(
        "TFText>WhitespaceTokenizeWithOffsetsV2",
        "input_values: string, input_config: string -> output_tokens: string, \
         output_row_splits: int64, output_start_offsets: int32, output_end_offsets: int32",
        "",
    )
    .infer(|cx| cx.check_scalar(1).and(vectors(cx)))
    .host(|cx| {
        let spaces = cx.input(1).to_bytes()?;
        tokenize(cx, cx.input(0), &[Spellings, RowSplits, Starts, Ends], &|part| {
            part.rows(|text, tokens| {
                split_at_whitespace(text, spaces, tokens);
                Ok(())
            })
        })
    }),
    Op::new(
        "RegexSplitWithOffsets",
        "input: string, delim_regex_pattern: string, keep_delim_regex_pattern: string \
         -> tokens: string, begin_offsets: int64, end_offsets: int64, row_splits: int64",
        "",
    )
    .infer(|cx| cx.check_scalar(1).and(cx.check_scalar(2)).and(vectors(cx)))
    .host(|cx| {
        let patterns = [cx.input(1).to_bytes()?, cx.input(2).to_bytes()?];
        tokenize(cx, cx.input(0), &[Spellings, Starts, Ends, RowSplits], &|part| {
            split_at_pattern(part, patterns)
        })
    }),
    Op::new("WhitespaceTokenizeWithOffsets", CODE_POINTS, "Tsplits: {int32, int64} = int64")
        .infer(vectors)
        .host(|cx| split_code_points(cx, false, |code| is_space(code).into())),
    Op::new(
        "UnicodeScriptTokenizeWithOffsets",
        CODE_POINTS,
        "Tsplits: {int32, int64} = int64; keep_whitespace: bool = false",
    )
    .infer(vectors)
    .host(|cx| {
        static SCRIPTS: LazyLock<CharTable<i32>> =
            LazyLock::new(|| CharTable::new(|it| script(&(it as i32))));
        let (scripts, keeps_spaces) = (&*SCRIPTS, cx.attrs.bool("keep_whitespace")?);
        split_code_points(cx, keeps_spaces, |code| {
            let script =
                char::from_u32(code as u32).map_or_else(|| script(&code), |it| *scripts.get(it));
            2 * script + i32::from(keeps_spaces && is_space(code))
        })
    }),
];

fn split_at_pattern(part: Part<'_>, [delimiter, kept]: [&Bytes; 2]) -> Result<Tokens> {
    let (delimiter, kept) =
        (compile(delimiter, Extent::Anywhere)?, compile(kept, Extent::WholeText)?);
    // Most delimiters are one byte.
    let mut known = [None; 256];
    let mut is_kept = |delimiter: &[u8]| match *delimiter {
        [byte] => *known[usize::from(byte)].get_or_insert_with(|| kept.is_match(delimiter)),
        _ => kept.is_match(delimiter),
    };
    part.rows(|text, tokens| {
        // TensorFlow reads it as a C string.
        let text = text.split(|&byte| byte == 0).next().unwrap_or(text);
        let mut start = 0;
        // Each search starts afresh, so `^` matches after every delimiter.
        while let Some(found) = delimiter.find_iter(&text[start..]).find(|found| !found.is_empty())
        {
            let span = start + found.start()..start + found.end();
            if start < span.start {
                tokens.push_part(text, start..span.start);
            }
            start = span.end;
            if is_kept(found.as_bytes()) {
                tokens.push_part(text, span);
            }
        }
        if start < text.len() {
            tokens.push_part(text, start..text.len());
        }
        Ok(())
    })
}

fn is_space(code: i32) -> bool {
    char::from_u32(code as u32).is_some_and(char::is_whitespace)
}

/// A token is a run of code points of one `class`, without its spaces unless they are kept.
fn split_code_points(
    cx: &HostCall<'_>,
    keeps_spaces: bool,
    class: impl Fn(i32) -> i32,
) -> Result<Values> {
    let codes = cx.input(0).as_slice::<i32>()?;
    let mut values = try_with_capacity(codes.len())?;
    let [mut inner, mut starts, mut ends, mut outer] = [const { Vec::new() }; 4];
    for row in read_splits(cx.input(1), codes.len())?.windows(2) {
        outer.push(starts.len());
        let (mut previous, mut is_open) = (None, false);
        for (offset, &code) in codes[row[0]..row[1]].iter().enumerate() {
            let class = Some(class(code));
            is_open &= std::mem::replace(&mut previous, class) == class;
            if is_space(code) && !keeps_spaces {
                continue;
            }
            if std::mem::replace(&mut is_open, true) {
                ends.pop();
            } else {
                starts.push(offset);
                inner.push(values.len());
            }
            ends.push(offset + 1);
            values.push(code);
        }
    }
    inner.push(values.len());
    outer.push(starts.len());
    let column =
        |(column, output): (Vec<usize>, _)| offsets(cx.output_dtype(output), column.into_iter());
    let columns = [inner, starts, ends, outer].into_iter().zip(1..).map(column);
    [Value::vector(&values)].into_iter().chain(columns).collect()
}
