//! A `.classifier`: JSON with the features, and a Weka forest as a Java object stream.

use std::collections::HashSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use serde::Deserialize;
use serde_json::{Map, Value as Json};
use tenrec::Result;
use tenrec_core::{bail, ensure, err};

use super::java::{Objects, Value};
use crate::features::Feature;
use crate::forest::{Forest, LEAF};
use crate::{Class, Classifier, Family, FeatureSet, files};

/// The packages that have held the filters.
const PACKAGES: [&str; 3] = [
    "sc.fiji.labkit.pixel_classification.pixel_feature.filter.",
    "net.imglib2.trainable_segmentation.pixel_feature.filter.",
    "net.imglib2.trainable_segmention.pixel_feature.filter.",
];
/// The retired filters blur by this share of their sigma.
const RETIRED_SCALE: f64 = 0.4;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct File {
    features: Features,
    class_names: Vec<String>,
    classifier: String,
}

#[derive(Deserialize)]
struct Features {
    globals: Globals,
    ops: Vec<Filter>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Globals {
    channel_setting: String,
    num_dimensions: u8,
    sigmas: Vec<f64>,
    pixel_size: Option<Vec<f64>>,
}

#[derive(Deserialize)]
struct Filter {
    class: String,
    #[serde(flatten)]
    parameters: Map<String, Json>,
}

/// Classes count from 0, as in Labkit's results.
pub(crate) fn classifier(text: &str) -> Result<Classifier> {
    let File { features, class_names, classifier } =
        files::parse_json(text, "a Labkit classifier")?;
    let features = feature_set(features)?;
    let encoded = Vec::from_iter(classifier.bytes().filter(|byte| !byte.is_ascii_whitespace()));
    let stream = STANDARD_PAD_INDIFFERENT.decode(encoded).map_err(|error| err!("{error}"));
    let forest =
        stream.and_then(|stream| forest(&Objects::read(&stream)?, &features, &class_names));
    let forest = forest.map_err(|error| error.within("the forest cannot be read"))?;
    let class = |(value, name)| Class { name, value, color: None };
    Ok(Classifier {
        classes: (0..=u16::MAX).zip(class_names).map(class).collect(),
        features,
        forest,
    })
}

fn feature_set(Features { globals, ops }: Features) -> Result<FeatureSet> {
    let Globals { channel_setting, num_dimensions, sigmas, pixel_size } = globals;
    let channels = match channel_setting.as_str() {
        "SINGLE" => Some(1),
        "RGB8" => Some(3),
        other => other.strip_prefix("MULTIPLE_").and_then(|count| count.parse().ok()),
    };
    let unknown = || err!(Unimplemented, "channel setting {channel_setting} is not implemented");
    let channels = channels.ok_or_else(unknown)?;
    let pixel_size = pixel_size.unwrap_or_else(|| vec![1.0; num_dimensions.into()]);
    let fits = pixel_size.len() == usize::from(num_dimensions);
    ensure!(fits, "pixel size {pixel_size:?} does not have {num_dimensions} dimensions");
    let (mut filters, mut missing) = (Vec::new(), Vec::new());
    for op in &ops {
        match op.features(&sigmas)? {
            Some(features) => filters.extend(features),
            None => missing.push(op.class.as_str()),
        }
    }
    let names = missing.join(", ");
    ensure!(missing.is_empty(), Unimplemented, "these filters are not implemented: {names}");
    let features = FeatureSet { channels, pixel_size, micrometres: None, filters };
    features.check().map(|()| features)
}

impl Filter {
    fn number(&self, name: &str) -> Result<f64> {
        let number = self.parameters.get(name).and_then(|value| match value {
            Json::String(text) => text.parse().ok(),
            value => value.as_f64(),
        });
        number.ok_or_else(|| err!("filter {} has no number '{name}'", self.class))
    }

