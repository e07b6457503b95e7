//! The memory that all requests and their replies may hold together.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tenrec_core::{Result, ensure};

/// The total is at least this, and at least [`LARGEST_AT_ONCE`] of the largest requests.
const LEAST_TOTAL: usize = 256 << 20;
const LARGEST_AT_ONCE: usize = 8;

pub struct Budget {
    max_request: usize,
    total: usize,
    used: AtomicUsize,
}

impl Budget {
    pub fn new(max_request: usize) -> Arc<Budget> {
        let total = max_request.saturating_mul(LARGEST_AT_ONCE).max(LEAST_TOTAL);
        Arc::new(Budget { max_request, total, used: AtomicUsize::new(0) })
    }

    pub fn lease(self: &Arc<Budget>) -> Lease {
        Lease { budget: self.clone(), bytes: AtomicUsize::new(0) }
    }
}

/// One request's share, which goes back when it is dropped.
pub struct Lease {
    budget: Arc<Budget>,
    bytes: AtomicUsize,
}

impl Lease {
    pub fn max_request(&self) -> usize {
        self.budget.max_request
    }

    /// Refuses a request of which `what` takes `bytes`, if that is too much for one.
    pub fn check_size(&self, what: &str, bytes: usize) -> Result<()> {
        let most = self.max_request();
        let fits = bytes <= most;
        ensure!(fits, ResourceExhausted, "{what} is over the {most} bytes of --max_request_bytes");
        Ok(())
    }

    /// Before memory is taken.
    pub fn reserve(&self, bytes: usize) -> Result<()> {
        let fits = self.add(bytes) <= self.budget.total;
        ensure!(fits, Unavailable, "the server is overloaded: requests hold too much memory");
        Ok(())
    }

    /// For memory that has been taken. It gives what is now in use.
    pub fn add(&self, bytes: usize) -> usize {
        self.bytes.fetch_add(bytes, Relaxed);
        self.budget.used.fetch_add(bytes, Relaxed).saturating_add(bytes)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(*self.bytes.get_mut(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_budget_refuses_until_a_request_ends() {
        let budget = Budget::new(1);
        let first = budget.lease();
        first.reserve(LEAST_TOTAL).unwrap();
        assert_eq!(budget.lease().reserve(1).unwrap_err().code(), tenrec_core::Code::Unavailable);
        drop(first);
        budget.lease().reserve(LEAST_TOTAL).unwrap();
    }
}
