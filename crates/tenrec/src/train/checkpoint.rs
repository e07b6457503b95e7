//! Saving and restoring all that a training run needs to go on.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use tenrec_core::{Result, ensure};
use tenrec_formats::{Snapshot, write_snapshot};
use tenrec_ops::{RandomState, RandomStreams};

use crate::{Model, Optimizer, Random, Tensor, Variable};

/// Before the name of a model, or of its first variable, for the state of its random ops.
const RANDOM_OPS: &str = "_TENREC_RANDOM_OPS/";

/// Named variables that are saved and restored together. It shares them, so one checkpoint serves
/// a whole run.
///
/// A path that ends in `.safetensors` is a file of that format. Any other is the prefix of a
/// TensorFlow bundle: `PATH.index` and `PATH.data-00000-of-00001`.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Checkpoint {
    variables: Vec<(String, Variable)>,
    models: Vec<(String, Model)>,
}

impl Checkpoint {
    /// A checkpoint of nothing yet.
    pub fn new() -> Checkpoint {
        Checkpoint::default()
    }

    /// Adds variables, each under its name. Those of a model bring the state of its random ops along.
    pub fn variables<'a>(
        mut self,
        variables: impl IntoIterator<Item = (impl Into<String>, &'a Variable)>,
    ) -> Checkpoint {
        self.variables.extend(super::optimizer::named(variables));
        self
    }

    /// Adds a model's [variables](Model::variables) under `name/`, and the state of its random ops.
    pub fn model(mut self, name: &str, model: &Model) -> Result<Checkpoint> {
        self.models.push((name.into(), model.clone()));
        Ok(self.under(name, &model.variables()?))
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

    /// The models, each under all the names that its random ops may be saved by.
    fn models(&self) -> impl Iterator<Item = (String, Model)> {
        let owners = self.variables.iter().filter_map(|(name, variable)| {
            variable.model.upgrade().map(|model| (name.clone(), Model(model)))
        });
        let all = self.models.iter().cloned().chain(owners);
        all.map(|(name, model)| (format!("{RANDOM_OPS}{name}"), model))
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
            let mut tensors: BTreeMap<_, _> =
                self.contents()?.into_iter().map(download).collect::<Result<_>>()?;
            let mut saved = BTreeSet::new();
            for (name, model) in self.models().filter(|(_, it)| saved.insert(Arc::as_ptr(&it.0))) {
                let host = &model.0.session.host()?;
                let state = RandomStreams::of(host)?.save(host)?;
                ensure!(tensors.insert(name.clone(), state).is_none(), "'{name}' is taken");
            }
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
            // A frozen weight stays the one that plans have folded and packed.
            let now = contents[&**name].handle.peek().and_then(|now| now.bytes().ok());
            if now.is_none() || now != saved.bytes().ok() {
                assignments.push((variable, Tensor::from_value(saved)));
            }
        }
        // Older checkpoints, and those of other writers, have no state of random ops.
        let mut states = Vec::new();
        for (name, model) in self.models().filter(|(it, _)| others.binary_search(&&**it).is_ok()) {
            let state = RandomState::decode(&snapshot.tensor(&name)?);
            let state = state.map_err(|error| error.within(format_args!("{path}: '{name}'")))?;
            states.push((RandomStreams::of(&model.0.session.host()?)?, state));
        }
        others.retain(|key| {
            !allows_more && !contents.contains_key(key) && !key.starts_with(RANDOM_OPS)
        });
        ensure!(
            others.is_empty(),
            "{path}: there is no variable for {} of its tensors, such as '{}'; restore_subset skips those",
            others.len(),
            others[0]
        );
        states.into_iter().for_each(|(streams, state)| streams.restore(state));
        self.as_one_step(|| assignments.iter().try_for_each(|(it, saved)| it.assign(saved)))
    }
}
