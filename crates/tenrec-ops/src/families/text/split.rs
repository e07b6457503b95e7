//! Splitting strings into a sparse matrix of tokens.

use super::writer::write_rows;
use super::{is_space, pass_over, trim_start};
use crate::prelude::*;

const fn split_op(name: &'static str, arguments: &'static str, attrs: &'static str) -> Op {
    Op::new(name, arguments, attrs).infer(|cx| {
        cx.check_rank(0, 1..=1)?;
        cx.check_scalar(1)?;
        Ok(smallvec![[None, Some(2)].into(), [None].into(), [Some(2)].into()])
    })
}

pub(super) const OPS: &[Op] = &[
    split_op(
        "StringSplit",
        "input: string, delimiter: string -> indices: int64, values: string, shape: int64",
        "skip_empty: bool = true",
    )
    .host(|cx| {
        let (delimiters, skips_empty) = (cx.input(1).to_bytes()?, cx.attrs.bool("skip_empty")?);
        tokenize(cx, |text, emit| match (text, &delimiters[..]) {
            ([], _) | (_, []) => text.chunks(1).for_each(emit),
            _ => (text.split(|byte| delimiters.contains(byte)))
                .filter(|token| !(skips_empty && token.is_empty()))
                .for_each(emit),
        })
    }),
    split_op(
        "StringSplitV2",
        "input: string, sep: string -> indices: int64, values: string, shape: int64",
        "maxsplit: int = -1",
    )
    .host(|cx| {
        let separator = cx.input(1).to_bytes()?;
        let limit = cx.attrs.size("maxsplit").ok();
        tokenize(cx, |text, emit| split_like_python(text, separator, limit, emit))
    }),
];

type Emit<'a> = &'a mut dyn FnMut(&[u8]);

/// Without a separator it splits at runs of white space.
fn split_like_python(mut text: &[u8], separator: &[u8], limit: Option<usize>, emit: Emit<'_>) {
    let at_spaces = separator.is_empty() && limit != Some(0);
    for splits in 0.. {
        if at_spaces {
            text = trim_start(text);
        }
        if at_spaces && text.is_empty() && limit != Some(splits) {
            return;
        }
        let end = match at_spaces {
            _ if limit == Some(splits) => return emit(text),
            true => Some(text.iter().position(is_space).unwrap_or(text.len())),
            false => text.windows(separator.len()).position(|window| window == separator),
        };
        let Some(end) = end else { return emit(text) };
        emit(&text[..end]);
        text = &text[end + separator.len()..];
    }
}

/// `split` emits parts of the text that it is given, which then share its memory.
fn tokenize(cx: &HostCall<'_>, split: impl Fn(&[u8], Emit<'_>) + Sync) -> Result<Values> {
    let texts = cx.input(0).strings()?;
    let (tokens, counts) =
        write_rows(cx.threads(), texts.len(), pass_over(texts, [20, 2]), &|row, writer| {
            let (text, mut outcome) = (&texts[row], Ok(()));
            split(text, &mut |token| {
                if let Err(error) = writer.share(text.slice_ref(token)) {
                    outcome = Err(error);
                }
            });
            outcome
        })?;
    let (count, widest) = (tokens.count(), counts.iter().copied().max().unwrap_or(0));
    let mut indices = Value::zeros(DType::I64, [count, 2])?;
    let mut slots = indices.as_mut_slice::<i64>()?.as_chunks_mut().0.iter_mut();
    for (row, &count) in (0..).zip(&counts) {
        (0..count as i64).zip(&mut slots).for_each(|(column, slot)| *slot = [row, column]);
    }
    Ok(smallvec![
        indices,
        tokens.into_value([count])?,
        Value::vector(&[texts.len() as i64, widest as i64])?
    ])
}
