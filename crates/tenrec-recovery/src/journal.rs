//! Where each value came from, for as long as a live value needs it.
//!
//! A value is *live* while a buffer stands for it. A dead one stays only while a step reads it,
//! and a step stays only while it is the origin of a value. So the steps are exactly what a replay
//! must run, and work whose results are gone, such as a finished inference, leaves no trace.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tenrec_core::{Buffer, Error, HostBuffer, Result, err};

use crate::kept::Kept;
use crate::spec::Specs;

/// Names a value or a step, or else a spec. Later ones are larger, and none is used twice.
pub(crate) type Id = u64;
pub(crate) type Ids = SmallVec<[Id; 4]>;

/// Gives the bytes of the application's device memory again, if it still can. It may not use the
/// device, which is locked.
pub type Backup = Arc<dyn Fn() -> Option<HostBuffer> + Send + Sync>;

/// Upper bounds for the bookkeeping of a step and of a value, with the tables' spare room.
const STEP_BYTES: usize = 256;
const VALUE_BYTES: usize = 256;

#[derive(Clone)]
pub(crate) enum Origin {
    /// It has not been written yet, or no journal is kept.
    Unknown,
    Step(Id),
    /// Frozen, so that nobody can change it.
    Host(Kept),
    /// The host application's device memory.
    Borrowed(Option<Backup>),
    /// Whoever reads it, or anything computed from it, gets this.
    Failed(Error),
}

/// Whether a dead value's host bytes count against the budget.
#[derive(Clone, Copy, PartialEq)]
enum Account {
    /// Not yet: they may be the program's own, such as a model's weights.
    Shared,
    /// Like `Shared`, and waiting in [`Journal::shared`] to be looked at again.
    Watched,
    Charged,
    /// No: they are the checkpoint that the journal starts from.
    Checkpoint,
}

pub(crate) struct Entry {
    pub byte_len: usize,
    pub origin: Origin,
    /// Its memory on the device in use. A dead value has none.
    pub resident: Option<Buffer>,
    holders: usize,
    pub readers: usize,
    account: Account,
}

impl Entry {
    pub fn is_live(&self) -> bool {
        self.holders > 0
    }

    /// Whether a checkpoint would read it back.
    fn is_unsaved(&self) -> bool {
        self.is_live() && matches!(self.origin, Origin::Step(_))
    }

    /// Its share of [`Totals::unsaved_bytes`] and of [`Totals::bytes`].
    fn weight(&self) -> (usize, usize) {
        let content = if self.account == Account::Charged { self.byte_len } else { 0 };
        let unsaved = if self.is_unsaved() { self.byte_len } else { 0 };
        (unsaved, if self.is_live() { 0 } else { VALUE_BYTES + content })
    }
}

#[derive(Clone)]
pub(crate) struct Step {
    pub spec: Id,
    pub inputs: Ids,
    pub outputs: Ids,
    /// How many outputs have it as their origin.
    heirs: usize,
}

impl Step {
    fn byte_len(&self) -> usize {
        STEP_BYTES + size_of::<Id>() * (self.inputs.capacity() + self.outputs.capacity())
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    /// The host memory that a checkpoint would free.
    pub bytes: usize,
    /// What a checkpoint would read back.
    pub unsaved_bytes: usize,
    pub steps: usize,
    pub work: u128,
}

#[derive(Default)]
pub(crate) struct Journal {
    pub specs: Specs,
    values: FxHashMap<Id, Entry>,
    steps: BTreeMap<Id, Step>,
    /// The value whose host bytes are at an address, so that each is kept and charged once.
    addresses: FxHashMap<usize, Id>,
    shared: VecDeque<Id>,
    last_id: Id,
    totals: Totals,
}

impl Journal {
    pub fn totals(&self) -> Totals {
        let bytes = self.totals.bytes + self.specs.orphaned_bytes();
        Totals { bytes, steps: self.steps.len(), ..self.totals }
    }

    fn new_id(&mut self) -> Id {
        self.last_id += 1;
        self.last_id
    }

    pub fn value(&self, id: Id) -> Result<&Entry> {
        self.values.get(&id).ok_or_else(|| err!(Internal, "the journal has no value {id}"))
    }

    /// The steps in the order of their launches.
    pub fn steps(&self) -> impl Iterator<Item = (Id, &Step)> {
        self.steps.iter().map(|(&id, step)| (id, step))
    }

