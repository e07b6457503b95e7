//! Trainable pixel classification: Gaussian features and a random forest, as in Labkit.
//!
//! [`train`] makes a [`Classifier`] from [`Image`]s and a few [`Labels`], and [`apply`] labels
//! any image with it, tile by tile. Everything is computed through the public API of `tenrec`, so
//! it runs on any of its devices.
//!
//! This crate is internal. Its interface may change in any release; use `tenrec segment`.

mod apply;
mod classifier;
mod compare;
mod features;
mod files;
mod forest;
mod image;
mod labels;
mod labkit;
mod output;
mod overwrite;
mod pictures;
mod region;
mod sweep;
mod train;
mod workers;

pub use apply::{Outputs, apply, predict, write_features};
pub use classifier::{Class, Classifier};
pub use compare::{Timing, compare_devices};
pub use features::{DEFAULT_SIGMAS, Family, FeatureSet};
pub use forest::ForestOptions;
pub use image::{Axes, Calibration, Extent, Image, Origin, ReadOptions, TiffWriter};
pub use labels::Labels;
pub use overwrite::check_outputs;
pub use region::Region;
pub use sweep::Progress;
pub use train::{Training, train};
pub use workers::Workers;
