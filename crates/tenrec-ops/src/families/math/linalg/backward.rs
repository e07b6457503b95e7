//! The gradient rules of matrix functions and decompositions.

use crate::prelude::*;

/// The product of two batches of matrices, each transposed if asked.
fn product<'a>(a: Sym<'a>, b: Sym<'a>, [flip_a, flip_b]: [bool; 2]) -> Sym<'a> {
    a.call("BatchMatMulV2", &[b], attrs! {"adj_x" => flip_a, "adj_y" => flip_b})
}

fn transposed(x: Sym<'_>) -> Sym<'_> {
    x.call("Einsum", &[], attrs! {"equation" => "...ij->...ji"})
}

fn triangle(x: Sym<'_>, is_lower: bool) -> Sym<'_> {
    let [below, above] = if is_lower { [-1, 0] } else { [0, -1] };
    x.call("MatrixBandPart", &[x.index(below), x.index(above)], attrs! {})
}

/// The lower triangle with half the diagonal, so that adding its transpose mirrors that triangle.
fn lower_half(x: Sym<'_>) -> Sym<'_> {
    triangle(x.with("MatrixSetDiag", x.op("MatrixDiagPart") * 0.5), true)
}

pub(super) fn inverse<'a>(f: &Forward<'a>) -> Partials<'a> {
    let dx = -product(f.output, product(f.upstream, f.output, [false, true]), [true, false]);
    Ok(vec![Some(if f.attrs.bool("adjoint")? { transposed(dx) } else { dx })])
}

pub(super) fn determinant<'a>(f: &Forward<'a>) -> Partials<'a> {
    let of_logarithm =
        f.later_outputs.first().map_or_else(|| f.upstream * f.output, |later| later.1);
    let last = f.output.index(-1);
    let inverse = f.inputs[0].call("MatrixInverse", &[], attrs! {"adjoint" => true});
    Ok(vec![Some(inverse * of_logarithm.with("ExpandDims", last).with("ExpandDims", last))])
}

pub(super) fn solve<'a>(f: &Forward<'a>) -> Partials<'a> {
    let (matrix, is_adjoint) = (f.inputs[0], f.attrs.bool("adjoint")?);
    let d_rhs = matrix.call(f.name, &[f.upstream], f.attrs.clone().with("adjoint", !is_adjoint));
    let [left, right] = if is_adjoint { [f.output, d_rhs] } else { [d_rhs, f.output] };
    let whole = -product(left, right, [false, true]);
    let read = f.attrs.bool("lower").map_or(whole, |is_lower| triangle(whole, is_lower));
    Ok(vec![Some(read.summed_like(matrix)), Some(d_rhs.summed_like(f.inputs[1]))])
}

/// As in TensorFlow, it is the symmetric gradient, although the op reads only one triangle.
pub(super) fn cholesky<'a>(f: &Forward<'a>) -> Partials<'a> {
    let divided = |x| f.output.call("MatrixTriangularSolve", &[x], attrs! {"adjoint" => true});
    let dx = divided(transposed(divided(lower_half(product(f.output, f.upstream, [true, false])))));
    Ok(vec![Some((dx + transposed(dx)) * 0.5)])
}

/// For a reduced decomposition of a matrix that is not wide. Others fail on their shapes.
pub(super) fn qr<'a>(f: &Forward<'a>) -> Partials<'a> {
    ensure!(
        !f.attrs.bool("full_matrices")?,
        Unimplemented,
        "Qr has no gradient with 'full_matrices'"
    );
    let (q, dq, (r, dr)) = (f.output, f.upstream, f.later_outputs[0]);
    let half = lower_half(product(r, dr, [false, true]) - product(dq, q, [true, false]));
    let scaled = dq + product(q, half + transposed(half), [false; 2]);
    let dx = r.call("MatrixTriangularSolve", &[transposed(scaled)], attrs! {"lower" => false});
    Ok(vec![Some(transposed(dx))])
}

pub(super) fn eigen<'a>(f: &Forward<'a>) -> Partials<'a> {
    let (values, (mut vectors, d_vectors)) = (f.output, f.later_outputs[0]);
    let mut middle = f.upstream.op("MatrixDiag");
    if !f.attrs.bool("compute_v")? {
        vectors = f.inputs[0].call_all("SelfAdjointEigV2", &[], attrs! {})[1];
    } else if f.uses_later_outputs {
        let [row, column] = [-2, -1].map(|axis| values.with("ExpandDims", values.index(axis)));
        middle = middle + product(vectors, d_vectors, [true, false]).with("DivNoNan", row - column);
    }
    let dx = product(vectors, product(middle, vectors, [false, true]), [false; 2]);
    Ok(vec![Some(lower_half(dx + transposed(dx)))])
}

pub(super) fn svd<'a>(f: &Forward<'a>) -> Partials<'a> {
    ensure!(
        !f.uses_later_outputs,
        Unimplemented,
        "Svd has a gradient for the singular values only"
    );
    let parts = f.inputs[0].call_all("Svd", &[], attrs! {});
    let weighted = parts[1] * f.upstream.with("ExpandDims", f.upstream.index(-2));
    Ok(vec![Some(product(weighted, parts[2], [false, true]))])
}
