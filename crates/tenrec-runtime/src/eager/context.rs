//! The world of an eager program: its devices, functions, variables and settings.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;
use tenrec_core::{Result, ensure, err};
use tenrec_graph::Function;
use tenrec_ops::{Attrs, ResourceKey};

use super::custom::Registered;
use super::placement::LocalDevice;
use super::{
    Callee, DeviceName, DeviceSpec, Executor, Handle, Handles, Operation, PlacementPolicy, Remote,
};
use crate::device::{DeviceId, Step, Subscription, Target};
use crate::execute::Engine;
use crate::observe::{Attachment, Observer};

#[derive(Clone, Debug, Default)]
pub struct ContextOptions {
    /// Whether ops may return before they have run. See [`Executor`].
    pub is_async: bool,
    pub policy: PlacementPolicy,
    /// Whether an op that asks for an absent device runs on the default one, instead of failing.
    pub soft_placement: bool,
    /// Where ops run unless they are placed. Empty is the engine's default.
    pub default_device: DeviceSpec,
}

/// Runs ops for any number of threads. Cloning shares it.
#[derive(Clone)]
pub struct Context(pub(super) Arc<Shared>);

pub(super) struct Shared {
    engine: Arc<Engine>,
    first_locals: LocalDevices,
    /// With the devices that were discovered later.
    all_locals: OnceLock<LocalDevices>,
    pub default: LocalDevice,
    pub policy: PlacementPolicy,
    pub soft_placement: AtomicBool,
    pub executor: Executor,
    pub has_overrides: AtomicBool,
    pub customs: RwLock<Vec<Registered>>,
    pub remote: OnceLock<Arc<dyn Remote>>,
    /// How often each function was added and not removed.
    additions: Mutex<FxHashMap<String, usize>>,
    open_steps: Mutex<Vec<Step>>,
    subscription: Mutex<Option<Subscription>>,
    log: Mutex<Option<Attachment>>,
    is_recording: AtomicBool,
    recorded: Mutex<Vec<Arc<Function>>>,
}

/// Queued ops may use a client's memory, which it expects back once the context is gone.
impl Drop for Shared {
    fn drop(&mut self) {
        _ = self.executor.wait();
    }
}

type LocalDevices = Vec<(LocalDevice, DeviceSpec)>;

fn locals_of(targets: &[Arc<Target>]) -> Result<LocalDevices> {
    let local = |(id, target): (usize, &Arc<Target>)| {
        let (id, name) = (DeviceId(id), DeviceName::intern(&target.name)?);
        let host = if target.device.uses_host_memory() { name } else { DeviceName::HOST };
        Ok((LocalDevice { id, name, host }, DeviceSpec::parse(&target.name)?))
    };
    targets.iter().enumerate().map(local).collect()
}

impl Shared {
    /// Those that may be in use. No driver is loaded.
    pub fn known_locals(&self) -> &LocalDevices {
        self.all_locals.get().unwrap_or(&self.first_locals)
    }

    pub fn all_locals(&self) -> &LocalDevices {
        let all = || locals_of(self.engine.devices()).unwrap_or_else(|_| self.first_locals.clone());
        self.all_locals.get_or_init(all)
    }
}

impl Context {
    pub fn new(engine: Arc<Engine>, options: &ContextOptions) -> Result<Context> {
        let locals = locals_of(engine.devices.known())?;
        let own = Some(&options.default_device).filter(|own| **own != DeviceSpec::default());
        let wanted = own.unwrap_or(&engine.options.default_device);
        let default = locals.iter().find(|(_, spec)| wanted.matches(spec));
        let default = default.ok_or_else(|| err!("no device matches '{wanted}'"))?.0;
        Ok(Context(Arc::new(Shared {
            engine,
            first_locals: locals,
            all_locals: OnceLock::new(),
            default,
            policy: options.policy,
            soft_placement: options.soft_placement.into(),
            executor: if options.is_async {
                Executor::asynchronous(None)
            } else {
                Executor::default()
            },
            has_overrides: AtomicBool::new(false),
            customs: RwLock::default(),
            remote: OnceLock::new(),
            additions: Mutex::default(),
            open_steps: Mutex::default(),
            subscription: Mutex::default(),
            log: Mutex::default(),
            is_recording: AtomicBool::new(false),
            recorded: Mutex::default(),
        })))
    }

    #[inline]
    pub fn engine(&self) -> &Arc<Engine> {
        &self.0.engine
    }

    /// The engine's devices, or those of its cluster. Custom ones are not listed.
    pub fn devices(&self) -> impl Iterator<Item = DeviceName> {
        let joined = self.remote().map(|remote| remote.devices()).filter(|all| !all.is_empty());
        joined
            .unwrap_or_else(|| self.0.all_locals().iter().map(|(local, _)| local.name).collect())
            .into_iter()
    }

    /// Where work runs unless it is placed.
    pub fn default_device(&self) -> DeviceId {
        self.0.default.id
    }

    /// The op, or else the function, called `name`.
    #[inline]
    pub fn callee(&self, name: &str) -> Result<Callee> {
        let op = tenrec_ops::find(name).map(Callee::Op);
        op.or_else(|| self.engine().function(name).map(Callee::Function))
            .ok_or_else(|| err!(NotFound, "there is no op or function called '{name}'"))
    }

