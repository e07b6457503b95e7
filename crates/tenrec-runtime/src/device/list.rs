//! An engine's devices: those that it starts with, and those that are found when one is asked for.

use std::sync::{Arc, LazyLock, OnceLock};

use tenrec_core::Device;
use tenrec_graph::Node;

use super::{DeviceSpec, Losses, Target};

/// The position of a device in an engine's list. The default is `CPU:0`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct DeviceId(pub usize);

impl DeviceId {
    pub const CPU: DeviceId = DeviceId(0);
}

type Search = Box<dyn FnOnce() -> Vec<Arc<dyn Device>> + Send>;

/// Devices that are costly to look for. Engines that share it share them.
pub type Discovery = Arc<LazyLock<Vec<Arc<dyn Device>>, Search>>;

/// The devices beside the CPUs. Engines that share these share their losses too.
#[derive(Clone, Default)]
pub struct Accelerators {
    pub devices: Vec<Arc<dyn Device>>,
    /// Yet more, which are looked for when a program first lists its devices or names a GPU.
    pub discovery: Option<Discovery>,
    /// Where they report.
    pub losses: Losses,
}

impl FromIterator<Arc<dyn Device>> for Accelerators {
    fn from_iter<I: IntoIterator<Item = Arc<dyn Device>>>(devices: I) -> Accelerators {
        Accelerators { devices: Vec::from_iter(devices), ..Accelerators::default() }
    }
}

pub(crate) struct Devices {
    first: Vec<Arc<Target>>,
    discovery: Option<Discovery>,
    /// `first`, and then what was discovered.
    all: OnceLock<Vec<Arc<Target>>>,
}

fn extended<'a>(
    mut targets: Vec<Arc<Target>>,
    devices: impl Iterator<Item = &'a Arc<dyn Device>>,
) -> Vec<Arc<Target>> {
    for device in devices {
        let index = targets.iter().filter(|other| other.device.kind() == device.kind()).count();
        targets.push(Target::new(device.clone(), index));
    }
    targets
}

impl Devices {
    pub fn new(cpu: Arc<dyn Device>, cpus: usize, others: &Accelerators) -> Devices {
        let first = extended(Vec::new(), std::iter::repeat_n(&cpu, cpus).chain(&others.devices));
        Devices { first, discovery: others.discovery.clone(), all: OnceLock::new() }
    }

    /// Those that may be in use. Nothing is searched for.
    #[inline]
    pub fn known(&self) -> &[Arc<Target>] {
        self.all.get().unwrap_or(&self.first)
    }

    pub fn all(&self) -> &[Arc<Target>] {
        let Some(discovery) = &self.discovery else { return &self.first };
        self.all.get_or_init(|| extended(self.first.clone(), discovery.iter()))
    }

    #[inline]
    pub fn get(&self, device: DeviceId) -> Option<&Arc<Target>> {
        self.first.get(device.0).or_else(|| self.all().get(device.0))
    }

    /// The first GPU of this process that one of `nodes` is placed on.
    pub fn gpu_for<'a>(&self, nodes: impl IntoIterator<Item = &'a Node>) -> Option<DeviceId> {
        let placed = nodes.into_iter().filter(|node| !node.device.is_empty());
        let on_gpus =
            placed.filter(|node| node.device.contains("GPU") || node.device.contains("gpu"));
        let requests = on_gpus.filter_map(|node| DeviceSpec::parse(&node.device).ok());
        requests.filter(DeviceSpec::may_be_local_gpu).find_map(|it| it.find(self.all()))
    }
}

impl DeviceSpec {
    pub(crate) fn is_met_by(&self, target: &Target) -> bool {
        DeviceSpec::parse(&target.name).is_ok_and(|name| self.matches(&name))
    }

    /// The first of `targets` that matches.
    pub(crate) fn find(&self, targets: &[Arc<Target>]) -> Option<DeviceId> {
        targets.iter().position(|target| self.is_met_by(target)).map(DeviceId)
    }
}
