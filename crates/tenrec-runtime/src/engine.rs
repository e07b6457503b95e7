//! The devices, the caches, and the running of single ops and functions.

use std::sync::{Arc, Once};

use parking_lot::Mutex;
use smallvec::{SmallVec, smallvec};
use tenrec_core::{DType, Device, Result, Value, Values, err};
use tenrec_cpu::Cpu;
use tenrec_graph::Function;
use tenrec_graph::compile::Label;
use tenrec_ops::{Attrs, Flow, FunctionRef, OpDef, Run};

use crate::cache::{Cache, Hit};
use crate::devices::{Devices, Discovery};
use crate::eager::DeviceSpec;
use crate::execute::{Callee, OpPlan, Shortcut, Site};
use crate::key::Key;
use crate::losses::Losses;
use crate::observe::{self, Attachment, Observer, Roster};
use crate::outcome::attempt;
use crate::scope::{Scope, Space};
use crate::target::to_host;
use crate::{FileAccess, Outcome, Profile, Rendezvous, Target};

/// Keys and plans above this size are not cached: the work that they stand for dwarfs planning.
pub(crate) const MAX_CACHED_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct Options {
    /// The most threads that one kernel uses. `None` leaves it to `TENREC_THREADS` or the machine.
    pub threads: Option<usize>,
    /// How many `CPU:n` devices to list. They share the processors and the memory.
    pub cpus: usize,
    /// The other devices, which are listed after the CPUs.
    pub accelerators: Vec<Arc<dyn Device>>,
    /// Yet more, which are looked for when a program first lists its devices or names a GPU.
    pub discovery: Option<Discovery>,
    /// Where work runs unless it is placed. Empty is the first CPU.
    pub default_device: DeviceSpec,
    /// Whether the one GPU is the host application's own context.
    pub is_hosted: bool,
    /// What the GPUs were asked to be like.
    #[cfg(feature = "gpu")]
    pub gpus: crate::gpus::Wishes,
    /// Whether a primitive that its device does not support is an error, instead of running on
    /// the CPU.
    pub strict_device: bool,
    /// Whether programs are folded and fused. Turning it off is for testing those passes.
    pub optimize: bool,
    /// What the program's own ops and graphs may read and write.
    pub files: FileAccess,
    /// The same for the ops of a loaded model, which may also read the model's own folder.
    pub model_files: FileAccess,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            threads: None,
            cpus: 1,
            accelerators: vec![],
            discovery: None,
            default_device: DeviceSpec::default(),
            is_hosted: false,
            #[cfg(feature = "gpu")]
            gpus: Default::default(),
            strict_device: false,
            optimize: true,
            files: FileAccess::All,
            model_files: FileAccess::Nothing,
        }
    }
}

/// The position of a device in [`Engine::devices`]. The default is `CPU:0`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct DeviceId(pub usize);

impl DeviceId {
    pub const CPU: DeviceId = DeviceId(0);
}

pub struct Engine {
    pub(crate) options: Options,
    pub(crate) devices: Arc<Devices>,
    losses: Losses,
    /// The resources and functions of eager calls. Each session has its own.
    space: Space,
    sites: Cache<Arc<Site>>,
    callees: Cache<Callee>,
    pub(crate) plans: Cache<Arc<OpPlan>>,
    pub(crate) shortcuts: Cache<Shortcut>,
    /// Held from an op's reading of its variables to its storing them.
    pub(crate) updating: Mutex<()>,
    pub(crate) profile: Profile,
    pub(crate) observers: Arc<Roster<dyn Observer>>,
}

impl Engine {
    pub fn new(options: Options) -> Arc<Engine> {
        static FIRST: Once = Once::new();
        FIRST.call_once(expect_large_temporaries);
        Engine::in_space(options, Space::default())
    }

    pub(crate) fn in_space(options: Options, space: Space) -> Arc<Engine> {
        let cpu: Arc<dyn Device> = Arc::new(Cpu::new(options.threads));
        let cpus = std::iter::repeat_n(&cpu, options.cpus.max(1));
        let devices =
            Arc::new(Devices::new(cpus.chain(&options.accelerators), options.discovery.clone()));
        Arc::new(Engine {
            options,
            losses: Losses::of(devices.clone()),
            devices,
            space,
            sites: Cache::new(1024),
            callees: Cache::new(256),
            plans: Cache::new(2048),
            shortcuts: Cache::new(2048),
            updating: Mutex::default(),
            profile: Profile::default(),
            observers: Arc::default(),
        })
    }

