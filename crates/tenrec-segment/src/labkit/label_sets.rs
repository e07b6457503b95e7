//! The `.labels` file beside a labeling that Labkit saved as a TIFF. A pixel's value is the number
//! of its set of labels.

use std::collections::BTreeSet;

use serde::Deserialize;
use tenrec::Result;
use tenrec_core::ensure;

use crate::classifier::MAX_CLASSES;
use crate::{Class, files};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct File {
    label_sets: Vec<Vec<String>>,
}

pub(crate) struct LabelSets {
    /// They count from 1, in the order in which Labkit shows them after it has opened the file.
    pub classes: Vec<Class>,
    /// For each set, the earliest of its classes.
    pub earliest: Vec<Option<u8>>,
}

/// Sorts "label 9" before "label 10".
fn natural_key(name: &str) -> (Vec<(usize, &[u8])>, &str) {
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let key = |run: &[u8]| if run[0].is_ascii_digit() { run.len() } else { usize::MAX };
    (runs.map(|run| (key(run), run)).collect(), name)
}

pub(crate) fn label_sets(text: &str) -> Result<LabelSets> {
    let File { label_sets } = files::parse_json(text, "Labkit's list of labels")?;
    let names = BTreeSet::from_iter(label_sets.iter().flatten().map(|name| natural_key(name)));
    ensure!(names.len() <= MAX_CLASSES, "there are more than {MAX_CLASSES} labels");
    let class =
        |((_, name), value): (&(_, &str), u16)| Class { name: (*name).into(), value, color: None };
    let classes = Vec::from_iter(names.iter().zip(1..).map(class));
    let earliest =
        |set: &Vec<String>| classes.iter().position(|it| set.contains(&it.name)).map(|at| at as u8);
    Ok(LabelSets { earliest: label_sets.iter().map(earliest).collect(), classes })
}
