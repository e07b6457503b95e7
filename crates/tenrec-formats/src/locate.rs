//! From a folder to the file that holds its model's graph.

use std::fs;
use std::path::{Path, PathBuf};

use tenrec_core::{Bytes, Result, bail};
use tenrec_proto::TextMessage;

use crate::file::{self, about, has_extension};
use crate::foreign::{self, ACCEPTED};
use crate::{keras, meta_graph};

/// Enough for a Hugging Face cache's `snapshots/REVISION/saved_model/1`, and an end to a loop of links.
const MAX_DESCENT: usize = 6;

const USUAL_NAMES: [&str; 3] = ["saved_model.pb", "model.json", "saved_model.pbtxt"];

/// Links are followed but never resolved, since a link's neighbours are the model's other files.
pub(crate) fn main_file(path: &Path) -> Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MAX_DESCENT {
        if !path.is_dir() {
            break;
        }
        path = step_into(&path).map_err(about(&path))?;
    }
    Ok(meta_graph::graph_file(&path).or_else(|| keras::weights_beside(&path)).unwrap_or(path))
}

fn step_into(folder: &Path) -> Result<PathBuf> {
    if let Some(path) = usual_file(folder).or_else(|| cached_revision(folder)) {
        return Ok(path);
    }
    let entries = entries(folder)?;
    if let Some(version) = newest_version(&entries) {
        return Ok(version.clone());
    }
    let those = |is_it: fn(&Path) -> bool| Vec::from_iter(entries.iter().filter(|p| is_it(p)));
    // A text graph is often a copy for reading. A foreign model is taken to have it explained.
    let kinds = [
        is_model,
        meta_graph::is_current,
        is_text_graph,
        is_keras_model,
        is_lite_model,
        is_foreign_model,
    ];
    match &kinds.into_iter().map(those).find(|found| !found.is_empty()).unwrap_or_default()[..] {
        [] => bail!(NotFound, "the folder has no saved_model.pb or model.json. {ACCEPTED}"),
        [only] => Ok(only.into()),
        several => {
            let names = Vec::from_iter(several.iter().map(|path| path.display().to_string()));
            bail!(NotFound, "the folder holds several models; choose {}", names.join(" or "))
        }
    }
}

/// Without hidden ones, such as the `._name` that macOS puts beside each file of an archive.
fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_shown = |entry: &fs::DirEntry| !entry.file_name().as_encoded_bytes().starts_with(b".");
    let shown = fs::read_dir(folder)?.flatten().filter(is_shown);
    let mut paths = Vec::from_iter(shown.map(|entry| entry.path()));
    paths.sort();
    Ok(paths)
}

/// Also a link that leads nowhere, so that the error is about that.
fn usual_file(folder: &Path) -> Option<PathBuf> {
    USUAL_NAMES.into_iter().map(|name| folder.join(name)).find(|p| p.symlink_metadata().is_ok())
}

/// In a Hugging Face cache, the snapshot of the main branch, or else the folder of all snapshots.
fn cached_revision(folder: &Path) -> Option<PathBuf> {
    let snapshots = folder.join("snapshots");
    if !(snapshots.is_dir() && folder.join("blobs").is_dir()) {
        return None;
    }
    let main = file::read(folder.join("refs").join("main")).ok();
    let main = main.and_then(|name| {
        Some(snapshots.join(Path::new(str::from_utf8(&name).ok()?.trim()).file_name()?))
    });
    Some(main.unwrap_or(snapshots))
}

/// The highest number, as in TensorFlow Serving. If that one is incomplete, loading it says so.
fn newest_version(entries: &[PathBuf]) -> Option<&PathBuf> {
    let number = |path: &PathBuf| path.file_name()?.to_str()?.parse::<u64>().ok();
    let mut versions = entries.iter().filter(|path| number(path).is_some() && path.is_dir());
    let newest = versions.clone().max_by_key(|path| number(path));
    newest.filter(|_| versions.any(|path| usual_file(path).is_some()))
}

fn is_model(path: &Path) -> bool {
    if path.is_dir() {
        let has_versions = || entries(path).is_ok_and(|all| newest_version(&all).is_some());
        return usual_file(path).is_some()
            || has_versions()
            || path.parent().is_some_and(is_snapshots);
    }
    const MARK: &[u8] = b"\"modelTopology\"";
    let has_mark = |content: Bytes| content.windows(MARK.len()).any(|window| window == MARK);
    // These two stay behind when a SavedModel loses its graph.
    let is_companion = path.ends_with("fingerprint.pb") || path.ends_with("keras_metadata.pb");
    (has_extension(path, "pb") && !is_companion)
        || (has_extension(path, "json") && file::read(path).is_ok_and(has_mark))
}

fn is_snapshots(folder: &Path) -> bool {
    folder.ends_with("snapshots")
}

/// Label maps have the same extension.
fn is_text_graph(path: &Path) -> bool {
    has_extension(path, "pbtxt")
        && file::start_of(path).is_ok_and(|start| TextMessage::starting(&start).is_some())
}

fn is_keras_model(path: &Path) -> bool {
    keras::is_named_so(path) && foreign::by_name(path).is_none()
}

/// One is often converted from a model beside it.
fn is_lite_model(path: &Path) -> bool {
    has_extension(path, "tflite")
}

fn is_foreign_model(path: &Path) -> bool {
    keras::is_named_so(path) || has_extension(path, "onnx") || path.ends_with("checkpoint")
}
