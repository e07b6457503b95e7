//! What a worker keeps for one client.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use tenrec_core::{Cancellation, Charge, Result, ensure, err};
use tenrec_formats::{callers_resolved, function_from_def};
use tenrec_proto::{FunctionDef, Message, dtype_from_number};
use tenrec_runtime::Engine;
use tenrec_runtime::eager::{Context, ContextOptions, Handle};
use tokio::sync::SetOnce;
use tokio::time::{Instant, sleep_until};

use super::Shared;
use crate::Client;
use crate::link::{Link, OpIds, Stored};
use crate::messages::{
    CreateContextRequest, DeviceAttributes, Input, RegisterFunctionOp, ServerDef,
    UpdateContextRequest,
};
use crate::net::Peer;
use crate::topology::Topology;
use crate::view::{TaskTensor, TensorServer, View};

/// What the bookkeeping of one tensor takes, roughly. Its elements have been charged for.
pub(super) const TENSOR_OVERHEAD: usize = 512;

pub(super) struct ServerContext {
    pub id: u64,
    pub worker: Arc<Shared>,
    pub eager: Context,
    view_id: Mutex<u64>,
    /// For its ops on other tasks.
    ids: OnceLock<OpIds>,
    /// How long it lasts unused. TensorFlow's clients may ask for no limit.
    lease: Option<Duration>,
    last_use: Mutex<Instant>,
    /// By op id and output. Clients choose the keys, so the hash is a guarded one.
    tensors: Mutex<std::collections::HashMap<(i64, i32), (Handle, Charge)>>,
    functions: Mutex<FxHashMap<String, Charge>>,
    /// The steps that may have left tensors in the rendezvous table.
    pub steps: Mutex<FxHashSet<i64>>,
    closed: SetOnce<()>,
    /// Stops what still runs when the context is closed.
    pub cancellation: Cancellation,
}

impl ServerContext {
    pub fn new(worker: &Arc<Shared>, request: &CreateContextRequest) -> Result<Arc<ServerContext>> {
        let server =
            request.server_def.as_ref().ok_or_else(|| err!("the request has no server def"))?;
        let engine = Engine::new(worker.engine.clone());
        let lease = u32::try_from(request.keep_alive_secs).ok().filter(|&seconds| seconds > 0);
        let (tensors, functions, steps, closed) = Default::default();
        let context = ServerContext {
            id: request.context_id,
            worker: worker.clone(),
            eager: Context::new(engine, &ContextOptions::default())?,
            view_id: Mutex::new(request.view_id),
            lease: lease.map(|seconds| Duration::from_secs(seconds.into())),
            last_use: Mutex::new(Instant::now()),
            ids: OnceLock::new(),
            tensors,
            functions,
            steps,
            closed,
            cancellation: Cancellation::new(),
        };
        context.see(server, &request.devices)?;
        Ok(Arc::new(context))
    }

    pub fn view(&self) -> Result<Arc<View>> {
        Client::of(&self.eager)?.view()
    }

    pub fn view_id(&self) -> u64 {
        *self.view_id.lock()
    }

    pub fn update(&self, request: &UpdateContextRequest) -> Result<()> {
        let (mut current, wanted) = (self.view_id.lock(), request.view_id);
        ensure!(current.checked_add(1) == Some(wanted), "view {wanted} does not follow {current}");
        request.server_def.iter().try_for_each(|server| self.see(server, &request.devices))?;
        *current = wanted;
        Ok(())
    }

    /// Takes a new view of the cluster. Links go on only to tasks that are what they were.
    fn see(&self, server: &ServerDef, devices: &[DeviceAttributes]) -> Result<()> {
        let (topology, task) = (Topology::new(server)?, &self.worker.task);
        ensure!(topology.own == *task, "this worker is {task}, not {}", topology.own);
        let rank = topology.others.iter().filter(|other| other.name < *task).count();
        let ids = self.ids.get_or_init(|| OpIds::of_worker(rank, self.view_id()));
        let (route, old) = (&self.worker.route, self.view().ok());
        let is_same = |device: &crate::view::Device| {
            devices.iter().any(|new| {
                new.name == device.name.as_str() && new.incarnation == device.incarnation
            })
        };
        let unchanged = old.iter().flat_map(|old| &old.devices).filter(|device| is_same(device));
        let unchanged: Vec<_> = unchanged.filter_map(|device| device.link.as_ref()).collect();
        let link = |task: &crate::topology::Task| {
            let fits = |link: &&&Arc<Link>| {
                link.peer.task == task.name && link.peer.address() == task.address
            };
            let open = || {
                Link::open(
                    Peer::new(&task.name, &task.address, route),
                    self.id,
                    ids.clone(),
                    0,
                    None,
                )
            };
            unchanged.iter().find(fits).map_or_else(open, |&link| Ok(link.clone()))
        };
        let links: Vec<_> = topology.others.iter().map(link).collect::<Result<_>>()?;
        let view = View::new(self.eager.engine(), topology, links.clone(), devices);
        let old_links = old.iter().flat_map(|old| &old.links);
        let is_in =
            |link: &Arc<Link>, all: &[Arc<Link>]| all.iter().any(|other| Arc::ptr_eq(link, other));
        let kept =
            if view.is_ok() { &links[..] } else { old.as_ref().map_or(&[][..], |old| &old.links) };
        for link in old_links.chain(&links).filter(|link| !is_in(link, kept)) {
            link.close(err!(Aborted, "the task has been replaced or removed"));
        }
        let mut view = view?;
        view.tensor_server = Some(TensorServer::new(self.worker.rendezvous.clone()));
        Client::of(&self.eager)?.set_view(view);
        Ok(())
    }

