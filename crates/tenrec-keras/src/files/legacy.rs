//! Whole models in one HDF5 file: the configuration in an attribute, and for each layer of the
//! model a group that lists its weights.

use std::io::{Read, Seek};

use tenrec_core::{Result, ensure, err};

use super::{Saved, Version, weights_alone};
use crate::hdf5::Hdf5;
use crate::json::parse_json;
use crate::layer::Layer;

impl<'a> Saved<'a> {
    /// An `.h5` file of `size` bytes.
    pub fn hdf5(file: impl Read + Seek + 'a, size: u64) -> Result<Saved<'a>> {
        let mut file = Hdf5::open(Box::new(file), 0..size, size)?;
        let config = file.texts("", "model_config")?.pop().ok_or_else(weights_alone)?;
        let written = file.texts("", "keras_version")?.pop().unwrap_or("2".into());
        let flips = file.texts("", "backend")? == ["theano"] && config.contains("Conv");
        ensure!(!flips, "it was saved with Theano, whose convolutions flip their kernels");
        let fill = move |model: &mut Layer| {
            model.parts.iter_mut().try_for_each(|layer| {
                fill(layer, &mut file).map_err(|error| error.within(layer.place()))
            })
        };
        let (version, config) = (Version::parse(&written)?, parse_json(config.as_bytes())?);
        Ok(Saved { version, config, fill: Box::new(fill) })
    }
}

fn fill(layer: &mut Layer, file: &mut Hdf5<'_>) -> Result<()> {
    let group = format!("model_weights/{}", layer.name);
    let mut names = file.texts(&group, "weight_names")?;
    // A list that is too long for one attribute is in numbered pieces.
    for piece in 0.. {
        match file.texts(&group, &format!("weight_names{piece}"))? {
            more if more.is_empty() => break,
            more => names.extend(more),
        }
    }
    let weight = |name: String| {
        let value = file.dataset(&format!("{group}/{name}"))?;
        let value = value.ok_or_else(|| err!(DataLoss, "the weight '{name}' is missing"))?;
        Ok((name, value))
    };
    layer.fill_from_list(names.into_iter().map(weight).collect::<Result<_>>()?)
}
