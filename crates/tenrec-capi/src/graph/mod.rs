//! `TF_Graph`, and the handles that point into it.

mod attrs;
mod changes;
mod description;
pub(crate) mod function;
mod handle_data;
pub(crate) mod import;
mod listing;
mod operation;
mod registry;
mod shapes;
mod while_loop;

use std::collections::HashMap;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tenrec_formats::{VERSIONS, graph_to_def};
use tenrec_graph::edit::Draft;
use tenrec_graph::{Graph, Library, Node, NodeId, Output};
use tenrec_proto::Message;
use tenrec_runtime::evaluate;

use crate::guard::Failure;
use crate::prelude::*;
use crate::session::LoadedModel;

/// A graph. Its sessions keep it alive after the client has deleted it.
pub struct TF_Graph {
    state: Mutex<State>,
    /// Counts the edits, so that a session can tell without a lock that it is up to date.
    revision: AtomicU64,
    pub(crate) model: OnceLock<LoadedModel>,
    /// For the condition of an unfinished loop, where the loop goes.
    unfinished_loop: Option<while_loop::LoopParent>,
}

pub(crate) struct State {
    pub draft: Draft,
    /// One for each node. Boxed, because clients keep their addresses.
    #[allow(clippy::vec_box)]
    operations: Vec<Box<TF_Operation>>,
    /// How often a node has changed after it was added.
    pub changes: u64,
    /// The serialized `HandleData` that the client has set.
    handle_data: HashMap<Output, Vec<u8>>,
}

/// A node of a graph, valid as long as the graph is.
pub struct TF_Operation {
    graph: *const TF_Graph,
    id: NodeId,
    name: CString,
    op_type: CString,
    device: Mutex<CString>,
}

// SAFETY: what can change of an operation is locked, by itself or by its graph.
unsafe impl Send for TF_Operation {}

/// An output of an operation.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct TF_Output {
    pub oper: *mut TF_Operation,
    pub index: c_int,
}

/// An input of an operation.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct TF_Input {
    pub oper: *mut TF_Operation,
    pub index: c_int,
}

impl Failure for TF_Output {
    const FAILURE: TF_Output = TF_Output { oper: ptr::null_mut(), index: -1 };
}

impl State {
    pub fn replace(&mut self, graph: Arc<Graph>, library: Arc<Library>) {
        self.draft = Draft::new(graph, library, evaluate);
    }

    fn nodes(&self) -> &[Node] {
        self.draft.graph().nodes()
    }

    pub fn operation(&self, id: NodeId) -> *mut TF_Operation {
        self.operations.get(id).map_or(ptr::null_mut(), |oper| ptr::from_ref(&**oper).cast_mut())
    }

    pub fn output(&self, Output { node, index }: Output) -> TF_Output {
        TF_Output { oper: self.operation(node), index: index as c_int }
    }
}

impl TF_Graph {
    fn create(unfinished_loop: Option<while_loop::LoopParent>) -> *mut TF_Graph {
        let draft = Draft::new(Arc::default(), Arc::default(), evaluate);
        let (operations, changes, handle_data) = Default::default();
        let state = Mutex::new(State { draft, operations, changes, handle_data });
        let (revision, model) = Default::default();
        let graph = TF_Graph { state, revision, model, unfinished_loop };
        Arc::into_raw(Arc::new(graph)).cast_mut()
    }

    /// Another owner of a graph that the client has not deleted yet.
    pub(crate) unsafe fn share(graph: *const TF_Graph) -> Result<Arc<TF_Graph>> {
        arg(graph, "the graph")?;
        Arc::increment_strong_count(graph);
        Ok(Arc::from_raw(graph))
    }

    #[inline]
    pub(crate) fn revision(&self) -> u64 {
        self.revision.load(Ordering::Acquire)
    }

    pub(crate) fn state(&self) -> parking_lot::MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Makes a change, and an operation for each new node.
    pub(crate) fn edit<T>(&self, change: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let state = &mut *self.state();
        let result = change(state)?;
        let new = state.draft.graph().nodes().iter().enumerate().skip(state.operations.len());
        state.operations.extend(new.map(|(id, node)| {
            let [name, op_type, device] = [&node.name, &node.op, &node.device].map(|s| c_string(s));
            Box::new(TF_Operation { graph: self, id, name, op_type, device: device.into() })
        }));
        self.revision.fetch_add(1, Ordering::Release);
        Ok(result)
    }

    #[inline]
    pub(crate) unsafe fn node_id(&self, oper: *const TF_Operation) -> Result<NodeId> {
        let oper = arg(oper, "an operation")?;
        ensure!(ptr::eq(oper.graph, self), "operation {:?} belongs to another graph", oper.name);
        Ok(oper.id)
    }

    #[inline]
    pub(crate) unsafe fn tensor(&self, TF_Output { oper, index }: TF_Output) -> Result<Output> {
        let node = self.node_id(oper)?;
        let missing = |_| err!(OutOfRange, "operation {:?} has no output {index}", (*oper).name);
        Ok(Output { node, index: index.try_into().map_err(missing)? })
    }

