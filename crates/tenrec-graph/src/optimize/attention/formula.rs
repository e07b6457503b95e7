//! Taking apart the expression between a product and its softmax.

use smallvec::{SmallVec, smallvec};
use tenrec_core::prim::{BinaryOp, Expr, Map, Prim, Term, TermId, UnaryOp, View};
use tenrec_core::{Program, SlotId, Step};

/// An operand that is a part of a map's expression.
#[derive(PartialEq)]
pub(super) struct Side {
    map: Map,
    inputs: SmallVec<[SlotId; 4]>,
}

impl Side {
    fn of(map: &Map, inputs: &[SlotId], term: TermId) -> Side {
        let empty = Map { shape: map.shape.clone(), views: Vec::new(), expr: Expr::default() };
        let mut side = Side { map: empty, inputs: SmallVec::new() };
        side.copy(map, inputs, term, &mut vec![None; map.expr.terms.len()]);
        for (axis, dim) in side.map.shape.iter_mut().enumerate() {
            if side.map.views.iter().all(|view| view.strides[axis] == 0) {
                *dim = 1;
            }
        }
        side
    }

    fn copy(
        &mut self,
        map: &Map,
        inputs: &[SlotId],
        id: TermId,
        ids: &mut [Option<TermId>],
    ) -> TermId {
        if let Some(known) = ids[id] {
            return known;
        }
        let term = match map.expr.terms[id] {
            Term::Input(input) => {
                self.inputs.push(inputs[input]);
                self.map.views.push(map.views[input].clone());
                Term::Input(self.inputs.len() - 1)
            }
            term => term.map_operands(|operand| self.copy(map, inputs, operand, ids)),
        };
        *ids[id].insert(push(&mut self.map.expr, term))
    }

    /// Its slot and the view on that, with the step that computes it unless it exists already.
    pub(super) fn place(
        self,
        program: &mut Program,
        reader: &Step,
    ) -> (SlotId, View, Option<Step>) {
        let Side { mut map, inputs } = self;
        if let [Term::Input(_)] = map.expr.terms[..] {
            return (inputs[0], map.views.remove(0), None);
        }
        let dtypes = map.expr.dtypes(|input| program.slots[inputs[input]].dtype);
        let slot = program.add_slot(dtypes[dtypes.len() - 1], map.shape.count());
        let (view, sources) =
            (View::broadcast(&map.shape, map.shape.rank()), reader.sources.clone());
        (slot, view, Some(Step { prim: Prim::Map(map), inputs, outputs: smallvec![slot], sources }))
    }
}

fn push(expr: &mut Expr, term: Term) -> TermId {
    expr.terms.push(term);
    expr.terms.len() - 1
}

/// `scores * scale + bias`
pub(super) struct Affine {
    pub scale: f32,
    pub bias: Option<TermId>,
}

/// A map's expression, read as a function of one input.
pub(super) struct Formula<'a> {
    program: &'a Program,
    map: Map,
    inputs: &'a [SlotId],
    /// For each of the original terms, whether it depends on that input.
    varies: Vec<bool>,
}

impl<'a> Formula<'a> {
    pub(super) fn new(
        program: &'a Program,
        map: &Map,
        inputs: &'a [SlotId],
        slot: SlotId,
    ) -> Formula<'a> {
        let mut varies = Vec::with_capacity(map.expr.terms.len());
        for &term in &map.expr.terms {
            let mut is_varying = matches!(term, Term::Input(input) if inputs[input] == slot);
            term.map_operands(|operand| {
                is_varying |= varies[operand];
                operand
            });
            varies.push(is_varying);
        }
        Formula { program, map: map.clone(), inputs, varies }
    }

    pub(super) fn side(&self, term: TermId) -> Side {
        Side::of(&self.map, self.inputs, term)
    }

    fn number(&self, term: TermId) -> Option<f32> {
        match self.map.expr.terms[term] {
            Term::Constant(scalar) => scalar.get(),
            Term::Input(input) => {
                let constant = self.program.slots[self.inputs[input]].constant.as_ref()?;
                let (&first, rest) = constant.as_slice::<f32>().ok()?.split_first()?;
                rest.iter().all(|&other| other == first).then_some(first)
            }
            _ => None,
        }
    }

    /// If the result is a choice between a number and what varies: the condition under which it is
    /// the latter, and the number. Then what varies, or else the result.
    pub(super) fn selection(&mut self) -> (Option<(Side, f32)>, TermId) {
        let result = self.varies.len() - 1;
        let choice = match self.map.expr.terms[result] {
            Term::Select(test, ..) if self.varies[test] => None,
            Term::Select(test, x, y) if self.varies[x] => Some((test, x, y)),
            Term::Select(test, y, x) => {
                Some((push(&mut self.map.expr, Term::Unary(UnaryOp::Not, test)), x, y))
            }
            _ => None,
        };
        match choice.and_then(|(test, x, y)| Some((test, x, self.number(y)?))) {
            Some((test, x, fill)) => (Some((self.side(test), fill)), x),
            None => (None, result),
        }
    }

    pub(super) fn affine(&mut self, term: TermId) -> Option<Affine> {
        use BinaryOp::{Add, Div, Mul, Sub};
        let (op, x, other) = match self.map.expr.terms[term] {
            _ if !self.varies[term] => return None,
            Term::Input(_) => return Some(Affine { scale: 1.0, bias: None }),
            Term::Binary(op, x, y) if !self.varies[y] => (op, x, y),
            Term::Binary(op @ (Add | Mul), y, x) if !self.varies[y] => (op, x, y),
            _ => return None,
        };
        let Affine { scale, bias } = self.affine(x)?;
        let (scale, first_bias) = match op {
            Mul => (scale * self.number(other)?, None),
            Div => (scale / self.number(other)?, None),
            Add => (scale, Some(other)),
            Sub => (scale, Some(push(&mut self.map.expr, Term::Unary(UnaryOp::Neg, other)))),
            _ => return None,
        };
        let bias = bias.map(|bias| push(&mut self.map.expr, Term::Binary(op, bias, other)));
        scale.is_normal().then_some(Affine { scale, bias: bias.or(first_bias) })
    }
}
