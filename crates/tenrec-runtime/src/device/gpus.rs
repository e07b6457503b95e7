//! How every door gets its GPUs and its default device.

use std::fmt;
use std::sync::{Arc, LazyLock};

use tenrec_core::{Device, Result};
use tenrec_cpu::Cpu;
use tenrec_gpu::{
    Adapter, Counters, Driver, Environment, Gpu, Info, OnCompile, Reference, Settings,
};

use super::list::Discovery;
use super::recovery::{self, RecoveryOptions};
use super::{Accelerators, DeviceSpec};

/// What a program asks for. Where it is silent, the user's settings decide.
#[derive(Clone, Default)]
pub struct GpuOptions {
    /// Where ops run unless they are placed. See [`Environment::find`].
    pub device: Option<String>,
    /// The most GPUs to list.
    pub most: Option<usize>,
    pub memory_cap: Option<u64>,
    /// Whether a loss is an error, instead of being repaired.
    pub fail_fast: Option<bool>,
    /// The application's own context, in place of the machine's GPUs.
    pub host: Option<Arc<dyn Driver>>,
    pub prints_warnings: bool,
    pub on_compile: Option<OnCompile>,
    /// The work of all the GPUs together.
    pub counters: Arc<Counters>,
}

impl fmt::Debug for GpuOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GpuOptions").field("memory_cap", &self.memory_cap).finish_non_exhaustive()
    }
}

impl GpuOptions {
    /// The machine's GPUs, and the default device. No driver is loaded unless that is one of them:
    /// until a program names a GPU or lists its devices, it pays nothing.
    pub(crate) fn open(&self, threads: Option<usize>) -> Result<(Accelerators, DeviceSpec)> {
        let (environment, most) = (Environment::read()?, self.most.unwrap_or(usize::MAX));
        let recovery = RecoveryOptions::read(self.fail_fast, threads)?;
        let mut gpus = Accelerators { losses: recovery.losses(), ..Accelerators::default() };
        let chosen = match self.choose(&environment, most > 0)? {
            Choice::Gpu(adapter) => adapter,
            Choice::Other(default) => {
                gpus.discovery =
                    (most > 0).then(|| self.clone().later(environment, recovery, most));
                return Ok((gpus, default));
            }
        };
        let is_chosen = |adapter: &Adapter| std::ptr::eq(adapter, chosen);
        let (mut listed, mut default) = (environment.listed(), DeviceSpec::default());
        listed.truncate(most);
        if !listed.iter().any(|adapter| is_chosen(adapter)) {
            listed.truncate(most - 1);
            listed.push(chosen);
        }
        for (index, adapter) in listed.into_iter().enumerate() {
            let settings = self.settings(&adapter.info, &environment);
            let gpu = if is_chosen(adapter) {
                default = DeviceSpec::parse(&format!("GPU:{index}"))?;
                adapter.open(&settings)?
            } else {
                adapter.open_later(&settings)
            };
            gpus.devices.push(accelerator(&recovery, index, gpu, adapter, settings));
        }
        Ok((gpus, default))
    }

    fn later(self, environment: Environment, recovery: RecoveryOptions, most: usize) -> Discovery {
        Arc::new(LazyLock::new(Box::new(move || {
            let unopened = |(index, adapter): (usize, &Adapter)| {
                let settings = self.settings(&adapter.info, &environment);
                accelerator(&recovery, index, adapter.open_later(&settings), adapter, settings)
            };
            environment.listed().into_iter().take(most).enumerate().map(unopened).collect()
        })))
    }

    fn choose(&self, environment: &Environment, allows_gpus: bool) -> Result<Choice> {
        let cpu = Choice::Other(DeviceSpec::default());
        if let Some(name) = &self.device {
            return Choice::of(name, environment, allows_gpus);
        }
        match (&environment.device, environment.saved.device()) {
            _ if !allows_gpus => Ok(cpu),
            (Some(name), _) => {
                Choice::of(name, environment, true).map_err(|error| error.within("TENREC_DEVICE"))
            }
            // It was saved on another day, and a GPU that has been unplugged should stop nothing.
            (None, Some(name)) => Ok(Choice::of(name, environment, true).unwrap_or_else(|error| {
                let prints_warnings = self.prints_warnings || environment.prints_warnings;
                let warning = format_args!("the CPU stands in for the saved default: {error}");
                Settings { prints_warnings, ..Settings::default() }.warn(warning);
                cpu
            })),
            (None, None) => Ok(cpu),
        }
    }

    pub(super) fn settings(&self, info: &Info, environment: &Environment) -> Settings {
        let mut users = environment.settings(info);
        users.prints_warnings |= self.prints_warnings;
        let (on_compile, counters) = (self.on_compile.clone(), self.counters.clone());
        users.reference = Some(Arc::new(Reference::new(Arc::new(Cpu::new(Some(1))))));
        Settings { memory_cap: self.memory_cap.or(users.memory_cap), on_compile, counters, ..users }
    }
}

/// What a user's name for a device means.
pub enum Choice {
    Gpu(&'static Adapter),
    /// A name in TensorFlow's form that is not for discovery to judge, such as `CPU:0`.
    Other(DeviceSpec),
}

impl Choice {
    pub fn of(name: &str, environment: &Environment, allows_gpus: bool) -> Result<Choice> {
        let name = name.trim();
        let spec = DeviceSpec::parse(if name.eq_ignore_ascii_case("cpu") { "CPU:0" } else { name });
        match spec {
            Ok(spec) if spec.may_be_local_gpu() && allows_gpus => {
                let name = spec.index.map_or("gpu".into(), |index| format!("GPU:{index}"));
                environment.find(&name).map(Choice::Gpu)
            }
            Err(_) if allows_gpus => environment.find(name).map(Choice::Gpu),
            spec => spec.map(Choice::Other),
        }
    }
}

/// The engine's `GPU:index` for `gpu`, which `adapter` and `settings` can open again.
fn accelerator(
    recovery: &RecoveryOptions,
    index: usize,
    gpu: Gpu,
    adapter: &Adapter,
    settings: Settings,
) -> Arc<dyn Device> {
    Arc::new(recovery.wrap(index, Arc::new(gpu), recovery::reopen(adapter.clone(), settings)))
}
