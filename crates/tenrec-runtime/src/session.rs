//! Running parts of a graph, with variables and tables that last between runs.

use std::mem::take;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use arc_swap::{ArcSwap, ArcSwapOption};
use parking_lot::Mutex;
use tenrec_core::{PartialShape, Precision, Result, Shape, Values, ensure, err};
use tenrec_formats::{Endpoint, ModelFile, SetupRun, SignatureDef, Tuning};
use tenrec_graph::compile::{self, Filter, Request, Survey};
use tenrec_graph::edit::Facts;
use tenrec_graph::{Graph, Library, NodeId, Output, Parameter};
use tenrec_ops::Call;

use crate::cache::{Cache, Key};
use crate::device::{DeviceId, to_host};
use crate::execute::{Engine, FileAccess, Options, Recorder, Scope, Space, Variants};
use crate::observe::{Attachment, Observer};
use crate::outcome::{Outcome, attempt};
use crate::plan::Precisions;

/// Computes the constants of graphs that no session runs yet.
static FOLDER: LazyLock<Arc<Engine>> =
    LazyLock::new(|| Engine::new(Options { threads: Some(1), ..Options::default() }));

/// A graph with its own resources. Several threads may run it at once.
pub struct Session {
    engine: Arc<Engine>,
    /// Where it was told to compute.
    device: Option<DeviceId>,
    /// Where the graph asks to be computed, once that has been worked out.
    placed: ArcSwapOption<DeviceId>,
    downloads_results: bool,
    graph: Mutex<Arc<Graph>>,
    space: Space,
    files: FileAccess,
    precisions: ArcSwap<Precisions>,
    requests: Cache<Variants>,
}

impl Session {
    /// A session that computes on the GPU that nodes are placed on, or else on the default device.
    pub fn new(engine: Arc<Engine>, graph: Arc<Graph>, library: Arc<Library>) -> Session {
        let (device, placed, space) = (None, ArcSwapOption::empty(), Space::default());
        space.set_library(library);
        Session {
            precisions: ArcSwap::new(engine.precisions.clone()),
            files: engine.options.files.clone(),
            engine,
            device,
            placed,
            downloads_results: true,
            graph: Mutex::new(graph),
            space,
            requests: Cache::new(256),
        }
    }

    /// A session that is only for a graph's constants, and needs no devices of its own.
    pub fn for_constants(graph: Arc<Graph>, library: Arc<Library>) -> Session {
        Session::new(FOLDER.clone(), graph, library)
    }

    /// A session with the model's variables restored and its tables filled. It takes the model's
    /// graph, library and setup, and leaves the rest. Its ops get `Options::model_files`.
    pub fn load(engine: Arc<Engine>, model: &mut ModelFile) -> Result<Session> {
        let session = Session::open(engine, model);
        session.check_modules(model)?;
        // Weights that start on the host can be folded and packed for any device.
        let session = session.on(DeviceId::CPU);
        for SetupRun { feeds, targets } in take(&mut model.setup) {
            let (feeds, values): (Vec<_>, Values) = feeds.into_iter().unzip();
            session.run(&feeds, values, &[], &targets).wait()?;
        }
        session.requests.clear();
        Ok(Session { device: None, ..session })
    }

    /// Like [`load`](Self::load), but nothing is run or refused.
    pub fn open(engine: Arc<Engine>, model: &mut ModelFile) -> Session {
        let (graph, library) = (take(&mut model.graph), take(&mut model.library));
        let files = engine.options.model_files.for_model(model.folder.clone());
        Session { files, ..Session::new(engine, Arc::new(graph), Arc::new(library)) }
    }

    /// Translates the XLA modules. One that cannot be ends the load, unless a signature can run.
    fn check_modules(&self, model: &ModelFile) -> Result<()> {
        self.space.linked(self.graph().nodes());
        if !self.space.has_refused_module() {
            return Ok(());
        }
        let verdicts = model.signatures.values().map(|it| self.survey(it)?.verdict());
        verdicts.reduce(|first, next| first.or_else(|error| next.or(Err(error)))).unwrap_or(Ok(()))
    }

    /// What a signature would run.
    pub fn survey(&self, signature: &SignatureDef) -> Result<Survey> {
        let tensors = |side: &[Endpoint]| side.iter().map(|endpoint| endpoint.tensor).collect();
        let (feeds, fetches) = (tensors(&signature.inputs), tensors(&signature.outputs));
        let (graph, request) = (self.graph(), Request { feeds, fetches, ..Request::default() });
        compile::survey(&graph, &self.space.linked(graph.nodes()), &request)
    }

