//! Taking turns at a path, between threads and between processes.

use std::fs::File;
use std::io::{self, ErrorKind};

use crate::{Location, retrying};

/// The right to write at some paths. Each is a locked file, which exists while it is held. One that
/// a killed process left is not locked any more, so the next writer takes it and removes it.
///
/// Everyone takes locks in the order of their paths, so none waits for another in a circle.
#[derive(Debug, Default)]
pub struct Locks(Vec<Lock>);

#[derive(Debug)]
struct Lock {
    location: Location,
    file: File,
}

impl Locks {
    /// Waits for the turn at `location`, and makes its folders.
    pub fn of(location: &Location) -> Locks {
        let mut locks = Locks::default();
        locks.hold([location]);
        locks
    }

    /// Holds these and no others. Those that it has, up to the first new one, are not let go.
    ///
    /// A lock that cannot be had is left out: either the file system has none, or the write will
    /// fail too, and with a better message.
    pub fn hold<'a>(&mut self, locations: impl IntoIterator<Item = &'a Location>) {
        let files = locations.into_iter().map(|it| it.with_suffix(".tenrec-lock"));
        let mut wanted = Vec::from_iter(files.flat_map(|it| it.resolved()));
        wanted.sort_by(|a, b| a.path().cmp(b.path()));
        let pairs = self.0.iter().zip(&wanted);
        let kept = pairs.take_while(|(held, it)| held.location.path() == it.path()).count();
        self.0.truncate(kept);
        for location in wanted.into_iter().skip(kept) {
            // A file may have several spellings, and waiting for it a second time would never end.
            let is_held = location.path().exists()
                && self.0.iter().any(|held| !location.has_lost(&held.file));
            if !is_held && let Ok(file) = acquire(&location) {
                self.0.push(Lock { location, file });
            }
        }
    }
}

fn acquire(location: &Location) -> io::Result<File> {
    const MAX_MISSES: usize = 100;
    let mut misses = 0;
    loop {
        location.create_folder()?;
        let opened = retrying(|| match location.create_new() {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => location.open_to_lock(),
            created => created,
        });
        let file = match opened {
            // The last holder has just removed the file or its folder. Some folders, such as
            // `/proc`, always give this answer.
            Err(error) if error.kind() == ErrorKind::NotFound && misses < MAX_MISSES => {
                misses += 1;
                continue;
            }
            opened => opened?,
        };
        match file.lock() {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            // It still has its name unless the holder that it waited for removed it.
            Ok(()) if location.has_lost(&file) => misses = 0,
            _ => return Ok(file),
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = self.location.remove();
        // Closing is not enough if the process has forked meanwhile.
        let _ = self.file.unlock();
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, thread};

    use super::*;

    #[test]
    fn writers_take_turns_in_any_order_and_leave_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let [a, b, alias] = ["a", "b", "./a"].map(|name| Location::from(folder.path().join(name)));
        fs::write(a.path(), "").unwrap();
        fs::write(folder.path().join("a.tenrec-lock"), "").unwrap();
        thread::scope(|scope| {
            for locations in [[&a, &b], [&b, &a], [&alias, &a]] {
                let path = a.path();
                scope.spawn(move || {
                    for _ in 0..100 {
                        let mut locks = Locks::default();
                        locks.hold(locations);
                        fs::write(path, fs::read_to_string(path).unwrap() + "x").unwrap();
                    }
                });
            }
        });
        assert_eq!(fs::read(a.path()).unwrap().len(), 300);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
