//! The ops that apply a function of the library to a dataset's elements.

use super::dataset::Cardinality::Unknown;
use super::dataset::{Dataset, Pull, Stream};
use super::iterator::declared_shapes;
use super::{dataset_op, elements};
use crate::prelude::*;
use crate::{Flow, FunctionRef};

const APPLIED: &str = "input_dataset: variant, other_arguments: Targuments -> handle: variant";
const PREDICATE: &str = elements!("predicate: func; Targuments: list(type) >= 0");

pub(super) const OPS: &[Op] = &[
    dataset_op(
        "MapDataset",
        APPLIED,
        elements!(
            "f: func; Targuments: list(type) >= 0; use_inter_op_parallelism: bool = true; \
             preserve_cardinality: bool = false; force_synchronous: bool = false"
        ),
        map,
    ),
    dataset_op(
        "ParallelMapDatasetV2",
        "input_dataset: variant, other_arguments: Targuments, num_parallel_calls: int64 -> handle: variant",
        elements!(
            "f: func; Targuments: list(type) >= 0; use_inter_op_parallelism: bool = true; \
             deterministic: string = 'default'; preserve_cardinality: bool = false; \
             use_unbounded_threadpool: bool = false"
        ),
        map,
    ),
    dataset_op(
        "FlatMapDataset",
        APPLIED,
        elements!("f: func; Targuments: list(type) >= 0"),
        flat_map,
    ),
    dataset_op("FilterDataset", APPLIED, PREDICATE, filter),
    dataset_op("TakeWhileDataset", APPLIED, PREDICATE, take_while),
    dataset_op(
        "ScanDataset",
        "input_dataset: variant, initial_state: Tstate, other_arguments: Targuments -> handle: variant",
        elements!(
            "f: func; Tstate: list(type) >= 1; Targuments: list(type) >= 0; \
             preserve_cardinality: bool = false; use_default_device: bool = true"
        ),
        scan,
    ),
    Op::new(
        "ReduceDataset",
        "input_dataset: variant, initial_state: Tstate, other_arguments: Targuments \
         -> components: output_types",
        elements!(
            "f: func; Tstate: list(type) >= 1; Targuments: list(type) >= 0; \
             use_inter_op_parallelism: bool = true"
        ),
    )
    .stateful()
    .infer(declared_shapes)
    .host(reduce),
];

/// A function, with the tensors that it has captured.
#[derive(Clone)]
struct Closure {
    function: FunctionRef,
    captures: Vec<Value>,
}

impl Closure {
    /// The op's input, and its function.
    fn with_input(cx: &HostCall<'_>, attr: &str) -> Result<(Stream, Closure)> {
        let (function, captures) =
            (cx.attrs.function(attr)?.clone(), cx.list("other_arguments")?.into());
        Ok((Stream::new(cx.input(0))?, Closure { function, captures }))
    }

    fn call(&self, arguments: impl IntoIterator<Item = Value>, pull: Pull<'_>) -> Result<Values> {
        let inputs = arguments.into_iter().chain(self.captures.iter().cloned()).collect();
        let results = pull.host.run(&self.function.name, &self.function.attrs, inputs)?;
        results.into_iter().map(|result| pull.host.download(result)).collect()
    }

    fn holds(&self, element: &Values, pull: Pull<'_>) -> Result<bool> {
        match &self.call(element.iter().cloned(), pull)?[..] {
            [flag] if flag.dtype() == DType::Bool && flag.count() == 1 => Flow::is_true(flag),
            _ => bail!("the predicate '{}' must give one bool", self.function.name),
        }
    }
}

fn map(cx: &mut HostCall<'_>) -> Result<Values> {
    let (mut input, f) = Closure::with_input(cx, "f")?;
    Dataset::output(input.cardinality, move |pull| {
        input.next(pull)?.map(|element| f.call(element, pull)).transpose()
    })
}

fn flat_map(cx: &mut HostCall<'_>) -> Result<Values> {
    let ((mut input, f), mut inner) = (Closure::with_input(cx, "f")?, None::<Stream>);
    Dataset::output(Unknown, move |pull| {
        loop {
            if let Some(element) = inner.as_mut().map_or(Ok(None), |inner| inner.next(pull))? {
                return Ok(Some(element));
            }
            let Some(element) = input.next(pull)? else { return Ok(None) };
            let [dataset] = &f.call(element, pull)?[..] else { bail!("'f' must give one dataset") };
            inner = Some(Stream::new(dataset)?);
        }
    })
}

fn filter(cx: &mut HostCall<'_>) -> Result<Values> {
    let (mut input, predicate) = Closure::with_input(cx, "predicate")?;
    Dataset::output(Unknown, move |pull| {
        loop {
            match input.next(pull)? {
                Some(element) if !predicate.holds(&element, pull)? => {}
                element => return Ok(element),
            }
        }
    })
}

fn take_while(cx: &mut HostCall<'_>) -> Result<Values> {
    let (mut input, predicate) = Closure::with_input(cx, "predicate")?;
    Dataset::output(Unknown, move |pull| match input.next(pull)? {
        Some(element) if predicate.holds(&element, pull)? => Ok(Some(element)),
        _ => Ok(None),
    })
}

fn scan(cx: &mut HostCall<'_>) -> Result<Values> {
    let ((mut input, f), mut state) =
        (Closure::with_input(cx, "f")?, cx.list("initial_state")?.to_vec());
    Dataset::output(input.cardinality, move |pull| {
        let Some(element) = input.next(pull)? else { return Ok(None) };
        let count = state.len();
        let mut results = f.call(state.iter().cloned().chain(element), pull)?;
        ensure!(results.len() > count, "'f' must give the state and an element");
        state = results.drain(..count).collect();
        Ok(Some(results))
    })
}

fn reduce(cx: &mut HostCall<'_>) -> Result<Values> {
    let ((mut input, f), pull) = (Closure::with_input(cx, "f")?, Pull::new(cx));
    let mut state = Values::from(cx.list("initial_state")?);
    while let Some(element) = input.next(pull)? {
        state = f.call(state.into_iter().chain(element), pull)?;
    }
    super::iterator::as_declared(cx, state)
}
