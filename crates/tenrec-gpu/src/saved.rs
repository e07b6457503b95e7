//! What a user has settled for good, in `settings.json` in their config folder.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::PathBuf;

use serde_json::{Map, Value, json};
use tenrec_core::{Error, Result, ensure, err};

use crate::{Info, files};

const VERSION: u64 = 1;

/// The file's content. Keys that this release does not know are kept.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Saved(Map<String, Value>);

impl Saved {
    pub fn path() -> Option<PathBuf> {
        Some(files::config_folder()?.join("settings.json"))
    }

    /// Without a file that this user may read, nothing is settled. A damaged one is `DataLoss`.
    pub fn load() -> Result<Saved> {
        let Some(path) = Saved::path() else { return Ok(Saved::default()) };
        let absent = [ErrorKind::NotFound, ErrorKind::NotADirectory, ErrorKind::PermissionDenied];
        match std::fs::read(&path) {
            Err(error) if absent.contains(&error.kind()) => Ok(Saved::default()),
            read => read.map_err(Error::from).and_then(|text| Saved::parse(&text)),
        }
        .map_err(|error| error.within(path.display()))
    }

    pub fn parse(text: &[u8]) -> Result<Saved> {
        let damaged = |fault: &dyn std::fmt::Display| {
            err!(DataLoss, "{fault}: delete it, or run `tenrec devices --set-default CPU:0`")
        };
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        let saved = Saved(serde_json::from_slice(text).map_err(|error| damaged(&error))?);
        let version = saved.0.get("version").and_then(Value::as_u64);
        let version = version.ok_or_else(|| damaged(&"it has no version"))?;
        ensure!(version <= VERSION, FailedPrecondition, "version {version} needs a newer Tenrec");
        match (saved.0.get("device"), saved.0.get("avoided")) {
            (None | Some(Value::String(_)), None | Some(Value::Object(_))) => Ok(saved),
            _ => Err(damaged(&"'device' is not a string, or 'avoided' not an object")),
        }
    }

    /// Changes the file, and returns its path. A damaged one is kept as `settings.damaged`.
    pub fn edit(change: impl FnOnce(&mut Saved)) -> Result<PathBuf> {
        let path = Saved::path().ok_or_else(|| err!(NotFound, "this user has no config folder"))?;
        let blame = |error: std::io::Error| Error::from(error).within(path.display());
        let mut saved = match Saved::load() {
            Err(error) if error.code() == tenrec_core::Code::DataLoss => {
                std::fs::rename(&path, path.with_extension("damaged")).map_err(blame)?;
                Saved::default()
            }
            loaded => loaded?,
        };
        change(&mut saved);
        saved.0.insert("version".into(), VERSION.into());
        let text = format!("{:#}\n", Value::Object(saved.0));
        tenrec_fs::replace(&path, text.as_bytes())?;
        Ok(path)
    }

    /// The default device, in the user's words.
    pub fn device(&self) -> Option<&str> {
        self.0.get("device")?.as_str()
    }

    pub fn set_device(&mut self, name: &str) {
        self.0.insert("device".into(), name.into());
    }

    /// The shaders that were found wrong with this very version of this driver.
    pub fn avoided(&self, info: &Info) -> Vec<String> {
        let names = self.0.get("avoided").and_then(|all| all.get(info.identity())?.as_array());
        names.into_iter().flatten().filter_map(Value::as_str).map(String::from).collect()
    }

    /// Adds to those.
    pub fn avoid(&mut self, info: &Info, names: &[String]) {
        let names = BTreeSet::from_iter(self.avoided(info).into_iter().chain(names.to_vec()));
        self.0.entry("avoided").or_insert(json!({}))[info.identity()] = json!(names);
    }
}

#[cfg(test)]
mod tests {
    use tenrec_core::Code;

    use super::*;

    #[test]
    fn version_1_stays_readable() {
        let saved = Saved::parse(include_bytes!("../tests/settings-1.json")).unwrap();
        assert_eq!(saved.device(), Some("opencl"));
        assert_eq!(saved.0["avoided"]["Iris (opencl) 23.17"], json!(["matmul-tiled"]));
        assert!(Saved::parse(b"\xef\xbb\xbf{\"version\": 1}\r\n").unwrap().device().is_none());
    }

    #[test]
    fn what_cannot_be_understood_is_refused() {
        let code = |text: &str| Saved::parse(text.as_bytes()).unwrap_err().code();
        for text in ["", "[]", "{}", r#"{"version":1,"device":0}"#, r#"{"version":1,"avoided":[]}"#]
        {
            assert_eq!(code(text), Code::DataLoss, "{text}");
        }
        assert_eq!(code(r#"{"version":2}"#), Code::FailedPrecondition);
    }
}
