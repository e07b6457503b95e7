//! What is measured around each pixel. The definitions are Labkit's.

mod compute;
mod gaussian;
mod variance;

use std::array::from_fn;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use tenrec::{Error, Result};
use tenrec_core::{ensure, err};

use crate::Image;
use crate::image::size_words;

pub const DEFAULT_SIGMAS: [f64; 4] = [1.0, 2.0, 4.0, 8.0];
/// In pixels, along any axis.
const MAX_SCALE: f64 = 1000.0;
const MAX_FEATURES: usize = 1 << 16;
/// By this share an image's pixels may differ from a model's.
const SIZE_TOLERANCE: f64 = 0.2;

/// One filter. Scales count pixels along x, and a sigma of 0 stands for the image itself.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "filter", rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Feature {
    Gaussian { sigma: f64 },
    Difference { sigma: f64, minus_sigma: f64 },
    Gradient { sigma: f64 },
    Laplacian { sigma: f64 },
    Hessian { sigma: f64 },
    Structure { sigma: f64, integration: f64 },
    Min { radius: f64 },
    Max { radius: f64 },
    Mean { radius: f64 },
    Variance { radius: f64 },
}

impl Feature {
    fn scales(self) -> [f64; 2] {
        use Feature::*;
        match self {
            Gaussian { sigma } | Gradient { sigma } | Laplacian { sigma } | Hessian { sigma } => {
                [sigma; 2]
            }
            Difference { sigma, minus_sigma: other } | Structure { sigma, integration: other } => {
                [sigma, other]
            }
            Min { radius } | Max { radius } | Mean { radius } | Variance { radius } => [radius; 2],
        }
    }
}

/// A kind of filter, at every sigma.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Original,
    Gaussian,
    Difference,
    Gradient,
    Laplacian,
    Hessian,
    Structure,
    Min,
    Max,
    Mean,
    Variance,
}

impl Family {
    const NAMES: [(&str, Family); 11] = [
        ("original", Family::Original),
        ("gaussian", Family::Gaussian),
        ("difference", Family::Difference),
        ("gradient", Family::Gradient),
        ("laplacian", Family::Laplacian),
        ("hessian", Family::Hessian),
        ("structure", Family::Structure),
        ("min", Family::Min),
        ("max", Family::Max),
        ("mean", Family::Mean),
        ("variance", Family::Variance),
    ];

    pub const DEFAULT: [Family; 6] = {
        use Family::*;
        [Original, Gaussian, Difference, Gradient, Laplacian, Hessian]
    };

    pub(crate) fn at(self, sigmas: &[f64]) -> Vec<Feature> {
        let each = |feature: fn(f64) -> Feature| sigmas.iter().copied().map(feature).collect();
        let with = |others: &[f64]| {
            Vec::from_iter(sigmas.iter().flat_map(|&a| others.iter().map(move |&b| (a, b))))
        };
        match self {
            Family::Original => vec![Feature::Gaussian { sigma: 0.0 }],
            Family::Gaussian => each(|sigma| Feature::Gaussian { sigma }),
            Family::Difference => (with(sigmas).into_iter().filter(|(a, b)| a < b))
                .map(|(sigma, minus_sigma)| Feature::Difference { sigma, minus_sigma })
                .collect(),
            Family::Gradient => each(|sigma| Feature::Gradient { sigma }),
            Family::Laplacian => each(|sigma| Feature::Laplacian { sigma }),
            Family::Hessian => {
                [0.0].iter().chain(sigmas).map(|&sigma| Feature::Hessian { sigma }).collect()
            }
            Family::Structure => (with(&[1.0, 3.0]).into_iter())
                .map(|(sigma, integration)| Feature::Structure { sigma, integration })
                .collect(),
            Family::Min => each(|radius| Feature::Min { radius }),
            Family::Max => each(|radius| Feature::Max { radius }),
            Family::Mean => each(|radius| Feature::Mean { radius }),
            Family::Variance => each(|radius| Feature::Variance { radius }),
        }
    }
}

impl FromStr for Family {
    type Err = Error;

    fn from_str(name: &str) -> Result<Family> {
        let known = Family::NAMES.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        let names = || Family::NAMES.map(|(name, _)| name).join(", ");
        known.map(|(_, family)| family).ok_or_else(|| err!("the filters are {}", names()))
    }
}

/// The features of a pixel, in order. Feature `f` of channel `c` is number `f * channels + c`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FeatureSet {
    pub(crate) channels: usize,
    /// Along x, y, and z if the features are 3D.
    pub(crate) pixel_size: Vec<f64>,
    /// The width of a pixel of the training image, if that was calibrated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) micrometres: Option<f64>,
    pub(crate) filters: Vec<Feature>,
}

impl FeatureSet {
    /// Features for images like this one. They are 3D for a stack, unless it is taken `by_slice`.
    pub fn new(
        image: &Image,
        families: &[Family],
        sigmas: &[f64],
        by_slice: bool,
    ) -> Result<FeatureSet> {
        let dimensions = if by_slice || image.extent.slices == 1 { 2 } else { 3 };
        let features = FeatureSet {
            channels: image.extent.channels,
            pixel_size: image.calibration.proportions()[..dimensions].to_vec(),
            micrometres: image.calibration.micrometres(),
            filters: families.iter().flat_map(|family| family.at(sigmas)).collect(),
        };
        features.check().map(|()| features)
    }

