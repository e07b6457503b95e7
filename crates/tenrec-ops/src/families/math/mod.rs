//! Arithmetic, reductions, linear algebra and random numbers.

mod audio;
pub(super) mod backward;
mod binary;
mod broadcast;
mod cast;
mod compare;
mod einsum;
mod fake_quant;
mod fft;
pub(crate) mod formula;
mod gamma;
mod histogram;
#[cfg(feature = "linalg")]
pub(super) mod linalg;
mod matmul;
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
    binary::OPS,
    cast::OPS,
    compare::OPS,
    einsum::OPS,
    fake_quant::OPS,
    fft::OPS,
    gamma::OPS,
    histogram::OPS,
    #[cfg(feature = "linalg")]
    linalg::OPS,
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
