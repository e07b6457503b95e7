//! The thread that loads and unloads versions, so that they follow the configuration and the disk.
//!
//! It loads before it unloads, and keeps what is being served until its replacement works.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use tenrec_core::{Error, Result, ensure, err};
use tokio::sync::oneshot;

use super::warmup::warm_up;
use super::{Model, Models, State, folders};
use crate::config::{self, ModelConfig, Policy, parse_models};
use crate::metrics::{LOAD_COUNT, Metrics, code_name};
use crate::servable::Servable;
use crate::{Loading, Source};

type Configs = BTreeMap<String, ModelConfig>;

/// A new configuration, and who waits for it to be in force.
pub struct Reload(pub Configs, pub oneshot::Sender<Result<()>>);

/// How many unloaded versions of a model the status remembers.
const MAX_ENDED: usize = 16;

/// What is known of a version's folder.
#[derive(Default)]
struct Watch {
    /// Its fingerprint at the last poll.
    seen: u64,
    /// Its fingerprint at the last attempt to load it.
    tried: Option<u64>,
    /// If that failed: when, after how many retries, and why.
    failure: Option<(Instant, u64, Error)>,
}

pub struct Manager {
    loading: Loading,
    models: Arc<Models>,
    metrics: Arc<Metrics>,
    config_file: Option<(PathBuf, Duration)>,
    configs: Configs,
    watches: BTreeMap<String, BTreeMap<i64, Watch>>,
    /// The last problem of each model, so that it is logged once.
    problems: BTreeMap<String, Option<Error>>,
}

impl Manager {
    /// Loads what is there. A version that fails is no error, since it may still be arriving.
    pub fn start(
        source: &Source,
        loading: Loading,
        models: Arc<Models>,
        metrics: Arc<Metrics>,
    ) -> Result<Manager> {
        let one = |name: &String, path: &PathBuf, policy| {
            let config = ModelConfig { path: path.clone(), policy, labels: BTreeMap::new() };
            ([(name.clone(), config)].into(), None)
        };
        let (configs, config_file) = match source {
            Source::Model { name, path }
                if !folders::versions(path).is_ok_and(|it| !it.is_empty()) =>
            {
                one(name, path, Policy::Unversioned)
            }
            Source::Model { name, path } | Source::Versions { name, path } => {
                one(name, path, Policy::Latest(1))
            }
            Source::ConfigFile { path, poll } => {
                (config::read(path, parse_models)?, poll.map(|poll| (path.clone(), poll)))
            }
        };
        let (watches, problems) = Default::default();
        let mut manager = Manager {
            loading,
            models,
            metrics,
            config_file,
            configs: Configs::new(),
            watches,
            problems,
        };
        manager.configure(configs)?;
        let is_final = manager.configs.values().any(|it| it.policy == Policy::Unversioned);
        manager.update_all(false).or_else(|error| if is_final { Err(error) } else { Ok(()) })?;
        Ok(manager)
    }

