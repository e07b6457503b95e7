//! Arithmetic, reductions, linear algebra and random numbers.

mod audio;
pub(super) mod backward;
#[cfg(feature = "special")]
mod bessel;
mod binary;
pub(super) mod broadcast;
#[cfg(feature = "special")]
mod candidates;
mod cast;
mod compare;
#[cfg(feature = "special")]
mod counts;
#[cfg(feature = "special")]
mod distorted_box;
mod einsum;
mod fake_quant;
mod fft;
#[cfg(feature = "special")]
mod fft_axes;
mod fft_plans;
mod fft_products;
pub(crate) mod formula;
mod gamma;
mod histogram;
#[cfg(feature = "linalg")]
pub(super) mod linalg;
mod matmul;
mod philox;
mod quantize;
mod random;
mod reduce;
mod segment;
mod sorted_segment;
mod special;
mod stateless_random;
mod unary;

use crate::Op;

pub(super) const OPS: &[&[Op]] = &[
    audio::OPS,
    #[cfg(feature = "special")]
    bessel::OPS,
    binary::OPS,
    #[cfg(feature = "special")]
    candidates::OPS,
    cast::OPS,
    compare::OPS,
    #[cfg(feature = "special")]
    counts::OPS,
    #[cfg(feature = "special")]
    distorted_box::OPS,
    einsum::OPS,
    fake_quant::OPS,
    fft::OPS,
    #[cfg(feature = "special")]
    fft_axes::OPS,
    gamma::OPS,
    histogram::OPS,
    #[cfg(feature = "linalg")]
    linalg::OPS,
    #[cfg(feature = "linalg")]
    linalg::schur::OPS,
    #[cfg(feature = "linalg")]
    linalg::tridiagonal::OPS,
    matmul::OPS,
    quantize::OPS,
    random::OPS,
    reduce::OPS,
    segment::OPS,
    sorted_segment::OPS,
    special::OPS,
    stateless_random::OPS,
    unary::OPS,
];
