//! Elementwise arithmetic. Operands broadcast as in NumPy.

use tenrec_core::prim::{BinaryOp, CompareOp, Expr, Map, Prim, Term, UnaryOp, View};
use tenrec_core::{DType, Result, Shape, ensure};

use super::{Emitter, Val};

/// An operand: a value, or a number that takes the dtype of the other operand.
#[derive(Clone, Copy, Debug)]
pub enum Operand {
    Val(Val),
    Number(f64),
}

impl From<Val> for Operand {
    fn from(x: Val) -> Operand {
        Operand::Val(x)
    }
}

impl From<f64> for Operand {
    fn from(number: f64) -> Operand {
        Operand::Number(number)
    }
}

macro_rules! shorthands {
    ($method:ident, $kind:ident: $($name:ident $op:ident),+) => {$(
        pub fn $name(&mut self, x: impl Into<Operand>, y: impl Into<Operand>) -> Result<Val> {
            self.$method($kind::$op, x, y)
        }
    )+};
}

/// Kernels would take the bits of a compact number for a `uint8`.
fn check_arithmetic(dtype: DType) -> Result<()> {
    ensure!(!dtype.is_compact(), Unimplemented, "{dtype} has no arithmetic: cast it first");
    Ok(())
}

impl Emitter {
    /// Applies `term`, whose operands are numbered like `inputs`.
    fn map(&mut self, inputs: &[Val], term: Term) -> Result<Val> {
        if !matches!(term, Term::Select(..)) {
            inputs.iter().try_for_each(|&x| check_arithmetic(self.dtype(x)))?;
        }
        let shape = inputs.iter().try_fold(Shape::scalar(), |s, &x| s.broadcast(&self.shape(x)))?;
        let views = inputs.iter().map(|&x| View::broadcast(&self.shape(x), shape.rank())).collect();
        let expr = Expr { terms: (0..inputs.len()).map(Term::Input).chain([term]).collect() };
        let dtype = expr.dtypes(|input| self.dtype(inputs[input]))[inputs.len()];
        self.prim(Prim::Map(Map { shape: shape.clone(), views, expr }), inputs, dtype, shape)
    }

    fn same_typed(&mut self, x: Operand, y: Operand) -> Result<[Val; 2]> {
        let [x, y] = match (x, y) {
            (Operand::Val(x), Operand::Val(y)) => [x, y],
            (Operand::Val(x), Operand::Number(y)) => [x, self.scalar(self.dtype(x), y)?],
            (Operand::Number(x), Operand::Val(y)) => [self.scalar(self.dtype(y), x)?, y],
            (Operand::Number(x), Operand::Number(y)) => {
                [self.scalar(DType::F32, x)?, self.scalar(DType::F32, y)?]
            }
        };
        let (left, right) = (self.dtype(x), self.dtype(y));
        ensure!(left == right, "operands are {left} and {right}, but must have the same type");
        Ok([x, y])
    }

    pub fn unary(&mut self, op: UnaryOp, x: Val) -> Result<Val> {
        self.map(&[x], Term::Unary(op, 0))
    }

    pub fn binary(
        &mut self,
        op: BinaryOp,
        x: impl Into<Operand>,
        y: impl Into<Operand>,
    ) -> Result<Val> {
        let operands = self.same_typed(x.into(), y.into())?;
        self.map(&operands, Term::Binary(op, 0, 1))
    }

    /// Strings can be tested for equality, but have no order here.
    pub fn compare(
        &mut self,
        op: CompareOp,
        x: impl Into<Operand>,
        y: impl Into<Operand>,
    ) -> Result<Val> {
        let operands = self.same_typed(x.into(), y.into())?;
        self.map(&operands, Term::Compare(op, 0, 1))
    }

    shorthands!(binary, BinaryOp: add Add, sub Sub, mul Mul, div Div, max Max, min Min);
    shorthands!(compare, CompareOp: equal Equal, less Less, less_equal LessEqual);

    pub fn select(
        &mut self,
        condition: Val,
        then: impl Into<Operand>,
        otherwise: impl Into<Operand>,
    ) -> Result<Val> {
        let [then, otherwise] = self.same_typed(then.into(), otherwise.into())?;
        self.map(&[condition, then, otherwise], Term::Select(0, 1, 2))
    }

    /// Where `low` is above `high`, the result is `low`.
    pub fn clamp(
        &mut self,
        x: Val,
        low: impl Into<Operand>,
        high: impl Into<Operand>,
    ) -> Result<Val> {
        let capped = self.min(x, high)?;
        self.max(capped, low)
    }

    pub fn cast(&mut self, x: Val, to: DType) -> Result<Val> {
        let from = self.dtype(x);
        if from == to {
            return Ok(x);
        }
        ensure!(!from.is_opaque() && !to.is_opaque(), Unimplemented, "cannot cast {from} to {to}");
        check_arithmetic(from).and(check_arithmetic(to))?;
        let cast = Term::Cast(to.in_kernels(), 0);
        let (shape, expr) = (self.shape(x), Expr { terms: vec![Term::Input(0), cast] });
        let map = Map { views: vec![View::dense(&shape)], shape: shape.clone(), expr };
        self.prim(Prim::Map(map), &[x], to, shape)
    }

    /// 16-bit floats as float32, for a formula that should round only once.
    pub fn widen(&mut self, x: Val) -> Result<Val> {
        match self.dtype(x) {
            DType::F16 | DType::BF16 => self.cast(x, DType::F32),
            _ => Ok(x),
        }
    }
}
