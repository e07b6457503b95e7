//! Accepting connections and calls.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use hyper::body::Incoming;
use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use prost::Message;
use tenrec_core::{Bytes, Code, Error, Result, ensure, err};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{SetOnce, mpsc};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_stream::{Stream, StreamExt};
use tonic::server::{Grpc, StreamingService};
use tonic::{Request, Response, Status, Streaming};

use super::codec::{Codec, status};
use super::tls::Io;
use super::{AbortOnDrop, Admission, CONNECTION_WINDOW, FRAME_SIZE, Outgoing, STREAM_WINDOW, Tls};

/// Calls wait for each other's tensors, so far more must fit than are usual.
const MAX_CALLS: u32 = 16 << 10;
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(30);
/// How often a silent client is asked whether it is there, and how long it has to answer.
const PING_PERIOD: Duration = Duration::from_secs(600);
/// How long clients get to hear that the server stops.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
const UNSENT_REPLIES: usize = 256;

pub(crate) trait Service: Send + Sync + 'static {
    fn tls(&self) -> Option<&Tls>;

    fn max_message(&self) -> usize;

    /// Set when the server is to stop.
    fn stopping(&self) -> &SetOnce<()>;

    /// It is dropped if the client cancels the call.
    fn answer(self: Arc<Self>, call: Call) -> impl Future<Output = Result<()>> + Send;
}

/// A call of any kind: one with a single request is a short stream.
pub(crate) struct Call {
    pub method: String,
    requests: Pin<Box<dyn Stream<Item = Result<Bytes, Status>> + Send>>,
    replies: mpsc::Sender<Result<Outgoing, Status>>,
}

impl Call {
    /// A call with one request that came over no connection, and where its replies wait.
    pub fn direct(
        method: &str,
        request: Bytes,
    ) -> (Call, mpsc::Receiver<Result<Outgoing, Status>>) {
        let (replies, receiver) = mpsc::channel(UNSENT_REPLIES);
        let requests = Box::pin(tokio_stream::once(Ok(request)));
        (Call { method: method.into(), requests, replies }, receiver)
    }

    pub async fn next<M: Message + Default>(&mut self) -> Result<Option<M>> {
        let bytes = self.requests.next().await.transpose().map_err(|status| {
            let code = match status.code() {
                _ if std::error::Error::source(&status).is_some() => Code::Cancelled,
                tonic::Code::OutOfRange => Code::ResourceExhausted,
                _ => Code::InvalidArgument,
            };
            Error::new(code, status.message())
        })?;
        bytes.map(tenrec_proto::decode).transpose()
    }

    pub async fn request<M: Message + Default>(&mut self) -> Result<M> {
        self.next().await?.ok_or_else(|| err!("the call has no request"))
    }

    pub async fn reply(&mut self, message: impl Message + 'static) -> Result<()> {
        let sent = self.replies.send(Ok(Box::new(message))).await;
        sent.map_err(|_| err!(Cancelled, "the client has gone"))
    }
}

struct Replies(mpsc::Receiver<Result<Outgoing, Status>>);

impl Stream for Replies {
    type Item = Result<Outgoing, Status>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_recv(cx)
    }
}

/// Starts the answer to a call of one method.
struct Dispatch<S>(Arc<S>, String);

impl<S: Service> StreamingService<Bytes> for Dispatch<S> {
    type Response = Outgoing;
    type ResponseStream = Replies;
    type Future = Ready<Result<Response<Replies>, Status>>;

    fn call(&mut self, request: Request<Streaming<Bytes>>) -> Self::Future {
        let (service, method) = (self.0.clone(), std::mem::take(&mut self.1));
        let (replies, receiver) = mpsc::channel(UNSENT_REPLIES);
        let requests = Box::pin(request.into_inner());
        let call = Call { method: method.clone(), requests, replies: replies.clone() };
        // A task of its own, so that even a panic ends in a status.
        let answer = AbortOnDrop(tokio::spawn(service.clone().answer(call)));
        tokio::spawn(async move {
            let outcome = tokio::select! {
                outcome = answer.result() => outcome,
                _ = service.stopping().wait() => Err(err!(Unavailable, "the worker is stopping")),
                () = replies.closed() => Ok(()),
            };
            if let Err(error) = outcome {
                // That a client has gone is no news.
                if error.code() != Code::Cancelled && !replies.is_closed() {
                    tracing::warn!(method, code = ?error.code(), error = error.message(), "call failed");
                }
                _ = replies.send(Err(status(&error))).await;
            }
        });
        ready(Ok(Response::new(Replies(receiver))))
    }
}

