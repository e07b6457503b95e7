//! A trained model, and its file.

use std::io;
use std::path::Path;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use tenrec::Result;
use tenrec_core::{bail, ensure};
use tenrec_fs::StagedFile;

use crate::files::{self, about};
use crate::forest::Forest;
use crate::{FeatureSet, Image, labkit};

const FORMAT: &str = "tenrec-segment";
const VERSION: u32 = 1;
pub(crate) const MAX_CLASSES: usize = 256;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Class {
    pub name: String,
    /// What its pixels hold in an image of labels.
    pub value: u16,
    /// Red, green and blue, for overlays.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub color: Option<[u8; 3]>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Classifier {
    pub classes: Vec<Class>,
    pub features: FeatureSet,
    pub(crate) forest: Forest,
}

/// What tells the kinds and versions of file apart.
#[derive(Deserialize)]
struct Header {
    format: Option<String>,
    version: Option<u32>,
    classifier: Option<IgnoredAny>,
}

#[derive(Serialize)]
struct Saved<'a> {
    format: &'a str,
    version: u32,
    #[serde(flatten)]
    classifier: &'a Classifier,
}

impl Classifier {
    /// Reads a file that [`save`](Self::save) wrote, or one of Labkit's `.classifier` files.
    pub fn load(path: &Path) -> Result<Classifier> {
        files::read_text(path).and_then(|text| Classifier::parse(&text)).map_err(about(path))
    }

    fn parse(text: &str) -> Result<Classifier> {
        let classifier = match files::parse_json(text, "a model")? {
            Header { format: Some(format), version: Some(version), .. } if format == FORMAT => {
                ensure!(
                    version == VERSION,
                    Unimplemented,
                    "the model has format version {version}, and this Tenrec reads {VERSION}"
                );
                files::parse_json(text, "a sound model")?
            }
            Header { classifier: Some(_), .. } => labkit::classifier(text)?,
            _ => bail!("it is neither a model of `tenrec segment train` nor a Labkit classifier"),
        };
        let Classifier { classes, features, forest } = &classifier;
        ensure!(classes.len() <= MAX_CLASSES, "a model can have {MAX_CLASSES} classes at most");
        features.check()?;
        forest.check(features.count(), classes.len())?;
        Ok(classifier)
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        let saved = Saved { format: FORMAT, version: VERSION, classifier: self };
        let staged = StagedFile::write(path, |out| {
            serde_json::to_writer(&mut *out, &saved).map_err(io::Error::from)?;
            Ok(writeln!(out)?)
        });
        staged?.publish()
    }

    /// Refuses an image with other channels or fewer dimensions than the model's.
    pub fn check_image(&self, image: &Image) -> Result<()> {
        self.features.check_image(image)
    }
}
