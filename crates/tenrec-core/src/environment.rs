//! Settings from environment variables.

use crate::{Result, bail};

/// `None` if it is unset or blank. An error names the variable.
pub fn variable<T>(name: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
    let text = std::env::var_os(name).unwrap_or_default();
    let text = text.to_string_lossy();
    let given = Some(text.trim()).filter(|text| !text.is_empty());
    given.map(parse).transpose().map_err(|error| error.within(name))
}

pub fn switch(text: &str) -> Result<bool> {
    match &text.to_lowercase()[..] {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" => Ok(false),
        _ => bail!("'{text}' is neither 1 nor 0"),
    }
}
