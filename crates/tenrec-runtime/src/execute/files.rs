//! The file access that ops get.

use std::fs;
use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};

use tenrec_core::{Error, Result, bail, ensure, err};
use tenrec_formats::{ModelFolder, StagedFile};

const HOW_TO_OPEN: &str = "Open a folder with --allow-files, in Rust with \
                           ContextBuilder::allow_files, or in C with TENREC_ALLOW_FILES";

/// Which files ops may read and write.
#[derive(Clone, Debug, Default)]
pub enum FileAccess {
    #[default]
    All,
    /// Those below a folder, at which relative paths start. No link leads out of it.
    Below(PathBuf),
    Nothing,
}

impl FileAccess {
    /// Those below `folder`, which must exist.
    pub fn below(folder: &Path) -> Result<FileAccess> {
        ensure!(folder.is_dir(), NotFound, "{} is not a folder", folder.display());
        Ok(FileAccess::Below(at(&folder.to_string_lossy(), folder.canonicalize())?))
    }

    /// Like [`resolve`](Self::resolve), for an op of a model, which may also read its own files.
    pub(crate) fn resolve_to_read(&self, path: &str, own: Option<&ModelFolder>) -> Result<PathBuf> {
        match (self.resolve(path), own) {
            (Err(_), Some(own)) => own
                .file(path.as_ref())
                .map_err(|error| Error::new(error.code(), format!("{error}. {HOW_TO_OPEN}"))),
            (resolved, _) => resolved.map(PathBuf::from),
        }
    }

    /// The path to use for the one that an op names.
    pub(crate) fn resolve(&self, path: &str) -> Result<String> {
        let folder = match self {
            FileAccess::All => return Ok(path.into()),
            FileAccess::Below(folder) => at(&folder.to_string_lossy(), folder.canonicalize())?,
            FileAccess::Nothing => {
                bail!(PermissionDenied, "{path}: no folder is open to ops. {HOW_TO_OPEN}")
            }
        };
        let full = folder.join(path);
        // What does not exist yet holds no link, so it stays below the last part that does.
        let existing = full.ancestors().find(|part| part.symlink_metadata().is_ok());
        let is_inside = |real: PathBuf| {
            // A checkpoint's files are named by adding to its path, so that cannot be the folder.
            real.starts_with(&folder) && (real != folder || existing != Some(&full))
        };
        let is_allowed = full.components().all(|part| part != Component::ParentDir)
            && existing.and_then(|part| part.canonicalize().ok()).is_some_and(is_inside);
        ensure!(is_allowed, PermissionDenied, "{path} is not below the folder that is open to ops");
        full.into_os_string().into_string().map_err(|_| err!("the folder's name is not UTF-8"))
    }
}

fn at<T>(path: &str, result: io::Result<T>) -> Result<T> {
    result.map_err(|error| Error::from(error).within(path))
}

fn make_folder_of(path: &str) -> io::Result<()> {
    Path::new(path).parent().map_or(Ok(()), fs::create_dir_all)
}

pub(crate) fn replace(path: &str, content: &[u8]) -> Result<()> {
    StagedFile::write(Path::new(path), |file| Ok(file.write_all(content)?))?.publish()
}

pub(crate) fn append(path: &str, content: &[u8]) -> Result<()> {
    let open = |()| fs::OpenOptions::new().create(true).append(true).open(path);
    at(path, make_folder_of(path).and_then(open).and_then(|mut file| file.write_all(content)))
}

#[cfg(all(test, unix))]
mod tests {
    use tenrec_core::Code;

    use super::*;

    #[test]
    fn no_path_leads_out_of_the_open_folder() {
        let root = tempfile::tempdir().unwrap();
        let (root, open) = (root.path(), root.path().canonicalize().unwrap().join("open"));
        fs::create_dir(&open).unwrap();
        std::os::unix::fs::symlink(root, open.join("up")).unwrap();
        std::os::unix::fs::symlink(root.join("absent"), open.join("dangling")).unwrap();
        let (access, inside) = (FileAccess::Below(open.clone()), open.join("new/file"));
        let inside = inside.to_str().unwrap();
        assert_eq!(access.resolve("new/file").unwrap(), inside);
        assert_eq!(access.resolve(inside).unwrap(), inside);
        let beside = format!("{}2/file", open.display());
        for path in ["", ".", "../file", "new/../../file", "up/file", "dangling", &beside] {
            assert_eq!(access.resolve(path).unwrap_err().code(), Code::PermissionDenied, "{path}");
        }
        assert_eq!(FileAccess::Nothing.resolve(inside).unwrap_err().code(), Code::PermissionDenied);
    }
}
