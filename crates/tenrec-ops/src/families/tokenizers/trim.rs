//! Trimming the segments of each example to a common budget, of which they take turns.

use super::{offsets, read_splits, vectors};
use crate::prelude::*;

const ATTRS: &str = "N: int >= 1; T: type; Tsplits: {int32, int64}";

pub(super) const OPS: &[Op] = &[
    Op::new(
        "TFText>RoundRobinTrim",
        "max_sequence_length: int32, input_values: N*T, input_row_splits: N*Tsplits \
         -> values: N*T, row_splits: N*Tsplits",
        ATTRS,
    )
    .infer(checked)
    .host(trim),
    Op::new(
        "TFText>RoundRobinGenerateMasks",
        "max_sequence_length: int32, input_values: N*T, input_row_splits: N*Tsplits -> masks: N*bool",
        ATTRS,
    )
    .infer(checked)
    .host(|cx| {
        let masks = segments(cx)?.into_iter().map(|segment| segment.mask);
        masks.map(|mask| Value::from_bools([mask.len()], &mask)).collect()
    }),
];

fn checked(cx: &Infer<'_>) -> Result<Shapes> {
    (1..cx.inputs.len()).try_for_each(|input| cx.check_rank(input, 1..=1))?;
    vectors(cx)
}

/// What is kept of one segment of all examples.
#[derive(Clone)]
struct Segment {
    mask: Vec<bool>,
    splits: Vec<usize>,
}

fn segments(cx: &HostCall<'_>) -> Result<Vec<Segment>> {
    let budget = cx.input(0).to_i64()?.max(0) as usize;
    let inputs = cx.list("input_values")?.iter().zip(cx.list("input_row_splits")?);
    let splits = inputs.map(|(values, splits)| read_splits(splits, values.count()));
    let splits = splits.collect::<Result<Vec<_>>>()?;
    ensure!(
        splits.iter().all(|it| it.len() == splits[0].len()),
        "the segments differ in their rows"
    );
    let mut segments = vec![Segment { mask: Vec::new(), splits: vec![0] }; splits.len()];
    for row in 1..splits[0].len() {
        let lengths = Vec::from_iter(splits.iter().map(|splits| splits[row] - splits[row - 1]));
        let (rounds, mut spare) = full_rounds(lengths.clone(), budget);
        for (segment, length) in segments.iter_mut().zip(lengths) {
            let last_turn = spare.min((length > rounds).into());
            spare -= last_turn;
            let kept = length.min(rounds) + last_turn;
            segment.mask.extend((0..length).map(|position| position < kept));
            segment.splits.push(segment.splits[row - 1] + kept);
        }
    }
    Ok(segments)
}

/// For how many turns each the budget lasts, and what is then left of it.
fn full_rounds(mut lengths: Vec<usize>, mut budget: usize) -> (usize, usize) {
    lengths.sort_unstable();
    for (&length, takers) in lengths.iter().zip((1..=lengths.len()).rev()) {
        if length > budget / takers {
            return (budget / takers, budget % takers);
        }
        budget -= length;
    }
    (usize::MAX, 0)
}

fn trim(cx: &mut HostCall<'_>) -> Result<Values> {
    let (segments, dtype) = (segments(cx)?, cx.attrs.dtype("Tsplits")?);
    let values = cx.list("input_values")?.iter().zip(&segments).map(|(values, segment)| {
        values.take_rows(&Vec::from_iter((0..values.count()).filter(|&at| segment.mask[at])))
    });
    values.chain(segments.iter().map(|it| offsets(dtype, it.splits.iter().copied()))).collect()
}
