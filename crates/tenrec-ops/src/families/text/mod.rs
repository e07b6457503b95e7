//! Strings: joining, splitting, matching, hashing and parsing.

mod bytes;
#[cfg(feature = "parsing")]
mod csv;
mod edit;
#[cfg(feature = "parsing")]
mod example;
mod farmhash;
#[cfg(feature = "parsing")]
mod features;
mod format;
mod hash;
mod join;
mod number;
#[cfg(feature = "parsing")]
pub(super) mod pattern;
#[cfg(feature = "parsing")]
mod regex;
#[cfg(feature = "parsing")]
pub(super) mod script;
mod split;
mod unicode;
#[cfg(feature = "parsing")]
mod wire;
mod writer;

pub(super) use farmhash::fingerprint64;
pub use hash::legacy_hash;
pub(super) use number::parse_numbers;

use super::sparse::ragged::read_splits;
use crate::prelude::*;

pub(super) const OPS: &[&[Op]] = &[
    bytes::OPS,
    #[cfg(feature = "parsing")]
    csv::OPS,
    edit::OPS,
    #[cfg(feature = "parsing")]
    example::OPS,
    format::OPS,
    hash::OPS,
    join::OPS,
    number::OPS,
    #[cfg(feature = "parsing")]
    regex::OPS,
    #[cfg(feature = "parsing")]
    script::OPS,
    split::OPS,
    unicode::OPS,
];

/// One output, with what `map` makes of each string of the first input.
fn map_strings(cx: &HostCall<'_>, map: impl FnMut(&Bytes) -> Result<Bytes>) -> Result<Values> {
    let strings = cx.input(0).strings()?.iter().map(map);
    Ok(smallvec![NewStrings::collect(cx.input(0).shape(), strings)?])
}

/// Roughly the nanoseconds of a pass over `strings` that takes so many for each string and byte.
fn pass_over(strings: &[Bytes], [per_string, per_byte]: [usize; 2]) -> usize {
    // The first few stand for the rest.
    let sample = &strings[..strings.len().min(16)];
    let typical = sample.iter().map(Bytes::len).sum::<usize>() / sample.len().max(1);
    strings.len().saturating_mul(per_string + typical * per_byte)
}

/// One output, shaped like the first input. The other inputs are scalars.
#[cfg(feature = "parsing")]
fn elementwise(cx: &Infer<'_>) -> Result<Shapes> {
    (1..cx.inputs.len()).try_for_each(|input| cx.check_scalar(input))?;
    infer::like_input(cx)
}

/// Whether C's `isspace` holds, which unlike Rust's test includes the vertical tab.
fn is_space(byte: &u8) -> bool {
    byte.is_ascii_whitespace() || *byte == 0x0b
}

fn trim_start(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|byte| is_space(byte)).count()..]
}

fn trim(text: &[u8]) -> &[u8] {
    let text = trim_start(text);
    &text[..text.len() - text.iter().rev().take_while(|byte| is_space(byte)).count()]
}

/// The bounds of each row of a ragged tensor that has `count` values.
fn ragged_rows(splits: &Value, count: usize) -> Result<Vec<std::ops::Range<usize>>> {
    Ok(read_splits(splits, count)?.windows(2).map(|pair| pair[0]..pair[1]).collect())
}
