//! Decision forests.
//!
//! `nodes` lists the trees one after another, each in preorder: the feature that a split tests, or
//! -1 for a leaf. That leaves no links that could stray or loop. `thresholds` has an entry for each
//! split and `weights` a row for each leaf, in the same order.

use tenrec_core::prim::{Forest, Split};

use crate::prelude::*;

const TREES: &[&str] = &["nodes", "thresholds", "weights"];
const MAX_NODES: usize = 1 << 28;

pub(super) const OPS: &[Op] = &[
    Op::new(
        "TenrecForestClass",
        "features: float32, nodes: int32, thresholds: float32, weights: float32 -> class: int32",
        "",
    )
    .reads_on_host(TREES)
    .infer(|cx| shape(cx, false))
    .lower_one(|cx| evaluate(cx, true)),
    Op::new(
        "TenrecForestSums",
        "features: float32, nodes: int32, thresholds: float32, weights: float32 -> sums: float32",
        "",
    )
    .reads_on_host(TREES)
    .infer(|cx| shape(cx, true))
    .lower_one(|cx| evaluate(cx, false)),
];

fn shape(cx: &Infer<'_>, has_classes: bool) -> Result<Shapes> {
    cx.check_min_rank(0, 1)?;
    let ([nodes], [_], [_, classes]) = (cx.dims(1)?, cx.dims(2)?, cx.dims(3)?);
    let is_sized = nodes.is_none_or(|nodes| (1..=MAX_NODES).contains(&nodes));
    ensure!(is_sized, "a forest must have 1 to {MAX_NODES} nodes");
    ensure!(classes != Some(0), "a forest needs at least one class");
    let Some(dims) = cx.shape(0).dims() else { return infer::like_input(cx) };
    let classes = has_classes.then_some(classes);
    infer::one(PartialShape::from_iter(classes.into_iter().chain(dims[1..].iter().copied())))
}

fn evaluate(cx: &mut Lower<'_>, picks_winner: bool) -> Result<Val> {
    let (x, shape) = (cx.input(0), cx.shape(cx.input(0)));
    let (features, rows) = (shape[0], shape[1..].iter().product());
    let Trees { splits, firsts, longest_walk } =
        Trees::parse(cx.value(1)?.as_slice()?, cx.value(2)?.as_slice()?, features)?;
    let (trees, weights) = (firsts.len() - 1, cx.value(3)?);
    let (leaves, given, classes) = (firsts[trees] as usize, weights.shape()[0], weights.shape()[1]);
    ensure!(given == leaves, "the forest has {leaves} leaves, but weights for {given}");
    let weights = weights.as_slice::<f32>()?;
    let mut by_class = try_with_capacity(weights.len())?;
    (0..classes).for_each(|class| by_class.extend(weights[class..].iter().step_by(classes)));
    let constants = [
        Value::vector::<u32>(bytemuck::cast_slice(&splits))?,
        Value::vector(&firsts)?,
        Value::vector::<f32>(&by_class)?,
        Value::vector(&decisive_leads(&firsts, weights, classes)?)?,
    ];
    let inputs = Vec::from_iter([x].into_iter().chain(constants.map(|value| cx.constant(value))));
    let forest = Forest { rows, features, classes, trees, leaves, longest_walk, picks_winner };
    let (dtype, shape) = (cx.output_dtype(0), cx.output_shape(0)?);
    cx.prim(Prim::Forest(forest), &inputs, dtype, shape)
}

/// The operands of [`Forest`] that give its structure.
struct Trees {
    splits: Vec<Split>,
    firsts: Vec<u32>,
    longest_walk: usize,
}

impl Trees {
    fn parse(nodes: &[i32], thresholds: &[f32], features: usize) -> Result<Trees> {
        let (wanted, given) = (nodes.iter().filter(|&&node| node != -1).count(), thresholds.len());
        ensure!(wanted == given, "the forest has {wanted} splits, but {given} thresholds");
        let (mut splits, mut firsts) = (try_with_capacity::<Split>(given)?, vec![0]);
        // The splits above the next node. One whose `middle` is still 0 has it on its left.
        let mut path: Vec<usize> = Vec::new();
        let (mut leaves, mut depth, mut longest_walk) = (0, 0, 0);
        for &node in nodes {
            if node != -1 {
                let exists = usize::try_from(node).is_ok_and(|feature| feature < features);
                ensure!(exists, "the forest tests feature {node}, but there are only {features}");
                let (feature, threshold) = (node as u32, thresholds[splits.len()]);
                path.push(splits.len());
                splits.push(Split { feature, threshold, first: leaves, middle: 0, end: 0 });
                continue;
            }
            (leaves, depth) = (leaves + 1, depth.max(path.len()));
            while let Some(finished) = path.pop_if(|split| splits[*split].middle != 0) {
                splits[finished].end = leaves;
            }
            match path.last() {
                Some(&parent) => splits[parent].middle = leaves,
                None => {
                    firsts.push(leaves);
                    longest_walk += std::mem::take(&mut depth);
                }
            }
        }
        ensure!(path.is_empty(), "the forest's last tree lacks some of its leaves");
        Ok(Trees { splits, firsts, longest_walk })
    }
}

/// For each tree, the most that the later ones can narrow a lead, rounding included.
fn decisive_leads(firsts: &[u32], weights: &[f32], classes: usize) -> Result<Vec<f32>> {
    let is_weight = |weight: &f32| (0.0..f32::INFINITY).contains(weight);
    ensure!(weights.iter().all(is_weight), "a leaf's weights must be finite, and not negative");
    let heaviest = Vec::from_iter(firsts.windows(2).map(|ends| {
        let tree = &weights[ends[0] as usize * classes..ends[1] as usize * classes];
        f64::from(tree.iter().copied().fold(0.0, f32::max))
    }));
    let total: f64 = heaviest.iter().sum();
    ensure!(total < f64::from(f32::MAX) / 2.0, "the forest's weights are too large to add up");
    // Each addition moves each of two sums by half a unit in its last place at most.
    let rounding = 2.0 * total * f64::from(f32::EPSILON) * (heaviest.len() + 2) as f64;
    let leads = heaviest.iter().scan(total, |remaining, weight| {
        *remaining -= weight;
        Some((*remaining + rounding) as f32)
    });
    Ok(leads.collect())
}
