//! `TfLiteInterpreter`: a session for one model, whose functions work on its first subgraph.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tenrec_core::{Cancellation, Values};
use tenrec_formats::tflite::{self, CustomOp, LiteModel};
use tenrec_graph::NodeId;
use tenrec_proto::ConfigProto;
use tenrec_runtime::Session;

use super::model::TfLiteModel;
use super::options::TfLiteInterpreterOptions;
use super::signature::Signature;
use super::subgraph::Subgraph;
use super::tensor::TfLiteTensor;
use super::{Reporter, TfLiteStatus, custom, status};
use crate::prelude::*;

pub struct TfLiteInterpreter {
    session: Session,
    pub(super) subgraphs: BTreeMap<usize, Subgraph>,
    pub(super) signatures: Vec<Signature>,
    reset: Option<NodeId>,
    /// The ops that neither Tenrec nor the program has.
    missing: String,
    pub(super) reporter: Reporter,
    /// That of the latest run, if runs can be cancelled.
    cancellation: Option<Mutex<Cancellation>>,
}

impl TfLiteInterpreter {
    unsafe fn new(model: &TfLiteModel, options: &TfLiteInterpreterOptions) -> Result<Self> {
        let custom_ops = |op: CustomOp<'_>| {
            let operator = options.custom_op(op.name, op.version);
            operator.map(|operator| custom::callback(operator, &op, options.reporter)).transpose()
        };
        let LiteModel { mut file, entries, signatures, reset, missing } =
            tflite::translate(&model.0, &custom_ops)?;
        let threads = if options.threads == 0 { 1 } else { options.threads };
        let config = ConfigProto { intra_op_parallelism_threads: threads, ..Default::default() };
        let subgraph = |(index, entry)| Ok((index, Subgraph::new(entry)?));
        Ok(TfLiteInterpreter {
            session: Session::load(
                crate::config::engine(&config, &Default::default())?,
                &mut file,
            )?,
            subgraphs: entries.into_iter().map(subgraph).collect::<Result<_>>()?,
            signatures: signatures.into_iter().map(Signature::new).collect(),
            reset,
            missing: Vec::from_iter(missing).join(", "),
            reporter: options.reporter,
            cancellation: options.can_cancel.then(|| Mutex::new(Cancellation::new())),
        })
    }

    fn main(&self) -> &Subgraph {
        &self.subgraphs[&0]
    }

    fn reset_states(&self) -> Result<()> {
        let run = |reset| self.session.run(&[], Values::new(), &[], &[reset]).wait().map(drop);
        self.reset.map_or(Ok(()), run)
    }

    pub(super) unsafe fn allocate(&self, subgraph: &Subgraph) -> Result<()> {
        let missing = &self.missing;
        ensure!(missing.is_empty(), NotFound, "the model needs ops that Tenrec lacks: {missing}");
        if subgraph.is_allocated.get() {
            return Ok(());
        }
        subgraph.allocate(&self.session).and_then(|()| self.reset_states())
    }

    pub(super) unsafe fn invoke(&self, subgraph: &Subgraph) -> Result<()> {
        let Some(latest) = &self.cancellation else { return subgraph.invoke(&self.session) };
        let cancellation = Cancellation::new();
        *latest.lock() = cancellation.clone();
        cancellation.scope(|| subgraph.invoke(&self.session))
    }
}

/// Does `work` on an interpreter, and reports an error to its reporter.
pub(super) unsafe fn with(
    interpreter: *const TfLiteInterpreter,
    work: impl FnOnce(&TfLiteInterpreter) -> Result<()>,
) -> TfLiteStatus {
    interpreter.as_ref().map_or(super::ERROR, |it| it.reporter.status(|| work(it)))
}

