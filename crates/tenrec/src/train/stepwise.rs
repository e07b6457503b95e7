//! Running a model or a function one op at a time, so that a tape sees each.
//!
//! Branches and loops are followed as they go, and so need no gradients of their own.

use std::sync::Arc;

use parking_lot::Mutex;
use tenrec_core::{DType, Result, Values, bail, check_cancellation, ensure, err};
use tenrec_graph::compile::{self, Block, Frame, Label, Request, Source, Stretch, Unit, Work};
use tenrec_graph::{Function, Library};
use tenrec_ops::{Attrs, Call, Flow, FunctionRef, Host, InputRole, Run};
use tenrec_runtime::DeviceId;

use super::tape;
use super::weights::Uploads;
use crate::model::Loaded;
use crate::{Context, Op, Tensor};

/// Each level costs native stack.
const MAX_DEPTH: usize = 32;
/// No more elements than shapes, counters and the like have.
const BOOKKEEPING_SIZE: usize = 64;

/// `None` is a tensor on a TF1 branch that was not taken.
type Flowing = Vec<Option<Tensor>>;

/// The compiled requests and functions of one model.
#[derive(Default)]
pub(crate) struct Blocks {
    requests: Memo<Request>,
    functions: Memo<FunctionRef>,
    uploads: Uploads,
}

type Memo<K> = Mutex<Vec<(K, Arc<Block>)>>;

fn memoized<K: Clone + PartialEq>(
    memo: &Memo<K>,
    key: &K,
    compile: impl FnOnce() -> Result<Block>,
) -> Result<Arc<Block>> {
    let mut memo = memo.lock();
    if let Some((_, block)) = memo.iter().find(|(other, _)| other == key) {
        return Ok(block.clone());
    }
    let block = Arc::new(compile()?);
    memo.push((key.clone(), block.clone()));
    Ok(block)
}

impl Loaded {
    pub(crate) fn run_stepwise(
        &self,
        request: &Request,
        feeds: Vec<Tensor>,
    ) -> Result<Vec<Tensor>> {
        let (host, library, blocks) =
            (&self.session.host()?, &self.session.library(), &self.blocks);
        let compile = || compile::stepwise_graph(&self.session.graph(), library, request, host);
        let block = memoized(&blocks.requests, request, compile)?;
        let walk = Walk { context: Some(&self.context), host, library, blocks, depth: 0 };
        let results = walk.alive(&block, feeds)?;
        Ok(results.iter().map(|result| result.in_context(&self.context)).collect())
    }
}

/// Calls a function of the context.
pub(super) fn call(
    function: &Function,
    attrs: &Attrs,
    arguments: Vec<Tensor>,
    context: Option<Context>,
) -> Result<Vec<Tensor>> {
    let context = context.as_ref();
    let engine = Context::or_global(context)?.0.engine();
    let (host, library, blocks) = (&engine.host()?, &engine.library(), &Blocks::default());
    let function = FunctionRef { name: function.name.clone(), attrs: attrs.clone() };
    Walk { context, host, library, blocks, depth: 0 }.function(&function, arguments)
}

#[derive(Clone, Copy)]
struct Walk<'a> {
    context: Option<&'a Context>,
    /// Where variables and tables are found by name.
    host: &'a dyn Host,
    library: &'a Library,
    blocks: &'a Blocks,
    depth: usize,
}

fn read(source: &Source, slot: impl FnOnce(usize) -> Option<Tensor>) -> Option<Tensor> {
    match source {
        Source::Slot(position) => slot(*position),
        Source::Constant(value) => Some(Tensor::from_value(value.clone())),
    }
}

fn is_true(tensor: &Tensor) -> Result<bool> {
    Flow::is_true(&tensor.handle.to_host()?)
}

/// Which of `count` sides `index` picks. The last one takes what is out of range.
fn side(index: &Tensor, count: usize) -> Result<usize> {
    Ok(usize::try_from(index.handle.to_host()?.to_i64()?).unwrap_or(usize::MAX).min(count - 1))
}

