//! Reading files, with errors that name them.

use std::fs::{self, File};
use std::io::{Read, Seek};
use std::path::Path;

use tenrec_core::{Bytes, Code, Error, Result, ensure};
use tenrec_fs::Location;
pub(crate) use tenrec_fs::about;

use crate::foreign::{MAX_LFS_POINTER, refuse_lfs_pointer};

/// Presents a parser's complaint as damage to the file, unless it is about a limit.
pub(crate) fn damaged(error: Error) -> Error {
    if error.code() == Code::ResourceExhausted {
        return error;
    }
    Error::new(Code::DataLoss, format!("the file is truncated or corrupt ({error})"))
}

/// Opens a regular file, and gives its length. A pipe or device might never end.
pub(crate) fn open(location: impl Into<Location>) -> Result<(File, u64)> {
    let location = location.into();
    let path = location.path();
    location.check().map_err(about(path))?;
    let metadata = fs::metadata(path).map_err(|error| match fs::read_link(path) {
        Ok(to) => {
            Error::from(error).within(format!("{} (a link to {})", path.display(), to.display()))
        }
        Err(_) => about(path)(error),
    })?;
    ensure!(metadata.is_file(), FailedPrecondition, "{} is not a regular file", path.display());
    let mut file = location.open().map_err(about(path))?;
    // The name may have gone to another file meanwhile.
    let length = file.metadata().map_err(about(path))?.len();
    if length <= MAX_LFS_POINTER {
        read_rest(&file).and_then(|content| refuse_lfs_pointer(&content)).map_err(about(path))?;
        file.rewind().map_err(about(path))?;
    }
    Ok((file, length))
}

/// Enough of a file to tell what it is.
pub(crate) fn start_of(path: &Path) -> Result<Bytes> {
    read_rest(open(path)?.0.take(8 << 10))
}

/// The content of a regular file.
pub(crate) fn read(location: impl Into<Location>) -> Result<Bytes> {
    let location = location.into();
    read_rest(open(location.clone())?.0).map_err(about(location.path()))
}

pub(crate) fn read_rest(mut file: impl Read) -> Result<Bytes> {
    let mut content = Vec::new();
    file.read_to_end(&mut content)?;
    Ok(content.into())
}

pub(crate) fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}
