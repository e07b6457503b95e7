//! Attention in the ways that libraries write it.

use fastrand::Rng;

use super::*;

const BATCH: usize = 2;
const HEADS: usize = 3;
const KEYS: usize = 21;
const DEPTH: usize = 8;

#[derive(Clone, Copy, Debug)]
enum Products {
    Einsum,
    /// As Keras 2 has it, with the keys first.
    ReversedEinsum,
    BatchMatMul,
    /// With the heads in the batch axis, except where the mask is applied.
    FlatBatchMatMul,
}

type Adjust = fn(&mut Builder, Wire, Wire) -> Wire;

fn unchanged(_: &mut Builder, scores: Wire, _: Wire) -> Wire {
    scores
}

fn select(b: &mut Builder, seen: Wire, scores: Wire, fill: f32) -> Wire {
    let fill = b.constant(scalar(fill));
    b.op("SelectV2", &[seen, scores, fill])
}

fn penalty(b: &mut Builder, seen: Wire) -> Wire {
    let hidden = b.op("LogicalNot", &[seen]);
    let hidden = b.with("Cast", attrs! { "DstT" => DType::F32 }, &[hidden]);
    b.by("Mul", hidden, scalar(1e9f32))
}

/// The kernels for a graph that applies `before` and `after` around its softmax. It must also give
/// what it gives without optimisation.
#[track_caller]
fn kernels(products: Products, queries: usize, before: Adjust, after: Adjust) -> Vec<String> {
    let (mut b, rng) = (Builder::default(), &mut Rng::with_seed(3));
    let mut feeds = Vec::from(
        [queries, KEYS, KEYS]
            .map(|rows| (b.placeholder(DType::F32), noise(rng, &[BATCH, rows, HEADS, DEPTH]))),
    );
    let ([q, k, v], seen) = ([0, 1, 2].map(|at| feeds[at].0), b.placeholder(DType::Bool));
    // The last queries see nothing.
    let bools =
        (0..BATCH * queries * KEYS).map(|at| at / KEYS != BATCH * queries - 1 && rng.bool());
    feeds.push((
        seen,
        Value::from_bools([BATCH, 1, queries, KEYS], &Vec::from_iter(bools)).unwrap(),
    ));

    let einsum = |b: &mut Builder, equation: &str, x, y| {
        b.with("Einsum", attrs! { "equation" => equation }, &[x, y])
    };
    let swap = |b: &mut Builder, x| b.by("Transpose", x, vector(&[0, 2, 1, 3]));
    let regroup = |b: &mut Builder, x, batch: &[usize], columns: usize| match products {
        Products::FlatBatchMatMul => {
            let sizes = batch.iter().map(|&size| size as i32).chain([-1, columns as i32]);
            b.by("Reshape", x, vector(&Vec::from_iter(sizes)))
        }
        _ => x,
    };
    let by_head = |b: &mut Builder, x| {
        let x = swap(b, x);
        regroup(b, x, &[BATCH * HEADS], DEPTH)
    };
    let scores = match products {
        Products::Einsum => einsum(&mut b, "btnh,bsnh->bnts", q, k),
        Products::ReversedEinsum => einsum(&mut b, "aecd,abcd->acbe", k, q),
        _ => {
            let factors = [q, k].map(|x| by_head(&mut b, x));
            let scores = b.with("BatchMatMulV2", attrs! { "adj_y" => true }, &factors);
            regroup(&mut b, scores, &[BATCH, HEADS], KEYS)
        }
    };
    let scores = before(&mut b, scores, seen);
    let weights = b.op("Softmax", &[scores]);
    let weights = after(&mut b, weights, seen);
    let y = match products {
        Products::Einsum => einsum(&mut b, "bnts,bsnh->btnh", weights, v),
        Products::ReversedEinsum => einsum(&mut b, "aecd,acbe->abcd", v, weights),
        _ => {
            let factors = [regroup(&mut b, weights, &[BATCH * HEADS], KEYS), by_head(&mut b, v)];
            let y = b.op("BatchMatMulV2", &factors);
            let y = regroup(&mut b, y, &[BATCH, HEADS], DEPTH);
            swap(&mut b, y)
        }
    };
    let (result, kernels) = b.start(Options::default()).trace(&feeds, y);
    let plain = b.start(Options { optimize: false, ..Options::default() }).get(&feeds, y);
    assert_close(&result, &plain, &format!("{products:?}"));
    kernels
}

