//! Small vectors and symmetric matrices, one per element, given as a list of their entries.

use crate::prelude::*;

/// The largest root of `t^3 - 3 t = 2 r` for `r` from 0 to 1, as a polynomial in `r` with its
/// highest power first. It stands for `2 cos(acos(r) / 3)`, which GPUs compute only roughly.
const LARGEST_ROOT: [f64; 8] = [
    0.001_107_471,
    -0.005_924_558,
    0.015_438_753,
    -0.028_655_645,
    0.048_812_189,
    -0.096_159_419,
    0.333_330_396,
    1.732_050_829,
];

pub(super) const OPS: &[Op] = &[
    Op::new("TenrecHypot", "entries: N*float32 -> length: float32", "N: int >= 1")
        .infer(infer::same_shapes)
        .lower_one(|cx| {
            let squares = sum_of_squares(cx, cx.inputs)?;
            cx.unary(UnaryOp::Sqrt, squares)
        }),
    Op::new(
        "TenrecEigenvalues",
        "diagonal: N*float32, off_diagonal: M*float32 -> eigenvalues: N*float32",
        "N: int >= 2; M: int >= 1",
    )
    .infer(|cx| {
        let sizes = (cx.attrs.size("N")?, cx.attrs.size("M")?);
        ensure!(matches!(sizes, (2, 1) | (3, 3)), "the matrices must be 2 x 2 or 3 x 3");
        Ok(smallvec![infer::same_shapes(cx)?.remove(0); sizes.0])
    })
    .lower(|cx| if cx.inputs.len() == 3 { of_two(cx) } else { of_three(cx) }),
];

fn sum_of_squares(cx: &mut Lower<'_>, entries: &[Val]) -> Result<Val> {
    let first = cx.mul(entries[0], entries[0])?;
    entries[1..].iter().try_fold(first, |sum, &entry| {
        let square = cx.mul(entry, entry)?;
        cx.add(sum, square)
    })
}

/// Outputs `middle + spread` and `middle - spread`.
fn of_two(cx: &mut Lower<'_>) -> Result<()> {
    let [a, b, ab] = cx.args();
    let (sum, difference) = (cx.add(a, b)?, cx.sub(a, b)?);
    let (middle, half) = (cx.mul(sum, 0.5)?, cx.mul(difference, 0.5)?);
    let squares = sum_of_squares(cx, &[half, ab])?;
    let spread = cx.unary(UnaryOp::Sqrt, squares)?;
    [cx.add(middle, spread)?, cx.sub(middle, spread)?].into_iter().try_for_each(|y| cx.output(y))
}

/// The eigenvalues are `mean + scale * t` for the roots of `t^3 - 3 t = 2 r`.
fn of_three(cx: &mut Lower<'_>) -> Result<()> {
    let [a, b, c, ab, ac, bc] = cx.args();
    let sum = cx.add(a, b)?;
    let sum = cx.add(sum, c)?;
    let mean = cx.mul(sum, 1.0 / 3.0)?;
    let diagonal = [cx.sub(a, mean)?, cx.sub(b, mean)?, cx.sub(c, mean)?];
    let (on, off) = (sum_of_squares(cx, &diagonal)?, sum_of_squares(cx, &[ab, ac, bc])?);
    let (on, off) = (cx.mul(on, 1.0 / 6.0)?, cx.mul(off, 1.0 / 3.0)?);
    let variance = cx.add(on, off)?;
    let scale = cx.unary(UnaryOp::Sqrt, variance)?;
    let divisor = cx.max(scale, 1e-18)?;
    let inverse = cx.div(1.0, divisor)?;
    let mut entries = [diagonal[0], diagonal[1], diagonal[2], ab, ac, bc];
    for entry in &mut entries {
        *entry = cx.mul(*entry, inverse)?;
    }
    let twice_r = determinant(cx, entries)?;

    // For r >= 0 the largest root stands apart. A negative r mirrors all three.
    let (is_mirrored, size) = (cx.less(twice_r, 0.0)?, cx.unary(UnaryOp::Abs, twice_r)?);
    let r = cx.mul(size, 0.5)?;
    let r = cx.min(r, 1.0)?;
    let mut apart = cx.scalar(DType::F32, LARGEST_ROOT[0])?;
    for coefficient in &LARGEST_ROOT[1..] {
        let product = cx.mul(apart, r)?;
        apart = cx.add(product, *coefficient)?;
    }
    // The other two are -t / 2 +- sqrt(3 / 2 (1 - r) (t + 2)) / (t + 1).
    let (slack, above) = (cx.sub(1.0, r)?, cx.add(apart, 2.0)?);
    let product = cx.mul(slack, above)?;
    let product = cx.mul(product, 1.5)?;
    let (root, divisor) = (cx.unary(UnaryOp::Sqrt, product)?, cx.add(apart, 1.0)?);
    let (spread, centre) = (cx.div(root, divisor)?, cx.mul(apart, -0.5)?);
    let roots = [apart, cx.add(centre, spread)?, cx.sub(centre, spread)?];
    for rank in 0..3 {
        let mirrored = cx.unary(UnaryOp::Neg, roots[2 - rank])?;
        let root = cx.select(is_mirrored, mirrored, roots[rank])?;
        let offset = cx.mul(root, scale)?;
        let eigenvalue = cx.add(mean, offset)?;
        cx.output(eigenvalue)?;
    }
    Ok(())
}

fn determinant(cx: &mut Lower<'_>, [a, b, c, ab, ac, bc]: [Val; 6]) -> Result<Val> {
    let mut term = |factor, [p, q, r, s]: [Val; 4]| {
        let (left, right) = (cx.mul(p, q)?, cx.mul(r, s)?);
        let minor = cx.sub(left, right)?;
        cx.mul(factor, minor)
    };
    let [x, y, z] =
        [term(a, [b, c, bc, bc])?, term(ab, [bc, ac, ab, c])?, term(ac, [ab, bc, b, ac])?];
    let sum = cx.add(x, y)?;
    cx.add(sum, z)
}
