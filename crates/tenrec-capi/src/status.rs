//! `TF_Status`: the outcome of a call.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};

use tenrec_core::Code;

use crate::prelude::*;

pub type TF_Code = c_int;
pub type TF_PayloadVisitor =
    Option<unsafe extern "C" fn(key: *const c_char, value: *const c_char, capture: *mut c_void)>;

/// The outcome of the latest call that it was passed to.
#[derive(Default)]
pub struct TF_Status {
    code: TF_Code,
    message: Option<CString>,
    payloads: BTreeMap<CString, CString>,
}

impl TF_Status {
    #[inline]
    pub(crate) fn clear(&mut self) {
        if self.code != 0 {
            *self = TF_Status::default();
        }
    }

    #[cold]
    pub(crate) fn set(&mut self, code: TF_Code, message: &str) {
        let message = (code != 0).then(|| c_string(message));
        *self = TF_Status { code, message, payloads: BTreeMap::new() };
    }

    /// What a client's callback reported.
    pub(crate) fn result(&self) -> Result<()> {
        let Some(message) = &self.message else { return Ok(()) };
        let code = Code::from_number(self.code).unwrap_or(Code::Unknown);
        Err(Error::new(code, message.to_string_lossy()))
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_NewStatus() -> *mut TF_Status {
    create(TF_Status::default())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteStatus(status: *mut TF_Status) {
    delete(status)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetStatus(
    status: *mut TF_Status,
    code: TF_Code,
    message: *const c_char,
) {
    quietly(|| {
        // Copied first, because it may be the status's own message.
        let message =
            message.as_ref().map(|_| CStr::from_ptr(message).to_string_lossy().into_owned());
        arg_mut(status, "the status")?.set(code, &message.unwrap_or_default());
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GetCode(status: *const TF_Status) -> TF_Code {
    status.as_ref().map_or(Code::InvalidArgument as TF_Code, |status| status.code)
}

/// Valid until the status changes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_Message(status: *const TF_Status) -> *const c_char {
    status.as_ref().map_or(c"the status is null", |s| s.message.as_deref().unwrap_or(c"")).as_ptr()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_MakeInternalErrorStatus(
    status: *mut TF_Status,
    message: *const c_char,
) {
    TF_SetStatus(status, Code::Internal as TF_Code, message)
}

/// The error for a failure of the system, with the code that TensorFlow gives it.
pub(crate) fn io_error(error: io::Error, context: &str) -> Error {
    let message = format!("{context}; {error}");
    let code = match error.kind() {
        ErrorKind::InvalidInput | ErrorKind::InvalidFilename => Code::InvalidArgument,
        ErrorKind::TimedOut => Code::DeadlineExceeded,
        ErrorKind::DirectoryNotEmpty | ErrorKind::BrokenPipe => Code::FailedPrecondition,
        ErrorKind::ReadOnlyFilesystem => Code::PermissionDenied,
        ErrorKind::Unsupported => Code::Unimplemented,
        ErrorKind::WouldBlock | ErrorKind::Interrupted => Code::Unavailable,
        _ => Error::from(error).code(),
    };
    Error::new(code, message)
}

/// Sets the status that suits a value of `errno`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetStatusFromIOError(
    status: *mut TF_Status,
    error_code: c_int,
    context: *const c_char,
) {
    guard(status, || match error_code {
        0 => Ok(()),
        _ => Err(io_error(io::Error::from_raw_os_error(error_code), text(context, "the context")?)),
    })
}

/// Adds to an error. A status that is OK keeps nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetPayload(
    status: *mut TF_Status,
    key: *const c_char,
    value: *const c_char,
) {
    if let Some(status) =
        status.as_mut().filter(|it| it.code != 0 && !key.is_null() && !value.is_null())
    {
        status.payloads.insert(CStr::from_ptr(key).into(), CStr::from_ptr(value).into());
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ForEachPayload(
    status: *const TF_Status,
    visitor: TF_PayloadVisitor,
    capture: *mut c_void,
) {
    if let (Some(status), Some(visit)) = (status.as_ref(), visitor) {
        // A copy, since the visitor may change the status.
        status
            .payloads
            .clone()
            .iter()
            .for_each(|(key, value)| visit(key.as_ptr(), value.as_ptr(), capture));
    }
}

/// TensorFlow exports them under the names of its support library too.
/// cbindgen:ignore
mod tsl_names {
    use super::*;

    macro_rules! aliases {
        ($($alias:ident = $function:ident($($name:ident: $kind:ty),*) $(-> $result:ty)?;)+) => {$(
            #[unsafe(export_name = stringify!($alias))]
            unsafe extern "C" fn $alias($($name: $kind),*) $(-> $result)? {
                $function($($name),*)
            }
        )+};
    }

    aliases! {
        TSL_NewStatus = TF_NewStatus() -> *mut TF_Status;
        TSL_DeleteStatus = TF_DeleteStatus(status: *mut TF_Status);
        TSL_SetStatus = TF_SetStatus(status: *mut TF_Status, code: TF_Code, text: *const c_char);
        TSL_GetCode = TF_GetCode(status: *const TF_Status) -> TF_Code;
        TSL_Message = TF_Message(status: *const TF_Status) -> *const c_char;
        TSL_SetStatusFromIOError = TF_SetStatusFromIOError(
            status: *mut TF_Status, code: c_int, context: *const c_char);
        TSL_SetPayload = TF_SetPayload(
            status: *mut TF_Status, key: *const c_char, value: *const c_char);
        TSL_ForEachPayload = TF_ForEachPayload(
            status: *const TF_Status, visitor: TF_PayloadVisitor, capture: *mut c_void);
    }
}
