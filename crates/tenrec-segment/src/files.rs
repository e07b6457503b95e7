//! Reading files, and writing them so that only a complete one ever has its name.

use std::fs::{self, File};
use std::path::{Component, Path, PathBuf};

use tempfile::NamedTempFile;
use tenrec::{Error, Result};
use tenrec_core::{ensure, err};

/// Makes an error name the file that it is about.
pub(crate) fn about<E: Into<Error>>(path: &Path) -> impl Fn(E) -> Error {
    |error| error.into().within(path.display())
}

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

/// Where a path will lead once its missing folders have been made.
fn resolved(path: &Path) -> std::io::Result<PathBuf> {
    let mut resolved = PathBuf::new();
    for component in std::path::absolute(path)?.components() {
        match component {
            Component::ParentDir => _ = resolved.pop(),
            Component::Normal(name) => {
                resolved.push(name);
                resolved = fs::canonicalize(&resolved).unwrap_or(resolved);
            }
            root => resolved.push(root),
        }
    }
    Ok(resolved)
}

/// Refuses outputs that would replace an input or each other.
pub fn check_outputs(inputs: &[&Path], outputs: &[&Path]) -> Result<()> {
    let inputs = Vec::from_iter(inputs.iter().flat_map(|input| resolved(input)));
    let mut written = std::collections::HashSet::new();
    for output in outputs {
        let (path, name) = (resolved(output).map_err(about(output))?, output.display());
        ensure!(!inputs.contains(&path), "the output {name} would replace an input");
        ensure!(written.insert(path), "two outputs would both be {name}");
    }
    Ok(())
}

/// A file under a temporary name beside its own. It is removed unless it is published.
pub(crate) struct Draft {
    pub file: NamedTempFile,
    pub path: PathBuf,
}

impl Draft {
    pub fn create(path: &Path) -> Result<Draft> {
        let is_other = fs::metadata(path).is_ok_and(|metadata| !metadata.is_file());
        ensure!(!is_other, FailedPrecondition, "{} is not a regular file", path.display());
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
        let folder = folder.unwrap_or(Path::new("."));
        fs::create_dir_all(folder).map_err(about(folder))?;
        // Opened as any other file is, so that it gets the usual permissions.
        let file = tempfile::Builder::new()
            .prefix("tenrec-")
            .suffix(".partial")
            .make_in(folder, |name| File::create_new(name));
        Ok(Draft { file: file.map_err(about(path))?, path: path.into() })
    }

    pub fn publish(self) -> Result<()> {
        self.file.as_file().sync_data().map_err(about(&self.path))?;
        self.file.persist(&self.path).map(drop).map_err(|failed| about(&self.path)(failed.error))
    }
}
