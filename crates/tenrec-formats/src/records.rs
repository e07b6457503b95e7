//! TFRecord files: each record has its length, that length's checksum, its content and a checksum.

use tenrec_core::{Bytes, Result, ensure, err};
use tenrec_proto::masked_crc;

const HEADER: usize = 12;

fn checksum(bytes: &[u8]) -> [u8; 4] {
    masked_crc(crc32c::crc32c(bytes)).to_le_bytes()
}

/// The length of the record at the start of `file`, if there is a sound header.
fn length(file: &[u8]) -> Option<usize> {
    let (length, rest) = file.split_first_chunk()?;
    rest.starts_with(&checksum(length)).then(|| u64::from_le_bytes(*length).try_into().ok())?
}

pub fn is_record_file(file: &[u8]) -> bool {
    length(file).is_some()
}

/// The records of a file that is not compressed.
pub fn read_records(mut file: Bytes) -> Result<Vec<Bytes>> {
    let mut records = Vec::new();
    while !file.is_empty() {
        let damaged = || err!(DataLoss, "record {} is truncated or damaged", records.len());
        let length = length(&file).filter(|&length| length <= file.len() - HEADER);
        let record = file.split_to(HEADER + length.ok_or_else(damaged)?).split_off(HEADER);
        ensure!(file.starts_with(&checksum(&record)), DataLoss, "{}", damaged());
        file = file.slice(4..);
        records.push(record);
    }
    Ok(records)
}

/// The bytes that add `content` to a file.
pub fn framed_record(content: &[u8]) -> Vec<u8> {
    let length = (content.len() as u64).to_le_bytes();
    [&length[..], &checksum(&length), content, &checksum(content)].concat()
}
