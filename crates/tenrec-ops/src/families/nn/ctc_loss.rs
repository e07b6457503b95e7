//! The loss of connectionist temporal classification, by the forward-backward algorithm.

use super::backward;
use super::beam::{NEVER, log_add, log_softmax};
use crate::prelude::*;

pub(super) const OPS: &[Op] = &[Op::new(
    "CTCLoss",
    "inputs: T, labels_indices: int64, labels_values: int32, sequence_length: int32 \
     -> loss: T, gradient: T",
    "preprocess_collapse_repeated: bool = false; ctc_merge_repeated: bool = true; \
     ignore_longer_outputs_than_inputs: bool = false; T: {float32, float64} = float32",
)
.infer(shapes)
.host(loss)
.gradient(|cx| derive(cx, &backward::ctc_loss))];

fn shapes(cx: &Infer<'_>) -> Result<Shapes> {
    let ([steps, batch, classes], [entries, rank]) = (cx.dims(0)?, cx.dims(1)?);
    ensure!(classes != Some(0), "'inputs' must have at least one class");
    infer::same_dim("the rank of the labels and that of a matrix", rank, Some(2))?;
    infer::same_dim("the numbers of indices and labels", entries, cx.dims::<1>(2)?[0])?;
    let [lengths] = cx.dims(3)?;
    let batch = infer::same_dim("the batch size and the number of lengths", batch, lengths)?;
    Ok(smallvec![[batch].into(), [steps, batch, classes].into()])
}

/// Each sequence's labels. Blanks after the last are padding.
fn read_labels(cx: &HostCall<'_>, batch: usize, blank: usize) -> Result<Vec<Vec<usize>>> {
    let mut sequences = try_filled(Vec::new(), batch)?;
    let (indices, labels) = (cx.input(1).to_i64s()?, cx.input(2).to_i64s()?);
    ensure!(indices.chunks(2).is_sorted_by(|a, b| a < b), "the labels must be in order");
    for (index, label) in indices.chunks(2).zip(labels) {
        let label = sizes::non_negative("labels_values", label)?;
        sequences[sizes::position("sequence", index[0], batch)?].push(label);
    }
    for labels in &mut sequences {
        labels.truncate(labels.iter().rposition(|&label| label < blank).map_or(0, |last| last + 1));
        ensure!(labels.iter().all(|&label| label < blank), "labels must be below {blank}");
        if cx.attrs.bool("preprocess_collapse_repeated")? {
            labels.dedup();
        }
    }
    Ok(sequences)
}

fn loss(cx: &mut HostCall<'_>) -> Result<Values> {
    let (inputs, merges) = (cx.input(0), cx.attrs.bool("ctc_merge_repeated")?);
    let (steps, batch, classes) = (inputs.shape()[0], inputs.shape()[1], inputs.shape()[2]);
    let (logits, lengths, blank) = (inputs.to_f64s()?, cx.input(3).to_i64s()?, classes - 1);
    let (mut losses, mut gradient) = (try_filled(0.0, batch)?, try_filled(0.0, logits.len())?);
    for (item, labels) in read_labels(cx, batch, blank)?.into_iter().enumerate() {
        let (length, needed) =
            (sizes::non_negative("sequence_length", lengths[item])?, labels.len());
        ensure!(length <= steps, "sequence {item} has {length} of {steps} time steps");
        if length == 0 || needed > length {
            let is_ignored = length == 0 || cx.attrs.bool("ignore_longer_outputs_than_inputs")?;
            ensure!(is_ignored, "sequence {item} has {needed} labels, but only {length} steps");
            continue;
        }
        let rows = logits.chunks(classes).skip(item).step_by(batch).take(length);
        let mut scores = Vec::from_iter(rows.map(log_softmax));
        let mut states = vec![blank];
        states.extend(labels.iter().flat_map(|&label| [label, blank]));
        // The same walk from the end gives the chances of what follows each state.
        scores.reverse();
        states.reverse();
        let mut after = arrivals(&scores, &states, merges)?;
        scores.reverse();
        states.reverse();
        after.reverse();
        let before = arrivals(&scores, &states, merges)?;
        let chance = |step: usize, state: usize| {
            let at = step * states.len() + state;
            before[at] + scores[step][states[state]] + after[at]
        };
        let total = (0..states.len()).map(|state| chance(0, state)).fold(NEVER, log_add);
        losses[item] = -total;
        let rows = gradient.chunks_mut(classes).skip(item).step_by(batch).take(length);
        for (step, row) in rows.enumerate() {
            row.iter_mut().zip(&scores[step]).for_each(|(slope, score)| *slope = score.exp());
            for (state, &class) in states.iter().enumerate().filter(|_| total > NEVER) {
                row[class] -= (chance(step, state) - total).exp();
            }
        }
    }
    let dtype = inputs.dtype();
    Ok(smallvec![
        Value::from_f64s(dtype, [batch], &losses)?,
        Value::from_f64s(dtype, inputs.shape(), &gradient)?
    ])
}

/// For each step and state, the log probability that the steps before lead there. The states are
/// the classes of the labels, with a blank around each.
fn arrivals(scores: &[Vec<f64>], states: &[usize], merges: bool) -> Result<Vec<f64>> {
    let count = states.len();
    let mut chances = try_filled(NEVER, scores.len().saturating_mul(count))?;
    chances[..count.min(2)].fill(0.0);
    for step in 1..scores.len() {
        for state in 0..count {
            let is_blank = state % 2 == 0;
            let skips = !is_blank && state > 1 && !(merges && states[state] == states[state - 2]);
            let moves = [merges || is_blank, state > 0, skips];
            let sources = (0..3).filter(|&by| moves[by]).map(|by| state - by);
            let left =
                |from: usize| chances[(step - 1) * count + from] + scores[step - 1][states[from]];
            chances[step * count + state] = sources.map(left).fold(NEVER, log_add);
        }
    }
    Ok(chances)
}
