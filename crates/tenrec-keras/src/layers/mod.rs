//! Keras's layers, one definition each. The browser does without the preprocessing of sound and
//! text, which no layers model has.

pub(crate) mod activation;
mod attention;
#[cfg(not(target_arch = "wasm32"))]
mod audio;
#[cfg(not(target_arch = "wasm32"))]
mod categorical;
mod convolution;
mod dense;
pub(crate) mod image;
mod merging;
mod models;
mod normalization;
mod pooling;
mod quantized;
mod recurrent;
mod regularization;
mod reshaping;
#[cfg(not(target_arch = "wasm32"))]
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
    #[cfg(not(target_arch = "wasm32"))]
    audio::LAYERS,
    #[cfg(not(target_arch = "wasm32"))]
    categorical::LAYERS,
    #[cfg(not(target_arch = "wasm32"))]
    text::LAYERS,
];

pub(crate) fn find(class: &str) -> Option<(&'static Definition, &'static str)> {
    Definition::find(FAMILIES, class)
}
