//! The crate's modules import each other in one direction only.

use std::fs;
use std::path::Path;

/// Lowest first.
const LAYERS: &[&[&str]] = &[
    &["cache", "listeners", "outcome"],
    &["device"],
    &["profile"],
    &["observe", "plan"],
    &["execute"],
    &["eager", "session"],
];

fn layer(module: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&module))
}

fn source(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| source(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path).unwrap(),
    }
}

#[test]
fn a_module_imports_only_lower_ones() {
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src")).unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap();
        if module == "lib" {
            continue;
        }
        let own = layer(module).unwrap_or_else(|| panic!("{module} is in no layer"));
        for rest in source(&path).split("crate::").skip(1) {
            let used = rest.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
            let is_below = layer(used).is_some_and(|layer| layer < own);
            assert!(is_below || used == module, "{module} imports crate::{used}");
        }
    }
}
