//! From `--input` arguments to named tensors.

mod examples;
mod fit;
mod picture;

use std::collections::BTreeMap;
use std::path::Path;

use clap::{Args, ValueHint};
use picture::PictureArguments;
use tenrec::{Signature, Tensor, TensorSpec, internal};
use tenrec_core::{Bytes, DType, Result, Value, bail, ensure, err};
use tenrec_formats::json::Json;
use tenrec_formats::{decode_text, refuse_lfs_pointer};

use crate::{npy, quantized};

pub type Inputs = BTreeMap<String, Tensor>;

#[derive(Args)]
pub struct InputArguments {
    /// An .npy, .npz, PNG, JPEG, WebP or JSON file, or JSON itself. The name may be left out if the model
    /// has one input, or if an .npz file or JSON object names its arrays
    #[arg(long = "input", short, value_name = "[NAME=]FILE", allow_negative_numbers = true)]
    #[arg(value_hint = ValueHint::FilePath)]
    inputs: Vec<String>,
    /// Examples for an input that takes serialized tf.Examples: a JSON object of features or an
    /// array of those, inline or in a file, a TFRecord file, or a file with one serialized example
    #[arg(long = "example", value_name = "[NAME=]FILE", value_hint = ValueHint::FilePath)]
    examples: Vec<String>,
    #[command(flatten)]
    picture: PictureArguments,
}

/// What one argument holds. Only the input that it is for can say how to read JSON or a picture.
enum Content {
    Tensor(Value),
    Json(String),
    Examples(Vec<Bytes>),
    Picture(Vec<u8>),
    Named(Vec<(String, Content)>),
}

impl InputArguments {
    pub fn read(&self, signature: &Signature) -> Result<Inputs> {
        let mut inputs = Inputs::new();
        let tensors =
            self.inputs.iter().map(|it| (it, "--input", open as fn(&str) -> Result<Content>));
        let examples = self.examples.iter().map(|it| (it, "--example", examples::open as _));
        for (argument, flag, open) in tensors.chain(examples) {
            let (name, source) = split_name(argument);
            let place = if is_json(source) { flag } else { source };
            let added =
                open(source).and_then(|content| self.add(name, content, signature, &mut inputs));
            added.map_err(|error| error.within(place))?;
        }
        Ok(inputs)
    }

    fn add(
        &self,
        name: Option<&str>,
        content: Content,
        signature: &Signature,
        inputs: &mut Inputs,
    ) -> Result<()> {
        let specs = signature.inputs();
        let accepted = || Vec::from_iter(specs.iter().map(TensorSpec::to_string)).join(", ");
        let (name, content) = match (name, content, specs) {
            (None, Content::Named(parts), _) if parts.len() != 1 || specs.len() != 1 => {
                let mut parts = parts.into_iter();
                return parts
                    .try_for_each(|(name, part)| self.add(Some(&name), part, signature, inputs));
            }
            (Some(name), content, _) => (name, content),
            (None, content, [only]) => (only.name(), content),
            (None, ..) => {
                bail!("say which input this is, as NAME=..; the model takes {}", accepted())
            }
        };
        let spec = specs.iter().find(|spec| spec.name() == name);
        // Other tensors of the graph can be fed too. A name that is neither is refused by the run.
        let dtype = spec.map(TensorSpec::dtype).or_else(|| internal::dtype_of(signature, name));
        let shape = spec.and_then(TensorSpec::shape);
        let mut value = self.tensor(name, content, dtype.unwrap_or(DType::F32), spec)?;
        // Integers are taken to be quantized already.
        if let Some((dtype, quantization)) = dtype.zip(spec.and_then(TensorSpec::quantization))
            && value.dtype().is_float()
        {
            value = quantized::quantize(name, &value, dtype, quantization)?;
        }
        let tensor = internal::tensor(fit::fit(name, value, dtype, shape)?);
        ensure!(inputs.insert(name.into(), tensor).is_none(), "input '{name}' is given twice");
        Ok(())
    }

    fn tensor(
        &self,
        name: &str,
        content: Content,
        dtype: DType,
        spec: Option<&TensorSpec>,
    ) -> Result<Value> {
        match content {
            Content::Tensor(value) => Ok(value),
            Content::Json(text) => {
                let is_real =
                    spec.is_some_and(|it| it.quantization().is_some()) && has_float(&text);
                Json::parse(&text)?.tensor(if is_real { DType::F64 } else { dtype })
            }
            Content::Examples(records) => {
                examples::tensor(records, spec.and_then(TensorSpec::shape))
            }
            Content::Picture(file) => self.picture.read(file, dtype, spec),
            Content::Named(mut parts) => {
                let names = Vec::from_iter(parts.iter().map(|(name, _)| name.clone()));
                let position = names.iter().position(|other| other == name || names.len() == 1);
                let position =
                    position.ok_or_else(|| err!("it has no '{name}', only {names:?}"))?;
                self.tensor(name, parts.swap_remove(position).1, dtype, spec)
            }
        }
    }
}

fn has_float(numbers: &str) -> bool {
    numbers.contains(['.', 'e', 'E'])
}

/// Whether `text` is meant as JSON rather than as the name of a file.
fn is_json(text: &str) -> bool {
    let is_scalar = matches!(text, "true" | "false") || text.parse::<f64>().is_ok();
    (is_scalar || text.starts_with(['[', '{', '"'])) && !Path::new(text).exists()
}

fn split_name(argument: &str) -> (Option<&str>, &str) {
    match argument.split_once('=') {
        Some((name, source)) if !is_json(argument) && !Path::new(argument).exists() => {
            (Some(name), source)
        }
        _ => (None, argument),
    }
}

fn is_meant_as_json(source: &str) -> bool {
    is_json(source) || source.ends_with(".json")
}

fn content_of(source: &str) -> Result<Vec<u8>> {
    let file = if is_json(source) { source.into() } else { std::fs::read(source)? };
    refuse_lfs_pointer(&file)?;
    Ok(file)
}

/// Files are told apart by their content, so their names do not matter.
fn open(source: &str) -> Result<Content> {
    let file = content_of(source)?;
    if file.starts_with(npy::NPY_MAGIC) {
        return npy::read(&file).map(Content::Tensor);
    }
    if file.starts_with(npy::NPZ_MAGIC) {
        let arrays = npy::read_archive(&file)?.into_iter();
        return Ok(Content::Named(
            arrays.map(|(name, array)| (name, Content::Tensor(array))).collect(),
        ));
    }
    if picture::is_picture(&file) {
        return Ok(Content::Picture(file));
    }
    let text = decode_text(&file);
    let json = text.as_deref().map_err(Clone::clone).and_then(Json::parse);
    ensure!(
        json.is_ok() || is_meant_as_json(source),
        "not an .npy, .npz, PNG, JPEG, WebP or JSON file"
    );
    let (json, content) = (json?, |json: Json<'_>| Content::Json(json.as_str().into()));
    if !json.is_record() {
        return Ok(content(json));
    }
    let parts = json.fields()?.map(|field| field.map(|(name, json)| (name, content(json))));
    parts.collect::<Result<_>>().map(Content::Named)
}
