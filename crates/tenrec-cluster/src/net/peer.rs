//! Calling another task, without ever waiting for one that has stopped answering.

use std::error::Error as _;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::uri::{PathAndQuery, Uri};
use hyper::body::Incoming;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper::rt::Executor;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use prost::Message;
use tenrec_core::{Bytes, Code, Error, Result, ensure, err};
use tokio::net::TcpStream;
use tokio::sync::SetOnce;
use tokio::time::{sleep, timeout};
use tokio_stream::Stream;
use tonic::body::Body;
use tonic::client::{Grpc, GrpcService};
use tonic::{Request, Status, Streaming};

use super::codec::Codec;
use super::tls::Io;
use super::{CONNECTION_WINDOW, FRAME_SIZE, GET_STATUS, Outgoing, STREAM_WINDOW, Tls};
use crate::messages::DeviceList;

/// How any task is reached.
#[derive(Clone, Debug)]
pub(crate) struct Route {
    /// The longest that a task may stay silent.
    pub time_limit: Duration,
    pub tls: Option<Tls>,
    /// Without it no connection is made, and every task is unavailable.
    pub may_connect: bool,
}

/// Whether the task, or our context on it, may be gone. Any other error is its own answer.
pub(crate) fn is_loss(error: &Error) -> bool {
    matches!(error.code(), Code::Unavailable | Code::DeadlineExceeded | Code::Aborted)
}

/// Why a call has failed.
pub(crate) enum Failure {
    /// The task has said so. An op's error can have any code, also one of a [loss](is_loss).
    Answered(Error),
    /// This side has found it out.
    Noticed(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure::Noticed(error)
    }
}

impl From<Failure> for Error {
    fn from((Failure::Answered(error) | Failure::Noticed(error)): Failure) -> Error {
        error
    }
}

pub(crate) struct Peer {
    /// Such as `/job:worker/replica:0/task:1`.
    pub task: String,
    route: Route,
    address: Mutex<String>,
    connection: Mutex<Option<Connection>>,
    /// Calls that find no connection share the making of one.
    dialling: tokio::sync::Mutex<()>,
}

struct Connection {
    sender: Sender,
    tasks: Tasks,
}

/// The calls under way end too. One that stayed would wait on a dead link, while probes through a
/// new connection said that all is well.
impl Drop for Connection {
    fn drop(&mut self) {
        _ = self.tasks.0.set(());
    }
}

/// Runs the tasks of a connection, until the cell is set.
#[derive(Clone, Default)]
struct Tasks(Arc<SetOnce<()>>);

impl<F: Future + Send + 'static> Executor<F> for Tasks {
    fn execute(&self, task: F) {
        let end = self.0.clone();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = task => {}
                _ = end.wait() => {}
            }
        });
    }
}

#[derive(Clone)]
struct Sender(SendRequest<Body>);

impl GrpcService<Body> for Sender {
    type ResponseBody = Incoming;
    type Error = hyper::Error;
    type Future = Pin<Box<dyn Future<Output = hyper::Result<http::Response<Incoming>>> + Send>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<hyper::Result<()>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        Box::pin(self.0.send_request(request))
    }
}

/// What a task answers to one call.
pub(crate) struct Replies<'a> {
    peer: &'a Peer,
    messages: Streaming<Bytes>,
}

impl Replies<'_> {
    pub async fn next<M: Message + Default>(&mut self) -> Result<Option<M>, Failure> {
        let bytes = self.messages.message().await.map_err(|status| self.peer.failure(&status))?;
        Ok(bytes.map(tenrec_proto::decode).transpose().map_err(|error| self.peer.blame(error))?)
    }
}

impl Peer {
    pub fn new(task: &str, address: &str, route: &Route) -> Arc<Peer> {
        let (task, address, route) = (task.into(), Mutex::new(address.into()), route.clone());
        let (connection, dialling) = Default::default();
        Arc::new(Peer { task, route, address, connection, dialling })
    }

    pub fn address(&self) -> String {
        self.address.lock().clone()
    }

    /// Looks for the task at `address` from now on.
    pub fn redirect(&self, address: &str) {
        if std::mem::replace(&mut *self.address.lock(), address.into()) != address {
            self.disconnect();
        }
    }

    pub fn disconnect(&self) {
        *self.connection.lock() = None;
    }

