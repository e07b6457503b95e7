//! The observers of one graph or call, and how they are told.

use std::cell::Cell;
use std::sync::Arc;

use tenrec_core::{Buffer, DType, Result, Value};
use tenrec_graph::compile::{Interests, Passages};

use super::{Event, Interest, Label, Observer, Operands, Tap, Watched};
use crate::device::Target;
use crate::listeners::{Listeners, Registration};

/// The versions of the engine's and the session's listeners. It stands for a set of watched nodes.
pub(crate) type SetId = [u64; 2];

pub(crate) struct ObserverSet {
    pub id: SetId,
    /// In the order of [`Watched::interests`].
    registrations: Vec<Arc<Registration<dyn Observer>>>,
    cpu: Arc<Target>,
}

thread_local! {
    static IS_IN_OBSERVER: Cell<bool> = const { Cell::new(false) };
}

impl ObserverSet {
    pub const NOBODY: SetId = [0, 0];

    /// `None` if there are no observers, or if it is one of them that asks for the work.
    pub fn of(lists: [&Listeners<dyn Observer>; 2], cpu: &Arc<Target>) -> Option<Arc<ObserverSet>> {
        let [(mut registrations, first), (own, second)] = lists.map(Listeners::registrations);
        registrations.extend(own);
        let is_heard = !registrations.is_empty() && !ObserverSet::is_calling();
        is_heard
            .then(|| Arc::new(ObserverSet { id: [first, second], registrations, cpu: cpu.clone() }))
    }

    /// Whether this thread is inside an observer.
    pub fn is_calling() -> bool {
        IS_IN_OBSERVER.get()
    }

    pub fn interests(&self, label: &Label) -> Interests {
        let ask = |registration: &Arc<_>| call(registration, |observer| observer.interest(label));
        self.registrations
            .iter()
            .map(|registration| ask(registration).unwrap_or(Interest::Nothing))
            .collect()
    }

    /// Reports an execution. `outputs` are needed only if somebody wants them, and may be dead.
    pub async fn report(
        &self,
        node: &Arc<Watched>,
        target: &Target,
        outputs: &[Option<Value>],
    ) -> Result<()> {
        let (device, mut taps) = (self.device_of(target, outputs.iter().flatten()), Vec::new());
        if self
            .listeners(node, Interest::Values)
            .any(|registration| registration.listener().is_some())
        {
            for (&slot, output) in node.slots.iter().zip(outputs) {
                if let Some(value) = output {
                    taps.push(Tap::of_output(node.label.op, slot, value).await);
                }
            }
        }
        let event = Event { node, device, outputs: &taps, inputs: &[] };
        let values = self.tell(Interest::Values, &event);
        values.and(self.tell(Interest::Completion, &Event { outputs: &[], ..event }))
    }

    /// Reports an execution if it has computed a NaN or an infinity.
    pub async fn screen(
        &self,
        node: &Arc<Watched>,
        target: &Target,
        inputs: &[Option<Value>],
        outputs: &[Option<Value>],
    ) -> Result<()> {
        self.screen_all(node, target, inputs, outputs, &[]).await
    }

    /// Like [`screen`](Self::screen), for an op that may also have updated variables.
    pub async fn screen_op(
        &self,
        node: &Arc<Watched>,
        target: &Target,
        operands: &Operands,
        outputs: &[Option<Value>],
    ) -> Result<()> {
        self.screen_all(node, target, &operands.values, outputs, &operands.updated()).await
    }

    async fn screen_all(
        &self,
        node: &Arc<Watched>,
        target: &Target,
        inputs: &[Option<Value>],
        outputs: &[Option<Value>],
        variables: &[Option<Value>],
    ) -> Result<()> {
        if self
            .listeners(node, Interest::NonFinite)
            .all(|registration| registration.listener().is_none())
        {
            return Ok(());
        }
        let device = self.device_of(target, outputs.iter().chain(variables).flatten());
        let mut outputs = Tap::of_numbers(outputs, is_float).await?;
        let variables = Tap::of_numbers(variables, is_float).await?;
        outputs.extend(variables.into_iter().map(|tap| Tap { is_variable: true, ..tap }));
        if outputs.iter().all(Tap::is_finite) {
            return Ok(());
        }
        let inputs = Tap::of_numbers(inputs, |dtype| !dtype.is_opaque()).await?;
        self.tell(Interest::NonFinite, &Event { node, device, outputs: &outputs, inputs: &inputs })
    }

    /// Reports each argument that is not finite and has come out again as one of the results.
    pub async fn screen_passages(
        &self,
        passages: &Passages,
        target: &Target,
        arguments: &[Value],
        results: &[Value],
    ) -> Result<()> {
        let handed_on = passages.results.iter().map(|&position| results.get(position).cloned());
        let mut bad = Tap::of_numbers(&Vec::from_iter(handed_on), is_float).await?;
        bad.retain(|tap| !tap.is_finite());
        if bad.is_empty() {
            return Ok(());
        }
        for (position, node) in &passages.parameters {
            let given = [arguments.get(*position).cloned()];
            let taps = Tap::of_numbers(&given, is_float).await?;
            if taps.iter().any(|tap| bad.iter().any(|result| result.has_bits_of(tap))) {
                let device = self.device_of(target, given.iter().flatten());
                let event = Event { node, device, outputs: &taps, inputs: &taps };
                self.tell(Interest::NonFinite, &event)?;
            }
        }
        Ok(())
    }

    fn listeners(
        &self,
        node: &Watched,
        interest: Interest,
    ) -> impl Iterator<Item = &Registration<dyn Observer>> {
        let registrations = self.registrations.iter().zip(&node.interests);
        registrations
            .filter(move |(_, wanted)| **wanted == interest)
            .map(|(registration, _)| &**registration)
    }

    /// Outputs that are all in host memory were not computed by an accelerator.
    fn device_of<'a, 'v>(
        &'a self,
        target: &'a Target,
        outputs: impl Iterator<Item = &'v Value>,
    ) -> &'a Target {
        let on_device = outputs.map(|value| matches!(value.buffer(), Some(Buffer::Device(_))));
        if on_device.max() == Some(false) && !target.uses_host_memory { &self.cpu } else { target }
    }

    /// All hear of it, even if one stops the run.
    fn tell(&self, interest: Interest, event: &Event<'_>) -> Result<()> {
        let mut outcome = Ok(());
        for registration in self.listeners(event.node, interest) {
            outcome = outcome
                .and(call(registration, |observer| observer.observe(event)).unwrap_or(Ok(())));
        }
        outcome
    }
}

fn is_float(dtype: DType) -> bool {
    dtype.real().is_float()
}

fn call<T>(
    registration: &Registration<dyn Observer>,
    call: impl FnOnce(&dyn Observer) -> T,
) -> Option<T> {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IS_IN_OBSERVER.set(self.0);
        }
    }
    let _restore = Restore(IS_IN_OBSERVER.replace(true));
    registration.listener().map(|observer| call(&*observer))
}
