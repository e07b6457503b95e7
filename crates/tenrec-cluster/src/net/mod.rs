//! gRPC over HTTP/2, on one thread that starts when it is first needed.

mod admission;
mod codec;
mod peer;
mod server;
mod tls;

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

pub use admission::{Admission, Hosts};
pub use codec::status;
pub(crate) use codec::{MAX_MESSAGE, Outgoing, checked_length};
pub(crate) use peer::{Failure, Peer, Route, is_loss};
pub(crate) use server::{Call, Service, serve};
use tenrec_core::{Error, Result, ensure, err};
pub use tls::{Acceptor, Io, Tls};
use tokio::runtime::{Builder, Handle};
use tokio::task::{JoinError, JoinHandle};

pub(crate) const GET_STATUS: &str = "/tensorflow.WorkerService/GetStatus";
pub(crate) const RECV_TENSOR: &str = "/tensorflow.WorkerService/RecvTensor";
pub(crate) const CREATE_CONTEXT: &str = "/tensorflow.eager.EagerService/CreateContext";
pub(crate) const UPDATE_CONTEXT: &str = "/tensorflow.eager.EagerService/UpdateContext";
pub(crate) const KEEP_ALIVE: &str = "/tensorflow.eager.EagerService/KeepAlive";
pub(crate) const CLOSE_CONTEXT: &str = "/tensorflow.eager.EagerService/CloseContext";
pub(crate) const ENQUEUE: &str = "/tensorflow.eager.EagerService/Enqueue";
pub(crate) const STREAMING_ENQUEUE: &str = "/tensorflow.eager.EagerService/StreamingEnqueue";
pub(crate) const WAIT_QUEUE_DONE: &str = "/tensorflow.eager.EagerService/WaitQueueDone";
pub(crate) const RUN_COMPONENT: &str = "/tensorflow.eager.EagerService/RunComponentFunction";
pub const HEALTH_CHECK: &str = "/grpc.health.v1.Health/Check";
pub const HEALTH_WATCH: &str = "/grpc.health.v1.Health/Watch";

const STREAM_WINDOW: u32 = 8 << 20;
/// Far above a stream's, so that a queue that is stuck behind a long op holds up no other call.
const CONNECTION_WINDOW: u32 = 256 << 20;
const FRAME_SIZE: u32 = 256 << 10;
/// Ops run on these threads too, and nested calls need as much as a main thread has.
pub const STACK_SIZE: usize = 8 << 20;

/// The network thread's runtime.
pub(crate) fn runtime() -> Result<&'static Handle> {
    static STARTED: LazyLock<Result<(Handle, u32)>> = LazyLock::new(|| {
        let mut builder = Builder::new_current_thread();
        builder.enable_all().thread_name("tenrec-worker").thread_stack_size(STACK_SIZE);
        let runtime = builder.build()?;
        let handle = runtime.handle().clone();
        let thread = std::thread::Builder::new().name("tenrec-net".into()).stack_size(STACK_SIZE);
        thread.spawn(move || runtime.block_on(std::future::pending::<()>()))?;
        Ok((handle, std::process::id()))
    });
    let (handle, process) = STARTED.as_ref().map_err(Clone::clone)?;
    let is_ours = *process == std::process::id();
    ensure!(is_ours, FailedPrecondition, "a cluster cannot be used in the child of a fork");
    Ok(handle)
}

/// Runs `work` on this thread, which must not be the network's.
pub(crate) fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let _inside = runtime()?.enter();
    // The caller may be a task of its own tokio runtime, and must not be asked to yield to that.
    pollster::block_on(tokio::task::unconstrained(work))
}

/// A task that is cancelled when it is dropped.
pub(crate) struct AbortOnDrop<T>(pub JoinHandle<T>);

impl<T> Drop for AbortOnDrop<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl<T> AbortOnDrop<Result<T>> {
    pub async fn result(mut self) -> Result<T> {
        (&mut self.0).await.map_err(stopped)?
    }
}

fn stopped(error: JoinError) -> Error {
    err!(Internal, "a bug in Tenrec stopped the call: {error}")
}

/// Runs `work` where it does not hold up the network.
pub async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(stopped)?
}

pub(crate) fn random() -> u64 {
    RandomState::new().hash_one(std::process::id())
}

/// Waits for the process to be asked to end. The signal is caught from this call on.
#[cfg(unix)]
pub fn termination() -> Result<impl Future<Output = Result<()>>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut term, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = term.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        }
    })
}

#[cfg(windows)]
pub fn termination() -> Result<impl Future<Output = Result<()>>> {
    use tokio::signal::windows::{ctrl_break, ctrl_c};
    // A parent can send only Ctrl-Break to one of its children.
    let (mut term, mut interrupt) = (ctrl_break()?, ctrl_c()?);
    Ok(async move {
        tokio::select! {
            _ = term.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        }
    })
}
