//! Functions, branches and loops.

use std::sync::{Arc, OnceLock};

use smallvec::smallvec;
use tenrec_core::{Result, Value, Values, bail, ensure, err};
use tenrec_graph::Parameter;
use tenrec_graph::compile::{self, Frame, Passages, Sources};
use tenrec_ops::{Call, Flow, FunctionRef};

use super::block::{Block, Flowing};
use super::counted::CountedLoop;
use super::{Scope, Site, Variants};
use crate::device::on_host;
use crate::observe::ObserverSet;
use crate::outcome::Outcome;

/// A block with the names and types of its arguments.
pub(crate) struct Executable {
    block: Block,
    parameters: Vec<Parameter>,
    /// Only if an argument could become a result unscreened.
    passages: Option<(Passages, Arc<ObserverSet>)>,
}

impl Executable {
    pub fn new(
        mut block: compile::Block,
        parameters: Vec<Parameter>,
        observers: Option<&Arc<ObserverSet>>,
    ) -> Result<Executable> {
        let passages = std::mem::take(&mut block.passages);
        let is_open = !passages.parameters.is_empty() && !passages.results.is_empty();
        let passages = observers.filter(|_| is_open).map(|observers| (passages, observers.clone()));
        Ok(Executable { block: Block::link(block, observers)?, parameters, passages })
    }

    /// A call from the program itself. No node will read its results, so a NaN that it only hands
    /// on is reported here.
    pub async fn serve(&self, scope: Scope<'_>, arguments: Values) -> Result<Values> {
        let screened = self.passages.as_ref().map(|passages| (passages, arguments.clone()));
        let results = self.call(scope, arguments).await?;
        if let Some(((passages, observers), arguments)) = screened {
            Box::pin(observers.screen_passages(passages, scope.target, &arguments, &results))
                .await?;
        }
        Ok(results)
    }

    pub async fn call(&self, scope: Scope<'_>, arguments: Values) -> Result<Values> {
        let mut values: Flowing = arguments.into_iter().map(Some).collect();
        self.check(values.iter().map(Option::as_ref))?;
        let mut execution = self.block.execution(scope);
        execution.run(|position| values[position].take()).await?;
        alive(execution.results())
    }

    fn check<'a>(&self, arguments: impl ExactSizeIterator<Item = Option<&'a Value>>) -> Result<()> {
        let (wanted, given) = (self.parameters.len(), arguments.len());
        ensure!(wanted == given, "expected {wanted} inputs, got {given}");
        for (Parameter { name, dtype }, argument) in self.parameters.iter().zip(arguments) {
            match (dtype, argument) {
                (_, None) => bail!("'{name}' lies on a branch that was not taken"),
                (Some(dtype), Some(value)) if *dtype != value.dtype() => {
                    bail!("'{name}' must be {dtype}, but is {value}")
                }
                _ => {}
            }
        }
        Ok(())
    }
}

fn alive(results: impl Iterator<Item = Option<Value>>) -> Result<Values> {
    let mut values = Values::with_capacity(results.size_hint().0);
    for (position, result) in results.enumerate() {
        let untaken = || err!("result {position} lies on a branch that was not taken");
        values.push(result.ok_or_else(untaken)?);
    }
    Ok(values)
}

/// A function that is compiled when it is first called, so that it can call itself.
pub(crate) struct LazyFunction {
    function: FunctionRef,
    /// What a tape follows in it.
    sources: Option<Sources>,
    compiled: Variants,
    /// Another form, for the body of a loop.
    counted: OnceLock<Option<CountedLoop>>,
}

impl LazyFunction {
    pub fn new(function: FunctionRef, sources: Option<&Sources>) -> LazyFunction {
        let sources = sources.cloned();
        LazyFunction { function, sources, compiled: Variants::default(), counted: OnceLock::new() }
    }

    pub async fn call(&self, scope: Scope<'_>, arguments: Values) -> Result<Values> {
        self.executable(scope)?.call(scope.nested()?, arguments).await
    }

    /// See [`Executable::serve`].
    pub async fn serve(&self, scope: Scope<'_>, arguments: Values) -> Result<Values> {
        self.executable(scope)?.serve(scope.nested()?, arguments).await
    }

    /// Observers and tapes see each step as it was written.
    fn counted(&self, condition: &LazyFunction, scope: Scope<'_>) -> Option<&CountedLoop> {
        let applies = scope.engine.options.optimize
            && self.sources.is_none()
            && scope.target.uses_host_memory
            && scope.observers_id() == ObserverSet::NOBODY;
        let compile = || CountedLoop::compile([&condition.function, &self.function], scope).ok()?;
        applies.then(|| self.counted.get_or_init(compile).as_ref())?
    }

    fn executable(&self, scope: Scope<'_>) -> Result<Arc<Executable>> {
        self.compiled.get(scope, |filter| {
            let FunctionRef { name, attrs } = &self.function;
            let library = scope.space.linked_for(name);
            let function = library.require(name)?;
            let block = compile::function(
                function,
                attrs,
                &library,
                &scope,
                filter,
                self.sources.as_ref(),
            )?;
            Ok((block, function.inputs.clone()))
        })
    }
}

