//! A setting of a layer or an argument of its call, read as what the layer needs.

use serde_json::Value as Json;
use tenrec_core::{Bytes, DType, Error, MAX_RANK, Result, Value, err};

use crate::call::Call;
use crate::json::{excerpt, items};
use crate::tensor::Tensor;
use crate::wiring::TENSOR;

#[derive(Clone, Copy)]
pub(crate) struct Setting<'a> {
    pub key: &'static str,
    pub json: &'a Json,
    pub call: Call<'a>,
}

impl<'a> Setting<'a> {
    /// The error for a value that the layer cannot use.
    pub fn refusal(self) -> Error {
        match self.json {
            Json::Null => err!("the setting {} is missing", self.key),
            json => err!(Unimplemented, "{}={} is not supported", self.key, excerpt(json)),
        }
    }

    fn or_refuse<T>(self, found: Option<T>) -> Result<T> {
        found.ok_or_else(|| self.refusal())
    }

    pub fn given(self) -> Option<Self> {
        (!self.json.is_null()).then_some(self)
    }

    pub fn member(self, key: &str) -> Self {
        Setting { json: &self.json[key], ..self }
    }

    /// The items of a list. One value is a list of itself, and no value an empty one.
    pub fn items(self) -> Vec<Self> {
        match self.json {
            Json::Array(list) => list.iter().map(|json| Setting { json, ..self }).collect(),
            _ => self.given().into_iter().collect(),
        }
    }

    /// It fits 32 bits, so that arithmetic on a few cannot overflow.
    pub fn int(self) -> Result<i64> {
        let whole = self.json.as_f64().filter(|n| n.fract() == 0.0 && n.abs() <= i32::MAX.into());
        self.or_refuse(whole.map(|number| number as i64))
    }

    /// An integer above 0.
    pub fn count(self) -> Result<i64> {
        self.or_refuse(self.int().ok().filter(|&count| count > 0))
    }

    /// At most two for each axis that a tensor can have, from lists of any depth.
    pub fn ints(self) -> Result<Vec<i64>> {
        let flat = |item: Self| match item.json.is_array() {
            true => item.ints(),
            false => Ok(vec![item.int()?]),
        };
        let numbers = self.items().into_iter().map(flat).collect::<Result<Vec<_>>>()?.concat();
        self.or_refuse((numbers.len() <= 2 * MAX_RANK).then_some(numbers))
    }

    /// `length` integers from `least` up. Fewer stand for as many each, as one does for all.
    pub fn tuple(self, length: usize, least: i64) -> Result<Vec<i64>> {
        let numbers = self.ints()?;
        let is_valid = !numbers.is_empty()
            && length.is_multiple_of(numbers.len())
            && numbers.iter().all(|&number| number >= least);
        let spread = || (0..length).map(|at| numbers[at * numbers.len() / length]).collect();
        self.or_refuse(is_valid.then(spread))
    }

    /// A count for each of `rank` spatial axes. TensorFlow's functions add a 1 at both ends.
    pub fn spatial(self, rank: usize) -> Result<Vec<i64>> {
        match &self.ints()?[..] {
            [1, inner @ .., 1] if inner.len() == rank => {
                Ok(self.tuple(rank + 2, 1)?[1..=rank].into())
            }
            _ => self.tuple(rank, 1),
        }
    }

    /// Axes of `x`, sorted and counted from the front. No value means all.
    pub fn axes(self, x: Tensor<'_>) -> Result<Vec<i64>> {
        let listed = self.given().map_or(Ok(Vec::from_iter(0..x.rank())), Setting::ints)?;
        let axes = Vec::from_iter(listed.into_iter().map(|axis| x.axis(axis)));
        Ok((0..x.rank()).filter(|axis| axes.contains(axis)).collect())
    }

    pub fn float(self) -> Result<f64> {
        self.or_refuse(number(self.json))
    }

