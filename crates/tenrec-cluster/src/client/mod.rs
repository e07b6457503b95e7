//! A context's side of a cluster.

mod join;
mod settings;

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use join::Membership;
use parking_lot::{Mutex, RwLock};
pub use settings::Settings;
use tenrec_core::{Result, err};
use tenrec_runtime::DeviceId;
use tenrec_runtime::eager::{
    Context, DeviceName, DeviceSpec, Handle, Handles, Located, Operation, Remote,
};

use crate::messages::{DeviceList, ServerDef};
use crate::net::{self, GET_STATUS};
use crate::view::{Request, View};

/// A request to join a cluster, or to follow a change in it.
#[derive(Clone)]
pub struct JoinRequest {
    pub server: ServerDef,
    /// How many seconds a worker keeps the context of a client that has fallen silent. If it is
    /// not positive, that is ten minutes.
    pub lease: i64,
    /// How long the workers may take to appear. The default is the settings' time limit.
    pub patience: Option<Duration>,
    /// Whether the workers drop the contexts of all other clients.
    pub evicts_others: bool,
}

#[derive(Default)]
pub struct Client {
    view: RwLock<Option<Arc<View>>>,
    /// A worker's own contexts have a view and no membership. Changes take turns under this lock.
    membership: Mutex<Option<Membership>>,
}

impl Client {
    pub(crate) fn of(context: &Context) -> Result<&Client> {
        let remote: &dyn Any = &**context.remote_or(|| Arc::new(Client::default()));
        remote
            .downcast_ref()
            .ok_or_else(|| err!(Internal, "the context has another kind of cluster"))
    }

    fn joined(context: &Context) -> Result<&Client> {
        context.remote().ok_or_else(not_joined).and_then(|_| Client::of(context))
    }

    /// Gives `context` the devices of a cluster. Its tensors in an earlier one become stale. If
    /// this fails, nothing has changed.
    pub fn join(context: &Context, joining: &JoinRequest, settings: Settings) -> Result<()> {
        let client = Client::of(context)?;
        let mut membership = client.membership.lock();
        _ = context.executor().wait();
        let mut new = Membership::new(settings);
        let view = net::block_on(new.reach(context, joining, None))?;
        *membership = Some(new);
        if let Some(old) = client.set_view(view) {
            _ = net::block_on(join::leave(
                old.links.clone(),
                "the context has joined another cluster",
            ));
        }
        Ok(())
    }

    /// Follows added, removed and replaced workers. Tensors on the others stay.
    pub fn update(context: &Context, joining: &JoinRequest) -> Result<()> {
        let client = Client::joined(context)?;
        let mut membership = client.membership.lock();
        let (membership, old) = (membership.as_mut().ok_or_else(not_joined)?, client.view()?);
        _ = context.executor().wait();
        client.set_view(net::block_on(membership.reach(context, joining, Some(&old)))?);
        Ok(())
    }

    /// Whether some worker answers for `task`, even one that has been restarted.
    pub fn is_alive(context: &Context, task: &str) -> Result<bool> {
        let (view, request) = (Client::joined(context)?.view()?, DeviceSpec::parse(task)?);
        let found = view.matching(&request).filter(|_| request.job.is_some());
        let found = found.ok_or_else(|| err!("there is no task '{task}' in the cluster"))?;
        let Some(link) = &view.devices[found].link else { return Ok(true) };
        net::block_on(async { Ok(link.peer.call::<DeviceList>(GET_STATUS, ()).await.is_ok()) })
    }

    pub(crate) fn view(&self) -> Result<Arc<View>> {
        self.view.read().clone().ok_or_else(not_joined)
    }

    pub(crate) fn set_view(&self, view: View) -> Option<Arc<View>> {
        self.view.write().replace(Arc::new(view))
    }
}

fn not_joined() -> tenrec_core::Error {
    err!(FailedPrecondition, "the context has not joined a cluster")
}

impl Drop for Client {
    fn drop(&mut self) {
        if let (Some(view), Some(_)) = (self.view.get_mut(), self.membership.get_mut())
            && net::runtime().is_ok()
        {
            // What is queued may write files.
            _ = view.wait();
            _ = net::block_on(join::leave(view.links.clone(), "the context has been deleted"));
        }
    }
}

impl Remote for Client {
    fn devices(&self) -> Vec<DeviceName> {
        self.view().iter().flat_map(|view| &view.devices).map(|device| device.name).collect()
    }

    fn locate(&self, request: &DeviceSpec) -> Option<Located> {
        let view = self.view().ok()?;
        let found = view.matching(request)?;
        Some(match view.devices[found].link {
            Some(_) => Located::There(view.devices[found].name),
            None => Located::Here(DeviceId(found)),
        })
    }

    fn execute(&self, operation: &Operation, on: Located) -> Result<Option<Handles>> {
        let Some(view) = self.view.read().clone() else { return Ok(None) };
        let device = match on {
            Located::Here(id) => id.0,
            Located::There(name) => view.find(name.as_str())?,
        };
        let (context, callee) = (operation.context(), operation.callee());
        let (attrs, inputs) = (&operation.attrs(), operation.inputs());
        view.route(Request { context, callee, attrs, inputs, device })
    }

    fn copy_to(&self, handle: &Handle, device: DeviceName) -> Result<Handle> {
        let view = self.view()?;
        view.copy_to(handle, view.find(device.as_str())?)
    }

    fn wait(&self) -> Result<()> {
        self.view().map_or(Ok(()), |view| view.wait())
    }
}
