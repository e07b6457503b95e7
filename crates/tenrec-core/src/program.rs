//! Straight-line code over primitives: what ops lower to, and what passes optimise.

use smallvec::SmallVec;

use crate::prim::Prim;
use crate::{DType, Value};

/// The position of a [`Slot`] in its [`Program`].
pub type SlotId = usize;

/// A flat array that is written once: by the caller, as a constant, or by one step.
#[derive(Clone, Debug)]
pub struct Slot {
    pub dtype: DType,
    pub count: usize,
    /// The content, on the host and stamped, if it is known before the program runs.
    pub constant: Option<Value>,
}

impl Slot {
    /// What kernels see of it. It saturates, so an absurd size fails when it is allocated.
    pub fn byte_len(&self) -> usize {
        self.count.saturating_mul(self.dtype.in_kernels().size())
    }
}

#[derive(Clone, Debug)]
pub struct Step {
    pub prim: Prim,
    pub inputs: SmallVec<[SlotId; 4]>,
    pub outputs: SmallVec<[SlotId; 2]>,
    /// The graph nodes whose work this step does, for errors, profiles and observers.
    pub sources: SmallVec<[usize; 2]>,
}

/// Steps in an order in which they can run.
#[derive(Clone, Debug, Default)]
pub struct Program {
    pub slots: Vec<Slot>,
    pub steps: Vec<Step>,
}

impl Program {
    pub fn add_slot(&mut self, dtype: DType, count: usize) -> SlotId {
        self.slots.push(Slot { dtype, count, constant: None });
        self.slots.len() - 1
    }

    /// A slot that holds `value`, which must be on the host.
    pub fn add_constant(&mut self, value: Value) -> SlotId {
        let slot = self.add_slot(value.dtype(), value.count());
        self.slots[slot].constant = Some(value.stamped());
        slot
    }
}
