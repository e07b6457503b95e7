//! Running a plan for many steps of a loop, with nothing between two steps but new addresses.

use tenrec_core::{Buffer, FlushDenormals, HostBuffer, Region, Result, Value, Values, ensure};

use super::opaque::Handling;
use super::routine::{Body, Place, Routine};
use super::slices::{Slices, side_by_side, slice_of};
use super::{Plan, PlanOutput};
use crate::profile::Profile;

/// Where an input comes from in each step.
#[derive(Clone, Copy)]
pub(crate) enum Feed<'a> {
    Fixed(&'a Value),
    /// A row for each step.
    Rows(&'a Value),
    /// Each of the same type and shape.
    Items(&'a [Value]),
    /// That output of the step before, and at first this value.
    State(usize, &'a Value),
}

/// Which steps' values of an output are wanted.
#[derive(Clone, Copy)]
pub(crate) enum Want {
    Last(usize),
    /// As the rows of one value.
    All(usize),
}

/// A plan whose states keep their shapes, and whose kernels write all that is wanted.
pub(crate) struct Repeated<'a> {
    plan: &'a Plan,
    routine: &'a Routine,
    feeds: &'a [Feed<'a>],
    wants: &'a [Want],
}

/// Where a result lies: in the two buffers by turns, and `stride` bytes further in each step.
struct Store {
    buffers: [HostBuffer; 2],
    stride: usize,
    len: usize,
}

impl Store {
    #[inline]
    fn at(&self, step: usize) -> Region<'_> {
        Region::part_of(&self.buffers[step % 2], step * self.stride, self.len)
    }
}

