//! The devices that tests run on.

use std::io::Write;

use crate::{Adapter, Api, Environment, Saved, adapters};

/// The best device of `api`, software or not. Without one, the test should return: this says so
/// on standard error.
///
/// # Panics
/// If there is none and `TENREC_REQUIRE_GPUS` is 1.
pub fn adapter(api: Api) -> Option<Adapter> {
    let reason = match adapters(api) {
        Ok(found) => return found.first().cloned(),
        Err(reason) => reason,
    };
    assert!(!is_required(), "TENREC_REQUIRE_GPUS is set, but {api} is absent: {reason}");
    let thread = std::thread::current();
    // Not `eprintln!`, whose output the test harness would hide.
    let test = thread.name().unwrap_or("a test");
    _ = writeln!(std::io::stderr(), "skipped {test} on {api}: {reason}");
    None
}

fn is_required() -> bool {
    std::env::var_os("TENREC_REQUIRE_GPUS").is_some_and(|value| value == "1")
}

/// One [`adapter`] for each driver, or for those of them that `TENREC_BACKENDS` names.
///
/// # Panics
/// If `TENREC_REQUIRE_GPUS` is 1, and one of them is absent or none is named.
pub fn each_driver() -> Vec<Adapter> {
    let native = match () {
        () if cfg!(target_vendor = "apple") => Api::Metal,
        () if cfg!(windows) => Api::Dx12,
        () => Api::Vulkan,
    };
    let named = Environment::with(Saved::default()).expect("valid settings").apis;
    let wanted = [native, Api::OpenCl, Api::Gl].into_iter().filter(|api| named.contains(api));
    let found = Vec::from_iter(wanted.filter_map(adapter));
    let is_enough = !found.is_empty() || !is_required();
    assert!(is_enough, "TENREC_REQUIRE_GPUS is set, but TENREC_BACKENDS names no driver");
    found
}
