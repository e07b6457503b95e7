//! The life of the wrapped device: working, lost, reopened, replaying, and working again.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tenrec_core::{Buffer, Code, Device, Error, HostBuffer, Region, Result, bail, err};
use tracing::Span;

use crate::budget::Pacer;
use crate::journal::{Id, Ids, Journal, Origin};
use crate::read_back::ReadBack;
use crate::replay::{self, blames_the_values};
use crate::revocable::{Lender, Revocable};
use crate::{Loss, Outcome, Reopen, Reopening, Settings, Usage};

/// The most launches that a replay runs between two checkpoints. Each loss in a replay shortens
/// its segments, down to the second figure.
const LONGEST_SEGMENT: usize = 4096;
const SHORTEST_SEGMENT: usize = 8;
/// How many times over the budget may be used while the device is being reopened.
const OVERDRAFT: f64 = 2.0;

enum Phase {
    Working,
    Lost,
    Reopening(Reopening),
    Replaying,
    /// For good, under the policy of failing fast.
    Failed(Error),
}

/// A recovery under way.
struct Repair {
    /// Of the first loss, and of those that interrupted the repair.
    reasons: Vec<String>,
    segment_len: usize,
    span: Span,
}

pub(crate) struct State {
    pub journal: Journal,
    /// A lost one stays while a new one is awaited, to say what it supports.
    pub device: Arc<dyn Device>,
    /// Counts the devices, so that an old one's error is not blamed on its successor.
    pub generation: u64,
    pub is_on_cpu: bool,
    /// Losses that have been dealt with, on their way to the reports.
    pub settled: Vec<Loss>,
    /// How many callers forbid checkpoints.
    pub holds: usize,
    /// Whether the caller cannot wait for a download.
    pub is_hurried: bool,
    pub usage: Usage,
    settings: Settings,
    cpu: Arc<dyn Device>,
    reopen: Reopen,
    phase: Phase,
    repair: Option<Repair>,
    /// Losses since a result last reached the host.
    losses_in_a_row: u32,
    read_back: ReadBack,
    pacer: Pacer,
    /// Of the reads that callers have started.
    lender: Lender,
}

impl State {
    pub fn new(
        device: Arc<dyn Device>,
        reopen: Reopen,
        cpu: Arc<dyn Device>,
        settings: Settings,
    ) -> State {
        State {
            journal: Journal::default(),
            device,
            generation: 0,
            is_on_cpu: false,
            settled: Vec::new(),
            holds: 0,
            is_hurried: false,
            usage: Usage::default(),
            settings,
            cpu,
            reopen,
            phase: Phase::Working,
            repair: None,
            losses_in_a_row: 0,
            read_back: ReadBack::default(),
            pacer: Pacer::default(),
            lender: Lender::default(),
        }
    }

    pub fn is_working(&self) -> bool {
        matches!(self.phase, Phase::Working)
    }

    /// Whether no recovery is under way.
    pub fn is_settled(&self) -> bool {
        matches!(self.phase, Phase::Working | Phase::Failed(_))
    }

    /// Whether [`advance`](Self::advance) has nothing to do.
    pub fn is_idle(&self) -> bool {
        self.is_settled() && self.read_back.is_empty()
    }

    pub fn keeps_journal(&self) -> bool {
        !self.settings.fail_fast
    }

    /// Fails once the device has been lost for good.
    pub fn check(&self) -> Result<()> {
        if let Phase::Failed(error) = &self.phase { Err(error.clone()) } else { Ok(()) }
    }

    /// Lets a caller keep a read from the device of `generation`, for as long as that is in use.
    pub fn lend<F>(&mut self, generation: u64, read: F) -> Revocable<F>
    where
        F: Future + Unpin + Send + 'static,
    {
        self.lender.lend(Some(read).filter(|_| generation == self.generation))
    }

    /// Does `work` on the device. It is `None` if the device is lost, before or by that.
    pub fn attempt<T>(&mut self, work: impl FnOnce(&mut State) -> Result<T>) -> Result<Option<T>> {
        match self.is_working().then(|| work(self)) {
            Some(Ok(result)) => Ok(Some(result)),
            Some(Err(error)) if !self.is_loss(&error) => Err(error),
            _ => self.check().map(|()| None),
        }
    }

    /// Whether `error`, from the device in use, means that it is gone. If so, recovery starts.
    pub fn is_loss(&mut self, error: &Error) -> bool {
        let admitted = || (error.code() == Code::Unavailable).then(|| error.message().into());
        let reason = self.device.loss().or_else(admitted);
        reason.is_some_and(|reason| self.lose(reason))
    }

