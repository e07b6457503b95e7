//! What compilation produces.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use tenrec_core::Value;
use tenrec_ops::Call;

use super::{Passages, Sources, Watched};

/// Which node of the model some work came from.
#[derive(Clone, Debug, Default)]
pub struct Label {
    /// With the names of the calls that it was inlined through. Empty for an eager op.
    pub name: Arc<str>,
    pub op: &'static str,
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.name {
            "" => f.write_str(self.op),
            name => write!(f, "node '{name}' ({})", self.op),
        }
    }
}

/// Where an input comes from.
#[derive(Clone, Debug)]
pub enum Source {
    Slot(usize),
    Constant(Value),
}

/// An acyclic graph of units that pass values through numbered slots.
///
/// A `Switch` leaves all but one of its outputs dead. A unit with a dead input does not run and its
/// outputs are dead too, up to a `Merge`.
#[derive(Debug)]
pub struct Block {
    /// The arguments fill the first slots.
    pub parameters: usize,
    pub slots: usize,
    /// In an order in which they can run.
    pub units: Vec<Unit>,
    pub results: Vec<Source>,
    /// Empty unless observers screen it.
    pub passages: Passages,
}

#[derive(Debug)]
pub struct Unit<W = Work> {
    pub work: W,
    pub inputs: Vec<Source>,
    pub outputs: Range<usize>,
    /// The units that must finish first, for data or by a control edge.
    pub after: Vec<usize>,
    /// Those of them that are control inputs.
    pub control: Vec<usize>,
}

/// A node of a unit that observers have asked for.
#[derive(Debug)]
pub struct Probe {
    pub node: Arc<Watched>,
    /// Where its outputs are among the unit's, if anybody wants them.
    pub outputs: Range<usize>,
}

#[derive(Debug)]
pub enum Work {
    Stretch(Stretch),
    /// An op that runs on its own: stateful, on the host, control flow, or with a shape that
    /// depends on data.
    Op(Label, Call),
    /// Such an op that a tape follows, with the inputs that depend on a source as the arguments.
    Recorded(Label, Call, Sources),
    Frame(Box<Frame>),
    /// Its outputs are its very inputs, for an observer or a tape to see.
    Echo,
    /// Work with watched nodes, in the order in which they run.
    Watched(Box<Work>, Vec<Probe>),
}

/// Pure ops whose shapes all follow from the shapes of the unit's inputs, so that they can be
/// lowered and optimised together.
///
/// It has slots of its own: first the inputs, then each member's outputs in turn.
#[derive(Debug, Default)]
pub struct Stretch {
    /// For each input, whether lowering needs its value. Such a value was computed from shapes.
    pub reads_value: Vec<bool>,
    pub members: Vec<Member>,
    pub results: Vec<usize>,
}

#[derive(Debug)]
pub struct Member {
    pub label: Label,
    /// Without a call, the outputs are the inputs.
    pub call: Option<Call>,
    pub inputs: Vec<Source>,
    /// The node, if it is screened for NaNs and infinities.
    pub screened: Option<Arc<Watched>>,
}

/// A TF1 loop. The unit's inputs are its `Enter` nodes, and its outputs its `Exit` nodes.
///
/// The body takes the entered values and then the `NextIteration` values, and gives the next
/// `NextIteration` values and then the exits. It repeats until the former are all dead.
#[derive(Debug)]
pub struct Frame<B = Block> {
    pub body: B,
    /// For each entered value, whether every iteration sees it, or only the first.
    pub is_invariant: Vec<bool>,
    /// How many `NextIteration` values there are.
    pub carried: usize,
}
