//! Linear algebra: StableHLO's two ops, and the routines of LAPACK and XLA that JAX calls.

use super::custom::settings;
use super::prelude::*;

pub(super) const OPS: &[Entry] = &[
    ("cholesky_v1", "lower", |cx| cx.give([cholesky(&cx.input(0)?, cx.int("lower")? != 0)?])),
    ("triangular_solve_v1", "left_side lower transpose_a unit_diagonal", |cx| {
        let [is_left, is_lower, is_unit] =
            ["left_side", "lower", "unit_diagonal"].map(|it| cx.int(it));
        let form = b"NNTC"[cx.axis("transpose_a", 4)?];
        cx.give([solve(cx, [is_left? != 0, is_lower? != 0, is_unit? != 0], form)?])
    }),
];

pub(super) fn routine<'a>(cx: &Operation<'_, 'a>, target: &str) -> Results<'a> {
    // After the prefix comes a letter for the type.
    let lapack = || target.strip_prefix("lapack_")?.strip_suffix("_ffi")?.get(1..);
    let letter = |key: &str| Ok::<_, tenrec_core::Error>(settings(cx)?.get(key)?.int()? as u8);
    let (builder, a) = (cx.builder(), || cx.input(0));
    let mut results = match lapack().unwrap_or(target) {
        "potrf" => vec![cholesky(&a()?, letter("uplo")? == b'L')?],
        "trsm" => {
            let flags = [letter("side")? == b'L', letter("uplo")? == b'L', letter("diag")? == b'U'];
            vec![solve(cx, flags, letter("trans_x")?)?]
        }
        "getrf" => builder.node("TenrecPivotedLu", &[a()?.whole()], attrs! {}).1,
        "geqrf" | "Qr" => builder.node("TenrecHouseholder", &[a()?.whole()], attrs! {}).1,
        "orgqr" | "ungqr" | "ProductOfElementaryHouseholderReflectors" => {
            let [packed, tau] = cx.wholes()?;
            vec![packed.binary("TenrecHouseholderProduct", tau.expand(-2))]
        }
        "syevd" | "heevd" => {
            let lower = adjoint_unless(letter("uplo")? == b'L', a()?.whole(), a()?.rank())?;
            let lower = lower.op("MatrixBandPart", &[builder.int(-1), builder.int(0)], attrs! {});
            // TensorFlow's op refuses a matrix that is not finite. Here it must spoil only itself.
            let nan_if_any =
                lower.binary("Sub", lower).binary("Sum", builder.ints(&[-2, -1])).expand(-1);
            let is_finite = nan_if_any.binary("Equal", nan_if_any).expand(-1);
            let finite = is_finite.select(lower, lower.unary("ZerosLike"));
            let [values, vectors] = builder.outputs("SelfAdjointEigV2", &[finite], attrs! {});
            vec![vectors + nan_if_any.expand(-1), values + nan_if_any.cast(values.dtype)]
        }
        "gesdd" => {
            let (a, mode) = (a()?, letter("mode")?);
            let attrs = attrs! { "compute_uv" => mode != b'N', "full_matrices" => mode == b'A' };
            let [values, u, v] = builder.outputs("Svd", &[a.whole()], attrs);
            let v = if mode == b'N' { v } else { adjoint_unless(false, v, a.rank())? };
            vec![a.whole(), values, u, v]
        }
        "gtsv" => {
            let [below, diagonal, above, sides] = cx.wholes()?;
            let x = builder.stack(&[above, diagonal, below], -2).binary("TridiagonalSolve", sides);
            vec![below, diagonal, above, x]
        }
        _ => bail!(Unimplemented, ""),
    };
    // A routine's last result may say whether it failed. Here a failure shows as NaNs.
    if results.len() < cx.op.results.len() {
        let (mut sizes, rank) = (a()?.sizes(), cx.result_type(results.len())?.dims.len());
        sizes.truncate(rank);
        let batch = sizes::vector(builder, &sizes);
        results.push(batch.binary("Fill", builder.int(0)));
    }
    cx.give(results)
}

fn swapped(x: Wire<'_>, rank: usize) -> Result<Wire<'_>> {
    let batch = rank.checked_sub(2).ok_or_else(|| damaged("an operand is no matrix"))?;
    Ok(transposed(x, &Vec::from_iter((0..batch).chain([batch + 1, batch]))))
}

fn conjugate(x: Wire<'_>) -> Wire<'_> {
    if x.dtype.is_complex() { x.unary("Conj") } else { x }
}

fn adjoint_unless(stays: bool, x: Wire<'_>, rank: usize) -> Result<Wire<'_>> {
    if stays { Ok(x) } else { swapped(conjugate(x), rank) }
}

fn cholesky<'a>(a: &Tensor<'a>, is_lower: bool) -> Result<Wire<'a>> {
    let factor = adjoint_unless(is_lower, a.whole(), a.rank())?.unary("Cholesky");
    adjoint_unless(is_lower, factor, a.rank())
}

/// Solves `form(a) x = b`, or `x form(a) = b`. The form is LAPACK's: none, transposed or conjugate.
fn solve<'a>(
    cx: &Operation<'_, 'a>,
    [is_left, is_lower, is_unit]: [bool; 3],
    form: u8,
) -> Result<Wire<'a>> {
    let ([mut a, b], rank) = (cx.wholes()?, cx.input(0)?.rank());
    if is_unit {
        a = a.binary("MatrixSetDiag", a.unary("MatrixDiagPart").unary("OnesLike"));
    }
    // From the right it is the transposed system from the left.
    let is_transposed = (form != b'N') == is_left;
    let a = if (form == b'C') != is_transposed { conjugate(a) } else { a };
    let turned = |x| if is_left { Ok(x) } else { swapped(x, rank) };
    let attrs = attrs! { "lower" => is_lower, "adjoint" => is_transposed };
    turned(a.op("MatrixTriangularSolve", &[turned(b)?], attrs))
}