/// The peers whose refusal has been logged lately. Clients retry ten times a second.
struct RefusalLog {
    since: Instant,
    peers: Vec<IpAddr>,
}

impl RefusalLog {
    const PERIOD: Duration = Duration::from_secs(60);
    const MAX_PEERS: usize = 16;

    fn is_due(&mut self, peer: IpAddr, now: Instant) -> bool {
        if now >= self.since + Self::PERIOD {
            *self = RefusalLog { since: now, peers: Vec::new() };
        }
        let is_due = self.peers.len() < Self::MAX_PEERS && !self.peers.contains(&peer);
        self.peers.extend(is_due.then_some(peer));
        is_due
    }
}

/// Serves until the service is stopping.
pub(crate) async fn serve<S: Service>(
    listener: TcpListener,
    admission: Admission,
    service: Arc<S>,
) {
    let (admission, mut connections) = (Arc::new(admission), JoinSet::new());
    let mut refusals = RefusalLog { since: Instant::now(), peers: Vec::new() };
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((socket, from)) => {
                    let talk = serve_connection(socket, from.ip(), admission.clone(), service.clone());
                    connections.spawn(async move { talk.await.map_err(|error| (from, error)) });
                }
                // Most likely there are no file descriptors, until some connection ends.
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(100)).await;
                }
            },
            Some(ended) = connections.join_next() => {
                if let Ok(Err((from, error))) = ended && refusals.is_due(from.ip(), Instant::now()) {
                    tracing::warn!(%from, %error, "connection refused");
                }
            }
            _ = service.stopping().wait() => break,
        }
    }
    drop(listener);
    _ = timeout(CLOSE_TIMEOUT, connections.join_all()).await;
}

async fn serve_connection<S: Service>(
    socket: TcpStream,
    peer: IpAddr,
    admission: Arc<Admission>,
    service: Arc<S>,
) -> Result<()> {
    ensure!(
        admission.admits(peer).await,
        PermissionDenied,
        "the peer is not in the cluster spec; to serve it, start the worker with --allow-from {}",
        peer.to_canonical()
    );
    socket.set_nodelay(true)?;
    let io: Box<dyn Io> = match service.tls() {
        Some(tls) => {
            let late = |_| err!(DeadlineExceeded, "the TLS handshake was not finished");
            timeout(HANDSHAKE_LIMIT, tls.accept(socket)).await.map_err(late)??
        }
        None => Box::new(socket),
    };
    let route = service_fn(|request: http::Request<Incoming>| {
        let dispatch = Dispatch(service.clone(), request.uri().path().into());
        let mut grpc = Grpc::new(Codec).max_decoding_message_size(service.max_message());
        async move { Ok::<_, Infallible>(grpc.streaming(dispatch, request).await) }
    });
    let connection = Builder::new(TokioExecutor::new())
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(FRAME_SIZE)
        .max_concurrent_streams(MAX_CALLS)
        .max_pending_accept_reset_streams(MAX_CALLS as usize)
        .auto_date_header(false)
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_PERIOD)
        .keep_alive_timeout(PING_PERIOD)
        .serve_connection(TokioIo::new(io), route);
    // A client that hangs up is no news.
    let mut connection = pin!(connection);
    tokio::select! {
        _ = &mut connection => return Ok(()),
        _ = service.stopping().wait() => connection.as_mut().graceful_shutdown(),
    }
    _ = connection.await;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_peer_is_logged_once_a_minute() {
        let (start, peer) = (Instant::now(), |n| IpAddr::from([192, 0, 2, n]));
        let mut log = RefusalLog { since: start, peers: Vec::new() };
        assert!(log.is_due(peer(0), start) && !log.is_due(peer(0), start));
        assert_eq!((1..200).filter(|&n| log.is_due(peer(n), start)).count(), 15);
        assert!(log.is_due(peer(0), start + RefusalLog::PERIOD));
    }
}
