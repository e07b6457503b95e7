//! Proving that a shader's indices into its shared arrays are in range, by an upper bound for each
//! `u32` that it computes.

use std::collections::HashMap;

use crate::ir::{Function, Id, Infix, MatrixOp, Op, Place, Shader, Square, Statement};
use crate::value::{Atom, Kind, Val};

pub(crate) fn are_proved(shader: &Shader) -> bool {
    Bounds { shader, greatest: HashMap::new() }.hold(&shader.body)
}

struct Bounds<'a> {
    shader: &'a Shader,
    /// By name. Nothing is known of what is absent.
    greatest: HashMap<u32, u32>,
}

impl Bounds<'_> {
    fn of(&self, value: Val) -> u32 {
        match value.atom {
            Atom::Named(name) => self.greatest.get(&name).copied(),
            _ => value.known(),
        }
        .unwrap_or(u32::MAX)
    }

    fn note(&mut self, value: Val, greatest: Option<u32>) {
        if let (Atom::Named(name), Some(greatest)) = (value.atom, greatest)
            && value.ty == Kind::U32.lanes(1)
        {
            self.greatest.insert(name, greatest);
        }
    }

    fn of_result(&self, op: &Op) -> Option<u32> {
        match *op {
            Op::Copy(x) => Some(self.of(x)),
            Op::Id(Id::Local(axis)) => Some(self.shader.workgroup[axis] - 1),
            Op::Call(Function::Min, ref all) => all.iter().map(|&x| self.of(x)).min(),
            Op::Infix(Infix::Add, x, y) => self.of(x).checked_add(self.of(y)),
            Op::Infix(Infix::Mul, x, y) => self.of(x).checked_mul(self.of(y)),
            Op::Infix(Infix::And, x, y) => Some(self.of(x).min(self.of(y))),
            Op::Infix(Infix::Div, x, y) => self.of(x).checked_div(y.known()?),
            Op::Infix(Infix::Rem, x, y) => Some(self.of(x).min(y.known()?.checked_sub(1)?)),
            Op::Infix(Infix::Shr, x, y) => self.of(x).checked_shr(y.known()?),
            _ => None,
        }
    }

    /// Whether the array has an element `reach` beyond `at`.
    fn has(&self, array: usize, at: Val, reach: usize) -> bool {
        u64::from(self.of(at)) + (reach as u64) < self.shader.arrays[array].len as u64
    }

    fn hold(&mut self, statements: &[Statement]) -> bool {
        statements.iter().all(|statement| match *statement {
            Statement::Let(_, Op::Read(Place::Element(array, at)))
            | Statement::Assign(Place::Element(array, at), _) => self.has(array, at, 0),
            Statement::Let(name, ref op) => {
                self.note(name, self.of_result(op));
                true
            }
            Statement::If(_, ref then, ref otherwise) => self.hold(then) && self.hold(otherwise),
            Statement::For { counter, end, ref body, .. } => {
                self.note(counter, Some(self.of(end).saturating_sub(1)));
                self.hold(body)
            }
            Statement::Loop(ref body) => self.hold(body),
            Statement::Matrix(_, side, op) => {
                let fits = |it: Square| self.has(it.array, it.at, (side - 1) * (it.pitch + 1));
                match op {
                    MatrixOp::Declare => true,
                    MatrixOp::MultiplyAdd(squares) => squares.into_iter().all(fits),
                    MatrixOp::Store(square) => fits(square),
                }
            }
            _ => true,
        })
    }
}

#[cfg(test)]
mod tests {
    use crate::*;

    #[test]
    fn only_indices_that_cannot_leave_the_array_are_proved() {
        let is_proved = |index: fn(Val, Val) -> Val| {
            let source = compile("test", &Target::new(Dialect::Wgsl), || {
                workgroup([16, 1, 1]);
                let array = Array::shared(Kind::U32.lanes(1), 64);
                for_range(0, 4, |i| array.set(index(local_id(0), i), 0));
            });
            source.is_in_range
        };
        assert!(is_proved(|me, i| me * 4 + i) && is_proved(|me, _| param() % 8 * 7 + me / 2));
        assert!(!is_proved(|me, i| me * 4 + i + 1) && !is_proved(|me, i| me - i));
        assert!(
            !is_proved(|me, _| me + param()) && !is_proved(|me, _| (me * 0x4000_0000) >> 26 | me)
        );
    }
}
