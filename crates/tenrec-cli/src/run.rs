//! `tenrec run`.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use serde_json::{Map, Value as Json, json};
use tenrec::{Cancellation, Signature, TensorSpec, internal};
use tenrec_core::{DType, Result, Value, bail, ensure, err};
use tenrec_fs::StagedFile;

#[cfg(feature = "debug")]
use crate::debugging::{DebugArguments, Watched};
use crate::inputs::InputArguments;
use crate::model::{ContextArguments, ModelArguments};
use crate::table::table;
use crate::top::{self, Class};
use crate::{Report, json, note, npy, quantized};

/// How many elements of an output the summary shows.
const SHOWN: usize = 12;
/// How many classes `--labels` shows without `--top`.
const DEFAULT_TOP: usize = 5;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    model: ModelArguments,
    #[command(flatten)]
    inputs: InputArguments,
    /// Compute only this output, or this inner node (see `inspect --nodes`)
    #[arg(long = "output", short, value_name = "NODE")]
    outputs: Vec<String>,
    /// Save each output there as NAME.npy, instead of printing it
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    /// Show the K largest scores along the last axis
    #[arg(long, value_name = "K")]
    top: Option<NonZeroUsize>,
    /// A file with one class name per line, for --top
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// Fail if loading and running the model take longer than this
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    #[command(flatten)]
    device: ContextArguments,
    #[cfg(feature = "debug")]
    #[command(flatten)]
    debug: DebugArguments,
}

pub struct Outputs {
    outputs: Vec<Output>,
    #[cfg(feature = "debug")]
    watched: Watched,
}

struct Output {
    name: String,
    value: Value,
    file: Option<PathBuf>,
    /// For each row of scores, the best classes.
    top: Option<Vec<Vec<Class>>>,
}

fn seconds(text: &str) -> Result<Duration> {
    let time = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.filter(|time| !time.is_zero())
        .ok_or_else(|| err!("that is not a number of seconds above 0"))
}

pub fn run(arguments: Arguments) -> Result<Outputs> {
    arguments
        .timeout
        .map_or_else(Cancellation::new, Cancellation::after)
        .scope(|| compute(arguments))
}

fn compute(arguments: Arguments) -> Result<Outputs> {
    let labels = arguments.labels.as_deref().map(top::read_labels).transpose()?;
    let context = arguments.device.context()?;
    let signature = arguments.model.load(&context)?;
    let inputs = arguments.inputs.read(&signature)?;
    let mut wanted: Vec<&str> = arguments.outputs.iter().map(String::as_str).collect();
    if wanted.is_empty() {
        wanted.extend(signature.outputs().iter().map(TensorSpec::name));
    }
    ensure!(!wanted.is_empty(), "the model does not say what its outputs are; name nodes with -o");
    let fetch = || signature.fetch(inputs.iter().map(|(name, x)| (&**name, x)), &wanted);
    #[cfg(feature = "debug")]
    let (tensors, watched) = {
        let model = (&context, &signature, &*arguments.model.model);
        arguments.debug.run(model, arguments.output_dir.clone(), fetch)?
    };
    #[cfg(not(feature = "debug"))]
    let tensors = fetch()?;
    let mut outputs = Vec::new();
    for (name, tensor) in tensors {
        outputs.push(Output { name, value: internal::value(&tensor)?, file: None, top: None });
    }
    let count = arguments.top.map(usize::from).or(labels.as_ref().map(|_| DEFAULT_TOP));
    for output in &mut outputs {
        output.top = rank(output, &signature, count, labels.as_deref())?;
    }
    if count.is_some() {
        check_ranked(&outputs, labels.as_deref())?;
    }
    if let Some(folder) = &arguments.output_dir {
        #[cfg(feature = "debug")]
        outputs.iter().try_for_each(|o| watched.check_room(&file_of(&o.name, folder), &o.value))?;
        save(&mut outputs, folder)?;
    }
    Ok(Outputs {
        outputs,
        #[cfg(feature = "debug")]
        watched,
    })
}

/// The best classes, if the output is scores. One row of them needs no `count` if the model has
/// labels for it.
fn rank(
    Output { name, value, .. }: &Output,
    signature: &Signature,
    count: Option<usize>,
    labels: Option<&[String]>,
) -> Result<Option<Vec<Vec<Class>>>> {
    let specs = signature.outputs();
    let spec = specs.binary_search_by_key(&&**name, TensorSpec::name).ok().map(|at| &specs[at]);
    let classes = value.shape().last().copied();
    let file = spec.and_then(|spec| internal::annotation(spec).labels.as_ref());
    let file =
        file.filter(|_| labels.is_none() && (count.is_some() || classes == Some(value.count())));
    let packed = file.map(|file| top::read_packed_labels(&internal::file_of(signature).path, file));
    let packed = match packed.transpose() {
        Ok(packed) => packed.filter(|packed| Some(packed.len()) == classes),
        Err(error) => {
            note(format!("output '{name}' has no labels: {error}"));
            None
        }
    };
    let Some(count) = count.or(packed.as_ref().map(|_| DEFAULT_TOP)) else { return Ok(None) };
    let scores = spec.and_then(TensorSpec::quantization).map(|it| quantized::dequantize(value, it));
    top::classes(scores.transpose()?.as_ref().unwrap_or(value), count, labels.or(packed.as_deref()))
}

