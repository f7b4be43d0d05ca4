//! The address loop's state: what to publish after a reading of the host, and which events call for another.

use std::net::IpAddr;
use std::rc::Rc;

use tokio::sync::watch;
use tokio::time::Instant;

use super::evidence::Evidence;
use super::fallback::is_temporary_fallback;
use super::hold_down::{HoldDown, Verdict};
use super::host::Host;
use super::pick::{Pick, Rule};
use super::select::select;
use super::selection::Selection;
use super::stored::StoredChoice;
use crate::base::node_address::NodeAddress;
use crate::base::{ip, publish};
use crate::cloud::Instance;
use crate::config::{Config, Mode};
use crate::health::{Health, Severity};
use crate::netlink::{Address, Event, Link, Object, Verb};

pub const SUBJECT: &str = "addresses";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Published {
    /// The last good selection's main addresses; empty before the first.
    pub ips: Vec<IpAddr>,
    /// Absent while the Node's addresses must be left as they are.
    pub addresses: Option<Vec<NodeAddress>>,
    /// The value of the kubelet's `provided-node-ip` annotation when this selection was made.
    pub provided: Option<String>,
    pub problem: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    /// There is no selection yet, or one that is incomplete or provisional. Any address could improve it.
    Searching,
    /// A new selection is held back, in case what it lacks turns up.
    HeldDown { until: Instant },
    /// Only a change to an address in use could alter the selection.
    Settled,
}

pub struct Tracker {
    config: Rc<Config>,
    health: Rc<Health>,
    output: watch::Sender<Published>,
    state: State,
    /// The last reading that succeeded.
    host: Host,
    /// What the state directory should hold.
    pub choice: StoredChoice,
    hold_down: HoldDown,
    pub awaits_server: bool,
}

impl Tracker {
    pub fn new(
        config: Rc<Config>,
        health: Rc<Health>,
        output: watch::Sender<Published>,
        choice: StoredChoice,
    ) -> Tracker {
        Tracker {
            config,
            health,
            output,
            state: State::Searching,
            host: Host::default(),
            choice,
            hold_down: HoldDown::default(),
            awaits_server: false,
        }
    }

    /// Whether the same API server is now reached from another address.
    pub fn has_new_source(&self, host: &Host) -> bool {
        host.server == self.host.server && host.server_sources() != self.host.server_sources()
    }

    /// Takes in a reading of the host, publishes what follows from it, and returns the new state.
    pub fn update(&mut self, host: Host, instance: Option<&Instance>, provided: Option<String>, now: Instant) -> State {
        self.host = host;
        self.state = self.decide(instance, provided, now);
        self.state
    }

    fn decide(&mut self, instance: Option<&Instance>, provided: Option<String>, now: Instant) -> State {
        if self.config.is(Mode::RoutesOnly) {
            // No address is published. The loop runs only to learn when connections to the API server are dead.
            return State::Settled;
        }
        if self.config.cloud.is_some() && instance.is_none() {
            return State::Searching;
        }
        let current = self.output.borrow().ips.clone();
        let selection = select(Evidence {
            host: &self.host,
            config: &self.config.addresses,
            provided: provided.as_deref(),
            from_provider: instance.map_or(&[], |instance| &instance.addresses),
            stored: &self.choice,
            current: &current,
        });
        if let Some(failure) = selection.failure {
            self.health.raise(SUBJECT, Severity::Waiting, format!("waiting: {failure}"));
            publish(&self.output, Published { ips: current, addresses: None, provided, problem: Some(failure) });
            return State::Searching;
        }
        if let Verdict::Wait { awaited, until } = self.hold_down.judge(&selection, &self.host, &self.choice, now) {
            self.health.raise(SUBJECT, Severity::Waiting, format!("waiting briefly for {awaited}"));
            return State::HeldDown { until };
        }
        if self.awaits_server && selection.picks.iter().any(Pick::is_made_without_server_route) {
            // Routes to stored peers may use the guessed address, but it is not published on the Node.
            self.health.raise(SUBJECT, Severity::Starting, "waiting for the API server's name to resolve");
            publish(&self.output, Published { ips: selection.ips(), addresses: None, provided, problem: None });
            return State::Searching;
        }
        let mut lasting = selection.picks.clone();
        lasting.retain(|pick| !is_temporary_fallback(pick, &self.host, &self.choice));
        self.choice.remember(&lasting, &self.host.links, !self.host.server.is_empty());
        let is_final = selection.missing.is_empty() && selection.picks.iter().all(|pick| self.is_stable(pick));
        // A guess that was held back has not been announced.
        let was_held_back = self.output.borrow().addresses.is_none() && self.output.borrow().problem.is_none();
        self.announce(selection, if was_held_back { &[] } else { &current }, provided);
        if is_final { State::Settled } else { State::Searching }
    }

    fn announce(&self, selection: Selection, before: &[IpAddr], provided: Option<String>) {
        for pick in selection.picks.iter().filter(|pick| !before.contains(&pick.address)) {
            tracing::info!("using {} ({})", pick.address, pick.rule);
        }
        let problem = selection.shortfall().or(selection.warning.clone());
        match &problem {
            Some(problem) => self.health.raise(SUBJECT, Severity::Unmet, problem),
            None => self.health.clear(SUBJECT),
        }
        let ips = selection.ips();
        publish(&self.output, Published { ips, addresses: Some(selection.addresses), provided, problem });
    }

    /// Whether the pick would stay even if new addresses appeared.
    fn is_stable(&self, pick: &Pick) -> bool {
        // With no family stated, IPv6 only stands in until there is an IPv4 address.
        let is_fallback =
            self.config.addresses.families.is_empty() && pick.address.is_ipv6() && pick.rule != Rule::Provider;
        !is_fallback && self.choice.has_address(pick.address)
    }

    /// Whether an event calls for reading the host again.
    pub fn matters(&self, event: &Event) -> bool {
        match event {
            Event::Lost => true,
            Event::Changed(verb, Object::Address(address)) => self.address_matters(*verb, address),
            Event::Changed(_, Object::Link(link)) => self.link_matters(link),
            Event::Changed(_, Object::Route(route)) => {
                route.is_default() || self.host.server.iter().any(|server| route.destination.contains(server))
            }
            Event::Changed(..) => false,
        }
    }

    fn address_matters(&self, verb: Verb, address: &Address) -> bool {
        if !self.is_watched(address.ip()) {
            return false;
        }
        // The kernel also reports an address whose lease was merely renewed.
        verb == Verb::Removed || !self.host.addresses.contains(address)
    }

    fn link_matters(&self, link: &Link) -> bool {
        // A new link matters once it has an address, and that is an event of its own.
        let Some(known) = self.host.links.get(&link.index) else { return false };
        if known.enabled == link.enabled && known.carrier == link.carrier {
            return false;
        }
        self.host.addresses.iter().any(|address| address.link == link.index && self.is_watched(address.ip()))
    }

    fn is_watched(&self, address: IpAddr) -> bool {
        if ip::unfit_for_node(address).is_some() {
            return false;
        }
        match self.state {
            State::Searching | State::HeldDown { .. } => true,
            State::Settled => self.host.lacks_route_to_server() || self.is_in_use(address),
        }
    }

    fn is_in_use(&self, address: IpAddr) -> bool {
        self.output.borrow().ips.contains(&address) || self.host.server_sources().contains(&address)
    }
}
