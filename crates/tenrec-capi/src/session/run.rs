//! Running a session, at once or in parts.

use std::collections::HashMap;
use std::ptr;
use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;
use tenrec_core::Values;
use tenrec_graph::edit::PartialRun;
use tenrec_proto::Message;

use super::{TF_Session, options};
use crate::debugging::with_metadata;
use crate::graph::{TF_Operation, TF_Output};
use crate::prelude::*;

/// The partial runs that are under way, by handle.
#[derive(Default)]
pub(super) struct PartialRuns {
    started: u64,
    /// Each with what the caller has fed to it so far.
    open: HashMap<CString, Arc<Mutex<(PartialRun, Values)>>>,
}

type List<T> = SmallVec<[T; 4]>;

/// Has `run` turn the client's tensors into results, and hands over all of those or none.
#[inline]
unsafe fn exchange(
    (inputs, ninputs): (*const *mut TF_Tensor, c_int),
    (outputs, noutputs): (*mut *mut TF_Tensor, c_int),
    run: impl FnOnce(Values) -> Result<Values>,
) -> Result<()> {
    let outputs = slice_mut(outputs, noutputs, "the list of results")?;
    outputs.fill(ptr::null_mut());
    let inputs = slice(inputs, ninputs, "the list of input tensors")?.iter();
    let results = run(inputs
        .map(|&input| arg(input, "an input tensor")?.to_value())
        .collect::<Result<_>>()?)?;
    let tensors = results.into_iter().map(|value| TF_Tensor::from_value(value).map(Box::new));
    for (output, tensor) in outputs.iter_mut().zip(tensors.collect::<Result<List<_>>>()?) {
        *output = Box::into_raw(tensor);
    }
    Ok(())
}

/// Feeds `inputs`, runs `target_opers` and computes `outputs`. The caller keeps its input tensors
/// and deletes the output tensors, which are null after a failure. `run_options` is null or a
/// `RunOptions`, whose timeout goes before the session's. `run_metadata` is null or an empty buffer,
/// and gets a `RunMetadata`, which has step statistics if the options ask for a trace.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SessionRun(
    session: *mut TF_Session,
    run_options: *const TF_Buffer,
    inputs: *const TF_Output,
    input_values: *const *mut TF_Tensor,
    ninputs: c_int,
    outputs: *const TF_Output,
    output_values: *mut *mut TF_Tensor,
    noutputs: c_int,
    target_opers: *const *const TF_Operation,
    ntargets: c_int,
    run_metadata: *mut TF_Buffer,
    status: *mut TF_Status,
) {
    guard(status, || {
        exchange((input_values, ninputs), (output_values, noutputs), |values| {
            let this @ TF_Session { session, graph, .. } = TF_Session::ready(session)?;
            let feeds: &List<_> = &graph.tensors(inputs, ninputs)?;
            let fetches: &List<_> = &graph.tensors(outputs, noutputs)?;
            let targets: &List<_> = &graph.node_ids(target_opers, ntargets)?;
            let options = options::for_run(run_options)?;
            let files = this.files_for_run(&values, fetches, targets);
            let run = || session.run_with_files(files, feeds, values, fetches, targets).wait();
            let run = || this.stoppable(options.timeout_in_ms, run);
            let Some(buffer) = run_metadata.as_ref() else { return run() };
            ensure!(buffer.data.is_null(), "the buffer to fill must be empty");
            let (results, metadata) = with_metadata(session.engine(), &options, run);
            TF_Buffer::fill(run_metadata, metadata.encode_to_vec()).and(results)
        })
    })
}

/// Announces all that a run in several steps will feed, fetch and run. Delete the handle with
/// `TF_DeletePRunHandle`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SessionPRunSetup(
    session: *mut TF_Session,
    inputs: *const TF_Output,
    ninputs: c_int,
    outputs: *const TF_Output,
    noutputs: c_int,
    target_opers: *const *const TF_Operation,
    ntargets: c_int,
    handle: *mut *const c_char,
    status: *mut TF_Status,
) {
    guard(status, || {
        let handle = arg_mut(handle, "the place for the handle")?;
        *handle = ptr::null();
        let session = TF_Session::ready(session)?;
        let graph = &session.graph;
        let feeds: &List<_> = &graph.tensors(inputs, ninputs)?;
        let fetches: &List<_> = &graph.tensors(outputs, noutputs)?;
        let targets: &List<_> = &graph.node_ids(target_opers, ntargets)?;
        let run = PartialRun::new(feeds, fetches, targets);
        let mut runs = session.partial_runs.lock();
        runs.started += 1;
        let name = c_string(&format!("partial run {}", runs.started));
        runs.open.insert(name.clone(), Arc::new(Mutex::new((run, Values::new()))));
        *handle = name.into_raw();
        Ok(())
    })
}

/// One step of a partial run, with arguments as for `TF_SessionRun`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SessionPRun(
    session: *mut TF_Session,
    handle: *const c_char,
    inputs: *const TF_Output,
    input_values: *const *mut TF_Tensor,
    ninputs: c_int,
    outputs: *const TF_Output,
    output_values: *mut *mut TF_Tensor,
    noutputs: c_int,
    target_opers: *const *const TF_Operation,
    ntargets: c_int,
    status: *mut TF_Status,
) {
    guard(status, || {
        exchange((input_values, ninputs), (output_values, noutputs), |values| {
            let this @ TF_Session { session, graph, partial_runs, .. } =
                TF_Session::ready(session)?;
            let feeds: &List<_> = &graph.tensors(inputs, ninputs)?;
            let fetches: &List<_> = &graph.tensors(outputs, noutputs)?;
            let targets: &List<_> = &graph.node_ids(target_opers, ntargets)?;
            let handle = c_string(text(handle, "the handle")?);
            let run = partial_runs.lock().open.get(&handle).cloned();
            let run = run.ok_or_else(|| err!("{handle:?} is finished, or was never set up"))?;
            let (run, fed) = &mut *run.lock();
            // A step is also fed what earlier ones computed, and those are not the caller's paths.
            fed.extend(values.iter().cloned());
            let results = run.step(
                &session.graph(),
                (feeds, values),
                fetches,
                targets,
                &|feeds, values, wanted, to_run| {
                    let files = this.files_for_run(fed, fetches, targets);
                    let run = || session.run_with_files(files, feeds, values, wanted, to_run);
                    this.stoppable(0, || run().wait())
                },
            )?;
            if run.is_finished() {
                partial_runs.lock().open.remove(&handle);
            }
            Ok(results)
        })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeletePRunHandle(handle: *const c_char) {
    if !handle.is_null() {
        drop(CString::from_raw(handle.cast_mut()));
    }
}
