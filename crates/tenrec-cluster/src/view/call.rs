//! Calling functions, whose pieces may lie on several tasks.

use std::cell::Cell;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tenrec_core::{DType, Result, bail, check_cancellation, ensure, err};
use tenrec_graph::{Function, Output};
use tenrec_ops::{Attrs, Call, Flow, FunctionRef, Run};
use tenrec_runtime::eager::{Callee, Context, Handle, Handles};

use super::{Request, View, Work};
use crate::split::{self, Plan, Step, StepWork};

/// As on one device, where each level costs native stack too.
const MAX_DEPTH: usize = 32;

/// One level of calls that span tasks, on this thread.
struct DepthGuard;

thread_local! {
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

impl DepthGuard {
    fn enter() -> Result<DepthGuard> {
        let fits = DEPTH.get() < MAX_DEPTH;
        ensure!(fits, ResourceExhausted, "calls nest more than {MAX_DEPTH} deep");
        DEPTH.set(DEPTH.get() + 1);
        Ok(DepthGuard)
    }
}

impl Drop for DepthGuard {
    fn drop(&mut self) {
        DEPTH.set(DEPTH.get() - 1);
    }
}

impl View {
    /// `None` if the whole function runs on `device`, one of our own.
    pub(super) fn call(
        &self,
        function: &Arc<Function>,
        request: Request<'_>,
    ) -> Result<Option<Handles>> {
        let Request { context, attrs, inputs, device, .. } = request;
        let within = |error: tenrec_core::Error| error.within(&function.name);
        let (wanted, given) = (function.inputs.len(), inputs.len());
        ensure!(wanted == given, "{}: expected {wanted} inputs, got {given}", function.name);
        let mut arguments = Vec::with_capacity(given);
        for (parameter, input) in function.inputs.iter().zip(inputs) {
            let (name, dtype) = (&parameter.name, input.dtype());
            if let Some(wanted) = parameter.dtype.filter(|&wanted| wanted != dtype) {
                return Err(within(err!("'{name}' must be {wanted}, but is {dtype}")));
            }
            let home = (dtype == DType::Resource).then(|| self.home_of(input)).transpose()?;
            arguments.push(split::Argument { dtype, home });
        }
        let plan = split::plan(self, function, attrs, arguments, device).map_err(within)?;
        plan.map(|plan| self.follow(context, &plan, inputs)).transpose()
    }

    fn follow(&self, context: &Context, plan: &Plan, inputs: &[Handle]) -> Result<Handles> {
        let _level = DepthGuard::enter()?;
        let arguments = (0..).map(|node| Output { node, index: 0 }).zip(inputs.iter().cloned());
        let mut values: FxHashMap<_, _> = arguments.collect();
        let gather = |values: &FxHashMap<Output, Handle>, wanted: &[Output]| -> Result<Handles> {
            let found = wanted.iter().map(|tensor| values.get(tensor).cloned());
            found
                .collect::<Option<_>>()
                .ok_or_else(|| err!("a node reads an output that is not there"))
        };
        for step in &plan.steps {
            if step.waits {
                context.executor().wait()?;
                self.wait()?;
            }
            let outputs = self.take_step(context, step, &gather(&values, &step.inputs)?)?;
            values.extend(step.outputs.iter().copied().zip(outputs));
        }
        gather(&values, &plan.results)
    }

    fn take_step(&self, context: &Context, step: &Step, inputs: &[Handle]) -> Result<Handles> {
        let (attrs, device) = (&Attrs::default(), step.device);
        match &step.work {
            StepWork::Node(op, attrs) => {
                self.run(Request { context, callee: &context.callee(op)?, attrs, inputs, device })
            }
            StepWork::Here(piece) => {
                let callee = &Callee::Function(piece.function.clone());
                self.run_here(Request { context, callee, attrs, inputs, device })
            }
            StepWork::There(piece) => {
                piece.register()?;
                let (name, dtypes, origin) = (&piece.name, piece.dtypes.clone(), piece.origin);
                let work = Work { name, attrs, dtypes, origin, is_pinned: false };
                self.enqueue(&piece.link, work, inputs, device)
            }
        }
    }

    /// Takes the decisions of a branch or a loop here, since its functions may span tasks.
    pub(super) fn control(
        &self,
        context: &Context,
        call: &Call,
        inputs: &[Handle],
        device: usize,
    ) -> Result<Handles> {
        let apply = |callee: &FunctionRef, inputs: &[Handle]| {
            let function = self.engine.library().require(&callee.name)?.clone();
            let (attrs, callee) = (&callee.attrs, &Callee::Function(function));
            self.run(Request { context, callee, attrs, inputs, device })
        };
        let (attrs, is_true) = (&call.attrs, |handle: &Handle| Flow::is_true(&handle.to_host()?));
        match call.run {
            Run::Flow(Flow::Call) => apply(attrs.function("f")?, inputs),
            Run::Flow(Flow::If) => {
                let branch = if is_true(&inputs[0])? { "then_branch" } else { "else_branch" };
                apply(attrs.function(branch)?, &inputs[1..])
            }
            Run::Flow(Flow::Case) => {
                let (branches, index) =
                    (attrs.functions("branches")?, inputs[0].to_host()?.to_i64()?);
                let index = usize::try_from(index).unwrap_or(usize::MAX).min(branches.len() - 1);
                apply(branches[index], &inputs[1..])
            }
            Run::Flow(Flow::While) => {
                let mut values: Handles = inputs.iter().cloned().collect();
                loop {
                    check_cancellation()?;
                    let verdict = apply(attrs.function("cond")?, &values)?;
                    if !is_true(verdict.first().ok_or_else(|| err!("a condition has no result"))?)?
                    {
                        return Ok(values);
                    }
                    values = apply(attrs.function("body")?, &values)?;
                }
            }
            _ => bail!("{} takes no function", call.op.name),
        }
    }
}
