//! What recording leaves behind, and printers read.

use crate::value::{Type, Val};

#[derive(Debug, Default)]
pub(crate) struct Shader {
    pub body: Vec<Statement>,
    pub inputs: Vec<Access>,
    pub output: Access,
    /// How many outputs follow the first. GLSL only.
    pub more_outputs: usize,
    pub arrays: Vec<ArrayDecl>,
    pub param_words: usize,
    pub workgroup: [u32; 3],
    pub has_subgroups: bool,
}

/// How a buffer is addressed anywhere in the shader.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Access {
    pub words: bool,
    pub quads: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ArrayDecl {
    pub ty: Type,
    pub len: usize,
    /// Whether its floats are stored as float16.
    pub is_half: bool,
}

#[derive(Debug)]
pub(crate) enum Statement {
    Let(Val, Op),
    /// A variable, and its first value.
    Declare(Val, Val),
    Assign(Place, Val),
    /// `u32` lanes go to the output.
    Store(Address, Val),
    /// Four `u32` go to the fragment's texel of this output. GLSL only.
    Color(usize, Val),
    If(Val, Vec<Statement>, Vec<Statement>),
    For {
        counter: Val,
        start: Val,
        end: Val,
        step: Val,
        body: Vec<Statement>,
    },
    Loop(Vec<Statement>),
    Break,
    Barrier,
    /// On the cooperative matrix with this name and side. WGSL only.
    Matrix(Val, usize, MatrixOp),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum MatrixOp {
    Declare,
    MultiplyAdd([Square; 2]),
    Store(Square),
}

/// Where a matrix lies in a shared array.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Square {
    pub array: usize,
    pub at: Val,
    /// From one row to the next.
    pub pitch: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Address {
    /// In words. Only OpenCL moves more than one from here.
    Word(Val),
    /// In groups of four words.
    Quad(Val),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Place {
    Variable(Val),
    Element(usize, Val),
}

/// Operands share one type, except for conditions and the amounts of shifts.
#[derive(Debug)]
pub(crate) enum Op {
    Copy(Val),
    Neg(Val),
    Not(Val),
    Infix(Infix, Val, Val),
    Call(Function, Vec<Val>),
    Select(Val, Val, Val),
    Convert(Val),
    Bitcast(Val),
    /// One scalar for each lane, or one for all.
    Vector(Vec<Val>),
    Lane(Val, usize),
    Param(usize),
    Id(Id),
    Load(usize, Address),
    Read(Place),
    /// The value in one invocation of the subgroup. These three are WGSL only.
    Broadcast(Val, usize),
    PackHalves(Val, Val),
    UnpackHalf(Val, usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Infix {
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    And,
    Or,
    Xor,
    Shl,
    Shr,
    Eq,
    Ne,
    Lt,
    Le,
}

impl Infix {
    pub fn symbol(self) -> &'static str {
        ["+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>", "==", "!=", "<", "<="][self as usize]
    }

    pub fn compares(self) -> bool {
        matches!(self, Infix::Eq | Infix::Ne | Infix::Lt | Infix::Le)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Function {
    Abs,
    Floor,
    Ceil,
    Round,
    Sqrt,
    Min,
    Max,
    Fma,
    /// OpenCL only.
    MulHigh,
    Any,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Id {
    Local(usize),
    Group(usize),
    Groups(usize),
    /// GLSL only.
    Texel,
    /// WGSL only, as is the next.
    Subgroup,
    SubgroupLane,
}
