//! Writing a file so that a reader finds the old one or the new one, and never a part.

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use tenrec_core::{Result, ensure};

use crate::file::{about, with_suffix};

/// A file that is fully written under a temporary name, and is removed unless it is published.
pub struct StagedFile {
    temporary: Option<PathBuf>,
    path: PathBuf,
}

impl StagedFile {
    /// Makes the folders that `path` needs, and an empty file beside it for the caller to fill.
    pub fn create(path: &Path) -> Result<(StagedFile, File)> {
        // A rename would put a file in the place of a device or a pipe.
        let is_other = fs::metadata(path).is_ok_and(|metadata| !metadata.is_file());
        ensure!(!is_other, FailedPrecondition, "{} is not a regular file", path.display());
        let (file, temporary) = create_beside(path).map_err(about(path))?;
        Ok((StagedFile { temporary: Some(temporary), path: path.into() }, file))
    }

    /// Like [`create`](Self::create), for a writer that takes long and so may well be killed. It
    /// locks the file, and first removes those beside `path` whose lock nobody holds any more.
    pub fn create_locked(path: &Path) -> Result<(StagedFile, File)> {
        let earlier = (0..).map(|attempt| (attempt, temporary_path(path, attempt)));
        for (_, earlier) in earlier.take_while(|(attempt, it)| *attempt < 8 || it.exists()) {
            if earlier.is_file()
                && let Ok(file) = File::options().append(true).read(true).open(&earlier)
                && file.try_lock().is_ok()
            {
                let _ = fs::remove_file(&earlier);
            }
        }
        // A file system without locks lets nobody else take one either.
        StagedFile::create(path).inspect(|(_, file)| _ = file.try_lock())
    }

    /// Makes the folders that `path` needs, and has `write` fill a new file beside it.
    pub fn write(
        path: &Path,
        write: impl FnOnce(&mut dyn io::Write) -> Result<()>,
    ) -> Result<StagedFile> {
        let (staged, file) = StagedFile::create(path)?;
        staged.fill(file, write).map(|()| staged)
    }

    /// Has `write` fill the `file` that [`create`](Self::create) gave, and waits for the disk.
    pub fn fill(
        &self,
        file: File,
        write: impl FnOnce(&mut dyn io::Write) -> Result<()>,
    ) -> Result<()> {
        let mut writer = BufWriter::new(file);
        write(&mut writer).map_err(about(&self.path))?;
        let file = writer.into_inner().map_err(|error| error.into_error());
        file.and_then(|file| file.sync_data()).map_err(about(&self.path))
    }

    /// Where it will be published.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where the content is until then.
    pub fn temporary_path(&self) -> &Path {
        self.temporary.as_ref().unwrap_or(&self.path)
    }

    /// Replaces whatever is at the path, in one step.
    pub fn publish(self) -> Result<()> {
        let path = self.path.clone();
        self.publish_unsynced().map(|()| sync_folder_of(&path))
    }

    /// Like [`publish`](Self::publish), without waiting for the disk. A power cut may undo it.
    pub fn publish_unsynced(mut self) -> Result<()> {
        if let Some(temporary) = &self.temporary {
            fs::rename(temporary, &self.path).map_err(about(&self.path))?;
        }
        self.temporary = None;
        Ok(())
    }
}

impl Drop for StagedFile {
    fn drop(&mut self) {
        if let Some(temporary) = &self.temporary {
            let _ = fs::remove_file(temporary);
        }
    }
}

/// Puts the content of `from` at `to` as well, where nothing that is in use may be.
pub(crate) fn duplicate(from: &Path, to: &Path) -> Result<()> {
    // A second name for a relative symbolic link would lead elsewhere.
    let from = &fs::canonicalize(from).map_err(about(from))?;
    // It may be a link to a file that is in use, which a copy would overwrite.
    let _ = fs::remove_file(to);
    let copy = |_| {
        let mut file = File::create_new(to)?;
        io::copy(&mut File::open(from)?, &mut file).and_then(|_| file.sync_data())
    };
    fs::hard_link(from, to).or_else(copy).map_err(about(to))
}

/// Keeps renames in their order through a power cut, on the systems that can.
pub(crate) fn sync_folder_of(path: &Path) {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    let _ = File::open(folder.unwrap_or(Path::new("."))).and_then(|folder| folder.sync_all());
}

fn temporary_path(path: &Path, attempt: u64) -> PathBuf {
    with_suffix(path, &format!(".tmp{attempt}"))
}

/// Removes what was staged for `path` by a process that was killed. Nobody else may be writing it.
pub(crate) fn sweep(path: &Path) {
    // One write stages at most two files for a path, and may have published the first.
    let is_removed = |&attempt: &u64| fs::remove_file(temporary_path(path, attempt)).is_ok();
    (0..).take_while(|attempt| is_removed(attempt) || *attempt == 0).for_each(drop);
}

fn create_beside(path: &Path) -> io::Result<(File, PathBuf)> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mut attempt = 0u64;
    loop {
        let temporary = temporary_path(path, attempt);
        match File::create_new(&temporary) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => attempt += 1,
            file => return Ok((file?, temporary)),
        }
    }
}

#[cfg(test)]
mod tests {
    use tenrec_core::bail;

    use super::*;

    #[test]
    fn a_failed_write_leaves_the_old_file_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        fs::write(&path, "old").unwrap();
        let failing = |out: &mut dyn io::Write| {
            out.write_all(b"new")?;
            bail!("full")
        };
        assert!(StagedFile::write(&path, failing).is_err());
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    #[cfg(unix)]
    #[test]
    fn only_a_regular_file_is_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("socket");
        let _listener = std::os::unix::net::UnixListener::bind(&path).unwrap();
        let error = StagedFile::write(&path, |_| Ok(())).and_then(StagedFile::publish).unwrap_err();
        assert!(error.message().contains("not a regular file"), "{error}");
        assert!(!path.is_file());
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
