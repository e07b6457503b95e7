//! `tenrec serve`, with the flags of `tensorflow_model_server` in their own spelling.

mod unused;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction};
use tenrec_core::{Result, bail, ensure, err};
use tenrec_serve::config::{self, Batching, SslConfig};
use tenrec_serve::{Loading, Options, Source};

use self::unused::{UnusedFlags, switch};
use crate::model::ContextArguments;
use crate::service::{limit_memory, size, start_log};

const REST_PORT: u16 = 8501;
const MAX_RUNNERS: usize = 1024;

#[derive(clap::Args)]
#[command(
    version,
    rename_all = "snake_case",
    args_override_self = true,
    allow_negative_numbers = true
)]
pub struct Arguments {
    /// A model of any format, or a folder of numbered versions
    #[arg(conflicts_with_all = ["model_base_path", "model_config_file"])]
    model: Option<PathBuf>,
    /// The model's name in requests [default: MODEL's own, or default]
    #[arg(long, value_name = "NAME")]
    model_name: Option<String>,
    /// A folder of numbered versions, of which the newest is served
    #[arg(long, value_name = "FOLDER", default_value = "", hide_default_value = true)]
    model_base_path: OptionalPath,
    /// Serve the models of this ModelServerConfig instead, with its version policies and labels
    #[arg(long, value_name = "FILE", default_value = "", hide_default_value = true)]
    model_config_file: OptionalPath,
    /// How often that file is read again; 0 is never
    #[arg(long, value_name = "SECONDS", default_value_t = 0.0)]
    model_config_file_poll_wait_seconds: f64,
    /// Let gRPC clients replace the configuration, and so load any folder
    #[arg(long, switch_with_default = false)]
    allow_config_reload: bool,
    /// How often to look for new versions; 0 is never
    #[arg(long, value_name = "SECONDS", default_value_t = 1.0)]
    file_system_poll_wait_seconds: f64,
    /// How often a version that failed is tried again while its files stay the same; -1 is for ever
    #[arg(long, value_name = "N", default_value_t = 5)]
    max_num_load_retries: i64,
    /// The time between those tries
    #[arg(long, value_name = "MICROSECONDS", default_value_t = 60_000_000)]
    load_retry_interval_micros: i64,
    /// The tags of the graph in a SavedModel that has several [default: serve]
    #[arg(long, value_name = "TAG,..", value_delimiter = ',')]
    saved_model_tags: Vec<String>,
    /// Run the requests in a version's assets.extra before serving it
    #[arg(long, switch_with_default = true)]
    enable_model_warmup: bool,
    /// How often each of those runs
    #[arg(long, value_name = "N", default_value_t = 1)]
    num_request_iterations_for_warmup: usize,

    /// The address to listen on, such as 0.0.0.0 in a container
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1")]
    host: String,
    /// The gRPC port; 0 is none, and auto any free one
    #[arg(long, value_name = "PORT", default_value = "8500", value_parser = port)]
    port: Port,
    /// The REST port; 0 is none, and auto any free one [default: 8501 with MODEL, or else none]
    #[arg(long, value_name = "PORT", value_parser = port)]
    rest_api_port: Option<Port>,
    /// Serve gRPC on this Unix socket too
    #[arg(long, value_name = "FILE", default_value = "", hide_default_value = true)]
    grpc_socket_path: OptionalPath,
    /// Use TLS for gRPC, with the keys in this SSLConfig
    #[arg(long, value_name = "FILE", default_value = "", hide_default_value = true)]
    ssl_config_file: OptionalPath,
    /// Use those keys for REST too
    #[arg(long, switch_with_default = false)]
    rest_api_enable_tls: bool,
    /// Let pages from any origin call the REST API
    #[arg(long, switch_with_default = false)]
    rest_api_enable_cors_support: bool,
    /// Put the numbers of gRPC replies in tensor_content
    #[arg(long, switch_with_default = false)]
    enable_serialization_as_tensor_content: bool,
    /// Offer Prometheus metrics as this MonitoringConfig says [default: with MODEL, they are on]
    #[arg(long, value_name = "FILE", default_value = "", hide_default_value = true)]
    monitoring_config_file: OptionalPath,
    #[arg(long, hide = true, switch_with_default = false)]
    use_alts_credentials: bool,