/// The functions of a control-flow op, in the order in which [`run`] expects them.
pub(super) fn callees(call: &Call, sources: Option<&Sources>) -> Result<Vec<LazyFunction>> {
    let named = |names: &[&str]| names.iter().map(|name| call.attrs.function(name)).collect();
    let functions: Result<Vec<&FunctionRef>> = match call.run {
        tenrec_ops::Run::Flow(Flow::Call) => {
            return Ok(vec![LazyFunction::new(call.callee()?, sources)]);
        }
        tenrec_ops::Run::Flow(Flow::If) => named(&["else_branch", "then_branch"]),
        tenrec_ops::Run::Flow(Flow::While) => named(&["cond", "body"]),
        tenrec_ops::Run::Flow(Flow::Case) => call.attrs.functions("branches"),
        _ => Ok(Vec::new()),
    };
    Ok(functions?
        .into_iter()
        .map(|function| LazyFunction::new(function.clone(), sources))
        .collect())
}

pub(super) fn run<'a>(
    site: &Arc<Site>,
    flow: Flow,
    scope: Scope<'a>,
    inputs: Values,
) -> Outcome<'a, Values> {
    let result = match flow {
        Flow::Forward => Ok(inputs),
        Flow::Const => site.call.constant().map(|value| smallvec![value.clone()]),
        Flow::Placeholder => Err(err!("a placeholder has no value unless it is fed")),
        Flow::Switch | Flow::Merge | Flow::Enter | Flow::Exit | Flow::NextIteration => {
            Err(err!("this op has a meaning only in a graph"))
        }
        Flow::Send | Flow::Receive => Err(err!("only a worker can run this op")),
        Flow::Call | Flow::If | Flow::Case | Flow::While => {
            let site = site.clone();
            return Outcome::later(async move {
                let outputs = run_functions(&site, flow, scope, inputs).await?;
                let wanted = site.call.outputs.iter().map(|port| port.dtype);
                let agree = outputs.iter().map(Value::dtype).eq(wanted);
                ensure!(
                    agree,
                    "{}: the function's results are not of the declared types",
                    site.label
                );
                Ok(outputs)
            });
        }
    };
    Outcome::Ready(result.map_err(|error| error.within(&site.label)))
}

async fn run_functions(
    site: &Site,
    flow: Flow,
    scope: Scope<'_>,
    mut values: Values,
) -> Result<Values> {
    let blame = |error: tenrec_core::Error| error.within(&site.label);
    let chosen = match (flow, &site.callees[..]) {
        (Flow::While, [condition, body]) => {
            let (counted, nested) = (body.counted(condition, scope), scope.nested()?);
            let (condition, body) = (condition.executable(scope)?, body.executable(scope)?);
            if let Some(counted) = counted
                && [&condition, &body].iter().all(|it| it.check(values.iter().map(Some)).is_ok())
                && let Ok(results) = Box::pin(counted.run(nested, values.clone())).await
            {
                return Ok(results);
            }
            return run_loop(site, [&condition, &body], nested, values).await;
        }
        (Flow::If, _) => usize::from(is_true(values.remove(0)).await.map_err(blame)?),
        (Flow::Case, branches) => {
            let index = on_host(values.remove(0)).await?.to_i64().map_err(blame)?;
            usize::try_from(index).unwrap_or(usize::MAX).min(branches.len() - 1)
        }
        _ => 0,
    };
    site.callees[chosen].call(scope, values).await
}

async fn run_loop(
    site: &Site,
    [condition, body]: [&Executable; 2],
    scope: Scope<'_>,
    initial: Values,
) -> Result<Values> {
    let blame = |error: tenrec_core::Error| error.within(&site.label);
    let (mut test, mut step) = (condition.block.execution(scope), body.block.execution(scope));
    // A plan that folded the first value of a state would serve only one step. But a tape knows
    // values by their stamps.
    let enter = |(position, value): (usize, Value)| {
        let stays = body.block.passes_on(position) || scope.recorder.is_some();
        Some(if stays { value } else { value.unstamped() })
    };
    let mut values = Vec::from_iter(initial.into_iter().enumerate().map(enter));
    loop {
        let check = |function: &Executable| function.check(values.iter().map(Option::as_ref));
        check(condition).and_then(|()| check(body)).map_err(blame)?;
        test.run(|position| values[position].clone()).await?;
        let verdict = test.results().fold(None, |first, next| first.or(next));
        let verdict = verdict.ok_or_else(|| blame(err!("the condition has no result")))?;
        if !is_true(verdict).await.map_err(blame)? {
            return alive(values.into_iter());
        }
        step.run(|position| values[position].take()).await?;
        values.clear();
        values.extend(step.results());
    }
}

async fn is_true(value: Value) -> Result<bool> {
    Flow::is_true(&if value.shape().rank() == 0 { on_host(value).await? } else { value })
}

/// Runs a TF1 loop, one iteration at a time. If nothing is `entered`, all its values are dead.
pub(super) async fn run_frame(
    frame: &Frame<Block>,
    scope: Scope<'_>,
    entered: Values,
) -> Result<Flowing> {
    let mut execution = frame.body.execution(scope.nested()?);
    let first_carried = frame.is_invariant.len();
    let mut arguments: Vec<_> = entered.into_iter().map(Some).collect();
    arguments.resize(first_carried + frame.carried, None);
    let mut exits = Flowing::new();
    loop {
        let argument = |position: usize| match frame.is_invariant.get(position) {
            Some(true) => arguments[position].clone(),
            _ => arguments[position].take(),
        };
        execution.run(argument).await?;
        let (carried, mut results) = (&mut arguments[first_carried..], execution.results());
        carried.iter_mut().zip(&mut results).for_each(|(next, result)| *next = result);
        exits.resize(results.size_hint().0, None);
        exits.iter_mut().zip(results).for_each(|(exit, result)| *exit = result.or(exit.take()));
        if carried.iter().all(Option::is_none) {
            return Ok(exits);
        }
    }
}
