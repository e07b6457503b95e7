//! Matrix products and the cross product.

use super::unary::conjugate;
use crate::prelude::*;

const fn plain(name: &'static str, arguments: &'static str, attrs: &'static str) -> Op {
    Op::new(name, arguments, attrs).lower_one(multiply).infer(|cx| {
        cx.dims::<2>(0).and(cx.dims::<2>(1))?;
        product_shape(cx)
    })
}

const fn batched(name: &'static str, arguments: &'static str, attrs: &'static str) -> Op {
    Op::new(name, arguments, attrs)
        .infer(product_shape)
        .lower_one(multiply)
        .gradient(|cx| derive(cx, &gradient))
}

pub(super) const OPS: &[Op] = &[
    plain(
        "MatMul",
        "a: T, b: T -> product: T",
        "transpose_a: bool = false; transpose_b: bool = false; \
         T: {floats, complexes, unsigned, int32, int64}; grad_a: bool = false; \
         grad_b: bool = false",
    )
    .gradient(|cx| derive(cx, &gradient)),
    plain(
        "SparseMatMul",
        "a: Ta, b: Tb -> product: float32",
        "transpose_a: bool = false; transpose_b: bool = false; a_is_sparse: bool = false; \
         b_is_sparse: bool = false; Ta: {float32, bfloat16} = float32; \
         Tb: {float32, bfloat16} = float32",
    )
    .gradient(|cx| derive(cx, &gradient)),
    batched(
        "BatchMatMul",
        "x: T, y: T -> output: T",
        "T: {floats, complexes, int32, int64}; adj_x: bool = false; adj_y: bool = false; \
         grad_x: bool = false; grad_y: bool = false",
    )
    .infer(|cx| {
        let ((left, _), (right, _)) = (split_matrices(cx, 0)?, split_matrices(cx, 1)?);
        left.merge(&right).map_err(|error| error.within("the batch axes do not broadcast here"))?;
        product_shape(cx)
    }),
    batched(
        "BatchMatMulV2",
        "x: T, y: T -> output: T",
        "T: {floats, complexes, unsigned, int16, int32, int64}; adj_x: bool = false; \
         adj_y: bool = false; grad_x: bool = false; grad_y: bool = false",
    ),
    batched(
        "BatchMatMulV3",
        "x: Ta, y: Tb -> output: Tout",
        "Ta: {floats, complexes, signed, uint8}; Tb: {floats, complexes, signed, uint8}; \
         Tout: {floats, complexes, int16, int32, int64}; adj_x: bool = false; \
         adj_y: bool = false; grad_x: bool = false; grad_y: bool = false",
    ),
    Op::new("Cross", "a: T, b: T -> product: T", "T: {reals}")
        .infer(cross_shape)
        .lower_one(cross)
        .gradient(|cx| {
            derive(cx, &|f| {
                let (a, b, dz) = (f.inputs[0], f.inputs[1], f.upstream);
                Ok(vec![Some(b.with("Cross", dz)), Some(dz.with("Cross", a))])
            })
        }),
];

/// The batch shape of an input that holds matrices, and their rows and columns.
pub(super) fn split_matrices(cx: &Infer<'_>, input: usize) -> Result<(PartialShape, [Dim; 2])> {
    cx.check_min_rank(input, 2)?;
    Ok(match cx.shape(input).dims().and_then(<[Dim]>::split_last_chunk) {
        Some((batch, matrix)) => (batch.iter().copied().collect(), *matrix),
        None => (PartialShape::unknown(), [None; 2]),
    })
}

/// The batched ops take adjoints, which also conjugate, and the others take transposes.
fn is_batched(attrs: &Attrs) -> bool {
    attrs.contains("adj_x")
}

fn flip_names(attrs: &Attrs) -> [&'static str; 2] {
    if is_batched(attrs) { ["adj_x", "adj_y"] } else { ["transpose_a", "transpose_b"] }
}

fn flips(attrs: &Attrs) -> Result<[bool; 2]> {
    let [left, right] = flip_names(attrs);
    Ok([attrs.bool(left)?, attrs.bool(right)?])
}

fn product_shape(cx: &Infer<'_>) -> Result<Shapes> {
    let ((left_batch, left), (right_batch, right)) =
        (split_matrices(cx, 0)?, split_matrices(cx, 1)?);
    let [flip_left, flip_right] = flips(cx.attrs)?.map(usize::from);
    infer::same_dim("the inner sizes", left[1 - flip_left], right[flip_right])?;
    let batch = match is_batched(cx.attrs) {
        true => left_batch.broadcast(&right_batch)?,
        false => PartialShape::scalar(),
    };
    infer::one(extended(&batch, &[left[flip_left], right[1 - flip_right]]))
}

fn multiply(cx: &mut Lower<'_>) -> Result<Val> {
    let (flips, dtype) = (flips(cx.attrs)?, cx.output_dtype(0));
    let mut operands: [Val; 2] = cx.args();
    for (operand, flip) in operands.iter_mut().zip(flips) {
        *operand = cx.cast(*operand, dtype)?;
        if flip && is_batched(cx.attrs) {
            *operand = conjugate(cx, *operand)?;
        }
    }
    let [mut a, b] = operands;
    let (left, right) = (cx.shape(a), cx.shape(b));
    // Against a single matrix, a batch is one tall matrix.
    if !flips[0] && right[..right.rank() - 2].iter().all(|&dim| dim == 1) {
        let (rows, depth) = left.split_at(left.rank() - 1);
        a = cx.reshape(a, [rows.iter().product(), depth[0]])?;
    }
    cx.matmul(a, b, flips)
}

fn gradient<'a>(f: &Forward<'a>) -> Partials<'a> {
    let (dz, [flip_a, flip_b]) = (f.upstream, flips(f.attrs)?);
    let [a, b] = [0, 1].map(|input| f.inputs[input].cast(dz.dtype()));
    let name = if is_batched(f.attrs) { "BatchMatMulV2" } else { "MatMul" };
    let [left, right] = flip_names(f.attrs);
    let factors = [
        if flip_a { (b, dz, [flip_b, true]) } else { (dz, b, [false, !flip_b]) },
        if flip_b { (dz, a, [true, flip_a]) } else { (a, dz, [!flip_a, false]) },
    ];
    let partials = factors.into_iter().zip(&f.inputs).map(|((x, y, flips), &input)| {
        let product = x.call(name, &[y], attrs! {}.with(left, flips[0]).with(right, flips[1]));
        let summed = if is_batched(f.attrs) { product.summed_like(input) } else { product };
        Some(summed.cast(input.dtype()))
    });
    Ok(partials.collect())
}

fn cross_shape(cx: &Infer<'_>) -> Result<Shapes> {
    let shapes = infer::same_shapes(cx)?;
    let has_triples = shapes[0].dims().is_none_or(|dims| matches!(dims, [.., None | Some(3)]));
    ensure!(has_triples, "the last axis must have size 3");
    Ok(shapes)
}

fn cross(cx: &mut Lower<'_>) -> Result<Val> {
    let [a, b] = cx.args();
    let axis = cx.rank(a) - 1;
    let mut components = Vec::new();
    for (i, j) in [(1, 2), (2, 0), (0, 1)] {
        let [ai, aj, bi, bj] =
            [(a, i), (a, j), (b, i), (b, j)].map(|(x, at)| cx.narrow(x, axis, at, 1));
        let (forward, backward) = (cx.mul(ai?, bj?)?, cx.mul(aj?, bi?)?);
        components.push(cx.sub(forward, backward)?);
    }
    cx.concat(&components, axis)
}