    /// Gives the device up. Returns whether there was one to lose.
    pub fn lose(&mut self, reason: String) -> bool {
        if self.is_on_cpu || !matches!(self.phase, Phase::Working | Phase::Replaying) {
            return false;
        }
        let device = self.settings.name.clone();
        tracing::warn!(device, reason, "a device was lost");
        self.leave_device(&reason);
        if self.settings.fail_fast {
            self.phase = Phase::Failed(err!(Unavailable, "{device} was lost: {reason}"));
            self.settle(reason, Outcome::Failed);
            return true;
        }
        let steps = self.journal.totals().steps;
        let repair = self.repair.get_or_insert_with(|| Repair {
            reasons: Vec::new(),
            segment_len: LONGEST_SEGMENT,
            span: tracing::info_span!("recovery", device, reason, steps),
        });
        if !repair.reasons.is_empty() {
            repair.segment_len = (repair.segment_len.min(steps) / 4).max(SHORTEST_SEGMENT);
        }
        repair.reasons.push(reason);
        self.losses_in_a_row = self.losses_in_a_row.saturating_add(1);
        self.phase = Phase::Lost;
        true
    }

    fn leave_device(&mut self, reason: &str) {
        self.generation += 1;
        self.read_back = ReadBack::default();
        let (name, cause) = (&self.settings.name, "it depends on the application's own memory");
        let error = err!(DataLoss, "the tensor was lost with {name} ({reason}), because {cause}");
        self.journal.leave_device(&error);
    }

    /// Continues on `device`, or else on the CPU.
    fn switch_to(&mut self, device: Option<Arc<dyn Device>>) {
        self.leave_device("it was replaced");
        self.is_on_cpu = device.is_none();
        self.device = device.unwrap_or_else(|| self.cpu.clone());
        self.phase = Phase::Replaying;
    }

    fn move_to_cpu(&mut self, why: impl std::fmt::Display) {
        tracing::warn!(device = self.settings.name, "work moves to the CPU: {why}");
        self.switch_to(None);
    }

    pub fn hand_over(&mut self, device: Arc<dyn Device>) -> Result<()> {
        if self.settings.fail_fast {
            bail!(FailedPrecondition, "a device that fails fast cannot be replaced");
        }
        self.lose(self.device.loss().unwrap_or_else(|| "the application replaced it".into()));
        self.losses_in_a_row = 0;
        self.switch_to(Some(device));
        Ok(())
    }

    /// Carries a recovery or a checkpoint as far as it goes without waiting.
    pub fn advance(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while !self.is_idle() {
            let _span = self.repair.as_ref().map(|repair| repair.span.clone().entered());
            if let Some((id, bytes)) = ready!(self.read_back.poll_next(cx)) {
                self.receive(id, bytes);
                continue;
            }
            match &mut self.phase {
                Phase::Lost if self.losses_in_a_row > self.settings.retries => {
                    self.move_to_cpu("the retries are spent");
                }
                Phase::Lost => {
                    if self.settings.reopens_at_once {
                        self.lender.revoke_all();
                        self.device = self.cpu.clone();
                    }
                    self.phase = Phase::Reopening((self.reopen)());
                }
                Phase::Reopening(device) => match ready!(device.as_mut().poll(cx)) {
                    Ok(device) => self.switch_to(Some(device)),
                    Err(error) => self.move_to_cpu(error),
                },
                Phase::Replaying if self.journal.totals().steps > 0 => self.replay_segment(),
                Phase::Replaying => self.finish_repair(),
                Phase::Working | Phase::Failed(_) => {}
            }
        }
        Poll::Ready(())
    }

    fn replay_segment(&mut self) {
        let len = self.repair.as_ref().map_or(LONGEST_SEGMENT, |repair| repair.segment_len);
        match replay::segment(&mut self.journal, &*self.device, len) {
            Ok(results) => self.read_back = results,
            Err(error) if self.is_loss(&error) => {}
            Err(error) => self.abandon_replay(error),
        }
    }

    /// The device cannot run the journal, perhaps for want of memory. If the CPU cannot, none can.
    fn abandon_replay(&mut self, error: Error) {
        if !self.is_on_cpu {
            return self.move_to_cpu(error);
        }
        let name = &self.settings.name;
        let error = err!(DataLoss, "the tensor was lost with {name}, and replay failed: {error}");
        self.read_back = ReadBack::default();
        self.journal.unsaved().into_iter().for_each(|(id, _)| self.journal.fail(id, error.clone()));
    }

    fn finish_repair(&mut self) {
        self.phase = Phase::Working;
        let outcome = if self.is_on_cpu { Outcome::MovedToCpu } else { Outcome::Reopened };
        let reasons = self.repair.take().into_iter().flat_map(|repair| repair.reasons);
        reasons.for_each(|reason| self.settle(reason, outcome));
        tracing::info!(device = self.settings.name, ?outcome, "recovered");
    }

    fn settle(&mut self, reason: String, outcome: Outcome) {
        self.settled.push(Loss { device: self.settings.full_name.clone(), reason, outcome });
    }

