//! Keras's layers, one definition each, and the operations that do what a layer does.

mod activation;
mod attention;
mod audio;
mod categorical;
mod convolution;
mod dense;
mod image;
mod merging;
mod models;
mod normalization;
mod pooling;
mod quantized;
mod recurrent;
mod regularization;
mod reshaping;
mod text;

use crate::definition::Definition;

const FAMILIES: &[&[Definition]] = &[
    convolution::LAYERS,
    normalization::LAYERS,
    activation::LAYERS,
    dense::LAYERS,
    merging::LAYERS,
    pooling::LAYERS,
    reshaping::LAYERS,
    regularization::LAYERS,
    recurrent::LAYERS,
    attention::LAYERS,
    models::LAYERS,
    image::LAYERS,
    crate::ops::raw::LAYERS,
    audio::LAYERS,
    categorical::LAYERS,
    text::LAYERS,
];

pub(crate) const OPS: &[&[Definition]] = &[
    activation::OPS,
    attention::OPS,
    convolution::OPS,
    image::OPS,
    normalization::OPS,
    pooling::OPS,
];

pub(crate) fn find(class: &str) -> Option<(&'static Definition, &'static str)> {
    Definition::find(FAMILIES, class)
}
