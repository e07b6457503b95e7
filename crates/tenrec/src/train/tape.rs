//! Recording ops, so that they can be differentiated.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use tenrec_core::{DType, Result, ensure};
use tenrec_graph::Library;
use tenrec_graph::compile::{Sources, carries_gradient};
use tenrec_ops::{Attrs, FunctionRef, OpDef, attrs};
use tenrec_runtime::eager::{Callee, Operation};

use super::backward;
use super::recording::Recording;
use super::trace::{Trace, carriers, identity};
use crate::{Context, Tensor, Variable};

/// A record of ops, from which gradients are computed.
///
/// ```
/// use tenrec::{Tape, Tensor};
///
/// let x = Tensor::new([2], &[3f32, -1.0])?;
/// let mut tape = Tape::new();
/// let y = tape.record(|| (&x * &x)?.sum(&[0]))?;
/// let slope = tape.gradients(&y, [&x])?.remove(0).expect("y depends on x");
/// assert_eq!(slope.to_vec::<f32>()?, [6.0, -2.0]);
/// # Ok::<(), tenrec::Error>(())
/// ```
///
/// It keeps the inputs and outputs of the ops alive until it is dropped.
#[derive(Default)]
pub struct Tape {
    entries: Vec<Arc<Entry>>,
    /// `None` if it records everything.
    watched: Option<Watched>,
}

struct Watched {
    sources: Vec<Tensor>,
    /// The identities of the sources, and of all that was computed from them.
    followed: FxHashSet<usize>,
}

/// What a gradient can be taken with respect to: a [`Tensor`] or a [`Variable`].
pub trait Differentiable: Sealed {}

/// Unreachable from outside, so that [`Differentiable`] can grow.
pub trait Sealed {
    fn tensor(&self) -> &Tensor;
}

impl<T: Sealed> Differentiable for T {}

impl Sealed for Tensor {
    fn tensor(&self) -> &Tensor {
        self
    }
}

impl Sealed for Variable {
    fn tensor(&self) -> &Tensor {
        self.handle()
    }
}

impl<T: Sealed> Sealed for &T {
    fn tensor(&self) -> &Tensor {
        T::tensor(self)
    }
}

/// One op that ran.
pub(super) struct Entry {
    pub op: &'static OpDef,
    pub attrs: Attrs,
    /// The functions that `attrs` may name.
    pub library: Option<Arc<Library>>,
    pub inputs: Vec<Tensor>,
    pub outputs: Vec<Tensor>,
}

thread_local! {
    /// Whether there are any `TAPES`. It is apart from them, so that asking is a single load.
    static IS_RECORDING: Cell<bool> = const { Cell::new(false) };
    /// Those that are recording, the innermost last.
    static TAPES: RefCell<Vec<Tape>> = const { RefCell::new(Vec::new()) };
}

/// Puts a tape that was recording back in its place, even if the work panics.
struct Lent<'a>(&'a mut Tape);

impl Drop for Lent<'_> {
    fn drop(&mut self) {
        TAPES.with_borrow_mut(|tapes| {
            *self.0 = tapes.pop().unwrap_or_default();
            IS_RECORDING.set(!tapes.is_empty());
        });
    }
}

impl Tape {
    /// An empty tape, which records everything.
    pub fn new() -> Tape {
        Tape::default()
    }

    /// An empty tape that records only what depends on `sources`, and has gradients only for them.
    /// The rest of a model then runs fused, and its results are not kept.
    pub fn watching(sources: impl IntoIterator<Item = impl Differentiable>) -> Tape {
        let sources = tensors(sources);
        let followed = carriers(&sources).collect();
        Tape { entries: Vec::new(), watched: Some(Watched { sources, followed }) }
    }

    /// Runs `work`, and adds to the tape the ops and models that it runs on this thread. Tapes
    /// nest: a gradient that is taken inside `work` can be differentiated in turn.
    pub fn record<T>(&mut self, work: impl FnOnce() -> T) -> T {
        TAPES.with_borrow_mut(|tapes| tapes.push(std::mem::take(self)));
        IS_RECORDING.set(true);
        let _lent = Lent(self);
        work()
    }

    fn follows(&self, tensor: &Tensor) -> bool {
        let is_followed = |watched: &Watched| watched.followed.contains(&identity(tensor));
        carries_gradient(tensor.dtype()) && self.watched.as_ref().is_none_or(is_followed)
    }

