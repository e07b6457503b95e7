//! Faults that only the device can see, such as an index out of range.
//!
//! A kernel raises a flag and goes on. The flag follows everything that is computed from the
//! kernel's outputs, and is read when one of those is, or before one changes a variable.

use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;
use tenrec_core::{Download, Error, HostBuffer, Result};

use crate::pool::Block;
use crate::queue::Queue;

/// A buffer that depends on more unread flags has them read, or a training loop that never reads
/// anything would collect them for ever.
const MAX_UNREAD: usize = 64;

pub(crate) struct Flag {
    block: Arc<Block>,
    error: Error,
    is_raised: OnceLock<bool>,
    /// A read that nobody waits for.
    reading: Mutex<Option<Download>>,
}

impl Flag {
    pub fn new(block: Arc<Block>, error: Error) -> Arc<Flag> {
        let (is_raised, reading) = Default::default();
        Arc::new(Flag { block, error, is_raised, reading })
    }

    fn settle(&self, word: &HostBuffer) {
        _ = self.is_raised.set(word.bytes() != [0; 4]);
    }

    /// Reads the flag as far as that goes without an event loop: all the way, on a native driver.
    fn advance(&self, queue: &Arc<Queue>) {
        if self.is_raised.get().is_some() {
            return;
        }
        let reading = &mut *self.reading.lock();
        let read = reading.get_or_insert_with(|| queue.read(self.block.clone(), 4));
        if let Poll::Ready(word) = read.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            word.iter().for_each(|word| self.settle(word));
            *reading = None;
        }
    }
}

/// The flags that a buffer depends on, the oldest first.
#[derive(Clone, Default)]
pub(crate) struct Flags(Vec<Arc<Flag>>);

impl Flags {
    pub fn extend<'a>(&mut self, flags: impl IntoIterator<Item = &'a Arc<Flag>>) {
        for flag in flags {
            let is_known = self.0.iter().any(|other| Arc::ptr_eq(other, flag));
            if !is_known && flag.is_raised.get() != Some(&false) {
                self.0.push(flag.clone());
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Flag>> {
        self.0.iter()
    }

    pub fn may_be_raised(&self) -> bool {
        self.0.iter().any(|flag| flag.is_raised.get() != Some(&false))
    }

    pub fn forget_raised(&mut self) {
        self.0.retain(|flag| flag.is_raised.get() != Some(&true));
    }

    pub fn is_crowded(&self) -> bool {
        self.0.len() > MAX_UNREAD
    }

    /// Reads what can be read now, and forgets the flags that were not raised.
    pub fn advance(&mut self, queue: &Arc<Queue>) {
        self.0.iter().for_each(|flag| flag.advance(queue));
        self.0.retain(|flag| flag.is_raised.get() != Some(&false));
    }

    /// Fails with the first fault that is known to have occurred.
    pub fn verdict(&self) -> Result<()> {
        let raised = self.0.iter().find(|flag| flag.is_raised.get() == Some(&true));
        raised.map_or(Ok(()), |flag| Err(flag.error.clone()))
    }

    /// Starts to read the flags. The future gives the [verdict](Self::verdict) on all of them.
    pub fn read(self, queue: &Arc<Queue>) -> impl Future<Output = Result<()>> + Send + use<> {
        let unread = self.0.iter().filter(|flag| flag.is_raised.get().is_none());
        let reads: Vec<_> =
            unread.map(|flag| (flag.clone(), queue.read(flag.block.clone(), 4))).collect();
        async move {
            for (flag, read) in reads {
                flag.settle(&read.await?);
            }
            self.verdict()
        }
    }
}
