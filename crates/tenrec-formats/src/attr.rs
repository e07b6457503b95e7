//! Attrs to and from their messages.

use std::collections::BTreeMap;

use tenrec_core::{Bytes, Result, bail};
use tenrec_ops::{AttrValue, Attrs, FunctionRef};
use tenrec_proto::{self as proto, Attr, ListValue, NameAttrList, TensorProto, dtype_from_number};

/// The attrs of a `NodeDef`, `FunctionDef` or `NameAttrList`.
pub type AttrMap = BTreeMap<String, proto::AttrValue>;

pub fn attrs_from_proto(attrs: AttrMap) -> Attrs {
    Attrs::distinct(attrs.into_iter().map(|(name, value)| (name.into(), attr_from_proto(value))))
}

/// What Tenrec cannot represent becomes [`AttrValue::Unreadable`].
pub fn attr_from_proto(attr: proto::AttrValue) -> AttrValue {
    // The oldest graphs write an empty list as no value at all.
    let attr = attr.value.unwrap_or_else(|| Attr::List(Box::default()));
    read(attr).unwrap_or_else(AttrValue::Unreadable)
}

fn read(attr: Attr) -> Result<AttrValue> {
    Ok(match attr {
        // Copied, so that a short string does not keep a whole file in memory.
        Attr::S(text) => Bytes::copy_from_slice(&text).into(),
        Attr::I(number) => number.into(),
        Attr::F(number) => number.into(),
        Attr::B(flag) => flag.into(),
        Attr::Type(number) => dtype_from_number(number)?.into(),
        Attr::Shape(shape) => shape.to_partial_shape()?.into(),
        Attr::Tensor(tensor) => tensor.to_value()?.stamped().into(),
        Attr::Placeholder(name) => AttrValue::Placeholder(name.into()),
        Attr::Func(f) => FunctionRef { name: f.name, attrs: attrs_from_proto(f.attr) }.into(),
        Attr::List(list) => {
            let items = (list.s.into_iter().map(Attr::S))
                .chain(list.i.into_iter().map(Attr::I))
                .chain(list.f.into_iter().map(Attr::F))
                .chain(list.b.into_iter().map(Attr::B))
                .chain(list.r#type.into_iter().map(Attr::Type))
                .chain(list.shape.into_iter().map(Attr::Shape))
                .chain(list.tensor.into_iter().map(|tensor| Attr::Tensor(tensor.into())))
                .chain(list.func.into_iter().map(Attr::Func));
            items.map(read).collect::<Result<_>>()?
        }
    })
}

pub fn attrs_to_proto(attrs: &Attrs) -> Result<AttrMap> {
    let entry = |(name, value): (&tenrec_ops::Name, _)| {
        let value = attr_to_proto(value).map_err(|e| e.within(format_args!("attr '{name}'")))?;
        Ok((name.to_string(), value))
    };
    attrs.iter().map(entry).collect()
}

pub fn attr_to_proto(attr: &AttrValue) -> Result<proto::AttrValue> {
    write(attr).map(Into::into)
}

fn write(attr: &AttrValue) -> Result<Attr> {
    Ok(match attr {
        AttrValue::String(text) => Attr::S(text.clone()),
        AttrValue::Int(number) => Attr::I(*number),
        AttrValue::Float(number) => Attr::F(*number),
        AttrValue::Bool(flag) => Attr::B(*flag),
        AttrValue::Type(dtype) => Attr::Type(*dtype as i32),
        AttrValue::Shape(shape) => Attr::Shape((&**shape).into()),
        AttrValue::Tensor(value) => Attr::Tensor(TensorProto::from_value(value)?.into()),
        AttrValue::Placeholder(name) => Attr::Placeholder(name.to_string()),
        AttrValue::Function(f) => {
            Attr::Func(NameAttrList { name: f.name.clone(), attr: attrs_to_proto(&f.attrs)? })
        }
        AttrValue::List(items) => Attr::List(write_list(items)?.into()),
        AttrValue::Unreadable(error) => return Err(error.clone()),
    })
}

fn write_list(items: &[AttrValue]) -> Result<ListValue> {
    let mut list = ListValue::default();
    for item in items {
        match write(item)? {
            Attr::S(text) => list.s.push(text),
            Attr::I(number) => list.i.push(number),
            Attr::F(number) => list.f.push(number),
            Attr::B(flag) => list.b.push(flag),
            Attr::Type(number) => list.r#type.push(number),
            Attr::Shape(shape) => list.shape.push(shape),
            Attr::Tensor(tensor) => list.tensor.push(*tensor),
            Attr::Func(function) => list.func.push(function),
            Attr::List(_) | Attr::Placeholder(_) => bail!("a list cannot hold {item}"),
        }
    }
    Ok(list)
}

#[cfg(test)]
mod tests {
    use tenrec_core::{Code, DType, PartialShape, Value};
    use tenrec_ops::attrs;

    use super::*;

    #[test]
    fn every_kind_survives_a_round_trip() {
        let function = FunctionRef { name: "f".into(), attrs: attrs! { "T" => DType::I8 } };
        let singles: [AttrValue; 8] = [
            "text".into(),
            (-3).into(),
            0.5.into(),
            true.into(),
            DType::C64.into(),
            PartialShape::from([None, Some(2)]).into(),
            Value::vector(&[1u16, 2]).unwrap().into(),
            function.into(),
        ];
        let lists = singles.clone().map(|item| AttrValue::from([item.clone(), item]));
        let others = [AttrValue::Placeholder("N".into()), Vec::<i64>::new().into()];
        for attr in singles.into_iter().chain(lists).chain(others) {
            assert_eq!(attr_from_proto(attr_to_proto(&attr).unwrap()), attr);
        }
    }

    #[test]
    fn an_unknown_type_is_kept_as_an_error() {
        let attr = attr_from_proto(Attr::Type(90).into());
        assert!(matches!(attr, AttrValue::Unreadable(e) if e.code() == Code::Unimplemented));
    }
}