    pub fn text(self) -> Result<&'a str> {
        self.or_refuse(self.json.as_str())
    }

    /// Its position among `options`. No value means the first.
    pub fn choice(self, options: &[&str]) -> Result<usize> {
        let text = self.given().map_or(Ok(options[0]), Setting::text)?;
        self.or_refuse(options.iter().position(|option| option.eq_ignore_ascii_case(text)))
    }

    pub fn dtype_or(self, default: DType) -> Result<DType> {
        self.given().map_or(Ok(default), |it| it.or_refuse(DType::from_name(it.text()?)))
    }

    /// The tensor, if it is one and no constant of the configuration.
    pub fn computed(self) -> Option<Tensor<'a>> {
        self.call.tensors.get(usize::try_from(self.json[TENSOR].as_u64()?).ok()?).copied()
    }

    pub fn tensor(self) -> Result<Tensor<'a>> {
        self.computed().map_or_else(|| self.tensor_of(self.natural_dtype()), Ok)
    }

    pub fn tensor_of(self, dtype: DType) -> Result<Tensor<'a>> {
        let graph = self.call.graph;
        match (self.computed(), self.value(dtype)) {
            (Some(tensor), _) => Ok(tensor.cast(dtype)),
            (_, Ok(value)) => Ok(graph.constant(Ok(value))),
            _ if self.json.is_array() => Ok(graph.stack(&self.each_of(dtype)?, 0)),
            (_, Err(error)) => Err(error),
        }
    }

    /// A tensor for each item.
    pub fn each_of(self, dtype: DType) -> Result<Vec<Tensor<'a>>> {
        self.items().into_iter().map(|item| item.tensor_of(dtype)).collect()
    }

    /// The tensors of nested lists and dictionaries, in the order in which Keras flattens them.
    pub fn tensors(self) -> Result<Vec<Tensor<'a>>> {
        let inner = |item: Self| match item.json.is_array() && !has_tensor(item.json) {
            true => Ok(vec![item.tensor()?]),
            false => item.tensors(),
        };
        let nested = match self.json {
            Json::Object(map) if self.computed().is_none() => {
                map.values().map(|json| Setting { json, ..self }).collect()
            }
            Json::Array(_) | Json::Null => self.items(),
            _ => return Ok(vec![self.tensor()?]),
        };
        Ok(nested.into_iter().map(inner).collect::<Result<Vec<_>>>()?.concat())
    }

    /// The type that TensorFlow would give it.
    pub fn natural_dtype(self) -> DType {
        match (self.computed(), self.json) {
            (Some(tensor), _) => tensor.dtype(),
            (_, Json::Array(_)) => {
                let dtypes = self.items().into_iter().map(Setting::natural_dtype);
                dtypes.min_by_key(|&dtype| dtype == DType::I32).unwrap_or(DType::I32)
            }
            (_, Json::Bool(_)) => DType::Bool,
            (_, Json::String(text)) if text != "NaN" => DType::String,
            (_, json) if json.is_i64() => DType::I32,
            _ => DType::F32,
        }
    }

    /// A constant from nested lists.
    pub fn value(self, dtype: DType) -> Result<Value> {
        let (mut shape, mut level) = (Vec::new(), vec![self.json]);
        while let Some(Json::Array(first)) = level.first() {
            let is_even = level.iter().all(|it| it.is_array() && items(it).len() == first.len());
            shape.push(self.or_refuse(is_even.then_some(first.len()))?);
            level = level.into_iter().flat_map(items).collect();
        }
        let elements = level.into_iter();
        if dtype == DType::String {
            let text = |json: &Json| Some(Bytes::copy_from_slice(json.as_str()?.as_bytes()));
            Value::from_strings(shape, self.or_refuse(elements.map(text).collect())?)
        } else if dtype.is_float() {
            let numbers: Vec<_> = self.or_refuse(elements.map(number).collect())?;
            Value::from_f64s(dtype, shape, &numbers)
        } else {
            let whole = |json: &Json| json.as_i64().or_else(|| Some(number(json)? as i64));
            let numbers: Vec<_> = self.or_refuse(elements.map(whole).collect())?;
            Value::from_i64s(dtype, shape, &numbers)
        }
    }
}

fn number(json: &Json) -> Option<f64> {
    match json {
        Json::Bool(truth) => Some(u8::from(*truth).into()),
        _ if json == "NaN" => Some(f64::NAN),
        _ => json.as_f64(),
    }
}

fn has_tensor(json: &Json) -> bool {
    json.is_object() || items(json).iter().any(has_tensor)
}
