//! Reading files, with errors that name them.

use std::fs::{self, File};
use std::path::{Component, Path, PathBuf};

use tenrec::Result;
use tenrec_core::{ensure, err};
pub(crate) use tenrec_fs::about;

/// A pipe or a device might never end, and could not be read twice.
pub(crate) fn open(path: &Path) -> Result<File> {
    ensure!(fs::metadata(path)?.is_file(), FailedPrecondition, "it is not a regular file");
    Ok(File::open(path)?)
}

pub(crate) fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    std::io::Read::read_to_end(&mut open(path)?, &mut bytes)?;
    match tenrec_formats::decode_text(&bytes) {
        // Labkit writes in the system's encoding.
        Err(_) if str::from_utf8(&bytes).is_err() && !bytes.contains(&0) => {
            Ok(lenient_text(&bytes))
        }
        text => text.map_err(|error| error.within("it is not JSON")),
    }
}

/// UTF-8, or else Latin-1.
pub(crate) fn lenient_text(bytes: &[u8]) -> String {
    tenrec_formats::decode_text(bytes)
        .unwrap_or_else(|_| bytes.iter().copied().map(char::from).collect())
}

/// A path that a file names. It cannot lead out of the folder.
pub(crate) fn inside(folder: &Path, name: &str) -> Result<PathBuf> {
    let is_inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    ensure!(
        Path::new(name).components().all(is_inside),
        "it refers to {name:?}, which is outside its folder"
    );
    Ok(folder.join(name))
}

pub(crate) fn parse_json<T: serde::de::DeserializeOwned>(text: &str, what: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| match error.is_eof() {
        true => err!(DataLoss, "the file is truncated ({error})"),
        false => err!("it is not {what}: {error}"),
    })
}
