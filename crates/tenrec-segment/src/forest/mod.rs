//! Random forests.

mod grow;

pub use grow::ForestOptions;
pub(crate) use grow::Samples;
use serde::{Deserialize, Serialize};
use tenrec::{Context, DType, Op, Result, Tensor};
use tenrec_core::ensure;

pub(crate) const LEAF: i32 = -1;

/// Trees in the form that the ops take: one after another, each in preorder.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Forest {
    /// The feature that a split tests, or [`LEAF`].
    pub nodes: Vec<i32>,
    /// For each split. A feature below it goes to the first child.
    pub thresholds: Vec<f32>,
    /// For each leaf and class.
    pub weights: Vec<f32>,
}

/// A forest that is ready to classify features `[features, ..]`.
pub(crate) struct Predictor([Tensor; 3]);

impl Forest {
    pub fn predictor(&self, classes: usize) -> Result<Predictor> {
        let Forest { nodes, thresholds, weights } = self;
        let is_whole = classes > 0 && weights.len().is_multiple_of(classes);
        ensure!(is_whole, "{} weights cannot be those of {classes} classes", weights.len());
        Ok(Predictor([
            Tensor::new([nodes.len()], nodes)?,
            Tensor::new([thresholds.len()], thresholds)?,
            Tensor::new([weights.len() / classes, classes], weights)?,
        ]))
    }

    /// The ops know what a sound forest is, so it is tried on one pixel.
    pub fn check(&self, features: usize, classes: usize) -> Result<()> {
        let cpu = Context::builder().device("CPU:0").threads(1).build()?;
        let pixel = Tensor::zeros(DType::F32, [features, 1])?.in_context(&cpu);
        self.predictor(classes)?.predict(&pixel).map(drop)
    }
}

impl Predictor {
    fn run(&self, op: &str, features: &Tensor) -> Result<Tensor> {
        Ok(Op::new(op).input(features).inputs(&self.0).run()?.remove(0))
    }

    /// The int32 number of each pixel's class.
    pub fn predict(&self, features: &Tensor) -> Result<Tensor> {
        self.run("TenrecForestClass", features)
    }

    /// `[classes, ..]`
    pub fn probabilities(&self, features: &Tensor) -> Result<Tensor> {
        let sums = self.run("TenrecForestSums", features)?;
        let shape = sums.shape()?;
        // Added class by class, since a reduction's order may depend on the size of the tile.
        let classes = Op::new("Unpack").input(&sums).attr("num", shape[0]).run()?;
        let total = Op::new("AddN").inputs(&classes).run()?;
        Ok(Op::new("DivNoNan").input(&sums).inputs(&total).run()?.remove(0))
    }
}
