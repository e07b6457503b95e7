//! A tape's backward pass, as a function that is compiled once and then only called.
//!
//! So it is fused like a model, what no source needs is never computed, and the shape arithmetic in
//! gradients stays off the device.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tenrec_core::{Result, Value};
use tenrec_graph::edit::{Draft, Extraction, NewNode};
use tenrec_graph::{Function, Output};
use tenrec_ops::{Attrs, attrs};
use tenrec_runtime::Engine;

use super::tape::is_recording;
use super::trace::{Callee, Operand, Trace};
use crate::{Context, Op, Tensor};

/// For each context. All go at once, because removing a function costs the context its plans.
const MAX_PASSES: usize = 64;

static PASSES: Mutex<Vec<Arc<Pass>>> = Mutex::new(Vec::new());

struct Pass {
    engine: Weak<Engine>,
    trace: Trace,
    name: String,
    /// The one of that name, and the gradient functions of models that it calls.
    functions: Vec<Arc<Function>>,
    /// The numbers of the trace's tensors that the function takes.
    arguments: Vec<usize>,
    /// For each source, whether the function has a result for it.
    is_reached: Vec<bool>,
}

/// The gradient of each source of `trace`, whose tensors are `tensors`.
pub(super) fn run(
    trace: Trace,
    tensors: &[Tensor],
    context: Option<&Context>,
) -> Result<Vec<Option<Tensor>>> {
    if trace.sources.iter().all(Option::is_none) {
        return Ok(vec![None; trace.sources.len()]);
    }
    let home = Context::or_global(context)?;
    let pass = find_or_add(trace, home)?;
    // A failure here is that of a tensor, which reports it if the gradients need it.
    _ = home.0.executor().wait();
    let arguments = pass.arguments.iter().map(|&number| as_plain_input(&tensors[number]));
    let call = arguments.fold(Op::new(&pass.name), Op::owned_input);
    let mut results = call.execute(context.cloned())?.into_iter();
    Ok(pass.is_reached.iter().map(|&is_reached| is_reached.then(|| results.next())?).collect())
}

/// Plans fold a weight in for as long as it has not changed, which may round differently. A run
/// that was just resumed would then differ from one that never stopped.
fn as_plain_input(tensor: &Tensor) -> Tensor {
    match tensor.handle.peek() {
        Some(value) if value.stamp().is_some() && value.is_on_host() && !is_recording() => {
            let plain = !value.dtype().is_opaque();
            if plain { Tensor::from_value(value.clone().unstamped()) } else { tensor.clone() }
        }
        _ => tensor.clone(),
    }
}

fn find_or_add(trace: Trace, context: &Context) -> Result<Arc<Pass>> {
    let engine = Arc::downgrade(context.0.engine());
    let is_ours = |pass: &Arc<Pass>| pass.engine.ptr_eq(&engine);
    let mut passes = PASSES.lock();
    if let Some(pass) = passes.iter().rfind(|pass| is_ours(pass) && pass.trace == trace) {
        return Ok(pass.clone());
    }
    let is_full = passes.iter().filter(|pass| is_ours(pass)).count() >= MAX_PASSES;
    passes.retain(|pass| pass.engine.strong_count() > 0);
    let is_spare = |pass: &mut Arc<Pass>| is_full && is_ours(pass) && Arc::strong_count(pass) == 1;
    let spare = Vec::from_iter(passes.extract_if(.., is_spare));
    drop(passes);
    let mut functions = spare.iter().flat_map(|pass| &pass.functions);
    functions.try_for_each(|function| context.0.remove_function(&function.name))?;
    let pass = Arc::new(differentiate(trace, engine.clone())?);
    pass.functions.iter().try_for_each(|function| context.0.add_function(function.clone()))?;
    PASSES.lock().push(pass.clone());
    Ok(pass)
}

/// The forward pass as a graph.
struct Forward<'a> {
    trace: &'a Trace,
    draft: Draft,
    /// The graph's tensor for each of the trace's.
    tensors: FxHashMap<usize, Output>,
}

