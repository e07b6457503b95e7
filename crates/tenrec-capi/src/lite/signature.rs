//! `TfLiteSignatureRunner`: a subgraph whose inputs and outputs go by names.

use tenrec_formats::tflite;

use super::interpreter::{TfLiteInterpreter, TfLiteInterpreterCancel, with};
use super::subgraph::Subgraph;
use super::tensor::TfLiteTensor;
use super::{ERROR, TfLiteStatus};
use crate::prelude::*;

/// Each name with the index of its tensor, sorted by name.
struct Names(Vec<(CString, c_int)>);

pub(super) struct Signature {
    key: CString,
    subgraph: usize,
    inputs: Names,
    outputs: Names,
}

/// It lives no longer than its interpreter.
pub struct TfLiteSignatureRunner {
    interpreter: &'static TfLiteInterpreter,
    signature: &'static Signature,
    subgraph: &'static Subgraph,
}

impl Signature {
    pub fn new(tflite::Signature { key, subgraph, inputs, outputs }: tflite::Signature) -> Self {
        let [inputs, outputs] = [inputs, outputs].map(|mut side| {
            side.sort();
            Names(side.iter().map(|(name, index)| (c_string(name), *index as c_int)).collect())
        });
        Signature { key: c_string(&key), subgraph, inputs, outputs }
    }
}

impl Names {
    fn name(&self, position: i32) -> Result<*const c_char> {
        Ok(item(&self.0, position, "name")?.0.as_ptr())
    }

    unsafe fn index(&self, name: *const c_char) -> Result<c_int> {
        let name = text(name, "the name")?;
        let found = self.0.iter().find(|(own, _)| own.to_bytes() == name.as_bytes());
        found.map(|(_, index)| *index).ok_or_else(|| err!("the signature has no '{name}'"))
    }
}

unsafe fn signature<'a>(runner: *const TfLiteSignatureRunner) -> Result<&'a Signature> {
    Ok(arg(runner, "the runner")?.signature)
}

unsafe fn run(
    runner: *const TfLiteSignatureRunner,
    work: impl FnOnce(&TfLiteSignatureRunner) -> Result<()>,
) -> TfLiteStatus {
    runner.as_ref().map_or(ERROR, |runner| with(runner.interpreter, |_| work(runner)))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteInterpreterGetSignatureCount(
    interpreter: *const TfLiteInterpreter,
) -> i32 {
    interpreter.as_ref().map_or(0, |it| it.signatures.len() as i32)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteInterpreterGetSignatureKey(
    interpreter: *const TfLiteInterpreter,
    index: i32,
) -> *const c_char {
    quietly(|| {
        Ok(item(&arg(interpreter, "the interpreter")?.signatures, index, "signature")?.key.as_ptr())
    })
}

/// Without a key it is the first signature.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteInterpreterGetSignatureRunner(
    interpreter: *const TfLiteInterpreter,
    key: *const c_char,
) -> *mut TfLiteSignatureRunner {
    quietly(|| {
        let interpreter = arg(interpreter, "the interpreter")?;
        let is_wanted = |it: &&Signature| key.is_null() || *it.key == *CStr::from_ptr(key);
        let signature = interpreter.signatures.iter().find(is_wanted);
        let signature = signature.ok_or_else(|| err!("there is no such signature"))?;
        let subgraph = &interpreter.subgraphs[&signature.subgraph];
        Ok(create(TfLiteSignatureRunner { interpreter, signature, subgraph }))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteSignatureRunnerDelete(runner: *mut TfLiteSignatureRunner) {
    // Its interpreter may be gone by now, so its references are not touched.
    delete(runner.cast::<std::mem::MaybeUninit<TfLiteSignatureRunner>>())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteSignatureRunnerGetInputCount(
    runner: *const TfLiteSignatureRunner,
) -> usize {
    quietly(|| Ok(signature(runner)?.inputs.0.len()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteSignatureRunnerGetOutputCount(
    runner: *const TfLiteSignatureRunner,
) -> usize {
    quietly(|| Ok(signature(runner)?.outputs.0.len()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteSignatureRunnerGetInputName(
    runner: *const TfLiteSignatureRunner,
    input: i32,
) -> *const c_char {
    quietly(|| signature(runner)?.inputs.name(input))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteSignatureRunnerGetOutputName(
    runner: *const TfLiteSignatureRunner,
    output: i32,
) -> *const c_char {
    quietly(|| signature(runner)?.outputs.name(output))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteSignatureRunnerGetInputTensor(
    runner: *mut TfLiteSignatureRunner,
    name: *const c_char,
) -> *mut TfLiteTensor {
    quietly(|| signature(runner)?.inputs.index(name).and_then(|at| (*runner).subgraph.tensor(at)))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteSignatureRunnerGetOutputTensor(
    runner: *const TfLiteSignatureRunner,
    name: *const c_char,
) -> *const TfLiteTensor {
    quietly(|| signature(runner)?.outputs.index(name).and_then(|at| (*runner).subgraph.tensor(at)))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteSignatureRunnerResizeInputTensor(
    runner: *mut TfLiteSignatureRunner,
    name: *const c_char,
    dims: *const c_int,
    rank: i32,
) -> TfLiteStatus {
    run(runner, |it| it.subgraph.resize(it.signature.inputs.index(name)?, dims, rank))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteSignatureRunnerAllocateTensors(
    runner: *mut TfLiteSignatureRunner,
) -> TfLiteStatus {
    run(runner, |it| it.interpreter.allocate(it.subgraph))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteSignatureRunnerInvoke(
    runner: *mut TfLiteSignatureRunner,
) -> TfLiteStatus {
    run(runner, |it| it.interpreter.invoke(it.subgraph))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteSignatureRunnerCancel(
    runner: *mut TfLiteSignatureRunner,
) -> TfLiteStatus {
    runner.as_ref().map_or(ERROR, |it| TfLiteInterpreterCancel(it.interpreter))
}