    /// A new engine on the same devices, which neither folds nor fuses.
    pub fn unoptimized(&self) -> Arc<Engine> {
        Engine::new(Options { optimize: false, ..self.options.clone() })
    }

    /// Every device. The first call may have to load GPU drivers.
    pub fn devices(&self) -> &[Arc<Target>] {
        self.devices.all()
    }

    /// Where work runs unless it is placed.
    pub fn default_device(&self) -> Result<DeviceId> {
        let wanted = &self.options.default_device;
        let is_it =
            |it: &Arc<Target>| DeviceSpec::parse(&it.name).is_ok_and(|it| wanted.matches(&it));
        let found = self.devices.known().iter().position(is_it).map(DeviceId);
        found.ok_or_else(|| err!("no device matches '{wanted}'"))
    }

    /// Such as `CPU:0`, for the default device. No other's driver is loaded.
    pub fn default_device_name(&self) -> Result<&str> {
        Ok(self.devices.known()[self.default_device()?.0].short_name())
    }

    pub fn is_hosted(&self) -> bool {
        self.options.is_hosted
    }

    /// Hands the work that was launched so far to the devices.
    pub fn flush(&self) -> Result<()> {
        self.devices.known().iter().try_for_each(|target| target.device.flush())
    }

    #[inline]
    pub fn losses(&self) -> &Losses {
        &self.losses
    }

    /// Where work for `device` runs: there, unless it was lost and the CPU has taken over.
    #[inline]
    pub(crate) fn serving(&self, device: DeviceId) -> DeviceId {
        let has_moved = || self.devices.get(device).is_some_and(|target| target.has_moved());
        if device != DeviceId::CPU && has_moved() { DeviceId::CPU } else { device }
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    pub(crate) fn cpu(&self) -> &Arc<Target> {
        &self.devices.known()[DeviceId::CPU.0]
    }

    /// Step timings, and the steps that fell back to the CPU.
    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    /// Has `observer` hear of eager calls, and of the graphs of all sessions on this engine.
    pub fn observe(&self, observer: Arc<dyn Observer>) -> Attachment {
        self.observers.attach(observer)
    }

    #[inline]
    pub(crate) fn is_observed(&self) -> bool {
        self.observers.version() != 0
    }

    #[inline]
    pub(crate) fn scope<'a>(&'a self, space: &'a Space, device: DeviceId) -> Result<Scope<'a>> {
        let target = self.devices.get(self.serving(device));
        let target =
            target.ok_or_else(|| err!(NotFound, "there is no device number {}", device.0))?;
        Ok(Scope { engine: self, space, target, depth: 0 })
    }

    #[inline]
    pub(crate) fn eager_scope(&self, device: DeviceId) -> Result<Scope<'_>> {
        self.scope(&self.space, device)
    }

