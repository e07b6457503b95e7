//! A task that runs what clients send it.

mod context;
mod isolated;
mod loops;
mod onednn;
mod queue;
mod rendezvous;
mod service;

use std::net::SocketAddr;
use std::sync::Arc;

use context::ServerContext;
pub use isolated::IsolatedWorker;
use parking_lot::Mutex;
pub(crate) use rendezvous::RendezvousTable;
use rustc_hash::FxHashMap;
use tenrec_core::{Error, Result};
use tenrec_runtime::{Engine, Options};
use tokio::net::TcpListener;
use tokio::sync::SetOnce;
use tokio::task::JoinHandle;

use crate::messages::DeviceAttributes;
use crate::net::Route;
use crate::topology::{own_devices, task_name};
use crate::{Admission, Settings, net};

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub message_bytes: usize,
    pub contexts: usize,
}

impl Default for Limits {
    fn default() -> Limits {
        Limits { message_bytes: net::MAX_MESSAGE, contexts: 1024 }
    }
}

pub struct WorkerOptions {
    pub job: String,
    pub index: i32,
    /// The one `host:port` to listen on.
    pub address: String,
    pub admission: Admission,
    /// For each client's engine: the devices, and the files that ops may use.
    pub engine: Options,
    /// For calls to other tasks. Its TLS is required of callers too.
    pub settings: Settings,
    pub limits: Limits,
}

struct Shared {
    engine: Options,
    route: Route,
    limits: Limits,
    task: String,
    devices: Vec<DeviceAttributes>,
    contexts: Mutex<FxHashMap<u64, Arc<ServerContext>>>,
    rendezvous: Arc<RendezvousTable>,
    stopping: SetOnce<()>,
}

impl Shared {
    fn new(task: String, engine: Options, route: Route, limits: Limits) -> Shared {
        let devices = own_devices(&Engine::new(engine.clone()), &task);
        let (contexts, rendezvous, stopping) = Default::default();
        Shared { engine, route, limits, task, devices, contexts, rendezvous, stopping }
    }
}

/// It serves until it is dropped.
pub struct Worker {
    shared: Arc<Shared>,
    address: SocketAddr,
    server: JoinHandle<()>,
}

impl Worker {
    pub fn start(options: WorkerOptions) -> Result<Worker> {
        let WorkerOptions { job, index, address, admission, engine, settings, limits } = options;
        let shared =
            Arc::new(Shared::new(task_name(&job, index)?, engine, settings.route(), limits));
        let blame = |error| Error::from(error).within(format_args!("cannot listen on {address}"));
        let listener = net::block_on(async { TcpListener::bind(&address).await.map_err(blame) })?;
        let (address, is_tls) = (listener.local_addr()?, settings.tls.is_some());
        let server = net::runtime()?.spawn(net::serve(listener, admission, shared.clone()));
        tracing::info!(task = shared.task, %address, tls = is_tls, devices = shared.devices.len(), "serving");
        Ok(Worker { shared, address, server })
    }

    /// Serves until the process is asked to end.
    pub fn run(options: WorkerOptions) -> Result<()> {
        // Before anyone can see the port, and so might send the signal.
        let signal = net::block_on(async { net::termination() })?;
        let _worker = Worker::start(options)?;
        net::block_on(signal)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// A probe for whether anything still holds the context `id`, as running work does.
    #[cfg(test)]
    pub(crate) fn holders(&self, id: u64) -> impl Fn() -> usize + use<> {
        let context = Arc::downgrade(&self.shared.contexts.lock()[&id]);
        move || context.strong_count()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        _ = self.shared.stopping.set(());
        _ = net::block_on(async { Ok((&mut self.server).await) });
        self.shared.evict(|_| true, "the worker is stopping");
        tracing::info!(task = self.shared.task, "stopped");
    }
}