impl Forward<'_> {
    fn add(&mut self, op: &str, arguments: Vec<Vec<Output>>, attrs: Attrs) -> Result<Output> {
        let name = format!("{op}_{}", self.draft.graph().nodes().len());
        let node = self.draft.add(NewNode { arguments, ..NewNode::new(name, op, &[], attrs) })?;
        Ok(Output { node, index: 0 })
    }

    fn tensor(&mut self, number: usize) -> Result<Output> {
        if !self.tensors.contains_key(&number) {
            let fed =
                self.add("Placeholder", vec![], attrs! { "dtype" => self.trace.dtypes[number] })?;
            self.tensors.insert(number, fed);
        }
        Ok(self.tensors[&number])
    }

    fn operand(&mut self, operand: &Operand) -> Result<Output> {
        let attrs = |value: &Value| attrs! { "dtype" => value.dtype(), "value" => value.clone() };
        match operand {
            Operand::Tensor(number) => self.tensor(*number),
            Operand::Constant(value) => self.add("Const", vec![], attrs(value)),
        }
    }

    /// The functions that steps name get names that start with `name`.
    fn of<'a>(trace: &'a Trace, name: &str) -> Result<Forward<'a>> {
        let mut forward = Forward { trace, draft: Draft::default(), tensors: FxHashMap::default() };
        for step in &trace.steps {
            let argument = |list: &Vec<Operand>| list.iter().map(|x| forward.operand(x)).collect();
            let arguments = step.arguments.iter().map(argument).collect::<Result<_>>()?;
            let attrs = match &step.callee {
                Some(Callee { library, .. }) => {
                    let prefix = format!("{name}_{:x}_", Arc::as_ptr(library).addr());
                    forward.draft.import_callees(&step.attrs, library, &prefix)
                }
                None => step.attrs.clone(),
            };
            let first = forward.add(step.op, arguments, attrs)?;
            for (index, &number) in step.outputs.iter().enumerate() {
                // A variable's handle that is handed on keeps its number.
                forward.tensors.entry(number).or_insert(Output { index, ..first });
            }
        }
        Ok(forward)
    }
}

fn differentiate(mut trace: Trace, engine: Weak<Engine>) -> Result<Pass> {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    let name = format!("gradient_{}", COUNT.fetch_add(1, Ordering::Relaxed));
    let mut forward = Forward::of(&trace, &name)?;
    let target = forward.tensor(trace.target)?;
    let Forward { mut draft, tensors, .. } = forward;
    let sources = Vec::from_iter(trace.sources.iter().flatten().map(|source| tensors[source]));
    let first = draft.graph().nodes().len();
    let gradients = draft.add_gradients(None, &[target], &sources, None)?;
    let outputs = Vec::from_iter(gradients.iter().flatten().copied());

    // The function takes what the forward pass computed, and has its own copy of the constants.
    let numbers = FxHashMap::from_iter(tensors.iter().map(|(&number, &tensor)| (tensor, number)));
    let all = draft.graph().nodes();
    let read = all[first..].iter().flat_map(|node| &node.inputs).chain(&outputs);
    let arguments =
        Vec::from_iter(BTreeSet::from_iter(read.filter_map(|x| numbers.get(x).copied())));
    let inputs = Vec::from_iter(arguments.iter().map(|number| tensors[number]));
    let is_kept =
        |&node: &usize| node >= first || !numbers.contains_key(&Output { node, index: 0 });
    let nodes = Vec::from_iter((0..all.len()).filter(is_kept));
    let (nodes, inputs, outputs) = (Some(&nodes[..]), &inputs, &outputs);
    let function = draft.extract_function(Extraction {
        name: &name,
        nodes,
        inputs,
        outputs,
        ..Extraction::default()
    })?;

    let mut gradients = gradients.into_iter();
    let is_reached = |source: &Option<usize>| source.and_then(|_| gradients.next()?).is_some();
    let is_reached = trace.sources.iter().map(is_reached).collect();
    let functions = draft.library().values().cloned().chain([Arc::new(function)]).collect();
    // The pass may outlive a model, and has no more use for the rest of its functions.
    let callees = trace.steps.iter_mut().flat_map(|step| &mut step.callee);
    callees.for_each(|callee| callee.library = Arc::default());
    Ok(Pass { engine, trace, name, functions, arguments, is_reached })
}
