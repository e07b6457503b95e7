//! Work on libuv's threads, and the results that JavaScript holds.

use std::any::Any;
use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use napi::bindgen_prelude::{AsyncTask, External, ExternalRef};
use napi::{Env, Task};
use tenrec_core::{Result, err};

use crate::{Addon, thrown};

type Shared = Arc<dyn Any + Send + Sync>;

/// Something large, which JavaScript frees itself since its collector does not know the size.
pub struct Held(RefCell<Option<Shared>>);

impl Held {
    pub fn new(content: impl Any + Send + Sync) -> External<Held> {
        External::new(Held(RefCell::new(Some(Arc::new(content)))))
    }

    pub fn get<T: Any + Send + Sync>(&self) -> Result<Arc<T>> {
        let content = self.0.borrow().clone().and_then(|content| content.downcast().ok());
        content.ok_or_else(|| err!("the model is disposed"))
    }
}

pub struct Job(Option<Box<dyn FnOnce() -> Result<Shared> + Send>>);

/// A promise of what `work` gives, as a [`Held`].
pub fn spawn<T: Any + Send + Sync>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> AsyncTask<Job> {
    AsyncTask::new(Job(Some(Box::new(|| Ok(Arc::new(work()?))))))
}

impl Task for Job {
    type Output = Shared;
    type JsValue = ExternalRef<Held>;

    fn compute(&mut self) -> napi::Result<Shared> {
        let outcome =
            self.0.take().and_then(|work| panic::catch_unwind(AssertUnwindSafe(work)).ok());
        let panicked = || Err(err!(Internal, "a bug in Tenrec: standard error says where"));
        outcome.unwrap_or_else(panicked).map_err(thrown)
    }

    fn resolve(&mut self, env: Env, content: Shared) -> napi::Result<ExternalRef<Held>> {
        ExternalRef::new(&env, Held(RefCell::new(Some(content))))
    }
}

impl Addon {
    pub fn free(&self, held: ExternalRef<Held>) -> Result<()> {
        held.0.take();
        Ok(())
    }
}
