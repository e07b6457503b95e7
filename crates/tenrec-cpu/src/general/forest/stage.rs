//! Consecutive trees that vote on a block of rows.

use std::ops::Range;

use tenrec_core::prim::{Forest, Split};
use tenrec_core::{Result, try_with_capacity};

use super::kinds::Kinds;
use super::ranks::Scales;
use super::sets::Sets;
use super::trees::Tree;
use crate::general::launch::Operands;
use crate::simd::Simd;

pub(super) struct Stage {
    scales: Scales,
    trees: Vec<(Tree, Kinds)>,
    /// The most sets that a tree works in.
    tree_sets: usize,
}

impl Stage {
    pub fn new(forest: Forest, operands: Operands<'_>, own: Range<usize>) -> Result<Stage> {
        let first_leaf = |tree: usize| operands.input::<u32>(2)[tree] as usize;
        let first_split = |tree: usize| first_leaf(tree) - tree;
        let base = first_split(own.start);
        let splits = &operands.input::<Split>(1)[base..first_split(own.end)];
        let (scales, digits) = Scales::new(splits, forest.features)?;
        let mut trees = try_with_capacity(own.len())?;
        for tree in own {
            let leaves = first_leaf(tree)..first_leaf(tree + 1);
            let (kinds, of_leaves) = Kinds::new(operands.input(3), forest.leaves, leaves)?;
            let at = first_split(tree) - base..first_split(tree + 1) - base;
            let tree = Tree::new(&splits[at.clone()], &digits[at], &of_leaves, kinds.bits)?;
            trees.push((tree, kinds));
        }
        let tree_sets = trees.iter().map(|(tree, _)| tree.sets()).max().unwrap_or(0);
        Ok(Stage { scales, trees, tree_sets })
    }

    /// Adds the leaves to the `[classes, rows]` sums. Feature `f` starts at `x[f * stride]`.
    #[inline(always)]
    pub fn vote<V: Simd>(&self, x: &[f32], stride: usize, sums: &mut [f32]) -> Result<()> {
        let mut sets = Sets::<V>::new(self.scales.sets + self.tree_sets)?;
        let (ranks, sets) = sets.as_mut_slice().split_at_mut(self.scales.sets);
        self.scales.rank(x, stride, ranks);
        let mut planes = [V::zero(); u32::BITS as usize];
        for (tree, kinds) in &self.trees {
            let planes = &mut planes[..kinds.bits];
            tree.descend(ranks, sets, planes);
            kinds.add(planes, sums);
        }
        Ok(())
    }
}
