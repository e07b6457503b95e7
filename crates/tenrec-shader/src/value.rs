//! Types, and the values that kernels compute with.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    U32,
    I32,
    F32,
    Bool,
}

/// A scalar or a vector of 4 lanes. OpenCL alone also has 8 and 16.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub kind: Kind,
    pub lanes: usize,
}

impl Kind {
    pub const fn lanes(self, lanes: usize) -> Type {
        Type { kind: self, lanes }
    }
}

impl Type {
    pub(crate) fn of(self, kind: Kind) -> Type {
        kind.lanes(self.lanes)
    }
}

/// An immutable value, which lasts until the end of the block that computed it.
///
/// Operators take a scalar beside a vector, and Rust numbers on either side. A Rust integer takes
/// the kind of the other operand, and is a `u32` where there is none.
#[derive(Clone, Copy, Debug)]
pub struct Val {
    pub(crate) ty: Type,
    pub(crate) atom: Atom,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Atom {
    /// The bits of every lane.
    Literal(u32),
    /// A Rust integer that has not met a kind yet.
    Integer(i64),
    Named(u32),
}

impl Val {
    pub fn ty(self) -> Type {
        self.ty
    }

    pub fn kind(self) -> Kind {
        self.ty.kind
    }

    pub fn lanes(self) -> usize {
        self.ty.lanes
    }

    pub(crate) fn literal(ty: Type, bits: u32) -> Val {
        Val { ty, atom: Atom::Literal(bits) }
    }

    /// The bits, if they are known while recording.
    pub(crate) fn known(self) -> Option<u32> {
        match self.atom {
            Atom::Literal(bits) => Some(bits),
            Atom::Integer(number) => Some(number as u32),
            Atom::Named(_) => None,
        }
    }

    /// The same value with type `ty`: an integer takes its kind, and a scalar fills its lanes.
    #[track_caller]
    pub(crate) fn fitted(self, ty: Type) -> Val {
        match self.atom {
            Atom::Integer(number) if ty.kind == Kind::F32 => {
                Val::literal(ty, (number as f32).to_bits())
            }
            Atom::Integer(number) if ty.kind != Kind::Bool => Val::literal(ty, number as u32),
            _ => {
                assert_eq!(self.kind(), ty.kind, "operands of different kinds");
                self.splat(ty.lanes)
            }
        }
    }

    /// The operands in the one type that they all fit.
    #[track_caller]
    pub(crate) fn unified<const N: usize>(operands: [Val; N]) -> [Val; N] {
        let ty = Val::kind_of(&operands).lanes(operands.iter().fold(1, |n, x| n.max(x.lanes())));
        let mut operands = operands;
        for operand in &mut operands {
            *operand = operand.fitted(ty);
        }
        operands
    }

    pub(crate) fn kind_of(operands: &[Val]) -> Kind {
        let typed = operands.iter().find(|x| !matches!(x.atom, Atom::Integer(_)));
        typed.map_or(Kind::U32, |x| x.kind())
    }
}

/// A [`Val`], a variable's current value, or a Rust number.
pub trait IntoVal: Copy {
    fn val(self) -> Val;
}

impl IntoVal for Val {
    fn val(self) -> Val {
        self
    }
}

impl IntoVal for f32 {
    fn val(self) -> Val {
        float(self)
    }
}

impl IntoVal for bool {
    fn val(self) -> Val {
        Val::literal(Kind::Bool.lanes(1), self.into())
    }
}

macro_rules! integers {
    ($($T:ty),+) => {$(
        impl IntoVal for $T {
            fn val(self) -> Val {
                Val { ty: Kind::U32.lanes(1), atom: Atom::Integer(self as i64) }
            }
        }
    )+};
}

integers!(u32, i32, usize);

pub fn uint(number: u32) -> Val {
    Val::literal(Kind::U32.lanes(1), number)
}

/// Infinities and NaN are allowed.
pub fn float(number: f32) -> Val {
    Val::literal(Kind::F32.lanes(1), number.to_bits())
}
