//! Work that waits for a GPU, and the promises that JavaScript has for it.

use std::cell::RefCell;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};

use tenrec_core::Result;
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
extern "C" {
    /// The two ends of a promise.
    #[wasm_bindgen(
        typescript_type = "{ resolve(words: Uint32Array): void; reject(error: Error): void }"
    )]
    pub type Resolvers;

    #[wasm_bindgen(method)]
    fn resolve(this: &Resolvers, words: Vec<u32>);

    #[wasm_bindgen(method)]
    fn reject(this: &Resolvers, error: JsValue);
}

pub(crate) type Task<T> = Pin<Box<dyn Future<Output = T>>>;

#[derive(Default)]
struct Alarm(AtomicBool);

impl Wake for Alarm {
    fn wake(self: Arc<Alarm>) {
        self.0.store(true, Relaxed);
    }
}

/// Every poll visits all tasks, oldest first, so one that reads another's result follows at once.
#[derive(Default)]
pub(crate) struct Tasks {
    waiting: RefCell<Vec<Task<()>>>,
    alarm: Arc<Alarm>,
}

impl Tasks {
    /// Does as much of `work` as needs no waiting.
    pub fn attempt<T>(&self, work: Pin<&mut (impl Future<Output = T> + ?Sized)>) -> Poll<T> {
        work.poll(&mut Context::from_waker(&Waker::from(self.alarm.clone())))
    }

    pub fn spawn(&self, work: impl Future<Output = ()> + 'static) {
        let mut task: Task<()> = Box::pin(work);
        if self.attempt(task.as_mut()).is_pending() {
            self.waiting.borrow_mut().push(task);
        }
    }

    pub fn promise(&self, to: Resolvers, work: impl Future<Output = Result<Vec<u32>>> + 'static) {
        self.spawn(async move {
            match work.await {
                Ok(words) => to.resolve(words),
                Err(error) => to.reject(JsError::from(error).into()),
            }
        });
    }

    #[cfg(feature = "gpu")]
    pub fn poll(&self) {
        self.alarm.0.store(true, Relaxed);
        while self.alarm.0.swap(false, Relaxed) {
            self.waiting.borrow_mut().retain_mut(|task| self.attempt(task.as_mut()).is_pending());
        }
    }
}
