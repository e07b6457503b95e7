//! The shader that this thread is recording. Keeping it here lets values be plain `Copy` handles
//! with operators.

use std::cell::RefCell;

use crate::ir::{Op, Shader, Statement};
use crate::value::{Atom, Type, Val};
use crate::{Dialect, HEADER_WORDS, Source, print};

/// Everything outside a kernel's own code that its text depends on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub dialect: Dialect,
    /// The workgroup size of [`each_word`](crate::each_word) and [`each_quad`](crate::each_quad).
    pub gather_workgroup: u32,
    pub windows: Option<Windows>,
    /// Whether GLSL is for SwiftShader, which samples faster than it fetches, and takes as long
    /// over a shift as over a division.
    pub is_swiftshader: bool,
}

/// How WGSL reaches buffers that are larger than one binding. Kernels do not notice.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Windows {
    /// The size of each window of an input: a power of two, and at least 4.
    pub words: u32,
    /// How many consecutive bindings each input takes. 0 stands for one that starts where the
    /// output's window does.
    pub inputs: Vec<u32>,
}

impl Target {
    pub fn new(dialect: Dialect) -> Target {
        Target { dialect, gather_workgroup: 64, windows: None, is_swiftshader: false }
    }
}

pub(crate) struct Recorder {
    /// Its body is the innermost open block.
    pub shader: Shader,
    pub target: Target,
    names: u32,
}

thread_local! {
    static RECORDER: RefCell<Option<Recorder>> = const { RefCell::new(None) };
}

/// Records `kernel`, and prints it.
pub fn compile(name: &str, target: &Target, kernel: impl FnOnce()) -> Source {
    let shader = Shader { param_words: HEADER_WORDS, workgroup: [1; 3], ..Shader::default() };
    let outer = RECORDER.replace(Some(Recorder { shader, target: target.clone(), names: 0 }));
    kernel();
    let shader = with(|recorder| std::mem::take(&mut recorder.shader));
    RECORDER.set(outer);
    print::source(name, &shader, target)
}

/// The dialect that is being recorded for.
pub(crate) fn dialect() -> Dialect {
    with(|recorder| recorder.target.dialect)
}

/// See [`Target::is_swiftshader`].
pub fn is_swiftshader() -> bool {
    with(|recorder| recorder.target.is_swiftshader)
}

pub(crate) fn with<T>(change: impl FnOnce(&mut Recorder) -> T) -> T {
    RECORDER.with_borrow_mut(|recorder| change(recorder.as_mut().expect("inside `compile`")))
}

pub(crate) fn push(statement: Statement) {
    with(|recorder| recorder.shader.body.push(statement));
}

pub(crate) fn fresh(ty: Type) -> Val {
    with(|recorder| {
        let wide = recorder.target.dialect == Dialect::OpenCl && matches!(ty.lanes, 8 | 16);
        assert!(wide || matches!(ty.lanes, 1 | 4), "no vector has {} lanes", ty.lanes);
        recorder.names += 1;
        Val { ty, atom: Atom::Named(recorder.names) }
    })
}

pub(crate) fn emit(ty: Type, op: Op) -> Val {
    let result = fresh(ty);
    push(Statement::Let(result, op));
    result
}

/// What `body` records, kept apart from the enclosing block.
pub(crate) fn block(body: impl FnOnce()) -> Vec<Statement> {
    let outer = replace_body(Vec::new());
    body();
    replace_body(outer)
}

/// Apart from [`block`], so that it is not compiled again for every closure.
fn replace_body(body: Vec<Statement>) -> Vec<Statement> {
    with(|recorder| std::mem::replace(&mut recorder.shader.body, body))
}
