//! An op with its attrs, made once and run many times.

use serde_json::Value as Json;
use tenrec_core::{DType, Result, err};
use tenrec_ops::{AttrKind, AttrValue, Attrs, OpDef};
use tenrec_runtime::eager::{Callee, Context, Handles, Operation};

pub struct Op {
    def: &'static OpDef,
    pub(crate) attrs: Attrs,
}

impl Op {
    /// `attrs` is a JSON object, with types by name.
    pub fn new(name: &str, attrs: &str) -> Result<Op> {
        let def = tenrec_ops::find(name).ok_or_else(|| err!(NotFound, "there is no op {name}"))?;
        let json = serde_json::from_str(attrs).map_err(|error| err!("{error}"));
        let attrs = json.and_then(|json| parse_attrs(def, &json));
        Ok(Op { def, attrs: attrs.map_err(|error| error.within(name))? })
    }

    pub fn name(&self) -> &'static str {
        self.def.name
    }

    pub fn call(&self, context: &Context, inputs: Handles) -> Operation {
        Operation::complete(context.clone(), Callee::Op(self.def), self.attrs.clone(), inputs)
    }
}

fn parse_attrs(op: &OpDef, json: &Json) -> Result<Attrs> {
    let given = op.signature().attrs.iter().filter_map(|def| Some((def, json.get(def.name)?)));
    let attrs = given.map(|(def, json)| {
        let value = match json {
            Json::Array(items) => items.iter().map(|item| parse_attr(def.kind, item)).collect(),
            _ => parse_attr(def.kind, json),
        };
        let wrong =
            || err!("attr '{}' must be of kind {}, but is {json}", def.name, def.kind.name());
        Ok((def.name, value.ok_or_else(wrong)?))
    });
    attrs.collect()
}

fn parse_attr(kind: AttrKind, json: &Json) -> Option<AttrValue> {
    Some(match kind {
        AttrKind::Bool => json.as_bool()?.into(),
        AttrKind::Int => json.as_i64()?.into(),
        // JSON has no infinity or NaN, so they come as text.
        AttrKind::Float => (json.as_f64().or_else(|| json.as_str()?.parse().ok())? as f32).into(),
        AttrKind::String => json.as_str()?.into(),
        AttrKind::Type => DType::from_name(json.as_str()?)?.into(),
        _ => return None,
    })
}
