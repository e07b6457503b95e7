//! A path, with the folders that no use of it may leave.
//!
//! Links are resolved by name, so that they may lead from one of those folders to another. The
//! result is then opened through a handle of its folder, so a link that appears in between cannot
//! lead out. WebAssembly has no such handles, and only the name is checked there.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[cfg(not(target_family = "wasm"))]
use cap_std::fs::{Dir, OpenOptions};
use same_file::Handle;

/// Any path converts to one that is not confined.
#[derive(Clone, Debug)]
pub struct Location {
    path: PathBuf,
    roots: Option<Arc<[PathBuf]>>,
}

impl<P: AsRef<Path>> From<P> for Location {
    fn from(path: P) -> Location {
        Location { path: path.as_ref().into(), roots: None }
    }
}

/// Calls `$confined` with the root's handle and the path below it, if `$place` gives those, and
/// else `$anywhere`.
macro_rules! either {
    ($place:expr, |$dir:ident, $rest:ident| $confined:expr, $anywhere:expr) => {
        match $place? {
            #[cfg(not(target_family = "wasm"))]
            Some((root, $rest)) => {
                let $dir = Dir::open_ambient_dir(root, cap_std::ambient_authority())?;
                $confined
            }
            _ => $anywhere,
        }
    };
}

macro_rules! open {
    ($place:expr, $path:expr, $($option:ident),+) => {
        either!(
            $place,
            |dir, rest| Ok(dir.open_with(rest, OpenOptions::new()$(.$option(true))+)?.into_std()),
            File::options()$(.$option(true))+.open($path)
        )
    };
}

/// A root and a path below it, or `None` where there are no roots.
type Place<'a> = io::Result<Option<(&'a Path, PathBuf)>>;

impl Location {
    /// `path`, which must stay below one of `roots`. Those are [resolved](resolve).
    pub fn confined(path: PathBuf, roots: impl Into<Arc<[PathBuf]>>) -> Location {
        Location { path, roots: Some(roots.into()) }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The location whose name is longer by `suffix`, confined alike.
    pub fn with_suffix(&self, suffix: &str) -> Location {
        let mut path = OsString::from(&self.path);
        path.push(suffix);
        Location { path: path.into(), roots: self.roots.clone() }
    }

    fn folder(&self) -> &Path {
        self.path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."))
    }

    fn place(&self, real: impl FnOnce() -> io::Result<PathBuf>) -> Place<'_> {
        let Some(roots) = &self.roots else { return Ok(None) };
        let real = real()?;
        let mut places =
            roots.iter().flat_map(|root| Some((&**root, real.strip_prefix(root).ok()?)));
        let (root, rest) = places.find(|(_, rest)| *rest != "").ok_or_else(|| {
            io::Error::new(io::ErrorKind::PermissionDenied, "it leads out of the allowed folder")
        })?;
        Ok(Some((root, rest.into())))
    }