    fn add(&mut self, entry: &Arc<Entry>) {
        if entry.inputs.iter().any(|input| self.follows(input)) {
            self.watched.iter_mut().for_each(|it| it.followed.extend(carriers(&entry.outputs)));
            self.entries.push(entry.clone());
        }
    }

    /// The gradient of the sum of `target`'s elements with respect to each of `sources`, or `None`
    /// where none flows. It may be asked any number of times. An op on the way that has no
    /// gradient is an error.
    pub fn gradients(
        &self,
        target: &Tensor,
        sources: impl IntoIterator<Item = impl Differentiable>,
    ) -> Result<Vec<Option<Tensor>>> {
        let dtype = target.dtype();
        ensure!(dtype.is_float(), "only real floats have gradients, but the target is {dtype}");
        let sources = tensors(sources);
        if let Some(watched) = &self.watched {
            let watched = FxHashSet::from_iter(watched.sources.iter().map(identity));
            let other = sources.iter().position(|source| !watched.contains(&identity(source)));
            ensure!(other.is_none(), "the tape does not watch source {}", other.unwrap_or(0));
        }
        let (trace, tensors) = Trace::of(&self.entries, target, &sources)?;
        backward::run(trace, &tensors, target.context.as_ref())
    }
}

impl fmt::Debug for Tape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tape").field("ops", &self.entries.len()).finish()
    }
}

fn tensors(sources: impl IntoIterator<Item = impl Differentiable>) -> Vec<Tensor> {
    sources.into_iter().map(|source| source.tensor().clone()).collect()
}

#[inline]
pub(crate) fn is_recording() -> bool {
    IS_RECORDING.get()
}

/// What the recording tapes follow in a call with these `arguments`.
pub(super) fn sources(arguments: &[Tensor]) -> Sources {
    TAPES.with_borrow(|tapes| {
        let is_followed = |argument| tapes.iter().any(|tape| tape.follows(argument));
        let watched: Option<Vec<_>> = tapes.iter().map(|tape| tape.watched.as_ref()).collect();
        let variables = watched.map(|watched| {
            let sources = watched.into_iter().flat_map(|watched| &watched.sources);
            let variables = sources.filter(|source| source.dtype() == DType::Resource);
            BTreeSet::from_iter(variables.map(identity)).into_iter().collect()
        });
        Sources { arguments: arguments.iter().map(is_followed).collect(), variables }
    })
}

pub(super) fn note(entry: Entry) {
    // All handles of a variable are one tensor already.
    let is_new = |dtype| carries_gradient(dtype) && dtype != DType::Resource;
    if entry.outputs.iter().map(Tensor::dtype).any(is_new) {
        let entry = Arc::new(entry);
        TAPES.with_borrow_mut(|tapes| tapes.iter_mut().for_each(|tape| tape.add(&entry)));
    }
}

/// Lets gradients flow from a copy on another device back to the original.
pub(crate) fn note_copy(original: &Tensor, copy: &Tensor) {
    if is_recording()
        && original.handle.as_raw() != copy.handle.as_raw()
        && let Some(op) = tenrec_ops::find("Identity")
    {
        note(Entry {
            op,
            attrs: attrs! {},
            library: None,
            inputs: vec![original.clone()],
            outputs: vec![copy.clone()],
        });
    }
}

/// Executes `operation` while a tape is recording.
#[cold]
pub(crate) fn execute(mut operation: Operation, context: Option<Context>) -> Result<Vec<Tensor>> {
    let tensor = |handle| Tensor { handle, context: context.clone() };
    let inputs = Vec::from_iter(operation.inputs().iter().cloned().map(tensor));
    let attrs = operation.attrs();
    match operation.callee().clone() {
        Callee::Function(function) => {
            let home = Context::or_global(context.as_ref())?;
            let (engine, device) = (home.0.engine(), home.0.default_device());
            let function = FunctionRef { name: function.name.clone(), attrs };
            Recording::new(home, engine.library(), None, &inputs).run(&inputs, |values, tape| {
                engine.record_function(&function, values, device, tape)
            })
        }
        Callee::Op(op) => {
            let outputs = Vec::from_iter(operation.execute(usize::MAX)?.into_iter().map(tensor));
            note(Entry { op, attrs, library: None, inputs, outputs: outputs.clone() });
            Ok(outputs)
        }
    }
}
