//! How an invocation learns what to do: parameters, ids, and the two gather forms.

use crate::ir::{Id, Op, Statement};
use crate::record::{dialect, emit, push, with};
use crate::value::{Kind, Val, uint};
use crate::{Dialect, for_range, select, store, store_quad, var, vector, when};

/// The words that precede a kernel's own parameters: the first index of a gather form or else the
/// first workgroup, the end of a gather form's indices, and the word at which the output's
/// [window](crate::Windows) starts.
pub const HEADER_WORDS: usize = 3;

fn scalar(op: Op) -> Val {
    emit(Kind::U32.lanes(1), op)
}

impl Val {
    /// The same float, as a step that no compiler can merge with later arithmetic.
    pub fn settled(self) -> Val {
        // A window starts at a multiple of 4, which only the host knows.
        (self.bits() ^ (scalar(Op::Param(2)) & 1)).as_float()
    }
}

/// The next parameter, a `u32`.
pub fn param() -> Val {
    scalar(Op::Param(with(|recorder| {
        recorder.shader.param_words += 1;
        recorder.shader.param_words - 1
    })))
}

pub fn params<const N: usize>() -> [Val; N] {
    std::array::from_fn(|_| param())
}

/// Sets the workgroup size of a kernel that [stores](store) for itself, which GLSL cannot.
pub fn workgroup(size: [u32; 3]) {
    assert_ne!(dialect(), Dialect::Glsl, "GLSL has no workgroups");
    with(|recorder| recorder.shader.workgroup = size);
}

pub fn local_id(axis: usize) -> Val {
    scalar(Op::Id(Id::Local(axis)))
}

fn group_id(axis: usize) -> Val {
    scalar(Op::Id(Id::Group(axis)))
}

/// The workgroup's position in the pass, which a device may dispatch in parts.
pub fn group_index() -> Val {
    scalar(Op::Param(0)) + index_in_dispatch()
}

/// With the first axis innermost.
fn index_in_dispatch() -> Val {
    let groups = |axis| scalar(Op::Id(Id::Groups(axis)));
    (group_id(2) * groups(1) + group_id(1)) * groups(0) + group_id(0)
}

/// Runs `body` once for each index of a gather form, outside GLSL.
fn each_invocation(body: impl FnOnce(Val)) {
    let size = with(|recorder| recorder.target.gather_workgroup);
    workgroup([size, 1, 1]);
    let index = scalar(Op::Param(0)) + index_in_dispatch() * size + local_id(0);
    when(index.lt(scalar(Op::Param(1))), || body(index));
}

/// The gather form of vectors: words `4 * i..4 * i + 4` of the output are `quad(i)`.
pub fn each_quad(quad: impl FnOnce(Val) -> Val) {
    if dialect() != Dialect::Glsl {
        return each_invocation(|index| store_quad(index, quad(index)));
    }
    each_quad_of_several(|index| [quad(index)]);
}

/// [`each_quad`] for `N` outputs of one size, which lets a GLSL fragment reuse what it has loaded.
pub fn each_quad_of_several<const N: usize>(quads: impl FnOnce(Val) -> [Val; N]) {
    assert_eq!(dialect(), Dialect::Glsl, "only GLSL has several outputs");
    with(|recorder| recorder.shader.more_outputs = N - 1);
    let texel = scalar(Op::Id(Id::Texel));
    when(texel.lt(scalar(Op::Param(1))), || {
        for (output, quad) in quads(texel).into_iter().enumerate() {
            push(Statement::Color(output, quad.bits().splat(4)));
        }
    });
}

/// The gather form of scalars: word `i` of the output is `word(i)`. A GLSL fragment loops over four
/// of them, which counts against its iterations.
pub fn each_word(word: impl FnOnce(Val) -> Val) {
    if dialect() != Dialect::Glsl {
        return each_invocation(|index| store(index, word(index)));
    }
    let (texel, words) = (scalar(Op::Id(Id::Texel)), var(uint(0).splat(4)));
    let first = texel * 4;
    for_range(first, (first + 4).min(scalar(Op::Param(1))), |index| {
        words.set(select((index & 3).eq(vector(0..4)), word(index).bits(), words));
    });
    push(Statement::Color(0, words.get()));
}
