//! The operations on which all drivers agree, as long as floats are finite and integers wrap.
//!
//! What they disagree on is left out, or has a precondition: signed division, transcendental
//! functions, comparisons with NaN, conversions out of range and shifts by 32 or more.

use std::ops;

use crate::ir::{Function, Infix, Op};
use crate::record::{dialect, emit};
use crate::value::{IntoVal, Kind, Val};
use crate::{Dialect, Var};

#[track_caller]
fn infix(op: Infix, x: Val, y: Val) -> Val {
    let [x, y] = if matches!(op, Infix::Shl | Infix::Shr) {
        let lanes = x.lanes().max(y.lanes());
        [x.splat(lanes), y.fitted(Kind::U32.lanes(lanes))]
    } else {
        Val::unified([x, y])
    };
    let allowed = match x.kind() {
        Kind::U32 => true,
        Kind::I32 => !matches!(op, Infix::Div | Infix::Rem),
        Kind::F32 => {
            op.compares() || matches!(op, Infix::Add | Infix::Sub | Infix::Mul | Infix::Div)
        }
        Kind::Bool => matches!(op, Infix::And | Infix::Or | Infix::Eq | Infix::Ne),
    };
    assert!(allowed, "no {op:?} on {:?}", x.kind());
    let ty = if op.compares() { x.ty.of(Kind::Bool) } else { x.ty };
    simplified(op, x, y).unwrap_or_else(|| emit(ty, Op::Infix(op, at_run_time(x, &[y]), y)))
}

/// Index arithmetic with literals, which unrolled loops are full of.
fn simplified(op: Infix, x: Val, y: Val) -> Option<Val> {
    use {Infix::*, Kind::*};
    let literal = |bits| Some(Val::literal(x.ty, bits));
    match (x.kind(), op, x.known(), y.known()) {
        (U32 | I32, Add, Some(a), Some(b)) => literal(a.wrapping_add(b)),
        (U32 | I32, Mul, Some(a), Some(b)) => literal(a.wrapping_mul(b)),
        (U32 | I32, Mul, Some(0), _) | (U32 | I32, Mul, _, Some(0)) => literal(0),
        (U32 | I32, Add | Sub | Or | Shl | Shr, _, Some(0))
        | (U32 | I32, Mul | Div, _, Some(1))
        | (Bool, Or, _, Some(0))
        | (Bool, And, _, Some(1)) => Some(x),
        (U32 | I32, Add | Or, Some(0), _)
        | (U32 | I32, Mul, Some(1), _)
        | (Bool, Or, Some(0), _)
        | (Bool, And, Some(1), _) => Some(y),
        _ => None,
    }
}

/// WGSL evaluates an operation on literals alone while compiling, and then rejects an overflow.
fn at_run_time(x: Val, others: &[Val]) -> Val {
    let constant = others.iter().chain([&x]).all(|x| x.known().is_some());
    if constant { emit(x.ty, Op::Copy(x)) } else { x }
}

#[track_caller]
fn call<const N: usize>(function: Function, kinds: &[Kind], operands: [Val; N]) -> Val {
    let mut operands = Val::unified(operands).to_vec();
    assert!(kinds.contains(&operands[0].kind()), "no {function:?} on {:?}", operands[0].kind());
    operands[0] = at_run_time(operands[0], &operands);
    emit(operands[0].ty, Op::Call(function, operands))
}

macro_rules! operators {
    ($($Trait:ident $method:ident $op:ident),+) => {$(
        operators!(@any $Trait $method $op: Val, Var);
        operators!(@number $Trait $method $op: u32, i32, usize, f32);
    )+};
    (@any $Trait:ident $method:ident $op:ident: $($Left:ty),+) => {$(
        impl<T: IntoVal> ops::$Trait<T> for $Left {
            type Output = Val;
            #[track_caller]
            fn $method(self, other: T) -> Val {
                infix(Infix::$op, self.val(), other.val())
            }
        }
    )+};
    (@number $Trait:ident $method:ident $op:ident: $($Left:ty),+) => {$(
        impl ops::$Trait<Val> for $Left {
            type Output = Val;
            #[track_caller]
            fn $method(self, other: Val) -> Val {
                infix(Infix::$op, self.val(), other)
            }
        }
    )+};
}

