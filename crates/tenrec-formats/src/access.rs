//! Which files ops may use, and their use of them.

use std::io::Write;
use std::mem::take;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use tenrec_core::{Bytes, DType, Error, Result, Value, Values, bail, ensure};
use tenrec_fs::{Location, Locks, about};
use tenrec_ops::{Checkpoint, SavedTensor};

use crate::bundle::{Bundle, merge_bundles, write_bundle};
use crate::{ModelFolder, file};

const HOW_TO_OPEN: &str = "Open a folder with --allow-files, in Rust with \
                           ContextBuilder::allow_files, or in C with TENREC_ALLOW_FILES";

/// The files of an engine's ops, of a model's, or of those in one run.
#[derive(Clone, Debug)]
pub struct FileAccess {
    allowed: Allowed,
    /// What may be read besides.
    own: Option<Arc<ModelFolder>>,
    run: Option<Arc<Run>>,
}

#[derive(Clone, Debug)]
enum Allowed {
    All,
    Below(Arc<Path>),
    Nothing,
}

/// What lasts for one run of a graph.
#[derive(Debug, Default)]
struct Run {
    /// Tensors of the caller's, whose strings may be used as paths.
    named: Values,
    names: OnceLock<FxHashSet<Bytes>>,
    /// A saver writes several parts and merges them. No other may start on the prefix in between.
    saving: Mutex<Locks>,
    /// A saver may restore with several ops, which must all read the same checkpoint.
    restoring: Mutex<Option<(String, Bundle)>>,
}

impl FileAccess {
    pub const ALL: FileAccess = FileAccess::new(Allowed::All);
    pub const NOTHING: FileAccess = FileAccess::new(Allowed::Nothing);

    const fn new(allowed: Allowed) -> FileAccess {
        FileAccess { allowed, own: None, run: None }
    }

    /// Those below `folder`, which must exist. Relative paths start there, and no link leads out.
    pub fn below(folder: &Path) -> Result<FileAccess> {
        ensure!(folder.is_dir(), NotFound, "{} is not a folder", folder.display());
        Ok(FileAccess::new(Allowed::Below(folder.canonicalize().map_err(about(folder))?.into())))
    }

    /// The same, and reading the files of a model.
    pub fn for_model(&self, folder: Option<ModelFolder>) -> FileAccess {
        FileAccess { own: folder.map(Arc::new), ..self.clone() }
    }

