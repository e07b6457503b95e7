//! Keeping the outputs of chosen nodes.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs;
use std::io::{BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tenrec_core::{Error, Result, Value, ensure};
use tenrec_formats::write_npy;
use tenrec_fs::StagedFile;
use tenrec_runtime::observe::{Content, Event, Interest, Label, Observer, TensorName};

use crate::pattern::Pattern;

/// File systems allow 255 bytes, and the name gets suffixes.
const MAX_STEM: usize = 200;

pub struct Watch {
    pub(crate) pattern: Pattern,
    /// Where each execution's value is written.
    folder: Option<PathBuf>,
    /// By the stem of their files if there are any, and otherwise by name.
    seen: Mutex<BTreeMap<String, WatchedOutput>>,
    /// The files that the folder had of later executions, by stem, until this run gets to them.
    stale: Mutex<BTreeMap<String, Vec<PathBuf>>>,
}

/// One output of a watched node.
#[derive(Clone)]
pub struct WatchedOutput {
    /// `node`, or `node:1` and so on.
    pub name: String,
    pub executions: usize,
    pub latest: Content,
    /// Where the first execution's value is.
    pub file: Option<PathBuf>,
    source: TensorName,
}

impl Watch {
    pub(crate) fn new(pattern: Pattern, folder: Option<PathBuf>) -> Watch {
        let stale = Mutex::new(folder.as_deref().map(later_executions).unwrap_or_default());
        Watch { pattern, folder, seen: Mutex::default(), stale }
    }

    pub fn seen(&self) -> Vec<WatchedOutput> {
        self.seen.lock().values().cloned().collect()
    }

    fn keep(&self, source: TensorName, content: &Content) -> Result<()> {
        let name = tensor_name(&source.0, source.1);
        if let Content::Failed(error) = content {
            return Err(error.clone().within(format!("cannot watch '{name}'")));
        }
        let stem =
            if self.folder.is_some() { file_stem(&source.0, source.1) } else { name.clone() };
        let mut all = self.seen.lock();
        let seen = match all.entry(stem.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let (name, source, latest) = (name.clone(), source.clone(), content.clone());
                entry.insert(WatchedOutput { name, executions: 0, latest, file: None, source })
            }
        };
        ensure!(
            seen.source == source,
            "'{}' and '{name}' would both be saved as {stem}.npy",
            seen.name
        );
        if let (Some(folder), Content::Tensor(value)) = (&self.folder, content) {
            let path = match seen.executions {
                0 => folder.join(format!("{stem}.npy")),
                earlier => folder.join(format!("{stem}@{earlier}.npy")),
            };
            save(value, &path)?;
            seen.file.get_or_insert(path);
        }
        // They would pass for executions of this run.
        for path in self.stale.lock().remove(&stem).into_iter().flatten() {
            match fs::remove_file(&path) {
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    return Err(Error::from(error).within(path.display()));
                }
                _ => {}
            }
        }
        (seen.executions, seen.latest) = (seen.executions + 1, content.clone());
        Ok(())
    }
}

impl Observer for Watch {
    fn interest(&self, node: &Label) -> Interest {
        if self.pattern.matches(&node.name) { Interest::Values } else { Interest::Nothing }
    }

    fn observe(&self, event: &Event<'_>) -> Result<()> {
        let name: &Arc<str> = &event.node.label.name;
        event.outputs.iter().try_for_each(|tap| self.keep((name.clone(), tap.slot), &tap.content))
    }
}

/// It does not wait for the disk, since a loop may save thousands of values.
fn save(value: &Value, path: &Path) -> Result<()> {
    let (staged, file) = StagedFile::create_locked(path)?;
    let mut writer = BufWriter::new(file);
    let written = write_npy(value, &mut writer).and_then(|()| Ok(writer.flush()?));
    written.map_err(|error| error.within(path.display()))?;
    staged.publish_unsynced()
}

/// The files called `STEM@N.npy`, by stem.
fn later_executions(folder: &Path) -> BTreeMap<String, Vec<PathBuf>> {
    let mut files = BTreeMap::<_, Vec<_>>::new();
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name();
        let parts = name.to_str().and_then(|name| name.strip_suffix(".npy")?.split_once('@'));
        if let Some((stem, _)) = parts.filter(|(_, count)| count.parse::<usize>().is_ok()) {
            files.entry(stem.to_owned()).or_default().push(entry.path());
        }
    }
    files
}

pub(crate) fn tensor_name(node: &str, slot: usize) -> String {
    if slot == 0 { node.into() } else { format!("{node}:{slot}") }
}

/// A name that stays in its folder on every system, and has no `@`. Only a slot brings a `#`.
fn file_stem(name: &str, slot: usize) -> String {
    let is_safe = |c: char| !c.is_control() && !"/\\:*?\"<>|@#".contains(c);
    let mut stem = String::from_iter(name.chars().map(|c| if is_safe(c) { c } else { '_' }));
    if slot > 0 {
        stem += &format!("#{slot}");
    }
    if stem.len() <= MAX_STEM {
        return stem;
    }
    // The end of a name says most.
    let end = &stem[stem.ceil_char_boundary(stem.len() - MAX_STEM)..];
    format!("{:08x}_{end}", crc32c::crc32c(name.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_leads_out_of_the_folder() {
        let long = ["a", "b"].map(|start| format!("{start}{}", "é/".repeat(300)));
        for name in ["..", "../x", "/etc/x", "C:\\x", "a\0b", "", &long[0]] {
            let file = format!("{}.npy", file_stem(name, 0));
            assert_eq!(Path::new(&file).file_name().unwrap(), &*file);
            assert!(file.len() < 230 && !file.contains(['\0', '\\', ':']));
        }
        assert_ne!(file_stem(&long[0], 0), file_stem(&long[1], 0));
    }
}