    /// Adds the task's name and address.
    pub fn blame(&self, error: Error) -> Error {
        error.within(format_args!("{} at {}", self.task, self.address()))
    }

    fn failure(&self, status: &Status) -> Failure {
        // Only a status that was made on this side has a cause.
        let cause = std::iter::successors(status.source(), |&cause| cause.source()).last();
        let code = Code::from_number(status.code() as i32).unwrap_or(Code::Unknown);
        match cause {
            Some(cause) => self.blame(err!(Unavailable, "the connection was lost: {cause}")).into(),
            None => Failure::Answered(self.blame(Error::new(code, status.message()))),
        }
    }

    /// Gives the task up for having said nothing in `waited`.
    pub fn silent_for(&self, waited: Duration) -> Error {
        self.disconnect();
        self.blame(err!(DeadlineExceeded, "no answer for {waited:?}"))
    }

    async fn sender(&self, address: &str) -> Result<Sender> {
        ensure!(self.route.may_connect, Unavailable, "this worker makes no connections");
        let _turn = self.dialling.lock().await;
        let known = self.connection.lock().as_ref().map(|known| known.sender.clone());
        if let Some(sender) = known.filter(|sender| !sender.0.is_closed()) {
            return Ok(sender);
        }
        let unreachable = |error| err!(Unavailable, "cannot connect: {error}");
        let socket = TcpStream::connect(address).await.map_err(unreachable)?;
        socket.set_nodelay(true).map_err(unreachable)?;
        let io: Box<dyn Io> = match &self.route.tls {
            Some(tls) => tls.connect(socket, address).await?,
            None => Box::new(socket),
        };
        let tasks = Tasks::default();
        let handshake = Builder::new(tasks.clone())
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(FRAME_SIZE)
            .handshake(TokioIo::new(io));
        let (sender, driver) = handshake.await.map_err(|error| err!(Unavailable, "{error}"))?;
        tasks.execute(driver);
        let sender = Sender(sender);
        *self.connection.lock() = Some(Connection { sender: sender.clone(), tasks });
        Ok(sender)
    }

    /// Starts a call, with no limit on its time.
    pub async fn open(
        &self,
        method: &'static str,
        requests: impl Stream<Item = Outgoing> + Send + 'static,
    ) -> Result<Replies<'_>, Failure> {
        let address = self.address();
        let origin = Uri::try_from(format!("http://{address}"));
        let origin = origin.map_err(|_| self.blame(err!("that is not an address")))?;
        let sender = self.sender(&address).await.map_err(|error| self.blame(error))?;
        let mut grpc = Grpc::with_origin(sender, origin).max_decoding_message_size(usize::MAX);
        let requests: Pin<Box<dyn Stream<Item = Outgoing> + Send>> = Box::pin(requests);
        let response =
            grpc.streaming(Request::new(requests), PathAndQuery::from_static(method), Codec).await;
        let messages = response.map_err(|status| self.failure(&status))?.into_inner();
        Ok(Replies { peer: self, messages })
    }

    async fn ask<M: Message + Default>(
        &self,
        method: &'static str,
        request: Outgoing,
    ) -> Result<M> {
        let mut replies = self.open(method, tokio_stream::once(request)).await?;
        let reply = replies.next().await?;
        replies.next::<()>().await?;
        reply.ok_or_else(|| self.blame(err!(Unavailable, "the call ended without a reply")))
    }

    /// Makes a call, which may take as long as it likes while the task is alive.
    pub async fn call<M: Message + Default>(
        &self,
        method: &'static str,
        request: impl Message + 'static,
    ) -> Result<M> {
        tokio::select! {
            reply = self.ask(method, Box::new(request)) => reply,
            error = self.watch(|| true) => Err(error),
        }
    }

    /// Ends if the task stops answering while something `is_awaited` from it. HTTP/2 pings would
    /// not do: TensorFlow hangs up on a client that sends them this often.
    pub async fn watch(&self, is_awaited: impl Fn() -> bool) -> Error {
        let limit = self.route.time_limit;
        loop {
            sleep(limit / 4).await;
            if is_awaited() {
                let probe = self.ask::<DeviceList>(GET_STATUS, Box::new(()));
                match timeout(limit - limit / 4, probe).await {
                    Ok(Ok(_)) => {}
                    Ok(Err(error)) => return error,
                    Err(_) => return self.silent_for(limit),
                }
            }
        }
    }
}
