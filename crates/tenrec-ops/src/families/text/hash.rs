//! Hashes. Trained models depend on their exact values.

use siphasher::sip::SipHasher24;

use super::{farmhash, pass_over};
use crate::prelude::*;

const BUCKETS: &str = "num_buckets: int >= 1";

pub(super) const OPS: &[Op] = &[
    Op::new("StringToHashBucket", "string_tensor: string -> output: int64", BUCKETS)
        .infer(infer::like_input)
        .host(|cx| to_buckets(cx, &legacy_hash)),
    Op::new("StringToHashBucketFast", "input: string -> output: int64", BUCKETS)
        .infer(infer::like_input)
        .host(|cx| to_buckets(cx, &farmhash::fingerprint64)),
    Op::new(
        "StringToHashBucketStrong",
        "input: string -> output: int64",
        "num_buckets: int >= 1; key: list(int)",
    )
    .infer(|cx| keyed_hasher(cx.attrs).and(infer::like_input(cx)))
    .host(|cx| {
        let hasher = keyed_hasher(cx.attrs)?;
        to_buckets(cx, &|text| hasher.hash(text))
    }),
    Op::new("Fingerprint", "data: T, method: string -> fingerprint: uint8", "T: type")
        .infer(|cx| {
            cx.check_min_rank(0, 1)?;
            cx.check_scalar(1)?;
            infer::one([cx.shape(0).dim(0), Some(8)])
        })
        .host(fingerprint),
];

/// MurmurHash64A, with TensorFlow's seed.
pub fn legacy_hash(text: &[u8]) -> u64 {
    const SEED: u64 = 0xde_cafc_affe;
    const MULTIPLIER: u64 = 0xc6a4_a793_5bd1_e995;
    let fold = |word: u64| word ^ word >> 47;
    let mut hash = SEED ^ (text.len() as u64).wrapping_mul(MULTIPLIER);
    for chunk in text.chunks(8) {
        let mut word = farmhash::number(chunk);
        if chunk.len() == 8 {
            word = fold(word.wrapping_mul(MULTIPLIER)).wrapping_mul(MULTIPLIER);
        }
        hash = (hash ^ word).wrapping_mul(MULTIPLIER);
    }
    fold(fold(hash).wrapping_mul(MULTIPLIER))
}

fn keyed_hasher(attrs: &Attrs) -> Result<SipHasher24> {
    match attrs.ints("key")?[..] {
        [first, second] => Ok(SipHasher24::new_with_keys(first as u64, second as u64)),
        ref key => bail!("attr 'key' must have 2 numbers, but has {}", key.len()),
    }
}

fn to_buckets(cx: &HostCall<'_>, hash: &(dyn Fn(&[u8]) -> u64 + Sync)) -> Result<Values> {
    let (input, count) = (cx.input(0), cx.attrs.int("num_buckets")? as u64);
    let texts = input.strings()?;
    let buckets = cx.threads().make(
        input.shape(),
        1,
        pass_over(texts, [6, 0]),
        &|first, buckets: &mut [i64]| {
            buckets
                .iter_mut()
                .zip(&texts[first..])
                .for_each(|(to, text)| *to = (hash(text) % count) as i64);
            Ok(())
        },
    )?;
    Ok(smallvec![buckets])
}

fn fingerprint(cx: &mut HostCall<'_>) -> Result<Values> {
    let (data, method) = (cx.input(0), cx.input(1).to_str()?);
    ensure!(method == "farmhash64", "the method is '{method}', but must be 'farmhash64'");
    let print = |bytes: &[u8]| farmhash::fingerprint64(bytes).to_le_bytes();
    let (rows, shape) = (data.shape()[0], cx.output_shape(0)?);
    // A row of several strings gets the fingerprint of their fingerprints.
    let of_strings =
        data.strings().map(|all| all.iter().flat_map(|s| print(s)).collect::<Vec<_>>());
    let bytes = match &of_strings {
        Ok(prints) if data.count() == rows => {
            return Ok(smallvec![Value::from_slice(shape, prints)?]);
        }
        Ok(prints) => prints,
        Err(_) => data.bytes()?,
    };
    let mut prints = Value::zeros(DType::U8, shape)?;
    for (row, slot) in prints.bytes_mut()?.chunks_exact_mut(8).enumerate() {
        let width = bytes.len() / rows;
        slot.copy_from_slice(&print(&bytes[row * width..][..width]));
    }
    Ok(smallvec![prints])
}
