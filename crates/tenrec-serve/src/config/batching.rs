//! `--batching_parameters_file`.

use std::time::Duration;

use prost::Message;
use tenrec_core::{Result, ensure};
use tenrec_proto::decode;

use super::{binary, schema};

#[derive(Message)]
struct BatchingParameters {
    #[prost(message, optional, tag = "1")]
    max_batch_size: Option<i64>,
    #[prost(message, optional, tag = "2")]
    batch_timeout_micros: Option<i64>,
    #[prost(message, optional, tag = "3")]
    max_enqueued_batches: Option<i64>,
    #[prost(message, optional, tag = "4")]
    num_batch_threads: Option<i64>,
    #[prost(int64, repeated, tag = "6")]
    allowed_batch_sizes: Vec<i64>,
    #[prost(message, optional, tag = "9")]
    max_execution_batch_size: Option<i64>,
}

#[derive(Clone, Debug)]
pub struct Batching {
    pub(crate) max_rows: usize,
    /// How long a batch that is not full waits for more.
    pub(crate) timeout: Duration,
    pub(crate) max_queued_rows: usize,
    /// If there are any, a batch is padded to the next of them.
    pub(crate) sizes: Vec<usize>,
    pub threads: Option<usize>,
}

fn at_least(least: i64, number: i64, name: &str) -> Result<usize> {
    let most = i32::MAX.into();
    ensure!((least..=most).contains(&number), "{name} must be from {least} to {most}");
    Ok(number as usize)
}

impl Batching {
    /// An empty file gives Serving's defaults.
    pub fn parse(file: &[u8]) -> Result<Batching> {
        let given: BatchingParameters = decode(binary(&schema::BATCHING, file)?)?;
        let size = at_least(1, given.max_batch_size.unwrap_or(1000), "max_batch_size")?;
        let micros = at_least(0, given.batch_timeout_micros.unwrap_or(0), "batch_timeout_micros")?;
        let batches =
            at_least(1, given.max_enqueued_batches.unwrap_or(10), "max_enqueued_batches")?;
        let optional = |number: Option<i64>, name| number.map(|n| at_least(1, n, name)).transpose();
        let executed = optional(given.max_execution_batch_size, "max_execution_batch_size")?;
        let sizes = given.allowed_batch_sizes.iter().map(|&n| at_least(1, n, "a batch size"));
        let (sizes, max_rows) = (sizes.collect::<Result<Vec<_>>>()?, executed.unwrap_or(size));
        let ends_well = sizes.last().is_none_or(|&last| last == max_rows || last == size);
        ensure!(sizes.is_sorted() && ends_well, "allowed_batch_sizes must rise to {max_rows}");
        Ok(Batching {
            max_rows,
            timeout: Duration::from_micros(micros as u64),
            max_queued_rows: max_rows.saturating_mul(batches),
            sizes,
            threads: optional(given.num_batch_threads, "num_batch_threads")?,
        })
    }
}
