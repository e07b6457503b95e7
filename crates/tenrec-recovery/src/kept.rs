//! Host bytes that journals keep for a replay.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tenrec_core::HostBuffer;

/// The journals of all devices hold a buffer only once between them. Otherwise each would take the
/// others for the program, and none would count a batch that they share.
#[derive(Clone)]
pub(crate) struct Kept(Arc<Hold>);

struct Hold {
    bytes: HostBuffer,
}

/// By the address and the length of their bytes.
static HOLDS: Mutex<BTreeMap<(usize, usize), Weak<Hold>>> = Mutex::new(BTreeMap::new());

fn place_of(bytes: &HostBuffer) -> (usize, usize) {
    (bytes.as_ptr().addr(), bytes.bytes().len())
}

impl Kept {
    /// `bytes` must be [frozen](crate::journal::frozen).
    pub fn new(bytes: HostBuffer) -> Kept {
        let mut holds = HOLDS.lock();
        let known = holds.entry(place_of(&bytes)).or_default();
        Kept(known.upgrade().unwrap_or_else(|| {
            let hold = Arc::new(Hold { bytes });
            *known = Arc::downgrade(&hold);
            hold
        }))
    }

    pub fn buffer(&self) -> &HostBuffer {
        &self.0.bytes
    }

    /// Whether nobody but journals holds the bytes.
    pub fn is_abandoned(&self) -> bool {
        self.buffer().is_exclusive()
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let (mut holds, place) = (HOLDS.lock(), place_of(&self.bytes));
        // Another thread may have put a new hold in its place already.
        if holds.get(&place).is_some_and(|hold| hold.strong_count() == 0) {
            holds.remove(&place);
        }
    }
}
