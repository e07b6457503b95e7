//! Reading files, with errors that name them.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};

use tenrec_core::{Bytes, Code, Error, Result, ensure};

use crate::foreign::{MAX_LFS_POINTER, refuse_lfs_pointer};

/// Makes an error name the file that it is about.
pub(crate) fn about<E: Into<Error>>(path: &Path) -> impl Fn(E) -> Error {
    move |error| error.into().within(path.display())
}

/// Presents a parser's complaint as damage to the file, unless it is about a limit.
pub(crate) fn damaged(error: Error) -> Error {
    if error.code() == Code::ResourceExhausted {
        return error;
    }
    Error::new(Code::DataLoss, format!("the file is truncated or corrupt ({error})"))
}

/// Opens a regular file, and gives its length. A pipe or device might never end.
pub(crate) fn open(path: &Path) -> Result<(File, u64)> {
    let metadata = fs::metadata(path).map_err(|error| match fs::read_link(path) {
        Ok(to) => {
            Error::from(error).within(format!("{} (a link to {})", path.display(), to.display()))
        }
        Err(_) => about(path)(error),
    })?;
    ensure!(metadata.is_file(), FailedPrecondition, "{} is not a regular file", path.display());
    let mut file = File::open(path).map_err(about(path))?;
    if metadata.len() <= MAX_LFS_POINTER {
        read_rest(&file).and_then(|content| refuse_lfs_pointer(&content)).map_err(about(path))?;
        file.rewind().map_err(about(path))?;
    }
    Ok((file, metadata.len()))
}

/// Enough of a file to tell what it is.
pub(crate) fn start_of(path: &Path) -> Result<Bytes> {
    read_rest(open(path)?.0.take(8 << 10))
}

/// The content of a regular file.
pub fn read(path: &Path) -> Result<Bytes> {
    read_rest(open(path)?.0).map_err(about(path))
}

pub(crate) fn read_rest(mut file: impl Read) -> Result<Bytes> {
    let mut content = Vec::new();
    file.read_to_end(&mut content)?;
    Ok(content.into())
}

pub(crate) fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

pub(crate) fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = OsString::from(path);
    name.push(suffix);
    name.into()
}
