//! The methods of [`Tensor`] that networks and their losses are written with.

use tenrec_core::Result;

use crate::{Op, Tensor};

/// What a sliding window does at the edges of an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Padding {
    /// It stays inside.
    Valid,
    /// It reaches out, so that with a stride of 1 the image keeps its size.
    Same,
}

fn sliding(op: &str, stride: usize, padding: Padding) -> Op {
    let padding = if padding == Padding::Same { "SAME" } else { "VALID" };
    Op::new(op).attr("strides", [1, stride, stride, 1]).attr("padding", padding)
}

impl Tensor {
    /// Convolves images, `[batch, height, width, channels]`, with a `filter` of shape
    /// `[height, width, channels, output channels]`.
    pub fn conv2d(&self, filter: &Tensor, stride: usize, padding: Padding) -> Result<Tensor> {
        sliding("Conv2D", stride, padding).inputs([self, filter]).run_one()
    }

    /// The maximum of each square of `size` in images of shape `[batch, height, width, channels]`.
    pub fn max_pool2d(&self, size: usize, stride: usize, padding: Padding) -> Result<Tensor> {
        sliding("MaxPool", stride, padding).attr("ksize", [1, size, size, 1]).input(self).run_one()
    }

    /// Like [`max_pool2d`](Self::max_pool2d), with the mean.
    pub fn avg_pool2d(&self, size: usize, stride: usize, padding: Padding) -> Result<Tensor> {
        sliding("AvgPool", stride, padding).attr("ksize", [1, size, size, 1]).input(self).run_one()
    }

    /// The slices at `indices` along `axis`: the rows of an embedding, or the examples of a batch.
    pub fn gather(&self, indices: &Tensor, axis: isize) -> Result<Tensor> {
        Op::new("GatherV2").inputs([self, indices, &Tensor::scalar(axis as i64)?]).run_one()
    }

    /// The same numbers, through which no gradient flows.
    pub fn stop_gradient(&self) -> Result<Tensor> {
        Op::new("StopGradient").input(self).run_one()
    }

    /// The loss of each row of logits, `[batch, classes]`. `labels` are integer classes, `[batch]`,
    /// or rows of probabilities that each sum to 1.
    pub fn softmax_cross_entropy(&self, labels: &Tensor) -> Result<Tensor> {
        let op = match labels.dtype().is_integer() {
            true => "SparseSoftmaxCrossEntropyWithLogits",
            false => "SoftmaxCrossEntropyWithLogits",
        };
        Ok(Op::new(op).inputs([self, labels]).run()?.swap_remove(0))
    }

    /// The loss of each logit against its own probability in `labels`, which has the same shape.
    pub fn sigmoid_cross_entropy(&self, labels: &Tensor) -> Result<Tensor> {
        let (ours, theirs) = (self.shape()?, labels.shape()?);
        tenrec_core::ensure!(
            ours == theirs,
            "the logits have shape {ours:?}, but the labels {theirs:?}"
        );
        let softplus = |x: Tensor| Op::new("Softplus").owned_input(x).run_one();
        (labels * softplus((-self)?)?)? + ((1.0 - labels)? * softplus(self.clone())?)?
    }
}
