//! The nftables table that holds `--encrypt require` in force. It needs no device, no route and no running agent.

use std::path::{Path, PathBuf};
use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::cni::BRIDGE;
use super::firewall::nft_keyword;
use super::nft;
use super::script::as_nft_prints;
use crate::base::device::Device;
use crate::base::ip::Family;
use crate::base::retry::Backoff;
use crate::base::store::{self, Stored};
use crate::config::NetworkConfig;
use crate::health::{Readiness, Severity};
use crate::netlink::Nftables;
use crate::network::report::Report;

pub const TABLE: &str = "kube-node-agent-guard";

/// It is stored, so that a boot can put it in place before the network is up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Guard {
    #[serde(rename = "clusterCIDRs")]
    cluster_cidrs: Vec<IpNet>,
    /// This Node's, where another program's CNI file may attach pods elsewhere than to the bridge.
    #[serde(rename = "podCIDRs")]
    pod_cidrs: Vec<IpNet>,
}

impl Stored for Guard {
    const FILE: &'static str = "guard.json";
    const VERSION: u32 = 1;
}

impl Guard {
    /// New ranges wait until they are known not to cut the host off, and the guard from `before` stands meanwhile.
    pub fn decide(config: &NetworkConfig, report: Option<&Report>, before: Option<&Guard>) -> Option<Guard> {
        let is_safe = |it: &&Report| !it.local.addresses.is_empty() && it.host_in_cluster_range.is_none();
        let Some(report) = report.filter(is_safe) else { return before.cloned() };
        let pod_cidrs = match before {
            _ if config.cni_conf_dir.is_some() => Vec::new(),
            Some(before) if !report.synced.has_own_node() => before.pod_cidrs.clone(),
            _ => report.pod_cidrs.clone(),
        };
        Some(Guard { cluster_cidrs: config.cluster_cidrs.clone(), pod_cidrs })
    }

    /// The table as `nft list` prints it. Only parsed values go in, never outside text.
    ///
    /// Arrivals are judged before DNAT and departures after it, so Services and NAT work as before. Replies are let
    /// in for pods that reach the outside with no NAT.
    pub fn table(&self) -> String {
        let mut inbound = "type filter hook prerouting priority mangle; policy accept;\n".to_owned();
        let mut outbound = "type filter hook postrouting priority mangle; policy accept;\n".to_owned();
        for link in [Device::Wireguard.name(), BRIDGE, "lo"] {
            inbound += &format!("iifname \"{link}\" accept\n");
            outbound += &format!("oifname \"{link}\" accept\n");
        }
        for (ip, pods) in self.pod_cidrs.iter().map(spelt) {
            inbound += &format!("{ip} saddr {pods} fib saddr . iif oif exists accept\n");
            outbound += &format!("{ip} daddr {pods} accept\n");
        }
        for (ip, cluster) in self.cluster_cidrs.iter().map(spelt) {
            inbound += &format!("{ip} saddr {cluster} drop\n");
            inbound += &format!("{ip} daddr {cluster} ct direction reply accept\n");
            inbound += &format!("{ip} daddr {cluster} drop\n");
            outbound += &format!("{ip} daddr {cluster} drop\n");
        }
        format!("table inet {TABLE} {{\nchain inbound {{\n{inbound}}}\nchain outbound {{\n{outbound}}}\n}}\n")
    }
}

fn spelt(range: &IpNet) -> (&'static str, String) {
    (nft_keyword(Family::of_net(*range)), as_nft_prints(*range))
}

/// Puts in place the guard that the service last kept, if it kept one.
pub async fn restore(state_dir: &Path) -> Result<(), String> {
    let file = state_dir.join(Guard::FILE);
    match store::load::<Guard>(state_dir).await {
        Some(guard) => nft::replace_table(TABLE, &guard.table()).await.map_err(|error| error.to_string()),
        None if file.exists() => Err(format!("{} cannot be read; the service writes it anew", file.display())),
        None => Ok(()),
    }
}

/// Removes what an earlier run with `require` has left, and tries until it has gone.
pub async fn lift(state_dir: PathBuf, readiness: Readiness) {
    let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));
    while let Err(why) = remove(&state_dir.join(Guard::FILE)).await {
        readiness
            .raise(Severity::Fault, format!("plain pod traffic is still dropped, as for --encrypt require: {why}"));
        tokio::time::sleep(backoff.delay()).await;
    }
    readiness.clear();
}

async fn remove(file: &Path) -> Result<(), String> {
    let was_stored = store::read(file, u64::from(u16::MAX)).await.is_ok();
    // Netlink answers where there is no nft program, and spares running one at every start.
    let is_seen = async { Nftables::open()?.has_rules(TABLE).await }.await.unwrap_or(was_stored);
    if is_seen && nft::remove_table(TABLE).await.map_err(|error| error.to_string())? {
        tracing::info!("removed the nftables table inet {TABLE}, as --encrypt is not require");
    }
    if was_stored && let Err(error) = store::delete(file).await {
        tracing::warn!("a boot will drop plain pod traffic for a moment, as {} stays: {error}", file.display());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::testing::{config, report};
    use super::*;
    use crate::network::LocalNode;
    use crate::network::desired::Synced;

    #[test]
    fn a_first_guard_waits_until_it_is_harmless_and_a_stored_one_never_goes() {
        let config = NetworkConfig { cni_conf_dir: None, ..config() };
        let local = LocalNode { addresses: vec!["192.0.2.11".parse().unwrap()], ..LocalNode::default() };
        let known = Report { local, ..report() };
        let inside = Report { host_in_cluster_range: "10.244.0.2".parse().ok(), ..known.clone() };
        let unsynced = Report { synced: Synced::Nothing, pod_cidrs: Vec::new(), ..known.clone() };
        let guard = Guard::decide(&config, Some(&known), None).unwrap();
        assert_eq!(guard.pod_cidrs, known.pod_cidrs);
        let wider = NetworkConfig { cluster_cidrs: vec!["0.0.0.0/1".parse().unwrap()], ..config.clone() };
        for report in [None, Some(&report()), Some(&inside)] {
            assert_eq!(Guard::decide(&config, report, None), None);
            assert_eq!(Guard::decide(&wider, report, Some(&guard)).as_ref(), Some(&guard));
        }
        assert_eq!(Guard::decide(&config, Some(&unsynced), Some(&guard)).as_ref(), Some(&guard));
    }
}
