//! How many threads are worth running.

use std::collections::BTreeSet;
use std::fs::read_to_string;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// The physical cores that this process may use, within its container's quota. A second thread on a
/// core would only share the units that the first keeps busy.
pub(crate) fn cores() -> usize {
    // Asking the system takes many microseconds. A lock could be inherited by a forked child.
    static CORES: AtomicUsize = AtomicUsize::new(0);
    if CORES.load(Relaxed) == 0 {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let read = |file: &str| read_to_string(format!("/sys/devices/system/cpu/{file}")).ok();
        let physical = super::affinity::allowed_cores().and_then(|all| physical(&all, read));
        CORES.store(physical.map_or(threads, |cores| cores.clamp(1, threads)), Relaxed);
    }
    CORES.load(Relaxed)
}

/// `None` if cores have one thread each, or if Linux does not say.
fn physical(allowed: &[usize], read: impl Fn(&str) -> Option<String>) -> Option<usize> {
    read("smt/active").filter(|is_active| is_active.trim() == "1")?;
    let siblings = |core| read(&format!("cpu{core}/topology/thread_siblings_list"));
    Some(allowed.iter().map(siblings).collect::<Option<BTreeSet<_>>>()?.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_of_one_core_count_once() {
        let read = |file: &str| match file.split_once('/')?.0.strip_prefix("cpu") {
            Some(core) => {
                core.parse().ok().map(|core: usize| format!("{},{}\n", core % 4, core % 4 + 4))
            }
            None => Some("1\n".into()),
        };
        assert_eq!(physical(&[0, 1, 2, 3, 4, 5, 6, 7], read), Some(4));
        assert_eq!(physical(&[0, 1, 4], read), Some(2));
        assert_eq!(physical(&[0, 1], |_| None), None);
    }
}
