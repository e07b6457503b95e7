//! Reading a request within the limits on time and memory.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use flate2::read::MultiGzDecoder;
use http_body_util::BodyExt;
use tenrec_cluster::net::run_blocking;
use tenrec_core::{Bytes, Result, err};

use crate::budget::Lease;

/// About what an open request holds apart from its body.
const OVERHEAD: usize = 4 << 10;

/// Memory is reserved as the bytes arrive, so a length that is only claimed holds none.
pub async fn read_body(mut body: Body, lease: &Lease, time: Duration) -> Result<Bytes> {
    lease.check_size("the request", body.size_hint().lower().try_into().unwrap_or(usize::MAX))?;
    lease.reserve(OVERHEAD)?;
    let read = async {
        let mut all = Vec::new();
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|error| err!("the request cannot be read: {error}"))?;
            let data = frame.into_data().unwrap_or_default();
            lease.check_size("the request", all.len() + data.len())?;
            lease.reserve(data.len())?;
            if all.is_empty() && body.is_end_stream() {
                return Ok(data);
            }
            all.extend_from_slice(&data);
        }
        Ok(all.into())
    };
    let late = |_| err!(DeadlineExceeded, "the request did not arrive within {time:?}");
    tokio::time::timeout(time, read).await.map_err(late)?
}

pub async fn gunzip(packed: Bytes, lease: &Arc<Lease>) -> Result<Bytes> {
    const STEP: u64 = 1 << 20;
    let lease = lease.clone();
    run_blocking(move || {
        let (mut decoder, mut all) = (MultiGzDecoder::new(&packed[..]), Vec::new());
        loop {
            let read = decoder.by_ref().take(STEP).read_to_end(&mut all);
            match read.map_err(|error| err!("the request is not valid gzip: {error}"))? {
                0 => return Ok(all.into()),
                added => lease
                    .check_size("the request", all.len())
                    .and_then(|()| lease.reserve(added))?,
            }
        }
    })
    .await
}
