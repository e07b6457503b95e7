//! Training: the tape, optimizers, random numbers and checkpoints.

mod backward;
mod checkpoint;
mod layers;
mod optimizer;
mod random;
pub(crate) mod recording;
pub(crate) mod tape;
mod trace;
mod weights;

pub use checkpoint::Checkpoint;
pub use layers::Padding;
pub use optimizer::{Adam, Optimizer, Sgd};
pub use random::Random;
pub use tape::{Differentiable, Tape};

/// Does `work` as a [step](crate::Context::step) of each context, where `None` is the global one.
/// A lost device is then reported only afterwards.
fn as_one_step<T>(
    contexts: impl IntoIterator<Item = Option<crate::Context>>,
    work: impl FnOnce() -> crate::Result<T>,
) -> crate::Result<T> {
    let (mut engines, mut steps) = (Vec::new(), Vec::new());
    for context in contexts {
        let engine = crate::Context::or_global(context.as_ref())?.0.engine();
        if !engines.iter().any(|known| std::sync::Arc::ptr_eq(known, engine)) {
            steps.push(engine.losses().start_step());
            engines.push(engine.clone());
        }
    }
    let result = work();
    steps.into_iter().for_each(|step| step.finish());
    result
}

#[cfg(doctest)]
#[doc = include_str!("../../../../docs/training.md")]
struct Manual;
