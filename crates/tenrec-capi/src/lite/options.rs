//! `TfLiteInterpreterOptions`.

use std::ops::RangeInclusive;
use std::ptr;

use super::operator::{TfLiteOperator, TfLiteRegistration};
use super::{Report, Reporter, TfLiteStatus, set, status};
use crate::prelude::*;

type FindCustom<T> = Option<unsafe extern "C" fn(*mut c_void, *const c_char, c_int) -> *const T>;

/// A place where the program's custom ops are looked for.
#[derive(Clone)]
enum Source {
    Operator(*const TfLiteOperator),
    Registered(CString, RangeInclusive<i32>, TfLiteOperator),
    FindOperator(FindCustom<TfLiteOperator>, *mut c_void),
    FindRegistration(FindCustom<TfLiteRegistration>, *mut c_void),
}

#[derive(Clone)]
pub struct TfLiteInterpreterOptions {
    /// Below 0 it is Tenrec's choice.
    pub(super) threads: i32,
    pub(super) reporter: Reporter,
    pub(super) can_cancel: bool,
    sources: Vec<Source>,
}

impl TfLiteInterpreterOptions {
    pub(super) const DEFAULT: Self = TfLiteInterpreterOptions {
        threads: -1,
        reporter: Reporter::DEFAULT,
        can_cancel: false,
        sources: Vec::new(),
    };

    /// What was added last counts.
    pub(super) unsafe fn custom_op(&self, name: &str, version: i32) -> Option<TfLiteOperator> {
        let name = c_string(name);
        self.sources.iter().rev().find_map(|source| match source {
            Source::Operator(operator) => {
                operator.as_ref().filter(|it| it.is_called(&name, version)).cloned()
            }
            Source::Registered(own, versions, operator) => {
                (*own == name && versions.contains(&version)).then(|| operator.clone())
            }
            Source::FindOperator(find, data) => {
                (*find)?(*data, name.as_ptr(), version).as_ref().cloned()
            }
            Source::FindRegistration(find, data) => {
                (*find)?(*data, name.as_ptr(), version).as_ref().map(|it| it.operator())
            }
        })
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn TfLiteInterpreterOptionsCreate() -> *mut TfLiteInterpreterOptions {
    create(TfLiteInterpreterOptions::DEFAULT)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteInterpreterOptionsCopy(
    options: *const TfLiteInterpreterOptions,
) -> *mut TfLiteInterpreterOptions {
    options.as_ref().cloned().map_or(ptr::null_mut(), create)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteInterpreterOptionsDelete(options: *mut TfLiteInterpreterOptions) {
    delete(options)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteInterpreterOptionsSetNumThreads(
    options: *mut TfLiteInterpreterOptions,
    threads: i32,
) {
    set(options, |options| options.threads = threads);
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteInterpreterOptionsSetErrorReporter(
    options: *mut TfLiteInterpreterOptions,
    report: Option<Report>,
    user_data: *mut c_void,
) {
    set(options, |options| options.reporter = Reporter(report, user_data));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteInterpreterOptionsEnableCancellation(
    options: *mut TfLiteInterpreterOptions,
    enable: bool,
) -> TfLiteStatus {
    set(options, |options| options.can_cancel = enable)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteInterpreterOptionsAddOperator(
    options: *mut TfLiteInterpreterOptions,
    operator: *mut TfLiteOperator,
) {
    set(options, |options| options.sources.push(Source::Operator(operator)));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteInterpreterOptionsAddCustomOp(
    options: *mut TfLiteInterpreterOptions,
    name: *const c_char,
    registration: *const TfLiteRegistration,
    min_version: i32,
    max_version: i32,
) {
    status(|| {
        let (name, operator) = (text(name, "the name")?, arg(registration, "the op")?.operator());
        let source = Source::Registered(c_string(name), min_version..=max_version, operator);
        arg_mut(options, "the options").map(|options| options.sources.push(source))
    });
}

/// Builtin ops are always Tenrec's own, here and below.
#[unsafe(no_mangle)]
pub extern "C" fn TfLiteInterpreterOptionsAddBuiltinOp(
    _options: *mut TfLiteInterpreterOptions,
    _op: c_int,
    _registration: *const TfLiteRegistration,
    _min_version: i32,
    _max_version: i32,
) {
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteInterpreterOptionsSetOpResolver(
    options: *mut TfLiteInterpreterOptions,
    _find_builtin: *const c_void,
    find_custom: FindCustom<TfLiteRegistration>,
    user_data: *mut c_void,
) {
    set(options, |it| it.sources.push(Source::FindRegistration(find_custom, user_data)));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteInterpreterOptionsSetOpResolverExternal(
    options: *mut TfLiteInterpreterOptions,
    _find_builtin: *const c_void,
    find_custom: FindCustom<TfLiteOperator>,
    user_data: *mut c_void,
) {
    set(options, |it| it.sources.push(Source::FindOperator(find_custom, user_data)));
}
