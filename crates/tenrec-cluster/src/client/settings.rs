//! How a client treats its workers.

use std::path::Path;
use std::time::Duration;

use tenrec_core::{Result, err};

use crate::Tls;
use crate::net::Route;

/// Longer waits are cut to this, which can be added to any instant.
const FOR_EVER: Duration = Duration::from_secs(1 << 28);

#[derive(Clone, Debug)]
pub struct Settings {
    /// The longest that a task may stay silent.
    pub time_limit: Duration,
    /// How long to wait for the replacement of a lost worker. Without it no journal is kept.
    pub recovery: Option<Duration>,
    pub tls: Option<Tls>,
}

fn variable(name: &str) -> Option<std::ffi::OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

fn seconds(name: &str) -> Result<Option<Duration>> {
    let parse = |text: std::ffi::OsString| {
        let number = text.to_str().and_then(|text| text.trim().parse().ok());
        let duration = number.and_then(|number| Duration::try_from_secs_f64(number).ok());
        let wrong = || err!("{name} is {text:?}, not a positive number of seconds");
        duration.filter(|duration| !duration.is_zero()).ok_or_else(wrong)
    };
    variable(name).map(parse).transpose()
}

impl Settings {
    pub fn from_environment() -> Result<Settings> {
        let tls = variable("TENREC_CLUSTER_TLS").map(|folder| Tls::from_folder(Path::new(&folder)));
        Ok(Settings {
            time_limit: seconds("TENREC_CLUSTER_TIMEOUT")?.unwrap_or(Duration::from_secs(30)),
            recovery: seconds("TENREC_CLUSTER_RECOVERY")?,
            tls: tls.transpose()?,
        })
    }

    pub(crate) fn route(&self) -> Route {
        Route { time_limit: bounded(self.time_limit), tls: self.tls.clone(), may_connect: true }
    }
}

pub(super) fn bounded(wait: Duration) -> Duration {
    wait.clamp(Duration::from_millis(1), FOR_EVER)
}
