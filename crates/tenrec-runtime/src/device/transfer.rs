//! Bringing values to the host.

use smallvec::smallvec;
use tenrec_core::{Buffer, HostBuffer, Recovery, Result, Value, Values};

use crate::outcome::Outcome;

pub(crate) async fn download(buffer: &Buffer) -> Result<HostBuffer> {
    match buffer {
        Buffer::Host(bytes) => Ok(bytes.clone()),
        Buffer::Device(remote) => match remote.host_copy.get() {
            Some(bytes) => Ok(bytes.clone()),
            None => remote.memory.download().await.inspect(|bytes| {
                // Its bytes are on the host anyway, and this lets plans fold and pack them.
                if remote.memory.recovery().is_some_and(Recovery::is_on_cpu) {
                    remote.host_copy.get_or_init(|| bytes.clone());
                }
            }),
        },
    }
}

/// Brings those of `values` whose position is `wanted` into host memory.
#[inline]
pub(crate) fn to_host<'a>(
    mut values: Values,
    wanted: impl Fn(usize) -> bool + 'a,
) -> Outcome<'a, Values> {
    let must_move = move |position: usize, value: &Value| {
        matches!(value.buffer(), Some(Buffer::Device(_))) && wanted(position)
    };
    if !values.iter().enumerate().any(|(position, value)| must_move(position, value)) {
        return Outcome::Ready(Ok(values));
    }
    Outcome::later(async move {
        for (position, value) in values.iter_mut().enumerate() {
            if let Some(buffer) = value.buffer().filter(|_| must_move(position, value)) {
                let bytes = Buffer::Host(download(buffer).await?);
                *value = Value::from_buffer(value.dtype(), value.shape().clone(), bytes)?;
            }
        }
        Ok(values)
    })
}

/// `value` with elements that the host can read.
pub(crate) async fn on_host(value: Value) -> Result<Value> {
    if value.is_on_host() {
        return Ok(value);
    }
    Ok(to_host(smallvec![value], |_| true).get().await?.remove(0))
}

/// `values`, once their devices have confirmed that the work behind them met no fault.
#[inline]
pub(crate) fn checked<'a>(values: Values) -> Outcome<'a, Values> {
    let checks = Vec::from_iter(values.iter().filter_map(Value::check));
    if checks.is_empty() {
        return Outcome::Ready(Ok(values));
    }
    Outcome::later(async move {
        for check in checks {
            check.await?;
        }
        Ok(values)
    })
}