unsafe fn main<'a>(interpreter: *const TfLiteInterpreter) -> Result<&'a Subgraph> {
    arg(interpreter, "the interpreter").map(TfLiteInterpreter::main)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteInterpreterCreate(
    model: *const TfLiteModel,
    options: *const TfLiteInterpreterOptions,
) -> *mut TfLiteInterpreter {
    let defaults = TfLiteInterpreterOptions::DEFAULT;
    let options = options.as_ref().unwrap_or(&defaults);
    options.reporter.create(|| TfLiteInterpreter::new(arg(model, "the model")?, options))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteInterpreterCreateWithSelectedOps(
    model: *const TfLiteModel,
    options: *const TfLiteInterpreterOptions,
) -> *mut TfLiteInterpreter {
    TfLiteInterpreterCreate(model, options)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteInterpreterDelete(interpreter: *mut TfLiteInterpreter) {
    delete(interpreter)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteInterpreterGetInputTensorCount(
    interpreter: *const TfLiteInterpreter,
) -> i32 {
    quietly(|| Ok(main(interpreter)?.inputs.len() as i32))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteInterpreterGetOutputTensorCount(
    interpreter: *const TfLiteInterpreter,
) -> i32 {
    quietly(|| Ok(main(interpreter)?.outputs.len() as i32))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteInterpreterInputTensorIndices(
    interpreter: *const TfLiteInterpreter,
) -> *const c_int {
    quietly(|| Ok(main(interpreter)?.inputs.as_ptr()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteInterpreterOutputTensorIndices(
    interpreter: *const TfLiteInterpreter,
) -> *const c_int {
    quietly(|| Ok(main(interpreter)?.outputs.as_ptr()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteInterpreterGetInputTensorIndex(
    interpreter: *const TfLiteInterpreter,
    input: i32,
) -> i32 {
    quietly(|| item(&main(interpreter)?.inputs, input, "input").copied())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteInterpreterGetOutputTensorIndex(
    interpreter: *const TfLiteInterpreter,
    output: i32,
) -> i32 {
    quietly(|| item(&main(interpreter)?.outputs, output, "output").copied())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteInterpreterGetTensor(
    interpreter: *const TfLiteInterpreter,
    index: c_int,
) -> *mut TfLiteTensor {
    quietly(|| main(interpreter)?.tensor(index))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteInterpreterGetInputTensor(
    interpreter: *const TfLiteInterpreter,
    input: i32,
) -> *mut TfLiteTensor {
    TfLiteInterpreterGetTensor(
        interpreter,
        TfLiteInterpreterGetInputTensorIndex(interpreter, input),
    )
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteInterpreterGetOutputTensor(
    interpreter: *const TfLiteInterpreter,
    output: i32,
) -> *const TfLiteTensor {
    TfLiteInterpreterGetTensor(
        interpreter,
        TfLiteInterpreterGetOutputTensorIndex(interpreter, output),
    )
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteInterpreterResizeInputTensor(
    interpreter: *mut TfLiteInterpreter,
    input: i32,
    dims: *const c_int,
    rank: i32,
) -> TfLiteStatus {
    with(interpreter, |it| it.main().resize(*item(&it.main().inputs, input, "input")?, dims, rank))
}

#[repr(C)]
pub struct TfLiteCustomAllocation {
    data: *mut c_void,
    bytes: usize,
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteInterpreterSetCustomAllocationForTensor(
    interpreter: *mut TfLiteInterpreter,
    index: c_int,
    allocation: *const TfLiteCustomAllocation,
    _flags: i64,
) -> TfLiteStatus {
    with(interpreter, |it| {
        let (main, allocation) = (it.main(), arg(allocation, "the allocation")?);
        let is_end = main.inputs.contains(&index) || main.outputs.contains(&index);
        ensure!(is_end, "tensor {index} is neither an input nor an output");
        (*main.tensor(index)?).borrow(allocation.data, allocation.bytes)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteInterpreterAllocateTensors(
    interpreter: *mut TfLiteInterpreter,
) -> TfLiteStatus {
    with(interpreter, |it| it.allocate(it.main()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteInterpreterInvoke(
    interpreter: *mut TfLiteInterpreter,
) -> TfLiteStatus {
    with(interpreter, |it| it.invoke(it.main()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteInterpreterResetVariableTensors(
    interpreter: *mut TfLiteInterpreter,
) -> TfLiteStatus {
    with(interpreter, TfLiteInterpreter::reset_states)
}

/// Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteInterpreterCancel(
    interpreter: *const TfLiteInterpreter,
) -> TfLiteStatus {
    status(|| {
        let latest = arg(interpreter, "the interpreter")?.cancellation.as_ref();
        latest.map(|latest| latest.lock().cancel()).ok_or_else(|| err!("cancellation is off"))
    })
}
