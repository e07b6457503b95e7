//! The executor: runs a block's units in order, and goes around those that have to wait.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use smallvec::{SmallVec, smallvec};
use tenrec_core::{Check, DType, Result, Value, Values, check_cancellation, ensure, err};
use tenrec_graph::compile::{self, Frame, Source, Unit};
use tenrec_ops::{Flow, Run, Variable};

use super::Scope;
use super::recorded::Recorded;
use super::stretch::Stretch;
use super::watched::WatchedWork;
use super::{Site, control, loops, transfer};
use crate::device::on_host;
use crate::observe::ObserverSet;
use crate::outcome::Later;
use crate::outcome::Outcome;

/// Values, of which some may be dead.
pub(super) type Flowing = SmallVec<[Option<Value>; 2]>;

pub(super) enum Work {
    Stretch(Stretch),
    Op(Arc<Site>),
    /// `ReadVariableOp`, which a model does for every weight on every run, and needs no plan for.
    Read(Arc<Site>, DType),
    Recorded(Recorded),
    Switch(Arc<Site>),
    Merge,
    Send(Arc<Site>),
    Receive(Arc<Site>),
    Frame(Box<Frame<Block>>),
    Echo,
    Watched(Box<WatchedWork>),
}

/// A compiled block, with the caches that its runs fill.
pub(super) struct Block {
    parameters: usize,
    units: Vec<Unit<Work>>,
    /// How often each slot is read.
    uses: Vec<u32>,
    results: Vec<Source>,
    /// The units before this one may be followed by a change to a resource.
    last_change: usize,
    /// Whether it computes new content for a variable from the old, as training does.
    updates_variables: bool,
    has_several_loops: bool,
}

pub(super) struct OnlyStretch<'a> {
    pub stretch: &'a Stretch,
    /// For each of its inputs, the block's argument.
    pub inputs: Vec<usize>,
    /// For each of the block's results, its output.
    pub outputs: Vec<usize>,
}

impl Block {
    pub fn link(block: compile::Block, observers: Option<&Arc<ObserverSet>>) -> Result<Block> {
        let mut uses = vec![0; block.slots];
        for source in block.units.iter().flat_map(|unit| &unit.inputs).chain(&block.results) {
            if let Source::Slot(slot) = source {
                uses[*slot] += 1;
            }
        }
        let link = |Unit { work, inputs, outputs, after, control }| {
            Ok(Unit { work: Work::link(work, observers)?, inputs, outputs, after, control })
        };
        let units = block.units.into_iter().map(link).collect::<Result<Vec<_>>>()?;
        let updates_variables = units.iter().any(|unit| unit.work.any_op(&Site::updates_variables));
        let has_several_loops = units.iter().filter(|unit| unit.work.is_loop()).count() > 1;
        let last_change = units.iter().rposition(|unit| unit.work.changes_resources()).unwrap_or(0);
        Ok(Block {
            parameters: block.parameters,
            units,
            uses,
            results: block.results,
            last_change,
            updates_variables,
            has_several_loops,
        })
    }

    /// Whether it hands on that argument as it is, in the same position.
    pub fn passes_on(&self, position: usize) -> bool {
        matches!(self.results.get(position), Some(&Source::Slot(slot)) if slot == position)
    }

    /// `None` unless one stretch computes all its results, from its arguments' elements alone.
    pub fn only_stretch(&self) -> Option<OnlyStretch<'_>> {
        let [Unit { work: Work::Stretch(stretch), inputs, outputs, .. }] = &self.units[..] else {
            return None;
        };
        let positions = |sources: &[Source], first: usize| {
            let position = |source: &Source| match *source {
                Source::Slot(slot) => slot.checked_sub(first),
                Source::Constant(_) => None,
            };
            sources.iter().map(position).collect::<Option<_>>()
        };
        let (inputs, outputs) = (positions(inputs, 0)?, positions(&self.results, outputs.start)?);
        (!stretch.code.reads_value.contains(&true)).then_some(OnlyStretch {
            stretch,
            inputs,
            outputs,
        })
    }

    /// Says that it is a step of a loop, before its first run.
    pub fn mark_recurrent(&mut self) {
        if let [Unit { work: Work::Stretch(stretch), .. }] = &mut self.units[..] {
            stretch.is_recurrent = true;
        }
    }

    /// Room to run the block in, once or again and again.
    pub fn execution<'a>(&'a self, scope: Scope<'a>) -> Execution<'a> {
        let is_exact = self.updates_variables || scope.recorder.is_some();
        let scope = Scope { precisions: scope.precisions.filter(|_| !is_exact), ..scope };
        let cells = self.uses.iter().map(|_| Cell { value: None, uses: 0 }).collect();
        let states = smallvec![State::Done; self.units.len()];
        Execution {
            block: self,
            scope,
            cells,
            states,
            parked: Vec::new(),
            checks: Vec::new(),
            held_loops: Vec::new(),
        }
    }
}