    /// Run requests together, joined along their first axis
    #[arg(long, switch_with_default = false)]
    enable_batching: bool,
    /// The BatchingParameters for that
    #[arg(long, value_name = "FILE", default_value = "", hide_default_value = true)]
    batching_parameters_file: OptionalPath,
    /// Prefer a version's own assets.extra/batching_params.pbtxt
    #[arg(long, switch_with_default = false)]
    enable_per_model_batching_parameters: bool,
    /// How many requests or batches run at once [default: one per core]
    #[arg(long, value_name = "N")]
    tensorflow_inter_op_parallelism: Option<isize>,
    /// The same as --threads
    #[arg(long, value_name = "N")]
    tensorflow_intra_op_parallelism: Option<isize>,

    /// How long a REST request may take
    #[arg(long, value_name = "MILLISECONDS", default_value_t = 30_000)]
    rest_api_timeout_in_ms: u32,
    /// How long a client may take to send its headers or its body, or to read a reply
    #[arg(long, value_name = "MILLISECONDS", default_value_t = 30_000)]
    client_timeout_in_ms: u32,
    /// How long open requests get after SIGTERM
    #[arg(long, value_name = "MILLISECONDS", default_value_t = 25_000)]
    drain_timeout_in_ms: u32,
    /// The most requests that wait for a signature that does not batch
    #[arg(long, value_name = "N", default_value_t = 1024)]
    max_queued_requests: usize,
    /// The largest request, and the largest tensor in one
    #[arg(long, value_name = "SIZE", default_value = "64M", value_parser = size)]
    max_request_bytes: usize,
    /// The most host memory for tensors, such as 16G [default: 3/4 of the machine's]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_memory: Option<usize>,
    #[command(flatten)]
    context: ContextArguments,
    #[command(flatten)]
    unused: UnusedFlags,
}

trait Switch {
    fn switch_with_default(self, default: bool) -> Arg;
}

impl Switch for Arg {
    fn switch_with_default(self, default: bool) -> Arg {
        let flag = switch(self).action(ArgAction::Set).value_parser(BoolishValueParser::new());
        flag.value_name("BOOL").hide_possible_values(true).default_value(if default {
            "true"
        } else {
            "false"
        })
    }
}

/// As the system takes it, if there is one.
#[derive(Clone, Copy)]
struct Port(Option<u16>);

/// Serving takes an empty path for none, and deployments that fill in a template rely on that.
#[derive(Clone)]
struct OptionalPath(Option<PathBuf>);

impl From<OsString> for OptionalPath {
    fn from(text: OsString) -> OptionalPath {
        OptionalPath((!text.is_empty()).then(|| text.into()))
    }
}

fn port(text: &str) -> Result<Port> {
    match text {
        "auto" => Ok(Port(Some(0))),
        "0" => Ok(Port(None)),
        _ => text.parse().map(|port| Port(Some(port))).map_err(|_| err!("that is no port number")),
    }
}

fn period(seconds: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(seconds).ok().filter(|period| !period.is_zero())
}

fn positive(number: Option<isize>) -> Option<usize> {
    number?.try_into().ok().filter(|&number| number > 0)
}

fn read<T>(path: &OptionalPath, parse: fn(&[u8]) -> Result<T>) -> Result<Option<T>> {
    path.0.as_deref().map(|path| config::read(path, parse)).transpose()
}

/// That of the file or folder, where it can stand in a URL as it is.
fn own_name(model: &Path) -> Option<String> {
    let name = if model.is_dir() { model.file_name() } else { model.file_stem() }?.to_str()?;
    name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)).then(|| name.into())
}

