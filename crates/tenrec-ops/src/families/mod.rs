//! The ops, by family. A family is a folder whose files each export `OPS`.

pub(crate) mod array;
#[cfg(feature = "callback")]
pub(crate) mod callback;
#[cfg(feature = "datasets")]
mod data;
mod flow;
mod image;
pub(crate) mod math;
mod nn;
#[cfg(feature = "image")]
mod pixels;
mod sparse;
#[cfg(feature = "xla")]
mod stablehlo;
pub(crate) mod state;
pub(crate) mod text;
#[cfg(feature = "tokenizers")]
mod tokenizers;

use crate::Op;

pub(crate) fn all() -> impl Iterator<Item = &'static Op> {
    let families = [
        array::OPS,
        #[cfg(feature = "callback")]
        &[callback::OPS],
        #[cfg(feature = "datasets")]
        data::OPS,
        &[flow::OPS],
        image::OPS,
        math::OPS,
        nn::OPS,
        #[cfg(feature = "image")]
        pixels::OPS,
        sparse::OPS,
        #[cfg(feature = "xla")]
        stablehlo::OPS,
        state::OPS,
        text::OPS,
        #[cfg(feature = "tokenizers")]
        tokenizers::OPS,
    ];
    families.into_iter().flatten().copied().flatten()
}