impl Work {
    /// Whether `holds` for one of its single ops.
    fn any_op(&self, holds: &dyn Fn(&Site) -> bool) -> bool {
        match self {
            Work::Op(site) | Work::Recorded(Recorded { site, .. }) => holds(site),
            Work::Frame(frame) => frame.body.units.iter().any(|unit| unit.work.any_op(holds)),
            Work::Watched(watched) => watched.work.any_op(holds),
            _ => false,
        }
    }

    fn is_loop(&self) -> bool {
        matches!(self, Work::Op(site) if matches!(site.call.run, Run::Flow(Flow::While)))
    }

    fn changes_resources(&self) -> bool {
        self.any_op(&|site| site.changes_resources)
    }

    fn link(work: compile::Work, observers: Option<&Arc<ObserverSet>>) -> Result<Work> {
        Ok(match work {
            compile::Work::Stretch(stretch) => Work::Stretch(Stretch::new(stretch)),
            compile::Work::Frame(frame) => {
                let Frame { body, is_invariant, carried } = *frame;
                Work::Frame(Box::new(Frame {
                    body: Block::link(body, observers)?,
                    is_invariant,
                    carried,
                }))
            }
            compile::Work::Recorded(label, call, sources) => Recorded::link(label, call, sources)?,
            compile::Work::Echo => Work::Echo,
            compile::Work::Watched(work, probes) => {
                let work = Work::link(*work, observers)?;
                if matches!(work, Work::Send(_) | Work::Receive(_)) {
                    return Ok(work); // They are edges between devices, and no nodes of the model.
                }
                let observers = observers.ok_or_else(|| err!(Internal, "nobody watches"))?.clone();
                Work::Watched(Box::new(WatchedWork { work, probes, observers }))
            }
            compile::Work::Op(label, call) => {
                let site = Site::new(label, call)?;
                match (site.call.run, site.call.op.name, site.call.outputs.first().copied()) {
                    (Run::Flow(Flow::Switch), ..) => Work::Switch(site),
                    (Run::Flow(Flow::Merge), ..) => Work::Merge,
                    (Run::Flow(Flow::Send), ..) => Work::Send(site),
                    (Run::Flow(Flow::Receive), ..) => Work::Receive(site),
                    (_, "ReadVariableOp", Some(port)) => Work::Read(site, port.dtype),
                    _ => Work::Op(site),
                }
            }
        })
    }
}

struct Cell {
    value: Option<Value>,
    /// The last reader takes the value, which frees it early and lets it be overwritten.
    uses: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Waiting,
    Parked,
    Done,
    Dead,
}