    pub fn renew(&self) {
        *self.last_use.lock() = Instant::now();
    }

    /// Ends when the context has gone unused for its lease.
    pub async fn expiry(&self) -> Result<()> {
        let Some(lease) = self.lease else { return std::future::pending().await };
        loop {
            let end = *self.last_use.lock() + lease;
            if end <= Instant::now() {
                return Ok(());
            }
            sleep_until(end).await;
        }
    }

    pub async fn while_open<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        // Work that the closing has stopped must not pass for an op that failed.
        tokio::select! {
            biased;
            outcome = work => if outcome.is_ok() || self.closed.get().is_none() {
                return outcome;
            },
            _ = self.closed.wait() => {}
        }
        Err(err!(Aborted, "context {} has been dropped", self.id))
    }

    pub fn close(&self) {
        _ = self.closed.set(());
        self.cancellation.cancel();
        self.close_links();
        for step in std::mem::take(&mut *self.steps.lock()).into_iter().chain([self.id as i64]) {
            self.worker.rendezvous.clear(step);
        }
    }

    /// Also frees a function that waits for another task.
    fn close_links(&self) {
        let links = self.view().map(|view| view.links.clone()).unwrap_or_default();
        links.iter().for_each(|link| link.close(err!(Aborted, "the context has been dropped")));
    }

    pub fn store(&self, op_id: i64, output: i32, handle: Handle) -> Result<()> {
        let charge = Charge::new(TENSOR_OVERHEAD)?;
        let _replaced = self.tensors.lock().insert((op_id, output), (handle, charge));
        Ok(())
    }

    pub fn release(&self, op_id: i64, output: i32) -> Result<()> {
        let removed = self.tensors.lock().remove(&(op_id, output));
        removed.map(drop).ok_or_else(|| err!("there is no tensor {op_id}:{output}"))
    }

    /// The tensor that `input` holds or names, which may be on another task.
    pub fn input(&self, view: &View, input: &Input) -> Result<Handle> {
        let Some(handle) = &input.handle else {
            let tensor = input.tensor.as_ref().ok_or_else(|| err!("an input is empty"))?;
            return Ok(tensor.to_value()?.into());
        };
        let (op_id, output) = (handle.op_id, handle.output_num);
        if let Some((found, _)) = self.tensors.lock().get(&(op_id, output)) {
            return Ok(found.clone());
        }
        let device = &view.devices[view.find(&handle.device)?];
        let link =
            device.link.as_ref().ok_or_else(|| err!("there is no tensor {op_id}:{output}"))?;
        let (dtype, device) = (dtype_from_number(handle.dtype)?, device.name);
        Ok(TaskTensor::new(link, Stored { op_id, output, dtype, device }, None).into_handle())
    }

    pub fn register(&self, request: RegisterFunctionOp) -> Result<()> {
        let main = request.function.ok_or_else(|| err!("the request has no function"))?;
        // A piece comes with copies of what it calls, which mean the same as the originals.
        for def in request.library.into_iter().flat_map(|library| library.function) {
            let name = def.signature.as_ref().map_or("", |signature| &signature.name);
            if self.eager.engine().function(name).is_none() {
                self.define(def)?;
            }
        }
        self.define(main)
    }

    fn define(&self, mut def: FunctionDef) -> Result<()> {
        super::onednn::restore_ops(&mut def);
        let (engine, charge) = (self.eager.engine(), Charge::new(def.encoded_len())?);
        let function = function_from_def(def, &engine.library())?;
        let name = function.name.clone();
        ensure!(tenrec_ops::find(&name).is_none(), "'{name}' is the name of an op");
        if engine.function(&name).is_none_or(|old| *old != function) {
            engine.add_function(Arc::new(function));
            let callers = callers_resolved(&engine.library(), &name)?;
            callers.into_iter().for_each(|caller| engine.add_function(Arc::new(caller)));
        }
        self.functions.lock().insert(name, charge);
        Ok(())
    }

    pub fn remove_function(&self, name: &str) {
        if self.functions.lock().remove(name).is_some() {
            self.eager.engine().remove_function(name);
        }
    }
}

impl Drop for ServerContext {
    fn drop(&mut self) {
        self.close_links();
    }
}
