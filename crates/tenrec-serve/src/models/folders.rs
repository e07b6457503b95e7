//! The versions that are on the disk.

use std::collections::BTreeMap;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use tenrec_core::{Error, Result, ensure};

/// The folders in `base` whose names are numbers.
pub fn versions(base: &Path) -> Result<BTreeMap<i64, PathBuf>> {
    let is_remote = base.to_string_lossy().contains("://");
    ensure!(!is_remote, Unimplemented, "{} is not a local folder: mount it", base.display());
    let numbered = |path: PathBuf| {
        let number = path.file_name()?.to_str()?.parse().ok()?;
        (number >= 0 && path.is_dir()).then_some((number, path))
    };
    // An error half-way must not look like versions that were deleted.
    let paths = fs::read_dir(base).and_then(|all| all.map(|it| Ok(it?.path())).collect());
    let mut paths: Vec<_> = paths.map_err(|error| Error::from(error).within(base.display()))?;
    paths.sort();
    Ok(paths.into_iter().filter_map(numbered).collect())
}

/// A number that changes when a file in `folder` does.
pub fn fingerprint(folder: &Path) -> u64 {
    fn below(folder: &Path, depth: usize) -> u64 {
        let of_entry = |entry: fs::DirEntry| match fs::metadata(entry.path()) {
            Ok(file) if file.is_file() => {
                let mut hasher = DefaultHasher::new();
                (entry.path(), file.len(), file.modified().ok()).hash(&mut hasher);
                hasher.finish()
            }
            _ if depth > 0 => below(&entry.path(), depth - 1),
            _ => 0,
        };
        fs::read_dir(folder)
            .into_iter()
            .flatten()
            .flatten()
            .map(of_entry)
            .fold(0, u64::wrapping_add)
    }
    below(folder, 2)
}
