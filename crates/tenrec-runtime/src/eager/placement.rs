//! Deciding where an op runs, and moving tensors between devices.

use std::io::Write;
use std::sync::atomic::Ordering;

use tenrec_core::{Buffer, DType, Result, Value, Values, bail, ensure, err};
use tenrec_graph::Function;

use super::custom::Registered;
use super::{Context, DeviceName, DeviceSpec, Handle, Handles, Located, Operation};
use crate::device::DeviceId;

/// What happens when an op's input is on another device. The numbers are those of the C API.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PlacementPolicy {
    /// It is an error.
    Explicit = 0,
    /// The input is copied, with a line on standard error.
    Warn = 1,
    /// The input is copied.
    #[default]
    Silent = 2,
    /// An int32 input is copied, and any other is an error.
    SilentForInt32 = 3,
}

/// One of the engine's devices.
#[derive(Clone, Copy)]
pub(super) struct LocalDevice {
    pub id: DeviceId,
    pub name: DeviceName,
    /// Where its outputs in host memory are said to be.
    pub host: DeviceName,
}

impl LocalDevice {
    /// Where an output really is: what the device could not compute was left on the host. A
    /// resource belongs where it was made, since that is where its ops will run.
    #[inline]
    pub fn location_of(self, value: &Value) -> DeviceName {
        match value.buffer() {
            Some(Buffer::Device(_)) => self.name,
            None if value.dtype() == DType::Resource => self.name,
            _ => self.host,
        }
    }

    #[inline(always)]
    pub fn adopt(self, output: Value) -> Handle {
        let location = self.location_of(&output);
        Handle::ready(output, location)
    }

    /// Makes the pending `outputs` of an op ready, or poisons them.
    pub fn settle(self, outputs: &[Handle], values: Result<Values>) {
        match values {
            Ok(values) => outputs.iter().zip(values).for_each(|(output, value)| {
                let location = self.location_of(&value);
                output.settle(Ok((value, location)));
            }),
            Err(error) => outputs.iter().for_each(|output| output.settle(Err(error.clone()))),
        }
    }
}

pub(super) enum Placement {
    Local(LocalDevice),
    Custom(Registered),
    Remote(DeviceName),
}

impl Context {
    /// A handle for `value`, which is on `device` or on the host.
    pub fn adopt(&self, value: Value, device: DeviceId) -> Handle {
        self.0.known_locals().get(device.0).map_or(self.0.default, |(local, _)| *local).adopt(value)
    }

    /// The policy in force on this thread.
    pub fn placement_policy(&self) -> PlacementPolicy {
        self.overridden(|overrides| overrides.policy).unwrap_or(self.0.policy)
    }

    pub fn set_thread_placement_policy(&self, policy: PlacementPolicy) {
        self.set_override(|overrides| overrides.policy = Some(policy));
    }

    /// The default device if it matches, or else the first that does.
    pub(super) fn find_device(&self, request: &DeviceSpec) -> Result<Placement> {
        let is_gpu = request.may_be_local_gpu();
        let locals = if is_gpu { self.0.all_locals() } else { self.0.known_locals() };
        let matching = locals.iter().filter(|(_, spec)| request.matches(spec));
        let best = matching.min_by_key(|(local, _)| local.name != self.0.default.name);
        let found = best.map(|(local, _)| Placement::Local(*local));
        let found = found.or_else(|| self.find_custom(request).map(Placement::Custom));
        found.or_else(|| self.find_in_cluster(request)).ok_or_else(|| {
            let names: Vec<_> = self.devices().map(DeviceName::as_str).collect();
            err!("no device matches '{request}': the devices are {}", names.join(", "))
        })
    }

    /// The GPU that nodes of `function` are placed on. All of it runs there.
    pub(super) fn device_for(&self, function: &Function) -> Option<LocalDevice> {
        let id = self.engine().devices.gpu_for(function.body.nodes())?;
        Some(self.0.all_locals().get(id.0)?.0)
    }

    fn find_in_cluster(&self, request: &DeviceSpec) -> Option<Placement> {
        Some(match self.remote()?.locate(request)? {
            Located::Here(id) => Placement::Local(self.0.all_locals().get(id.0)?.0),
            Located::There(name) => Placement::Remote(name),
        })
    }

    /// Hands the cluster an operation that is placed here, in case parts of it belong elsewhere.
    pub(super) fn spread(
        &self,
        operation: &Operation,
        local: LocalDevice,
    ) -> Result<Option<Handles>> {
        self.remote().map_or(Ok(None), |remote| remote.execute(operation, Located::Here(local.id)))
    }

    pub(super) fn execute_on(&self, operation: &Operation, device: DeviceName) -> Result<Handles> {
        let run = self.remote().map(|remote| remote.execute(operation, Located::There(device)));
        run.transpose()?.flatten().ok_or_else(|| err!("{device} is not in this context's cluster"))
    }

    /// The common case of [`place`](Self::place): nothing draws `operation` off the default device.
    #[inline]
    pub(super) fn is_at_default(&self, operation: &Operation) -> bool {
        let is_there = |input: &Handle| input.expected_device() == self.0.default.name;
        operation.device().is_none()
            && operation.inputs().iter().all(is_there)
            && self.remote().is_none()
    }

