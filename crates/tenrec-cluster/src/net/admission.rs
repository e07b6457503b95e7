//! Whose connections a worker accepts.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;
use std::time::Duration;

use ipnet::IpNet;
use tenrec_core::{Error, Result, ensure};
use tokio::net::lookup_host;
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

/// Names are looked up again when a stranger calls, since a task may start late or move.
const LOOKUP_PERIOD: Duration = Duration::from_secs(1);
const LOOKUP_LIMIT: Duration = Duration::from_secs(5);
/// How long an address stays admitted after its name has moved on.
const LOOKUP_LIFETIME: Duration = Duration::from_secs(60);

/// A network such as `10.0.0.0/8`, an address, or a host's name.
#[derive(Clone, Debug, PartialEq)]
pub enum Hosts {
    Network(IpNet),
    Name(String),
}

impl Hosts {
    /// The host in a task's `host:port`.
    pub fn of_task(address: &str) -> Hosts {
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
        let host = host.trim_matches(['[', ']']);
        host.parse().unwrap_or_else(|_| Hosts::Name(host.into()))
    }
}

impl FromStr for Hosts {
    type Err = Error;

    fn from_str(text: &str) -> Result<Hosts> {
        let address = text.parse().map(|address: IpAddr| address.to_canonical().into());
        if let Ok(network) = address.or_else(|_| text.parse()) {
            return Ok(Hosts::Network(network));
        }
        let is_name = text.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
            && text.contains(char::is_alphabetic);
        ensure!(is_name, "that is not a network such as 10.0.0.0/8, an address or a host's name");
        Ok(Hosts::Name(text.into()))
    }
}

/// The peers that are served: by default, only those on loopback.
#[derive(Debug)]
pub struct Admission {
    networks: Vec<IpNet>,
    names: Vec<String>,
    /// When the names were last looked up, and their addresses then.
    lookup: Mutex<Option<(Instant, Vec<IpAddr>)>>,
}

impl Default for Admission {
    fn default() -> Admission {
        let loopback = IpNet::new_assert(Ipv4Addr::LOCALHOST.into(), 8);
        Admission::of([loopback, IpAddr::from(Ipv6Addr::LOCALHOST).into()])
    }
}

impl Admission {
    pub(crate) fn of(networks: impl Into<Vec<IpNet>>) -> Admission {
        Admission { networks: networks.into(), names: Vec::new(), lookup: Mutex::default() }
    }

    /// For a worker that knows its peers by their certificates.
    pub fn everyone() -> Admission {
        let any = [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
        Admission::of(any.map(|address| IpNet::new_assert(address, 0)))
    }

    /// The same, and `more`.
    pub fn with(mut self, more: impl IntoIterator<Item = Hosts>) -> Admission {
        for hosts in more {
            match hosts {
                Hosts::Network(network) => self.networks.push(network),
                Hosts::Name(name) => self.names.push(name),
            }
        }
        self
    }

    pub(crate) async fn admits(&self, peer: IpAddr) -> bool {
        // A socket that listens on `::` shows IPv4 peers as `::ffff:a.b.c.d`.
        let peer = peer.to_canonical();
        self.networks.iter().any(|network| network.contains(&peer))
            || (!self.names.is_empty() && self.is_named(peer).await)
    }

    async fn is_named(&self, peer: IpAddr) -> bool {
        let (arrival, mut lookup) = (Instant::now(), self.lookup.lock().await);
        if let Some((time, addresses)) = &*lookup {
            let is_listed = addresses.contains(&peer) && time.elapsed() < LOOKUP_LIFETIME;
            if is_listed || *time > arrival {
                return is_listed;
            }
            sleep_until(*time + LOOKUP_PERIOD).await;
        }
        let ask = |name: &String| timeout(LOOKUP_LIMIT, lookup_host((name.clone(), 0)));
        let (time, answers) = (Instant::now(), JoinSet::from_iter(self.names.iter().map(ask)));
        let found = answers.join_all().await.into_iter().flatten().flatten().flatten();
        lookup.insert((time, found.map(|it| it.ip().to_canonical()).collect())).1.contains(&peer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::block_on;

    fn admits(admission: &Admission, peer: &str) -> bool {
        block_on(async { Ok(admission.admits(peer.parse().unwrap()).await) }).unwrap()
    }

    #[test]
    fn only_loopback_and_the_listed_hosts_are_admitted() {
        let tasks = ["192.0.2.4:2222", "[2001:db8::4]:2222", "0.0.0.0:2222"].map(Hosts::of_task);
        let listed = Admission::default().with(tasks).with("198.51.100.7/24".parse());
        for peer in ["127.0.0.1", "127.8.0.1", "::1", "::ffff:127.0.0.1"] {
            assert!(admits(&Admission::default(), peer) && admits(&listed, peer), "{peer}");
        }
        for peer in ["192.0.2.4", "::ffff:192.0.2.4", "2001:db8::4", "198.51.100.200"] {
            assert!(!admits(&Admission::default(), peer) && admits(&listed, peer), "{peer}");
        }
        for peer in ["192.0.2.5", "2001:db8::5", "198.51.101.7"] {
            assert!(!admits(&listed, peer) && admits(&Admission::everyone(), peer), "{peer}");
        }
    }

    #[test]
    fn a_name_stands_for_its_addresses() {
        let named = Admission::of([]).with([Hosts::of_task("localhost:2222")]);
        assert!(!admits(&named, "192.0.2.4") && admits(&named, "127.0.0.1"));
    }

    #[test]
    fn a_mistyped_network_is_not_taken_for_a_name() {
        for text in ["", "10.0.0", "10.0.0.0/33", "10.0.0.*", "10.0.0.4:2222", "host:2222"] {
            assert!(text.parse::<Hosts>().is_err(), "{text}");
        }
    }
}
