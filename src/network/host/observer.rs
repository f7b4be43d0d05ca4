//! Reads the facts from this host. Tests of the loop put a scripted one in its place.

use std::collections::BTreeSet;

use super::facts::HostFacts;
use super::firewall::Follower;
use super::pods::PodReader;
use super::{cni, detours, forwarding, nat, sysctl};
use crate::base::ip::Family;
use crate::config::NetworkConfig;
use crate::network::report::Report;

pub trait Observe {
    async fn observe(&mut self, config: &NetworkConfig, report: &Report) -> HostFacts;

    /// Has the next observation read every pod, which is otherwise done only now and then.
    fn expire_pods(&mut self);

    /// Returns when the kernel tells of a change. Most facts change unannounced.
    async fn changed(&mut self);
}

pub struct Observer {
    firewall: Follower,
    pods: PodReader,
}

impl Observer {
    pub fn open() -> Observer {
        Observer { firewall: Follower::open(), pods: PodReader::open() }
    }
}

impl Observe for Observer {
    async fn observe(&mut self, config: &NetworkConfig, report: &Report) -> HostFacts {
        let mut facts = HostFacts { firewall: self.firewall.read().await, ..HostFacts::default() };
        if report.local.has_node() {
            facts.pods = self.pods.read(&report.pod_cidrs).await;
        }
        if let (Some(kernel), Some(bridge), Some(pods)) = (self.pods.kernel(), &facts.pods.bridge, &facts.pods.attached)
        {
            match detours::first(kernel, report, bridge.index, pods).await {
                Ok(detour) => facts.detour = detour,
                Err(error) => tracing::debug!("cannot ask the kernel how it routes pods' packets: {error}"),
            }
        }
        if config.masquerade {
            facts.lacks_nat = self.firewall.has_rules(nat::TABLE).await == Some(false);
        }
        for family in config.cluster_cidrs.iter().copied().map(Family::of_net) {
            if sysctl::is_set(ignore_echoes(family)) {
                facts.ignoring_echoes.push(family);
            }
            if config.hosts_pods && !forwarding::is_on(family) {
                facts.not_forwarding.push(family);
            }
            if config.hosts_pods && sysctl::is_set(filter_bridges(family)) {
                facts.bridge_filtered.push(family);
            }
        }
        if config.hosts_pods {
            facts.links_not_forwarding = links_not_forwarding(report);
        }
        facts
    }

    fn expire_pods(&mut self) {
        self.pods.expire();
    }

    async fn changed(&mut self) {
        self.firewall.changed().await;
    }
}

/// IPv4 goes by the setting of the link that a packet arrives on. IPv6 has only the one for all.
fn links_not_forwarding(report: &Report) -> Vec<String> {
    let Some(underlay) = report.underlay(Family::V4) else { return Vec::new() };
    let mut links = BTreeSet::from([cni::BRIDGE, &underlay.uplink]);
    links.extend(underlay.peer_links.keys().map(String::as_str));
    links.into_iter().filter(|link| forwarding::is_off_on(link)).map(str::to_owned).collect()
}

fn ignore_echoes(family: Family) -> &'static str {
    match family {
        Family::V4 => "net/ipv4/icmp_echo_ignore_all",
        Family::V6 => "net/ipv6/icmp/echo_ignore_all",
    }
}

/// These exist only while br_netfilter is loaded.
fn filter_bridges(family: Family) -> &'static str {
    match family {
        Family::V4 => "net/bridge/bridge-nf-call-iptables",
        Family::V6 => "net/bridge/bridge-nf-call-ip6tables",
    }
}
