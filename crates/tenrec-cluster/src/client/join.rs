//! Making, updating and closing a client's contexts on its workers.

use std::sync::Arc;
use std::time::Duration;

use tenrec_core::{Code, Result, ensure, err};
use tenrec_runtime::eager::{Context, DeviceName};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::settings::bounded;
use super::{JoinRequest, Settings};
use crate::link::{Link, OpIds, Recovery};
use crate::messages::{
    CloseContextRequest, ContextId, CreateContextRequest, DeviceAttributes, DeviceList,
    KeepAliveResponse, ServerDef, UpdateContextRequest,
};
use crate::net::{
    self, AbortOnDrop, CLOSE_CONTEXT, CREATE_CONTEXT, GET_STATUS, KEEP_ALIVE, Peer, UPDATE_CONTEXT,
};
use crate::topology::{Topology, own_devices, task_of};
use crate::view::View;

const DEFAULT_LEASE: i64 = 600;
const RETRY_PERIOD: Duration = Duration::from_millis(100);
/// A context that is not closed in this time expires by itself.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Membership {
    settings: Settings,
    context_id: u64,
    /// The view of the next change.
    next_view: u64,
}

/// A worker that has answered.
struct ProbedWorker {
    peer: Arc<Peer>,
    devices: Vec<DeviceAttributes>,
    /// The link that goes on serving it.
    kept: Option<Arc<Link>>,
    /// The view that our context there is at.
    view_id: Option<u64>,
}

/// Runs all of `work` at once, and stops at the first error.
async fn all<T: Send + 'static>(
    work: impl IntoIterator<Item = impl Future<Output = Result<T>> + Send + 'static>,
) -> Result<Vec<T>> {
    let tasks: Vec<_> = work.into_iter().map(|work| AbortOnDrop(tokio::spawn(work))).collect();
    let mut results = Vec::with_capacity(tasks.len());
    for task in tasks {
        results.push(task.result().await?);
    }
    Ok(results)
}

/// Waits for a worker to appear, and asks whether it has the context of `old`.
async fn find(peer: Arc<Peer>, old: Option<Arc<Link>>, patience: Duration) -> Result<ProbedWorker> {
    let deadline = Instant::now() + patience;
    let devices = loop {
        match timeout_at(deadline, peer.call::<DeviceList>(GET_STATUS, ())).await {
            Ok(Ok(list)) => break list.devices,
            Ok(Err(error))
                if net::is_loss(&error) && Instant::now() + 2 * RETRY_PERIOD < deadline => {}
            Ok(Err(error)) => return Err(error),
            Err(_) => return Err(peer.silent_for(patience)),
        }
        sleep(RETRY_PERIOD).await;
    };
    if let Some(other) = devices.iter().map(|d| task_of(&d.name)).find(|task| *task != peer.task) {
        return Err(peer.blame(err!("the worker there is {other}")));
    }
    let (mut kept, mut view_id) = (old, None);
    // A journaled link finds out by itself, and its worker has no use for the others' addresses.
    if let Some(context_id) =
        kept.as_ref().filter(|link| !link.is_journaled).map(|l| l.context_id())
    {
        match peer.call::<KeepAliveResponse>(KEEP_ALIVE, ContextId { context_id }).await {
            Ok(response) => view_id = Some(response.view_id),
            Err(error) if matches!(error.code(), Code::Aborted | Code::InvalidArgument) => {
                kept = None
            }
            Err(error) => return Err(error),
        }
    }
    Ok(ProbedWorker { peer, devices, kept, view_id })
}

/// Makes the tensors of `links` stale, and closes their contexts if that can be done quickly.
pub(super) async fn leave(links: Vec<Arc<Link>>, reason: &str) -> Result<()> {
    let close = |link: Arc<Link>| {
        link.close(err!(FailedPrecondition, "the tensor is stale: {reason}"));
        let request = CloseContextRequest { context_id: link.context_id(), view_id: u64::MAX };
        async move {
            _ = timeout(CLOSE_TIMEOUT, link.peer.call::<()>(CLOSE_CONTEXT, request)).await;
            link.peer.disconnect();
            Ok(())
        }
    };
    all(links.into_iter().map(close)).await.map(drop)
}

impl Membership {
    pub fn new(settings: Settings) -> Membership {
        Membership { settings, context_id: net::random(), next_view: 0 }
    }

