//! Saving and restoring all that a training run needs to go on.

use std::collections::BTreeMap;
use std::path::Path;

use tenrec_core::{Result, ensure};
use tenrec_formats::{Snapshot, write_snapshot};

use crate::{Optimizer, Random, Tensor, Variable};

/// Named variables that are saved and restored together. It shares them, so one checkpoint serves
/// a whole run.
///
/// A path that ends in `.safetensors` is a file of that format. Any other is the prefix of a
/// TensorFlow bundle: `PATH.index` and `PATH.data-00000-of-00001`.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Checkpoint {
    variables: Vec<(String, Variable)>,
}

impl Checkpoint {
    /// A checkpoint of nothing yet.
    pub fn new() -> Checkpoint {
        Checkpoint::default()
    }

    /// Adds variables, each under its name.
    pub fn variables<'a>(
        mut self,
        variables: impl IntoIterator<Item = (impl Into<String>, &'a Variable)>,
    ) -> Checkpoint {
        self.variables.extend(super::optimizer::named(variables));
        self
    }

    /// Adds an optimizer's [state](Optimizer::state), under `name/`. That leaves out the variables
    /// that it trains.
    pub fn optimizer(self, name: &str, optimizer: &Optimizer) -> Checkpoint {
        self.under(name, &optimizer.state())
    }

    /// Adds a generator's [state](Random::state), under `name/`.
    pub fn random(self, name: &str, random: &Random) -> Checkpoint {
        self.under(name, &random.state())
    }

    fn under(self, prefix: &str, state: &BTreeMap<String, Variable>) -> Checkpoint {
        self.variables(state.iter().map(|(name, variable)| (format!("{prefix}/{name}"), variable)))
    }

    /// The callback for a lost device may save or restore too, so it must not come in between.
    fn as_one_step<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        super::as_one_step(self.variables.iter().map(|(_, it)| it.handle.context.clone()), work)
    }

    /// The content of each variable, all from the same moment.
    fn contents(&self) -> Result<BTreeMap<&str, Tensor>> {
        let mut contents = BTreeMap::new();
        for (name, variable) in &self.variables {
            ensure!(!name.is_empty(), "a variable has no name");
            let is_new = contents.insert(&**name, variable.read()?).is_none();
            ensure!(is_new, "two variables are called '{name}'");
        }
        Ok(contents)
    }

    /// Writes the variables' contents. If that fails, or the process is killed, the checkpoint that
    /// was at `path` is either still whole or wholly replaced.
    /// Saves to one path take turns, also between processes.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let download =
            |(name, content): (&str, Tensor)| Ok((name.into(), content.handle.to_host()?));
        let write = || {
            let tensors = self.contents()?.into_iter().map(download).collect::<Result<_>>()?;
            write_snapshot(path.as_ref(), &tensors)
        };
        self.as_one_step(write)
    }

    /// Assigns every variable what was saved for it. If the file is damaged, or differs in its
    /// names, types or shapes, that is an error and no variable changes. The code is
    /// `NotFound` only if there is no checkpoint.
    pub fn restore(&self, path: impl AsRef<Path>) -> Result<()> {
        self.read(path.as_ref(), false)
    }

    /// Like [`restore`](Self::restore), from a file that may hold more, such as an optimizer's state.
    pub fn restore_subset(&self, path: impl AsRef<Path>) -> Result<()> {
        self.read(path.as_ref(), true)
    }

    fn read(&self, path: &Path, allows_more: bool) -> Result<()> {
        let (contents, snapshot, path) = (self.contents()?, Snapshot::open(path)?, path.display());
        let (mut others, mut assignments) = (snapshot.keys(), Vec::new());
        for (name, variable) in &self.variables {
            ensure!(others.binary_search(&&**name).is_ok(), "{path}: there is no tensor '{name}'");
            let (saved, shape) = (snapshot.tensor(name)?, contents[&**name].handle.shape()?);
            let fits = saved.dtype() == variable.dtype && *saved.shape() == shape;
            ensure!(
                fits,
                "{path}: '{name}' is {saved}, but its variable is {}{shape}",
                variable.dtype
            );
            assignments.push((variable, Tensor::from_value(saved)));
        }
        others.retain(|key| !allows_more && !contents.contains_key(key));
        ensure!(
            others.is_empty(),
            "{path}: there is no variable for {} of its tensors, such as '{}'; restore_subset skips those",
            others.len(),
            others[0]
        );
        self.as_one_step(|| assignments.iter().try_for_each(|(it, saved)| it.assign(saved)))
    }
}
