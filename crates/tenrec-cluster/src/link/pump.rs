//! The network thread's side of a link: it streams the queue to the task, and settles the replies.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use parking_lot::Mutex;
use tenrec_core::{Error, Result, ensure, err};
use tokio::sync::mpsc;
use tokio_stream::Stream;

use super::journal::Journal;
use super::{Effect, Item, Link, Origin, Recovery, Slot, has_failed};
use crate::messages::{ContextId, EnqueueRequest, EnqueueResponse, KeepAliveResponse};
use crate::net::{Failure, KEEP_ALIVE, Outgoing, STREAMING_ENQUEUE, is_loss};

/// Losses in a row, with no reply between them, after which the work itself is blamed.
const MAX_FRUITLESS_RECOVERIES: usize = 3;
/// With a journal, sending stops this far ahead of the replies, so that a checkpoint that falls
/// due is soon taken.
const JOURNALED_WINDOW: usize = 256;

pub(super) async fn run(link: Arc<Link>, lease: i64, recovery: Option<Recovery>) {
    let journal = recovery.is_some().then(Journal::default);
    let pump = Pump { link: &link, recovery, journal: Mutex::new(journal), losses: Mutex::new(0) };
    tokio::select! {
        () = pump.run() => {}
        () = keep_alive(&link, lease) => {}
        _ = link.closed.wait() => {}
    }
}

async fn keep_alive(link: &Link, lease: i64) {
    if lease <= 0 {
        return std::future::pending().await;
    }
    loop {
        tokio::time::sleep(Duration::from_secs(lease as u64) / 3).await;
        // Releases that have waited for other work go now.
        link.has_work.notify_one();
        has_context(link).await;
    }
}

/// Whether the task answers, and still has our context. Asking renews its lease.
async fn has_context(link: &Link) -> bool {
    let request = ContextId { context_id: link.context_id() };
    link.peer.call::<KeepAliveResponse>(KEEP_ALIVE, request).await.is_ok()
}

struct Requests(mpsc::UnboundedReceiver<Outgoing>);

impl Stream for Requests {
    type Item = Outgoing;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Outgoing>> {
        self.0.poll_recv(cx)
    }
}

/// What the writer of a stream does next.
enum Next {
    Send(EnqueueRequest),
    /// The last request before a checkpoint.
    Finish(EnqueueRequest),
    Await(Slot),
    Rest,
}

struct Pump<'a> {
    link: &'a Link,
    recovery: Option<Recovery>,
    /// Taken out for a checkpoint or a replay, during which nothing else runs.
    journal: Mutex<Option<Journal>>,
    losses: Mutex<usize>,
}