    /// Runs an op or a function. Type and length attrs that are missing follow from the inputs.
    pub fn run(
        &self,
        name: &str,
        attrs: Attrs,
        inputs: impl IntoIterator<Item = Handle>,
    ) -> Result<Handles> {
        Operation::complete(self.clone(), self.callee(name)?, attrs, inputs).execute(usize::MAX)
    }

    /// The executor in force on this thread.
    pub fn executor(&self) -> Executor {
        self.thread_executor().unwrap_or_else(|| self.0.executor.clone())
    }

    #[inline]
    pub(super) fn thread_executor(&self) -> Option<Executor> {
        self.overridden(|overrides| overrides.executor.clone())
    }

    pub fn set_thread_executor(&self, executor: Executor) {
        self.set_override(|overrides| overrides.executor = Some(executor));
    }

    /// Waits for the ops of the context's executor and of this thread's. If one failed, this
    /// returns its error, and they accept ops again.
    pub fn wait(&self) -> Result<()> {
        let finish = |executor: &Executor| executor.wait().inspect_err(|_| executor.clear_error());
        let own = self.thread_executor().as_ref().map_or(Ok(()), finish);
        let local = own.and(finish(&self.0.executor)).and(self.engine().flush());
        self.engine().losses().report();
        local.and(self.remote().map_or(Ok(()), |remote| remote.wait()))
    }

    /// Lets queued ops finish before what they use is taken away. Their errors stay deferred.
    fn let_queued_ops_finish(&self) {
        _ = (self.executor().wait(), self.0.executor.wait());
    }

    /// Adds a function. The same one may be added again, and must then be removed as often.
    pub fn add_function(&self, function: Arc<Function>) -> Result<()> {
        let name = function.name.clone();
        ensure!(tenrec_ops::find(&name).is_none(), "'{name}' is the name of an op");
        let mut additions = self.0.additions.lock();
        match self.engine().function(&name) {
            Some(old) => ensure!(old == function, "a different function is called '{name}'"),
            None => self.engine().add_function(function),
        }
        *additions.entry(name).or_default() += 1;
        Ok(())
    }

    pub fn remove_function(&self, name: &str) -> Result<()> {
        self.let_queued_ops_finish();
        let mut additions = self.0.additions.lock();
        let count = additions.get_mut(name);
        let count = count.ok_or_else(|| err!("no function called '{name}' was added"))?;
        *count -= 1;
        if *count == 0 {
            additions.remove(name);
            self.engine().remove_function(name);
        }
        Ok(())
    }

    /// Forgets compiled plans. Variables and functions stay.
    pub fn clear_caches(&self) {
        self.let_queued_ops_finish();
        self.engine().clear_caches();
    }

    /// Keeps `subscription` until the context ends, in place of the one before.
    pub fn keep_subscription(&self, subscription: Option<Subscription>) {
        // Unsubscribing waits for subscribers, so it happens after the lock.
        let _earlier = std::mem::replace(&mut *self.0.subscription.lock(), subscription);
    }

    /// Has `log` hear of every op for as long as the context lives, in place of an earlier one.
    pub fn set_log(&self, log: Option<Arc<dyn Observer>>) {
        *self.0.log.lock() = log.map(|log| self.engine().observe(log));
    }

    pub fn set_soft_placement(&self, is_soft: bool) {
        self.0.soft_placement.store(is_soft, Relaxed);
    }

    /// Opens a step, within which no loss of a device is reported. Steps nest.
    pub fn start_step(&self) {
        let step = self.engine().losses().start_step();
        self.0.open_steps.lock().push(step);
    }

    /// Closes a step. The outermost one takes per-step resources, such as tensor arrays, with it.
    pub fn end_step(&self) {
        let mut open = self.0.open_steps.lock();
        let Some(step) = open.pop() else { return };
        let was_outermost = open.is_empty();
        drop(open);
        if was_outermost {
            self.let_queued_ops_finish();
            self.engine().forget_resources(|container| container == ResourceKey::PER_STEP);
        }
        step.finish();
    }

    /// Starts or stops recording which functions are called, for run metadata.
    pub fn record_functions(&self, is_on: bool) {
        self.0.is_recording.store(is_on, Relaxed);
    }

    /// The functions recorded since the last call, each once.
    pub fn take_recorded_functions(&self) -> Vec<Arc<Function>> {
        std::mem::take(&mut self.0.recorded.lock())
    }

    pub(super) fn note_call(&self, function: &Arc<Function>) {
        if self.0.is_recording.load(Relaxed) {
            let mut recorded = self.0.recorded.lock();
            if !recorded.iter().any(|other| Arc::ptr_eq(other, function)) {
                recorded.push(function.clone());
            }
        }
    }

    /// The address that stands for this context and its clones.
    #[inline]
    pub fn as_raw(&self) -> *const () {
        Arc::as_ptr(&self.0).cast()
    }

    /// # Safety
    /// `raw` must be the [address](Self::as_raw) of a context that was forgotten, once per call.
    #[inline]
    pub unsafe fn from_raw(raw: *const ()) -> Context {
        // SAFETY: the forgotten context left its count behind.
        Context(unsafe { Arc::from_raw(raw.cast()) })
    }
}
