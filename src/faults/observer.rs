//! Reads the facts from this host. Tests of the loop put a scripted one in its place.

use std::collections::BTreeSet;

use nix::net::if_::if_nametoindex;

use super::detours;
use super::facts::HostFacts;
use crate::base::device::{Device, POD_BRIDGE};
use crate::base::ip::Family;
use crate::base::sysctl;
use crate::cni::plugins::PluginReader;
use crate::cni::{PodReader, bridge_filter};
use crate::config::{Encrypt, NetworkConfig};
use crate::firewall::openings::FirewallFeed;
use crate::firewall::simulator::Firewall;
use crate::firewall::{nat, peer_filter};
use crate::netlink::Nftables;
use crate::network::{Report, forwarding};
use crate::routing::transport::vxlan;
use crate::wireguard::guard;

pub trait Observe {
    async fn observe(&mut self, config: &NetworkConfig, report: &Report) -> HostFacts;

    /// Has the next observation read every pod, which is otherwise done only now and then.
    fn expire_pods(&mut self);

    /// Returns when the kernel tells of a change. Most facts change unannounced.
    async fn changed(&mut self);
}

/// Reads all but the firewall, which has readers of its own.
pub struct Observer {
    pods: PodReader,
    plugins: PluginReader,
    nftables: Option<Nftables>,
}

impl Observer {
    pub fn open() -> Observer {
        Observer { pods: PodReader::open(), plugins: PluginReader::default(), nftables: Nftables::open().ok() }
    }

    pub async fn observe(&mut self, config: &NetworkConfig, report: &Report, firewall: Firewall) -> HostFacts {
        let mut facts = HostFacts { firewall, ..HostFacts::default() };
        if report.local.has_node() {
            facts.pods = self.pods.read(&report.pod_cidrs).await;
        }
        if let Some(kernel) = self.pods.kernel() {
            match detours::find(kernel, config, report, &facts.pods).await {
                Ok(detours) => facts.detours = detours,
                Err(error) => tracing::debug!("cannot ask the kernel how it routes pods' packets: {error}"),
            }
        }
        let needs_nat = report.pod_cidrs.iter().any(|cidr| nat::translates(config, Family::of_net(*cidr)));
        if needs_nat && let Some(nftables) = &mut self.nftables {
            facts.lacks_nat = matches!(nftables.has_rules(nat::TABLE).await, Ok(false));
        }
        let has_device = |family: &Family| if_nametoindex(Device::Vxlan(*family).name()).is_ok();
        if vxlan::is_allowed(config)
            && Family::BOTH.iter().any(has_device)
            && let Some(nftables) = &mut self.nftables
        {
            facts.has_tunnel_filter = nftables.has_rules(peer_filter::TABLE).await.ok();
        }
        if config.encrypt == Encrypt::Require
            && let Some(nftables) = &mut self.nftables
        {
            facts.has_guard = nftables.has_rules(guard::TABLE).await.ok();
        }
        if config.cni_conf_dir.is_some() {
            facts.plugins = self.plugins.read().await;
        }
        for family in config.cluster_cidrs.iter().copied().map(Family::of_net) {
            if sysctl::is_set(ignore_echoes(family)) {
                facts.ignoring_echoes.push(family);
            }
            if config.hosts_pods && !forwarding::is_on(family) {
                facts.not_forwarding.push(family);
            }
            if bridge_filter::is_needed(config) {
                facts.bridge_filter.insert(family, bridge_filter::read(family));
            }
        }
        if config.hosts_pods {
            facts.links_not_forwarding = links_not_forwarding(report);
        }
        facts
    }
}

pub struct ServiceObserver {
    pub observer: Observer,
    pub firewall: FirewallFeed,
}

impl Observe for ServiceObserver {
    async fn observe(&mut self, config: &NetworkConfig, report: &Report) -> HostFacts {
        let firewall = self.firewall.fresh().await;
        self.observer.observe(config, report, firewall).await
    }

    fn expire_pods(&mut self) {
        self.observer.pods.expire();
    }

    async fn changed(&mut self) {
        if self.firewall.readings.changed().await.is_err() {
            std::future::pending().await
        }
    }
}

/// IPv4 goes by the setting of the link that a packet arrives on. IPv6 has only the one for all.
fn links_not_forwarding(report: &Report) -> Vec<String> {
    let Some(underlay) = report.underlay(Family::V4) else { return Vec::new() };
    let mut links = BTreeSet::from([POD_BRIDGE, &underlay.uplink]);
    links.extend(underlay.peer_links.keys().map(String::as_str));
    links.into_iter().filter(|link| forwarding::is_off_on(link)).map(str::to_owned).collect()
}

fn ignore_echoes(family: Family) -> &'static str {
    match family {
        Family::V4 => "net/ipv4/icmp_echo_ignore_all",
        Family::V6 => "net/ipv6/icmp/echo_ignore_all",
    }
}
