//! The names of devices, and requests that match them.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::fmt;
use std::sync::{Mutex, PoisonError};

use tenrec_core::{Result, ensure, err};

/// A full name, such as `/job:localhost/replica:0/task:0/device:CPU:0`. It is interned, so a
/// handle carries it for free and may outlive its context.
#[derive(Clone, Copy, Eq)]
pub struct DeviceName(&'static &'static CStr);

/// Names are never freed, and some come from the network.
const MAX_NAMES: usize = 1 << 17;
const MAX_NAME_LENGTH: usize = 1024;

static HOST: &CStr = c"/job:localhost/replica:0/task:0/device:CPU:0";

impl DeviceName {
    /// The first CPU of this process.
    pub const HOST: DeviceName = DeviceName(&HOST);

    pub fn intern(name: &str) -> Result<DeviceName> {
        static NAMES: Mutex<BTreeMap<&str, DeviceName>> = Mutex::new(BTreeMap::new());
        if name == DeviceName::HOST.as_str() {
            return Ok(DeviceName::HOST);
        }
        let mut names = NAMES.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&known) = names.get(name) {
            return Ok(known);
        }
        ensure!(name.len() <= MAX_NAME_LENGTH, "a device name has {} bytes", name.len());
        ensure!(names.len() < MAX_NAMES, ResourceExhausted, "there are too many device names");
        let text = CString::new(name).map_err(|_| err!("device name {name:?} contains a NUL"))?;
        let new = DeviceName(Box::leak(Box::new(&*Box::leak(text.into_boxed_c_str()))));
        names.insert(new.as_str(), new);
        Ok(new)
    }

    pub fn as_str(self) -> &'static str {
        self.0.to_str().unwrap_or_default()
    }

    pub fn as_c_str(self) -> &'static CStr {
        self.0
    }
}

impl PartialEq for DeviceName {
    #[inline]
    fn eq(&self, other: &DeviceName) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl std::hash::Hash for DeviceName {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        std::ptr::hash(self.0, state);
    }
}

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl fmt::Debug for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A device name of which any part may be left open, such as `GPU:0` or `/job:worker/cpu:*`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeviceSpec {
    pub job: Option<String>,
    pub replica: Option<u32>,
    pub task: Option<u32>,
    pub kind: Option<String>,
    pub index: Option<u32>,
}

/// A part of a name: `None` if it is malformed, and `Some(None)` for `*`.
type Part<T> = Option<Option<T>>;

fn word(text: &str) -> Part<String> {
    let valid = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if text == "*" { Some(None) } else { valid.then(|| Some(text.into())) }
}

fn number(text: &str) -> Part<u32> {
    if text == "*" { Some(None) } else { text.parse().ok().map(Some) }
}

impl DeviceSpec {
    pub fn parse(text: &str) -> Result<DeviceSpec> {
        let mut spec = DeviceSpec::default();
        for part in text.split('/').filter(|part| !part.is_empty()) {
            spec.read(part).ok_or_else(|| {
                err!(
                    "'{text}' is not a device name such as 'CPU:0' or '/job:a/task:1/device:GPU:0'"
                )
            })?;
        }
        Ok(spec)
    }

    fn read(&mut self, part: &str) -> Option<()> {
        match part.split_once(':')? {
            ("job", job) => self.job = word(job)?,
            ("replica", replica) => self.replica = number(replica)?,
            ("task", task) => self.task = number(task)?,
            ("device", device) => {
                let (kind, index) = device.split_once(':').unwrap_or((device, "*"));
                (self.kind, self.index) = (word(kind)?, number(index)?);
            }
            (kind, index) => (self.kind, self.index) = (word(kind)?, number(index)?),
        }
        if let Some(kind) = self.kind.as_mut().filter(|kind| matches!(&kind[..], "cpu" | "gpu")) {
            kind.make_ascii_uppercase();
        }
        Some(())
    }

    /// Whether no part is left open.
    pub fn is_complete(&self) -> bool {
        [self.replica, self.task, self.index].iter().all(Option::is_some)
            && self.job.is_some()
            && self.kind.is_some()
    }

    /// Whether it asks for a GPU, and not for another task's.
    pub(crate) fn may_be_local_gpu(&self) -> bool {
        self.kind.as_deref() == Some("GPU")
            && self.job.as_deref().is_none_or(|job| job == "localhost")
            && [self.replica, self.task].iter().all(|part| part.unwrap_or(0) == 0)
    }

    /// Whether `device` has every part that this gives.
    pub fn matches(&self, device: &DeviceSpec) -> bool {
        fn fits<T: PartialEq>(wanted: &Option<T>, actual: &Option<T>) -> bool {
            wanted.is_none() || wanted == actual
        }
        fits(&self.index, &device.index)
            && fits(&self.kind, &device.kind)
            && fits(&self.task, &device.task)
            && fits(&self.replica, &device.replica)
            && fits(&self.job, &device.job)
    }
}

/// TensorFlow's normal form, such as `/device:CPU:1`.
impl fmt::Display for DeviceSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.job.iter().try_for_each(|job| write!(f, "/job:{job}"))?;
        self.replica.iter().try_for_each(|replica| write!(f, "/replica:{replica}"))?;
        self.task.iter().try_for_each(|task| write!(f, "/task:{task}"))?;
        match (&self.kind, self.index) {
            (None, None) => Ok(()),
            (Some(kind), None) => write!(f, "/device:{kind}:*"),
            (kind, Some(index)) => write!(f, "/device:{}:{index}", kind.as_deref().unwrap_or("*")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_normalised() {
        for (text, normal) in [
            ("", ""),
            ("/cpu:1", "/device:CPU:1"),
            ("GPU:0", "/device:GPU:0"),
            ("/device:gpu", "/device:GPU:*"),
            ("/task:2/job:worker/replica:*", "/job:worker/task:2"),
            (DeviceName::HOST.as_str(), DeviceName::HOST.as_str()),
        ] {
            assert_eq!(DeviceSpec::parse(text).unwrap().to_string(), normal);
        }
        for text in ["not a device", "CPU", "CPU:-1", "/job:1", "/device:CPU:0:0", "/task:x"] {
            assert!(DeviceSpec::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn open_parts_match_anything() {
        let host = DeviceSpec::parse(DeviceName::HOST.as_str()).unwrap();
        let matches = |text| DeviceSpec::parse(text).unwrap().matches(&host);
        assert!(host.is_complete() && matches("cpu:*") && matches("/job:localhost"));
        assert!(!matches("CPU:1") && !matches("/job:worker/cpu:0"));
    }
}