/// Arithmetic on shapes and counters stays on the host, which would have to read it back.
fn is_bookkeeping(call: &Call, inputs: &[Tensor]) -> bool {
    let is_small = |input: &Tensor| {
        input.handle.peek().is_some_and(|x| x.is_on_host() && x.count() <= BOOKKEEPING_SIZE)
    };
    let may_grow = call.roles.contains(&InputRole::Host)
        && call.outputs.iter().any(|port| port.dtype.is_float());
    !call.op.is_stateful && !may_grow && inputs.iter().all(is_small)
}

impl Walk<'_> {
    fn function(self, callee: &FunctionRef, arguments: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let (FunctionRef { name, attrs }, Walk { library, host, depth, .. }) = (callee, self);
        ensure!(depth < MAX_DEPTH, ResourceExhausted, "calls nest more than {MAX_DEPTH} deep");
        let function = library.require(name)?;
        let compile = || compile::stepwise_function(function, attrs, library, host);
        let block = memoized(&self.blocks.functions, callee, compile)?;
        Walk { depth: depth + 1, ..self }.alive(&block, arguments)
    }

    /// Runs a block whose results must all exist.
    fn alive(self, block: &Block, arguments: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let (wanted, given) = (block.parameters, arguments.len());
        ensure!(wanted == given, "expected {wanted} inputs, got {given}");
        let results = self.block(block, arguments.into_iter().map(Some).collect())?;
        Option::from_iter(results)
            .ok_or_else(|| err!("a result lies on a branch that was not taken"))
    }

    fn block(self, block: &Block, mut slots: Flowing) -> Result<Flowing> {
        check_cancellation()?;
        slots.resize(block.slots, None);
        let mut has_run = Vec::with_capacity(block.units.len());
        for unit in &block.units {
            let inputs = unit.inputs.iter().map(|input| read(input, |at| slots[at].clone()));
            let outputs = self.unit(unit, inputs.collect(), &has_run)?;
            has_run.push(outputs.is_some());
            let places = slots[unit.outputs.clone()].iter_mut();
            places.zip(outputs.into_iter().flatten()).for_each(|(slot, output)| *slot = output);
        }
        Ok(block.results.iter().map(|result| read(result, |at| slots[at].clone())).collect())
    }

    /// `None` if the unit lies on a branch that was not taken.
    fn unit(self, unit: &Unit, inputs: Flowing, has_run: &[bool]) -> Result<Option<Flowing>> {
        let flow = match &unit.work {
            Work::Op(_, Call { run: Run::Flow(flow), .. }) => Some(*flow),
            _ => None,
        };
        if flow == Some(Flow::Merge) {
            let Some(first) = inputs.iter().position(Option::is_some) else { return Ok(None) };
            return Ok(Some(vec![inputs[first].clone(), Some(Tensor::scalar(first as i32)?)]));
        }
        let inputs: Option<Vec<Tensor>> = inputs.into_iter().collect();
        let Some(inputs) = inputs.filter(|_| unit.control.iter().all(|&other| has_run[other]))
        else {
            return Ok(None);
        };
        let outputs = match &unit.work {
            Work::Frame(frame) => return self.frame(frame, inputs).map(Some),
            Work::Op(label, call) if flow == Some(Flow::Switch) => {
                let mut sides = vec![None; call.outputs.len()];
                let taken = side(&inputs[1], sides.len()).map_err(|error| error.within(label))?;
                sides[taken] = Some(inputs[0].clone());
                return Ok(Some(sides));
            }
            Work::Op(label, call) => self.op(label, call, inputs)?,
            Work::Echo | Work::Watched(..) => {
                bail!(Internal, "the block was compiled for observers")
            }
            Work::Stretch(stretch) => self.stretch(stretch, inputs)?,
        };
        Ok(Some(outputs.into_iter().map(Some).collect()))
    }

    fn stretch(self, stretch: &Stretch, mut slots: Vec<Tensor>) -> Result<Vec<Tensor>> {
        for member in &stretch.members {
            let inputs = member.inputs.iter().flat_map(|x| read(x, |at| slots.get(at).cloned()));
            let inputs = inputs.collect();
            slots.extend(match &member.call {
                Some(call) => self.op(&member.label, call, inputs)?,
                None => inputs,
            });
        }
        Ok(stretch.results.iter().map(|&result| slots[result].clone()).collect())
    }

    /// A TF1 loop. Its body takes what entered and what the last iteration left for the next.
    fn frame(self, frame: &Frame, entered: Vec<Tensor>) -> Result<Flowing> {
        let (mut entered, mut carried) =
            (Vec::from_iter(entered.into_iter().map(Some)), vec![None; frame.carried]);
        let mut exits = vec![None; frame.body.results.len() - frame.carried];
        loop {
            carried = self.block(&frame.body, [&entered[..], &carried].concat())?;
            for (exit, left) in exits.iter_mut().zip(carried.split_off(frame.carried)) {
                *exit = left.or(exit.take());
            }
            if carried.iter().all(Option::is_none) {
                return Ok(exits);
            }
            let passing = entered.iter_mut().zip(&frame.is_invariant).filter(|(_, stays)| !**stays);
            passing.for_each(|(value, _)| *value = None);
        }
    }

    fn op(self, label: &Label, call: &Call, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let takes_no_variable = !call.roles.contains(&InputRole::Variable);
        let outputs = match call.run {
            Run::Flow(flow) => self.flow(flow, call, inputs),
            Run::Host(_) if call.op.is_stateful && takes_no_variable => {
                self.named(label, call, &inputs)
            }
            _ => self.eager(call, inputs),
        };
        outputs.map_err(|error| error.within(label))
    }

    fn eager(self, call: &Call, mut inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let (context, mut op) =
            (Context::or_global(self.context)?, Op::with_attrs(call.op.name, call.attrs.clone()));
        if context.0.default_device() != DeviceId::CPU {
            if call.op.name == "ReadVariableOp"
                && let Some(content) = self.blocks.uploads.read(&inputs[0], context)?
                && content.dtype() == call.outputs[0].dtype
            {
                tape::note_call(call.op, &call.attrs, &inputs, std::slice::from_ref(&content));
                return Ok(vec![content]);
            }
            for resource in inputs.iter_mut().filter(|input| input.dtype() == DType::Resource) {
                *resource = resource.in_context(context).at_home()?;
            }
            if is_bookkeeping(call, &inputs) {
                op = op.device("CPU:0");
            }
        }
        op.inputs(&inputs).execute(self.context.cloned())
    }

    /// Runs an op that may keep state under its node's name, as tables and seeded generators do.
    fn named(self, label: &Label, call: &Call, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        call.check_dtypes(&Vec::from_iter(inputs.iter().map(Tensor::dtype)))?;
        let values =
            inputs.iter().map(|input| input.handle.to_host()).collect::<Result<Values>>()?;
        let outputs = call.run_on_host(self.host, &label.name, values)?;
        let outputs = Vec::from_iter(outputs.into_iter().map(Tensor::from_value));
        tape::note_call(call.op, &call.attrs, inputs, &outputs);
        Ok(outputs)
    }

    fn flow(self, flow: Flow, call: &Call, mut values: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let function = |name| call.attrs.function(name);
        let outputs = match flow {
            // Only the ops that stop a gradient are left, and their type was not kept.
            Flow::Forward => {
                return Op::new(call.op.name).inputs(&values).execute(self.context.cloned());
            }
            Flow::Call => self.function(function("f")?, values)?,
            Flow::If => {
                let branch =
                    if is_true(&values.remove(0))? { "then_branch" } else { "else_branch" };
                self.function(function(branch)?, values)?
            }
            Flow::Case => {
                let branches = call.attrs.functions("branches")?;
                self.function(branches[side(&values.remove(0), branches.len())?], values)?
            }
            Flow::While => loop {
                let verdict = self.function(function("cond")?, values.clone())?;
                if !is_true(verdict.first().ok_or_else(|| err!("the condition has no result"))?)? {
                    break values;
                }
                values = self.function(function("body")?, values)?;
            },
            _ => bail!("the op is outside the loop that it belongs to"),
        };
        let agree =
            outputs.iter().map(Tensor::dtype).eq(call.outputs.iter().map(|port| port.dtype));
        ensure!(agree, "the function's results are not of the declared types");
        Ok(outputs)
    }
}
