//! Recognising what a path holds.

use std::fs::File;
use std::io::{BufRead, BufReader, Cursor};
use std::path::Path;

use tenrec_core::{Code, Result, ensure, err};
use tenrec_proto::TextMessage;

use crate::file::{self, about, has_extension};
use crate::foreign::{self, ACCEPTED};
use crate::limits::{MAX_GRAPH_FILE, MAX_JSON_FILE, check_file_size};
use crate::{ModelFile, ModelFolder, frozen, keras, locate, meta_graph, saved_model, tfjs};

/// The schema version, 1, followed by the tag of the first graph.
const SAVED_MODEL_START: &[u8] = b"\x08\x01\x12";

/// Reads a model of any format, from its main file or from a folder that holds it. `tags` choose
/// among the graphs of a SavedModel.
pub fn load(path: impl AsRef<Path>, tags: Option<&[&str]>) -> Result<ModelFile> {
    let path = locate::main_file(path.as_ref())?;
    let (file, size) = file::open(&path)?;
    let model = parse(BufReader::new(file), size, &path, tags).map_err(about(&path))?;
    Ok(ModelFile { path, ..model })
}

/// Reads a `.tflite` file, or a `model.json` with its weight files, that is already in memory.
#[cfg(feature = "tflite")]
pub fn load_content(
    content: &tenrec_core::Bytes,
    read_file: tfjs::ReadFile<'_>,
) -> Result<ModelFile> {
    match crate::tflite::has_identifier(content) {
        true => crate::tflite::parse(content),
        false => tfjs::parse(content, read_file),
    }
}

fn parse(
    mut file: BufReader<File>,
    size: u64,
    path: &Path,
    tags: Option<&[&str]>,
) -> Result<ModelFile> {
    let (folder, start) = (ModelFolder::of(path)?, file.fill_buf()?);
    ensure!(!start.is_empty(), DataLoss, "the file is empty");
    #[cfg(feature = "tflite")]
    if crate::tflite::is_meant(start, path) {
        return crate::tflite::parse(&crate::tflite::read(file, size)?);
    }
    if let Some(refusal) = foreign::by_name(path).or_else(|| foreign::by_content(start)) {
        return Err(refusal);
    }
    if keras::is_meant(start) || keras::is_named_so(path) {
        return keras::read(file.into_inner(), size, path, &folder);
    }
    check_file_size(size, MAX_GRAPH_FILE)?;
    if has_extension(path, "meta") {
        meta_graph::parse(file::read_rest(file)?, path, folder)
    } else if let Some(message) = text_message(start, path) {
        let binary = message.to_binary(&file::read_rest(file)?)?;
        match message {
            TextMessage::SavedModel => saved_model::parse(binary, size, folder, tags),
            TextMessage::GraphDef => frozen::read(Cursor::new(binary), size),
        }
    } else if has_extension(path, "json") || is_json(start) {
        check_file_size(size, MAX_JSON_FILE)?;
        let read_file = |name: &str| file::read(folder.file(name.as_ref())?);
        tfjs::parse(&file::read_rest(file)?, &read_file)
    } else if start.starts_with(SAVED_MODEL_START) || is_bare_saved_model(start, path) {
        saved_model::parse(file::read_rest(file)?, size, folder, tags)
    } else {
        frozen::read(file, size).map_err(|error| match error.code() {
            Code::DataLoss if !has_extension(path, "pb") => err!("this is no model. {ACCEPTED}"),
            _ => error,
        })
    }
}

/// Text is what TensorFlow writes by default, even under the name `.pb`.
fn text_message(start: &[u8], path: &Path) -> Option<TextMessage> {
    let by_name = match path.ends_with("saved_model.pbtxt") {
        true => Some(TextMessage::SavedModel),
        false => has_extension(path, "pbtxt").then_some(TextMessage::GraphDef),
    };
    TextMessage::starting(start).or(by_name)
}

fn is_json(start: &[u8]) -> bool {
    start.starts_with(b"{") || start.starts_with("\u{feff}{".as_bytes())
}

/// A `saved_model.pb` without the usual start. Frozen graphs get that name too.
fn is_bare_saved_model(content: &[u8], path: &Path) -> bool {
    path.ends_with("saved_model.pb") && !content.starts_with(b"\n")
}
