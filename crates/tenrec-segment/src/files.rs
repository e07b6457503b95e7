//! Reading files, with errors that name them.

use std::fs::{self, File};
use std::path::Path;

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
    tenrec_formats::decode_text(&bytes).map_err(|error| error.within("it is not JSON"))
}

pub(crate) fn parse_json<T: serde::de::DeserializeOwned>(text: &str, what: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| match error.is_eof() {
        true => err!(DataLoss, "the file is truncated ({error})"),
        false => err!("it is not {what}: {error}"),
    })
}
