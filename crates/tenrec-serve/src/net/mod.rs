//! Connections, with a limit on how long a client can hold each part of the server.

mod body;
mod listener;

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use tenrec_cluster::net::{Acceptor, Io};
use tenrec_core::Bytes;
use tokio::io::AsyncWriteExt;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tower_service::Service;

pub use self::body::{gunzip, read_body};
pub use self::listener::Listener;
use crate::budget::Lease;
use crate::grpc;
use crate::server::Server;

const MAX_CONNECTIONS: usize = 10_000;
const MAX_STREAMS: u32 = 1024;
/// Of a request's headers, and of one read.
const HTTP1_BUFFER: usize = 64 << 10;
const WINDOW: u32 = 4 << 20;
const FRAME_SIZE: u32 = 256 << 10;
/// How many client timeouts a connection may stay without a request.
const IDLE_PERIODS: u32 = 10;
/// How long the rest of a refused request is read and dropped.
const LINGER: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub enum Protocol {
    Grpc,
    Rest(Router),
}

/// Serves until the server is stopping and every connection has ended.
pub async fn serve(
    listener: Listener,
    protocol: Protocol,
    tls: Option<Acceptor>,
    server: Arc<Server>,
) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok(io) if connections.len() < MAX_CONNECTIONS => {
                    connections.spawn(talk(io, protocol.clone(), tls.clone(), server.clone()));
                }
                Ok(_refused) => {}
                // Most likely there are no file descriptors, until some connection ends.
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(100)).await;
                }
            },
            Some(_) = connections.join_next() => {}
            _ = server.stopping.wait() => break,
        }
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
}

/// What a connection is doing. Its references count the open requests.
#[derive(Default)]
struct Activity {
    has_begun: AtomicBool,
    /// Whether a request has come in this period.
    is_used: AtomicBool,
    /// The replies of this period refer to it until they have been sent.
    period: Mutex<Arc<()>>,
}

/// A piece of a reply, which counts until the connection has written and dropped it.
struct Unsent {
    data: Bytes,
    _held: (Arc<()>, Arc<Lease>),
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

async fn respond(
    mut request: Request<Incoming>,
    protocol: Protocol,
    server: Arc<Server>,
    activity: Arc<Activity>,
) -> Result<Response<Body>, Infallible> {
    [&activity.has_begun, &activity.is_used].iter().for_each(|flag| flag.store(true, Relaxed));
    let lease = Arc::new(server.budget.lease());
    let response = match protocol {
        Protocol::Grpc => grpc::respond(&server, request.map(Body::new), &lease).await,
        Protocol::Rest(mut router) => {
            request.extensions_mut().insert(lease.clone());
            router.call(request).await?
        }
    };
    // From here on, only the reply takes memory.
    let lease = Arc::new(server.budget.lease());
    let counted = move |data: Bytes| {
        lease.add(data.len());
        Bytes::from_owner(Unsent { data, _held: (activity.period.lock().clone(), lease.clone()) })
    };
    Ok(response.map(|body| Body::new(body.map_frame(move |frame| frame.map_data(&counted)))))
}

async fn talk(mut io: Box<dyn Io>, protocol: Protocol, tls: Option<Acceptor>, server: Arc<Server>) {
    if let Some(tls) = tls {
        let Ok(Ok(secure)) = timeout(server.client_timeout, tls.accept(io)).await else { return };
        io = secure;
    }
    let activity = Arc::<Activity>::default();
    // The future is large, and would be copied several times on its way into a task.
    let service = service_fn(|request| {
        Box::pin(respond(request, protocol.clone(), server.clone(), activity.clone()))
    });
    if let Protocol::Grpc = protocol {
        let connection = http2::Builder::new(TokioExecutor::new())
            .initial_stream_window_size(WINDOW)
            .initial_connection_window_size(WINDOW)
            .max_frame_size(FRAME_SIZE)
            .max_concurrent_streams(MAX_STREAMS)
            .max_pending_accept_reset_streams(MAX_STREAMS as usize)
            .auto_date_header(false)
            .serve_connection(TokioIo::new(io), service);
        return supervise(pin!(connection), |it| it.graceful_shutdown(), &activity, &server).await;
    }
    {
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(server.client_timeout)
            .max_buf_size(HTTP1_BUFFER)
            .writev(true)
            .serve_connection(TokioIo::new(&mut io), service);
        supervise(pin!(connection), |it| it.graceful_shutdown(), &activity, &server).await;
    }
    // Closing with unread bytes resets the connection, and the client would never see why.
    if !server.stopping.initialized() {
        let linger = async {
            io.shutdown().await.and(tokio::io::copy(&mut io, &mut tokio::io::sink()).await)
        };
        _ = timeout(LINGER, linger).await;
    }
}

/// Polls `connection` only after the other tasks that are ready. Tokio would run it as soon as one
/// reply wakes it, and each reply of a batch would take a system call and a packet of its own.
fn poll_last<C: Future>(
    connection: Pin<&mut C>,
    is_queued: &mut bool,
    context: &mut Context<'_>,
) -> Poll<C::Output> {
    if std::mem::take(is_queued) {
        return connection.poll(context);
    }
    *is_queued = true;
    context.waker().wake_by_ref();
    Poll::Pending
}

/// Drives a connection until it ends, or until its client has been too slow or idle for too long.
async fn supervise<C: Future>(
    mut connection: Pin<&mut C>,
    close: impl Fn(Pin<&mut C>),
    activity: &Arc<Activity>,
    server: &Server,
) {
    /// How long a closing connection without requests waits for its client to agree.
    const FAREWELL: Duration = Duration::from_secs(1);
    let (mut last_period, mut idle, mut is_closing) = (Arc::new(()), 0, false);
    let (mut tick, mut stopping) =
        (pin!(sleep(server.client_timeout)), pin!(server.stopping.wait()));
    let (mut farewell, mut is_queued) = (pin!(sleep(FAREWELL)), false);
    loop {
        let is_quiet =
            || Arc::strong_count(activity) == 1 && Arc::strong_count(&activity.period.lock()) == 1;
        let should_close = tokio::select! {
            biased;
            _ = poll_fn(|context| poll_last(connection.as_mut(), &mut is_queued, context)) => return,
            _ = &mut stopping, if !is_closing => true,
            () = &mut farewell, if is_closing => {
                if is_quiet() && Arc::strong_count(&last_period) == 1 {
                    return;
                }
                true
            }
            () = &mut tick => {
                if Arc::strong_count(&last_period) > 1 || !activity.has_begun.load(Relaxed) {
                    return;
                }
                idle = if !activity.is_used.swap(false, Relaxed) && is_quiet() { idle + 1 } else { 0 };
                last_period = std::mem::take(&mut *activity.period.lock());
                tick.set(sleep(server.client_timeout));
                idle >= IDLE_PERIODS
            }
        };
        if should_close {
            farewell.set(sleep(FAREWELL));
            if !std::mem::replace(&mut is_closing, true) {
                close(connection.as_mut());
            }
        }
    }
}
