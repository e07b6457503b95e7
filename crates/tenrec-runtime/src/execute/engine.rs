//! The devices, the caches, and the running of single ops and functions.

use std::sync::Arc;

use smallvec::SmallVec;
use tenrec_core::{DType, Result, Value, Values, VersionCache, ensure, err};
use tenrec_cpu::Cpu;
use tenrec_graph::compile::Label;
use tenrec_graph::optimize::FoldCache;
use tenrec_graph::{Function, Node};
use tenrec_ops::{Attrs, Flow, FunctionRef, OpDef, Run};

use super::control::LazyFunction;
use super::direct::Shortcut;
use super::packed::PackedCall;
use super::scope::{Scope, Space};
use super::site::{OpPlan, Site};
use super::{Options, Recorder, Rendezvous, watched_call};
use crate::cache::{Cache, Hit, Key};
use crate::device::{DeviceId, DeviceSpec, Devices, Losses, Target};
use crate::listeners::{Attachment, Listeners};
use crate::observe::Observer;
use crate::outcome::{Outcome, attempt};
use crate::plan::Precisions;
use crate::profile::Profile;

/// Keys and plans above this size are not cached: the work that they stand for dwarfs planning.
pub(crate) const MAX_CACHED_BYTES: usize = 64 << 10;

pub struct Engine {
    pub(crate) options: Options,
    pub(crate) devices: Devices,
    /// The resources and functions of eager calls. Each session has its own.
    space: Space,
    sites: Cache<Arc<Site>>,
    functions: Cache<LazyFunction>,
    pub(crate) plans: Cache<Arc<OpPlan>>,
    pub(crate) shortcuts: Cache<Shortcut>,
    /// By the version of their weights.
    pub(super) packed: VersionCache<Arc<PackedCall>>,
    pub(crate) folds: FoldCache,
    /// Of functions, and of the sessions that have none of their own.
    pub(crate) precisions: Arc<Precisions>,
    pub(crate) profile: Profile,
    pub(crate) observers: Arc<Listeners<dyn Observer>>,
}

impl Engine {
    pub fn new(options: Options) -> Arc<Engine> {
        Engine::in_space(options, Space::default())
    }

    pub(crate) fn in_space(options: Options, space: Space) -> Arc<Engine> {
        let cpu = Arc::new(Cpu::new(options.threads));
        Arc::new(Engine {
            devices: Devices::new(cpu, options.cpus.max(1), &options.accelerators),
            precisions: Arc::new(Precisions::new(options.precision, Default::default())),
            options,
            space,
            sites: Cache::new(1024),
            functions: Cache::new(256),
            plans: Cache::new(2048),
            shortcuts: Cache::new(2048),
            packed: VersionCache::default(),
            folds: FoldCache::default(),
            profile: Profile::default(),
            observers: Arc::default(),
        })
    }

    /// A new engine on the same devices, which neither folds nor fuses.
    pub fn unoptimized(&self) -> Arc<Engine> {
        Engine::new(Options {
            optimize: false,
            precision: Default::default(),
            ..self.options.clone()
        })
    }

    /// Every device. The first call may have to load GPU drivers.
    pub fn devices(&self) -> &[Arc<Target>] {
        self.devices.all()
    }

    /// Where work runs unless it is placed.
    pub fn default_device(&self) -> Result<DeviceId> {
        let wanted = &self.options.default_device;
        wanted.find(self.devices.known()).ok_or_else(|| err!("no device matches '{wanted}'"))
    }

    /// Such as `CPU:0`, for the default device. No other's driver is loaded.
    pub fn default_device_name(&self) -> Result<&str> {
        Ok(self.devices.known()[self.default_device()?.0].short_name())
    }

    /// Whether the one GPU is the host application's own context.
    pub fn is_hosted(&self) -> bool {
        std::cfg_select! {
            feature = "gpu" => self.options.host_gpu.is_some(),
            _ => false,
        }
    }

    /// What all its GPUs have asked of their drivers.
    #[cfg(feature = "gpu")]
    pub fn gpu_counts(&self) -> tenrec_gpu::Counts {
        self.options.gpu_counters.get()
    }

