//! What the commands that serve have in common.

use tenrec_core::{Charge, Result, parse_bytes};

pub fn size(text: &str) -> Result<usize> {
    Ok(parse_bytes(text)?.try_into().unwrap_or(usize::MAX))
}

/// The memory of the machine or of its container, where Linux tells it.
fn machine_memory() -> Option<usize> {
    let read = |path| std::fs::read_to_string(path).ok();
    let kibibytes: usize = read("/proc/meminfo")?.split_whitespace().nth(1)?.parse().ok()?;
    let container = read("/sys/fs/cgroup/memory.max").and_then(|text| text.trim().parse().ok());
    Some(kibibytes.saturating_mul(1024).min(container.unwrap_or(usize::MAX)))
}

/// Caps the host memory for tensors, by default at 3/4 of the machine's, and gives the cap.
pub fn limit_memory(bytes: Option<usize>) -> usize {
    let bytes = bytes.or(machine_memory().map(|all| all / 4 * 3)).unwrap_or(usize::MAX);
    Charge::set_limit(bytes);
    bytes
}

/// The log goes to standard error, one event a line.
pub fn start_log(json: bool) {
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false);
    if json { log.json().flatten_event(true).init() } else { log.init() }
}
