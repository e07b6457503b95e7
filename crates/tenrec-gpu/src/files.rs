//! Where a user's settings and compiled shaders are kept.

use std::env::var_os;
use std::path::PathBuf;

/// Tenrec's folder in one of the user's: as XDG names it, or else as this system does.
fn folder(xdg: &str, [unix, apple, windows]: [&str; 3]) -> Option<PathBuf> {
    let path = |variable: &str| var_os(variable).map(PathBuf::from).filter(|it| it.is_absolute());
    let native = || match cfg!(windows) {
        true => path(windows),
        false => Some(path("HOME")?.join(if cfg!(target_vendor = "apple") { apple } else { unix })),
    };
    Some(path(xdg).or_else(native)?.join("tenrec"))
}

pub(crate) fn cache_folder() -> Option<PathBuf> {
    match var_os("TENREC_CACHE_DIR") {
        Some(chosen) => (!chosen.is_empty()).then(|| chosen.into()),
        None => folder("XDG_CACHE_HOME", [".cache", "Library/Caches", "LOCALAPPDATA"]),
    }
}

pub(crate) fn config_folder() -> Option<PathBuf> {
    folder("XDG_CONFIG_HOME", [".config", "Library/Application Support", "APPDATA"])
}