    /// The steps that `value` depends on, in the order of their launches.
    pub fn steps_behind(&self, value: Id) -> Vec<(Id, Step)> {
        let (mut found, mut values) = (BTreeMap::new(), vec![value]);
        while let Some(value) = values.pop() {
            if let Some(&Entry { origin: Origin::Step(id), .. }) = self.values.get(&value)
                && let Some(step) = self.steps.get(&id)
                && found.insert(id, step).is_none()
            {
                values.extend(&step.inputs);
            }
        }
        found.into_iter().map(|(id, step)| (id, step.clone())).collect()
    }

    /// The values that a checkpoint reads, oldest first.
    pub fn unsaved(&self) -> Vec<(Id, Option<Buffer>)> {
        let unsaved = self.values.iter().filter(|(_, entry)| entry.is_unsaved());
        let mut unsaved = Vec::from_iter(unsaved.map(|(&id, entry)| (id, entry.resident.clone())));
        unsaved.sort_unstable_by_key(|(id, _)| *id);
        unsaved
    }

    /// The error of the first of `values` that has failed.
    pub fn failure_among(&self, values: &[Id]) -> Option<Error> {
        values.iter().find_map(|id| match &self.values.get(id)?.origin {
            Origin::Failed(error) => Some(error.clone()),
            _ => None,
        })
    }

    /// A new value, which the caller holds.
    pub fn add(&mut self, byte_len: usize, origin: Origin, resident: Option<Buffer>) -> Id {
        let has_backup = matches!(origin, Origin::Borrowed(Some(_)));
        let account = if has_backup { Account::Charged } else { Account::Shared };
        let id = self.new_id();
        let entry =
            Entry { byte_len, origin: Origin::Unknown, resident, holders: 1, readers: 0, account };
        self.values.insert(id, entry);
        self.set_origin(id, origin);
        id
    }

    /// The value of `bytes`, which the caller then holds. They are kept by reference if possible.
    pub fn add_host(&mut self, bytes: &HostBuffer) -> Result<Id> {
        self.charge_abandoned();
        let len = bytes.bytes().len();
        let known = self.addresses.get(&bytes.as_ptr().addr()).copied();
        match known.filter(|id| self.values.get(id).is_some_and(|entry| entry.byte_len == len)) {
            Some(id) => Ok(self.hold(id)),
            None => Ok(self.add(len, Origin::Host(Kept::new(bytes.clone().frozen()?)), None)),
        }
    }

    pub fn hold(&mut self, id: Id) -> Id {
        self.edit(id, |entry| entry.holders += 1);
        id
    }

    /// Gives up a hold. The last one gets the device memory, to drop it outside the lock.
    pub fn release(&mut self, id: Id) -> Option<Buffer> {
        let memory = self.edit(id, |entry| {
            entry.holders -= 1;
            if entry.is_live() { None } else { entry.resident.take() }
        });
        self.collect([id].into_iter().collect());
        memory.flatten()
    }

    pub fn set_resident(&mut self, id: Id, buffer: Option<Buffer>) {
        if let Some(entry) = self.values.get_mut(&id) {
            entry.resident = buffer;
        }
    }

    /// Changes a value and keeps the totals true. It may be gone, as read-backs outlast values.
    fn edit<T>(&mut self, id: Id, change: impl FnOnce(&mut Entry) -> T) -> Option<T> {
        let entry = self.values.get_mut(&id)?;
        let (before, result, after) = (entry.weight(), change(entry), entry.weight());
        self.totals.unsaved_bytes = self.totals.unsaved_bytes + after.0 - before.0;
        self.totals.bytes = self.totals.bytes + after.1 - before.1;
        Some(result)
    }

    /// Replaces a value's origin, and drops what only the old one needed.
    pub fn set_origin(&mut self, id: Id, origin: Origin) {
        let address = address_of(&origin);
        let replace = |entry: &mut Entry| std::mem::replace(&mut entry.origin, origin);
        if let Some(old) = self.edit(id, replace) {
            let unread = self.disown(id, old);
            self.addresses.extend(address.map(|address| (address, id)));
            self.collect(unread);
        }
    }

    /// Makes frozen `bytes` the origin of a value that had none on the host.
    pub fn save(&mut self, id: Id, bytes: HostBuffer, is_checkpoint: bool) {
        if self.value(id).is_ok_and(|x| matches!(x.origin, Origin::Step(_))) {
            if is_checkpoint {
                self.edit(id, |entry| entry.account = Account::Checkpoint);
            }
            self.set_origin(id, Origin::Host(Kept::new(bytes)));
        }
    }

