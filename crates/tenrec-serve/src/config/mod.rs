//! TensorFlow Serving's configuration files, which are protocol buffers in text format.

mod batching;
mod models;
mod schema;

use std::path::Path;

use prost::Message;
use tenrec_cluster::net::Acceptor;
use tenrec_core::{Bytes, Result, ensure};
use tenrec_formats::decode_text;
use tenrec_proto::decode;
use tenrec_proto::schema::Schema;

pub use self::batching::Batching;
pub(crate) use self::models::{ModelConfig, Policy, decode_models, parse_models};

/// What `parse` makes of the file. An error names it.
pub fn read<T>(path: &Path, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    let content = std::fs::read(path).map_err(Into::into);
    content.and_then(|content| parse(&content)).map_err(|error| error.within(path.display()))
}

fn binary(schema: &Schema, file: &[u8]) -> Result<Bytes> {
    schema.to_binary(decode_text(file)?.as_bytes())
}

#[derive(Message)]
struct MonitoringConfig {
    #[prost(message, optional, tag = "1")]
    prometheus: Option<PrometheusConfig>,
}

#[derive(Message)]
struct PrometheusConfig {
    #[prost(bool, tag = "1")]
    enable: bool,
    #[prost(string, tag = "2")]
    path: String,
}

pub const METRICS_PATH: &str = "/monitoring/prometheus/metrics";

/// Where a `MonitoringConfig` wants the metrics, if it does.
pub fn metrics_path(file: &[u8]) -> Result<Option<String>> {
    let config: MonitoringConfig = decode(binary(&schema::MONITORING, file)?)?;
    let PrometheusConfig { enable, path } = config.prometheus.unwrap_or_default();
    let path = if path.is_empty() { METRICS_PATH.into() } else { path };
    let is_plain = path.chars().all(|c| c.is_ascii_alphanumeric() || "/-_.~".contains(c));
    let is_usable = is_plain && path.starts_with('/') && !path.starts_with("/v1/models");
    ensure!(is_usable, "the metrics need a plain path such as /metrics, outside /v1/models");
    Ok(enable.then_some(path))
}

/// The keys and certificates are PEM texts.
#[derive(Message)]
#[prost(skip_debug)]
pub struct SslConfig {
    #[prost(bytes = "vec", tag = "1")]
    server_key: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    server_cert: Vec<u8>,
    #[prost(bytes = "vec", tag = "3")]
    custom_ca: Vec<u8>,
    #[prost(bool, tag = "4")]
    client_verify: bool,
}

impl SslConfig {
    pub fn parse(file: &[u8]) -> Result<SslConfig> {
        let config: SslConfig = decode(binary(&schema::SSL, file)?)?;
        config.acceptor("h2").map(|_| config)
    }

    pub(crate) fn acceptor(&self, protocol: &str) -> Result<Acceptor> {
        let authority = self.client_verify.then_some(&*self.custom_ca);
        Acceptor::from_pem(&self.server_cert, &self.server_key, authority, protocol)
    }
}
