//! Where work runs, and what its ops can reach.

use std::any::Any;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tenrec_core::{Bytes, Object, Result, Threads, Value, Values, ensure};
use tenrec_graph::{Library, Node};
use tenrec_ops::{Attrs, Checkpoint, FunctionRef, Host, ResourceKey, SavedTensor, Variable};

use super::{Engine, FileAccess, LazyFunction, Options, Recorder, Rendezvous};
use crate::device::{Target, on_host};
use crate::listeners::Listeners;
use crate::observe::{Observer, ObserverSet, SetId};
use crate::outcome::Outcome;
use crate::plan::{Backend, Precisions};

/// Each level costs native stack, and a program that needs more has most likely lost its base case.
const MAX_CALL_DEPTH: usize = 32;

/// The names of one session, or of an engine's eager calls.
#[derive(Default)]
pub(crate) struct Space {
    resources: Arc<Mutex<FxHashMap<ResourceKey, Arc<dyn Object>>>>,
    library: Mutex<Arc<Library>>,
    #[cfg(feature = "xla")]
    modules: Arc<Mutex<tenrec_xla::Modules>>,
    pub rendezvous: Option<Arc<dyn Rendezvous>>,
    /// Those of a session. An engine keeps its own, which hear its sessions too.
    pub observers: Arc<Listeners<dyn Observer>>,
}

impl Space {
    /// A space with the same resources, and no functions.
    pub fn sharing_resources(&self) -> Space {
        Space {
            resources: self.resources.clone(),
            #[cfg(feature = "xla")]
            modules: self.modules.clone(),
            ..Space::default()
        }
    }

    /// The same names, for one call whose `_Send` and `_Recv` nodes use `rendezvous`.
    pub fn meeting_at(&self, rendezvous: Arc<dyn Rendezvous>) -> Space {
        let (library, rendezvous) = (Mutex::new(self.library()), Some(rendezvous));
        Space { library, rendezvous, ..self.sharing_resources() }
    }

    pub fn library(&self) -> Arc<Library> {
        self.library.lock().clone()
    }

    /// The library to compile `nodes` with. It also has the translations of their XLA modules.
    pub fn linked(&self, nodes: &[Node]) -> Arc<Library> {
        std::cfg_select! {
            feature = "xla" => self.modules.lock().link(self.library(), nodes),
            _ => (nodes, self.library()).1,
        }
    }

    /// The same for the function called `name`.
    pub fn linked_for(&self, name: &str) -> Arc<Library> {
        self.linked(self.library().get(name).map_or(&[], |function| function.body.nodes()))
    }

    /// Whether an XLA module could not be translated.
    pub fn has_refused_module(&self) -> bool {
        std::cfg_select! {
            feature = "xla" => self.modules.lock().has_refusal(),
            _ => false,
        }
    }

    pub fn set_library(&self, library: Arc<Library>) {
        *self.library.lock() = library;
    }

    pub fn edit_library<T>(&self, edit: impl FnOnce(&mut Library) -> T) -> T {
        edit(Arc::make_mut(&mut self.library.lock()))
    }

    /// The contents of its variables.
    pub fn variables(&self) -> Vec<Value> {
        let resources = self.resources.lock();
        let all = resources.values().filter_map(|it| (&**it as &dyn Any).downcast_ref());
        all.filter_map(Variable::get).collect()
    }

    pub fn forget(&self, pick: impl Fn(&ResourceKey, &Arc<dyn Object>) -> bool) {
        // Dropping a resource may run a client's deallocator, so it happens after the lock.
        let _forgotten: Vec<_> = self.resources.lock().extract_if(|key, r| pick(key, r)).collect();
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    pub engine: &'a Engine,
    pub space: &'a Space,
    pub target: &'a Arc<Target>,
    pub files: &'a FileAccess,
    /// `None` where all is exact: in single ops, and in training.
    pub precisions: Option<&'a Precisions>,
    /// How many calls, branches and loops enclose the work.
    pub depth: usize,
    pub recorder: Option<&'a dyn Recorder>,
}

impl<'a> Scope<'a> {
    pub fn nested(self) -> Result<Scope<'a>> {
        let fits = self.depth < MAX_CALL_DEPTH;
        ensure!(fits, ResourceExhausted, "calls nest more than {MAX_CALL_DEPTH} deep");
        Ok(Scope { depth: self.depth + 1, ..self })
    }