#[test]
fn attention_is_one_kernel_however_it_is_written() {
    use Products::*;
    let spellings: [(Adjust, Adjust); 7] = [
        (unchanged, unchanged),
        (|b, x, _| b.by("RealDiv", x, scalar(3f32)), unchanged),
        (|b, x, seen| select(b, seen, x, -1e9), unchanged),
        (|b, x, seen| select(b, seen, x, -1e9), |b, x, seen| select(b, seen, x, 0.0)),
        (
            |b, x, seen| {
                let (x, penalty) = (b.by("Mul", x, scalar(0.3f32)), penalty(b, seen));
                b.op("Sub", &[x, penalty])
            },
            unchanged,
        ),
        (
            |b, x, seen| {
                let x = b.by("AddV2", x, noise(&mut Rng::with_seed(4), &[HEADS, 1, KEYS]));
                let (x, fill) = (b.by("Mul", x, scalar(2f32)), b.constant(scalar(-1e4f32)));
                b.op("SelectV2", &[seen, fill, x])
            },
            unchanged,
        ),
        (
            |b, x, seen| {
                let shape = b.op("Shape", &[x]);
                let all = b.by("Fill", shape, Value::from_bools([], &[true]).unwrap());
                let seen = b.op("LogicalAnd", &[all, seen]);
                select(b, seen, x, f32::MIN)
            },
            unchanged,
        ),
    ];
    for products in [Einsum, ReversedEinsum, BatchMatMul, FlatBatchMatMul] {
        for (index, (before, after)) in spellings.into_iter().enumerate() {
            for queries in [1, 21, 40] {
                let mut found = kernels(products, queries, before, after);
                let moves_heads = matches!(products, FlatBatchMatMul);
                found.retain(|kernel| kernel != "map" && !(moves_heads && kernel == "copy"));
                assert_eq!(found, ["attention"], "{products:?}, spelling {index}, {queries}");
            }
        }
    }
}

#[test]
fn a_causal_mask_of_running_sums_takes_no_scan() {
    let causal: Adjust = |b, x, _| {
        let (shape, one) = (b.constant(vector(&[1, 60, KEYS as i32])), b.constant(scalar(1)));
        let ones = b.op("Fill", &[shape, one]);
        let [rows, columns] = [(1, false), (2, true)].map(|(axis, exclusive)| {
            let axis = b.constant(scalar(axis));
            b.with("Cumsum", attrs! { "exclusive" => exclusive }, &[ones, axis])
        });
        let seen = b.op("Greater", &[rows, columns]);
        select(b, seen, x, -1e9)
    };
    let mut found = kernels(Products::Einsum, 60, causal, unchanged);
    found.retain(|kernel| kernel != "copy");
    assert_eq!(found, ["map", "attention"]);
}

#[test]
fn what_only_resembles_attention_keeps_its_softmax() {
    let spellings: [(Adjust, Adjust); 5] = [
        (|b, x, _| b.op("Tanh", &[x]), unchanged),
        (|b, x, _| b.op("Mul", &[x, x]), unchanged),
        (unchanged, |b, x, seen| select(b, seen, x, 0.0)),
        (|b, x, seen| select(b, seen, x, -1e9), |b, x, seen| select(b, seen, x, 0.5)),
        (
            |b, x, seen| {
                let x = select(b, seen, x, -3.0);
                b.by("Mul", x, scalar(2f32))
            },
            unchanged,
        ),
    ];
    for (before, after) in spellings {
        assert!(kernels(Products::Einsum, 9, before, after).contains(&"softmax".into()));
    }
}
