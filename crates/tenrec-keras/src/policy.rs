//! Dtype policies: the type that a layer computes in, and how its weights are quantized.

use serde_json::Value as Json;
use tenrec_core::{DType, Result, bail};

use crate::json::excerpt;

#[derive(Clone, Copy, Default)]
pub(crate) struct Policy {
    /// What floating-point inputs and weights are cast to. Operations cast nothing.
    pub compute: Option<DType>,
    /// `int8`, `int4`, or `int4_blocks` where blocks of rows have their own scale and zero.
    pub quantization: Option<&'static str>,
}

impl Policy {
    /// `dtype` is a name such as `mixed_float16` or `int8_from_float32`, or an object with one.
    pub fn parse(dtype: &Json) -> Result<Policy> {
        let config = &dtype["config"];
        let name =
            [dtype, &config["name"], &config["source_name"]].into_iter().find_map(Json::as_str);
        let (mode, name) = match name {
            None if dtype.is_null() => (None, "float32"),
            None => bail!(Unimplemented, "the dtype policy {} is not supported", excerpt(dtype)),
            Some(name) => match name.split_once("_from_") {
                Some((mode, source)) => (Some(mode), source),
                None => (config["mode"].as_str(), name),
            },
        };
        let quantization = match mode {
            None => None,
            Some("int8") => Some("int8"),
            Some("int4" | "int4/-1") => Some("int4"),
            Some(mode) if mode.starts_with("int4/") => Some("int4_blocks"),
            Some(mode) => bail!(Unimplemented, "quantization to {mode} is not supported"),
        };
        match DType::from_name(name.trim_start_matches("mixed_")) {
            Some(dtype) => Ok(Policy { compute: Some(dtype), quantization }),
            // What Keras 2 gives a layer whose type follows its first input.
            None if name == "_infer" => Ok(Policy::default()),
            None => bail!(Unimplemented, "the dtype policy '{name}' is not supported"),
        }
    }

    /// Casts are among floating-point types alone.
    pub fn float(self) -> Option<DType> {
        self.compute.filter(|dtype| dtype.is_float())
    }
}
