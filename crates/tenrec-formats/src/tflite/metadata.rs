//! What a model's metadata says of its inputs and outputs. Fields go by their numbers in
//! TensorFlow Lite's `metadata_schema.fbs`.

use tenrec_core::{Result, ensure};
use tenrec_proto::flatbuffer::{FlatBuffer, Table};

use crate::{Annotation, Normalization};

pub(super) const NAME: &str = "TFLITE_METADATA";

const NORMALIZATION: u8 = 1;
const AXIS_LABELS: u8 = 2;

/// For the inputs and for the outputs of the first subgraph, in their order.
pub(super) fn read(bytes: &[u8]) -> Result<[Vec<Annotation>; 2]> {
    let file = FlatBuffer::new(bytes);
    let subgraphs = file.root()?.each(3, "subgraph", |subgraph| {
        Ok([subgraph.each(2, "input", annotation)?, subgraph.each(3, "output", annotation)?])
    })?;
    Ok(subgraphs.into_iter().next().unwrap_or_default())
}

fn annotation(tensor: Table<'_>) -> Result<Annotation> {
    let normalizations = tensor.each(4, "process unit", |unit| {
        if unit.scalar::<u8>(0)? != NORMALIZATION {
            return Ok(None);
        }
        let (mean, deviation) = (unit.table(1)?.vector(0)?, unit.table(1)?.vector::<f32>(1)?);
        let is_valid = !mean.is_empty() && !deviation.is_empty() && !deviation.contains(&0.0);
        ensure!(is_valid, "it cannot normalize with means {mean:?} and deviations {deviation:?}");
        Ok(Some(Normalization { mean, deviation }))
    })?;
    // Files after the first hold the same labels in other languages.
    let labels = tensor.each(6, "file", |file| {
        (file.scalar::<u8>(2)? == AXIS_LABELS).then(|| file.text(0)).transpose()
    })?;
    Ok(Annotation {
        quantization: None,
        normalization: normalizations.into_iter().flatten().next(),
        labels: labels.into_iter().flatten().next(),
    })
}
