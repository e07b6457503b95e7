//! `--example`: serialized `tf.Example`s as an input.

use tenrec_core::{Bytes, Dim, Result, Value, ensure};
use tenrec_formats::json::Json;
use tenrec_formats::{decode_text, is_record_file, read_records};
use tenrec_proto::{Example, decode};

use super::{Content, content_of, is_meant_as_json};

pub fn open(source: &str) -> Result<Content> {
    let file = Bytes::from(content_of(source)?);
    let text = decode_text(&file);
    let records = match text.as_deref().map_err(Clone::clone).and_then(Json::parse) {
        Ok(json) if json.is_array() => json.items()?.map(Json::example).collect::<Result<_>>()?,
        Ok(json) => vec![json.example()?],
        Err(error) if is_meant_as_json(source) => return Err(error),
        Err(_) if is_record_file(&file) => read_records(file)?,
        Err(_) => {
            let is_example = decode::<Example>(file.clone()).is_ok_and(|it| it.features.is_some());
            ensure!(is_example, "not JSON, an uncompressed TFRecord file or a serialized example");
            vec![file]
        }
    };
    Ok(Content::Examples(records))
}

/// One record a row, with the rank that the input takes.
pub fn tensor(records: Vec<Bytes>, dims: Option<&[Dim]>) -> Result<Value> {
    let mut shape = vec![records.len()];
    shape.resize(dims.map_or(1, <[Dim]>::len).max(usize::from(records.len() != 1)), 1);
    Value::from_strings(shape, records)
}