    /// Polls until nobody can send a [`Reload`].
    pub fn run(mut self, reloads: Receiver<Reload>) {
        let periods = [self.loading.poll, self.config_file.as_ref().map(|it| it.1)];
        let next = |which: usize| Instant::now().checked_add(periods[which]?);
        let mut due = [0, 1].map(next);
        loop {
            let first = due.into_iter().flatten().min();
            let wait =
                first.map_or(Duration::MAX, |it| it.saturating_duration_since(Instant::now()));
            match reloads.recv_timeout(wait) {
                Ok(Reload(configs, done)) => {
                    _ = done.send(self.configure(configs).and_then(|()| self.update_all(false)));
                }
                Err(RecvTimeoutError::Timeout) if first == due[0] => {
                    _ = self.update_all(true);
                    due[0] = next(0);
                }
                Err(RecvTimeoutError::Timeout) => {
                    let outcome = self.read_config_again();
                    self.report("", outcome.err());
                    due[1] = next(1);
                }
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn read_config_again(&mut self) -> Result<()> {
        let Some((path, _)) = &self.config_file else { return Ok(()) };
        let configs = config::read(path, parse_models)?;
        if configs != self.configs {
            self.configure(configs)?;
            _ = self.update_all(false);
        }
        Ok(())
    }

    /// Takes all of the configuration, or none.
    fn configure(&mut self, configs: Configs) -> Result<()> {
        for config in configs.values().filter(|config| config.policy != Policy::Unversioned) {
            folders::versions(&config.path)?;
        }
        self.watches.retain(|name, _| configs.contains_key(name));
        self.problems.retain(|name, _| configs.contains_key(name));
        self.configs = configs;
        tracing::info!(models = self.configs.len(), "configured");
        Ok(())
    }

    /// Gives the first problem. A poll is patient: it waits for changed files to come to rest.
    fn update_all(&mut self, is_patient: bool) -> Result<()> {
        let mut first = Ok(());
        for (name, config) in self.configs.clone() {
            let outcome = self.update(&name, &config, is_patient);
            self.report(&name, outcome.clone().err());
            first = first.and(outcome);
        }
        let mut all = self.models.all.write();
        let removed =
            Vec::from_iter(all.extract_if(.., |name, _| !self.configs.contains_key(name)));
        let is_ready =
            self.configs.keys().all(|name| all.get(name).and_then(Model::newest).is_some());
        drop(all);
        removed.into_iter().for_each(|(model, _)| tracing::info!(model, "removed"));
        self.models.is_ready.send_if_modified(|was| std::mem::replace(was, is_ready) != is_ready);
        first
    }

    fn report(&mut self, model: &str, problem: Option<Error>) {
        let before = self.problems.insert(model.into(), problem.clone()).flatten();
        if let Some(error) = problem.filter(|error| before.as_ref() != Some(error)) {
            tracing::warn!(model, error = error.message(), "not serving what is configured");
        }
    }

    fn update(&mut self, name: &str, config: &ModelConfig, is_patient: bool) -> Result<()> {
        let mut on_disk = match config.policy {
            Policy::Unversioned => [(1, config.path.clone())].into(),
            _ => folders::versions(&config.path)?,
        };
        let mut model = self.models.all.read().get(name).cloned().unwrap_or_default();
        let (count, mut problem) = match &config.policy {
            Policy::Latest(count) => (*count, None),
            Policy::Unversioned => (1, None),
            Policy::Specific(versions) => {
                on_disk.retain(|version, _| versions.contains(version));
                let absent = versions.iter().find(|version| !on_disk.contains_key(version));
                (usize::MAX, absent.map(|it| err!(NotFound, "there is no folder for version {it}")))
            }
        };
        // These failed, or are still arriving.
        let (mut wanted, mut unready) = (BTreeSet::new(), BTreeSet::new());
        for (&version, path) in on_disk.iter().rev() {
            if wanted.len() == count {
                break;
            }
            let is_watched = config.policy != Policy::Unversioned;
            let files = if is_watched { folders::fingerprint(path) } else { 0 };
            if self.is_due(name, version, files, is_patient) {
                self.load(name, (version, path), &mut model);
            }
            problem = problem.or(self.watch(name, version).failure.as_ref().map(|it| it.2.clone()));
            if model.serves(version) { &mut wanted } else { &mut unready }.insert(version);
        }
        let watches = self.watches.entry(name.into()).or_default();
        let is_replaced = !wanted.is_empty() || (unready.is_empty() && problem.is_none());
        model.relabel(&config.labels, &mut wanted, &mut problem);
        watches.retain(|version, _| wanted.contains(version) || unready.contains(version));
        if is_replaced {
            model.unload_others(name, &wanted, &unready);
        }
        let is_empty = model.newest().is_none();
        self.publish(name, &model);
        problem.map_or(Ok(()), Err)?;
        let base = config.path.display();
        ensure!(
            !is_empty,
            NotFound,
            "{base} has no version yet: a model belongs in a folder such as {base}/1"
        );
        Ok(())
    }

    fn publish(&self, name: &str, model: &Model) {
        let before = self.models.all.write().insert(name.into(), model.clone());
        // Freeing a version takes a while, so the lock is released first.
        drop(before);
    }

    fn watch(&mut self, name: &str, version: i64) -> &mut Watch {
        self.watches.entry(name.into()).or_default().entry(version).or_default()
    }

    /// Whether to load the version now, which is then noted.
    fn is_due(&mut self, name: &str, version: i64, files: u64, is_patient: bool) -> bool {
        let Loading { max_retries, retry_interval, .. } = self.loading;
        let watch = self.watch(name, version);
        if std::mem::replace(&mut watch.seen, files) != files && is_patient {
            return false;
        }
        if watch.tried.replace(files) != Some(files) {
            watch.failure = None;
            return true;
        }
        watch.failure.as_ref().is_some_and(|&(at, retries, _)| {
            retries < max_retries && at.elapsed() >= retry_interval
        })
    }

    /// A version whose files have changed goes on serving until the new ones work.
    fn load(&mut self, name: &str, (version, path): (i64, &Path), model: &mut Model) {
        if !model.serves(version) {
            model.versions.insert(version, State::Loading);
            self.publish(name, model);
        }
        let (started, loading) = (Instant::now(), &self.loading);
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let servable = Arc::new(Servable::load(name, version, path, loading)?);
            warm_up(&servable, path, loading.warmups).map(|()| servable)
        }));
        let outcome =
            outcome.unwrap_or_else(|_| Err(err!(Internal, "a bug in Tenrec stopped the load")));
        let status = code_name(outcome.as_ref().err().map(Error::code));
        let watch = self.watch(name, version);
        let retries = watch.failure.as_ref().map_or(0, |(_, retries, _)| retries + 1);
        watch.failure =
            outcome.as_ref().err().map(|error| (Instant::now(), retries, error.clone()));
        match outcome {
            Ok(servable) => {
                model.versions.insert(version, State::Available(servable));
                tracing::info!(
                    model = name,
                    version,
                    seconds = started.elapsed().as_secs_f32(),
                    "loaded"
                );
            }
            Err(error) => {
                tracing::warn!(
                    model = name,
                    version,
                    retries,
                    error = error.message(),
                    "cannot load"
                );
                if !model.serves(version) {
                    model.versions.insert(version, State::End(Some(error)));
                }
            }
        }
        self.publish(name, model);
        self.metrics.observe(&LOAD_COUNT, &[name, &status], 1);
    }
}