    /// Hands the work that was launched so far to the devices.
    pub fn flush(&self) -> Result<()> {
        self.devices.known().iter().try_for_each(|target| target.device.flush())
    }

    #[inline]
    pub fn losses(&self) -> &Losses {
        &self.options.accelerators.losses
    }

    /// Closes the GPU that matches `name` with everything on it, as a driver's reset would.
    pub fn lose_device(&self, name: &str) -> Result<()> {
        let wanted = DeviceSpec::parse(name)?;
        let mut matching = self.devices().iter().filter(|it| wanted.is_met_by(it));
        let gpu = matching.find_map(|target| target.device.recovery());
        let gpu = gpu.ok_or_else(|| err!(NotFound, "no GPU matches '{name}'"))?;
        let was_there = gpu.lose("the program dropped it on purpose");
        ensure!(was_there, FailedPrecondition, "{name} has been lost already");
        self.losses().report();
        Ok(())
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
        Ok(Scope {
            precisions: None,
            engine: self,
            space,
            target,
            files: &self.options.files,
            depth: 0,
            recorder: None,
        })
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
            return watched_call::run_op(scope, op, attrs, inputs);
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
                if op.flow == Some(Flow::Call) {
                    let attrs = site.call.attrs.clone();
                    scope.space.linked(&[Node { op: op.name.into(), attrs, ..Node::default() }]);
                }
                // A site with functions is tied to one library, and a constant is made only once.
                let is_shareable = match site.call.run {
                    Run::Flow(Flow::Const) => false,
                    Run::Flow(_) => std::ptr::eq(scope.space, &self.space),
                    _ => true,
                };
                // An XLA module makes a long key, but costs far more to compile.
                let is_worth_it = key.byte_len() <= MAX_CACHED_BYTES || op.flow == Some(Flow::Call);
                let keep = is_shareable && is_worth_it;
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

    /// Runs such a function under a tape.
    pub fn record_function<'a>(
        &'a self,
        FunctionRef { name, attrs }: &FunctionRef,
        inputs: Values,
        device: DeviceId,
        recorder: &'a dyn Recorder,
    ) -> Outcome<'a, Values> {
        let scope = Scope { recorder: Some(recorder), ..attempt!(self.eager_scope(device)) };
        self.call(scope, name, attrs, inputs)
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
        let scope = Scope { precisions: Some(&scope.engine.precisions), ..scope };
        let mut key = Key::default();
        key.bytes(name.as_bytes());
        key.attrs(attrs);
        let sources = scope.recorder.map(Recorder::sources);
        key.sources(sources);
        let callee = self.functions.get(&key).unwrap_or_else(|| {
            let function = FunctionRef { name: name.into(), attrs: attrs.clone() };
            self.functions.insert(key, LazyFunction::new(function, sources), true)
        });
        let call = |inputs| {
            Outcome::later(async move {
                // A piece must not keep a checkpoint's lock while it waits for another task.
                let run = scope.space.rendezvous.is_none().then(|| scope.files.for_run([]));
                callee
                    .serve(Scope { files: run.as_ref().unwrap_or(scope.files), ..scope }, inputs)
                    .await
            })
        };
        if self.is_observed() {
            watched_call::run_function(scope, name, inputs, call)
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
        self.functions.clear();
        self.plans.clear();
        self.shortcuts.clear();
        self.packed.clear();
        self.devices.known().iter().for_each(|target| target.free_memory());
    }

    pub fn copy_to(&self, value: Value, device: DeviceId) -> Outcome<'_, Value> {
        attempt!(self.scope(&self.space, device)).target.receive(value)
    }
}

#[cold]
fn eager_site(op: &'static OpDef, attrs: &Attrs, inputs: &[Value]) -> Result<Arc<Site>> {
    let dtypes: SmallVec<[DType; 8]> = inputs.iter().map(Value::dtype).collect();
    let call = op.bind_to(attrs, &dtypes).map_err(|error| error.within(op.name))?;
    Site::new(Label { op: op.name, ..Label::default() }, call)
}