    /// Runs one op. Attrs that follow from the inputs, or have defaults, may be left out. An input
    /// that nobody else holds may become an output's memory.
    #[inline]
    pub fn run_op(
        &self,
        op: &'static OpDef,
        attrs: &Attrs,
        inputs: Values,
        device: DeviceId,
    ) -> Outcome<'_, Values> {
        let scope = attempt!(self.eager_scope(device));
        if self.is_observed() {
            return observe::run_op(scope, op, attrs, inputs);
        }
        self.dispatch(scope, op, attrs, inputs)
    }

    pub(crate) fn dispatch<'a>(
        &'a self,
        scope: Scope<'a>,
        op: &'static OpDef,
        attrs: &Attrs,
        inputs: Values,
    ) -> Outcome<'a, Values> {
        let site = attempt!(self.site(scope, op, attrs, &inputs));
        Site::run(&site, scope, inputs)
    }

    #[inline]
    pub(crate) fn site(
        &self,
        scope: Scope<'_>,
        op: &'static OpDef,
        attrs: &Attrs,
        inputs: &[Value],
    ) -> Result<Hit<Arc<Site>>> {
        let mut key = Key::default();
        key.word(std::ptr::from_ref(op).addr() as u64);
        key.attrs(attrs);
        inputs.iter().for_each(|input| key.word(input.dtype() as u64));
        Ok(match self.sites.get(&key) {
            Some(site) => site,
            None => {
                let site = eager_site(op, attrs, inputs)?;
                // A site with callees is tied to one library, and a constant is made only once.
                let is_shareable = match site.call.run {
                    Run::Flow(Flow::Const) => false,
                    Run::Flow(_) => std::ptr::eq(scope.space, &self.space),
                    _ => true,
                };
                let keep = is_shareable && key.byte_len() <= MAX_CACHED_BYTES;
                self.sites.insert(key, site, keep)
            }
        })
    }

    /// Runs a function that was [added](Self::add_function).
    pub(crate) fn run_function(
        &self,
        name: &str,
        attrs: &Attrs,
        inputs: Values,
        device: DeviceId,
    ) -> Outcome<'_, Values> {
        self.call(attempt!(self.scope(&self.space, device)), name, attrs, inputs)
    }

    /// Runs a function whose `_Send` and `_Recv` nodes use `rendezvous`.
    pub async fn run_piece(
        &self,
        name: &str,
        inputs: Values,
        device: DeviceId,
        rendezvous: Arc<dyn Rendezvous>,
    ) -> Result<Values> {
        let space = self.space.meeting_at(rendezvous);
        self.call(self.scope(&space, device)?, name, &Attrs::default(), inputs).get().await
    }

    fn call<'a>(
        &self,
        scope: Scope<'a>,
        name: &str,
        attrs: &Attrs,
        inputs: Values,
    ) -> Outcome<'a, Values> {
        let mut key = Key::default();
        key.bytes(name.as_bytes());
        key.attrs(attrs);
        let callee = self.callees.get(&key).unwrap_or_else(|| {
            let function = FunctionRef { name: name.into(), attrs: attrs.clone() };
            self.callees.insert(key, Callee::new(function), true)
        });
        let call = |inputs| Outcome::later(async move { callee.serve(scope, inputs).await });
        if self.is_observed() {
            observe::run_function(scope, name, inputs, call)
        } else {
            call(inputs)
        }
    }

    /// Adds a function, or replaces the one of the same name.
    pub fn add_function(&self, function: Arc<Function>) {
        if self
            .space
            .edit_library(|library| library.insert(function.name.clone(), function))
            .is_some()
        {
            self.clear_caches();
        }
    }

    /// Returns whether there was such a function.
    pub fn remove_function(&self, name: &str) -> bool {
        let removed = self.space.edit_library(|library| library.remove(name));
        self.clear_caches();
        removed.is_some()
    }

    /// What a host function needs to find the eager resources by name.
    pub fn host(&self) -> Result<impl tenrec_ops::Host> {
        self.eager_scope(DeviceId::CPU)
    }

    /// The functions that were added.
    pub fn library(&self) -> Arc<tenrec_graph::Library> {
        self.space.library()
    }

    pub fn function(&self, name: &str) -> Option<Arc<Function>> {
        self.space.library().get(name).cloned()
    }

    /// Withdraws the names of the eager resources in the containers that `pick` chooses.
    pub(crate) fn forget_resources(&self, pick: impl Fn(&str) -> bool) {
        self.space.forget(|key, _| pick(&key.container));
    }

    /// Drops cached plans and spare memory. Variables and functions stay.
    pub fn clear_caches(&self) {
        self.sites.clear();
        self.callees.clear();
        self.plans.clear();
        self.shortcuts.clear();
        self.devices.known().iter().for_each(|target| target.free_arenas());
    }

    pub fn copy_to(&self, value: Value, device: DeviceId) -> Outcome<'_, Value> {
        attempt!(self.scope(&self.space, device)).target.receive(value)
    }

    pub fn to_host(&self, value: Value) -> Outcome<'static, Value> {
        to_host(smallvec![value], |_| true).then(|mut values| Outcome::Ready(Ok(values.remove(0))))
    }
}

/// glibc returns freed memory to the system, to be faulted in again by the next run, until it has
/// seen a block as large go by. Showing it one costs two system calls and touches no memory.
fn expect_large_temporaries() {
    if cfg!(target_env = "gnu") {
        drop(std::hint::black_box(tenrec_core::try_with_capacity::<u8>(8 << 20)));
    }
}

#[cold]
fn eager_site(op: &'static OpDef, attrs: &Attrs, inputs: &[Value]) -> Result<Arc<Site>> {
    let dtypes: SmallVec<[DType; 8]> = inputs.iter().map(Value::dtype).collect();
    let call = op.bind_to(attrs, &dtypes).map_err(|error| error.within(op.name))?;
    Site::new(Label { op: op.name, ..Label::default() }, call)
}
