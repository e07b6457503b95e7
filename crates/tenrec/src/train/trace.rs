//! The part of a tape that lies between some sources and a target, without its numbers.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tenrec_core::{DType, Result, Value};
use tenrec_graph::compile::carries_gradient;
use tenrec_graph::{CustomGradient, Function, Library};
use tenrec_ops::{AttrValue, Attrs, InputRole, Run};

use super::tape::Entry;
use crate::Tensor;

/// Equal traces have the same backward pass, whatever the shapes. Tensors are numbered in the order
/// in which they appear.
#[derive(Default, PartialEq)]
pub(super) struct Trace {
    pub dtypes: Vec<DType>,
    pub steps: Vec<Step>,
    pub target: usize,
    /// `None` for a source on which the target does not depend.
    pub sources: Vec<Option<usize>>,
}

#[derive(PartialEq)]
pub(super) struct Step {
    pub op: &'static str,
    pub attrs: Attrs,
    pub callee: Option<Callee>,
    /// The tensors of each argument of the op.
    pub arguments: Vec<Vec<Operand>>,
    pub outputs: Vec<usize>,
}

/// The function that a step's attrs name, and the library that has what it calls in turn.
pub(super) struct Callee {
    pub function: Arc<Function>,
    pub library: Arc<Library>,
}

/// Models may use the same names for different functions, and a context's library keeps growing.
impl PartialEq for Callee {
    fn eq(&self, other: &Callee) -> bool {
        Arc::ptr_eq(&self.function, &other.function)
    }
}

impl Callee {
    fn of(entry: &Entry) -> Option<Callee> {
        let library = entry.library.as_ref()?;
        let function = entry.attrs.iter().find_map(|(_, value)| match value {
            AttrValue::Function(function) => library.get(&function.name),
            _ => None,
        });
        Some(Callee { function: function?.clone(), library: library.clone() })
    }
}

#[derive(PartialEq)]
pub(super) enum Operand {
    Tensor(usize),
    /// Axes, sizes and the like. Knowing them lets shape arithmetic be done when compiling.
    Constant(Value),
}

/// What makes two tensors the same one. All handles to a variable stand for that variable.
pub(super) fn identity(tensor: &Tensor) -> usize {
    let resource = tensor.handle.peek().filter(|value| value.dtype() == DType::Resource);
    match resource.map(Value::objects) {
        Some(Ok([object])) => Arc::as_ptr(object).addr(),
        _ => tensor.handle.as_raw().addr(),
    }
}

pub(super) fn carriers(tensors: &[Tensor]) -> impl Iterator<Item = usize> {
    tensors.iter().filter(|tensor| carries_gradient(tensor.dtype())).map(identity)
}

/// The entries that both depend on a source and lead to the target, and the tensors that lead there.
fn between<'a>(
    entries: &'a [Arc<Entry>],
    target: &Tensor,
    sources: &[Tensor],
) -> (Vec<&'a Entry>, FxHashSet<usize>) {
    let mut affected = FxHashSet::from_iter(carriers(sources));
    let mut path = Vec::new();
    for entry in entries {
        if carriers(&entry.inputs).any(|input| affected.contains(&input)) {
            affected.extend(carriers(&entry.outputs));
            path.push(&**entry);
        }
    }
    let mut needed = FxHashSet::from_iter([identity(target)]);
    path.reverse();
    path.retain(|entry| {
        let is_needed = carriers(&entry.outputs).any(|output| needed.contains(&output));
        needed.extend(carriers(&entry.inputs).filter(|_| is_needed));
        is_needed
    });
    path.reverse();
    (path, needed)
}

#[derive(Default)]
struct Numbering {
    numbers: FxHashMap<usize, usize>,
    tensors: Vec<Tensor>,
}

impl Numbering {
    fn number(&mut self, tensor: &Tensor) -> usize {
        *self.numbers.entry(identity(tensor)).or_insert_with(|| {
            self.tensors.push(tensor.clone());
            self.tensors.len() - 1
        })
    }

    fn step(&mut self, entry: &Entry) -> Result<Step> {
        let dtypes = Vec::from_iter(entry.inputs.iter().map(Tensor::dtype));
        let call = entry.op.bind_to(&entry.attrs, &dtypes)?;
        let mut operand = |position: usize| match (call.run, call.roles[position]) {
            (Run::Lower(_), InputRole::Host) => {
                entry.inputs[position].handle.to_host().map(Operand::Constant)
            }
            _ => Ok(Operand::Tensor(self.number(&entry.inputs[position]))),
        };
        let arguments = entry.op.signature().inputs.iter();
        let arguments = arguments.map(|arg| call.input_span(arg.name)?.map(&mut operand).collect());
        let arguments = arguments.collect::<Result<_>>()?;
        let outputs = entry.outputs.iter().map(|output| self.number(output)).collect();
        let mut attrs = call.attrs;
        CustomGradient::copy_attrs(&entry.attrs, &mut attrs);
        Ok(Step { op: entry.op.name, attrs, callee: Callee::of(entry), arguments, outputs })
    }
}

impl Trace {
    /// The trace, and the tensor behind each of its numbers.
    pub fn of(
        entries: &[Arc<Entry>],
        target: &Tensor,
        sources: &[Tensor],
    ) -> Result<(Trace, Vec<Tensor>)> {
        let ((path, needed), mut numbering) =
            (between(entries, target, sources), Numbering::default());
        let steps = path.into_iter().map(|entry| numbering.step(entry)).collect::<Result<_>>()?;
        let target = numbering.number(target);
        let Numbering { numbers, tensors } = numbering;
        let number = |source| numbers.get(&source).copied().filter(|_| needed.contains(&source));
        let sources = sources.iter().map(identity).map(number).collect();
        let dtypes = tensors.iter().map(Tensor::dtype).collect();
        Ok((Trace { dtypes, steps, target, sources }, tensors))
    }
}
