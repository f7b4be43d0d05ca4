//! Keeps the selection current as the host, the cloud and the kubelet's wishes change.

use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::choice::Basis;
use super::host::Host;
use super::memory::{Memory, Patience};
use super::selection::{Question, select};
use crate::base::node_address::NodeAddress;
use crate::base::retry::{RateLimiter, until};
use crate::base::{ip, publish, store};
use crate::cloud::Instance;
use crate::config::{Config, Mode};
use crate::health::{Health, Severity};
use crate::netlink::{self, Event, Interest, Monitor, Netlink, Object, Verb};

const SUBJECT: &str = "addresses";
/// Lets the steps of one change, such as an address and then its routes, all land.
const SETTLE: Duration = Duration::from_millis(30);
const RECHECK: Duration = Duration::from_secs(300);
const RETRY: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Published {
    /// The last good selection's main addresses; empty before the first.
    pub ips: Vec<IpAddr>,
    /// Absent while the Node's addresses must be left as they are.
    pub addresses: Option<Vec<NodeAddress>>,
    /// The kubelet's annotation that this answers.
    pub provided: Option<String>,
    pub problem: Option<String>,
}

pub struct Inputs {
    /// Absent until the first attempt to learn it has ended.
    pub server: watch::Receiver<Option<Vec<IpAddr>>>,
    pub instance: watch::Receiver<Option<Instance>>,
    pub provided: watch::Receiver<Option<String>>,
}

struct Tracker {
    config: Rc<Config>,
    health: Rc<Health>,
    output: watch::Sender<Published>,
    memory: Memory,
    patience: Patience,
    host: Host,
    /// Whether only a change to an address in use could alter the selection.
    settled: bool,
}

/// Calls `on_new_source` when connections to the API server must be made anew.
pub async fn run(
    config: Rc<Config>,
    health: Rc<Health>,
    mut inputs: Inputs,
    output: watch::Sender<Published>,
    on_new_source: impl Fn(),
) -> Result<(), netlink::Error> {
    let (mut netlink, mut monitor) = (Netlink::open()?, Monitor::open(&Interest::default())?);
    let memory: Memory = store::load(&config.state_dir).unwrap_or_default();
    let mut stored = memory.clone();
    let (patience, host) = (Patience::default(), Host::default());
    let mut tracker = Tracker { config, health: health.clone(), output, memory, patience, host, settled: false };
    let mut limiter = RateLimiter::new(Duration::from_millis(500), 20);
    inputs.server.wait_for(Option::is_some).await.ok();
    loop {
        monitor.drain(drop);
        let server = inputs.server.borrow_and_update().clone().unwrap_or_default();
        monitor.narrow(&Interest { routes_toward: server.clone(), ..Interest::default() })?;
        let read = health.supervised(SUBJECT, Host::read(&mut netlink, &server, &tracker.memory)).await;
        let mut wake = Instant::now() + RETRY;
        let read = read.map_err(|error| format!("cannot read this host's addresses: {error}"));
        if let Some(host) = health.track("netlink", Severity::Warning, read) {
            if host.server == tracker.host.server && host.server_sources() != tracker.host.server_sources() {
                on_new_source();
            }
            tracker.host = host;
            let (instance, provided) =
                (inputs.instance.borrow_and_update().clone(), inputs.provided.borrow_and_update().clone());
            wake = tracker.decide(instance.as_ref(), provided.as_deref()).unwrap_or(Instant::now() + RECHECK);
        }
        if tracker.memory != stored {
            let saved = store::save(&tracker.config.state_dir, &tracker.memory).await;
            match health.track("the stored address", Severity::Warning, saved) {
                Some(()) => stored = tracker.memory.clone(),
                None => wake = wake.min(Instant::now() + RETRY * 15),
            }
        }
        tokio::select! {
            () = monitor.wait_for(|event| tracker.matters(&event)) => tokio::time::sleep(SETTLE).await,
            Ok(()) = inputs.server.changed() => {}
            Ok(()) = inputs.instance.changed() => {}
            Ok(()) = inputs.provided.changed() => {}
            () = until(Some(wake)) => {}
        }
        limiter.wait().await;
    }
}