operators! {
    Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem,
    BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor, Shl shl Shl, Shr shr Shr
}

impl ops::Neg for Val {
    type Output = Val;
    #[track_caller]
    fn neg(self) -> Val {
        if self.kind() == Kind::F32 { emit(self.ty, Op::Neg(self)) } else { 0 - self }
    }
}

/// Logical on bools, bitwise on integers.
impl ops::Not for Val {
    type Output = Val;
    #[track_caller]
    fn not(self) -> Val {
        assert_ne!(self.kind(), Kind::F32, "no Not on floats");
        emit(self.ty, Op::Not(self))
    }
}

/// `if condition { then } else { otherwise }` in each lane. Both are computed.
#[track_caller]
pub fn select(condition: impl IntoVal, then: impl IntoVal, otherwise: impl IntoVal) -> Val {
    let (condition, [then, otherwise]) =
        (condition.val(), Val::unified([then.val(), otherwise.val()]));
    assert_eq!(condition.kind(), Kind::Bool, "a condition is a bool");
    let lanes = condition.lanes().max(then.lanes());
    let (then, otherwise) = (then.splat(lanes), otherwise.splat(lanes));
    match condition.known() {
        Some(0) => otherwise,
        Some(_) => then,
        None => emit(then.ty, Op::Select(condition, then, otherwise)),
    }
}

/// `x * y + addend`, rounded once or twice as the device prefers.
#[track_caller]
pub fn fma(x: impl IntoVal, y: impl IntoVal, addend: impl IntoVal) -> Val {
    call(Function::Fma, &[Kind::F32], [x.val(), y.val(), addend.val()])
}

/// The vector of these scalars. One scalar is itself.
#[track_caller]
pub fn vector<T: IntoVal>(lanes: impl IntoIterator<Item = T>) -> Val {
    let lanes: Vec<Val> = lanes.into_iter().map(T::val).collect();
    let kind = Val::kind_of(&lanes);
    let lanes: Vec<Val> = lanes.into_iter().map(|x| x.fitted(kind.lanes(1))).collect();
    if lanes.len() == 1 { lanes[0] } else { emit(kind.lanes(lanes.len()), Op::Vector(lanes)) }
}

macro_rules! float_functions {
    ($($(#[$doc:meta])* $method:ident $function:ident),+) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $method(self) -> Val {
            call(Function::$function, &[Kind::F32], [self])
        }
    )+};
}

macro_rules! comparisons {
    ($($method:ident $op:ident $swapped:literal),+) => {$(
        #[track_caller]
        pub fn $method(self, other: impl IntoVal) -> Val {
            let (x, y) = if $swapped { (other.val(), self) } else { (self, other.val()) };
            infix(Infix::$op, x, y)
        }
    )+};
}

const NUMBERS: &[Kind] = &[Kind::U32, Kind::I32, Kind::F32];

impl Val {
    float_functions! {
        abs Abs, floor Floor, ceil Ceil, sqrt Sqrt,
        /// Halves go to the even neighbour.
        round Round
    }

    comparisons!(eq Eq false, ne Ne false, lt Lt false, le Le false, gt Lt true, ge Le true);

    /// With a NaN, the result is either operand. So it is for `max` and `clamp`.
    #[track_caller]
    pub fn min(self, other: impl IntoVal) -> Val {
        call(Function::Min, NUMBERS, [self, other.val()])
    }

    #[track_caller]
    pub fn max(self, other: impl IntoVal) -> Val {
        call(Function::Max, NUMBERS, [self, other.val()])
    }

    #[track_caller]
    pub fn clamp(self, low: impl IntoVal, high: impl IntoVal) -> Val {
        self.max(low).min(high)
    }

