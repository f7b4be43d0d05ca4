//! A network in which every peer meets the same fault.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use crate::base::testing::pass;
use crate::faults::DroppingRule;
use crate::firewall::simulator::Hook;
use crate::netlink::Route;
use crate::probe::echo::Echo;
use crate::probe::sockets::{Error, Network};
use crate::probe::trace::{Cause, Loss, Watched};
use crate::routing::tests::world::{TUNNEL4, ip};
use crate::stand_in::{Absence, Call, CallKind, Profile, Progress};

pub const RTT: Duration = Duration::from_millis(1);
const TIMEOUT: Duration = Duration::from_millis(1150);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Scenario {
    #[default]
    Fine,
    HostsDown,
    PodsCutOff,
    PodsRejected,
    TunnelPortClosed,
    EchoesFiltered,
    Narrow(u32),
    /// The share of packets lost in each direction.
    Lossy(f64),
    /// The share of UDP datagrams lost on the way out.
    LosesUdp(f64),
    NoRoute,
    NoCapability,
    /// These calls get no answer.
    Filters(&'static [CallKind]),
    AgentsDead,
    /// By a rule of this host's.
    DropsForwarded,
    ServerDown,
    ServicesDead,
}

#[derive(Default)]
pub struct State {
    pub scenario: Scenario,
    pub has_stand_in: bool,
    pub has_kube_proxy: bool,
    pub peers_have_services: bool,
    pub echoes: usize,
    pub calls: usize,
    pub traces: usize,
}

#[derive(Clone)]
pub struct Scripted {
    pub state: Rc<RefCell<State>>,
    random: Rc<RefCell<fastrand::Rng>>,
}

impl Scripted {
    pub fn new(scenario: Scenario) -> Scripted {
        let state = Rc::new(RefCell::new(State { scenario, ..State::default() }));
        Scripted { state, random: Rc::new(RefCell::new(fastrand::Rng::with_seed(107))) }
    }

    pub fn with_stand_in(scenario: Scenario) -> Scripted {
        let network = Scripted::new(scenario);
        network.state.borrow_mut().has_stand_in = true;
        network
    }

    fn scenario(&self) -> Scenario {
        self.state.borrow().scenario
    }

    pub fn set(&self, scenario: Scenario) {
        self.state.borrow_mut().scenario = scenario;
    }

    fn survives(&self, share: f64) -> bool {
        self.random.borrow_mut().f64() > share
    }

    fn answers(&self, echo: &Echo) -> bool {
        use Scenario::*;
        self.state.borrow_mut().echoes += 1;
        match self.scenario() {
            HostsDown | EchoesFiltered => false,
            PodsCutOff | PodsRejected | TunnelPortClosed | NoRoute => echo.source.is_none(),
            Narrow(mtu) => echo.size <= mtu,
            Lossy(share) => (0..4).any(|_| self.survives(share) && self.survives(share)),
            _ => true,
        }
    }

    /// `round_trip` counts from 0.
    fn comes_back(&self, call: &Call, round_trip: usize) -> bool {
        use Scenario::*;
        let is_full = round_trip == 1 || matches!(call.kind, CallKind::Udp | CallKind::UdpBack);
        match (self.scenario(), call.kind) {
            (_, CallKind::Solicit) => true,
            (DropsForwarded, _) => false,
            (ServerDown, CallKind::Connect(_)) | (ServicesDead, CallKind::Connect(443)) => false,
            (_, CallKind::Connect(port)) => port != 443 || self.state.borrow().has_kube_proxy,
            (HostsDown | PodsCutOff | PodsRejected | TunnelPortClosed | NoRoute | AgentsDead, _) => false,
            (Narrow(mtu), _) => !is_full || u32::from(call.mtu) <= mtu,
            (Lossy(share), _) => self.survives(share) && self.survives(share),
            (LosesUdp(share), CallKind::Udp | CallKind::UdpBack | CallKind::TcpBack) if round_trip == 0 => {
                self.survives(share)
            }
            (Filters(kinds), kind) => !kinds.contains(&kind),
            _ => true,
        }
    }
}

impl Network for Scripted {
    async fn ping(&self, echoes: &[Echo]) -> Result<Vec<Option<Duration>>, Error> {
        if self.scenario() == Scenario::NoCapability {
            return Err(Error::NoCapability);
        }
        let rtts: Vec<_> = echoes.iter().map(|echo| self.answers(echo).then_some(RTT)).collect();
        pass(if rtts.contains(&None) { TIMEOUT } else { RTT }).await;
        Ok(rtts)
    }

    async fn connect_tcp(&self, _: Option<IpAddr>, _: IpAddr) -> Option<Duration> {
        matches!(self.scenario(), Scenario::EchoesFiltered | Scenario::PodsRejected).then_some(RTT)
    }

    async fn refused(&self, ports: &BTreeSet<SocketAddr>) -> Result<BTreeSet<SocketAddr>, Error> {
        Ok(if self.scenario() == Scenario::TunnelPortClosed { ports.clone() } else { BTreeSet::new() })
    }

    async fn look_up(&self, _: Option<IpAddr>, _: IpAddr) -> Result<Option<Route>, Error> {
        let route = Route { gateway: Some(ip("192.0.2.12")), link: Some(TUNNEL4), ..Route::default() };
        Ok((self.scenario() != Scenario::NoRoute).then_some(route))
    }

    fn stand_in(&self) -> Result<Profile, Absence> {
        if self.state.borrow().has_stand_in { Ok(Profile::example()) } else { Err(Absence::OthersAttachPods) }
    }

    async fn call(&self, calls: &[Call]) -> Vec<Progress> {
        self.state.borrow_mut().calls += calls.len();
        let progress = |call: &Call| {
            let begins = self.comes_back(call, 0);
            let is_done =
                begins && (!matches!(call.kind, CallKind::Tcp | CallKind::TcpBack) || self.comes_back(call, 1));
            Progress { rtt: begins.then_some(RTT), is_done, has_services: self.state.borrow().peers_have_services }
        };
        let answers = Vec::from_iter(calls.iter().map(progress));
        if answers.iter().any(|it| !it.is_done) {
            pass(TIMEOUT + Duration::from_millis(calls.len() as u64)).await;
        }
        answers
    }

    fn tell_of_services(&self, _: bool) {}

    async fn accepts(&self, destination: SocketAddr) -> bool {
        match destination.port() {
            10_256 => self.state.borrow().has_kube_proxy,
            6443 => self.scenario() != Scenario::ServerDown,
            _ => true,
        }
    }

    async fn trace(&self, watched: &Watched, traffic: impl Future<Output = ()>) -> Vec<Loss> {
        self.state.borrow_mut().traces += 1;
        traffic.await;
        if self.scenario() != Scenario::DropsForwarded {
            return Vec::new();
        }
        let server = watched.servers[0];
        let first =
            Call::small(CallKind::Connect(server.port()), server.ip()).first_packet(watched.stand_in[0], 61_500, 0);
        let rule = DroppingRule {
            iptables: None,
            nft_family: "inet".into(),
            table: "site".into(),
            hook: Hook::Forward,
            base_chain: "forward".into(),
            chain: "forward".into(),
            text: None,
            reaches_end: true,
            manager: None,
        };
        vec![Loss { first, last: first, cause: Cause::Rule(rule) }]
    }
}
