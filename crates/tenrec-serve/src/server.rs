//! The server as a whole: starting, answering a prediction, and stopping.

use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use tenrec_cluster::net::{STACK_SIZE, run_blocking, termination};
use tenrec_core::{Bytes, Code, Error, Result, ensure, err};
use tokio::sync::SetOnce;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::api::{Prepared, Scope, size_of_value};
use crate::budget::{Budget, Lease};
use crate::messages::ModelSpec;
use crate::metrics::{Metrics, REQUEST_COUNT, REQUEST_LATENCY, code_name};
use crate::models::{Manager, Models, Reload};
use crate::net::{Listener, Protocol, serve};
use crate::scheduler::Scheduler;
use crate::{Options, rest};

/// More than this is read or written off the network's threads.
const SMALL_BYTES: usize = 32 << 10;

pub struct Server {
    pub models: Arc<Models>,
    pub scheduler: Arc<Scheduler>,
    pub metrics: Arc<Metrics>,
    pub budget: Arc<Budget>,
    /// If clients may send a configuration.
    pub reloads: Option<SyncSender<Reload>>,
    pub replies_as_content: bool,
    pub client_timeout: Duration,
    pub rest_timeout: Duration,
    pub stopping: SetOnce<()>,
}

/// Serves until the process is asked to end, and then until the open requests are answered.
pub fn run(options: Options) -> Result<()> {
    let Options { host, grpc_port, rest_port, grpc_socket, tls, .. } = options;
    let has_port = grpc_port.or(rest_port).is_some() || grpc_socket.is_some();
    ensure!(has_port, "there is nothing to listen on: give --port or --rest_api_port");
    let (models, metrics) =
        (Arc::<Models>::default(), Arc::new(Metrics::new(options.metrics_path.is_some())));
    let manager =
        Manager::start(&options.source, options.loading, models.clone(), metrics.clone())?;
    let (reloads, received) = sync_channel(4);
    let thread = std::thread::Builder::new().name("tenrec-models".into()).stack_size(STACK_SIZE);
    thread.spawn(move || manager.run(received))?;
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let network_threads = cores.div_ceil(4);
    let server = Arc::new(Server {
        scheduler: Scheduler::start(options.runners, network_threads, metrics.clone())?,
        budget: Budget::new(options.max_request_bytes),
        reloads: options.allows_reload.then(|| reloads.clone()),
        replies_as_content: options.replies_as_content,
        client_timeout: options.client_timeout,
        rest_timeout: options.rest_timeout,
        stopping: SetOnce::new(),
        models,
        metrics,
    });
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.worker_threads(network_threads).max_blocking_threads(cores.max(2));
    let runtime = runtime.thread_name("tenrec-net").enable_all().build()?;
    let outcome = runtime.block_on(async {
        // Before anyone can see a port, and so might send the signal.
        let signal = termination()?;
        let grpc_tls = tls.as_ref().map(|tls| tls.acceptor("h2")).transpose()?;
        let rest_tls =
            tls.as_ref().filter(|_| options.rest_has_tls).map(|tls| tls.acceptor("http/1.1"));
        let router =
            rest::router(server.clone(), options.metrics_path.as_deref(), options.allows_cors);
        let tcp = |port: Option<u16>| port.map(|port| Listener::tcp(&host, port)).transpose();
        let listeners = [
            (tcp(grpc_port)?, Protocol::Grpc, grpc_tls.clone()),
            (tcp(rest_port)?, Protocol::Rest(router), rest_tls.transpose()?),
            (grpc_socket.as_deref().map(Listener::unix).transpose()?, Protocol::Grpc, grpc_tls),
        ];
        let [grpc, rest, socket] =
            listeners.each_ref().map(|it| it.0.as_ref().map(Listener::address));
        tracing::info!(grpc, rest, socket, "serving");
        let mut serving = JoinSet::new();
        for (listener, protocol, tls) in listeners {
            serving.extend(listener.map(|it| serve(it, protocol, tls, server.clone())));
        }
        signal.await?;
        tracing::info!("draining");
        _ = server.stopping.set(());
        let is_drained = timeout(options.drain_timeout, serving.join_all()).await.is_ok();
        tracing::info!(is_drained, "stopped");
        Ok(())
    });
    runtime.shutdown_background();
    outcome
}

/// One request, for the metrics. It counts when it is dropped, as cancelled unless it has a status.
pub struct Call<'a> {
    server: &'a Server,
    /// The API and the protocol.
    labels: [&'static str; 2],
    started: Instant,
    /// Only a model that exists.
    model: Arc<OnceLock<String>>,
    status: Option<Code>,
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        let (metrics, model) = (&self.server.metrics, self.model.get().map_or("", |it| it));
        metrics.observe(&REQUEST_COUNT, &[model, &code_name(self.status)], 1);
        if self.status.is_none() {
            let ([api, protocol], micros) = (self.labels, self.started.elapsed().as_micros());
            metrics.observe(&REQUEST_LATENCY, &[model, api, protocol], micros as u64);
        }
    }
}

/// Runs `work` here if it is about few `bytes`.
pub async fn sized<T: Send + 'static>(
    bytes: usize,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    if bytes <= SMALL_BYTES { work() } else { run_blocking(work).await }
}

impl Server {
    pub fn call(&self, api: &'static str, protocol: &'static str) -> Call<'_> {
        let (labels, started, status) = ([api, protocol], Instant::now(), Some(Code::Cancelled));
        Call { server: self, labels, started, model: Arc::default(), status }
    }
}

impl Call<'_> {
    /// The body of the reply. At the `deadline`, or if the future is dropped, the work stops.
    pub async fn answer(
        mut self,
        body: impl Future<Output = Result<Bytes>>,
        lease: &Arc<Lease>,
        deadline: Option<Duration>,
        prepare: impl FnOnce(&Scope<'_>, Bytes) -> Result<Prepared> + Send + 'static,
    ) -> Result<Vec<u8>> {
        let (models, model, lease) =
            (self.server.models.clone(), self.model.clone(), lease.clone());
        let (scheduler, replies_as_content) =
            (&self.server.scheduler, self.server.replies_as_content);
        let work = async {
            let body = body.await?;
            let Prepared { tasks, reply } = sized(body.len(), move || {
                let find = |spec: &ModelSpec| {
                    models.find(spec).inspect(|it| _ = model.set(it.name.clone()))
                };
                prepare(&Scope { find: &find, lease: &lease, replies_as_content }, body)
            })
            .await?;
            let mut outputs = Vec::new();
            for task in tasks {
                outputs.push(scheduler.run(task).await?);
            }
            sized(outputs.iter().flatten().map(size_of_value).sum(), || reply(outputs)).await
        };
        let outcome = match deadline {
            None => work.await,
            Some(time) => (timeout(time, work).await).unwrap_or_else(|_| {
                Err(err!(DeadlineExceeded, "the request was stopped at its deadline of {time:?}"))
            }),
        };
        self.status = outcome.as_ref().err().map(Error::code);
        if let Some(error) = outcome.as_ref().err().filter(|error| error.code() == Code::Internal) {
            tracing::error!(model = self.model.get(), error = error.message(), "request failed");
        }
        outcome
    }
}
