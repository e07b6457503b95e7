//! Which versions of which models are being served.

mod folders;
mod manager;
mod warmup;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;
use tenrec_core::{Error, Result, ensure, err};
use tokio::sync::watch;

pub use self::manager::{Manager, Reload};
use crate::messages::{ModelSpec, VersionChoice};
use crate::servable::Servable;

/// What requests read, and the [`Manager`] writes.
#[derive(Default)]
pub struct Models {
    all: RwLock<BTreeMap<String, Model>>,
    /// Whether every model has a version to serve.
    pub is_ready: watch::Sender<bool>,
}

#[derive(Clone, Default)]
struct Model {
    versions: BTreeMap<i64, State>,
    labels: BTreeMap<String, i64>,
}

#[derive(Clone)]
pub enum State {
    Loading,
    Available(Arc<Servable>),
    /// Unloaded, or with the reason why it did not load.
    End(Option<Error>),
}

impl State {
    /// In `ModelVersionStatus`.
    pub fn number_and_name(&self) -> (i32, &'static str) {
        match self {
            State::Loading => (20, "LOADING"),
            State::Available(_) => (30, "AVAILABLE"),
            State::End(_) => (50, "END"),
        }
    }

    pub fn error(&self) -> Option<&Error> {
        if let State::End(error) = self { error.as_ref() } else { None }
    }

    fn servable(&self) -> Option<&Arc<Servable>> {
        if let State::Available(servable) = self { Some(servable) } else { None }
    }
}

impl Model {
    fn serves(&self, version: i64) -> bool {
        self.versions.get(&version).and_then(State::servable).is_some()
    }

    fn newest(&self) -> Option<&Arc<Servable>> {
        self.versions.values().rev().find_map(State::servable)
    }

    /// The version that `spec` asks for, if it asks for one.
    fn chosen(&self, spec: &ModelSpec) -> Result<Option<i64>> {
        let version = |choice: &VersionChoice| match choice {
            VersionChoice::Number(version) => Ok(*version),
            VersionChoice::Label(label) => (self.labels.get(label).copied())
                .ok_or_else(|| err!("Unrecognized servable version label: {label:.80}")),
        };
        spec.choice.as_ref().map(version).transpose()
    }
}

// Clients match these messages, so they are worded as Serving's are.
impl Models {
    pub fn find(&self, spec: &ModelSpec) -> Result<Arc<Servable>> {
        let (all, name) = (self.all.read(), &spec.name);
        ensure!(!name.is_empty(), "ModelSpec has no name specified.");
        let none = Model::default();
        let model = all.get(name).unwrap_or(&none);
        let version = model.chosen(spec)?;
        let found = version.map_or(model.newest(), |it| model.versions.get(&it)?.servable());
        found.cloned().ok_or_else(|| match version {
            Some(it) => {
                err!(NotFound, "Servable not found for request: Specific({name:.80}, {it})")
            }
            None => err!(NotFound, "Servable not found for request: Latest({name:.80})"),
        })
    }

    /// The newest comes first.
    pub fn status(&self, spec: &ModelSpec) -> Result<Vec<(i64, State)>> {
        let (all, name) = (self.all.read(), &spec.name);
        let model = all.get(name).filter(|model| !model.versions.is_empty());
        let model = model
            .ok_or_else(|| err!(NotFound, "Could not find any versions of model {name:.80}"))?;
        let chosen = model.chosen(spec)?;
        if let Some(version) = chosen.filter(|version| !model.versions.contains_key(version)) {
            return Err(err!(NotFound, "Could not find version {version} of model {name}"));
        }
        let wanted = model.versions.iter().rev().filter(|it| chosen.is_none_or(|v| v == *it.0));
        Ok(wanted.map(|(version, state)| (*version, state.clone())).collect())
    }
}