    /// Where the content is, if the path is a link.
    fn target(&self) -> Place<'_> {
        self.place(|| resolve(&self.path))
    }

    /// Where the name is, even if it is that of a link.
    fn entry(&self) -> Place<'_> {
        self.place(|| Ok(self.resolved()?.path))
    }

    /// The same name, reached through no link or other folder.
    pub(crate) fn resolved(&self) -> io::Result<Location> {
        let path = resolve(self.folder())?.join(self.path.file_name().unwrap_or_default());
        Ok(Location { path, roots: self.roots.clone() })
    }

    /// Fails if the path leads out of its folders now. Every use checks that again.
    pub fn check(&self) -> io::Result<()> {
        self.target().map(drop)
    }

    pub fn open(&self) -> io::Result<File> {
        open!(self.target(), &self.path, read)
    }

    /// Opens the file to add to it, and makes it and its folders if they are missing.
    pub fn append(&self) -> io::Result<File> {
        self.create_folder()?;
        open!(self.target(), &self.path, create, append)
    }

    /// Opens a file that exists as a lock needs it, which on NFS is for writing.
    pub(crate) fn open_to_lock(&self) -> io::Result<File> {
        // Opening a pipe would block.
        if !fs::symlink_metadata(&self.path)?.is_file() {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        open!(self.entry(), &self.path, read, write).or_else(|_| self.open())
    }

    pub(crate) fn create_new(&self) -> io::Result<File> {
        open!(self.entry(), &self.path, create_new, write)
    }

    pub(crate) fn create_folder(&self) -> io::Result<()> {
        if let Some((root, _)) = self.entry()? {
            fs::create_dir_all(root)?;
        }
        either!(
            self.entry(),
            |dir, rest| rest.parent().map_or(Ok(()), |folder| dir.create_dir_all(folder)),
            fs::create_dir_all(self.folder())
        )
    }

    /// Gives this file the name of `to`, which is in the same folder.
    pub(crate) fn rename(&self, to: &Location) -> io::Result<()> {
        let name = to.path.file_name().unwrap_or_default();
        either!(
            self.entry(),
            |dir, rest| dir.rename(&rest, &dir, rest.with_file_name(name)),
            fs::rename(&self.path, self.path.with_file_name(name))
        )
    }

    pub fn remove(&self) -> io::Result<()> {
        either!(self.entry(), |dir, rest| dir.remove_file(rest), fs::remove_file(&self.path))
    }

    /// Removes the folder that it is in, if that is empty and is no root.
    pub fn remove_folder(&self) -> io::Result<()> {
        let folder = Location { path: self.folder().into(), roots: self.roots.clone() };
        either!(folder.entry(), |dir, rest| dir.remove_dir(rest), fs::remove_dir(&folder.path))
    }

    /// Puts the content at `to` as well, where nothing that is in use may be.
    pub fn duplicate(&self, to: &Location) -> io::Result<()> {
        // It may be a link to a file that is in use, which a copy would overwrite.
        let _ = to.remove();
        self.hard_link(to).or_else(|_| {
            let (mut content, mut copy) = (self.open()?, to.create_new()?);
            io::copy(&mut content, &mut copy).and_then(|_| copy.sync_data())
        })
    }

    fn hard_link(&self, to: &Location) -> io::Result<()> {
        let mixed = || Err(io::ErrorKind::Unsupported.into());
        either!(
            self.target(),
            |dir, rest| either!(to.entry(), |other, to| dir.hard_link(rest, &other, to), mixed()),
            // A second name for a relative symbolic link would lead elsewhere.
            if to.roots.is_none() {
                fs::hard_link(resolve(&self.path)?, &to.path)
            } else {
                mixed()
            }
        )
    }

    /// Keeps renames in its folder in their order through a power cut, on the systems that can.
    pub fn sync_folder(&self) {
        let _ = File::open(self.folder()).and_then(|folder| folder.sync_all());
    }

    /// Whether `file`, which was opened here, has since been removed or replaced.
    pub fn has_lost(&self, file: &File) -> bool {
        let differs = |now| Ok(Handle::from_file(now)? != Handle::from_file(file.try_clone()?)?);
        self.open()
            .and_then(differs)
            .unwrap_or_else(|error| error.kind() == io::ErrorKind::NotFound)
    }
}

/// The absolute form of `path`, without links in the part of it that exists.
pub fn resolve(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let real = |part: &Path| {
        let mut real = part.canonicalize().ok()?;
        real.extend(path.strip_prefix(part).ok()?);
        Some(real)
    };
    path.ancestors().find_map(real).ok_or_else(|| io::ErrorKind::NotFound.into())
}

#[cfg(all(test, unix))]
mod tests {
    use std::io::read_to_string;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_lead_anywhere_in_the_roots_and_nowhere_else() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name: &str| resolve(&folder.path().join(name)).unwrap();
        let inside = |name| Location::confined(at("a").join(name), [at("a"), at("b")]);
        inside("new/file").append().unwrap();
        fs::create_dir(at("b")).unwrap();
        fs::write(at("b/file"), "shared").unwrap();
        fs::write(at("private"), "private").unwrap();
        let links = [("near", "b/file"), ("out", "private"), ("up", ""), ("dangling", "absent")];
        for (link, target) in links {
            symlink(at(target), at("a").join(link)).unwrap();
        }
        assert_eq!(read_to_string(inside("near").open().unwrap()).unwrap(), "shared");
        for name in ["out", "up/private", "dangling", "../private", "new/../../private"] {
            let location = inside(name);
            let results = [
                location.open().map(drop),
                location.append().map(drop),
                location.duplicate(&inside("copy")).and_then(|()| inside("copy").open().map(drop)),
            ];
            for result in results {
                assert_eq!(result.unwrap_err().kind(), io::ErrorKind::PermissionDenied, "{name}");
            }
        }
        assert!(inside("up/private").remove().is_err() && inside("up/x/y").append().is_err());
        assert!(inside("absent/../../x/y").append().is_err());
        inside("out").remove().unwrap();
        assert_eq!(fs::read(at("private")).unwrap(), b"private");
        assert_eq!(fs::read_dir(at("")).unwrap().count(), 3);
    }
}