impl Arguments {
    fn source(&self) -> Result<Source> {
        let name = self.model_name.clone().or_else(|| own_name(self.model.as_ref()?));
        let name = name.unwrap_or_else(|| "default".into());
        let poll = period(self.model_config_file_poll_wait_seconds);
        // Serving's image passes a base path even with a configuration file, which wins.
        Ok(match (&self.model_config_file.0, &self.model_base_path.0, &self.model) {
            (Some(path), ..) => Source::ConfigFile { path: path.clone(), poll },
            (_, Some(path), _) => Source::Versions { name, path: path.clone() },
            (.., Some(path)) => Source::Model { name, path: path.clone() },
            _ => bail!("give a model, --model_base_path or --model_config_file"),
        })
    }

    fn loading(&self) -> Result<Loading> {
        let has_parameters = self.batching_parameters_file.0.is_some();
        ensure!(
            self.enable_batching || !has_parameters,
            "--batching_parameters_file needs --enable_batching"
        );
        let batching = read(&self.batching_parameters_file, Batching::parse)?
            .map_or(Batching::parse(b""), Ok)?;
        let threads = positive(self.tensorflow_intra_op_parallelism).into_iter();
        let warmups = self.num_request_iterations_for_warmup.max(1);
        Ok(Loading {
            context: threads.fold(self.context.settings(), |it, n| it.threads(n)).build()?,
            tags: Some(self.saved_model_tags.clone()).filter(|tags| !tags.is_empty()),
            poll: period(self.file_system_poll_wait_seconds),
            max_retries: self.max_num_load_retries.try_into().unwrap_or(u64::MAX),
            retry_interval: Duration::from_micros(
                self.load_retry_interval_micros.try_into().unwrap_or(0),
            ),
            warmups: if self.enable_model_warmup { warmups } else { 0 },
            batching: self.enable_batching.then_some(batching),
            batches_per_model: self.enable_batching && self.enable_per_model_batching_parameters,
            max_queued: self.max_queued_requests,
        })
    }

    fn options(&self) -> Result<Options> {
        // To pass over either would serve without the protection that was asked for.
        ensure!(!self.use_alts_credentials, "ALTS is not supported: use --ssl_config_file");
        let tls = read(&self.ssl_config_file, SslConfig::parse)?;
        ensure!(
            tls.is_some() || !self.rest_api_enable_tls,
            "--rest_api_enable_tls needs --ssl_config_file"
        );
        let is_simple = self.model.is_some();
        let rest_port = self.rest_api_port.map_or(is_simple.then_some(REST_PORT), |port| port.0);
        if tls.is_some() && rest_port.is_some() && !self.rest_api_enable_tls {
            tracing::warn!("the REST port is open without TLS: add --rest_api_enable_tls");
        }
        let metrics_path = read(&self.monitoring_config_file, config::metrics_path)?;
        let (source, loading) = (self.source()?, self.loading()?);
        let runners = loading.batching.as_ref().and_then(|batching| batching.threads);
        let runners = runners.or(positive(self.tensorflow_inter_op_parallelism));
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let milliseconds = |count: u32| Duration::from_millis(count.max(1).into());
        Ok(Options {
            source,
            loading,
            host: self.host.clone(),
            grpc_port: self.port.0,
            rest_port,
            grpc_socket: self.grpc_socket_path.0.clone(),
            tls,
            rest_has_tls: self.rest_api_enable_tls,
            allows_cors: self.rest_api_enable_cors_support,
            allows_reload: self.allow_config_reload,
            metrics_path: metrics_path.unwrap_or(is_simple.then(|| config::METRICS_PATH.into())),
            replies_as_content: self.enable_serialization_as_tensor_content,
            runners: runners.unwrap_or(cores.max(2)).min(MAX_RUNNERS),
            max_request_bytes: self.max_request_bytes.min(i32::MAX as usize),
            rest_timeout: milliseconds(self.rest_api_timeout_in_ms),
            client_timeout: milliseconds(self.client_timeout_in_ms),
            drain_timeout: milliseconds(self.drain_timeout_in_ms),
        })
    }
}

/// Serves until a signal says to stop.
pub fn serve(arguments: &Arguments, json: bool) -> Result<()> {
    start_log(json);
    for flag in &arguments.unused.0 {
        tracing::info!(flag, "this flag has no effect in Tenrec");
    }
    limit_memory(arguments.max_memory);
    tenrec_serve::run(arguments.options()?)
}
