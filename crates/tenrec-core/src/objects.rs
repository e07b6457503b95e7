//! The elements of a resource or variant tensor. An object may hold tensors of further objects, to
//! any depth, so dropping them cannot simply recurse.

use std::cell::{Cell, RefCell};
use std::mem::{ManuallyDrop, take};
use std::sync::Arc;

use crate::Object;

/// How many levels are dropped on the stack. Those below wait for the outermost to finish.
const MAX_DROP_DEPTH: usize = 16;

thread_local! {
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    /// Empty between drops. Having no destructor, it still works in a thread that is ending.
    static POSTPONED: RefCell<ManuallyDrop<Vec<Arc<dyn Object>>>> =
        const { RefCell::new(ManuallyDrop::new(Vec::new())) };
}

#[derive(Clone)]
pub(crate) struct Objects(pub Vec<Arc<dyn Object>>);

impl Drop for Objects {
    fn drop(&mut self) {
        let depth = DEPTH.get();
        if depth == MAX_DROP_DEPTH {
            return POSTPONED.with_borrow_mut(|postponed| postponed.append(&mut self.0));
        }
        DEPTH.set(depth + 1);
        while !self.0.is_empty() {
            self.0.clear();
            if depth == 0 {
                self.0 = POSTPONED.with_borrow_mut(|postponed| take(&mut **postponed));
            }
        }
        DEPTH.set(depth);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Value;

    struct Holder {
        _content: Option<Value>,
    }

    impl Object for Holder {
        fn describe(&self) -> String {
            "a holder".into()
        }
    }

    #[test]
    fn a_nest_deeper_than_the_stack_is_freed_to_its_core() {
        let core = Arc::new(Holder { _content: None });
        let wrap = |inner, _| Value::variant(Holder { _content: Some(inner) });
        drop((0..100_000).fold(Value::resource(core.clone()), wrap));
        assert_eq!(Arc::strong_count(&core), 1);
    }
}