fn check_ranked(outputs: &[Output], labels: Option<&[String]>) -> Result<()> {
    let found =
        Vec::from_iter(outputs.iter().map(|o| format!("{}: {}", o.name, o.value))).join(", ");
    match labels {
        _ if outputs.iter().any(|output| output.top.is_some()) => Ok(()),
        Some(labels) => {
            bail!("there are {} labels, but no output has as many scores: {found}", labels.len())
        }
        None => bail!("--top needs an output of scores, but the outputs are {found}"),
    }
}

fn file_of(name: &str, folder: &Path) -> PathBuf {
    folder.join(format!("{}.npy", name.replace(['/', ':', '\\'], "_")))
}

/// Writes all the files or none.
fn save(outputs: &mut [Output], folder: &Path) -> Result<()> {
    let mut staged = BTreeMap::new();
    for Output { name, value, file, .. } in outputs {
        let path = file_of(name, folder);
        ensure!(!staged.contains_key(&path), "two outputs would be saved as {}", path.display());
        ensure!(!path.is_dir(), "{} is a folder", path.display());
        staged.insert(path.clone(), StagedFile::write(&path, |file| npy::write(value, file))?);
        *file = Some(path);
    }
    staged.into_values().try_for_each(StagedFile::publish)
}

impl Output {
    fn text(&self) -> Result<String> {
        let Output { name, value, .. } = self;
        let saved = self.file.as_ref().map(|file| format!(" -> {}", file.display()));
        let mut text = format!("{name}: {value}{}\n", saved.unwrap_or_default());
        match &self.top {
            Some(rows) => rows.iter().enumerate().for_each(|(row, classes)| {
                text += &if rows.len() > 1 { format!(" row {row}\n") } else { String::new() };
                text += &table("  ", "<>", &Vec::from_iter(classes.iter().map(Class::cells)));
            }),
            None if self.file.is_none() => text += &summary(value),
            None => {}
        }
        Ok(text)
    }

    fn json(&self) -> Result<Json> {
        let mut fields =
            json!({ "dtype": self.value.dtype().name(), "shape": self.value.shape()[..] });
        if let Some(rows) = &self.top {
            fields["top"] =
                rows.iter().map(|row| Json::from_iter(row.iter().map(Class::json))).collect();
        }
        match &self.file {
            Some(file) => fields["file"] = json!(file.to_string_lossy()),
            None => fields["values"] = json::write(&self.value)?,
        }
        Ok(fields)
    }
}

/// The first elements, and for more numbers than that, their range.
pub fn summary(value: &Value) -> String {
    let mut text = format!("  {}\n", value.summary(SHOWN));
    if let Some(numbers) = value.to_f64s().ok().filter(|numbers| numbers.len() > SHOWN) {
        let is_wide = matches!(value.dtype(), DType::F64) || value.dtype().is_integer();
        let show = |x: f64| if is_wide { x.to_string() } else { (x as f32).to_string() };
        let extreme =
            |pick: fn(f64, f64) -> f64| show(numbers.iter().copied().fold(f64::NAN, pick));
        let mean = show(numbers.iter().sum::<f64>() / numbers.len() as f64);
        text += &format!("  min {}, mean {mean}, max {}\n", extreme(f64::min), extreme(f64::max));
    }
    text
}

impl Report for Outputs {
    fn text(&self) -> Result<String> {
        let text = self.outputs.iter().map(Output::text).collect::<Result<String>>()?;
        #[cfg(feature = "debug")]
        let text = self.watched.text() + &text;
        Ok(text)
    }

    fn json(&self) -> Result<Json> {
        let outputs = self.outputs.iter().map(|output| Ok((output.name.clone(), output.json()?)));
        let report = json!({ "outputs": outputs.collect::<Result<Map<_, _>>>()? });
        #[cfg(feature = "debug")]
        let report = self.watched.added_to(report)?;
        Ok(report)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_has_the_digits_of_its_type() {
        let ids = summary(&Value::vector(&[16_777_217i64; 16]).unwrap());
        assert!(ids.ends_with("min 16777217, mean 16777217, max 16777217\n"), "{ids}");
        let floats = summary(&Value::vector(&[0.1f32; 16]).unwrap());
        assert!(floats.ends_with("min 0.1, mean 0.1, max 0.1\n"), "{floats}");
    }
}