impl Pump<'_> {
    async fn run(&self) {
        // Why the task's state may differ from the journal's.
        let mut doubt = None;
        loop {
            while self.link.state.lock().unsent.is_empty() {
                self.link.has_work.notified().await;
            }
            if let Some(reason) = &doubt
                && let Err(error) = self.recover(reason).await
            {
                self.give_up(&error);
                continue;
            }
            doubt = None;
            let outcome = async {
                self.checkpoint().await?;
                self.run_stream().await
            };
            let Err(failure) = outcome.await else { continue };
            let is_lost = match &failure {
                Failure::Noticed(error) => is_loss(error),
                Failure::Answered(error) => is_loss(error) && !has_context(self.link).await,
            };
            match Error::from(failure) {
                error if !is_lost => self.refused(&error),
                error if self.recovery.is_none() => self.give_up(&error),
                error => {
                    let state = &mut *self.link.state.lock();
                    while let Some(item) = state.sent.pop_back() {
                        state.unsent.push_front(item);
                    }
                    doubt = Some(error);
                }
            }
        }
    }

    async fn checkpoint(&self) -> Result<()> {
        let due = self.journal.lock().take_if(|journal| journal.is_due());
        let Some(mut journal) = due else { return Ok(()) };
        let outcome = journal.checkpoint(self.link).await;
        *self.journal.lock() = Some(journal);
        outcome
    }

    async fn recover(&self, reason: &Error) -> Result<()> {
        let losses = std::mem::take(&mut *self.losses.lock());
        if losses == MAX_FRUITLESS_RECOVERIES {
            return Err(reason.clone().within(format_args!("lost after {losses} recoveries")));
        }
        let (Some(recovery), Some(journal)) = (&self.recovery, self.journal.lock().take()) else {
            return Err(reason.clone());
        };
        let outcome = recovery.run(self.link, &journal, reason).await;
        *self.journal.lock() = Some(journal);
        outcome.map(|()| *self.losses.lock() = losses + 1)
    }

    fn record(&self, items: impl IntoIterator<Item = Item>) {
        if let Some(journal) = &mut *self.journal.lock() {
            items.into_iter().for_each(|item| journal.record(item));
        }
    }

    /// Whether the task has freed things is unknown, and it fails a second attempt.
    fn give_up(&self, error: &Error) {
        let freeing = self.link.fail_all(error).into_iter();
        self.record(freeing.filter(|item| !item.frees().is_some_and(has_failed)));
    }

    /// The task has failed the oldest request, after freeing what that began with.
    fn refused(&self, error: &Error) {
        let state = &mut *self.link.state.lock();
        let done = state.sent.iter().take_while(|item| item.frees().is_some()).count();
        let has_sent = !state.sent.is_empty();
        self.record(state.sent.drain(..done));
        if let (Some(journal), Some(failed)) = (&mut *self.journal.lock(), state.sent.front()) {
            journal.record_failure(failed);
        }
        let rest = state.sent.drain(..).chain(state.unsent.drain(..)).collect();
        let freeing = self.link.fail(state, rest, error);
        state.unsent.extend(freeing.into_iter().filter(|_| has_sent));
    }

    /// Runs one stream. It ends well only to make way for a checkpoint.
    async fn run_stream(&self) -> Result<(), Failure> {
        let (link, (sender, receiver)) = (self.link, mpsc::unbounded_channel());
        let read = async {
            let mut responses = link.peer.open(STREAMING_ENQUEUE, Requests(receiver)).await?;
            while let Some(response) = responses.next().await? {
                self.settle(response)?;
            }
            let has_ended = || link.peer.blame(err!(Unavailable, "the stream ended early"));
            if link.state.lock().sent.is_empty() {
                Ok(())
            } else {
                Err(Failure::Noticed(has_ended()))
            }
        };
        tokio::select! {
            biased;
            Err(error) = self.write(sender) => Err(error.into()),
            outcome = read => outcome,
            error = link.peer.watch(|| !link.state.lock().sent.is_empty()) => Err(error.into()),
        }
    }

    async fn write(&self, sender: mpsc::UnboundedSender<Outgoing>) -> Result<()> {
        loop {
            match self.next()? {
                Next::Send(request) => _ = sender.send(Box::new(request)),
                Next::Finish(request) => return Ok(_ = sender.send(Box::new(request))),
                Next::Await(slot) => _ = slot.wait().await,
                Next::Rest => self.link.has_work.notified().await,
            }
        }
    }

    /// A request holds any number of items that free things and then one other, so that an error,
    /// which names no item, can only mean that one.
    fn next(&self) -> Result<Next> {
        let (link, state) = (self.link, &mut *self.link.state.lock());
        let mut request = EnqueueRequest { context_id: link.context_id(), queue: Vec::new() };
        if let Some(journal) = &*self.journal.lock() {
            let is_unique =
                |item: &Item| matches!(item.effect, Effect::Makes { origin: Origin::Unique, .. });
            // Nothing may see what cannot be repeated until a checkpoint has it.
            if journal.is_due() || state.sent.back().is_some_and(is_unique) {
                let barrier = Item::barrier()?;
                request.queue.push(barrier.message.clone());
                state.weight += barrier.weight();
                state.sent.push_back(barrier);
                return Ok(Next::Finish(request));
            }
            if state.sent.len() >= JOURNALED_WINDOW {
                return Ok(Next::Await(state.sent[JOURNALED_WINDOW / 2].slot.clone()));
            }
        }
        while let Some(item) = state.unsent.pop_front() {
            match item.after.as_ref().map(|after| (after, after.get())) {
                Some((after, None)) => {
                    let wait = Next::Await(after.clone());
                    state.unsent.push_front(item);
                    return Ok(if request.queue.is_empty() { wait } else { Next::Send(request) });
                }
                Some((_, Some(Err(error)))) => {
                    let error = error.clone();
                    let rest = [item].into_iter().chain(state.unsent.drain(..)).collect();
                    state.unsent = link.fail(state, rest, &error).into();
                }
                _ if item.frees().is_some_and(has_failed) => {}
                _ => {
                    let is_last = item.frees().is_none();
                    request.queue.push(item.message.clone());
                    state.sent.push_back(item);
                    if is_last {
                        break;
                    }
                }
            }
        }
        Ok(if request.queue.is_empty() { Next::Rest } else { Next::Send(request) })
    }

    fn settle(&self, response: EnqueueResponse) -> Result<()> {
        let (link, state) = (self.link, &mut *self.link.state.lock());
        let is_expected = (1..=state.sent.len()).contains(&response.replies.len());
        ensure!(is_expected, Internal, "{} replied to something else", link.peer.task);
        for reply in response.replies {
            if let Some(item) = state.sent.pop_front() {
                link.settle(state, &item, Ok(reply));
                self.record([item]);
            }
        }
        *self.losses.lock() = 0;
        Ok(())
    }
}
