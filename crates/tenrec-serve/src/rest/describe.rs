//! A model's status and metadata, as protobuf's JSON spells them: an int64 is a string.

use std::collections::BTreeMap;

use serde_json::{Map, Value as Json, json};
use tenrec_core::{DType, Error, Result};
use tenrec_proto::{SignatureDef, TensorInfo, decode, dtype_from_number};

use crate::metrics::code_name;
use crate::models::State;
use crate::servable::Servable;

pub fn status(versions: &[(i64, State)]) -> Json {
    let versions = versions.iter().map(|(version, state)| {
        let (code, message) =
            (state.error().map(Error::code), state.error().map_or("", Error::message));
        json!({
            "version": version.to_string(),
            "state": state.number_and_name().1,
            "status": { "error_code": code_name(code), "error_message": message },
        })
    });
    json!({ "model_version_status": Json::from_iter(versions) })
}

pub fn metadata(servable: &Servable) -> Result<Json> {
    let mut signatures = Map::new();
    for (name, encoded) in &servable.signature_defs.signature_def {
        let SignatureDef { inputs, outputs, method_name } = decode(encoded.clone().into())?;
        let side = |infos: BTreeMap<String, TensorInfo>| {
            Map::from_iter(infos.into_iter().map(|(name, info)| (name, tensor_info(&info))))
        };
        let def =
            json!({ "inputs": side(inputs), "outputs": side(outputs), "method_name": method_name });
        signatures.insert(name.clone(), def);
    }
    let version = servable.version.to_string();
    Ok(json!({
        "model_spec": { "name": servable.name, "signature_name": "", "version": version },
        "metadata": { "signature_def": { "signature_def": signatures } },
    }))
}

fn tensor_info(info: &TensorInfo) -> Json {
    let dtype = match dtype_from_number(info.dtype) {
        Ok(DType::F32) => "FLOAT".into(),
        Ok(DType::F64) => "DOUBLE".into(),
        Ok(DType::F16) => "HALF".into(),
        Ok(dtype) => dtype.name().to_uppercase(),
        Err(_) => "INVALID".into(),
    };
    let mut json = json!({ "dtype": format!("DT_{dtype}") });
    if let Some(shape) = &info.tensor_shape {
        let dims = shape.dim.iter().map(|dim| json!({ "size": dim.size.to_string(), "name": "" }));
        json["tensor_shape"] =
            json!({ "dim": Json::from_iter(dims), "unknown_rank": shape.unknown_rank });
    }
    if let Some(sparse) = &info.coo_sparse {
        json["coo_sparse"] = json!({
            "values_tensor_name": sparse.values_tensor_name,
            "indices_tensor_name": sparse.indices_tensor_name,
            "dense_shape_tensor_name": sparse.dense_shape_tensor_name,
        });
    } else if let Some(composite) = &info.composite_tensor {
        let components = Json::from_iter(composite.components.iter().map(tensor_info));
        json["composite_tensor"] = json!({ "components": components });
    } else {
        json["name"] = json!(info.name);
    }
    json
}
