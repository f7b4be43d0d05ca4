//! Reads the facts from this host.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use nix::net::if_::if_nametoindex;
use tokio::time::Instant;

use super::detours;
use super::diagnosis::diagnose;
use super::facts::{HostFacts, PluginFiles, pod_ranges};
use super::findings::Findings;
use crate::base::device::Device;
use crate::base::ip::Family;
use crate::base::retry::Backoff;
use crate::base::{disk, sysctl};
use crate::cni::install::{DEFAULT_DIRECTORY, Directories};
use crate::cni::{CniDirectory, PodReader, Pods};
use crate::config::{Encrypt, NetworkConfig};
use crate::firewall::simulator::{Firewall, FirewallReader};
use crate::firewall::{nat, peer_filter, pod_filter};
use crate::netlink::Nftables;
use crate::network::{Report, forwarding};
use crate::routing::transport::vxlan;
use crate::wireguard::guard;

/// The pods are costly to read, and are read again ever more seldom. Soon after a boot, other programs are still starting.
const FIRST_EXPIRY: Duration = Duration::from_secs(30);
const LONGEST_EXPIRY: Duration = Duration::from_secs(900);

/// Looks once, for a command that has found no service to ask.
pub async fn examine(config: &NetworkConfig, report: &Report) -> Findings {
    let firewall = FirewallReader::open(config).read().await;
    diagnose(config, report, &Observer::open().observe(config, report, firewall).await)
}

pub struct Observer {
    pods: PodReader,
    nftables: Option<Nftables>,
    expires_at: Instant,
    expiry: Backoff,
}

impl Observer {
    pub fn open() -> Observer {
        Observer {
            pods: PodReader::open(),
            nftables: Nftables::open().ok(),
            expires_at: Instant::now(),
            expiry: Backoff::new(FIRST_EXPIRY, LONGEST_EXPIRY),
        }
    }

    /// Has the next observation read every pod, which is otherwise done only now and then.
    pub fn expire_pods(&mut self) {
        self.pods.expire();
    }

    pub async fn observe(&mut self, config: &NetworkConfig, report: &Report, firewall: Firewall) -> HostFacts {
        if self.expires_at <= Instant::now() {
            self.expire_pods();
            self.expires_at = Instant::now() + self.expiry.delay();
        }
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
        if pod_ranges(config, report).iter().any(|cidr| nat::translates(config, Family::of_net(*cidr))) {
            facts.has_nat = self.has_table(nat::TABLE).await;
        }
        let has_device = |family: &Family| if_nametoindex(Device::Vxlan(*family).name()).is_ok();
        if vxlan::is_allowed(config) && Family::BOTH.iter().any(has_device) {
            facts.has_tunnel_filter = self.has_table(peer_filter::TABLE).await;
        }
        if config.encrypt == Encrypt::Require {
            facts.has_guard = self.has_table(guard::TABLE).await;
        }
        if let Some(directory) = &config.cni_conf_dir {
            facts.plugin = plugin_files(config).await;
            facts.has_pod_filter = self.has_table(pod_filter::TABLE).await;
            facts.cni_directory = Some(CniDirectory::read(directory).await);
        }
        for family in Family::all_in(&config.cluster_cidrs) {
            if sysctl::is_set(ignore_echoes(family)) {
                facts.ignoring_echoes.push(family);
            }
            if config.hosts_pods && !forwarding::is_on(family) {
                facts.not_forwarding.push(family);
            }
        }
        if config.hosts_pods {
            facts.links_not_forwarding = links_not_forwarding(report, &facts.pods);
        }
        if facts.not_forwarding.contains(&Family::V6) {
            let links = report.advertised_links.iter();
            facts.accept_ra = links.filter_map(|link| forwarding::endangered_accept_ra(link)).collect();
        }
        facts
    }

    /// Absent if the kernel does not answer.
    async fn has_table(&mut self, name: &str) -> Option<bool> {
        self.nftables.as_mut()?.has_rules(name).await.ok()
    }
}

/// Absent while the file system hangs.
async fn plugin_files(config: &NetworkConfig) -> Option<PluginFiles> {
    let setting = config.cni_bin_dir.clone();
    let read = move || {
        let directories = Directories::find(setting.as_deref());
        PluginFiles { installed: directories.installed(), searched: directories.searched }
    };
    disk::run(Path::new(DEFAULT_DIRECTORY), read).await.ok()
}

/// IPv4 goes by the setting of the link that a packet arrives on. IPv6 has only the one for all.
fn links_not_forwarding(report: &Report, pods: &Pods) -> Vec<String> {
    let Some(underlay) = report.underlay(Family::V4) else { return Vec::new() };
    let mut links = BTreeSet::from([underlay.uplink.as_str()]);
    links.extend(pods.iter().map(|pod| pod.link.as_str()));
    links.extend(underlay.peer_links.iter().map(String::as_str));
    links.into_iter().filter(|link| forwarding::is_off_on(link)).map(str::to_owned).collect()
}

fn ignore_echoes(family: Family) -> &'static str {
    match family {
        Family::V4 => "net/ipv4/icmp_echo_ignore_all",
        Family::V6 => "net/ipv6/icmp/echo_ignore_all",
    }
}
