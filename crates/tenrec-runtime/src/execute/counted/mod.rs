//! Running a [counted loop](compile::CountedLoop): phase after phase, for a chunk of steps at a time.
//!
//! The loop has no effects. So whatever goes wrong here, it can be run again as it was written,
//! which reports the error if there really is one.

mod phase;
mod sequence;

use phase::{Chunk, Progress};
use sequence::Sequence;
use tenrec_core::{Result, Value, Values, check_cancellation, ensure};
use tenrec_graph::compile::{self, Argument, Counting, Fixed, Index, Phase, Supply, Write};
use tenrec_ops::{FunctionRef, List};

use super::Scope;
use super::block::Block;

/// The most steps in a chunk. Large sequences make it shorter.
const LONGEST_CHUNK: usize = 1024;

pub(super) struct CountedLoop {
    counting: Counting,
    phases: Vec<Phase<Block>>,
}

impl CountedLoop {
    /// `None` if the condition and the body make no such loop.
    pub fn compile(functions: [&FunctionRef; 2], scope: Scope<'_>) -> Result<Option<CountedLoop>> {
        let library = scope.space.linked_for(&functions[1].name);
        let Some(compile::CountedLoop { counting, phases }) =
            compile::counted_loop(functions, &library, &scope)?
        else {
            return Ok(None);
        };
        let link = |Phase { block, arguments, is_product }| {
            let mut block = Block::link(block, None)?;
            if arguments.iter().any(|argument| matches!(argument, Argument::State(_))) {
                block.mark_recurrent();
            }
            Ok(Phase { block, arguments, is_product })
        };
        Ok(Some(CountedLoop {
            counting,
            phases: phases.into_iter().map(link).collect::<Result<_>>()?,
        }))
    }

    /// The loop's values after its last step.
    pub async fn run(&self, scope: Scope<'_>, mut values: Values) -> Result<Values> {
        let (mut left, mut longest) = (self.steps(&values)?, LONGEST_CHUNK);
        'chunks: while left > 0 {
            check_cancellation()?;
            let steps = left.div_ceil(left.div_ceil(longest as u64)) as usize;
            let supply = |supply| Sequence::supplied(supply, &values, steps);
            let sequences = self.counting.supplies.iter().map(supply).collect::<Result<_>>()?;
            // Unless it is kept, a state may be overwritten.
            let start = (steps > 1 && self.phases.len() > 1).then(|| values.clone());
            let mut chunk = Chunk { scope, steps, values, sequences };
            for (index, phase) in self.phases.iter().enumerate() {
                let progress = chunk.advance(phase, index == 0).await?;
                if let Progress::TooLong { fitting } = progress {
                    (longest, values) = (fitting, start.unwrap_or(chunk.values));
                    continue 'chunks;
                }
            }
            drop(start);
            self.counting.writes.iter().try_for_each(|it| write(it, &mut chunk))?;
            values = chunk.values;
            for &counter in &self.counting.counters {
                let next = integer(&values[counter])?.wrapping_add(chunk.steps as i64);
                values[counter] = Value::from_i64s(values[counter].dtype(), [], &[next])?;
            }
            left -= chunk.steps as u64;
        }
        Ok(values)
    }

    fn steps(&self, values: &[Value]) -> Result<u64> {
        self.counting.limits.iter().try_fold(u64::MAX, |fewest, (counter, limit)| {
            let (counter, limit) = (&values[*counter], fixed(limit, values));
            ensure!(counter.dtype() == limit.dtype(), "{counter} cannot be compared with {limit}");
            let (start, end) = (integer(counter)?, integer(limit)?);
            Ok(fewest.min(end.max(start).abs_diff(start)))
        })
    }
}

fn fixed<'a>(fixed: &'a Fixed, values: &'a [Value]) -> &'a Value {
    match fixed {
        Fixed::Carried(position) => &values[*position],
        Fixed::Constant(value) => value,
    }
}

fn integer(value: &Value) -> Result<i64> {
    use tenrec_core::DType::{I32, I64};
    ensure!(
        value.shape().rank() == 0 && matches!(value.dtype(), I32 | I64),
        "{value} cannot count"
    );
    value.to_i64()
}

impl Sequence {
    fn supplied(supply: &Supply, values: &[Value], steps: usize) -> Result<Sequence> {
        let (Supply::Counter(counter) | Supply::Items { counter, .. }) = *supply;
        let first = integer(&values[counter])?;
        let indices = (0..steps as i64).map(|step| first.wrapping_add(step));
        let Supply::Items { list, dtype, .. } = *supply else {
            let indices = Vec::from_iter(indices);
            return Value::from_i64s(values[counter].dtype(), [steps], &indices)
                .map(Sequence::Rows);
        };
        let list = List::of(&values[list])?;
        let items = indices.map(|index| Ok(list.get(index, dtype)?.clone().unstamped()));
        items.collect::<Result<_>>().map(Sequence::Items)
    }
}

fn write(&Write { list, index, sequence }: &Write, chunk: &mut Chunk<'_>) -> Result<()> {
    let (sequence, steps) = (&mut chunk.sequences[sequence], chunk.steps);
    let (first, last);
    let items = match index {
        Index::Counter(counter) => {
            first = integer(&chunk.values[counter])?;
            &sequence.items()?[..steps]
        }
        Index::Constant(index) => {
            (first, last) = (index, [sequence.get(steps - 1)?]);
            &last
        }
    };
    let list: &mut List = chunk.values[list].object_mut("a tensor list")?;
    (0..).zip(items).try_for_each(|(step, item)| list.set(first.wrapping_add(step), item.clone()))
}
