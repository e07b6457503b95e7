//! `tenrec worker`.

use std::path::PathBuf;

use serde_json::Value;
use tenrec::{Context, Result};
use tenrec_cluster::{Admission, Hosts, Limits, Settings, Tls, Worker, WorkerOptions};
use tenrec_core::err;
use tenrec_runtime::{FileAccess, Options};

use crate::service::{limit_memory, size, start_log};

#[derive(clap::Args)]
pub struct Arguments {
    /// The one address to listen on [default: this task's in TF_CONFIG]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// This task's job [default: from TF_CONFIG, or worker]
    #[arg(long, value_name = "NAME")]
    job: Option<String>,
    /// This task's index in its job [default: from TF_CONFIG, or 0]
    #[arg(long, value_name = "INDEX")]
    task: Option<u16>,
    /// Require mutual TLS, with ca.crt, tls.crt and tls.key from this folder
    /// [default: TENREC_CLUSTER_TLS]
    #[arg(long, value_name = "FOLDER")]
    tls: Option<PathBuf>,
    /// Serve these networks, addresses or hosts too, such as 10.0.0.0/24
    /// [default: only loopback and the hosts in TF_CONFIG, or with TLS any]
    #[arg(long, value_name = "NETWORK", value_delimiter = ',')]
    allow_from: Vec<Hosts>,
    /// Let ops read and write files below this folder. Without it they can use none
    #[arg(long, value_name = "FOLDER")]
    allow_files: Option<PathBuf>,
    /// The most host memory for tensors, such as 512M or 16G [default: 3/4 of the machine's]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_memory: Option<usize>,
    /// The largest request, which must hold a whole tensor [default: 2G, or --max-memory]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_message: Option<usize>,
    /// The most clients at once
    #[arg(long, value_name = "N", default_value_t = Limits::default().contexts)]
    max_contexts: usize,
    /// The most threads that one op uses
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
}

/// The content of `TF_CONFIG`.
fn parse_config(text: &str) -> Result<Value> {
    let text = Some(text.trim_start_matches('\u{feff}').trim()).filter(|text| !text.is_empty());
    serde_json::from_str(text.unwrap_or("{}"))
        .map_err(|error| err!("TF_CONFIG is not JSON: {error}"))
}

/// The hosts of all tasks. A job is a list of addresses, or a map from indices to them.
fn hosts(cluster: &Value) -> Vec<Hosts> {
    match cluster {
        Value::String(address) => vec![Hosts::of_task(address)],
        Value::Array(tasks) => tasks.iter().flat_map(hosts).collect(),
        Value::Object(parts) => parts.values().flat_map(hosts).collect(),
        _ => Vec::new(),
    }
}

impl Arguments {
    /// The job, the index and the address. Flags go before `config`.
    fn task(&self, config: &Value) -> Result<(String, i32, String)> {
        let job = self.job.as_deref().or(config["task"]["type"].as_str()).unwrap_or("worker");
        let index = match (self.task, &config["task"]["index"]) {
            (Some(index), _) => Some(index),
            (None, Value::Null) => Some(0),
            (None, Value::String(index)) => index.parse().ok(),
            (None, index) => index.as_u64().and_then(|index| index.try_into().ok()),
        };
        let index =
            index.ok_or_else(|| err!("the task's index in TF_CONFIG is not a small number"))?;
        let tasks = &config["cluster"][job];
        let listed = tasks.get(usize::from(index)).or(tasks.get(index.to_string()));
        let unknown = || err!("give --listen, or a TF_CONFIG with the address of {job} {index}");
        let address =
            self.listen.as_deref().or(listed.and_then(Value::as_str)).ok_or_else(unknown)?;
        Ok((job.into(), index.into(), address.into()))
    }

    fn engine(&self) -> Result<Options> {
        let builder =
            self.threads.into_iter().fold(Context::builder(), |builder, n| builder.threads(n));
        let files =
            self.allow_files.as_deref().map_or(Ok(FileAccess::NOTHING), FileAccess::below)?;
        Ok(Options { files, ..tenrec::internal::engine(&builder.build()?).options().clone() })
    }
}

/// Serves until a signal says to stop.
pub fn serve(arguments: &Arguments, json: bool) -> Result<()> {
    let config = parse_config(&std::env::var("TF_CONFIG").unwrap_or_default())?;
    let (job, index, address) = arguments.task(&config)?;
    let mut settings = Settings::from_environment()?;
    if let Some(folder) = &arguments.tls {
        settings.tls = Some(Tls::from_folder(folder)?);
    }
    let admission = match settings.tls.is_some() && arguments.allow_from.is_empty() {
        true => Admission::everyone(),
        false => {
            Admission::default().with(hosts(&config["cluster"])).with(arguments.allow_from.clone())
        }
    };
    let memory = limit_memory(arguments.max_memory);
    let message_bytes =
        arguments.max_message.unwrap_or(Limits::default().message_bytes.min(memory));
    let limits = Limits { message_bytes, contexts: arguments.max_contexts };
    start_log(json);
    Worker::run(WorkerOptions {
        job,
        index,
        address,
        admission,
        engine: arguments.engine()?,
        settings,
        limits,
    })
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        arguments: Arguments,
    }

    fn task(flags: &[&str], config: &str) -> Result<(String, i32, String)> {
        Line::parse_from([&["worker"], flags].concat()).arguments.task(&parse_config(config)?)
    }

    #[test]
    fn flags_go_before_the_config() {
        let config = r#"{"cluster": {"ps": ["a:1", "b:2"], "worker": {"7": "c:3"}},
                         "task": {"type": "ps", "index": 1}}"#;
        assert_eq!(task(&[], config).unwrap(), ("ps".into(), 1, "b:2".into()));
        assert_eq!(task(&["--job=worker", "--task=7"], config).unwrap().2, "c:3");
        assert_eq!(task(&["--listen=d:4"], "").unwrap(), ("worker".into(), 0, "d:4".into()));
        assert!(task(&["--task=2"], config).unwrap_err().message().contains("ps 2"));
        for config in ["", "{", "[]", r#"{"task": {"index": -1}}"#] {
            assert!(task(&[], config).is_err(), "{config}");
        }
    }

    #[test]
    fn the_hosts_of_every_job_are_in_the_cluster() {
        let cluster = serde_json::json!({"ps": ["a:1", "192.0.2.4:2"], "worker": {"7": "[::1]:3"}});
        assert_eq!(hosts(&cluster), ["a", "192.0.2.4", "::1"].map(|host| host.parse().unwrap()));
    }
}
