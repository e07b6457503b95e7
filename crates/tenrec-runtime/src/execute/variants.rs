//! The compiled forms of one request or function.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tenrec_core::Result;
use tenrec_graph::Parameter;
use tenrec_graph::compile::{self, Filter, Label};

use super::{Executable, Scope};
use crate::observe::{ObserverSet, SetId};

type Compiled = (compile::Block, Vec<Parameter>);

/// One form for when nobody looks, and one for the latest set of observers.
#[derive(Default)]
pub(crate) struct Variants {
    plain: OnceLock<Arc<Executable>>,
    observed: Mutex<Option<(SetId, Arc<Executable>)>>,
    has_observed: AtomicBool,
}

impl Variants {
    #[inline]
    pub fn get(
        &self,
        scope: Scope<'_>,
        compile: impl FnOnce(Filter<'_>) -> Result<Compiled>,
    ) -> Result<Arc<Executable>> {
        let id = scope.observers_id();
        match self.plain.get() {
            Some(plain) if id == ObserverSet::NOBODY && !self.has_observed.load(Relaxed) => {
                Ok(plain.clone())
            }
            _ => self.choose(scope, id, compile),
        }
    }

    #[cold]
    fn choose(
        &self,
        scope: Scope<'_>,
        id: SetId,
        compile: impl FnOnce(Filter<'_>) -> Result<Compiled>,
    ) -> Result<Arc<Executable>> {
        match self.observed.lock().as_ref().filter(|(known, _)| *known == id) {
            Some((_, observed)) if !ObserverSet::is_calling() => return Ok(observed.clone()),
            _ => {}
        }
        let observers = scope.observers();
        if observers.is_some() || id == ObserverSet::NOBODY {
            // Its packed weights are released before others are made.
            self.has_observed.store(false, Relaxed);
            let _stale = self.observed.lock().take();
        }
        if let (None, Some(plain)) = (&observers, self.plain.get()) {
            return Ok(plain.clone());
        }
        let executable = Arc::new(scope.engine.profile.compiling("graph", scope.target, || {
            let filter = observers.as_ref().map(|all| |label: &Label| all.interests(label));
            let (block, parameters) = compile(filter.as_ref().map(|filter| filter as _))?;
            Executable::new(block, parameters, observers.as_ref())
        })?);
        let Some(observers) = observers else {
            return Ok(self.plain.get_or_init(|| executable).clone());
        };
        let _raced = self.observed.lock().replace((observers.id, executable.clone()));
        self.has_observed.store(true, Relaxed);
        Ok(executable)
    }
}