    pub fn fail(&mut self, id: Id, error: Error) {
        self.set_resident(id, None);
        self.set_origin(id, Origin::Failed(error));
    }

    pub fn record(&mut self, spec: Id, inputs: Ids, outputs: Ids) -> Result<()> {
        self.charge_abandoned();
        self.totals.work += u128::from(self.specs.add_step(spec)?);
        for &input in &inputs {
            self.edit(input, |entry| entry.readers += 1);
        }
        let id = self.new_id();
        outputs.iter().for_each(|&output| self.set_origin(output, Origin::Step(id)));
        let step = Step { spec, heirs: outputs.len(), inputs, outputs };
        self.totals.bytes += step.byte_len();
        self.steps.insert(id, step);
        Ok(())
    }

    /// Drops those of `values` that nothing needs, and what only they needed. Chains are long, so
    /// this does not recurse.
    fn collect(&mut self, mut values: Ids) {
        while let Some(id) = values.pop() {
            let Some(entry) = self.values.get_mut(&id).filter(|x| !x.is_live()) else { continue };
            if entry.readers > 0 {
                if entry.account == Account::Shared && matches!(entry.origin, Origin::Host(_)) {
                    entry.account = Account::Watched;
                    self.shared.push_back(id);
                }
            } else if let Some(entry) = self.values.remove(&id) {
                self.totals.bytes -= entry.weight().1;
                values.extend(self.disown(id, entry.origin));
            }
        }
    }

    /// Lets go of what was the origin of `value`. Returns the values that lost a reader.
    fn disown(&mut self, value: Id, origin: Origin) -> Ids {
        if let Some(address) = address_of(&origin)
            && self.addresses.get(&address) == Some(&value)
        {
            self.addresses.remove(&address);
        }
        let Origin::Step(id) = origin else { return Ids::new() };
        let is_unneeded = self.steps.get_mut(&id).is_some_and(|step| {
            step.heirs -= 1;
            step.heirs == 0
        });
        let Some(step) = is_unneeded.then(|| self.steps.remove(&id)).flatten() else {
            return Ids::new();
        };
        self.totals.bytes -= step.byte_len();
        self.totals.work -= u128::from(self.specs.remove_step(step.spec));
        for &input in &step.inputs {
            self.edit(input, |entry| entry.readers -= 1);
        }
        step.inputs
    }

    /// Charges for uploads that only journals hold by now. Nothing says when that happens, so
    /// each call looks at two of them.
    fn charge_abandoned(&mut self) {
        for _ in 0..self.shared.len().min(2) {
            let Some(id) = self.shared.pop_front() else { return };
            let account = self.edit(id, |entry| {
                entry.account = match &entry.origin {
                    _ if entry.is_live() => Account::Shared,
                    Origin::Host(bytes) if bytes.is_abandoned() => Account::Charged,
                    _ => Account::Watched,
                };
                entry.account
            });
            if account == Some(Account::Watched) {
                self.shared.push_back(id);
            }
        }
    }

    /// Drops everything that belongs to the device in use. Borrowed memory that has no backup
    /// fails with `error`.
    pub fn leave_device(&mut self, error: &Error) {
        self.specs.drop_kernels();
        let mut borrowed = Vec::new();
        for (&id, entry) in &mut self.values {
            entry.resident = None;
            borrowed.extend(matches!(entry.origin, Origin::Borrowed(_)).then_some(id));
        }
        for id in borrowed {
            if !self.restore(id) {
                self.fail(id, error.clone());
            }
        }
    }

    /// Makes a borrowed value's backup its origin. Returns whether it had one.
    pub fn restore(&mut self, id: Id) -> bool {
        let Some(Entry { origin: Origin::Borrowed(Some(backup)), byte_len, .. }) =
            self.values.get(&id)
        else {
            return false;
        };
        let bytes = backup().filter(|bytes| bytes.bytes().len() == *byte_len);
        let frozen = bytes.and_then(|bytes| bytes.frozen().ok());
        frozen.map(|bytes| self.set_origin(id, Origin::Host(Kept::new(bytes)))).is_some()
    }
}

fn address_of(origin: &Origin) -> Option<usize> {
    match origin {
        Origin::Host(bytes) => Some(bytes.buffer().as_ptr().addr()),
        _ => None,
    }
}
