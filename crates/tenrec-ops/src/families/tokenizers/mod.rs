//! The ops of TensorFlow Text. The algorithms are in `tenrec-text`.

mod normalize;
mod sentencepiece;
mod split;
mod trim;
mod wordpiece;

use tenrec_core::{Charge, check_cancellation};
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

/// The tokens that `add_row` makes of each string.
fn tokenize(
    strings: &Value,
    mut add_row: impl FnMut(&[u8], &mut Tokens) -> Result<()>,
) -> Result<Tokens> {
    tokenize_into_rows(strings, |_, text, tokens| add_row(text, tokens).map(|()| tokens.end_row()))
}

/// The same where `add_rows` takes the position of the string, and ends its rows itself.
fn tokenize_into_rows(
    strings: &Value,
    mut add_rows: impl FnMut(usize, &[u8], &mut Tokens) -> Result<()>,
) -> Result<Tokens> {
    let mut tokens = Tokens::default();
    for (position, text) in strings.strings()?.iter().enumerate() {
        add_rows(position, text, &mut tokens)?;
        check_cancellation()?;
        Charge::new(tokens.size())?;
    }
    Ok(tokens)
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

fn columns(cx: &HostCall<'_>, mut tokens: Tokens, columns: &[Column]) -> Result<Values> {
    let spellings = Bytes::from(std::mem::take(&mut tokens.spellings));
    let (all, splits) = (&tokens.all, [&[0], &tokens.row_ends[..]].concat());
    let column = |(output, column): (usize, &Column)| match (column, cx.output_dtype(output)) {
        (Column::Values, DType::String) => {
            let spelling = |token: &Token| spellings.slice(token.spelling.clone());
            Value::from_strings([all.len()], all.iter().map(spelling).collect())
        }
        (Column::Values, dtype) => integers(dtype, all.iter().map(|token| token.id.into())),
        (Column::Starts, dtype) => offsets(dtype, all.iter().map(|token| token.span.start)),
        (Column::Ends, dtype) => offsets(dtype, all.iter().map(|token| token.span.end)),
        (Column::RowSplits, dtype) => offsets(dtype, splits.iter().copied()),
        (Column::RowLengths, dtype) => offsets(dtype, splits.windows(2).map(|it| it[1] - it[0])),
    };
    columns.iter().enumerate().take(cx.call.outputs.len()).map(column).collect()
}

fn integers(dtype: DType, numbers: impl Iterator<Item = i64>) -> Result<Value> {
    let numbers = Vec::from_iter(numbers);
    Value::from_i64s(dtype, [numbers.len()], &numbers)
}

fn offsets(dtype: DType, offsets: impl Iterator<Item = usize>) -> Result<Value> {
    integers(dtype, offsets.map(|offset| offset as i64))
}

/// Strings that `write` adds to one block, given the position of each.
fn write_strings(
    shape: impl Into<Shape>,
    mut write: impl FnMut(usize, &mut Vec<u8>) -> Result<()>,
) -> Result<Value> {
    let (shape, mut block, mut ends) = (shape.into(), Vec::new(), vec![0]);
    for position in 0..shape.count() {
        write(position, &mut block)?;
        check_cancellation()?;
        Charge::new(block.len())?;
        ends.push(block.len());
    }
    let block = Bytes::from(block);
    Value::from_strings(shape, ends.windows(2).map(|it| block.slice(it[0]..it[1])).collect())
}

/// One string for each row of `tokens`.
fn detokenize<T>(
    tokens: &[T],
    splits: &Value,
    mut write: impl FnMut(&[T], &mut Vec<u8>) -> Result<()>,
) -> Result<Values> {
    let splits = read_splits(splits, tokens.len())?;
    let row = |row: usize, text: &mut Vec<u8>| write(&tokens[splits[row]..splits[row + 1]], text);
    Ok(smallvec![write_strings([splits.len() - 1], row)?])
}
