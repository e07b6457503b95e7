//! Bringing a lost task's state to whatever answers at its address.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tenrec_core::{Bytes, Error, Result, ensure};
use tenrec_recovery::{Loss, Outcome};
use tenrec_runtime::device::Losses;
use tokio::time::{Instant, sleep, timeout_at};

use super::journal::Journal;
use super::{Item, Link};
use crate::messages::{CloseContextRequest, CreateContextRequest, EnqueueRequest, EnqueueResponse};
use crate::net::{self, CLOSE_CONTEXT, CREATE_CONTEXT, Outgoing, STREAMING_ENQUEUE, is_loss};

const RETRY_PERIOD: Duration = Duration::from_millis(100);

pub(crate) struct Recovery {
    /// How long a replacement may take to appear.
    pub patience: Duration,
    pub create: CreateContextRequest,
    pub losses: Losses,
}

impl Recovery {
    pub(super) async fn run(&self, link: &Link, journal: &Journal, reason: &Error) -> Result<()> {
        let outcome = self.rebuild(link, journal).await;
        let (task, is_recovered) = (&link.peer.task, outcome.is_ok());
        tracing::warn!(task, %reason, is_recovered, "lost a worker");
        self.losses.post(Loss {
            device: task.to_string(),
            reason: reason.message().into(),
            outcome: if is_recovered { Outcome::Reopened } else { Outcome::Failed },
        });
        outcome.map_err(|error| error.within("a lost worker was not recovered"))
    }

    async fn rebuild(&self, link: &Link, journal: &Journal) -> Result<()> {
        let items = journal.replay().map_err(|error| link.peer.blame(error))?;
        let deadline = Instant::now() + self.patience;
        loop {
            let late = |_| Err(link.peer.silent_for(self.patience));
            let attempt = async {
                timeout_at(deadline, self.recreate_context(link)).await.unwrap_or_else(late)?;
                tokio::select! {
                    outcome = replay(link, items.clone()) => outcome,
                    error = link.peer.watch(|| true) => Err(error),
                }
            };
            match attempt.await {
                Err(error) if is_loss(&error) && Instant::now() + RETRY_PERIOD < deadline => {}
                outcome => return outcome,
            }
            sleep(RETRY_PERIOD).await;
        }
    }

    /// The old context is still there if only the connection was lost, but how far it got is unknown.
    async fn recreate_context(&self, link: &Link) -> Result<()> {
        let close = CloseContextRequest { context_id: link.context_id(), view_id: u64::MAX };
        link.peer.call::<()>(CLOSE_CONTEXT, close).await?;
        let context_id = net::random();
        link.context_id.store(context_id, Relaxed);
        let create = CreateContextRequest { context_id, ..self.create.clone() };
        link.peer.call(CREATE_CONTEXT, create).await
    }
}

async fn replay(link: &Link, mut items: Vec<Bytes>) -> Result<()> {
    items.push(Item::barrier()?.message);
    let (context_id, mut awaited) = (link.context_id(), items.len());
    let request =
        move |item| Box::new(EnqueueRequest { context_id, queue: vec![item] }) as Outgoing;
    let requests = tokio_stream::iter(items.into_iter().map(request));
    let mut responses = link.peer.open(STREAMING_ENQUEUE, requests).await?;
    while responses.next::<EnqueueResponse>().await?.is_some() {
        awaited = awaited.saturating_sub(1);
    }
    ensure!(awaited == 0, Unavailable, "{} stopped in the middle of a replay", link.peer.task);
    Ok(())
}
