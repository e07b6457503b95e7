//! The arithmetic on `complex64` that surrounds a Fourier transform.

use tenrec_core::DType;
use tenrec_core::prim::{BinaryOp, Term, UnaryOp};
use tenrec_shader::{Val, float, select};

use super::float::{self, is_inf, is_zero};
use crate::item::Item;

/// Whether `term` takes or makes a `complex64` in one of the ways below.
pub fn takes(term: Term, dtypes: &[DType]) -> bool {
    use {BinaryOp::*, DType::*, UnaryOp::*};
    match term {
        Term::Unary(Real | Imag | Conj | Neg | Abs, x) | Term::Binary(Add | Sub | Mul, x, _) => {
            dtypes[x] == C64
        }
        Term::Binary(Complex, x, _) => dtypes[x] == F32,
        Term::Cast(to, x) => matches!((dtypes[x], to), (F32, C64) | (C64, F32)),
        _ => false,
    }
}

pub(super) fn new(real: Val, imaginary: Val) -> Item {
    let lanes = real.lanes().max(imaginary.lanes());
    Item::from_parts(DType::C64, |part| [real, imaginary][part].bits().splat(lanes))
}

fn parts(z: Item) -> [Val; 2] {
    [0, 1].map(|part| z.part(part).as_float())
}

pub(super) fn unary(op: UnaryOp, z: Item) -> Item {
    let ([x, y], negated) = (parts(z), |part| float::unary(UnaryOp::Neg, part));
    match op {
        UnaryOp::Real => Item::new(DType::F32, x),
        UnaryOp::Imag => Item::new(DType::F32, y),
        UnaryOp::Abs => Item::new(DType::F32, hypot(x, y)),
        UnaryOp::Conj => new(x, negated(y)),
        _ => new(negated(x), negated(y)),
    }
}

pub(super) fn binary(op: BinaryOp, z: Item, w: Item) -> Item {
    let ([a, b], [c, d]) = (parts(z), parts(w));
    match op {
        BinaryOp::Mul => new(a * c - b * d, a * d + b * c),
        _ => new(float::binary(op, a, c), float::binary(op, b, d)),
    }
}

/// No square overflows or vanishes on the way.
fn hypot(x: Val, y: Val) -> Val {
    let larger = float::magnitude(x).max(float::magnitude(y));
    let exponent = (larger >> 23).clamp(1, 253);
    let [x_part, y_part] =
        [x, y].map(|part| (part * ((254u32 - exponent) << 23).as_float()).settled());
    let length = (x_part * x_part + y_part * y_part).sqrt() * (exponent << 23).as_float();
    let length =
        float::nan_if(!float::ordered(x, y), select(is_zero(larger.as_float()), 0.0, length));
    select(is_inf(x) | is_inf(y), float(f32::INFINITY), length)
}
