//! Expressions over tensors: building them, and dividing those with too many inputs for one pass.

use tenrec_core::prim::{BinaryOp, Expr, Map, Term, TermId, View};
use tenrec_core::{DType, Scalar, Shape};

use super::Expression;
use crate::{Planner, Tensor};

/// This leaves room for the parameters of the kernel that takes them.
const MOST_INLINED_PARAMS: usize = 160;

/// Terms to evaluate at every index of `shape`.
#[derive(Clone)]
pub(crate) struct Formula {
    pub shape: Shape,
    pub inputs: Vec<(Tensor, View)>,
    pub terms: Vec<Term>,
}

impl Formula {
    pub fn new(shape: impl Into<Shape>) -> Formula {
        Formula { shape: shape.into(), inputs: Vec::new(), terms: Vec::new() }
    }

    pub fn of(map: &Map, inputs: &[Tensor]) -> Formula {
        let inputs = inputs.iter().copied().zip(map.views.iter().cloned()).collect();
        Formula { shape: map.shape.clone(), inputs, terms: map.expr.terms.clone() }
    }

    pub fn push(&mut self, term: Term) -> TermId {
        self.terms.push(term);
        self.terms.len() - 1
    }

    pub fn read(&mut self, tensor: Tensor, view: View) -> TermId {
        self.inputs.push((tensor, view));
        self.push(Term::Input(self.inputs.len() - 1))
    }

    pub fn dense(&mut self, tensor: Tensor) -> TermId {
        self.read(tensor, View::dense(&self.shape))
    }

    pub fn integer(&mut self, dtype: DType, number: u64) -> TermId {
        self.push(Term::Constant(Scalar::from_bytes(dtype, &number.to_le_bytes())))
    }

    pub fn binary(&mut self, op: BinaryOp, x: TermId, y: TermId) -> TermId {
        self.push(Term::Binary(op, x, y))
    }

    pub fn dtypes(&self) -> Vec<DType> {
        Expr { terms: self.terms.clone() }.dtypes(|input| self.inputs[input].0.dtype)
    }

    /// Only what `result` needs, with `result` last.
    fn pruned(&self, result: TermId) -> Formula {
        let mut needed = vec![false; result + 1];
        needed[result] = true;
        for id in (0..=result).rev() {
            if needed[id] {
                self.terms[id].map_operands(|operand| {
                    needed[operand] = true;
                    operand
                });
            }
        }
        let mut pruned = Formula::new(self.shape.clone());
        let (mut ids, mut inputs) = (vec![0; result + 1], vec![None; self.inputs.len()]);
        for id in (0..=result).filter(|&id| needed[id]) {
            let term = match self.terms[id] {
                Term::Input(input) => Term::Input(*inputs[input].get_or_insert_with(|| {
                    pruned.inputs.push(self.inputs[input].clone());
                    pruned.inputs.len() - 1
                })),
                term => term.map_operands(|operand| ids[operand]),
            };
            ids[id] = pruned.push(term);
        }
        pruned
    }

    /// How many inputs of a pass it takes up, if its result has type `dtype`.
    fn bindings(&self, plan: &Planner, dtype: DType) -> usize {
        let follows = |x: &Tensor, view: &View| {
            x.dtype.size() == 4
                && dtype.size() == 4
                && x.count == self.shape.count()
                && view.is_dense(&self.shape)
        };
        self.inputs
            .iter()
            .map(|(x, view)| if follows(x, view) { 1 } else { plan.bindings(*x) })
            .sum()
    }

    /// The term `result` for another kernel to compute as it reads, if one pass can.
    pub fn inlined(&self, plan: &Planner, result: TermId) -> Option<Expression> {
        let formula = self.pruned(result);
        let bindings: usize = formula.inputs.iter().map(|(x, _)| plan.bindings(*x)).sum();
        // A remainder has a loop, whose iterations would add to the kernel's own.
        let loops =
            |term: &Term| matches!(term, Term::Binary(BinaryOp::Mod | BinaryOp::FloorMod, ..));
        let fits = bindings <= plan.limits.inputs && !formula.terms.iter().any(loops);
        super::expression(formula).filter(|it| fits && it.params.len() < MOST_INLINED_PARAMS)
    }

    /// Computes the term `result` into a new temporary.
    pub fn compute(&self, plan: &mut Planner, result: TermId) -> Option<Tensor> {
        let output = plan.temporary(self.dtypes()[result], self.shape.count())?;
        self.write(plan, result, output).map(|()| output)
    }

    /// Computes the term `result` into `output`.
    pub fn write(&self, plan: &mut Planner, result: TermId, output: Tensor) -> Option<()> {
        let mut formula = self.pruned(result);
        while formula.bindings(plan, output.dtype) > plan.limits.inputs {
            // The first term that needs too much has operands that do not. The largest is set aside.
            let dtypes = formula.dtypes();
            let needs = |id: TermId| formula.pruned(id).bindings(plan, dtypes[id]);
            let crowded = (0..formula.terms.len()).find(|&id| needs(id) > plan.limits.inputs)?;
            let mut operands = Vec::new();
            formula.terms[crowded].map_operands(|operand| {
                operands.push(operand);
                operand
            });
            operands.retain(|&id| !matches!(formula.terms[id], Term::Input(_) | Term::Constant(_)));
            let largest = operands.into_iter().max_by_key(|&id| needs(id))?;
            formula.inputs.push((formula.compute(plan, largest)?, View::dense(&formula.shape)));
            formula.terms[largest] = Term::Input(formula.inputs.len() - 1);
            formula = formula.pruned(formula.terms.len() - 1);
        }
        super::single_pass(plan, formula, output)
    }
}