/// The state of a run of a block. A run that succeeds leaves no value behind but its results.
pub(super) struct Execution<'a> {
    block: &'a Block,
    scope: Scope<'a>,
    cells: Vec<Cell>,
    states: SmallVec<[State; 64]>,
    /// The units that have started and are waiting for a download.
    parked: Vec<(usize, Later<'a, Flowing>)>,
    /// A GPU finds a bad index late. Nothing changes a resource until these have passed, so that
    /// a run stops where it would on the CPU.
    checks: Vec<Check>,
    /// Loops that have their inputs, and wait for others to run beside.
    held_loops: Vec<(usize, &'a Arc<Site>, Values)>,
}

impl<'a> Execution<'a> {
    /// Runs the block. `argument` is asked only for the arguments that are used.
    pub fn run(
        &mut self,
        mut argument: impl FnMut(usize) -> Option<Value>,
    ) -> impl Future<Output = Result<()>> {
        for (slot, (cell, &uses)) in self.cells.iter_mut().zip(&self.block.uses).enumerate() {
            cell.uses = uses;
            if slot < self.block.parameters && uses > 0 {
                cell.value = argument(slot);
            }
        }
        self.states.fill(State::Waiting);
        std::future::poll_fn(|cx| self.advance(cx))
    }

    /// Takes the results of the run that has finished.
    pub fn results(&mut self) -> impl Iterator<Item = Option<Value>> {
        self.block.results.iter().map(|result| self.read(result))
    }

    /// Does all that can be done now. The units are in order, so only held loops make it go back.
    fn advance(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        check_cancellation()?;
        for (index, work) in std::mem::take(&mut self.parked) {
            self.resume(index, work, cx)?;
        }
        let (units, mut index) = (&self.block.units, 0);
        while index < units.len() || !self.held_loops.is_empty() {
            let is_over = |&other: &usize| matches!(self.states[other], State::Done | State::Dead);
            let unit = units.get(index);
            let is_ready = self.parked.is_empty() && self.held_loops.is_empty()
                || unit.is_some_and(|unit| unit.after.iter().all(is_over));
            // Loops are held back no further than to one that needs them, or to another effect.
            if let Some(&(first, ..)) = self.held_loops.first()
                && unit.is_none_or(|it| {
                    if it.work.is_loop() { !is_ready } else { it.work.changes_resources() }
                })
            {
                self.run_held_loops(cx)?;
                index = first;
            } else if self.states[index] == State::Waiting && is_ready {
                if !self.checks.is_empty() && units[index].work.changes_resources() {
                    ready!(self.poll_checks(cx))?;
                }
                self.begin(index, &units[index], cx)?;
            }
            index += 1;
        }
        if self.parked.is_empty() { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    #[cold]
    fn run_held_loops(&mut self, cx: &mut Context<'_>) -> Result<()> {
        let held = self.held_loops.drain(..).map(|(index, site, inputs)| (index, (site, inputs)));
        let (indices, mut held): (Vec<_>, Vec<_>) = held.unzip();
        if let [(site, inputs)] = &mut held[..] {
            return self.conclude(
                indices[0],
                Site::run(site, self.scope, std::mem::take(inputs)),
                cx,
            );
        }
        let mut outcomes = indices.into_iter().zip(loops::run_side_by_side(self.scope, held));
        outcomes.try_for_each(|(index, outputs)| self.conclude(index, Outcome::Ready(outputs), cx))
    }

    #[cold]
    fn poll_checks(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        while let Some(check) = self.checks.last_mut() {
            let verdict = ready!(check.as_mut().poll(cx));
            self.checks.pop();
            verdict?;
        }
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn read(&mut self, source: &Source) -> Option<Value> {
        match source {
            Source::Constant(value) => Some(value.clone()),
            Source::Slot(slot) => {
                let cell = &mut self.cells[*slot];
                cell.uses -= 1;
                if cell.uses == 0 { cell.value.take() } else { cell.value.clone() }
            }
        }
    }

    fn begin(&mut self, index: usize, unit: &'a Unit<Work>, cx: &mut Context<'_>) -> Result<()> {
        let (scope, mut inputs) = (self.scope, Values::with_capacity(unit.inputs.len()));
        let mut first_alive = None;
        for (position, source) in unit.inputs.iter().enumerate() {
            if let Some(value) = self.read(source) {
                first_alive.get_or_insert(position);
                inputs.push(value);
            }
        }
        let is_alive = inputs.len() == unit.inputs.len()
            && unit.control.iter().all(|&other| self.states[other] != State::Dead);
        let outcome = match (&unit.work, first_alive) {
            (Work::Merge, Some(position)) => Outcome::Ready(merge(&mut inputs, position)),
            // The other side counts on these whether they are dead or not.
            (Work::Send(site), _) => {
                let value = inputs.pop().filter(|_| is_alive);
                return self.resume(index, Box::pin(transfer::send(site, scope, value)), cx);
            }
            (Work::Watched(watched), _)
                if is_alive || first_alive.is_some() && matches!(watched.work, Work::Merge) =>
            {
                let work = watched.run(scope, inputs, first_alive.unwrap_or(0));
                return self.resume(index, Box::pin(work), cx);
            }
            (Work::Receive(site), _) => {
                return self.resume(index, Box::pin(transfer::receive(site, scope)), cx);
            }
            (Work::Frame(frame), _) if !is_alive && scope.space.rendezvous.is_some() => {
                let dead = control::run_frame(frame, scope, Values::new());
                return self.resume(index, Box::pin(dead), cx);
            }
            _ if !is_alive => {
                self.states[index] = State::Dead;
                return Ok(());
            }
            (Work::Merge | Work::Echo | Work::Watched(_), _) => Outcome::Ready(Ok(inputs)),
            (Work::Stretch(stretch), _) => stretch.run(scope, inputs),
            (Work::Op(site), _) => {
                site.check(&inputs)?;
                if self.block.has_several_loops
                    && unit.work.is_loop()
                    && loops::may_leave_thread(scope)
                {
                    self.held_loops.push((index, site, inputs));
                    self.states[index] = State::Parked;
                    return Ok(());
                }
                Site::run(site, scope, inputs)
            }
            (Work::Recorded(op), _) => Outcome::later(op.run(scope, inputs)),
            (Work::Read(site, dtype), _) => {
                self.finish(index, [Some(read(site, &inputs[0], *dtype)?)]);
                return Ok(());
            }
            (Work::Switch(site), _) => {
                return self.resume(index, Box::pin(switch(site, inputs)), cx);
            }
            (Work::Frame(frame), _) => {
                return self.resume(index, Box::pin(control::run_frame(frame, scope, inputs)), cx);
            }
        };
        self.conclude(index, outcome, cx)
    }

    #[inline]
    fn conclude(
        &mut self,
        index: usize,
        outcome: Outcome<'a, Values>,
        cx: &mut Context<'_>,
    ) -> Result<()> {
        match outcome {
            Outcome::Ready(outputs) => self.finish(index, outputs?.into_iter().map(Some)),
            Outcome::Later(work) => {
                let work = async { Ok(work.await?.into_iter().map(Some).collect()) };
                self.resume(index, Box::pin(work), cx)?;
            }
        }
        Ok(())
    }

    fn resume(
        &mut self,
        index: usize,
        mut work: Later<'a, Flowing>,
        cx: &mut Context<'_>,
    ) -> Result<()> {
        match work.as_mut().poll(cx) {
            Poll::Ready(Ok(outputs))
                if matches!(
                    (&self.block.units[index].work, &outputs[..]),
                    (Work::Receive(_), [None])
                ) =>
            {
                self.states[index] = State::Dead;
            }
            Poll::Ready(outputs) => self.finish(index, outputs?),
            Poll::Pending => {
                self.states[index] = State::Parked;
                self.parked.push((index, work));
            }
        }
        Ok(())
    }

    #[inline]
    fn finish(&mut self, index: usize, outputs: impl IntoIterator<Item = Option<Value>>) {
        let cells = &mut self.cells[self.block.units[index].outputs.clone()];
        for (cell, value) in cells.iter_mut().zip(outputs).filter(|(cell, _)| cell.uses > 0) {
            if index < self.block.last_change {
                self.checks.extend(value.as_ref().and_then(Value::check));
            }
            cell.value = value;
        }
        self.states[index] = State::Done;
    }
}

/// `alive` starts with the input at `position`.
#[inline]
pub(super) fn merge(alive: &mut Values, position: usize) -> Result<Values> {
    Ok(smallvec![alive.swap_remove(0), Value::scalar(position as i32)?])
}

#[inline]
pub(super) fn read(site: &Site, handle: &Value, dtype: DType) -> Result<Value> {
    read_variable(handle, dtype).map_err(|error| error.within(&site.label))
}

pub(super) fn read_variable(handle: &Value, dtype: DType) -> Result<Value> {
    let variable = Variable::of(handle)?;
    let (name, actual) = (&variable.name, variable.dtype);
    ensure!(actual == dtype, "variable '{name}' is {actual} and cannot be read as {dtype}");
    variable.read()
}

pub(super) async fn switch(site: &Site, mut inputs: Values) -> Result<Flowing> {
    site.check(&inputs)?;
    let predicate = on_host(inputs.remove(1)).await?;
    let taken = predicate.to_i64().map_err(|error| error.within(&site.label))?;
    let mut sides: Flowing = smallvec![None; site.call.outputs.len()];
    let taken = usize::try_from(taken).unwrap_or(usize::MAX).min(sides.len() - 1);
    sides[taken] = inputs.pop();
    Ok(sides)
}
