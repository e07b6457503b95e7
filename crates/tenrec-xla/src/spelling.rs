//! A small region as a formula, such as `add(0,1)`, by which the usual ones are recognised.

use std::fmt::Write;

use crate::bytecode::{Module, Region, ValueId};
use crate::ops;

/// A longer formula is none of the usual ones.
const MAX_LEN: usize = 1000;
const MAX_OPS: usize = 1000;

/// The cases of VHLO's direction of a comparison.
pub const DIRECTIONS: [&str; 6] = ["EQ", "NE", "GE", "GT", "LE", "LT"];

#[derive(Clone, Copy)]
pub struct Speller<'a> {
    pub module: &'a Module<'a>,
    pub region: &'a Region<'a>,
}

impl<'a> Speller<'a> {
    /// Of all its results, with `;` between them.
    pub fn results(self) -> Option<String> {
        let results = self.region.results.iter().take(MAX_OPS);
        let formulas = results.map(|&result| self.formula(result, |argument| argument));
        Some(formulas.collect::<Option<Vec<_>>>()?.join(";"))
    }

    /// An argument is written as the number that `rename` makes of its position.
    pub fn formula(self, value: ValueId, rename: fn(usize) -> usize) -> Option<String> {
        let mut text = String::new();
        self.write(&mut text, value, rename).map(|()| text)
    }

    /// The op that gives `value`, and its operands. A comparison is named for its direction.
    pub fn source(self, value: ValueId) -> Option<(&'a str, &'a [ValueId])> {
        let op = (self.region.ops.len() <= MAX_OPS).then(|| self.region.source(value))??;
        let name = match ops::attribute(self.module, op, "comparison_direction") {
            Ok(direction) => DIRECTIONS.get(usize::try_from(direction.int().ok()?).ok()?)?,
            Err(_) => op.stem(),
        };
        Some((name, &op.operands))
    }

    fn write(self, text: &mut String, value: ValueId, rename: fn(usize) -> usize) -> Option<()> {
        (text.len() < MAX_LEN).then_some(())?;
        if let Some(position) = self.region.arguments.iter().position(|&it| it == value) {
            return write!(text, "{}", rename(position)).ok();
        }
        let Some((name, operands)) = self.source(value) else {
            return write!(text, "%{value}").ok();
        };
        text.push_str(name);
        for detail in ["value", "callee"] {
            let attribute = ops::attribute(self.module, self.region.source(value)?, detail);
            text.extend(attribute.map(|attribute| format!("#{}", attribute.index)));
        }
        for (position, &operand) in operands.iter().enumerate() {
            text.push(if position == 0 { '(' } else { ',' });
            self.write(text, operand, rename)?;
        }
        text.push(')');
        Some(())
    }
}
