//! A client's calls to a worker that has no network. Each file is one call: a byte that picks the
//! method, and then the request. The choices rearrange the calls.

mod seeds;

use std::path::Path;

use tenrec_cluster::IsolatedWorker;
use tenrec_core::{Bytes, Result, check_cancellation};
use tenrec_runtime::Options;

pub(crate) use self::seeds::seeds;
use crate::choices::Choices;
use crate::{Input, sound};

/// It goes on after a call that fails, as the worker must, and gives the first error.
pub(crate) fn check(input: &Input, folder: &Path) -> Result<()> {
    let worker = IsolatedWorker::new(Options { cpus: 2, ..crate::options(folder) })?;
    let mut calls = Vec::from_iter(input.files.iter().filter_map(|file| file.split_first()));
    rearrange(&mut calls, &mut Choices::new(&input.choices));
    let mut outcome = Ok(());
    for (&method, request) in calls {
        check_cancellation()?;
        let method = IsolatedWorker::METHODS[usize::from(method) % IsolatedWorker::METHODS.len()];
        outcome = outcome.and(sound(worker.call(method, Bytes::copy_from_slice(request))));
    }
    outcome
}

fn rearrange<T: Copy>(calls: &mut Vec<T>, choices: &mut Choices<'_>) {
    for _ in 0..choices.below(3) {
        if calls.is_empty() {
            return;
        }
        let (from, to) = (choices.below(calls.len()), choices.below(calls.len()));
        match choices.below(3) {
            0 => calls.swap(from, to),
            1 => calls.insert(to, calls[from]),
            _ => _ = calls.remove(from),
        }
    }
}
