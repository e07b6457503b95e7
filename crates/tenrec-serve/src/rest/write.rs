//! Outputs as JSON, with `NaN` and `Infinity` as Serving writes them.

use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::ser::{CompactFormatter, Formatter};
use tenrec_core::{Bytes, DType, Result, Value, bail, ensure};
use tenrec_formats::json::check_empty_rows;

use crate::api::examples::Answer;
use crate::servable::Method;

type Text = Vec<u8>;

enum Elements<'a> {
    Floats(Vec<f32>),
    Doubles(&'a [f64]),
    Signed(Vec<i64>),
    Unsigned(&'a [u64]),
    Bools(Vec<bool>),
    Strings(&'a [Bytes]),
}

struct Output<'a> {
    name: &'a str,
    shape: &'a [usize],
    elements: Elements<'a>,
}

impl<'a> Output<'a> {
    fn new(name: &'a str, value: &'a Value) -> Result<Output<'a>> {
        check_empty_rows(value)?;
        let elements = match value.dtype() {
            DType::String => Elements::Strings(value.strings()?),
            DType::Bool => Elements::Bools(value.to_bools()?),
            DType::U64 => Elements::Unsigned(value.as_slice()?),
            DType::F64 => Elements::Doubles(value.as_slice()?),
            it if it.is_float() => {
                Elements::Floats(value.to_f64s()?.iter().map(|&x| x as f32).collect())
            }
            it if it.is_integer() => Elements::Signed(value.to_i64s()?),
            other => bail!("output '{name}' is {other}, which has no JSON form: use gRPC"),
        };
        Ok(Output { name, shape: value.shape(), elements })
    }

    /// The part that is number `at` among those with `depth` axes fewer.
    fn write(&self, text: &mut Text, depth: usize, at: usize) -> Result<()> {
        if let Some(&len) = self.shape.get(depth) {
            return list(text, b"[]", 0..len, |text, item| {
                self.write(text, depth + 1, at * len + item)
            });
        }
        match &self.elements {
            Elements::Floats(all) => float(text, all[at])?,
            Elements::Doubles(all) => double(text, all[at])?,
            Elements::Signed(all) => CompactFormatter.write_i64(text, all[at])?,
            Elements::Unsigned(all) => CompactFormatter.write_u64(text, all[at])?,
            Elements::Bools(all) => write!(text, "{}", all[at])?,
            Elements::Strings(all) => match str::from_utf8(&all[at]) {
                Ok(plain) if !self.name.ends_with("_bytes") => string(text, plain)?,
                _ => write!(text, r#"{{"b64":"{}"}}"#, STANDARD.encode(&all[at]))?,
            },
        }
        Ok(())
    }
}

/// The shortest digits that identify the number.
fn float(text: &mut Text, number: f32) -> Result<()> {
    match number.is_finite() {
        true => Ok(CompactFormatter.write_f32(text, number)?),
        false => double(text, number.into()),
    }
}

fn double(text: &mut Text, number: f64) -> Result<()> {
    match number {
        f64::INFINITY => text.extend(b"Infinity"),
        f64::NEG_INFINITY => text.extend(b"-Infinity"),
        _ if number.is_nan() => text.extend(b"NaN"),
        _ => CompactFormatter.write_f64(text, number)?,
    }
    Ok(())
}

fn string(text: &mut Text, string: &str) -> Result<()> {
    Ok(serde_json::to_writer(text, string).map_err(std::io::Error::from)?)
}

fn list<T>(
    text: &mut Text,
    [start, end]: &[u8; 2],
    items: impl IntoIterator<Item = T>,
    mut write: impl FnMut(&mut Text, T) -> Result<()>,
) -> Result<()> {
    text.push(*start);
    for (position, item) in items.into_iter().enumerate() {
        text.extend((position > 0).then_some(b','));
        write(text, item)?;
    }
    text.push(*end);
    Ok(())
}

fn object(key: &str, write: impl FnOnce(&mut Text) -> Result<()>) -> Result<Text> {
    let mut text = format!("{{\"{key}\":").into_bytes();
    write(&mut text)?;
    text.extend(b"}\n");
    Ok(text)
}

/// The same part of each output, with their names if there are several.
fn named(text: &mut Text, outputs: &[Output<'_>], depth: usize, at: usize) -> Result<()> {
    match outputs {
        [only] => only.write(text, depth, at),
        _ => list(text, b"{}", outputs, |text, output| {
            string(text, output.name)?;
            text.push(b':');
            output.write(text, depth, at)
        }),
    }
}

fn outputs<'a>(method: &'a Method, values: &'a [Value]) -> Result<Vec<Output<'a>>> {
    method
        .outputs
        .iter()
        .zip(values)
        .map(|(output, value)| Output::new(&output.name, value))
        .collect()
}

pub fn columns(method: &Method, values: &[Value]) -> Result<Text> {
    object("outputs", |text| named(text, &outputs(method, values)?, 0, 0))
}

pub fn rows(method: &Method, values: &[Value]) -> Result<Text> {
    let outputs = outputs(method, values)?;
    let rows = outputs.first().and_then(|output| output.shape.first()).unwrap_or(&0);
    for Output { name, shape, .. } in &outputs {
        let fits = shape.first() == Some(rows);
        ensure!(
            fits,
            "output '{name}' has the shape {shape:?}, so the outputs cannot be given in rows: send 'inputs'"
        );
    }
    object("predictions", |text| {
        list(text, b"[]", 0..*rows, |text, row| named(text, &outputs, 1, row))
    })
}

pub fn results(answer: &Answer) -> Result<Text> {
    object("results", |text| match answer {
        Answer::Numbers(result) => list(text, b"[]", result.regressions.iter().copied(), float),
        Answer::Classes(result) => list(text, b"[]", &result.classifications, |text, row| {
            list(text, b"[]", &row.classes, |text, class| {
                text.push(b'[');
                string(text, &class.label)?;
                text.push(b',');
                float(text, class.score)?;
                text.push(b']');
                Ok(())
            })
        }),
    })
}