    /// Chooses the device for `operation`, and checks that its inputs may go there. A resource
    /// decides first, then the request, then an input on a custom or a remote device.
    pub(super) fn place(&self, operation: &Operation) -> Result<Placement> {
        let requested = match operation.device().map(|request| self.find_device(request)) {
            Some(Err(_)) if self.0.soft_placement.load(Ordering::Relaxed) => None,
            found => found.transpose()?,
        };
        let resources = || operation.inputs().iter().filter(|x| x.dtype() == DType::Resource);
        let claimant = match (claimant(operation, resources())?, &requested) {
            (None, None) => claimant(operation, operation.inputs().iter())?,
            (claimant, _) => claimant,
        };
        let remote_home = || {
            let mut inputs = resources().chain(operation.inputs());
            inputs.find(|x| x.is_remote() || x.dtype() == DType::Resource).filter(|x| x.is_remote())
        };
        let local = match (claimant, requested) {
            (Some(custom), _) | (_, Some(Placement::Custom(custom))) => {
                return Ok(Placement::Custom(custom));
            }
            // The cluster moves an op on to where its resource is, and splits a function.
            (_, Some(Placement::Remote(device))) => return self.place_remotely(operation, device),
            (_, Some(Placement::Local(local))) => local,
            (None, None) if let Some(home) = remote_home() => {
                return self.place_remotely(operation, home.expected_device());
            }
            (None, None) => {
                let mut locals = self.0.known_locals().iter().map(|(local, _)| *local);
                let home = resources().next().map(Handle::expected_device);
                locals.find(|local| Some(local.name) == home).unwrap_or(self.0.default)
            }
        };
        self.check_copies(operation, local.name)?;
        Ok(Placement::Local(local))
    }

    fn place_remotely(&self, operation: &Operation, device: DeviceName) -> Result<Placement> {
        self.check_copies(operation, device).map(|()| Placement::Remote(device))
    }

    /// `device`, or the CPU if that has taken over from it. The program did not ask for the move,
    /// so it breaks no placement policy.
    fn stand_in(&self, device: DeviceName) -> DeviceName {
        let has_moved = |local: &LocalDevice| self.engine().serving(local.id) != local.id;
        let mut locals = self.0.known_locals().iter().map(|(local, _)| local);
        if locals.any(|local| local.name == device && has_moved(local)) {
            DeviceName::HOST
        } else {
            device
        }
    }

    fn check_copies(&self, operation: &Operation, target: DeviceName) -> Result<()> {
        let (policy, op) = (self.placement_policy(), operation.callee().name());
        for (position, input) in operation.inputs().iter().enumerate() {
            let (source, dtype) = (input.expected_device(), input.dtype());
            // Strings and objects never leave the host, and a custom device does its own copying.
            if source == target || dtype.is_opaque() || input.custom_content().is_some() {
                continue;
            }
            if self.stand_in(source) == self.stand_in(target) {
                continue;
            }
            let fact = format_args!("{op} runs on {target}, but input {position} is on {source}");
            match policy {
                PlacementPolicy::Silent => {}
                PlacementPolicy::SilentForInt32 if dtype == DType::I32 => {}
                PlacementPolicy::Warn => _ = writeln!(std::io::stderr(), "tenrec: {fact}"),
                _ => bail!("{fact}: copy it there, or choose the silent placement policy"),
            }
        }
        Ok(())
    }

    /// The tensor on the device that matches `device`. Devices that share memory do not copy.
    pub fn copy_to(&self, handle: &Handle, device: &str) -> Result<Handle> {
        match self.find_device(&DeviceSpec::parse(device)?)? {
            Placement::Custom(custom) if handle.expected_device() == custom.name => {
                Ok(handle.clone())
            }
            Placement::Custom(custom) if handle.custom_content().is_some() => {
                self.copy_out(handle, custom.name)
            }
            Placement::Custom(custom) => custom.device.copy_in(self, handle),
            Placement::Remote(device) => {
                let remote = self.remote().ok_or_else(|| err!(Internal, "the cluster is gone"))?;
                remote.copy_to(handle, device)
            }
            Placement::Local(local) if handle.custom_content().is_some() => {
                self.copy_out(handle, local.name)
            }
            Placement::Local(local) if handle.device() == local.name => Ok(handle.clone()),
            Placement::Local(local) => {
                let value = self.engine().copy_to(handle.value()?.clone(), local.id).wait();
                self.engine().losses().report();
                Ok(local.adopt(value?))
            }
        }
    }
}

/// The one custom device that holds some of `inputs` and wants `operation`.
fn claimant<'a>(
    operation: &Operation,
    inputs: impl Iterator<Item = &'a Handle>,
) -> Result<Option<Registered>> {
    let mut first: Option<Registered> = None;
    for input in inputs {
        let Some((_, owner)) = Context::owner(input)? else { continue };
        if owner.device.claims(operation)? {
            let (op, name) = (operation.callee().name(), owner.name);
            let other = first.get_or_insert(owner).name;
            ensure!(other == name, "{op} has inputs on both {other} and {name}: place it on one");
        }
    }
    Ok(first)
}