    #[inline]
    pub(crate) unsafe fn tensors<C: FromIterator<Output>>(
        &self,
        outputs: *const TF_Output,
        count: c_int,
    ) -> Result<C> {
        slice(outputs, count, "a list of tensors")?
            .iter()
            .map(|&output| self.tensor(output))
            .collect()
    }

    #[inline]
    pub(crate) unsafe fn node_ids<C: FromIterator<NodeId>>(
        &self,
        opers: *const *const TF_Operation,
        count: c_int,
    ) -> Result<C> {
        slice(opers, count, "a list of operations")?
            .iter()
            .map(|&oper| self.node_id(oper))
            .collect()
    }
}

unsafe fn graph_arg<'a>(graph: *const TF_Graph) -> Result<&'a TF_Graph> {
    arg(graph, "the graph")
}

/// Writes as many of `items` as fit into a client's array, and gives how many there are in all.
unsafe fn copy_out<T: Copy>(
    items: impl IntoIterator<Item = T>,
    array: *mut T,
    room: c_int,
) -> Result<c_int> {
    let (mut slots, mut count) = (slice_mut(array, room, "the array to fill")?.iter_mut(), 0);
    for item in items {
        slots.next().into_iter().for_each(|slot| *slot = item);
        count += 1;
    }
    Ok(count)
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_NewGraph() -> *mut TF_Graph {
    TF_Graph::create(None)
}

/// The graph's memory is released once its sessions are deleted too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteGraph(graph: *mut TF_Graph) {
    quietly(|| graph_arg(graph).map(|_| drop(Arc::from_raw(graph))))
}

/// Null if there is no such operation.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphOperationByName(
    graph: *mut TF_Graph,
    oper_name: *const c_char,
) -> *mut TF_Operation {
    quietly(|| {
        let state = graph_arg(graph)?.state();
        let id = state.draft.graph().find(text(oper_name, "the name")?);
        Ok(id.map_or(ptr::null_mut(), |id| state.operation(id)))
    })
}

/// Iterates over the operations: start with `*pos` at 0, and stop at null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphNextOperation(
    graph: *mut TF_Graph,
    pos: *mut usize,
) -> *mut TF_Operation {
    quietly(|| {
        let pos = arg_mut(pos, "the position")?;
        let oper = graph_arg(graph)?.state().operation(*pos);
        *pos += usize::from(!oper.is_null());
        Ok(oper)
    })
}

/// Fills an empty buffer with a `GraphDef`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphToGraphDef(
    graph: *mut TF_Graph,
    output_graph_def: *mut TF_Buffer,
    status: *mut TF_Status,
) {
    guard(status, || {
        let draft = &graph_arg(graph)?.state().draft;
        TF_Buffer::fill(
            output_graph_def,
            graph_to_def(draft.graph(), draft.library())?.encode_to_vec(),
        )
    })
}

/// Fills an empty buffer with a `VersionDef`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphVersions(
    graph: *mut TF_Graph,
    output_version_def: *mut TF_Buffer,
    status: *mut TF_Status,
) {
    guard(status, || {
        graph_arg(graph).and_then(|_| TF_Buffer::fill(output_version_def, VERSIONS.encode_to_vec()))
    })
}

/// `TF_AddGradientsWithPrefix` with a null prefix.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_AddGradients(
    g: *mut TF_Graph,
    y: *mut TF_Output,
    ny: c_int,
    x: *mut TF_Output,
    nx: c_int,
    dx: *mut TF_Output,
    status: *mut TF_Status,
    dy: *mut TF_Output,
) {
    TF_AddGradientsWithPrefix(g, ptr::null(), y, ny, x, nx, dx, status, dy)
}

/// Adds nodes for the gradient of the sum of `y` with respect to each `x`, and puts them in `dy`.
/// Where no gradient flows, `oper` is null. `dx` has the gradient of each `y`; null means ones.
/// The nodes' names start with `prefix`, which must be unused; null picks a free `gradients_N`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_AddGradientsWithPrefix(
    g: *mut TF_Graph,
    prefix: *const c_char,
    y: *mut TF_Output,
    ny: c_int,
    x: *mut TF_Output,
    nx: c_int,
    dx: *mut TF_Output,
    status: *mut TF_Status,
    dy: *mut TF_Output,
) {
    guard(status, || {
        let graph = graph_arg(g)?;
        let prefix = (!prefix.is_null()).then(|| text(prefix, "the prefix")).transpose()?;
        let (ys, xs): (Vec<_>, Vec<_>) = (graph.tensors(y, ny)?, graph.tensors(x, nx)?);
        let seeds: Option<Vec<_>> = (!dx.is_null()).then(|| graph.tensors(dx, ny)).transpose()?;
        let slots = slice_mut(dy, nx, "dy")?;
        let gradients =
            graph.edit(|state| state.draft.add_gradients(prefix, &ys, &xs, seeds.as_deref()))?;
        let state = graph.state();
        for (slot, gradient) in slots.iter_mut().zip(gradients) {
            *slot = gradient.map_or(TF_Output::FAILURE, |gradient| state.output(gradient));
        }
        Ok(())
    })
}
