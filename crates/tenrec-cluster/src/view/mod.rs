//! A cluster as one of its tasks sees it between two updates, and the running of ops on it.

mod call;
mod copy;
mod offer;
mod tensor;

use std::sync::Arc;

pub(crate) use offer::TensorServer;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tenrec_core::{DType, Result, err};
use tenrec_ops::{AttrValue, Attrs, Call, Run, Variable};
use tenrec_runtime::eager::{Callee, Context, DeviceName, DeviceSpec, Handle, Handles, Operation};
use tenrec_runtime::{DeviceId, Engine};
pub(crate) use tensor::TaskTensor;

use crate::link::{self, Effect, Item, Link, Origin, Stored};
use crate::messages::DeviceAttributes;
use crate::split::{self, Plans};
use crate::topology::{Topology, own_devices, task_of};

#[derive(Clone)]
pub(crate) struct Device {
    pub name: DeviceName,
    pub spec: DeviceSpec,
    pub incarnation: u64,
    /// `None` for one of our own, whose position in the view is its [`DeviceId`].
    pub link: Option<Arc<Link>>,
}

impl Device {
    pub fn task(&self) -> &'static str {
        task_of(self.name.as_str())
    }
}

/// A call, and the position in a view of the device that it is placed on.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub context: &'a Context,
    pub callee: &'a Callee,
    pub attrs: &'a Attrs,
    pub inputs: &'a [Handle],
    pub device: usize,
}

pub(crate) struct View {
    pub engine: Arc<Engine>,
    pub topology: Topology,
    /// One for each of the other tasks, in order.
    pub links: Vec<Arc<Link>>,
    /// Our own come first.
    pub devices: Vec<Device>,
    by_name: FxHashMap<&'static str, usize>,
    pub plans: Mutex<Plans>,
    /// A task that serves others offers its tensors here, for them to fetch.
    pub tensor_server: Option<TensorServer>,
}

impl View {
    /// `devices` are those of other tasks that may be used.
    pub fn new(
        engine: &Arc<Engine>,
        topology: Topology,
        links: Vec<Arc<Link>>,
        devices: &[DeviceAttributes],
    ) -> Result<View> {
        let by_task: FxHashMap<_, _> =
            links.iter().map(|link| (&link.peer.task[..], link)).collect();
        let device = |described: &DeviceAttributes, link| -> Result<Device> {
            let (spec, incarnation) = (DeviceSpec::parse(&described.name)?, described.incarnation);
            Ok(Device { name: DeviceName::intern(&described.name)?, spec, incarnation, link })
        };
        let own = own_devices(engine, &topology.own);
        let others = devices.iter().filter_map(|described| {
            Some(device(described, Some(Arc::clone(by_task.get(task_of(&described.name))?))))
        });
        let devices: Vec<_> =
            own.iter().map(|own| device(own, None)).chain(others).collect::<Result<_>>()?;
        let by_name = devices.iter().map(|device| device.name.as_str()).zip(0..).collect();
        Ok(View {
            engine: engine.clone(),
            topology,
            links,
            devices,
            by_name,
            plans: Mutex::default(),
            tensor_server: None,
        })
    }

    pub fn link_to(&self, task: &str) -> Result<&Arc<Link>> {
        let found = self.links.iter().find(|link| link.peer.task == task);
        found.ok_or_else(|| err!("{task} is not in the cluster"))
    }

    pub fn matching(&self, request: &DeviceSpec) -> Option<usize> {
        self.devices.iter().position(|device| request.matches(&device.spec))
    }

    pub fn find(&self, name: &str) -> Result<usize> {
        if let Some(&found) = self.by_name.get(name) {
            return Ok(found);
        }
        let own = &self.topology.own;
        self.matching(&DeviceSpec::parse(name)?).ok_or_else(|| err!("{own} sees no device {name}"))
    }

    /// The device of a tensor on another task, or else our first.
    pub fn home_of(&self, handle: &Handle) -> Result<usize> {
        let Some(held) = TaskTensor::of(handle) else { return Ok(DeviceId::CPU.0) };
        held.check()?;
        let (device, found) = (held.stored.device, self.find(held.stored.device.as_str())?);
        let is_ours = self.devices[found].link.as_ref().is_some_and(|l| Arc::ptr_eq(l, &held.link));
        is_ours.then_some(found).ok_or_else(|| err!("a tensor is on another context's {device}"))
    }

    pub fn same_task(&self, a: usize, b: usize) -> bool {
        let link = |device: usize| self.devices[device].link.as_ref().map(Arc::as_ptr);
        link(a) == link(b)
    }

    /// Runs or queues a call.
    pub fn run(&self, request: Request<'_>) -> Result<Handles> {
        self.route(request)?.map_or_else(|| self.run_here(request), Ok)
    }

