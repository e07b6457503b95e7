//! TensorFlow's first session API, which takes `GraphDef`s and names. It wraps the later one.

use std::ptr;
use std::sync::Arc;

use parking_lot::Mutex;
use tenrec_core::Bytes;
use tenrec_formats::{check_encoded_graph, graph_from_def};

use super::run::{TF_SessionPRun, TF_SessionPRunSetup, TF_SessionRun};
use super::*;
use crate::graph::{TF_DeleteGraph, TF_NewGraph, TF_Operation, TF_Output};

/// A session with a graph of its own.
pub struct TF_DeprecatedSession {
    session: *mut TF_Session,
    /// All the `GraphDef`s so far, one after another, which reads as one.
    graph_def: Mutex<Bytes>,
}

type Names = (*mut *const c_char, c_int);

/// The session, with the feeds, fetches and targets that a client has named.
struct Request(*mut TF_Session, Vec<TF_Output>, Vec<TF_Output>, Vec<*const TF_Operation>);

unsafe fn inner(session: *const TF_DeprecatedSession) -> *mut TF_Session {
    session.as_ref().map_or(ptr::null_mut(), |it| it.session)
}

/// `None` if the status has an error.
unsafe fn request(
    session: *const TF_DeprecatedSession,
    names: [Names; 3],
    status: *mut TF_Status,
) -> Option<Request> {
    guard_or(status, None, || {
        let state = arg(inner(session), "the session")?.graph.state();
        let find = |&name: &*const c_char| {
            let name = text(name, "a name")?;
            let found = state.draft.graph().find_output(name).map(|it| state.output(it));
            found.ok_or_else(|| err!(NotFound, "the graph has no '{name}'"))
        };
        let [feeds, fetches, targets] = names.map(|(names, count)| {
            slice(names, count, "the names")?.iter().map(find).collect::<Result<Vec<_>>>()
        });
        let targets = targets?.iter().map(|target| target.oper.cast_const()).collect();
        Ok(Some(Request(inner(session), feeds?, fetches?, targets)))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_NewDeprecatedSession(
    opts: *const TF_SessionOptions,
    status: *mut TF_Status,
) -> *mut TF_DeprecatedSession {
    let graph = TF_NewGraph();
    let session = TF_NewSession(graph, opts, status);
    TF_DeleteGraph(graph);
    if session.is_null() {
        return ptr::null_mut();
    }
    create(TF_DeprecatedSession { session, graph_def: Mutex::default() })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_CloseDeprecatedSession(
    session: *mut TF_DeprecatedSession,
    status: *mut TF_Status,
) {
    TF_CloseSession(inner(session), status)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteDeprecatedSession(
    session: *mut TF_DeprecatedSession,
    status: *mut TF_Status,
) {
    TF_DeleteSession(inner(session), status);
    delete(session)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeprecatedSessionListDevices(
    session: *mut TF_DeprecatedSession,
    status: *mut TF_Status,
) -> *mut TF_DeviceList {
    TF_SessionListDevices(inner(session), status)
}

/// Adds the nodes of a serialized `GraphDef`, which may read those that are there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ExtendGraph(
    session: *mut TF_DeprecatedSession,
    proto: *const c_void,
    proto_len: usize,
    status: *mut TF_Status,
) {
    guard(status, || {
        let mut earlier = arg(session, "the session")?.graph_def.lock();
        let whole = Bytes::from([&earlier, bytes(proto, proto_len, "the GraphDef")?].concat());
        check_encoded_graph(whole.clone())?;
        let (graph, library) = graph_from_def(tenrec_proto::decode(whole.clone())?)?;
        *earlier = whole;
        (*inner(session)).graph.edit(|state| {
            state.replace(Arc::new(graph), Arc::new(library));
            Ok(())
        })
    })
}

/// `TF_SessionRun`, with names such as `node:0`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_Run(
    session: *mut TF_DeprecatedSession,
    run_options: *const TF_Buffer,
    input_names: *mut *const c_char,
    inputs: *mut *mut TF_Tensor,
    ninputs: c_int,
    output_names: *mut *const c_char,
    outputs: *mut *mut TF_Tensor,
    noutputs: c_int,
    target_oper_names: *mut *const c_char,
    ntargets: c_int,
    run_metadata: *mut TF_Buffer,
    status: *mut TF_Status,
) {
    quietly(|| slice_mut(outputs, noutputs, "the results").map(|it| it.fill(ptr::null_mut())));
    let names = [(input_names, ninputs), (output_names, noutputs), (target_oper_names, ntargets)];
    let Some(Request(session, feeds, fetches, targets)) = request(session, names, status) else {
        return;
    };
    TF_SessionRun(
        session,
        run_options,
        feeds.as_ptr(),
        inputs,
        ninputs,
        fetches.as_ptr(),
        outputs,
        noutputs,
        targets.as_ptr(),
        ntargets,
        run_metadata,
        status,
    )
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_PRunSetup(
    session: *mut TF_DeprecatedSession,
    input_names: *mut *const c_char,
    ninputs: c_int,
    output_names: *mut *const c_char,
    noutputs: c_int,
    target_oper_names: *mut *const c_char,
    ntargets: c_int,
    handle: *mut *const c_char,
    status: *mut TF_Status,
) {
    let names = [(input_names, ninputs), (output_names, noutputs), (target_oper_names, ntargets)];
    let Some(Request(session, feeds, fetches, targets)) = request(session, names, status) else {
        return;
    };
    TF_SessionPRunSetup(
        session,
        feeds.as_ptr(),
        ninputs,
        fetches.as_ptr(),
        noutputs,
        targets.as_ptr(),
        ntargets,
        handle,
        status,
    )
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_PRun(
    session: *mut TF_DeprecatedSession,
    handle: *const c_char,
    input_names: *mut *const c_char,
    inputs: *mut *mut TF_Tensor,
    ninputs: c_int,
    output_names: *mut *const c_char,
    outputs: *mut *mut TF_Tensor,
    noutputs: c_int,
    target_oper_names: *mut *const c_char,
    ntargets: c_int,
    status: *mut TF_Status,
) {
    quietly(|| slice_mut(outputs, noutputs, "the results").map(|it| it.fill(ptr::null_mut())));
    let names = [(input_names, ninputs), (output_names, noutputs), (target_oper_names, ntargets)];
    let Some(Request(session, feeds, fetches, targets)) = request(session, names, status) else {
        return;
    };
    TF_SessionPRun(
        session,
        handle,
        feeds.as_ptr(),
        inputs,
        ninputs,
        fetches.as_ptr(),
        outputs,
        noutputs,
        targets.as_ptr(),
        ntargets,
        status,
    )
}
