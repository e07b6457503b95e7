//! The two ways in which a program describes a custom op.

use std::ptr;

use super::custom::{TfLiteContext, TfLiteNode};
use super::{OK, TfLiteStatus, set};
use crate::prelude::*;

type Data = *mut c_void;
type Context = *mut TfLiteContext;

type Init = Option<unsafe extern "C" fn(Context, *const c_char, usize) -> Data>;
type Free = Option<unsafe extern "C" fn(Context, Data)>;
type Step = Option<unsafe extern "C" fn(Context, *mut TfLiteNode) -> TfLiteStatus>;
type InitWithData = Option<unsafe extern "C" fn(Data, Context, *const c_char, usize) -> Data>;
type FreeWithData = Option<unsafe extern "C" fn(Data, Context, Data)>;
type StepWithData = Option<unsafe extern "C" fn(Data, Context, *mut TfLiteNode) -> TfLiteStatus>;

const CUSTOM: c_int = 32;

/// Each function comes without the operator's own data or with it, which is preferred.
#[derive(Clone, Default)]
pub struct TfLiteOperator {
    builtin_code: c_int,
    name: Option<CString>,
    version: c_int,
    user_data: Data,
    init: (Init, InitWithData),
    free: (Free, FreeWithData),
    prepare: (Step, StepWithData),
    invoke: (Step, StepWithData),
}

/// The start of the C struct.
#[repr(C)]
pub struct TfLiteRegistration {
    init: Init,
    free: Free,
    prepare: Step,
    invoke: Step,
    profiling_string: *const c_void,
    builtin_code: i32,
    custom_name: *const c_char,
    version: c_int,
    registration_external: *const TfLiteOperator,
}

impl TfLiteRegistration {
    pub(super) unsafe fn operator(&self) -> TfLiteOperator {
        self.registration_external.as_ref().cloned().unwrap_or(TfLiteOperator {
            init: (self.init, None),
            free: (self.free, None),
            prepare: (self.prepare, None),
            invoke: (self.invoke, None),
            ..TfLiteOperator::default()
        })
    }
}

impl TfLiteOperator {
    pub(super) fn is_called(&self, name: &CStr, version: c_int) -> bool {
        (self.builtin_code, self.name.as_deref(), self.version) == (CUSTOM, Some(name), version)
    }

    pub(super) unsafe fn init(&self, context: Context, options: &[u8]) -> Data {
        let (start, len) = (options.as_ptr().cast(), options.len());
        match self.init {
            (_, Some(init)) => init(self.user_data, context, start, len),
            (init, None) => init.map_or(ptr::null_mut(), |init| init(context, start, len)),
        }
    }

    pub(super) unsafe fn free(&self, context: Context, state: Data) {
        match self.free {
            (_, Some(free)) => free(self.user_data, context, state),
            (free, None) => free.into_iter().for_each(|free| free(context, state)),
        }
    }

    pub(super) unsafe fn prepare(&self, context: Context, node: *mut TfLiteNode) -> Result<()> {
        ensure!(
            self.step(self.prepare, context, node).is_none_or(|it| it == OK),
            "it could not be prepared"
        );
        Ok(())
    }

    pub(super) unsafe fn invoke(&self, context: Context, node: *mut TfLiteNode) -> Result<()> {
        ensure!(self.step(self.invoke, context, node) == Some(OK), "it failed");
        Ok(())
    }

    unsafe fn step(
        &self,
        step: (Step, StepWithData),
        context: Context,
        node: *mut TfLiteNode,
    ) -> Option<TfLiteStatus> {
        match step {
            (_, Some(step)) => Some(step(self.user_data, context, node)),
            (step, None) => step.map(|step| step(context, node)),
        }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteOperatorCreate(
    builtin_code: c_int,
    name: *const c_char,
    version: c_int,
    user_data: Data,
) -> *mut TfLiteOperator {
    let name = (!name.is_null()).then(|| CStr::from_ptr(name).into());
    create(TfLiteOperator { builtin_code, name, version, user_data, ..TfLiteOperator::default() })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteOperatorDelete(operator: *mut TfLiteOperator) {
    delete(operator)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteOperatorGetBuiltInCode(operator: *const TfLiteOperator) -> c_int {
    operator.as_ref().map_or(-1, |it| it.builtin_code)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteOperatorGetCustomName(
    operator: *const TfLiteOperator,
) -> *const c_char {
    operator.as_ref().and_then(|it| it.name.as_deref()).map_or(ptr::null(), CStr::as_ptr)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteOperatorGetVersion(operator: *const TfLiteOperator) -> c_int {
    operator.as_ref().map_or(-1, |it| it.version)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteOperatorGetUserData(operator: *const TfLiteOperator) -> Data {
    operator.as_ref().map_or(ptr::null_mut(), |it| it.user_data)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteOperatorSetInit(operator: *mut TfLiteOperator, init: Init) {
    set(operator, |it| it.init.0 = init);
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteOperatorSetInitWithData(
    operator: *mut TfLiteOperator,
    init: InitWithData,
) -> TfLiteStatus {
    set(operator, |it| it.init.1 = init)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteOperatorSetFree(operator: *mut TfLiteOperator, free: Free) {
    set(operator, |it| it.free.0 = free);
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteOperatorSetFreeWithData(
    operator: *mut TfLiteOperator,
    free: FreeWithData,
) -> TfLiteStatus {
    set(operator, |it| it.free.1 = free)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteOperatorSetPrepare(operator: *mut TfLiteOperator, prepare: Step) {
    set(operator, |it| it.prepare.0 = prepare);
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteOperatorSetPrepareWithData(
    operator: *mut TfLiteOperator,
    prepare: StepWithData,
) -> TfLiteStatus {
    set(operator, |it| it.prepare.1 = prepare)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteOperatorSetInvoke(operator: *mut TfLiteOperator, invoke: Step) {
    set(operator, |it| it.invoke.0 = invoke);
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteOperatorSetInvokeWithData(
    operator: *mut TfLiteOperator,
    invoke: StepWithData,
) -> TfLiteStatus {
    set(operator, |it| it.invoke.1 = invoke)
}

/// An output never shares an input's memory here, which is always allowed.
#[unsafe(no_mangle)]
pub extern "C" fn TfLiteOperatorSetInplaceOperator(_operator: *mut TfLiteOperator, _flags: u64) {}