    /// The same session, computing on `device` wherever its nodes are placed.
    pub fn on(self, device: DeviceId) -> Session {
        self.requests.clear();
        Session { device: Some(device), ..self }
    }

    fn device(&self) -> Result<DeviceId> {
        if let Some(device) = self.device.or_else(|| self.placed.load().as_deref().copied()) {
            return Ok(device);
        }
        let gpu = self.engine.devices.gpu_for(self.graph().nodes());
        let device = gpu.map_or_else(|| self.engine.default_device(), Ok)?;
        self.placed.store(Some(Arc::new(device)));
        Ok(device)
    }

    /// The same session, leaving what it fetches on the device that computed it.
    pub fn without_downloads(self) -> Session {
        Session { downloads_results: false, ..self }
    }

    /// Makes later runs compute with these, in place of the engine's one precision.
    pub fn set_precisions(&self, precisions: Precisions) {
        self.precisions.store(Arc::new(precisions));
    }

    /// Takes the precisions from a file of `tenrec tune`, which must be for the present weights.
    pub fn load_tuning(&self, path: &Path) -> Result<()> {
        let Tuning { weights, layers } = Tuning::read(path)?;
        let (path, is_ours) = (path.display(), weights == self.weights_fingerprint()?);
        ensure!(
            is_ours,
            FailedPrecondition,
            "{path} was made for other weights: run `tenrec tune` again"
        );
        self.set_precisions(Precisions::new(Precision::Float32, layers));
        Ok(())
    }

    pub fn weights_fingerprint(&self) -> Result<String> {
        let (graph, library) = (self.graph(), self.library());
        let graphs = library.values().map(|function| &function.body).chain([&*graph]);
        let constants =
            graphs.flat_map(Graph::nodes).filter_map(|node| node.attrs.tensor("value").ok());
        let tensors = constants.cloned().chain(self.space.variables()).collect();
        Ok(Tuning::fingerprint(&to_host(tensors, |_| true).wait()?))
    }

    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    /// Has `observer` hear of this session's nodes.
    pub fn observe(&self, observer: Arc<dyn Observer>) -> Attachment {
        self.space.observers.attach(observer)
    }

    /// An engine on the same devices, whose eager ops find this session's resources by name.
    pub fn eager_engine(&self) -> Arc<Engine> {
        Engine::in_space(self.engine.options.clone(), self.space.sharing_resources())
    }

    /// What a host function needs to find this session's resources by name.
    pub fn host(&self) -> Result<impl tenrec_ops::Host> {
        Ok(Scope { files: &self.files, ..self.engine.scope(&self.space, DeviceId::CPU)? })
    }

    /// What its ops may read and write.
    pub fn files(&self) -> &FileAccess {
        &self.files
    }

    pub fn library(&self) -> Arc<Library> {
        self.space.library()
    }

    pub fn graph(&self) -> Arc<Graph> {
        self.graph.lock().clone()
    }

    /// Replaces the graph with one that has more nodes or functions. What was there must be
    /// unchanged, unless [`recompile`](Self::recompile) follows.
    pub fn set_graph(&self, graph: Arc<Graph>, library: Arc<Library>) {
        self.space.set_library(library);
        *self.graph.lock() = graph;
        self.placed.store(None);
    }

    /// Forgets what was compiled, after nodes of the graph have changed.
    pub fn recompile(&self) {
        self.requests.clear();
    }

    /// The shapes that `fetches` have if placeholders are fed these shapes. Nothing runs, so one
    /// that depends on the data is `None`.
    pub fn infer_shapes(
        &self,
        feeds: &[Output],
        shapes: &[Shape],
        fetches: &[Output],
    ) -> Result<Vec<Option<Shape>>> {
        let (mut graph, mut facts) = (Graph::clone(&self.graph()), Facts::default());
        for (feed, shape) in feeds.iter().zip(shapes) {
            graph.node_mut(feed.node)?.attrs.set("shape", PartialShape::from(shape));
        }
        facts.extend(&graph, &self.library(), Some(evaluate));
        Ok(fetches.iter().map(|&fetch| facts.tensor(fetch).ok()?.shape.known()).collect())
    }

