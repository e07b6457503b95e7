//! The file in which `tenrec tune` says what precision each layer of a model may have.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value as Json, json};
use tenrec_core::{Precision, Result, Value, ensure, err};

use crate::decode_text;

const FORMAT: &str = "tenrec-tuning";
const VERSION: u64 = 1;
/// Smaller tensors are shapes and settings as often as they are weights.
const MIN_WEIGHT_COUNT: usize = 256;

#[derive(Clone, Debug, PartialEq)]
pub struct Tuning {
    /// The [fingerprint](Self::fingerprint) of the weights that it was made for.
    pub weights: String,
    /// By the name of the node. Others stay in float32.
    pub layers: BTreeMap<String, Precision>,
}

impl Tuning {
    /// Of a model's constants and variables, on the host and in any order.
    pub fn fingerprint(tensors: &[Value]) -> String {
        let large = tensors.iter().filter(|tensor| tensor.count() >= MIN_WEIGHT_COUNT);
        let checksums = large.filter_map(|tensor| tensor.bytes().ok().map(crc32c::crc32c));
        // Equal tensors count once, however often the graph repeats them.
        let checksums = std::collections::BTreeSet::from_iter(checksums);
        let whole =
            checksums.iter().fold(0, |all, one| crc32c::crc32c_append(all, &one.to_le_bytes()));
        format!("{}-{whole:08x}", checksums.len())
    }

    pub fn read(path: &Path) -> Result<Tuning> {
        let text = std::fs::read(path).map_err(Into::into).and_then(|bytes| decode_text(&bytes));
        text.and_then(|text| Tuning::parse(&text)).map_err(|error| error.within(path.display()))
    }

    fn parse(text: &str) -> Result<Tuning> {
        let file: Json =
            serde_json::from_str(text).map_err(|error| err!("it is not JSON: {error}"))?;
        ensure!(file["format"] == FORMAT, "it is not a file that `tenrec tune` wrote");
        let version = &file["version"];
        ensure!(
            version == VERSION,
            Unimplemented,
            "it has version {version}, and this release reads {VERSION}"
        );
        let (weights, layers) = (file["weights"].as_str().zip(file["layers"].as_object()))
            .ok_or_else(|| err!("it lacks 'weights' or 'layers'"))?;
        let layer = |(name, precision): (&String, &Json)| {
            let text = precision.as_str().map_or_else(|| precision.to_string(), String::from);
            Ok((
                name.clone(),
                text.parse().map_err(|error: tenrec_core::Error| error.within(name))?,
            ))
        };
        Ok(Tuning {
            weights: weights.into(),
            layers: layers.iter().map(layer).collect::<Result<_>>()?,
        })
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let layers = BTreeMap::from_iter(self.layers.iter().map(|(name, it)| (name, it.name())));
        let file = json!({ "format": FORMAT, "version": VERSION, "weights": self.weights, "layers": layers });
        tenrec_fs::replace(path, format!("{file:#}\n").as_bytes())
    }
}