    /// The same for one run, in which the strings among `named` are paths that may be used too.
    pub fn for_run<'a>(&self, named: impl IntoIterator<Item = &'a Value>) -> FileAccess {
        let named = named.into_iter().filter(|value| value.dtype() == DType::String);
        let run = Run { named: named.cloned().collect(), ..Run::default() };
        FileAccess { run: Some(Arc::new(run)), ..self.clone() }
    }

    pub fn read(&self, path: &str) -> Result<Bytes> {
        file::read(self.readable(path)?)
    }

    pub fn replace(&self, path: &str, content: &[u8]) -> Result<()> {
        self.forget_checkpoint();
        tenrec_fs::replace(self.writable(path)?, content)
    }

    pub fn append(&self, path: &str, content: &[u8]) -> Result<()> {
        let file = self.writable(path)?;
        file.append().and_then(|mut file| file.write_all(content)).map_err(about(file.path()))
    }

    pub fn open_checkpoint(&self, prefix: &str) -> Result<Box<dyn Checkpoint>> {
        let variables = self.own.as_ref().map(|own| own.variables()).filter(|own| own == prefix);
        let location = variables.map(Location::from).or_else(|| self.part_of_named(prefix));
        let open = || Bundle::open(location.map_or_else(|| self.readable(prefix), Ok)?);
        let Some(run) = &self.run else { return Ok(Box::new(open()?)) };
        let mut last = run.restoring.lock();
        let known = last.take().filter(|(last, _)| last == prefix);
        let bundle = known.map_or_else(open, |(_, bundle)| Ok(bundle))?;
        *last = Some((prefix.into(), bundle.clone()));
        Ok(Box::new(bundle))
    }

    pub fn write_checkpoint(&self, prefix: &str, tensors: &[SavedTensor<'_>]) -> Result<()> {
        let location = self.writable_checkpoint(prefix)?;
        self.forget_checkpoint();
        if let Some(run) = &self.run {
            let whole = merged_prefix(prefix).and_then(|whole| self.writable(whole).ok());
            run.saving.lock().hold(&whole);
        }
        write_bundle(location, tensors)
    }

    pub fn merge_checkpoints(&self, sources: &[&str], prefix: &str) -> Result<()> {
        let sources = sources.iter().map(|source| self.writable_checkpoint(source));
        let sources = sources.collect::<Result<Vec<_>>>()?;
        self.forget_checkpoint();
        let locks = self.run.as_ref().map(|run| take(&mut *run.saving.lock()));
        merge_bundles(&sources, &self.writable_checkpoint(prefix)?, locks.unwrap_or_default())
    }

    /// A run reads what it has written.
    fn forget_checkpoint(&self) {
        self.run.iter().for_each(|run| *run.restoring.lock() = None);
    }

    fn is_named(&self, path: &str) -> bool {
        self.run.as_ref().is_some_and(|run| {
            let strings = || run.named.iter().flat_map(Value::strings).flatten().cloned().collect();
            !path.is_empty() && run.names.get_or_init(strings).contains(path.as_bytes())
        })
    }

    /// The caller did not choose the name of a part, so that may not be a link to elsewhere.
    fn part_of_named(&self, prefix: &str) -> Option<Location> {
        let whole = merged_prefix(prefix).filter(|whole| self.is_named(whole))?;
        let beside = std::path::absolute(format!("{whole}.index")).ok()?;
        Some(Location::confined(prefix.into(), [tenrec_fs::resolve(beside.parent()?).ok()?]))
    }

    fn writable_checkpoint(&self, prefix: &str) -> Result<Location> {
        self.part_of_named(prefix).map_or_else(|| self.writable(prefix), Ok)
    }

    fn writable(&self, path: &str) -> Result<Location> {
        let folder = match &self.allowed {
            Allowed::All => return Ok(path.into()),
            _ if self.is_named(path) => return Ok(path.into()),
            Allowed::Below(folder) => folder,
            Allowed::Nothing => {
                bail!(PermissionDenied, "{path}: no folder is open to ops. {HOW_TO_OPEN}")
            }
        };
        let file = Location::confined(folder.join(path), [PathBuf::from(&**folder)]);
        let climbs = Path::new(path).components().any(|part| part == Component::ParentDir);
        let is_below = !climbs && file.check().is_ok();
        ensure!(is_below, PermissionDenied, "{path} is not below the folder that is open to ops");
        Ok(file)
    }

    fn readable(&self, path: &str) -> Result<Location> {
        match (self.writable(path), &self.own) {
            (Err(_), Some(own)) => own
                .file(path.as_ref())
                .map_err(|error| Error::new(error.code(), format!("{error}. {HOW_TO_OPEN}"))),
            (file, _) => file,
        }
    }
}

/// The prefix that `part` will be merged into, if it is named as TensorFlow's savers name theirs:
/// `PREFIX_temp/part-00000-of-00002`, in TF1 with `_UUID` after `_temp`.
fn merged_prefix(part: &str) -> Option<&str> {
    let (folder, name) = part.rsplit_once(std::path::is_separator)?;
    let (whole, id) = folder.rsplit_once("_temp")?;
    let is_plain =
        |text: &str| text.bytes().all(|c| c.is_ascii_alphanumeric() || b"_-".contains(&c));
    (is_plain(id) && name.starts_with("part") && is_plain(name)).then_some(whole)
}

#[cfg(all(test, unix))]
mod tests;