    /// Computes `fetches`, on the host, and runs `targets`, with `values` in place of `feeds`.
    pub fn run(
        &self,
        feeds: &[Output],
        values: Values,
        fetches: &[Output],
        targets: &[NodeId],
    ) -> Outcome<'_, Values> {
        self.run_with_files(self.files.for_run([]), feeds, values, fetches, targets)
    }

    /// Like [`run`](Self::run), with other files than the session's.
    pub fn run_with_files(
        &self,
        files: FileAccess,
        feeds: &[Output],
        values: Values,
        fetches: &[Output],
        targets: &[NodeId],
    ) -> Outcome<'_, Values> {
        self.run_cached(files, key_of(feeds, fetches, targets), values, None, || {
            let (feeds, fetches, targets) = (feeds.into(), fetches.into(), targets.into());
            Request { feeds, fetches, targets, ..Request::default() }
        })
    }

    /// Like [`run`](Self::run), for a request that may reach inside functions. Under a `recorder`
    /// the results stay on the device.
    pub fn run_request<'a>(
        &'a self,
        request: &Request,
        values: Values,
        recorder: Option<&'a dyn Recorder>,
    ) -> Outcome<'a, Values> {
        let mut key = key_of(&request.feeds, &request.fetches, &request.targets);
        if !request.inner_fetches.is_empty() || recorder.is_some() {
            key.sources(recorder.map(Recorder::sources));
            add_outputs(&mut key, &request.searched);
            request.inner_fetches.iter().for_each(|name| key.bytes(name.as_bytes()));
        }
        self.run_cached(self.files.for_run([]), key, values, recorder, || request.clone())
    }

    fn run_cached<'a>(
        &'a self,
        files: FileAccess,
        key: Key,
        values: Values,
        recorder: Option<&'a dyn Recorder>,
        request: impl FnOnce() -> Request,
    ) -> Outcome<'a, Values> {
        let scope = attempt!(self.engine.scope(&self.space, attempt!(self.device())));
        let scope = Scope { files: &self.files, recorder, ..scope };
        let downloads = self.downloads_results && recorder.is_none();
        let compile = |filter: Filter<'_>| self.compile(&request(), scope, filter);
        let executable = match self.requests.get(&key) {
            Some(variants) => attempt!(variants.get(scope, compile)),
            None => {
                let variants = Variants::default();
                let executable = attempt!(variants.get(scope, compile));
                self.requests.insert(key, variants, true);
                executable
            }
        };
        Outcome::later(async move {
            let precisions = self.precisions.load();
            let scope = Scope { files: &files, precisions: Some(&precisions), ..scope };
            let results = match executable.serve(scope, values).await {
                Ok(results) => to_host(results, |_| downloads).get().await,
                failure => failure,
            };
            self.engine.losses().report();
            results
        })
    }

    #[cold]
    fn compile(
        &self,
        request: &Request,
        scope: Scope<'_>,
        filter: Filter<'_>,
    ) -> Result<(compile::Block, Vec<Parameter>)> {
        let graph = self.graph();
        let mut parameters = Vec::new();
        for feed in &request.feeds {
            let node = graph.node(feed.node)?;
            // An op that Tenrec lacks may be fed, and then its type is not known.
            let call = tenrec_ops::find(&node.op).and_then(|op| op.bind(&node.attrs).ok());
            let port = call.map(|call| {
                let port = call.outputs.get(feed.index).copied();
                port.ok_or_else(|| err!(OutOfRange, "'{}' has no output {}", node.name, feed.index))
            });
            let dtype = port.transpose()?.map(|port| port.dtype);
            parameters.push(Parameter { name: node.name.clone(), dtype });
        }
        let wanted = request.fetches.len() + request.inner_fetches.len() + request.targets.len();
        ensure!(wanted > 0, "a run must fetch a tensor or name a target");
        let library = self.space.linked(graph.nodes());
        let sources = scope.recorder.map(Recorder::sources);
        Ok((compile::graph(&graph, &library, request, &scope, filter, sources)?, parameters))
    }
}

/// Computes a constant of a graph whose shapes are being worked out.
pub fn evaluate(call: &Call, inputs: Values) -> Result<Values> {
    FOLDER.run_op(call.op, &call.attrs, inputs, DeviceId::CPU).wait()
}

fn key_of(feeds: &[Output], fetches: &[Output], targets: &[NodeId]) -> Key {
    let mut key = Key::default();
    add_outputs(&mut key, feeds);
    add_outputs(&mut key, fetches);
    key.word(targets.len() as u64);
    targets.iter().for_each(|&target| key.word(target as u64));
    key
}

fn add_outputs(key: &mut Key, outputs: &[Output]) {
    key.word(outputs.len() as u64);
    outputs.iter().flat_map(|o| [o.node, o.index]).for_each(|word| key.word(word as u64));
}
