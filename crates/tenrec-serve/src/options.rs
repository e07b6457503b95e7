//! What to serve, where, and within which limits.

use std::path::PathBuf;
use std::time::Duration;

use tenrec::Context;

use crate::config::{Batching, SslConfig};

pub struct Options {
    pub source: Source,
    pub loading: Loading,
    pub host: String,
    /// For this and the next, 0 is any free port.
    pub grpc_port: Option<u16>,
    pub rest_port: Option<u16>,
    pub grpc_socket: Option<PathBuf>,
    pub tls: Option<SslConfig>,
    pub rest_has_tls: bool,
    pub allows_cors: bool,
    pub allows_reload: bool,
    pub metrics_path: Option<String>,
    /// Whether gRPC's numbers go in `tensor_content`, and not in the list for their type.
    pub replies_as_content: bool,
    /// How many requests or batches run at once.
    pub runners: usize,
    pub max_request_bytes: usize,
    pub rest_timeout: Duration,
    /// How long a client may take over a handshake, its headers, a body or a reply.
    pub client_timeout: Duration,
    pub drain_timeout: Duration,
}

pub enum Source {
    /// A folder of numbered versions.
    Versions { name: String, path: PathBuf },
    /// Such a folder, or else a model of any format, which is version 1.
    Model { name: String, path: PathBuf },
    /// A `ModelServerConfig`, and how often it is read again.
    ConfigFile { path: PathBuf, poll: Option<Duration> },
}

/// How versions are found and made ready.
pub struct Loading {
    pub context: Context,
    pub tags: Option<Vec<String>>,
    pub poll: Option<Duration>,
    /// For a version that failed, and whose files stay as they are.
    pub max_retries: u64,
    pub retry_interval: Duration,
    /// How often each warm-up request runs.
    pub warmups: usize,
    pub batching: Option<Batching>,
    /// Whether a version's `assets.extra` can have other batching parameters.
    pub batches_per_model: bool,
    /// The most requests that wait for a version that does not batch.
    pub max_queued: usize,
}

impl Loading {
    pub fn new(context: Context) -> Loading {
        Loading {
            context,
            tags: None,
            poll: None,
            max_retries: 0,
            retry_interval: Duration::ZERO,
            warmups: 1,
            batching: None,
            batches_per_model: false,
            max_queued: 1,
        }
    }
}
