//! A `tf.Example` as an object of features.

use tenrec_core::{Bytes, DType, Result, ensure, err};
use tenrec_proto::{
    BytesList, Example, Feature, FeatureKind, Features, FloatList, Int64List, Message,
};

use super::Json;

/// Each takes far more memory than its shortest text.
const MAX_FEATURES: usize = 1 << 16;

impl<'a> Json<'a> {
    /// The serialized example.
    pub fn example(self) -> Result<Bytes> {
        let mut features = Features::default();
        for field in self.fields()? {
            let (name, values) = field?;
            let within = |error: tenrec_core::Error| error.within(format!("feature '{name:.60}'"));
            let kind = values.feature().map_err(within)?;
            features.feature.insert(name, Feature { kind });
            let fits = features.feature.len() <= MAX_FEATURES;
            ensure!(fits, "an example has more than {MAX_FEATURES} features");
        }
        Ok(Example { features: Some(features) }.encode_to_vec().into())
    }

    /// The items of an array, or else this value.
    fn values(self) -> impl Iterator<Item = Json<'a>> {
        self.items().into_iter().flatten().chain((!self.is_array()).then_some(self))
    }

    /// Numbers are floats if any is written as one.
    fn feature(self) -> Result<Option<FeatureKind>> {
        let Some(first) = self.values().next() else { return Ok(None) };
        let is_float = |json: Json<'_>| {
            !matches!(json.0, "true" | "false") && json.0.contains(['.', 'e', 'E', 'N', 'I'])
        };
        let integer = |json: Json<'_>| {
            let number = json.0.parse().or(json.0.parse::<bool>().map(i64::from));
            number.map_err(|_| err!("{json} is no int64"))
        };
        Ok(Some(if first.0.starts_with(['"', '{']) {
            let value = self.values().map(Json::bytes).collect::<Result<_>>()?;
            FeatureKind::Strings(BytesList { value })
        } else if self.values().any(is_float) {
            let value = self.values().map(|json| json.float(DType::F32)).collect::<Result<_>>()?;
            FeatureKind::Floats(FloatList { value })
        } else {
            let value = self.values().map(integer).collect::<Result<_>>()?;
            FeatureKind::Integers(Int64List { value })
        }))
    }
}
