//! What it takes to rebuild a task's state: a checkpoint on the host, and the items since.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tenrec_core::{Bytes, DType, Error, Result, Value, bail, err};
use tenrec_ops::{Attrs, attrs};
use tenrec_proto::TensorProto;
use tenrec_runtime::eager::DeviceName;

use super::{Effect, Item, Link, Origin, Stored, run};
use crate::messages::{self, Command, EnqueueRequest, EnqueueResponse, Input, NO_ID, SendTensorOp};
use crate::net::{ENQUEUE, is_loss};

/// The log is replaced by a checkpoint once it has this many bytes, or is this old.
const BYTE_BUDGET: usize = 32 << 20;
const TIME_BUDGET: Duration = Duration::from_secs(30);
/// How large the log gets while something lives that no checkpoint can hold.
const BYTE_LIMIT: usize = 8 * BYTE_BUDGET;
/// What an entry takes besides its message.
const ENTRY_SIZE: usize = 256;

/// The outputs of one item, of which some are alive.
struct LiveOutputs {
    /// `None` once it is released.
    outputs: Vec<Option<DType>>,
    device: DeviceName,
    origin: Origin,
    /// An item that makes them again.
    recipe: Option<Bytes>,
}

impl LiveOutputs {
    /// Tables, lists and the like live in the task's memory in a form that cannot be read.
    fn is_unreadable(&self) -> bool {
        let is_object = |dtype| matches!(dtype, DType::Resource | DType::Variant);
        match self.origin {
            Origin::Variable(content) => is_object(content),
            _ => self.outputs.iter().flatten().copied().any(is_object),
        }
    }
}

#[derive(Default)]
pub(super) struct Journal {
    /// The items that make the state of the last checkpoint.
    base: Vec<Bytes>,
    log: Vec<Bytes>,
    log_bytes: usize,
    log_start: Option<Instant>,
    /// Whether the base and the log no longer add up to the task's state.
    has_gap: bool,
    /// Whether a checkpoint must be taken before any more work is sent.
    is_behind: bool,
    /// Why the last checkpoint was not taken.
    failure: Option<Error>,
    alive: BTreeMap<i64, LiveOutputs>,
    unreadable: usize,
    functions: BTreeMap<String, Bytes>,
}

impl Journal {
    /// Notes an item that has run.
    pub fn record(&mut self, item: Item) {
        match item.effect {
            Effect::Nothing | Effect::Withdraws(_) => return,
            Effect::Makes { op_id, dtypes, device, origin } => {
                let is_recipe = matches!(origin, Origin::Upload | Origin::Variable(_));
                let (outputs, recipe) = (
                    dtypes.into_iter().map(Some).collect(),
                    is_recipe.then(|| item.message.clone()),
                );
                let made = LiveOutputs { outputs, device, origin, recipe };
                self.unreadable += usize::from(made.is_unreadable());
                if !made.outputs.is_empty() {
                    self.alive.insert(op_id, made);
                }
                if origin == Origin::Unique {
                    self.note_unrecorded_change();
                }
            }
            Effect::Defines(name) => _ = self.functions.insert(name, item.message.clone()),
            Effect::Releases(stored, _) => self.release(stored),
            Effect::Removes(name, _) => _ = self.functions.remove(&name),
        }
        self.log_bytes += item.message.len() + ENTRY_SIZE;
        self.log_start.get_or_insert_with(Instant::now);
        self.has_gap |= self.unreadable > 0 && self.log_bytes > BYTE_LIMIT;
        if self.has_gap {
            (self.base, self.log) = Default::default();
        } else {
            self.log.push(item.message);
        }
    }

    fn release(&mut self, stored: Stored) {
        let Some(mut made) = self.alive.remove(&stored.op_id) else { return };
        self.unreadable -= usize::from(made.is_unreadable());
        made.outputs[stored.output as usize] = None;
        if made.outputs.iter().any(Option::is_some) {
            self.unreadable += usize::from(made.is_unreadable());
            self.alive.insert(stored.op_id, made);
        }
    }

    /// Notes an item that has failed, and so will not be replayed.
    pub fn record_failure(&mut self, item: &Item) {
        match item.effect {
            Effect::Makes { origin: Origin::Stepwise | Origin::Unique, .. } => {
                self.note_unrecorded_change();
            }
            // Some of TensorFlow's scatters stop halfway, so a checkpoint follows if one can.
            Effect::Makes { .. } => self.is_behind = true,
            _ => {}
        }
    }

