//! A dataset is a recipe for a stream of elements, each of which is a list of tensors.

use tenrec_core::check_cancellation;

use crate::Host;
use crate::prelude::*;

/// Each stream that reads from another costs native stack.
const MAX_DEPTH: usize = 100;

/// What a stream works with while it makes one element.
#[derive(Clone, Copy)]
pub(super) struct Pull<'a> {
    pub host: &'a dyn Host,
    depth: usize,
}

impl<'a> Pull<'a> {
    pub fn new(cx: &HostCall<'a>) -> Pull<'a> {
        Pull { host: cx.host, depth: 0 }
    }
}

/// `None` at the end.
pub(super) type Element = Result<Option<Values>>;

type Next = Box<dyn FnMut(Pull<'_>) -> Element + Send>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cardinality {
    Finite(u64),
    Infinite,
    Unknown,
}

impl Cardinality {
    pub fn map(self, change: impl FnOnce(u64) -> u64) -> Cardinality {
        if let Cardinality::Finite(count) = self {
            Cardinality::Finite(change(count))
        } else {
            self
        }
    }

    pub fn min(self, other: Cardinality) -> Cardinality {
        match (self, other) {
            (Cardinality::Finite(a), Cardinality::Finite(b)) => Cardinality::Finite(a.min(b)),
            (Cardinality::Infinite, either) | (either, Cardinality::Infinite) => either,
            _ => Cardinality::Unknown,
        }
    }
}

pub(super) struct Dataset {
    pub cardinality: Cardinality,
    start: Box<dyn Fn() -> Next + Send + Sync>,
}

impl Object for Dataset {
    fn describe(&self) -> String {
        "a dataset".into()
    }
}

impl Dataset {
    pub fn of(handle: &Value) -> Result<&Dataset> {
        handle.object("a dataset")
    }

    /// An op's output. Every pass through it starts from a copy of `next`, with all that it holds.
    pub fn output(
        cardinality: Cardinality,
        next: impl FnMut(Pull<'_>) -> Element + Clone + Send + Sync + 'static,
    ) -> Result<Values> {
        let start = Box::new(move || Box::new(next.clone()) as Next);
        Ok(smallvec![Value::variant(Dataset { cardinality, start })])
    }
}

/// One pass through a dataset. A copy starts from the beginning.
pub(super) struct Stream {
    dataset: Value,
    pub cardinality: Cardinality,
    /// Only ever used through `&mut`, so it is never locked. The lock makes the stream `Sync`.
    next: Option<parking_lot::Mutex<Next>>,
    has_ended: bool,
}

impl Clone for Stream {
    fn clone(&self) -> Stream {
        Stream { dataset: self.dataset.clone(), next: None, has_ended: false, ..*self }
    }
}

impl Stream {
    pub fn new(dataset: &Value) -> Result<Stream> {
        let cardinality = Dataset::of(dataset)?.cardinality;
        Ok(Stream { dataset: dataset.clone(), cardinality, next: None, has_ended: false })
    }

    pub fn next(&mut self, pull: Pull<'_>) -> Element {
        ensure!(
            pull.depth < MAX_DEPTH,
            ResourceExhausted,
            "datasets nest more than {MAX_DEPTH} deep"
        );
        check_cancellation()?;
        if self.has_ended {
            return Ok(None);
        }
        let dataset = Dataset::of(&self.dataset)?;
        let next = self.next.get_or_insert_with(|| (dataset.start)().into()).get_mut();
        let element = next(Pull { depth: pull.depth + 1, ..pull })?;
        self.has_ended = element.is_none();
        Ok(element)
    }

    /// The next `count` elements, or as many as there are.
    pub fn take(&mut self, count: usize, pull: Pull<'_>) -> Result<Vec<Values>> {
        (0..count).map_while(|_| self.next(pull).transpose()).collect()
    }
}
