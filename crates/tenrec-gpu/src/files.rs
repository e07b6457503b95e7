//! Where a user's settings and compiled shaders are kept, and how their files are replaced.

use std::env::var_os;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{fs, io};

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

/// Writes a file so that every reader sees all of the old content or all of the new.
pub(crate) fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    static DRAFTS: AtomicU64 = AtomicU64::new(0);
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let draft =
        path.with_extension(format!("{}-{}", std::process::id(), DRAFTS.fetch_add(1, Relaxed)));
    let written = fs::write(&draft, content).and_then(|()| fs::rename(&draft, path));
    written.inspect_err(|_| _ = fs::remove_file(&draft))
}