impl Tracker {
    /// Returns when to look again, if that is sooner than usual.
    fn decide(&mut self, instance: Option<&Instance>, provided: Option<&str>) -> Option<Instant> {
        // Routes-only mode publishes no address, and runs this task only to learn when its connections are dead.
        self.settled = self.config.is(Mode::RoutesOnly);
        if self.settled || self.config.cloud.is_some() && instance.is_none() {
            return None;
        }
        let current = self.output.borrow().ips.clone();
        let selection = select(Question {
            host: &self.host,
            config: &self.config.addresses,
            provided,
            from_provider: instance.map_or(&[], |instance| &instance.addresses),
            memory: &self.memory,
            current: &current,
        });
        let provided = provided.map(str::to_owned);
        if let Some(failure) = selection.failure {
            self.health.raise(SUBJECT, Severity::Waiting, format!("waiting: {failure}"));
            publish(&self.output, Published { ips: current, addresses: None, provided, problem: Some(failure) });
            return None;
        }
        if let Some((what, until)) = self.patience.hold(&selection, &self.host, &self.memory, Instant::now()) {
            self.health.raise(SUBJECT, Severity::Waiting, format!("waiting briefly for {what}"));
            return Some(until);
        }
        self.memory.learn(&selection.picks, !self.host.server.is_empty());
        self.settled =
            selection.missing.is_empty() && selection.picks.iter().all(|pick| self.is_firm(pick.address, pick.basis));
        for pick in selection.picks.iter().filter(|pick| !current.contains(&pick.address)) {
            tracing::info!("using {} ({})", pick.address, pick.basis.explain());
        }
        let problem = selection.shortfall().or(selection.warning.clone());
        self.health.track(SUBJECT, Severity::Unmet, problem.as_ref().map_or(Ok(()), Err));
        publish(
            &self.output,
            Published { ips: selection.ips(), addresses: Some(selection.addresses), provided, problem },
        );
        None
    }

    fn is_firm(&self, address: IpAddr, basis: Basis) -> bool {
        // With no family stated, IPv6 only stands in until there is an IPv4 address.
        let stands_in = self.config.addresses.families.is_empty() && address.is_ipv6() && basis != Basis::Provider;
        !stands_in && self.memory.chosen.iter().any(|remembered| remembered.address == address)
    }

    fn matters(&self, event: &Event) -> bool {
        let Event::Changed(verb, object) = event else { return true };
        let in_use = || self.output.borrow().ips.iter().copied().chain(self.host.server_sources()).collect::<Vec<_>>();
        let searching = !self.settled || self.server_is_lost();
        match object {
            Object::Address(address) if ip::unfit_for_node(address.ip()).is_some() => false,
            Object::Address(address) => {
                let unchanged = || *verb != Verb::Removed && self.host.find(address.ip()) == Some(address);
                (searching || in_use().contains(&address.ip())) && !unchanged()
            }
            Object::Link(link) => {
                let known = self.host.links.get(&link.index);
                let same = known.is_some_and(|known| (known.enabled, known.carrier) == (link.enabled, link.carrier));
                let held = self.host.addresses.iter().filter(|address| address.link == link.index);
                let mut held = held.map(|address| address.ip()).filter(|ip| ip::unfit_for_node(*ip).is_none());
                !same && known.is_some() && held.any(|ip| searching || in_use().contains(&ip))
            }
            Object::Route(route) => {
                route.is_default() || self.host.server.iter().any(|ip| route.destination.contains(ip))
            }
            Object::Neighbour(_) | Object::Forward(_) => false,
        }
    }

    /// No route leads to the API server, and it is not on this host either.
    fn server_is_lost(&self) -> bool {
        let is_local = |ip: &IpAddr| ip.is_loopback() || self.host.find(*ip).is_some();
        self.host.toward_server.is_empty() && !self.host.server.iter().all(is_local)
    }
}
