//! The stand-in's checks of its own Node: whether the host reaches it, and whether it reaches the API server and a Service.

use std::iter::repeat_n;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use futures_util::future::join_all;

use super::by_call::{RETRIES, get_through};
use super::sockets::Network;
use crate::base::ip::Family;
use crate::base::text::join;
use crate::config::NetworkConfig;
use crate::faults::{Findings, HostFault, Topic};
use crate::firewall::nat;
use crate::stand_in::{Call, CallKind, PORT, Profile};

/// kube-proxy's health port, which it has in every mode.
const KUBE_PROXY: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 10_256);
/// Of a name's addresses, this many are tried.
const MAX_SERVERS: usize = 4;

#[derive(Debug, Default)]
pub struct Observed {
    /// The families in which the stand-in and its host do not reach each other.
    pub cut_off: Vec<Family>,
    /// Each address that was called, and whether it accepted.
    pub server: Vec<(SocketAddr, bool)>,
    pub service: Vec<(SocketAddr, bool)>,
    /// The server's addresses that accept this host's own connections. They are tried only after a failure.
    pub accept_host: Vec<SocketAddr>,
    /// Whether the server is on this host, so that calls to it need no NAT.
    pub is_server_local: bool,
    pub expects_services: bool,
}

pub async fn finds_kube_proxy(network: &impl Network) -> bool {
    network.accepts(KUBE_PROXY).await
}

pub async fn observe(network: &impl Network, stand_in: &Profile, expects_services: bool) -> Observed {
    let usable = |all: &[SocketAddr]| -> Vec<SocketAddr> {
        let is_usable = |to: &SocketAddr| stand_in.address(Family::of(to.ip())).is_some() && !to.ip().is_loopback();
        all.iter().copied().filter(is_usable).take(MAX_SERVERS).collect()
    };
    let server = usable(&stand_in.server);
    let service = usable(if expects_services { &stand_in.service } else { &[] });
    let is_server_local = server.iter().all(|to| stand_in.callers.iter().any(|range| range.contains(&to.ip())));
    let gateways = stand_in.addresses.iter().filter_map(|own| Family::of(*own).address_in(&stand_in.gateways));
    let mut calls = Vec::from_iter(gateways.map(|gateway| Call::small(CallKind::Solicit, gateway)));
    calls.extend(server.iter().chain(&service).map(|to| Call::small(CallKind::Connect(to.port()), to.ip())));

    let by_host = stand_in.addresses.iter().map(|own| host_connects(network, SocketAddr::new(*own, PORT)));
    let (are_done, by_host) = tokio::join!(get_through(network, &calls), join_all(by_host));
    let is_done = |to: IpAddr| calls.iter().zip(&are_done).any(|(call, is_done)| call.to == to && *is_done);
    let finds_gateway = |family: Family| family.address_in(&stand_in.gateways).is_some_and(is_done);
    let families = stand_in.addresses.iter().copied().map(Family::of).zip(by_host);
    let mut observed = Observed {
        cut_off: families.filter(|(family, connects)| !connects || !finds_gateway(*family)).map(|(it, _)| it).collect(),
        server: server.into_iter().map(|to| (to, is_done(to.ip()))).collect(),
        service: service.into_iter().map(|to| (to, is_done(to.ip()))).collect(),
        accept_host: Vec::new(),
        is_server_local,
        expects_services,
    };
    if observed.server.iter().chain(&observed.service).any(|(_, has_accepted)| !has_accepted) {
        let accepting = async |to: &SocketAddr| host_connects(network, *to).await.then_some(*to);
        let tried = stand_in.server.iter().take(MAX_SERVERS).map(accepting);
        observed.accept_host = join_all(tried).await.into_iter().flatten().collect();
    }
    observed
}

async fn host_connects(network: &impl Network, to: SocketAddr) -> bool {
    network.accepts(to).await || join_all(repeat_n(to, RETRIES).map(|to| network.accepts(to))).await.contains(&true)
}

