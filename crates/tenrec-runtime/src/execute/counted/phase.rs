//! Taking one phase of a counted loop through a chunk of steps, in the fastest way that fits it.

use tenrec_core::{Buffer, Result, Value, Values, err};
use tenrec_graph::compile::{Argument, Phase};

use super::{Sequence, fixed};
use crate::execute::Scope;
use crate::execute::block::{Block, read_variable};
use crate::plan::{Feed, Plan, Repeated, Want};

/// What a sequence may take. It bounds the memory that running ahead costs.
const SEQUENCE_BYTES: usize = 8 << 20;

/// What a string or an object counts for, whose size is not known.
const OPAQUE_BYTES: usize = SEQUENCE_BYTES / 64;

/// Some consecutive steps.
pub(super) struct Chunk<'a> {
    pub scope: Scope<'a>,
    pub steps: usize,
    /// Those of the loop. Each phase brings its own states to the end of the chunk.
    pub values: Values,
    pub sequences: Vec<Sequence>,
}

pub(super) enum Progress {
    Done,
    /// A sequence would be too large. The first phase has then changed nothing.
    TooLong {
        fitting: usize,
    },
}

impl Chunk<'_> {
    /// The first phase may also end the chunk early.
    pub async fn advance(&mut self, phase: &Phase<Block>, is_first: bool) -> Result<Progress> {
        let mut arguments = Values::with_capacity(phase.arguments.len());
        let mut is_even = true;
        for argument in &phase.arguments {
            arguments.push(match *argument {
                Argument::Fixed(position) => self.values[position].clone(),
                Argument::Variable(ref handle, dtype) => {
                    read_variable(fixed(handle, &self.values), dtype)?
                }
                Argument::State(position) => self.values[position].clone().unstamped(),
                Argument::Sequence(sequence) => {
                    is_even &= self.sequences[sequence].is_even();
                    self.sequences[sequence].get(0)?
                }
            });
        }
        let progress = match phase.is_product {
            _ if !is_even || !arguments.iter().all(Value::is_on_host) => None,
            true => self.multiply(phase, &arguments).await?,
            false => self.repeat(phase, &arguments)?,
        };
        match progress {
            Some(progress) => Ok(progress),
            None => self.step_by_step(phase, arguments, is_first).await,
        }
    }

    fn too_long_for(&self, step_bytes: usize) -> Option<Progress> {
        let fitting = (SEQUENCE_BYTES / step_bytes.max(1)).max(1);
        (fitting < self.steps).then_some(Progress::TooLong { fitting })
    }

    /// One product for the rows of all steps.
    async fn multiply(
        &mut self,
        phase: &Phase<Block>,
        first: &[Value],
    ) -> Result<Option<Progress>> {
        let rows = phase.arguments.iter().enumerate().find_map(|(at, argument)| match *argument {
            Argument::Sequence(sequence) => Some((at, sequence)),
            _ => None,
        });
        let Some(((at, sequence), only)) = rows.zip(phase.block.only_stretch()) else {
            return Ok(None);
        };
        let &[rows, depth] = &first[at].shape()[..] else { return Ok(None) };
        if let too_long @ Some(_) = self.too_long_for(size_of::<f32>() * first[at].count()) {
            return Ok(too_long);
        }
        let all = self.sequences[sequence].rows()?.reshaped([self.steps * rows, depth])?;
        let inputs =
            only.inputs.iter().map(|&input| if input == at { &all } else { &first[input] });
        let inputs: Values = inputs.cloned().collect();
        let plan = only.stretch.plan(self.scope, &inputs)?;
        if let too_long @ Some(_) = self.too_long_for(plan.result_bytes() / self.steps) {
            return Ok(too_long);
        }
        let products = Plan::run(plan, inputs, &self.scope.engine.profile).get().await?.remove(0);
        let columns = products.shape()[1];
        self.sequences
            .push(Sequence::Rows(products.unstamped().reshaped([self.steps, rows, columns])?));
        Ok(Some(Progress::Done))
    }

    /// One plan for all steps, if the phase is a stretch and no shape changes.
    fn repeat(&mut self, phase: &Phase<Block>, first: &[Value]) -> Result<Option<Progress>> {
        let Some(only) = phase.block.only_stretch() else { return Ok(None) };
        let states = Vec::from_iter(states(phase));
        let feed = |&input: &usize| match phase.arguments[input] {
            Argument::Sequence(sequence) => match &self.sequences[sequence] {
                Sequence::Rows(rows) => Feed::Rows(rows),
                Sequence::Items(items) => Feed::Items(items),
            },
            _ => match states.iter().position(|&(argument, _)| argument == input) {
                Some(state) => Feed::State(only.outputs[state], &first[input]),
                None => Feed::Fixed(&first[input]),
            },
        };
        let feeds = Vec::from_iter(only.inputs.iter().map(feed));
        let want =
            |(at, &output)| if at < states.len() { Want::Last(output) } else { Want::All(output) };
        let wants = Vec::from_iter(only.outputs.iter().enumerate().map(want));
        let inputs = Values::from_iter(only.inputs.iter().map(|&input| first[input].clone()));
        let plan = only.stretch.plan(self.scope, &inputs)?;
        let Some(repeated) = Repeated::new(&plan, &feeds, &wants) else { return Ok(None) };
        if let too_long @ Some(_) = self.too_long_for(repeated.growth()) {
            return Ok(too_long);
        }
        let mut results = repeated.run(self.steps, &self.scope.engine.profile)?.into_iter();
        states
            .iter()
            .zip(&mut results)
            .for_each(|(&(_, position), last)| self.values[position] = last);
        self.sequences.extend(results.map(Sequence::Rows));
        Ok(Some(Progress::Done))
    }

    async fn step_by_step(
        &mut self,
        phase: &Phase<Block>,
        first: Values,
        is_first: bool,
    ) -> Result<Progress> {
        let mut arguments = Vec::from_iter(first.into_iter().map(Some));
        let states = Vec::from_iter(states(phase));
        for &(_, position) in &states {
            self.values[position] = Value::scalar(0)?; // So that a step may overwrite the state.
        }
        let (mut execution, mut made) = (phase.block.execution(self.scope), Vec::new());
        for step in 0..self.steps {
            for (argument, value) in phase.arguments.iter().zip(&mut arguments) {
                if let Argument::Sequence(sequence) = *argument {
                    *value = Some(self.sequences[sequence].items()?[step].clone());
                }
            }
            let argument = |at: usize| match phase.arguments[at] {
                Argument::State(_) => arguments[at].take(),
                _ => arguments[at].clone(),
            };
            execution.run(argument).await?;
            let mut results = execution.results().map(|result| result.map(Value::unstamped));
            states.iter().zip(&mut results).for_each(|(&(at, _), next)| arguments[at] = next);
            made.resize(results.size_hint().0, (Vec::new(), 0usize));
            for ((items, bytes), item) in made.iter_mut().zip(results) {
                let item = item.ok_or_else(|| err!(Internal, "a phase has a dead result"))?;
                *bytes += item.buffer().map_or(OPAQUE_BYTES, Buffer::byte_len);
                items.push(item);
            }
            if step + 1 < self.steps && made.iter().any(|&(_, bytes)| bytes > SEQUENCE_BYTES) {
                if !is_first {
                    return Ok(Progress::TooLong { fitting: (step + 1).min(self.steps / 2) });
                }
                self.steps = step + 1;
                self.sequences.iter_mut().try_for_each(|sequence| sequence.truncate(step + 1))?;
                break;
            }
        }
        for (at, position) in states {
            self.values[position] =
                arguments[at].take().ok_or_else(|| err!(Internal, "a state is dead"))?;
        }
        self.sequences.extend(made.into_iter().map(|(items, _)| Sequence::Items(items)));
        Ok(Progress::Done)
    }
}

/// Where each state is among the phase's arguments, and among the loop's values.
fn states(phase: &Phase<Block>) -> impl Iterator<Item = (usize, usize)> {
    phase.arguments.iter().enumerate().filter_map(|(at, argument)| match *argument {
        Argument::State(position) => Some((at, position)),
        _ => None,
    })
}
