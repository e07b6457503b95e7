//! JSON as Python and Keras write it.

use serde_json::Value as Json;
use tenrec_core::{Result, ensure, err};

/// The parsed form is many times the size of the text.
pub(crate) const MAX_CONFIG: u64 = 64 << 20;

/// Also reads `Infinity` and `NaN`, which Python writes although JSON has no such words.
pub(crate) fn parse_json(text: &[u8]) -> Result<Json> {
    let fits = text.len() as u64 <= MAX_CONFIG;
    ensure!(fits, ResourceExhausted, "the configuration is over the limit of 64 MiB");
    let mut rest = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let (mut strict, mut is_quoted) = (Vec::with_capacity(rest.len()), false);
    while let [first, ..] = rest {
        let (length, replacement): (_, &[u8]) = match rest {
            [b'\\', _, ..] => (2, &rest[..2]),
            _ if is_quoted => (1, &rest[..1]),
            _ if rest.starts_with(b"Infinity") => (8, b"1e300"),
            _ if rest.starts_with(b"NaN") => (3, b"\"NaN\""),
            _ => (1, &rest[..1]),
        };
        is_quoted ^= *first == b'"';
        strict.extend_from_slice(replacement);
        rest = &rest[length..];
    }
    serde_json::from_slice(&strict)
        .map_err(|error| err!(DataLoss, "the file is truncated or corrupt ({error})"))
}

/// Replaces tuples, arrays and shapes by plain lists.
pub(crate) fn unwrap_containers(json: &mut Json) {
    if let Some("__tuple__" | "__numpy__" | "__tensor__" | "__bytes__" | "TensorShape") =
        json["class_name"].as_str()
    {
        let content = match json.get("items") {
            Some(_) => json.get_mut("items"),
            None => json.get_mut("config").map(|config| match config.is_object() {
                true => &mut config["value"],
                false => config,
            }),
        };
        *json = content.map(Json::take).unwrap_or_default();
    }
    if json["type"] == "ndarray" {
        *json = json["value"].take();
    }
    match json {
        Json::Array(items) => items.iter_mut().for_each(unwrap_containers),
        Json::Object(members) => members.values_mut().for_each(unwrap_containers),
        _ => {}
    }
}

/// The items of a list. Anything else has none.
pub(crate) fn items(json: &Json) -> &[Json] {
    json.as_array().map_or(&[], Vec::as_slice)
}

/// Whether a setting is given and not `false`.
pub(crate) fn is_on(json: &Json) -> bool {
    !matches!(json, Json::Null | Json::Bool(false))
}

/// Short enough for a message.
pub(crate) fn excerpt(json: &Json) -> String {
    json.to_string().chars().take(80).collect()
}
