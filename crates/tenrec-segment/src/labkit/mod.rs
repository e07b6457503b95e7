//! Labkit's files, read without Java.

mod classifier;
mod java;
mod label_sets;
mod labeling;

pub(crate) use classifier::classifier;
pub(crate) use label_sets::{LabelSets, label_sets};
pub(crate) use labeling::labeling;
