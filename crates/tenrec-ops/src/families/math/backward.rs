//! The gradient rules of running totals, segments and special functions.

use crate::prelude::*;

/// A running total of `x` with the op's attrs, from the same end or from the other one.
fn running<'a>(f: &Forward<'a>, op: &str, x: Sym<'a>, is_flipped: bool) -> Result<Sym<'a>> {
    let reverse = f.attrs.bool("reverse")? != is_flipped;
    Ok(x.call(op, &[f.inputs[1]], f.attrs.clone().with("reverse", reverse)))
}

pub(super) fn cumsum<'a>(f: &Forward<'a>) -> Partials<'a> {
    Ok(vec![Some(running(f, "Cumsum", f.upstream, true)?)])
}

/// An element's own factor is divided out. For the first zero that takes products without it.
pub(super) fn cumprod<'a>(f: &Forward<'a>) -> Partials<'a> {
    let x = f.inputs[0];
    let is_zero = x.with("Equal", x.number(0.0));
    let zeros = is_zero.cast(DType::I32).call(
        "Cumsum",
        &[f.inputs[1]],
        attrs! {"reverse" => f.attrs.bool("reverse")?},
    );
    let is_first = is_zero.with("LogicalAnd", zeros.with("Equal", zeros.number(1.0)));
    let without = running(f, "Cumprod", is_first.choose(x.number(1.0), x), false)?;
    let [first, others] = [without, f.output].map(|y| running(f, "Cumsum", y * f.upstream, true));
    Ok(vec![Some(is_first.choose(first?, others?.with("DivNoNan", x)))])
}

/// The sums stay in logarithms, so the positive and the negative gradients are summed apart.
pub(super) fn cumulative_logsumexp<'a>(f: &Forward<'a>) -> Partials<'a> {
    let x = f.inputs[0];
    let nothing = x.number(if x.dtype() == DType::F16 { -6e4 } else { -1e38 });
    let [gains, losses] = [f.upstream, -f.upstream].map(|up| {
        let logs = up.with("Greater", up.number(0.0)).choose(up.op("Log") - f.output, nothing);
        running(f, f.name, logs, true).map(|sums| (sums + x).op("Exp"))
    });
    Ok(vec![Some(gains? - losses?)])
}

/// For every kind of segment total, sorted or not. Elements that tie for an extreme share it.
pub(super) fn segments<'a>(f: &Forward<'a>) -> Partials<'a> {
    let (x, ids, first) = (f.inputs[0], f.inputs[1].cast(DType::I32), f.output.index(0));
    let count = f.output.shape().between(first, first.index(1)).with("Sum", first);
    // Rows with a negative id were dropped, so they get a row of zeros that is added at the front.
    let rows = (ids + 1.0).with("Maximum", first);
    let of_own = |totals: Sym<'a>| {
        let zeros = totals.op("ZerosLike").call("Sum", &[first], attrs! {"keep_dims" => true});
        zeros.call("ConcatV2", &[totals, first], attrs! {}).call(
            "GatherV2",
            &[rows, first],
            attrs! {},
        )
    };
    let total = |op, x: Sym<'a>| of_own(x.call(op, &[ids, count], attrs! {}));
    let shares = |x: Sym<'a>| x.with("DivNoNan", total("UnsortedSegmentSum", x));
    let up = of_own(f.upstream);
    Ok(vec![Some(match f.name {
        name if name.contains("Sum") => up,
        name if name.contains("Mean") => up * shares(x.op("OnesLike")),
        name if name.contains("Prod") => {
            let is_zero = x.with("Equal", x.number(0.0));
            let (factors, zeros) = (is_zero.choose(x.number(1.0), x), is_zero.cast(DType::I32));
            let others = total("UnsortedSegmentProd", factors) / factors;
            up * others.only_where(total("UnsortedSegmentSum", zeros).with("Equal", zeros))
        }
        _ => up * shares(x.with("Equal", of_own(f.output)).cast(x.dtype())),
    })])
}

/// For the last argument. The others are parameters, for which there is no closed form.
pub(super) fn special<'a>(f: &Forward<'a>) -> Partials<'a> {
    let (last, a) = (f.inputs.len() - 1, f.inputs[0]);
    ensure!(
        !f.wanted[..last].contains(&true),
        Unimplemented,
        "{} has a gradient for its last input only",
        f.name
    );
    let (x, lgamma) = (f.inputs[last], |x: Sym<'a>| x.op("Lgamma"));
    let density = || ((a - 1.0).with("Xlogy", x) - x - lgamma(a)).op("Exp");
    let slope = match f.name {
        "Igamma" => density(),
        "Igammac" => -density(),
        "Polygamma" => (a + 1.0).with("Polygamma", x),
        "Zeta" => -(a * (a + 1.0).with("Zeta", x)),
        _ => {
            let b = f.inputs[1];
            let log_beta = lgamma(a) + lgamma(b) - lgamma(a + b);
            ((a - 1.0).with("Xlogy", x) + (b - 1.0).with("Xlog1py", -x) - log_beta).op("Exp")
        }
    };
    let mut partials = vec![None; last];
    partials.push(Some((f.upstream * slope).summed_like(x)));
    Ok(partials)
}

pub(super) fn bessel_i1e<'a>(x: Sym<'a>, y: Sym<'a>) -> Sym<'a> {
    let slope = x.op("BesselI0e") - y * x.op("Sign") - y / x;
    x.with("Equal", x.number(0.0)).choose(x.number(0.5), slope)
}

/// For the ops that take a function's result `y` and its gradient, and are linear in the latter.
pub(crate) fn from_result<'a>(f: &Forward<'a>) -> Partials<'a> {
    let (y, dy, up) = (f.inputs[0], f.inputs[1], f.upstream);
    let curvature = match f.name {
        "TanhGrad" | "ReciprocalGrad" | "InvGrad" => y * -2.0,
        "SigmoidGrad" => 1.0 - y * 2.0,
        "SqrtGrad" => -0.5 / (y * y),
        _ => y * y * -1.5,
    };
    Ok(vec![Some(up * dy * curvature), Some(y.with(f.name, up))])
}
