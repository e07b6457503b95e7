//! `TensorFlowOpLayer`, in which TensorFlow 2.0 to 2.3 kept one op with its constant inputs.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value as Json;
use tenrec_core::{Bytes, DType, Result, ensure, err};
use tenrec_ops::{AttrValue, Attrs};

use crate::call::Call;
use crate::definition::{Definition, branching};
use crate::json::{excerpt, items};
use crate::tensor::Tensor;

pub(crate) const LAYERS: &[Definition] =
    &[branching("TensorFlowOpLayer", "node_def constants", raw).operation()];

fn raw(cx: Call<'_>) -> Result<Vec<Tensor<'_>>> {
    let (node, mut attrs) = (cx.get("node_def"), Attrs::default());
    let name = node.member("op").text()?;
    let op = tenrec_ops::find(name).filter(|op| !op.is_stateful);
    let op = op.ok_or_else(|| err!(Unimplemented, "the op {name} is not supported in a layer"))?;
    let members = node.json["attr"].as_object().into_iter().flatten();
    for (key, json) in
        members.filter(|(key, _)| op.signature().attrs.iter().any(|it| it.name == *key))
    {
        let unknown = || err!(Unimplemented, "the attr {key}={} is not supported", excerpt(json));
        attrs.set(key.clone(), attr(json).ok_or_else(unknown)?);
    }
    let (call, mut computed) = (op.bind(&attrs)?, cx.inputs()?.into_iter());
    let input = |(position, port): (usize, &tenrec_ops::Port)| match cx
        .get("constants")
        .member(&position.to_string())
        .given()
    {
        Some(constant) => constant.tensor_of(port.dtype),
        None => computed.next().ok_or_else(|| err!("input {position} is missing")),
    };
    let inputs = call.inputs.iter().enumerate().map(input).collect::<Result<Vec<_>>>()?;
    ensure!(computed.next().is_none(), "it has too many inputs");
    let argument = |it: &tenrec_ops::ArgDef| call.input_span(it.name).map(|span| &inputs[span]);
    let arguments = op.signature().inputs.iter().map(argument).collect::<Result<Vec<_>>>()?;
    let first = cx.graph.node(name, &arguments, attrs);
    Ok((0..call.outputs.len()).map(|index| first.output(index)).collect())
}

/// From Protobuf's JSON, which has integers as text and bytes in Base64.
fn attr(json: &Json) -> Option<AttrValue> {
    let one = |kind: &str, json: &Json| -> Option<AttrValue> {
        Some(match kind {
            "b" => json.as_bool()?.into(),
            "i" => json.as_i64().or_else(|| json.as_str()?.parse().ok())?.into(),
            "f" => (json.as_f64()? as f32).into(),
            "s" => Bytes::from(STANDARD.decode(json.as_str()?).ok()?).into(),
            "type" => match json.as_str()?.strip_prefix("DT_")? {
                "FLOAT" => DType::F32,
                "DOUBLE" => DType::F64,
                "HALF" => DType::F16,
                name => DType::from_name(&name.to_ascii_lowercase())?,
            }
            .into(),
            _ => return None,
        })
    };
    match json.as_object()?.iter().next()? {
        (kind, list) if kind == "list" => {
            let lists = list.as_object()?.iter();
            lists.flat_map(|(kind, list)| items(list).iter().map(|item| one(kind, item))).collect()
        }
        (kind, value) => one(kind, value),
    }
}
