//! What passes between the phases of a loop.

use tenrec_core::{Result, Value};

/// A value for each step of a chunk. None is stamped, since no plan should fold it.
pub(super) enum Sequence {
    /// Stacked along a first axis.
    Rows(Value),
    Items(Vec<Value>),
}

impl Sequence {
    pub fn get(&self, step: usize) -> Result<Value> {
        match self {
            Sequence::Rows(rows) => rows.row(step),
            Sequence::Items(items) => Ok(items[step].clone()),
        }
    }

    pub fn items(&mut self) -> Result<&[Value]> {
        loop {
            match self {
                Sequence::Rows(rows) => *self = Sequence::Items(rows.unstacked()?),
                Sequence::Items(items) => return Ok(items),
            }
        }
    }

    /// Whether its values are all of one type and shape.
    pub fn is_even(&self) -> bool {
        let Sequence::Items(items) = self else { return true };
        items.iter().all(|it| (it.dtype(), it.shape()) == (items[0].dtype(), items[0].shape()))
    }

    /// The values as rows. It must be [even](Self::is_even).
    pub fn rows(&self) -> Result<Value> {
        match self {
            Sequence::Rows(rows) => Ok(rows.clone()),
            Sequence::Items(items) => Value::joined(
                items[0].dtype(),
                [&[items.len()], &items[0].shape()[..]].concat(),
                items,
            ),
        }
    }

    pub fn truncate(&mut self, steps: usize) -> Result<()> {
        match self {
            Sequence::Rows(rows) => *rows = rows.rows(0..steps)?,
            Sequence::Items(items) => items.truncate(steps),
        }
        Ok(())
    }
}
