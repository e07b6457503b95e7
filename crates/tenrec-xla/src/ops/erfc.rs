//! Finding `erfc` again. JAX writes out its approximation, some sixty ops in each exact GELU.

use tenrec_graph::formula::Operand;

use super::prelude::*;

/// The coefficients of Cephes, highest first: of `erf(x) / x` in `x^2` below 1, and of
/// `erfc(x) * x * exp(x^2)` in `1 / x^2` below 2 and from there on.
#[rustfmt::skip]
const POLYNOMIALS: [&[f64]; 3] = [
    &[7.85386146e-5, -8.0101937e-4, 0.00518832775, -0.0268538129, 0.112835854, -0.37612626, 1.12837911],
    &[0.0232682, -0.138703942, 0.368742466, -0.582473278, 0.621000468, -0.494451523, 0.340488, -0.274112701, 0.563825965],
    &[-10.477664, 12.9772, -7.49551868, 2.92101908, -1.01526523, 0.42184633, -0.282076746, 0.564189494],
];

/// `selected`, or an `Erfc` if it is the last step of that approximation.
pub(super) fn recognised(selected: Wire<'_>) -> Wire<'_> {
    let argument = || {
        let test = selected.made_by("SelectV2")?[0].made_by("Less")?;
        Some(test[0].made_by("Abs")?[0]).filter(|x| x.dtype == DType::F32)
    };
    // The builder shares equal nodes, so the same formula gives the very same tensor.
    argument().filter(|&x| approximation(x) == selected).map_or(selected, |x| x.unary("Erfc"))
}

fn approximation(x: Wire<'_>) -> Wire<'_> {
    let number = |number: f64| number.beside(x);
    let polynomial = |which: usize, at| {
        let coefficients = POLYNOMIALS[which];
        coefficients[1..].iter().fold(number(coefficients[0]), |sum, &next| sum * at + next)
    };
    let (size, square) = (x.unary("Abs"), x * x);
    let (exponent, inverse) = (square.unary("Neg"), number(1.0) / square);
    let factor = size.binary("Less", 2.0).select(polynomial(1, inverse), polynomial(2, inverse));
    let tail = exponent.unary("Exp") * (number(1.0) / size) * factor;
    let tail = exponent.binary("Less", -88.7228394).select(number(0.0), tail);
    let far = x.binary("Less", 0.0).select(number(2.0) - tail, tail);
    size.binary("Less", 1.0).select(number(1.0) - x * polynomial(0, square), far)
}
