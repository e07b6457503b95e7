//! The three kinds of file that hold a Keras model.

mod archive;
mod legacy;

use std::ops::Range;

use serde_json::Value as Json;
use tenrec_core::{Error, Result, Value, ensure, err};

use crate::layer::Layer;

/// Gives the layers their weights. It runs only if the configuration is sound.
type Fill<'a> = Box<dyn FnOnce(&mut Layer) -> Result<()> + 'a>;

/// A model's configuration, and a way to its weights.
pub struct Saved<'a> {
    pub version: Version,
    pub(crate) config: Json,
    pub(crate) fill: Fill<'a>,
}

/// The Keras whose meaning a model has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Version {
    TensorFlowJs,
    Keras2,
    /// With the minor version.
    Keras3(u32),
}

impl Version {
    fn parse(text: &str) -> Result<Version> {
        let mut numbers = text.split('.').map(|part| part.parse().ok());
        match (numbers.next().flatten(), numbers.next().flatten()) {
            (Some(2), _) => Ok(Version::Keras2),
            (Some(3), Some(minor)) => Ok(Version::Keras3(minor)),
            _ => {
                Err(err!("it is from Keras '{text}', and Tenrec reads the files of Keras 2 and 3"))
            }
        }
    }

    pub fn is_3(self) -> bool {
        self.since(0)
    }

    /// Whether it is Keras 3 with at least this minor version.
    pub(crate) fn since(self, minor: u32) -> bool {
        self >= Version::Keras3(minor)
    }

    /// Whether it is Keras 3 with one of these minor versions.
    pub(crate) fn within(self, minors: Range<u32>) -> bool {
        matches!(self, Version::Keras3(minor) if minors.contains(&minor))
    }
}

/// The error for a file that `save_weights` wrote.
pub fn weights_alone() -> Error {
    err!(
        "this is a Keras HDF5 file with weights but no model. Build the model in Python, load \
         them, and write a whole one with `model.save('model.keras')`"
    )
}

impl Saved<'_> {
    /// A TensorFlow.js layers model, from its `modelTopology` and its weights.
    pub fn layers_model(topology: &Json, weights: Vec<(String, Value)>) -> Result<Saved<'static>> {
        let config = topology.get("model_config").unwrap_or(topology).clone();
        ensure!(config["class_name"].is_string(), DataLoss, "the model has no graph and no layers");
        // TensorFlow.js cannot run what Keras 3 wrote, so that keeps its own meaning.
        let written = topology["keras_version"].as_str().and_then(|text| Version::parse(text).ok());
        let version = written.filter(|version| version.is_3()).unwrap_or(Version::TensorFlowJs);
        Ok(Saved { version, config, fill: Box::new(|model| model.fill_by_name(weights)) })
    }
}
