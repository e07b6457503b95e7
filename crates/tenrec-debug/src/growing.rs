//! A file that is whole after every addition.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::process;

use tenrec_core::{Error, Result};
use tenrec_fs::StagedFile;

/// Nothing is buffered, so a program that never ends, or crashes, leaves all that it has added.
pub(crate) struct GrowingFile {
    file: File,
    path: PathBuf,
    /// Until it is published, what was at `path` stays.
    staged: Option<StagedFile>,
    len: u64,
    /// What ends the file, and is overwritten by the next addition.
    trailer: &'static [u8],
    failure: Option<Error>,
    /// The process that writes it. A forked child shares the file, but not `len`.
    owner: u32,
}

impl GrowingFile {
    pub fn create(path: &Path, header: &[u8], trailer: &'static [u8]) -> Result<GrowingFile> {
        let (staged, file) = StagedFile::create_locked(path)?;
        let (path, staged, owner) = (path.into(), Some(staged), process::id());
        let mut growing = GrowingFile { file, path, staged, len: 0, trailer, failure: None, owner };
        growing.append(header).map(|()| growing)
    }

    /// After a failure the file is as it was before, and refuses more. A forked child adds nothing.
    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        if self.is_inherited() {
            return Ok(());
        }
        self.check()?;
        match self.write(&[bytes, self.trailer].concat()) {
            Ok(()) => self.len += bytes.len() as u64,
            Err(error) => {
                // This needs no new room, and if it fails all the same, the first error says why.
                _ = self.write(self.trailer);
                _ = self.file.set_len(self.len + self.trailer.len() as u64);
                self.failure = Some(Error::from(error).within(self.path.display()));
            }
        }
        self.check()
    }

    fn is_inherited(&self) -> bool {
        self.owner != process::id()
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.seek(SeekFrom::Start(self.len))?;
        self.file.write_all(bytes)
    }

    pub fn check(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Fails if anything that was added may not have reached the disk.
    pub fn sync(&self) -> Result<()> {
        self.check()?;
        self.file.sync_data().map_err(|error| Error::from(error).within(self.path.display()))
    }

    /// Gives it its name. It may still grow afterwards.
    pub fn publish(&mut self) -> Result<()> {
        if self.is_inherited() {
            return Ok(());
        }
        self.sync()?;
        self.staged.take().map_or(Ok(()), StagedFile::publish)?;
        // On Windows the lock would keep readers out.
        _ = self.file.unlock();
        Ok(())
    }
}

impl Drop for GrowingFile {
    fn drop(&mut self) {
        if self.is_inherited() {
            // The parent is still writing it.
            std::mem::forget(self.staged.take());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_old_file_stays_until_a_whole_new_one_is_published() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("list");
        fs::write(&path, "old").unwrap();
        let mut failing = GrowingFile::create(&path, b"[", b"]").unwrap();
        failing.file = File::open(&path).unwrap();
        assert!(failing.append(b"1").is_err() && failing.publish().is_err());
        drop(failing);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);

        let mut file = GrowingFile::create(&path, b"[", b"]").unwrap();
        file.append(b"1").unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"old");
        file.publish().unwrap();
        file.append(b"2").unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"[12]");
    }

    #[test]
    fn a_forked_child_leaves_the_file_to_its_parent() {
        let folder = tempfile::tempdir().unwrap();
        let mut child = GrowingFile::create(&folder.path().join("list"), b"[", b"]").unwrap();
        child.owner ^= 1;
        child.append(b"1").and_then(|()| child.publish()).unwrap();
        drop(child);
        assert_eq!(fs::read(folder.path().join("list.tmp0")).unwrap(), b"[]");
    }
}
