//! How far the stateful random ops of one session have drawn.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tenrec_core::{DType, Object, Result, Value, ensure, err};

use crate::{Host, ResourceKey};

#[derive(Debug, Default)]
pub struct RandomStreams(Mutex<RandomState>);

#[derive(Debug, Default)]
pub struct RandomState {
    /// The key of the ops that have no seed. Until a checkpoint needs one, each draw has its own.
    key: Option<u64>,
    /// How many blocks each stream has used, by a hash of its name.
    used: BTreeMap<u64, u128>,
}

impl Object for RandomStreams {
    fn describe(&self) -> String {
        "the streams of random numbers".into()
    }
}

impl RandomStreams {
    pub fn of(host: &dyn Host) -> Result<Arc<RandomStreams>> {
        let key = ResourceKey { container: "_random_streams".into(), name: String::new() };
        let object: Arc<dyn Any + Send + Sync> =
            host.resource(key, &mut || Ok(Arc::new(RandomStreams::default())))?;
        object.downcast().map_err(|_| err!("the container '_random_streams' is Tenrec's own"))
    }

    /// The Philox key and counter of the next `blocks` of the stream called `name`. Without `seeds`
    /// that is `None` unless a checkpoint has been saved or restored.
    pub(crate) fn reserve(
        &self,
        name: &str,
        seeds: Option<[u64; 2]>,
        blocks: u128,
    ) -> Option<(u64, u128)> {
        // FNV-1a, because checkpoints hold it and so it must never change.
        let mix = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        let (hash, state) = (name.bytes().fold(0xcbf2_9ce4_8422_2325, mix), &mut *self.0.lock());
        let [key, high] = seeds.or(state.key.map(|key| [key, hash]))?;
        let used = state.used.entry(hash).or_default();
        let counter = (u128::from(high) << 64).wrapping_add(*used);
        *used = used.wrapping_add(blocks);
        Some((key, counter))
    }

    /// The state as int64: the key, and then for each stream its hash and the low and the high half
    /// of its count.
    pub fn save(&self, host: &dyn Host) -> Result<Value> {
        let RandomState { key, used } = &mut *self.0.lock();
        let streams =
            used.iter().flat_map(|(&hash, &used)| [hash, used as u64, (used >> 64) as u64]);
        let words = [*key.get_or_insert_with(|| host.entropy())].into_iter().chain(streams);
        Value::vector(&Vec::from_iter(words.map(|word| word as i64)))
    }

    pub fn restore(&self, state: RandomState) {
        *self.0.lock() = state;
    }
}

impl RandomState {
    /// Reads what [`RandomStreams::save`] gave.
    pub fn decode(saved: &Value) -> Result<RandomState> {
        let fits = saved.dtype() == DType::I64 && saved.count() % 3 == 1;
        ensure!(fits, DataLoss, "{saved} is not the state of a model's random ops");
        let words = saved.as_slice::<i64>()?;
        let wide = |word: i64| u128::from(word as u64);
        let used = words[1..].chunks(3).map(|it| (it[0] as u64, wide(it[2]) << 64 | wide(it[1])));
        Ok(RandomState { key: Some(words[0] as u64), used: used.collect() })
    }
}