    pub(crate) fn check(&self) -> Result<()> {
        let FeatureSet { channels, pixel_size, micrometres, filters } = self;
        let dimensions = pixel_size.len();
        ensure!(matches!(dimensions, 2 | 3), "features must be 2D or 3D, not {dimensions}D");
        let is_sized = pixel_size.iter().all(|size| (1e-9..1e9).contains(size));
        ensure!(is_sized, "{pixel_size:?} is not the size of a pixel");
        ensure!(
            micrometres.is_none_or(|width| width > 0.0),
            "the width of a pixel must be positive"
        );
        let is_countable = *channels <= MAX_FEATURES && (1..=MAX_FEATURES).contains(&self.count());
        ensure!(is_countable, "there must be 1 to {MAX_FEATURES} features");
        let largest = MAX_SCALE * pixel_size.iter().copied().fold(f64::INFINITY, f64::min);
        for scale in filters.iter().flat_map(|feature| feature.scales()) {
            let is_scale = (0.0..=largest).contains(&scale);
            ensure!(is_scale, "a sigma must be from 0 to {largest}, but one is {scale}");
        }
        Ok(())
    }

    pub(crate) fn check_image(&self, image: &Image) -> Result<()> {
        let (name, given, wanted) = (image.path.display(), image.extent.channels, self.channels);
        let plural = if given == 1 { "" } else { "s" };
        ensure!(
            given == wanted,
            "{name} has {given} channel{plural}, but the model takes {wanted}"
        );
        let is_flat = self.is_3d() && image.extent.slices == 1;
        ensure!(!is_flat, "{name} has a single slice, but the model is 3D");
        Ok(())
    }

    /// Refuses a calibrated image whose pixels are not like those of the training image. Where one
    /// of the two has no size in micrometres, their proportions are compared.
    pub fn check_pixel_size(&self, image: &Image) -> Result<()> {
        let known = image.calibration.sizes().len().min(self.dimensions());
        let widths = image.calibration.micrometres().zip(self.micrometres);
        let (width, trained_width) = widths.unwrap_or((1.0, 1.0));
        let scaled = |sizes: &[f64], width: f64| {
            Vec::from_iter(sizes[..known].iter().map(|size| size / sizes[0] * width))
        };
        let given = scaled(&image.calibration.proportions(), width);
        let trained = scaled(&self.pixel_size, trained_width);
        let is_close =
            |(given, trained): (&f64, &f64)| (given / trained - 1.0).abs() < SIZE_TOLERANCE + 1e-6;
        let (kind, unit) = if widths.is_some() { ("", " um") } else { ("the proportions ", "") };
        ensure!(
            given.iter().zip(&trained).all(is_close),
            FailedPrecondition,
            "{} has pixels of {kind}{}{unit}, but the model is for {}{unit}: rescale the image, or \
             go on with --ignore-pixel-size",
            image.path.display(),
            size_words(&given),
            size_words(&trained)
        );
        Ok(())
    }

    pub fn channels(&self) -> usize {
        self.channels
    }

    pub fn dimensions(&self) -> usize {
        self.pixel_size.len()
    }

    pub(crate) fn is_3d(&self) -> bool {
        self.dimensions() == 3
    }

    pub fn count(&self) -> usize {
        let planes = |feature: &Feature| match feature {
            Feature::Hessian { .. } | Feature::Structure { .. } => self.pixel_size.len(),
            _ => 1,
        };
        self.filters.iter().map(planes).sum::<usize>().saturating_mul(self.channels)
    }

    /// The axes that are filtered, as a tile numbers them, each with its pixel size.
    fn axes(&self) -> impl Iterator<Item = (usize, f64)> {
        self.pixel_size.iter().enumerate().rev().map(|(from_last, &size)| (2 - from_last, size))
    }

    /// `radius` of `scale` in pixels, along z, y and x.
    fn reach(&self, scale: f64, radius: fn(f64) -> usize) -> [usize; 3] {
        from_fn(|axis| self.pixel_size.get(2 - axis).map_or(0, |size| radius(scale / size)))
    }

    /// How far beyond a tile the blur of `sigma` is needed.
    fn blur_margin(&self, sigma: f64) -> [usize; 3] {
        let integrations = self.filters.iter().filter_map(|feature| match *feature {
            Feature::Structure { sigma: of, integration } if of == sigma => Some(integration),
            _ => None,
        });
        self.reach(integrations.fold(0.0, f64::max), |scale| gaussian::radius(scale) + 1)
    }

    /// How far beyond a tile the image is needed. No box reaches further than a blur of its scale.
    pub(crate) fn halo(&self) -> [usize; 3] {
        self.filters.iter().flat_map(|feature| feature.scales()).fold([0; 3], |halo, scale| {
            let (radius, rim) = (self.reach(scale, gaussian::radius), self.blur_margin(scale));
            from_fn(|axis| halo[axis].max(radius[axis] + rim[axis]))
        })
    }
}
