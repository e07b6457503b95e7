//! The geometry of attention.

use super::View;
use crate::Shape;

/// A batch of `softmax(mask(q · k * scale + bias)) · v`, in float32. No size is zero, and no stride
/// is negative.
#[derive(Clone, Debug, PartialEq)]
pub struct Attention {
    pub batch: Shape,
    pub queries: usize,
    pub keys: usize,
    /// The length of a query and of a key.
    pub depth: usize,
    /// The length of a value.
    pub width: usize,
    /// Over `[batch.., queries, depth]`.
    pub q: View,
    /// Over `[batch.., keys, depth]`.
    pub k: View,
    /// Over `[batch.., keys, width]`.
    pub v: View,
    /// Over `[batch.., queries, width]`. It names each element once, and keeps rows together.
    pub output: View,
    pub scale: f32,
    /// Over `[batch.., queries, keys]`.
    pub bias: Option<View>,
    pub mask: Option<Mask>,
}

/// Which keys each query may see.
#[derive(Clone, Debug, PartialEq)]
pub struct Mask {
    /// Of bools, over `[batch.., queries, keys]`.
    pub view: View,
    /// The score of a key that is hidden.
    pub fill: f32,
    /// Whether its weight is then set to zero, so that a query that sees no key gives zeros.
    pub clears: bool,
}

impl Attention {
    /// The batch, followed by the sizes of a matrix.
    pub fn shape(&self, rows: usize, columns: usize) -> Shape {
        self.batch.iter().copied().chain([rows, columns]).collect()
    }

    /// The view on each input, and the shape that it walks.
    pub fn views(&self) -> impl Iterator<Item = (&View, Shape)> {
        let &Attention { queries, keys, depth, width, .. } = self;
        let on_scores = self.bias.iter().chain(self.mask.as_ref().map(|mask| &mask.view));
        [(&self.q, queries, depth), (&self.k, keys, depth), (&self.v, keys, width)]
            .into_iter()
            .chain(on_scores.map(move |view| (view, queries, keys)))
            .map(|(view, rows, columns)| (view, self.shape(rows, columns)))
    }
}
