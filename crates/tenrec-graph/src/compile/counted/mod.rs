//! Loops that have no effects, and whose number of steps is known before the first.
//!
//! Such a loop need not run one step after the other. Counting and list ops are taken out of its
//! body, and the rest is divided into *phases*, each of which can run for many steps before the
//! next begins. A product with fixed weights that no later step of its own depends on is a phase by
//! itself, and one matmul for all those steps: a recurrent layer's inputs, or a decoder's logits.

mod phases;
mod roles;

use tenrec_core::{DType, Result, Value};

use super::Block;
use super::flat::{Flat, Kind};

/// Positions are those of the loop's values.
#[derive(Debug)]
pub struct CountedLoop {
    pub counting: Counting,
    pub phases: Vec<Phase>,
}

/// What a counted loop does around its phases.
#[derive(Debug, Default)]
pub struct Counting {
    /// The values that each step increases by one.
    pub counters: Vec<usize>,
    /// The loop goes on while each of these counters is less than its limit.
    pub limits: Vec<(usize, Fixed)>,
    /// The first sequences. The others come from the phases, in order.
    pub supplies: Vec<Supply>,
    pub writes: Vec<Write>,
}

/// A value that no step changes.
#[derive(Clone, Debug)]
pub enum Fixed {
    Carried(usize),
    Constant(Value),
}

/// A sequence that needs no computing.
#[derive(Debug)]
pub enum Supply {
    Counter(usize),
    Items { list: usize, counter: usize, dtype: DType },
}

/// A list that steps only write to.
#[derive(Debug)]
pub struct Write {
    pub list: usize,
    pub index: Index,
    pub sequence: usize,
}

#[derive(Clone, Copy, Debug)]
pub enum Index {
    Counter(usize),
    Constant(i64),
}

/// Its block gives the next value of each state among its arguments, and then an element of each
/// sequence that it makes.
#[derive(Debug)]
pub struct Phase<B = Block> {
    pub block: B,
    pub arguments: Vec<Argument>,
    /// Whether it is a product that takes the rows of many steps as well as those of one. They are
    /// its only sequence.
    pub is_product: bool,
}

#[derive(Debug)]
pub enum Argument {
    /// A value that no step changes.
    Fixed(usize),
    /// The content of a variable.
    Variable(Fixed, DType),
    State(usize),
    /// The step's element of a sequence.
    Sequence(usize),
}

/// `None` unless these functions make such a loop.
pub(super) fn compile(mut condition: Flat, mut body: Flat) -> Result<Option<CountedLoop>> {
    let agree = (condition.parameters, body.results.len()) == (body.parameters, body.parameters);
    if !agree || !roles::drop_order(&mut condition)? || !roles::drop_order(&mut body)? {
        return Ok(None);
    }
    // A state that no step reads still has a last value.
    for (position, node) in body.nodes.iter_mut().enumerate().take(body.parameters) {
        node.kind = Kind::Parameter(position);
    }
    roles::assign(&condition, &body)?.map(|roles| phases::divide(&body, roles)).transpose()
}