    /// Takes one value of a checkpoint. Values never change, so each counts on its own.
    fn receive(&mut self, id: Id, bytes: Result<HostBuffer>) {
        match bytes.and_then(HostBuffer::frozen) {
            Ok(bytes) => {
                self.usage.bytes_read_back += bytes.bytes().len() as u64;
                self.journal.save(id, bytes, true);
                self.note_progress();
            }
            Err(error) if self.is_loss(&error) => {}
            Err(error) if blames_the_values(&error) => self.journal.fail(id, error),
            Err(error) if self.is_working() => {
                tracing::warn!(device = self.settings.name, "a checkpoint failed: {error}");
                self.read_back = ReadBack::default();
                self.pacer.postpone();
            }
            Err(error) => self.abandon_replay(error),
        }
    }

    /// The bytes of a value, if the journal says how the CPU can compute them.
    pub fn compute(&mut self, id: Id) -> Result<Option<HostBuffer>> {
        replay::compute(&mut self.journal, &*self.cpu, id)?;
        match &self.journal.value(id)?.origin {
            Origin::Host(bytes) => Ok(Some(bytes.buffer().clone())),
            Origin::Failed(error) => Err(error.clone()),
            _ => Ok(None),
        }
    }

    pub fn note_progress(&mut self) {
        self.losses_in_a_row = 0;
    }

    pub fn start_checkpoint(&mut self) {
        if self.is_working() && self.read_back.is_empty() {
            let unsaved = self.journal.unsaved().into_iter();
            self.read_back = ReadBack::of(unsaved.filter_map(|(id, memory)| Some((id, memory?))));
            self.usage.checkpoints += u64::from(!self.read_back.is_empty());
        }
    }

    /// The memory of a value on the device in use. After a loss it is uploaded when first needed.
    pub fn resident(&mut self, id: Id) -> Result<Buffer> {
        let entry = self.journal.value(id)?;
        let buffer = match (&entry.resident, &entry.origin) {
            (Some(buffer), _) => return Ok(buffer.clone()),
            (None, Origin::Host(bytes)) => self.device.upload(bytes.buffer())?,
            (None, Origin::Failed(error)) => return Err(error.clone()),
            // SAFETY: whoever allocated the value promised to write it first.
            (None, Origin::Unknown) => unsafe { self.device.allocate(entry.byte_len) }?,
            (None, _) => bail!(Internal, "a computed value has no memory"),
        };
        self.journal.set_resident(id, Some(buffer.clone()));
        Ok(buffer)
    }

    /// # Safety
    /// As for [`tenrec_core::Kernel::launch`], with the values that the regions stand for.
    pub unsafe fn launch(
        &mut self,
        spec: Id,
        regions: &[Region<'_>],
        inputs: Ids,
        outputs: Ids,
    ) -> Result<()> {
        self.check()?;
        match self.journal.failure_among(&inputs) {
            Some(error) if error.code() == Code::DataLoss => return Err(error),
            // As on the device, where a bad index shows only when a result is read.
            Some(error) => {
                outputs.iter().for_each(|&output| self.journal.fail(output, error.clone()));
                return Ok(());
            }
            None => {}
        }
        let written = self.attempt(|state| {
            let operands = inputs.iter().chain(&outputs).map(|&id| state.resident(id));
            let mut operands = operands.collect::<Result<Vec<_>>>()?;
            let written = operands.split_off(inputs.len());
            regions.iter().zip(&operands).for_each(pass_host_copy_on);
            // SAFETY: the caller's promise, and these are the values' memory on this device.
            unsafe { state.journal.specs.get(spec)?.launch(&*state.device, &operands, &written) }?;
            Ok(written)
        })?;
        if !self.keeps_journal() {
            return Ok(());
        }
        self.journal.record(spec, inputs, outputs.clone())?;
        for (id, buffer) in outputs.into_iter().zip(written.into_iter().flatten()) {
            if let Buffer::Host(bytes) = buffer {
                self.journal.save(id, bytes.clone().frozen()?, true);
            }
        }
        self.keep_to_budget();
        Ok(())
    }

    fn keep_to_budget(&mut self) {
        let totals = self.journal.totals();
        self.usage.peak_journal_bytes = self.usage.peak_journal_bytes.max(totals.bytes);
        let pressure = self.settings.budget.pressure(totals);
        let is_due = self.pacer.is_due(pressure, totals.unsaved_bytes);
        match self.phase {
            Phase::Working if is_due && self.holds == 0 => self.start_checkpoint(),
            Phase::Reopening(_) if pressure >= OVERDRAFT => {
                self.move_to_cpu("the journal filled up while no device came");
            }
            _ => {}
        }
    }
}

/// With the host's copy of its indices, a device can refuse a wrong one at once.
fn pass_host_copy_on(operand: (&Region<'_>, &Buffer)) {
    if let (Region::Device(outer), Buffer::Device(inner)) = operand
        && let Some(copy) = outer.host_copy.get()
    {
        inner.host_copy.get_or_init(|| copy.clone());
    }
}
