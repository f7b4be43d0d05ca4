//! The addresses behind the server's name, or its proxy's. A lookup that fails or lags leaves the last good ones.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use hyper_util::client::legacy::connect::dns::Name;
use tokio::sync::watch;
use tokio::time::timeout;

/// Long enough for the C library to pass over two dead name servers, twice.
const LOOKUP_DEADLINE: Duration = Duration::from_secs(25);
/// How long a connection waits for a new answer when it has an old one.
const FRESH_ANSWER_WAIT: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Resolved {
    /// In the order in which to try them.
    pub addresses: Vec<IpAddr>,
    /// Why the last lookup that ended gave none.
    pub failure: Option<String>,
    is_under_way: bool,
}

impl Resolved {
    /// Addresses that are still in the answer keep the order that `try_first` and `try_last` gave them.
    fn note_answer(&mut self, answer: Result<Vec<IpAddr>, String>) {
        self.is_under_way = false;
        self.failure = answer.as_ref().err().cloned();
        let Ok(found) = answer else { return };
        self.addresses.retain(|address| found.contains(address));
        for address in found {
            if !self.addresses.contains(&address) {
                self.addresses.push(address);
            }
        }
    }
}

#[derive(Clone, Default)]
pub struct DnsCache(watch::Sender<BTreeMap<String, Resolved>>);

impl DnsCache {
    /// What is known of `host`, which may be an address as a URL spells it.
    pub fn known(&self, host: &str) -> Resolved {
        match literal(host) {
            Some(address) => Resolved { addresses: vec![address], ..Resolved::default() },
            None => self.0.borrow().get(host).cloned().unwrap_or_default(),
        }
    }

    /// Gives addresses from an earlier run to a name that has none yet.
    pub fn remember(&self, host: &str, addresses: &[IpAddr]) {
        self.0.send_modify(|names| {
            let resolved = names.entry(host.to_owned()).or_default();
            if resolved.addresses.is_empty() {
                resolved.addresses = addresses.to_vec();
            }
        });
    }

    /// Wakes when a lookup starts or ends.
    pub fn subscribe(&self) -> watch::Receiver<BTreeMap<String, Resolved>> {
        self.0.subscribe()
    }

    /// Starts a lookup, unless one is under way, so that hung lookups do not pile up.
    pub fn refresh(&self, host: &str) {
        if !is_name(host) || self.known(host).is_under_way {
            return;
        }
        self.0.send_modify(|names| names.entry(host.to_owned()).or_default().is_under_way = true);
        let (names, host) = (self.0.clone(), host.to_owned());
        tokio::task::spawn_blocking(move || {
            let answer = system_lookup(&host).map_err(|error| error.to_string());
            names.send_modify(|names| names.entry(host).or_default().note_answer(answer));
        });
    }

    /// Looks the name up, and returns the last known addresses if the answer is slow or an error.
    pub async fn resolve(&self, host: &str) -> Result<Vec<IpAddr>, String> {
        self.refresh(host);
        let mut names = self.subscribe();
        let has_ended = |names: &BTreeMap<String, Resolved>| names.get(host).is_none_or(|it| !it.is_under_way);
        timeout(FRESH_ANSWER_WAIT, names.wait_for(has_ended)).await.map(drop).ok();
        let can_go_on =
            names.wait_for(|names| has_ended(names) || names.get(host).is_some_and(|it| !it.addresses.is_empty()));
        timeout(LOOKUP_DEADLINE, can_go_on).await.map(drop).ok();
        let Resolved { addresses, failure, .. } = self.known(host);
        if addresses.is_empty() {
            let why = failure.unwrap_or_else(|| format!("no answer in {} s", LOOKUP_DEADLINE.as_secs()));
            return Err(format!("the name {host} does not resolve: {why}"));
        }
        Ok(addresses)
    }

    pub fn try_first(&self, host: &str, address: IpAddr) {
        self.reorder(host, |other| other != address);
    }

    pub fn try_last(&self, host: &str, address: IpAddr) {
        self.reorder(host, |other| other == address);
    }

    fn reorder(&self, host: &str, goes_behind: impl Fn(IpAddr) -> bool) {
        self.0.send_if_modified(|names| {
            if let Some(resolved) = names.get_mut(host) {
                resolved.addresses.sort_by_key(|address| goes_behind(*address));
            }
            false
        });
    }
}

pub fn is_name(host: &str) -> bool {
    literal(host).is_none()
}

fn literal(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok().map(|address: IpAddr| address.to_canonical())
}

/// Blocks.
fn system_lookup(host: &str) -> io::Result<Vec<IpAddr>> {
    Ok((host, 0).to_socket_addrs()?.map(|socket| socket.ip().to_canonical()).collect())
}

/// As hyper's resolver.
impl tower::Service<Name> for DnsCache {
    type Response = std::vec::IntoIter<SocketAddr>;
    type Error = String;
    type Future = BoxFuture<'static, Result<Self::Response, String>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), String>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, name: Name) -> Self::Future {
        let names = self.clone();
        Box::pin(async move {
            let addresses = names.resolve(name.as_str()).await?;
            Ok(Vec::from_iter(addresses.into_iter().map(|address| SocketAddr::new(address, 0))).into_iter())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ips(last_bytes: &[u8]) -> Vec<IpAddr> {
        last_bytes.iter().map(|last| IpAddr::from([192, 0, 2, *last])).collect()
    }

    #[test]
    fn an_answer_keeps_the_learnt_order_and_a_failure_keeps_the_addresses() {
        for (answer, expected) in [
            (Ok(ips(&[1, 2, 3])), ips(&[3, 1, 2])),
            (Ok(ips(&[4, 1, 1, 3])), ips(&[3, 1, 4])),
            (Ok(ips(&[9])), ips(&[9])),
            (Err("timed out".to_owned()), ips(&[3, 1, 2])),
        ] {
            let mut resolved = Resolved { addresses: ips(&[3, 1, 2]), failure: None, is_under_way: true };
            resolved.note_answer(answer.clone());
            assert_eq!(resolved, Resolved { addresses: expected, failure: answer.err(), is_under_way: false });
        }
    }

    #[test]
    fn what_failed_goes_last_and_what_answered_goes_first() {
        let names = DnsCache::default();
        names.remember("api", &ips(&[1, 2, 3]));
        names.remember("api", &ips(&[9]));
        for _ in 0..2 {
            names.try_last("api", ips(&[1])[0]);
        }
        assert_eq!(names.known("api").addresses, ips(&[2, 3, 1]));
        names.try_first("api", ips(&[3])[0]);
        assert_eq!(names.known("api").addresses, ips(&[3, 2, 1]));
        assert_eq!(names.known("[::ffff:192.0.2.7]").addresses, ips(&[7]));
    }
}