    /// The high word of the 64-bit product of two `u32`.
    #[track_caller]
    pub fn mul_high(self, other: impl IntoVal) -> Val {
        if dialect() == Dialect::OpenCl {
            return call(Function::MulHigh, &[Kind::U32], [self, other.val()]);
        }
        let [(a, b), (c, d)] = [self, other.val()].map(|x| (x >> 16, x & 0xffff));
        let first = a * d + ((b * d) >> 16);
        a * c + (first >> 16) + ((b * c + (first & 0xffff)) >> 16)
    }

    /// Whether any lane is true.
    pub fn any(self) -> Val {
        match self.lanes() {
            1 => self,
            _ => emit(Kind::Bool.lanes(1), Op::Call(Function::Any, vec![self])),
        }
    }

    /// The nearest float, a float's whole part if it fits, or a bool as 0 or 1. Integers wrap.
    pub fn to(self, kind: Kind) -> Val {
        match (self.kind(), kind) {
            (from, to) if from == to => self.splat(self.lanes()),
            (_, Kind::Bool) => self.ne(0),
            (Kind::Bool, _) => select(self, 1.val().fitted(kind.lanes(1)), 0),
            (Kind::F32, _) | (_, Kind::F32) => {
                emit(self.ty.of(kind), Op::Convert(at_run_time(self, &[])))
            }
            _ => self.cast_bits(kind),
        }
    }

    /// The same bits as another kind of number.
    #[track_caller]
    pub fn cast_bits(self, kind: Kind) -> Val {
        assert!(self.kind() != Kind::Bool && kind != Kind::Bool, "bools have no bits");
        match self.known() {
            Some(bits) => Val::literal(self.ty.of(kind), bits),
            None if self.kind() == kind => self,
            None => emit(self.ty.of(kind), Op::Bitcast(self)),
        }
    }

    /// The bits as a `u32`.
    #[track_caller]
    pub fn bits(self) -> Val {
        self.cast_bits(Kind::U32)
    }

    /// The float with these bits.
    #[track_caller]
    pub fn as_float(self) -> Val {
        self.cast_bits(Kind::F32)
    }

    /// The `i32` with these bits.
    #[track_caller]
    pub fn as_int(self) -> Val {
        self.cast_bits(Kind::I32)
    }

    /// A scalar in every lane. A vector that has so many lanes is itself.
    #[track_caller]
    pub fn splat(self, lanes: usize) -> Val {
        assert!(self.lanes() == lanes || self.lanes() == 1, "vectors of different lengths");
        match self.known() {
            Some(bits) => Val::literal(self.kind().lanes(lanes), bits),
            None if self.lanes() == lanes => self,
            None => emit(self.kind().lanes(lanes), Op::Vector(vec![self])),
        }
    }

    /// One lane. A scalar is the same in all.
    pub fn lane(self, lane: usize) -> Val {
        match self.known() {
            Some(bits) => Val::literal(self.kind().lanes(1), bits),
            None if self.lanes() == 1 => self,
            None => emit(self.kind().lanes(1), Op::Lane(self, lane)),
        }
    }

    /// The lane of a 4-vector that the two low bits of `index` name.
    pub fn lane_at(self, index: Val) -> Val {
        let odd = (index & 1).ne(0);
        let [low, high] = [0, 2].map(|lane| select(odd, self.lane(lane + 1), self.lane(lane)));
        select((index & 2).ne(0), high, low)
    }

    /// The vector of what `function` makes of each lane.
    pub fn map_lanes(self, mut function: impl FnMut(Val) -> Val) -> Val {
        vector((0..self.lanes()).map(|lane| function(self.lane(lane))))
    }

    /// Combines the lanes from first to last.
    pub fn fold_lanes(self, combine: impl FnMut(Val, Val) -> Val) -> Val {
        (1..self.lanes()).map(|lane| self.lane(lane)).fold(self.lane(0), combine)
    }
}