    /// `None` for a filter that is not implemented.
    fn features(&self, sigmas: &[f64]) -> Result<Option<Vec<Feature>>> {
        let name = PACKAGES.iter().find_map(|package| self.class.strip_prefix(package));
        let (sigma, radius) = (|| self.number("sigma"), || self.number("radius"));
        let retired = Vec::from_iter(sigmas.iter().map(|sigma| RETIRED_SCALE * sigma));
        let narrowed = |name| self.number(name).map(|sigma| RETIRED_SCALE * sigma);
        // No retired filter has the name and the folder of a current one.
        Ok(Some(match name.unwrap_or_default().trim_start_matches("deprecated.") {
            "identity.IdentityFeature" | "identity.IdendityFeature" => Family::Original.at(sigmas),
            "gauss.GaussianBlurFeature" => Family::Gaussian.at(sigmas),
            "dog2.DifferenceOfGaussiansFeature" => Family::Difference.at(sigmas),
            "gradient.GaussianGradientMagnitudeFeature" => Family::Gradient.at(sigmas),
            "laplacian.LaplacianOfGaussianFeature" => Family::Laplacian.at(sigmas),
            "hessian.HessianEigenvaluesFeature" => Family::Hessian.at(sigmas),
            "structure.StructureTensorEigenvaluesFeature" => Family::Structure.at(sigmas),
            "stats.MinFeature" => Family::Min.at(sigmas),
            "stats.MaxFeature" => Family::Max.at(sigmas),
            "stats.MeanFeature" => Family::Mean.at(sigmas),
            "stats.VarianceFeature" => Family::Variance.at(sigmas),
            "gauss.SingleGaussianBlurFeature" => Family::Gaussian.at(&[sigma()?]),
            "dog2.SingleDifferenceOfGaussiansFeature" => {
                let (sigma, minus_sigma) = (self.number("sigma1")?, self.number("sigma2")?);
                vec![Feature::Difference { sigma, minus_sigma }]
            }
            "gradient.SingleGaussianGradientMagnitudeFeature" => Family::Gradient.at(&[sigma()?]),
            "laplacian.SingleLaplacianOfGaussianFeature" => Family::Laplacian.at(&[sigma()?]),
            "hessian.SingleHessianEigenvaluesFeature" => vec![Feature::Hessian { sigma: sigma()? }],
            "structure.SingleStructureTensorEigenvaluesFeature" => {
                let integration = self.number("integrationScale")?;
                vec![Feature::Structure { sigma: sigma()?, integration }]
            }
            "stats.SingleMinFeature" => Family::Min.at(&[radius()?]),
            "stats.SingleMaxFeature" => Family::Max.at(&[radius()?]),
            "stats.SingleMeanFeature" => Family::Mean.at(&[radius()?]),
            "stats.SingleVarianceFeature" => Family::Variance.at(&[radius()?]),
            "gauss.GaussFeature" => Family::Gaussian.at(&retired),
            "gauss.SingleGaussFeature" => Family::Gaussian.at(&[narrowed("sigma")?]),
            "gradient.GradientFeature" => Family::Gradient.at(&[&[0.0], &retired[..]].concat()),
            "gradient.SingleGradientFeature" => Family::Gradient.at(&[narrowed("sigma")?]),
            "dog.DifferenceOfGaussiansFeature" => {
                let below = |&minus_sigma: &f64| {
                    let smaller = retired.iter().filter(move |&&sigma| sigma < minus_sigma);
                    smaller.map(move |&sigma| Feature::Difference { sigma, minus_sigma })
                };
                retired.iter().flat_map(below).collect()
            }
            "dog.SingleDifferenceOfGaussiansFeature" => {
                let (sigma, minus_sigma) = (narrowed("sigma2")?, narrowed("sigma1")?);
                vec![Feature::Difference { sigma, minus_sigma }]
            }
            _ => return Ok(None),
        }))
    }
}

fn forest(objects: &Objects, features: &FeatureSet, classes: &[String]) -> Result<Forest> {
    let kind = objects.class_of(objects.root)?;
    ensure!(kind.ends_with(".FastRandomForest"), Unimplemented, "it is a {kind}");
    // Weka lists the class after the features.
    if let Ok(Value::Number(size)) = objects.path(objects.root, &["m_Info", "m_Attributes", "size"])
    {
        let (trained, listed) = (size - 1.0, features.count());
        ensure!(
            trained == listed as f64,
            "it has {trained} features, and the filters give {listed}"
        );
    }
    let trees = objects.items(objects.path(objects.root, &["m_bagger", "m_Classifiers"])?)?;
    let (mut forest, mut seen) = (Forest::default(), HashSet::new());
    let mut waiting = Vec::from_iter(trees.iter().rev().copied());
    while let Some(node) = waiting.pop() {
        let (field, Value::Object(handle)) = (|name| objects.path(node, &[name]), node) else {
            bail!("a tree lacks a node");
        };
        ensure!(seen.insert(handle), "a node has two parents");
        let feature = field("m_Attribute")?.number()?;
        if feature < 0.0 {
            let (weights, wanted) = (objects.items(field("m_ClassProbs")?)?, classes.len());
            let given = weights.len();
            ensure!(given == wanted, "a leaf has {given} classes, but {wanted} are named");
            for weight in weights {
                forest.weights.push(weight.number()? as f32);
            }
            forest.nodes.push(LEAF);
        } else {
            let &[first, second] = objects.items(field("m_Successors")?)? else {
                bail!("a split does not have two sides");
            };
            forest.nodes.push(feature as i32);
            forest.thresholds.push(field("m_SplitPoint")?.number()? as f32);
            waiting.extend([second, first]);
        }
    }
    Ok(forest)
}
