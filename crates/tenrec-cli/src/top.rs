//! The classes with the best scores, and their names.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde_json::{Value as Json, json};
use tenrec_core::{Error, Result, Value};
use tenrec_formats::decode_text;

/// A small archive can hold a vast file.
const MAX_PACKED_LABELS: u64 = 16 << 20;

pub struct Class {
    index: usize,
    label: Option<String>,
    score: f64,
}

pub fn read_labels(path: &Path) -> Result<Vec<String>> {
    let text = std::fs::read(path).map_err(Error::from).and_then(|file| decode_text(&file));
    Ok(lines(&text.map_err(|error| error.within(path.display()))?))
}

/// The labels in file `name` of the zip archive with which a `.tflite` file can end.
pub fn read_packed_labels(model: &Path, name: &str) -> Result<Vec<String>> {
    let read = || {
        let mut archive = zip::ZipArchive::new(File::open(model)?).map_err(io::Error::from)?;
        let mut content = Vec::new();
        let member = archive.by_name(name).map_err(io::Error::from)?;
        member.take(MAX_PACKED_LABELS).read_to_end(&mut content)?;
        decode_text(&content)
    };
    Ok(lines(&read().map_err(|error| error.within(format!("the model's file '{name}'")))?))
}

/// The lines of `text`, however they end, without the blank ones after the last.
fn lines(text: &str) -> Vec<String> {
    let text = text.trim_end().replace("\r\n", "\n");
    text.split_terminator(['\n', '\r']).map(|line| line.trim().into()).collect()
}

/// The best of each row, if `value` is scores: floats, with one per label along the last axis.
pub fn classes(
    value: &Value,
    count: usize,
    labels: Option<&[String]>,
) -> Result<Option<Vec<Vec<Class>>>> {
    let classes = value.shape().last().copied().unwrap_or(0);
    if !value.dtype().is_float() || classes == 0 || labels.is_some_and(|all| all.len() != classes) {
        return Ok(None);
    }
    let best = |scores: &[f64]| {
        // A NaN comes first, where it is seen. Its sign, which differs by device, must not decide.
        let key =
            |index: usize| if scores[index].is_nan() { f64::NAN.abs() } else { scores[index] };
        let mut order: Vec<usize> = (0..classes).collect();
        order.sort_by(|&a, &b| key(b).total_cmp(&key(a)));
        let label = |index: usize| labels.map(|labels| labels[index].clone());
        let class = |index| Class { index, label: label(index), score: scores[index] };
        order.into_iter().take(count).map(class).collect()
    };
    Ok(Some(value.to_f64s()?.chunks(classes).map(best).collect()))
}

impl Class {
    pub fn cells(&self) -> Vec<String> {
        let name = self.label.clone().unwrap_or_else(|| self.index.to_string());
        vec![name, format!("{:.5}", self.score)]
    }

    pub fn json(&self) -> Json {
        json!({ "index": self.index, "label": self.label, "score": crate::json::float(self.score) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn line_ends_leave_no_trace() {
        for text in ["é\r\n\r\nb \r\n\r\n", "é\n\nb", "é\r\rb"] {
            assert_eq!(lines(text), ["é", "", "b"]);
        }
        assert!(lines(" \n").is_empty());
    }

    #[test]
    fn a_nan_of_either_sign_is_shown() {
        for nan in [f64::NAN, -f64::NAN] {
            let scores = Value::vector(&[0.25, nan, 0.5]).unwrap();
            let best = classes(&scores, 2, None).unwrap().unwrap().remove(0);
            let shown = Vec::from_iter(best.iter().map(|class| class.json()["score"].clone()));
            assert_eq!(shown, [json!("NaN"), json!(0.5)]);
        }
    }
}