    /// Gives every task of `joining` a context. Those of the `old` view keep theirs if they can.
    pub async fn reach(
        &mut self,
        context: &Context,
        joining: &JoinRequest,
        old: Option<&View>,
    ) -> Result<View> {
        let (topology, route) = (Topology::new(&joining.server)?, self.settings.route());
        let (own, host) = (&topology.own, task_of(DeviceName::HOST.as_str()));
        ensure!(
            topology.others.iter().all(|task| task.name != host),
            "only the client can be {host}"
        );
        ensure!(
            old.is_none_or(|old| old.topology.own == *own),
            "an update cannot rename the client"
        );
        let patience = bounded(joining.patience.unwrap_or(route.time_limit));
        let found = all(topology.others.iter().map(|task| {
            let link = old.and_then(|old| old.link_to(&task.name).ok()).cloned();
            find(Peer::new(&task.name, &task.address, &route), link, patience)
        }));
        let found = found.await?;
        let mut devices = own_devices(context.engine(), own);
        devices.extend(found.iter().flat_map(|found| found.devices.clone()));

        let lease = if joining.lease > 0 { joining.lease } else { DEFAULT_LEASE };
        let requests = topology.others.iter().map(|task| CreateContextRequest {
            server_def: Some(ServerDef {
                job_name: task.job.clone(),
                task_index: task.index,
                protocol: "grpc".into(),
                cluster_device_filters: None,
                ..joining.server.clone()
            }),
            keep_alive_secs: lease,
            devices: devices.iter().filter(|device| task.sees(&device.name)).cloned().collect(),
            context_id: self.context_id,
            view_id: self.next_view,
            clear_existing_contexts: joining.evicts_others,
        });
        let requests: Vec<_> = requests.collect();
        self.next_view += 1;
        all(found
            .iter()
            .zip(&requests)
            .map(|(found, create)| create_or_update(found, create.clone())))
        .await?;

        let mut links = Vec::new();
        for (found, create) in found.into_iter().zip(requests) {
            found.kept.iter().for_each(|link| link.peer.redirect(&found.peer.address()));
            let open = || {
                Link::open(
                    found.peer,
                    self.context_id,
                    OpIds::of_client(),
                    lease,
                    self.recovery(context, create),
                )
            };
            links.push(found.kept.map_or_else(open, Ok)?);
        }
        let view = View::new(context.engine(), topology, links.clone(), &devices);
        let dropped = old
            .iter()
            .flat_map(|old| &old.links)
            .filter(|old| !links.iter().any(|l| Arc::ptr_eq(l, old)));
        match &view {
            Ok(view) => retire(dropped.cloned(), view).await?,
            Err(_) if old.is_none() => leave(links, "the cluster was not joined").await?,
            Err(_) => {}
        }
        view
    }

    fn recovery(&self, context: &Context, create: CreateContextRequest) -> Option<Recovery> {
        let create = CreateContextRequest { clear_existing_contexts: false, ..create };
        Some(Recovery {
            patience: bounded(self.settings.recovery?),
            create,
            losses: context.engine().losses().clone(),
        })
    }
}

/// Makes a context on a new worker, or tells an old one of the change.
fn create_or_update(
    found: &ProbedWorker,
    create: CreateContextRequest,
) -> impl Future<Output = Result<()>> + use<> {
    let (peer, is_kept, view_id) = (found.peer.clone(), found.kept.is_some(), found.view_id);
    async move {
        match view_id {
            // It counts from its own view, which an update that failed halfway may have left behind.
            Some(view_id) => {
                let CreateContextRequest { server_def, devices, context_id, .. } = create;
                let view_id = view_id.wrapping_add(1);
                let update = UpdateContextRequest { server_def, devices, context_id, view_id };
                peer.call(UPDATE_CONTEXT, update).await
            }
            None if is_kept => Ok(()),
            None => peer.call(CREATE_CONTEXT, create).await,
        }
    }
}

/// Lets go of the links that `view` no longer has.
async fn retire(links: impl Iterator<Item = Arc<Link>>, view: &View) -> Result<()> {
    let (replaced, removed): (Vec<_>, _) =
        links.partition(|link| view.link_to(&link.peer.task).is_ok());
    // The context of the same id at its address is the new one, and must stay.
    for link in replaced {
        link.close(err!(FailedPrecondition, "the tensor is stale: the worker has been replaced"));
    }
    leave(removed, "the worker has left the cluster").await
}