    /// The task has done something that a replay would do differently. If a checkpoint can follow
    /// at once, nobody sees the result before it is safe.
    fn note_unrecorded_change(&mut self) {
        self.is_behind = true;
        self.has_gap |= self.unreadable > 0;
    }

    pub fn is_due(&self) -> bool {
        let is_old = self.log_start.is_some_and(|start| start.elapsed() > TIME_BUDGET);
        let is_wanted = self.is_behind || self.has_gap || is_old || self.log_bytes > BYTE_BUDGET;
        is_wanted && self.unreadable == 0
    }

    /// The items that bring a new context to the state of the lost one.
    pub fn replay(&self) -> Result<Vec<Bytes>> {
        if let Some(failure) = &self.failure {
            bail!(DataLoss, "its last checkpoint failed: {failure}");
        }
        if self.has_gap {
            bail!(DataLoss, "it held a table, a list or a queue, which no checkpoint can hold");
        }
        Ok([&self.base[..], &self.log].concat())
    }

    /// Reads the variables and the new tensors of a task that has nothing queued. The old
    /// checkpoint stays until the new one is whole.
    pub async fn checkpoint(&mut self, link: &Link) -> Result<()> {
        (self.base, self.failure) = match self.snapshot(link).await {
            Ok(base) => (base, None),
            Err(error) if is_loss(&error) => return Err(error),
            // The work goes on unprotected, until the next one is due.
            Err(error) => (Vec::new(), Some(error)),
        };
        (self.log, self.log_bytes, self.log_start) = Default::default();
        (self.has_gap, self.is_behind) = (false, false);
        Ok(())
    }

    async fn snapshot(&mut self, link: &Link) -> Result<Vec<Bytes>> {
        let mut base: Vec<_> = self.functions.values().cloned().collect();
        for (&op_id, made) in &mut self.alive {
            let device = made.device;
            let stored = |output, dtype| Stored { op_id, output, dtype, device };
            if made.recipe.is_none() {
                let mut tensors = Vec::new();
                for (&dtype, output) in made.outputs.iter().zip(0..) {
                    tensors.push(match dtype {
                        Some(dtype) => read(link, stored(output, dtype).read()?).await?,
                        None => messages::tensor(&Value::scalar(0)?)?,
                    });
                }
                let store = SendTensorOp { op_id, tensors, device: device.as_str().into() };
                made.recipe = Some(Command::Store(store).encoded()?);
            }
            base.extend(made.recipe.clone());
            for (_, output) in made.outputs.iter().zip(0..).filter(|(dtype, _)| dtype.is_none()) {
                base.push(Command::Release(stored(output, DType::I32).handle()).encoded()?);
            }
            if let Origin::Variable(dtype) = made.origin {
                base.extend(assignment(link, stored(0, DType::Resource), dtype).await?);
            }
        }
        Ok(base)
    }
}

/// The item that gives a variable its present content, if it has any.
async fn assignment(link: &Link, variable: Stored, dtype: DType) -> Result<Option<Bytes>> {
    let (device, attrs) = (variable.device.as_str(), attrs! { "dtype" => dtype });
    let ask = |op, attrs: &Attrs| run(NO_ID, op, attrs, vec![variable.input()], device);
    if read(link, ask("VarIsInitializedOp", &attrs! {})?).await?.to_value()?.to_i64()? == 0 {
        return Ok(None);
    }
    let content = read(link, ask("ReadVariableOp", &attrs)?).await?;
    let inputs = vec![variable.input(), Input { handle: None, tensor: Some(content.into()) }];
    run(NO_ID, "AssignVariableOp", &attrs, inputs, device)?.encoded().map(Some)
}

async fn read(link: &Link, command: Command) -> Result<TensorProto> {
    let request = EnqueueRequest { context_id: link.context_id(), queue: vec![command.encoded()?] };
    let mut response: EnqueueResponse = link.peer.call(ENQUEUE, request).await?;
    let tensor = response.replies.pop().and_then(|mut reply| reply.tensors.pop());
    tensor.ok_or_else(|| link.peer.blame(err!(Internal, "a reply lacks its tensor")))
}
