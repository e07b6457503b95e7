//! A result that is usually there at once.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use tenrec_core::Result;

pub(crate) type Later<'a, T> = Pin<Box<dyn Future<Output = Result<T>> + 'a>>;

/// The result of work that may have to wait for a download. Native callers [`wait`](Self::wait),
/// and a browser awaits it from its event loop.
#[must_use]
pub enum Outcome<'a, T> {
    Ready(Result<T>),
    Later(Later<'a, T>),
}

impl<'a, T: 'a> Outcome<'a, T> {
    pub(crate) fn later(work: impl Future<Output = Result<T>> + 'a) -> Outcome<'a, T> {
        Outcome::Later(Box::pin(work))
    }

    /// Blocks the thread until the result is there.
    #[inline]
    pub fn wait(self) -> Result<T> {
        match self.polled() {
            Outcome::Ready(result) => result,
            Outcome::Later(work) => pollster::block_on(work),
        }
    }

    /// Does as much of the work as needs no waiting.
    #[inline]
    pub fn polled(self) -> Outcome<'a, T> {
        let Outcome::Later(mut work) = self else { return self };
        match work.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => Outcome::Ready(result),
            Poll::Pending => Outcome::Later(work),
        }
    }

    /// The result, for asynchronous callers.
    pub async fn get(self) -> Result<T> {
        match self {
            Outcome::Ready(result) => result,
            Outcome::Later(work) => work.await,
        }
    }

    /// Continues with `next` once the result is there.
    #[inline]
    pub(crate) fn then<U: 'a>(self, next: impl FnOnce(T) -> Outcome<'a, U> + 'a) -> Outcome<'a, U> {
        match self {
            Outcome::Ready(Ok(value)) => next(value),
            Outcome::Ready(Err(error)) => Outcome::Ready(Err(error)),
            Outcome::Later(work) => Outcome::later(async move { next(work.await?).get().await }),
        }
    }
}

/// The `?` operator for functions that return an [`Outcome`].
macro_rules! attempt {
    ($result:expr) => {
        match $result {
            Ok(value) => value,
            Err(error) => return $crate::outcome::Outcome::Ready(Err(error)),
        }
    };
}
pub(crate) use attempt;
