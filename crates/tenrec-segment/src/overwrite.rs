//! Keeping an output from taking the place of another file of the same command.

use std::fs;
use std::path::{Component, Path, PathBuf};

use tenrec::Result;
use tenrec_core::ensure;

use crate::files::about;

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
        // A Zarr is a folder.
        let is_replacing = inputs.iter().any(|input| input.starts_with(&path));
        ensure!(!is_replacing, "the output {name} would replace an input");
        let is_inside = inputs.iter().any(|input| path.starts_with(input));
        ensure!(!is_inside, "the output {name} would lie inside an input");
        ensure!(written.insert(path), "two outputs would both be {name}");
    }
    Ok(())
}
