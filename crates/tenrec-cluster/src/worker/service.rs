//! The worker's gRPC methods, and the life of its contexts.

use std::sync::Arc;

use tenrec_core::{Result, bail, ensure, err};
use tokio::sync::SetOnce;

use super::{ServerContext, Shared};
use crate::messages::{
    CloseContextRequest, ContextId, CreateContextRequest, CreateContextResponse, DeviceList,
    EnqueueRequest, HealthCheckRequest, HealthCheckResponse, KeepAliveResponse,
    RunComponentFunctionRequest, UpdateContextRequest,
};
use crate::net::{self, Call, Service, Tls};

const SERVING: i32 = 1;
const SERVICE_UNKNOWN: i32 = 3;

impl Service for Shared {
    fn tls(&self) -> Option<&Tls> {
        self.route.tls.as_ref()
    }

    fn max_message(&self) -> usize {
        self.limits.message_bytes
    }

    fn stopping(&self) -> &SetOnce<()> {
        &self.stopping
    }

    async fn answer(self: Arc<Self>, mut call: Call) -> Result<()> {
        let devices = || self.devices.clone();
        match &*call.method {
            net::STREAMING_ENQUEUE | net::ENQUEUE => self.enqueue(call).await,
            net::RECV_TENSOR => {
                let response = self.recv_tensor(call.request().await?).await?;
                call.reply(response).await
            }
            net::RUN_COMPONENT => {
                let request: RunComponentFunctionRequest = call.request().await?;
                let reply = self.context(request.context_id)?.run_piece(request).await?;
                call.reply(reply).await
            }
            net::GET_STATUS => {
                call.request::<()>().await?;
                call.reply(DeviceList { devices: devices() }).await
            }
            net::CREATE_CONTEXT => {
                self.create(&call.request().await?)?;
                call.reply(CreateContextResponse { devices: devices() }).await
            }
            net::UPDATE_CONTEXT => {
                let request: UpdateContextRequest = call.request().await?;
                self.context(request.context_id)?.update(&request)?;
                call.reply(DeviceList { devices: devices() }).await
            }
            net::KEEP_ALIVE => {
                let context = self.context(call.request::<ContextId>().await?.context_id)?;
                call.reply(KeepAliveResponse { view_id: context.view_id() }).await
            }
            // Every item has run by the time of its reply.
            net::WAIT_QUEUE_DONE => {
                self.context(call.request::<ContextId>().await?.context_id)?;
                call.reply(()).await
            }
            net::CLOSE_CONTEXT => {
                let CloseContextRequest { context_id, view_id } = call.request().await?;
                self.evict(
                    |context| context.id == context_id && context.view_id() <= view_id,
                    "closed",
                );
                call.reply(()).await
            }
            net::HEALTH_CHECK | net::HEALTH_WATCH => health(call).await,
            other => bail!(Unimplemented, "there is no method {other}"),
        }
    }
}

async fn health(mut call: Call) -> Result<()> {
    let HealthCheckRequest { service } = call.request().await?;
    let is_known =
        matches!(&*service, "" | "tensorflow.WorkerService" | "tensorflow.eager.EagerService");
    let is_watched = call.method == net::HEALTH_WATCH;
    ensure!(is_known || is_watched, NotFound, "there is no service '{service}'");
    call.reply(HealthCheckResponse { status: if is_known { SERVING } else { SERVICE_UNKNOWN } })
        .await?;
    // The only change is the end, which the server announces to every call.
    if is_watched { std::future::pending().await } else { Ok(()) }
}

impl Shared {
    fn context(&self, id: u64) -> Result<Arc<ServerContext>> {
        // A client that is told of its context takes an earlier error for an op's own.
        ensure!(self.stopping.get().is_none(), Unavailable, "the worker is stopping");
        let unknown = || {
            err!(Aborted, "there is no context {id}: it has expired, or the worker was restarted")
        };
        self.contexts
            .lock()
            .get(&id)
            .cloned()
            .inspect(|context| context.renew())
            .ok_or_else(unknown)
    }

    async fn enqueue(&self, mut call: Call) -> Result<()> {
        while let Some(request) = call.next::<EnqueueRequest>().await? {
            let context = self.context(request.context_id)?;
            let response = context.while_open(context.run_queue(request.queue)).await?;
            call.reply(response).await?;
        }
        Ok(())
    }

    fn create(self: &Arc<Self>, request: &CreateContextRequest) -> Result<()> {
        let (id, view) = (request.context_id, request.view_id);
        if let Ok(old) = self.context(id) {
            ensure!(old.view_id() <= view, "context {id} is at view {}, not {view}", old.view_id());
        }
        let context = ServerContext::new(self, request)?;
        self.evict(|other| other.id == id || request.clear_existing_contexts, "replaced");
        let (mut contexts, limit) = (self.contexts.lock(), self.limits.contexts);
        ensure!(contexts.len() < limit, ResourceExhausted, "the worker has its {limit} contexts");
        contexts.insert(id, context.clone());
        tracing::info!(context = id, view, "context created");
        let worker = self.clone();
        tokio::spawn(async move {
            if context.while_open(context.expiry()).await.is_ok() {
                worker.evict(|other| std::ptr::eq(other, &*context), "expired");
            }
        });
        Ok(())
    }

    pub(super) fn evict(&self, pick: impl Fn(&ServerContext) -> bool, reason: &str) {
        let evicted: Vec<_> = self.contexts.lock().extract_if(|_, context| pick(context)).collect();
        for (id, context) in evicted {
            context.close();
            tracing::info!(context = id, reason, "context dropped");
        }
    }
}
