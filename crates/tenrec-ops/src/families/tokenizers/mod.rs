//! The ops of TensorFlow Text. The algorithms are in `tenrec-text`.

mod normalize;
mod sentencepiece;
mod split;
mod trim;
mod wordpiece;

use std::ops::Range;

use tenrec_core::{Charge, Threads, check_cancellation};
use tenrec_proto::flatbuffer::FlatBuffer;
use tenrec_text::{Token, Tokens};

use super::sparse::ragged::read_splits;
use crate::prelude::*;

pub(super) const OPS: &[&[Op]] =
    &[normalize::OPS, sentencepiece::OPS, split::OPS, trim::OPS, wordpiece::OPS];

/// Every output is a vector.
fn vectors(cx: &Infer<'_>) -> Result<Shapes> {
    Ok(smallvec![PartialShape::of_rank(1); cx.call.outputs.len()])
}

fn model<'a>(cx: &'a HostCall<'_>, input: usize) -> Result<FlatBuffer<'a>> {
    cx.input(input).bytes().map(FlatBuffer::new)
}

fn in_model(error: tenrec_core::Error) -> tenrec_core::Error {
    error.within("the tokenizer's model")
}

/// Roughly what a byte of text takes, which decides whether a batch is worth several threads.
const NANOSECONDS_PER_BYTE: usize = 4;

fn bytes_in(strings: &[Bytes]) -> usize {
    strings.iter().map(Bytes::len).sum()
}

/// A run of a batch's strings, which one thread tokenizes.
struct Part<'a> {
    /// The position of the first in the batch.
    first: usize,
    strings: &'a [Bytes],
}

impl Part<'_> {
    /// The tokens that `add_row` makes of each string.
    fn rows(self, mut add_row: impl FnMut(&[u8], &mut Tokens) -> Result<()>) -> Result<Tokens> {
        self.any_rows(|_, text, tokens| add_row(text, tokens).map(|()| tokens.end_row()))
    }

    /// The same where `add_rows` takes the position of the string, and ends its rows itself.
    fn any_rows(
        self,
        mut add_rows: impl FnMut(usize, &[u8], &mut Tokens) -> Result<()>,
    ) -> Result<Tokens> {
        let mut tokens = Tokens::default();
        for (text, position) in self.strings.iter().zip(self.first..) {
            add_rows(position, text, &mut tokens)?;
            check_cancellation()?;
            Charge::new(tokens.size())?;
        }
        Ok(tokens)
    }
}

/// What an output says of tokens.
#[derive(Clone, Copy)]
enum Column {
    /// Their spellings or their ids, whichever the output's type can hold.
    Values,
    Starts,
    Ends,
    RowSplits,
    RowLengths,
}

/// The op's outputs, which are these `columns` of the tokens of `strings`.
fn tokenize(
    cx: &HostCall<'_>,
    strings: &Value,
    columns: &[Column],
    tokenize_part: &(dyn Fn(Part<'_>) -> Result<Tokens> + Sync),
) -> Result<Values> {
    let (strings, is_spelled) = (strings.strings()?, cx.output_dtype(0) == DType::String);
    let ranges = Threads::ranges(strings.len(), NANOSECONDS_PER_BYTE * bytes_in(strings));
    let parts = cx.threads().map(ranges, &|range: Range<usize>| {
        let mut tokens = tokenize_part(Part { first: range.start, strings: &strings[range] })?;
        let block = Bytes::from(std::mem::take(&mut tokens.spellings));
        let spelled = if is_spelled { &tokens.all[..] } else { &[] };
        let spellings = Vec::from_iter(spelled.iter().map(|it| block.slice(it.spelling.clone())));
        Ok((tokens, spellings))
    })?;
    let (parts, mut spellings): (Vec<Tokens>, Vec<Vec<Bytes>>) = parts.into_iter().unzip();
    let (mut splits, mut count) = (vec![0], 0);
    for part in &parts {
        splits.extend(part.row_ends.iter().map(|end| count + end));
        count += part.all.len();
    }
    let numbers = |dtype: DType, number: fn(&Token) -> i64| {
        let mut numbers = try_with_capacity(count)?;
        parts.iter().for_each(|part| numbers.extend(part.all.iter().map(number)));
        Value::from_i64s(dtype, [count], &numbers)
    };
    let column = |(output, column): (usize, &Column)| match (column, cx.output_dtype(output)) {
        (Column::Values, DType::String) => {
            let mut all = try_with_capacity(count)?;
            spellings.iter_mut().for_each(|part| all.append(part));
            Value::from_strings([count], all)
        }
        (Column::Values, dtype) => numbers(dtype, |token| token.id.into()),
        (Column::Starts, dtype) => numbers(dtype, |token| token.span.start as i64),
        (Column::Ends, dtype) => numbers(dtype, |token| token.span.end as i64),
        (Column::RowSplits, dtype) => offsets(dtype, splits.iter().copied()),
        (Column::RowLengths, dtype) => offsets(dtype, splits.windows(2).map(|it| it[1] - it[0])),
    };
    columns.iter().enumerate().take(cx.call.outputs.len()).map(column).collect()
}

fn offsets(dtype: DType, offsets: impl Iterator<Item = usize>) -> Result<Value> {
    let numbers = Vec::from_iter(offsets.map(|offset| offset as i64));
    Value::from_i64s(dtype, [numbers.len()], &numbers)
}

/// Adds the string at a position to a block of text, and gives whatever else goes with it.
type Writer<'a, T> = &'a (dyn Fn(usize, &mut Vec<u8>) -> Result<T> + Sync);

/// Strings of about so many `bytes` in all.
fn write_strings<T: Send>(
    cx: &HostCall<'_>,
    shape: &Shape,
    bytes: usize,
    write: Writer<'_, T>,
) -> Result<(Value, Vec<T>)> {
    let ranges = Threads::ranges(shape.count(), NANOSECONDS_PER_BYTE * bytes);
    let parts = cx.threads().map(ranges, &|range: Range<usize>| {
        let (mut block, mut written) = (Vec::new(), Vec::new());
        for position in range {
            let (start, other) = (block.len(), write(position, &mut block)?);
            written.push((start..block.len(), other));
            check_cancellation()?;
            Charge::new(block.len())?;
        }
        let block = Bytes::from(block);
        Ok(Vec::from_iter(written.into_iter().map(|(span, other)| (block.slice(span), other))))
    })?;
    let (strings, others) = parts.into_iter().flatten().unzip();
    Ok((Value::from_strings(shape, strings)?, others))
}

/// One string for each row of `tokens`.
fn detokenize<T: Sync>(
    cx: &HostCall<'_>,
    tokens: &[T],
    splits: &Value,
    write: impl Fn(&[T], &mut Vec<u8>) -> Result<()> + Sync,
) -> Result<Values> {
    let splits = read_splits(splits, tokens.len())?;
    let row = |row: usize, text: &mut Vec<u8>| write(&tokens[splits[row]..splits[row + 1]], text);
    Ok(smallvec![write_strings(cx, &[splits.len() - 1].into(), 4 * tokens.len(), &row)?.0])
}