impl<'a> Repeated<'a> {
    pub fn new(plan: &'a Plan, feeds: &'a [Feed<'a>], wants: &'a [Want]) -> Option<Repeated<'a>> {
        let ([routine], Handling::Nothing) = (&plan.routines[..], plan.opaque) else { return None };
        let repeated = Repeated { plan, routine, feeds, wants };
        let is_steady = |feed: &Feed<'_>| match *feed {
            Feed::State(output, first) => matches!(&plan.outputs[output],
                PlanOutput::Register(_, dtype, shape) if (*dtype, shape) == (first.dtype(), first.shape())),
            _ => true,
        };
        let is_written = |&(Want::Last(at) | Want::All(at)): &Want| repeated.result(at).is_some();
        let is_on_host = |&register: &usize| {
            let (values, is_host) =
                (feeds[register].values(), |it: &Buffer| routine.target.holds(it));
            values.iter().all(|value| value.buffer().is_some_and(is_host))
        };
        let fits = routine.target.uses_host_memory
            && feeds.iter().all(is_steady)
            && wants.iter().all(is_written)
            && routine.inputs.iter().all(is_on_host);
        fits.then_some(repeated)
    }

    /// The routine's result that is this output.
    #[inline]
    fn result(&self, output: usize) -> Option<usize> {
        let PlanOutput::Register(register, ..) = self.plan.outputs[output] else { return None };
        Some(register - self.feeds.len())
    }

    fn keeps_all(&self, result: usize) -> bool {
        self.wants
            .iter()
            .any(|want| matches!(*want, Want::All(at) if self.result(at) == Some(result)))
    }

    /// The most bytes that one step adds to an output.
    pub fn growth(&self) -> usize {
        let results = self.routine.results.iter().enumerate();
        results.filter(|&(at, _)| self.keeps_all(at)).map(|(_, it)| it.byte_len).max().unwrap_or(0)
    }

    /// Gives what is wanted. There must be a step, and the feeds must last.
    pub fn run(&self, steps: usize, profile: &Profile) -> Result<Values> {
        let Repeated { routine, feeds, .. } = *self;
        for (&register, &len) in routine.inputs.iter().zip(&routine.input_lens) {
            ensure!(feeds[register].has(steps, len), Internal, "an input is not as was planned");
        }
        let stores = (0..routine.results.len()).map(|result| self.store(result, steps));
        let stores = stores.collect::<Result<Vec<_>>>()?;
        let outside = |place: Place, step: usize| match place {
            Place::Result(result) => Some(stores[result].at(step)),
            Place::Input(input) => match feeds[routine.inputs[input]] {
                Feed::State(output, _) if step > 0 => {
                    Some(stores[self.result(output)?].at(step - 1))
                }
                Feed::State(_, value) | Feed::Fixed(value) => Some(value.buffer()?.region()),
                Feed::Items(items) => Some(items[step].buffer()?.region()),
                Feed::Rows(rows) => {
                    slice_of(rows.buffer()?.region(), step, routine.input_lens[input])
                }
            },
            Place::Constant(index) => Some(routine.constants[index].region()),
            _ => None,
        };
        match self.independent_slices() {
            None => repeat(routine, steps, outside, profile)?,
            Some(slices) => side_by_side(&routine.target, slices.count, profile, &|slice| {
                let launch = &routine.launches[0];
                let outside = |place, step| {
                    let at = slices.operand(place, launch.input_count)?;
                    slice_of(outside(launch.operands[at], step)?, slice, slices.lens[at])
                };
                repeat(&slices.body, steps, outside, profile)
            })?,
        }
        self.wants.iter().map(|&want| self.collect(want, &stores, steps)).collect()
    }

    /// If the plan is slices of which none reads another's part of a state. Each can then go
    /// through all steps on a thread of its own, and never wait.
    fn independent_slices(&self) -> Option<&'a Slices> {
        let [launch] = &self.routine.launches[..] else { return None };
        let Body::Slices(slices) = &launch.body else { return None };
        let is_own = |(place, &len): (&Place, &usize)| match *place {
            Place::Input(at) if matches!(self.feeds[self.routine.inputs[at]], Feed::State(..)) => {
                len < self.routine.input_lens[at]
            }
            Place::Arena { .. } => false,
            _ => true,
        };
        launch.operands.iter().zip(&slices.lens).all(is_own).then_some(slices)
    }

    fn store(&self, result: usize, steps: usize) -> Result<Store> {
        let (planned, keeps_all) = (&self.routine.results[result], self.keeps_all(result));
        let is_fed_back = |feed: &Feed<'_>| matches!(*feed, Feed::State(at, _) if self.result(at) == Some(result));
        let readers = self.feeds.iter().filter(|feed| is_fed_back(feed)).count();
        let is_in_place =
            planned.donor.is_some_and(|at| is_fed_back(&self.feeds[self.routine.inputs[at]]));
        let (len, stride) = (planned.byte_len, if keeps_all { planned.byte_len } else { 0 });
        // SAFETY: each step writes its results before they are read, and after an error none is.
        let allocate = || unsafe { HostBuffer::uninit(len.max(stride.saturating_mul(steps))) };
        let first = allocate()?;
        let needs_two = !keeps_all && readers > usize::from(is_in_place);
        let second = if needs_two { allocate()? } else { first.clone() };
        Ok(Store { buffers: [first, second], stride, len })
    }

    fn collect(&self, want: Want, stores: &[Store], steps: usize) -> Result<Value> {
        let (Want::Last(output) | Want::All(output)) = want;
        let PlanOutput::Register(register, dtype, shape) = &self.plan.outputs[output] else {
            tenrec_core::bail!(Internal, "no kernel writes output {output}");
        };
        let result = register - self.feeds.len();
        let buffer = Buffer::Host(stores[result].buffers[(steps - 1) % 2].clone());
        if !self.keeps_all(result) {
            return Value::from_buffer(*dtype, shape.clone(), buffer);
        }
        let rows = Value::from_buffer(*dtype, [&[steps], &shape[..]].concat().into(), buffer)?;
        if let Want::Last(_) = want { rows.row(steps - 1) } else { Ok(rows) }
    }
}

impl Feed<'_> {
    fn values(&self) -> &[Value] {
        match self {
            Feed::Fixed(value) | Feed::Rows(value) | Feed::State(_, value) => {
                std::slice::from_ref(value)
            }
            Feed::Items(items) => items,
        }
    }

    /// Whether it has `len` bytes for each of `steps`.
    fn has(&self, steps: usize, len: usize) -> bool {
        let has = |value: &Value, len| value.buffer().is_some_and(|it| it.byte_len() == len);
        match *self {
            Feed::Fixed(value) | Feed::State(_, value) => has(value, len),
            Feed::Rows(rows) => has(rows, len.saturating_mul(steps)),
            Feed::Items(items) => items.len() == steps && items.iter().all(|item| has(item, len)),
        }
    }
}

fn repeat<'a>(
    routine: &Routine,
    steps: usize,
    outside: impl Fn(Place, usize) -> Option<Region<'a>>,
    profile: &Profile,
) -> Result<()> {
    // Kernels then find the mode as they need it. A timeline's callbacks must not.
    let _mode = (!profile.is_timing()).then(FlushDenormals::enter);
    routine.with_arena(|arena| {
        (0..steps)
            .try_for_each(|step| routine.launch_in(arena, |place| outside(place, step), profile))
    })
}