    pub fn run_here(&self, request: Request<'_>) -> Result<Handles> {
        let Request { context, callee, attrs, inputs, device } = request;
        let (context, inputs) = (context.clone(), inputs.iter().cloned());
        let mut operation = Operation::complete(context, callee.clone(), attrs.clone(), inputs);
        operation.set_device(self.engine.devices()[device].short_name())?;
        operation.execute(usize::MAX)
    }

    /// Like [`run`](Self::run), but `None` if it runs as it is on its device, one of our own.
    pub fn route(&self, request: Request<'_>) -> Result<Option<Handles>> {
        let Request { context, callee, attrs, inputs, device } = request;
        let op = match callee {
            Callee::Function(function) => return self.call(function, request),
            Callee::Op(op) => op,
        };
        let bind = || {
            let dtypes: Vec<_> = inputs.iter().map(Handle::dtype).collect();
            op.bind_to(attrs, &dtypes).map_err(|error| error.within(op.name))
        };
        if split::callees(attrs).next().is_some()
            && let call @ Call { run: Run::Flow(_), .. } = bind()?
        {
            return self.control(context, &call, inputs, device).map(Some);
        }
        // A resource cannot move, so its op does.
        let resource = inputs.iter().find(|input| input.dtype() == DType::Resource);
        let home = resource.map(|resource| self.home_of(resource)).transpose()?;
        let target = home.filter(|&home| !self.same_task(home, device)).unwrap_or(device);
        match &self.devices[target].link {
            Some(link) => self.send(link, &bind()?, inputs, target).map(Some),
            None if target == device => Ok(None),
            None => self.run_here(Request { device: target, ..request }).map(Some),
        }
    }

    fn send(
        &self,
        link: &Arc<Link>,
        call: &Call,
        inputs: &[Handle],
        device: usize,
    ) -> Result<Handles> {
        let (name, signature, mut attrs) = (call.op.name, call.op.signature(), call.attrs.clone());
        // The task knows the defaults, and an older one may not know every attr.
        attrs.retain(|name| {
            let value = call.attrs.get(name);
            matches!(value, Some(AttrValue::Type(_)))
                || signature.attr(name).is_none_or(|attr| attr.default.as_ref() != value)
        });
        let (mut origin, mut is_pinned) = (Origin::Repeatable, false);
        if name == "VarHandleOp" {
            origin = Origin::Variable(call.attrs.dtype("dtype")?);
            let (container, shared) =
                (call.attrs.str("container")?, call.attrs.str("shared_name")?);
            is_pinned = link.is_journaled
                && shared != Variable::ANONYMOUS
                && link.pinned.lock().insert(format!("{device} {container} {shared}"));
        } else if !split::is_repeatable(call.op, &call.attrs) {
            origin = Origin::Unique;
        }
        let dtypes = call.outputs.iter().map(|port| port.carried()).collect();
        let work = Work { name, attrs: &attrs, dtypes, origin, is_pinned };
        self.enqueue(link, work, inputs, device)
    }

    /// Queues `work` behind the copies of its inputs.
    fn enqueue(
        &self,
        link: &Arc<Link>,
        work: Work<'_>,
        inputs: &[Handle],
        device: usize,
    ) -> Result<Handles> {
        let inputs = inputs.iter().map(|input| Ok(self.bring(input, link, device)?.input()));
        let inputs = inputs.collect::<Result<_>>()?;
        let (op_id, device, origin) =
            (link.ids.lock().next()?, self.devices[device].name, work.origin);
        let command = link::run(op_id, work.name, work.attrs, inputs, device.as_str())?;
        let effect = Effect::Makes { op_id, dtypes: work.dtypes.clone(), device, origin };
        let slot = link.submit(Item::new(command, effect)?)?;
        let output = |(dtype, output)| {
            let stored = Stored { op_id, output, dtype, device };
            let mut held = TaskTensor::new(link, stored, Some(slot.clone()));
            held.is_owned = !work.is_pinned;
            held.into_handle()
        };
        Ok(work.dtypes.into_iter().zip(0..).map(output).collect())
    }

    /// Waits for all tasks, and returns the first error that has not been reported.
    pub fn wait(&self) -> Result<()> {
        let barriers: Vec<_> = self.links.iter().map(|link| (link, link.barrier())).collect();
        let outcomes: Vec<_> = barriers.into_iter().map(|(link, it)| link.finish(it?)).collect();
        outcomes.into_iter().collect()
    }
}

/// An op or a function for another task.
struct Work<'a> {
    name: &'a str,
    attrs: &'a Attrs,
    dtypes: Vec<DType>,
    origin: Origin,
    /// Whether its outputs are never released.
    is_pinned: bool,
}
