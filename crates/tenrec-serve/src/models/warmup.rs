//! Running a version's own sample requests, so that its first client waits for no compiler.

use std::path::Path;
use std::sync::Arc;

use tenrec_core::{Bytes, Result, ensure, err};
use tenrec_formats::read_records;

use crate::api::examples::{classify, multi_inference, regress};
use crate::api::predict::predict;
use crate::api::{Prepare, Scope};
use crate::budget::Budget;
use crate::config;
use crate::messages::PredictionLog;
use crate::servable::Servable;

const MAX_RECORDS: usize = 1000;
/// What a protocol buffer can hold.
const MAX_REQUEST: usize = i32::MAX as usize;

pub fn warm_up(servable: &Arc<Servable>, folder: &Path, repeats: usize) -> Result<()> {
    let path = folder.join("assets.extra/tf_serving_warmup_requests");
    if repeats == 0 || !path.is_file() {
        return Ok(());
    }
    config::read(&path, |file| {
        let records = read_records(Bytes::copy_from_slice(file))?;
        ensure!(records.len() <= MAX_RECORDS, "there are more than {MAX_RECORDS} records");
        records.into_iter().enumerate().try_for_each(|(number, record)| {
            let outcome = (0..repeats).try_for_each(|_| replay(servable, record.clone()));
            outcome.map_err(|error| error.within(format!("record {number}")))
        })
    })
}

fn replay(servable: &Arc<Servable>, record: Bytes) -> Result<()> {
    let log: PredictionLog = tenrec_proto::decode(record)?;
    let kinds: [(_, Prepare); 4] = [
        (log.predict_log, predict),
        (log.classify_log, classify),
        (log.regress_log, regress),
        (log.multi_inference_log, multi_inference),
    ];
    let call = kinds.into_iter().find_map(|(call, prepare)| Some((call?.request, prepare)));
    let (request, prepare) =
        call.ok_or_else(|| err!(Unimplemented, "it is no kind of request that can be replayed"))?;
    let lease = &Budget::new(MAX_REQUEST).lease();
    let scope = Scope { find: &|_| Ok(servable.clone()), lease, replies_as_content: true };
    prepare(&scope, request)?.run().map(drop)
}