impl Observed {
    pub fn has_services(&self) -> bool {
        self.service.iter().any(|(_, has_accepted)| *has_accepted)
    }

    /// A server that is down for the host too is no fault of the pod network.
    pub fn judge(&self, config: &NetworkConfig) -> Findings {
        let mut findings = Findings::default();
        findings.passed(Topic::HostToPod, "this host connects to its stand-in pod");
        findings.faults.extend(self.cut_off.iter().copied().map(HostFault::HostCannotReachPods));

        let accepted = |calls: &[(SocketAddr, bool)]| join(calls.iter().filter(|it| it.1).map(|it| it.0), " and ");
        let is_down = "the API server accepts no connection from this host either";
        let mut is_server_reached = self.server.is_empty();
        findings.unknown(Topic::PodToApi, "the API server has no known address that a pod could call");
        for (address, has_accepted) in self.server.iter().copied() {
            if has_accepted {
                is_server_reached = true;
            } else if !self.accept_host.contains(&address) {
                findings.unknown(Topic::PodToApi, is_down);
            } else if self.is_server_local || nat::translates(config, Family::of(address.ip())) {
                findings.faults.push(HostFault::PodsCannotReachApi(address));
            } else {
                findings.unknown(Topic::PodToApi, "needs NAT; see `nat`");
                findings.faults.push(HostFault::NothingTranslates(address));
            }
        }
        if !accepted(&self.server).is_empty() {
            findings.passed(Topic::PodToApi, format!("the stand-in pod connects to {}", accepted(&self.server)));
        }
        if !config.masquerade && self.is_server_local {
            findings.unknown(Topic::Nat, "the stand-in pod calls nothing outside this host and the cluster range");
        } else if !config.masquerade && !accepted(&self.server).is_empty() {
            findings.passed(Topic::Nat, "the stand-in pod reaches the API server without the agent's NAT");
        }

        let is_server_up = !accepted(&self.server).is_empty() || !self.accept_host.is_empty();
        match self.service.iter().find(|(_, has_accepted)| !has_accepted) {
            _ if !self.expects_services => findings.unknown(Topic::Services, "no kube-proxy was seen on this host"),
            _ if self.service.is_empty() => {
                findings
                    .unknown(Topic::Services, "the Service `kubernetes` has no known address that a pod could call");
            }
            Some(_) if !is_server_up => findings.unknown(Topic::Services, is_down),
            Some(_) if !is_server_reached => {
                findings.unknown(Topic::Services, "needs the API server; see `pod-to-api`")
            }
            Some((address, _)) => findings.faults.push(HostFault::ServicesUnreachable(*address)),
            None => {
                findings.passed(Topic::Services, format!("the stand-in pod connects to {}", accepted(&self.service)))
            }
        }
        findings
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::network::testing::config;

    #[test]
    fn a_call_that_fails_is_a_fault_only_where_the_host_gets_through() {
        let Profile { server, service, .. } = Profile::example();
        for (by_pod, by_service, by_host, masquerade, expected) in [
            (Some(true), true, true, true, ""),
            (Some(false), false, false, true, ""),
            (Some(false), false, true, true, "PodsCannotReachAPI"),
            (Some(false), true, true, false, "NATMissing"),
            (Some(true), false, true, true, "ServicesUnreachable"),
            (None, false, true, true, "ServicesUnreachable"),
            (None, false, false, true, ""),
        ] {
            let observed = Observed {
                server: Vec::from_iter(by_pod.map(|has_accepted| (server[0], has_accepted))),
                service: vec![(service[0], by_service)],
                accept_host: if by_host { server.clone() } else { Vec::new() },
                expects_services: true,
                ..Observed::default()
            };
            let faults = observed.judge(&NetworkConfig { masquerade, ..config() }).faults;
            assert_eq!(join(faults.iter().map(HostFault::reason), " "), expected, "{observed:?}");
        }
    }
}
