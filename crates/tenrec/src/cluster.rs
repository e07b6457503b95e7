//! Devices in other processes.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tenrec_cluster::messages::{
    ClusterDef, ClusterDeviceFilters, JobDef, JobDeviceFilters, ServerDef, TaskDeviceFilters,
};
use tenrec_cluster::{Client, JoinRequest, Settings, Tls};
use tenrec_core::{Bytes, Result, err};

use crate::Context;

/// The workers for a [`Context`] to [join](Context::join), which may be Tenrec's or TensorFlow's.
///
/// ```no_run
/// use tenrec::{Cluster, Context, Tensor};
///
/// let context = Context::builder().build()?;
/// context.join(&Cluster::new().job("worker", ["127.0.0.1:2222", "127.0.0.1:2223"]))?;
/// let x = Tensor::scalar(3f32)?.in_context(&context).to_device("/job:worker/task:1/device:CPU:0")?;
/// assert_eq!((&x * &x)?.to_scalar::<f32>()?, 9.0);
/// # Ok::<(), tenrec::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Cluster {
    addresses: BTreeMap<(String, u32), String>,
    filters: BTreeMap<(String, u32), Vec<String>>,
    time_limit: Option<Duration>,
    recovery: Option<Duration>,
    tls: Option<PathBuf>,
}

impl Cluster {
    /// A cluster with no tasks yet.
    pub fn new() -> Cluster {
        Cluster::default()
    }

    /// Adds tasks 0, 1 and so on of a job, each at a `host:port`.
    pub fn job(self, job: &str, addresses: impl IntoIterator<Item = impl AsRef<str>>) -> Cluster {
        let tasks = (0..).zip(addresses);
        tasks.fold(self, |cluster, (index, address)| cluster.task(job, index, address.as_ref()))
    }

    /// Adds one task, or gives it another address.
    pub fn task(mut self, job: &str, index: u32, address: &str) -> Cluster {
        self.addresses.insert((job.into(), index), address.into());
        self
    }

    /// Lets functions that are called on a task use the devices that match `filter`, such as
    /// `/job:ps`, besides its own. Without any filter they may use all.
    pub fn device_filter(mut self, job: &str, index: u32, filter: &str) -> Cluster {
        self.filters.entry((job.into(), index)).or_default().push(filter.into());
        self
    }

    /// How long a worker may stay silent before waiting for it is an error. It is no limit on an
    /// op. The default is `TENREC_CLUSTER_TIMEOUT`, or else 30 seconds.
    pub fn time_limit(self, limit: Duration) -> Cluster {
        Cluster { time_limit: Some(limit), ..self }
    }

    /// Keeps a journal, from which a lost worker's variables and tensors are restored if another
    /// appears within `patience`. The default is `TENREC_CLUSTER_RECOVERY`, or else no journal.
    pub fn recover(self, patience: Duration) -> Cluster {
        Cluster { recovery: Some(patience), ..self }
    }

    /// Uses mutual TLS, with `ca.crt`, `tls.crt` and `tls.key` from `folder`. The default is
    /// `TENREC_CLUSTER_TLS`, or else no TLS.
    pub fn tls(self, folder: impl Into<PathBuf>) -> Cluster {
        Cluster { tls: Some(folder.into()), ..self }
    }

    fn settings(&self) -> Result<Settings> {
        let defaults = Settings::from_environment()?;
        Ok(Settings {
            time_limit: self.time_limit.unwrap_or(defaults.time_limit),
            recovery: self.recovery.or(defaults.recovery),
            tls: self.tls.as_deref().map(Tls::from_folder).transpose()?.or(defaults.tls),
        })
    }

    fn joining(&self) -> Result<JoinRequest> {
        let number =
            |index: u32| i32::try_from(index).map_err(|_| err!("there is no task {index}"));
        let (mut job, mut jobs) = (Vec::new(), Vec::new());
        for ((name, index), address) in &self.addresses {
            job.push(JobDef {
                name: name.clone(),
                tasks: [(number(*index)?, address.clone())].into(),
            });
        }
        // TensorFlow wants each job once.
        job.dedup_by(|next, first| {
            (next.name == first.name).then(|| first.tasks.append(&mut next.tasks)).is_some()
        });
        for ((name, index), filters) in &self.filters {
            let filters = TaskDeviceFilters { device_filters: filters.clone() };
            jobs.push(JobDeviceFilters {
                name: name.clone(),
                tasks: [(number(*index)?, filters)].into(),
            });
        }
        let server = ServerDef {
            cluster: Some(ClusterDef { job }),
            job_name: "localhost".into(),
            cluster_device_filters: Some(ClusterDeviceFilters { jobs }),
            ..ServerDef::default()
        };
        Ok(JoinRequest { server, lease: 0, patience: None, evicts_others: false })
    }
}

impl Context {
    /// Adds the devices of `cluster`, with names such as `/job:worker/task:1/device:GPU:0`. It
    /// waits for the workers up to the time limit. Tensors in an earlier cluster become stale.
    pub fn join(&self, cluster: &Cluster) -> Result<()> {
        Client::join(&self.0, &cluster.joining()?, cluster.settings()?)
    }

    /// Follows workers that were added, removed, moved or restarted. Tensors on the others stay,
    /// and so do the time limit, the recovery and the TLS that the context joined with.
    pub fn update_cluster(&self, cluster: &Cluster) -> Result<()> {
        Client::update(&self.0, &cluster.joining()?)
    }

    /// Whether a worker answers for a task such as `/job:worker/task:1`.
    pub fn is_alive(&self, task: &str) -> Result<bool> {
        Client::is_alive(&self.0, task)
    }

    /// Adds a serialized `FunctionDef`, for [`Op`](crate::Op) to call by its name. In a cluster its
    /// nodes run on the tasks that they ask for.
    pub fn add_function(&self, function_def: &[u8]) -> Result<()> {
        let def = tenrec_proto::decode(Bytes::copy_from_slice(function_def))?;
        let function = tenrec_formats::function_from_def(def, &self.0.engine().library())?;
        self.0.add_function(Arc::new(function))
    }
}
