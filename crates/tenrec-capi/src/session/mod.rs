//! `TF_Session`: making, loading and ending one.

mod deprecated;
mod model;
mod options;
mod run;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tenrec_core::{Cancellation, Value};
use tenrec_formats::Format;
use tenrec_graph::{NodeId, Output};
use tenrec_runtime::device::Subscription;
use tenrec_runtime::{FileAccess, Session};

pub(crate) use self::model::LoadedModel;
pub(crate) use self::options::TF_SessionOptions;
use crate::devices::TF_DeviceList;
use crate::graph::TF_Graph;
use crate::prelude::*;

/// Runs a graph, which may still grow. Several threads may use it at once.
pub struct TF_Session {
    pub(crate) session: Session,
    graph: Arc<TF_Graph>,
    /// The revision of the graph that the session has.
    revision: AtomicU64,
    /// The graph's count of changed nodes, at that revision.
    changes: AtomicU64,
    closing: Cancellation,
    /// In milliseconds, for the runs that have none of their own.
    timeout: i64,
    partial_runs: Mutex<run::PartialRuns>,
    pub(crate) on_loss: Mutex<Option<Subscription>>,
}

impl TF_Session {
    fn create(session: Session, graph: Arc<TF_Graph>, timeout: i64) -> *mut TF_Session {
        let (revision, changes, closing, partial_runs, on_loss) = Default::default();
        create(TF_Session {
            session,
            graph,
            revision,
            changes,
            closing,
            timeout,
            partial_runs,
            on_loss,
        })
    }

    /// Does `work` until the session is closed or the time is up.
    #[inline]
    fn stoppable<T>(&self, own_timeout: i64, work: impl FnOnce() -> T) -> T {
        self.closing.scope(|| options::timed([own_timeout, self.timeout], work))
    }

    /// What a run may read and write, if its caller gave it `fed`.
    #[inline]
    fn files_for_run(&self, fed: &[Value], fetches: &[Output], targets: &[NodeId]) -> FileAccess {
        match self.graph.model.get() {
            Some(model) => model.files_for_run(&self.session, fed, fetches, targets),
            None => self.session.files().for_run([]),
        }
    }

    /// The session, open and with all of its graph.
    #[inline]
    unsafe fn ready<'a>(session: *const TF_Session) -> Result<&'a TF_Session> {
        let this = arg(session, "the session")?;
        ensure!(!this.closing.is_cancelled(), Cancelled, "Session has been closed.");
        if this.revision.load(Ordering::Acquire) != this.graph.revision() {
            let state = this.graph.state();
            this.session.set_graph(state.draft.graph().clone(), state.draft.library().clone());
            if this.changes.swap(state.changes, Ordering::Relaxed) != state.changes {
                this.session.recompile();
            }
            this.revision.store(this.graph.revision(), Ordering::Release);
        }
        Ok(this)
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_NewSession(
    graph: *mut TF_Graph,
    opts: *const TF_SessionOptions,
    status: *mut TF_Status,
) -> *mut TF_Session {
    guard(status, || {
        // The graph is handed over at the first run, so that building it meanwhile copies nothing.
        let session = Session::new(options::engine(opts)?, Arc::default(), Arc::default());
        Ok(TF_Session::create(session, TF_Graph::share(graph)?, options::timeout(opts)?))
    })
}

/// Loads the graph with exactly these tags into `graph`, which must be empty, and restores its
/// variables. `meta_graph_def` is null, or an empty buffer to fill with the `MetaGraphDef`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_LoadSessionFromSavedModel(
    session_options: *const TF_SessionOptions,
    run_options: *const TF_Buffer,
    export_dir: *const c_char,
    tags: *const *const c_char,
    tags_len: c_int,
    graph: *mut TF_Graph,
    meta_graph_def: *mut TF_Buffer,
    status: *mut TF_Status,
) -> *mut TF_Session {
    guard(status, || {
        let (engine, graph) = (options::engine(session_options)?, TF_Graph::share(graph)?);
        let tags = slice(tags, tags_len, "the list of tags")?.iter().map(|&tag| text(tag, "a tag"));
        let (tags, folder) = (tags.collect::<Result<Vec<_>>>()?, text(export_dir, "the folder")?);
        let timeout = options::timeout(session_options)?;
        let timeouts = [options::for_run(run_options)?.timeout_in_ms, timeout];
        let session = graph.edit(|state| {
            ensure!(state.draft.graph().nodes().is_empty(), "the graph to load into must be empty");
            let mut model = tenrec_formats::load(Path::new(folder), Some(&tags))?;
            ensure!(
                model.format == Format::SavedModel,
                NotFound,
                "{folder} is a {}, not a SavedModel",
                model.format
            );
            let session = options::timed(timeouts, || Session::load(engine, &mut model))?;
            if !meta_graph_def.is_null() {
                TF_Buffer::fill(meta_graph_def, model.meta_graph.unwrap_or_default().into())?;
            }
            graph.model.get_or_init(|| LoadedModel::new(&session));
            state.replace(session.graph(), session.library());
            Ok(session)
        })?;
        Ok(TF_Session::create(session, graph, timeout))
    })
}

/// Hands the session what was added to its graph, as each run does anyway.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ExtendSession(session: *mut TF_Session, status: *mut TF_Status) {
    guard(status, || TF_Session::ready(session).map(drop))
}

/// Runs that are under way on other threads, and later ones, give `TF_CANCELLED`. The memory is
/// released by `TF_DeleteSession`, which must wait until they have returned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_CloseSession(session: *mut TF_Session, status: *mut TF_Status) {
    guard(status, || arg(session, "the session").map(|s| s.closing.cancel()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteSession(session: *mut TF_Session, status: *mut TF_Status) {
    delete(session);
    guard(status, || Ok(()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SessionListDevices(
    session: *mut TF_Session,
    status: *mut TF_Status,
) -> *mut TF_DeviceList {
    guard(status, || {
        let devices = arg(session, "the session")?.session.engine().devices();
        Ok(create(TF_DeviceList::new(devices.iter().map(|device| &device.name))))
    })
}

/// Gives each layer of the session's graph the precision that `tenrec tune` wrote to `path`, in
/// place of `TENREC_PRECISION`. The variables must hold the weights that it was made for.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn Tenrec_SessionLoadTuning(
    session: *mut TF_Session,
    path: *const c_char,
    status: *mut TF_Status,
) {
    guard(status, || {
        TF_Session::ready(session)?.session.load_tuning(text(path, "the path")?.as_ref())
    })
}