    pub fn backend(self) -> Backend<'a> {
        let Scope { engine, target, precisions, .. } = self;
        let Options { optimize, reverses_branches, strict_device: is_strict, .. } = engine.options;
        Backend {
            target,
            cpu: engine.cpu(),
            folds: &engine.folds,
            rounds_as_variable: false,
            is_recurrent: false,
            precisions,
            optimize,
            reverses_branches,
            is_strict,
        }
    }

    #[inline]
    pub fn observers_id(self) -> SetId {
        [self.engine.observers.version(), self.space.observers.version()]
    }

    pub fn observers(self) -> Option<Arc<ObserverSet>> {
        ObserverSet::of([&self.engine.observers, &self.space.observers], self.engine.cpu())
    }
}

impl Host for Scope<'_> {
    fn resource(
        &self,
        key: ResourceKey,
        create: &mut dyn FnMut() -> Result<Arc<dyn Object>>,
    ) -> Result<Arc<dyn Object>> {
        if let Some(resource) = self.space.resources.lock().get(&key) {
            return Ok(resource.clone());
        }
        // Outside the lock, since it may run ops. If two threads race, the first one's stays.
        let created = create()?;
        Ok(self.space.resources.lock().entry(key).or_insert(created).clone())
    }

    fn forget_resource(&self, resource: &Arc<dyn Object>) {
        self.space.forget(|_, other| Arc::ptr_eq(resource, other));
    }

    fn run(&self, op: &str, attrs: &Attrs, inputs: Values) -> Result<Values> {
        let scope = Scope { target: self.engine.cpu(), ..self.nested()? };
        if let Some(op) = tenrec_ops::find(op) {
            return self.engine.dispatch(scope, op, attrs, inputs).wait();
        }
        let callee = LazyFunction::new(FunctionRef { name: op.into(), attrs: attrs.clone() }, None);
        Outcome::later(callee.call(scope, inputs)).wait()
    }

    fn threads(&self) -> Threads<'_> {
        Threads::of(&*self.engine.cpu().device)
    }

    fn download(&self, value: Value) -> Result<Value> {
        Outcome::later(on_host(value)).wait()
    }

    fn read_file(&self, path: &str) -> Result<Bytes> {
        self.files.read(path)
    }

    fn write_file(&self, path: &str, content: &[u8]) -> Result<()> {
        self.files.replace(path, content)
    }

    fn append_to_file(&self, path: &str, content: &[u8]) -> Result<()> {
        self.files.append(path, content)
    }

    fn open_checkpoint(&self, prefix: &str) -> Result<Box<dyn Checkpoint>> {
        self.files.open_checkpoint(prefix)
    }

    fn write_checkpoint(&self, prefix: &str, tensors: &[SavedTensor<'_>]) -> Result<()> {
        self.files.write_checkpoint(prefix, tensors)
    }

    fn merge_checkpoints(&self, sources: &[&str], prefix: &str) -> Result<()> {
        self.files.merge_checkpoints(sources, prefix)
    }

    fn print(&self, text: &str) {
        // A closed standard error is no reason to fail the model.
        let _ = std::io::Write::write_all(&mut std::io::stderr(), text.as_bytes());
    }

    fn entropy(&self) -> u64 {
        RandomState::new().hash_one(self.wall_time().to_bits())
    }

    fn wall_time(&self) -> f64 {
        if cfg!(target_arch = "wasm32") {
            return 0.0; // The standard library has no clock there, and panics if asked.
        }
        std::time::UNIX_EPOCH.elapsed().map_or(0.0, |elapsed| elapsed.as_secs_f64())
    }
}
