//! Writing a file so that a reader finds the old one or the new one, and never a part.

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::Path;

use tenrec_core::{Result, ensure};

use crate::{Location, about, retrying};

/// A file that is fully written under a temporary name, and is removed unless it is published.
pub struct StagedFile {
    temporary: Option<Location>,
    destination: Location,
    /// Tells other writers that the temporary file is in use.
    lock: Option<File>,
}

impl StagedFile {
    /// Makes the folders that it needs, and an empty file in them for the caller to fill.
    pub fn create(destination: impl Into<Location>) -> Result<(StagedFile, File)> {
        let destination = destination.into();
        let path = destination.path();
        // A rename would put a file in the place of a device or a pipe.
        let is_other = fs::metadata(path).is_ok_and(|metadata| !metadata.is_file());
        ensure!(!is_other, FailedPrecondition, "{} is not a regular file", path.display());
        let (file, temporary) = create_beside(&destination).map_err(about(path))?;
        Ok((StagedFile { temporary: Some(temporary), destination, lock: None }, file))
    }

    /// Like [`create`](Self::create), for a writer that takes long and so may well be killed. It
    /// locks the file, and first [sweeps](Self::sweep).
    pub fn create_locked(path: &Path) -> Result<(StagedFile, File)> {
        StagedFile::sweep(&path.into());
        loop {
            let (mut staged, file) = StagedFile::create(path)?;
            // A file system without locks lets nobody else take one either.
            let _ = file.lock();
            if !staged.temporary().has_lost(&file) {
                // On Windows a lock keeps readers out too, so there it ends with the writing.
                staged.lock = file.try_clone().ok().filter(|_| cfg!(unix));
                return Ok((staged, file));
            }
            // Another writer swept it before it was locked, and may be using the name.
            staged.temporary = None;
        }
    }

    /// Removes what killed processes had staged, which is all that is not locked. So the other
    /// writers must use [`create_locked`](Self::create_locked), or be kept away by [`crate::Locks`].
    pub fn sweep(destination: &Location) {
        // Writers that finished leave gaps among the first numbers.
        let earlier = (0..).map(|attempt| (attempt, temporary(destination, attempt)));
        for (_, earlier) in earlier.take_while(|(attempt, it)| *attempt < 8 || it.path().exists()) {
            if let Ok(file) = earlier.open_to_lock()
                && file.try_lock().is_ok()
                && !earlier.has_lost(&file)
            {
                let _ = earlier.remove();
            }
        }
    }

    /// Makes the folders that it needs, and has `write` fill a new file in them.
    pub fn write(
        destination: impl Into<Location>,
        write: impl FnOnce(&mut dyn io::Write) -> Result<()>,
    ) -> Result<StagedFile> {
        let (staged, file) = StagedFile::create(destination)?;
        staged.fill(file, write).map(|()| staged)
    }

    /// Has `write` fill the `file` that [`create`](Self::create) gave, and waits for the disk.
    pub fn fill(
        &self,
        file: File,
        write: impl FnOnce(&mut dyn io::Write) -> Result<()>,
    ) -> Result<()> {
        let mut writer = BufWriter::new(file);
        write(&mut writer).map_err(about(self.path()))?;
        let file = writer.into_inner().map_err(|error| error.into_error());
        file.and_then(|file| file.sync_data()).map_err(about(self.path()))
    }

    /// Where it will be published.
    pub fn path(&self) -> &Path {
        self.destination.path()
    }

    /// Where the content is until then.
    pub fn temporary(&self) -> &Location {
        self.temporary.as_ref().unwrap_or(&self.destination)
    }

    /// Replaces whatever is at the path, in one step.
    pub fn publish(self) -> Result<()> {
        let destination = self.destination.clone();
        self.publish_unsynced().map(|()| destination.sync_folder())
    }

    /// Like [`publish`](Self::publish), without waiting for the disk. A power cut may undo it.
    pub fn publish_unsynced(mut self) -> Result<()> {
        retrying(|| self.temporary().rename(&self.destination)).map_err(about(self.path()))?;
        self.temporary = None;
        Ok(())
    }
}

/// Makes `content` the whole of a file, and makes the folders that it needs.
pub fn replace(destination: impl Into<Location>, content: &[u8]) -> Result<()> {
    StagedFile::write(destination, |file| Ok(file.write_all(content)?))?.publish()
}

impl Drop for StagedFile {
    fn drop(&mut self) {
        if let Some(temporary) = &self.temporary {
            let _ = temporary.remove();
        }
    }
}

fn temporary(destination: &Location, attempt: u64) -> Location {
    destination.with_suffix(&format!(".tmp{attempt}"))
}

fn create_beside(destination: &Location) -> io::Result<(File, Location)> {
    destination.create_folder()?;
    let mut attempt = 0;
    loop {
        let temporary = temporary(destination, attempt);
        match temporary.create_new() {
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

    #[test]
    fn a_file_is_replaced_although_it_is_being_read() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        fs::write(&path, "old").unwrap();
        let reader = File::open(&path).unwrap();
        let reader = std::thread::spawn(move || {
            std::thread::sleep(std::time::Duration::from_millis(100));
            io::read_to_string(reader).unwrap()
        });
        replace(&path, b"new").unwrap();
        assert_eq!([reader.join().unwrap(), fs::read_to_string(path).unwrap()], ["old", "new"]);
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