impl Model {
    /// A label moves only to a version that is served. Until then, it keeps its old one `wanted`.
    fn relabel(
        &mut self,
        labels: &BTreeMap<String, i64>,
        wanted: &mut BTreeSet<i64>,
        problem: &mut Option<Error>,
    ) {
        let before = std::mem::replace(&mut self.labels, labels.clone());
        for (label, version) in labels {
            if !wanted.contains(version) {
                let error = err!(
                    FailedPrecondition,
                    "label '{label}' names version {version}, which is not available"
                );
                problem.get_or_insert(error);
                if let Some(&old) =
                    before.get(label).filter(|&&old| old != *version && self.serves(old))
                {
                    self.labels.insert(label.clone(), old);
                }
            }
        }
        let stuck = self.labels.iter().filter(|(label, version)| labels[*label] != **version);
        wanted.extend(stuck.map(|(_, version)| version));
    }

    /// Requests that have begun keep their version alive.
    fn unload_others(&mut self, model: &str, wanted: &BTreeSet<i64>, unready: &BTreeSet<i64>) {
        let mut ended = Vec::new();
        for (&version, state) in &mut self.versions {
            if !wanted.contains(&version) && !unready.contains(&version) {
                if state.servable().is_some() {
                    *state = State::End(None);
                    tracing::info!(model, version, "unloaded");
                }
                ended.push(version);
            }
        }
        ended.iter().rev().skip(MAX_ENDED).for_each(|version| _ = self.versions.remove(version));
    }
}
