//! Buffers, variables and arrays. Every address must be in bounds: OpenCL checks none.

use std::ops::AddAssign;

use crate::ir::{Access, Address, ArrayDecl, Op, Place, Statement};
use crate::record::{dialect, emit, fresh, push, with};
use crate::value::{IntoVal, Kind, Type, Val};
use crate::{Dialect, vector};

#[track_caller]
fn index(at: impl IntoVal) -> Val {
    at.val().fitted(Kind::U32.lanes(1))
}

impl Access {
    fn note(&mut self, address: Address) {
        match address {
            Address::Word(_) => self.words = true,
            Address::Quad(_) => self.quads = true,
        }
    }
}

/// A buffer that the shader reads.
#[derive(Clone, Copy, Debug)]
pub struct Input(usize);

/// The next input.
pub fn input() -> Input {
    with(|recorder| {
        recorder.shader.inputs.push(Access::default());
        Input(recorder.shader.inputs.len() - 1)
    })
}

pub fn inputs<const N: usize>() -> [Input; N] {
    std::array::from_fn(|_| input())
}

impl Input {
    fn load(self, address: Address, lanes: usize) -> Val {
        with(|recorder| recorder.shader.inputs[self.0].note(address));
        emit(Kind::U32.lanes(lanes), Op::Load(self.0, address))
    }

    /// The `u32` at each lane of `at`.
    pub fn word(self, at: impl IntoVal) -> Val {
        at.val().map_lanes(|at| self.load(Address::Word(index(at)), 1))
    }

    /// Words `4 * at..4 * at + 4`, in one load.
    #[track_caller]
    pub fn quad(self, at: impl IntoVal) -> Val {
        self.load(Address::Quad(index(at)), 4)
    }

    /// Words `at..at + lanes`, wherever they start. Only OpenCL has one load for that.
    #[track_caller]
    pub fn run(self, at: impl IntoVal, lanes: usize) -> Val {
        let at = index(at);
        match dialect() {
            Dialect::OpenCl => self.load(Address::Word(at), lanes),
            _ => vector((0..lanes).map(|lane| self.word(at + lane))),
        }
    }

    pub fn float(self, at: impl IntoVal) -> Val {
        self.word(at).as_float()
    }

    #[track_caller]
    pub fn float_quad(self, at: impl IntoVal) -> Val {
        self.quad(at).as_float()
    }
}

fn write(address: Address, value: Val) {
    assert_ne!(dialect(), Dialect::Glsl, "GLSL has only the gather forms");
    with(|recorder| recorder.shader.output.note(address));
    push(Statement::Store(address, value.bits()));
}

/// Writes the bits of each lane to consecutive words of the output, from word `at`.
#[track_caller]
pub fn store(at: impl IntoVal, value: impl IntoVal) {
    let (at, value) = (index(at), value.val());
    match dialect() {
        Dialect::OpenCl => write(Address::Word(at), value),
        _ => (0..value.lanes()).for_each(|lane| write(Address::Word(at + lane), value.lane(lane))),
    }
}

/// Writes words `4 * at..4 * at + 4` of the output. In WGSL that is one store only if the shader
/// has no [`store`].
#[track_caller]
pub fn store_quad(at: impl IntoVal, value: impl IntoVal) {
    write(Address::Quad(index(at)), value.val().splat(4));
}

/// A variable, which lasts until the end of the block that declared it.
#[derive(Clone, Copy, Debug)]
pub struct Var(Val);

pub fn var(first: impl IntoVal) -> Var {
    let first = first.val();
    let variable = fresh(first.ty);
    push(Statement::Declare(variable, first));
    Var(variable)
}

impl Var {
    pub fn get(self) -> Val {
        emit(self.0.ty, Op::Read(Place::Variable(self.0)))
    }

    #[track_caller]
    pub fn set(self, value: impl IntoVal) {
        push(Statement::Assign(Place::Variable(self.0), value.val().fitted(self.0.ty)));
    }
}

impl IntoVal for Var {
    fn val(self) -> Val {
        self.get()
    }
}

impl<T: IntoVal> AddAssign<T> for Var {
    #[track_caller]
    fn add_assign(&mut self, addend: T) {
        self.set(*self + addend);
    }
}

/// An array in workgroup memory, whose elements start out as garbage.
#[derive(Clone, Copy, Debug)]
pub struct Array {
    pub(crate) number: usize,
    ty: Type,
}

impl Array {
    pub fn shared(ty: Type, len: usize) -> Array {
        assert_ne!(dialect(), Dialect::Glsl, "GLSL has no workgroups");
        with(|recorder| {
            recorder.shader.arrays.push(ArrayDecl { ty, len, is_half: false });
            Array { number: recorder.shader.arrays.len() - 1, ty }
        })
    }

    #[track_caller]
    pub fn get(self, at: impl IntoVal) -> Val {
        emit(self.ty, Op::Read(Place::Element(self.number, index(at))))
    }

    #[track_caller]
    pub fn set(self, at: impl IntoVal, value: impl IntoVal) {
        let place = Place::Element(self.number, index(at));
        push(Statement::Assign(place, value.val().fitted(self.ty)));
    }
}
