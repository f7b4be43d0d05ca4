//! What the guard covers, and its nftables table. It needs no device, no route and no running agent. Pure.

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::base::device::{Device, POD_LINKS};
use crate::base::ip;
use crate::base::ip::Family;
use crate::base::store::Stored;
use crate::config::NetworkConfig;
use crate::network::Report;
use crate::nftables::script::{as_nft_prints, chain, nft_keyword};

pub const TABLE: &str = "kube-node-agent-guard";

/// One bit of the packet mark, which tells the `ip rule`s that the table has judged a packet.
pub(super) const MARK: u32 = 0x20;

/// It is stored, so that a boot can put it in place before the network is up.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Guard {
    /// The cluster ranges that are guarded whole.
    #[serde(rename = "clusterCIDRs")]
    pub(super) cluster_cidrs: Vec<IpNet>,
    /// This Node's, where another program's CNI file may attach pods to links that we do not know.
    #[serde(rename = "podCIDRs")]
    pub(super) pod_cidrs: Vec<IpNet>,
    /// The cluster ranges that pods share with hosts, which must stay in touch.
    #[serde(rename = "sharedCIDRs", default, skip_serializing_if = "Vec::is_empty")]
    pub(super) shared_cidrs: Vec<IpNet>,
    /// This Node's pod CIDRs in the shared ranges, which are guarded in their place.
    #[serde(rename = "ownCIDRs", default, skip_serializing_if = "Vec::is_empty")]
    pub(super) own_cidrs: Vec<IpNet>,
    #[serde(rename = "serviceCIDRs", default, skip_serializing_if = "Vec::is_empty")]
    pub(super) service_cidrs: Vec<IpNet>,
}

impl Stored for Guard {
    const FILE: &'static str = "guard.json";
    const VERSION: u32 = 1;
}

impl Guard {
    /// New ranges are guarded only once they are known not to cut the host off. Until then the guard from `before`
    /// stays.
    pub fn decide(config: &NetworkConfig, report: Option<&Report>, before: Option<&Guard>) -> Option<Guard> {
        let before = before.filter(|before| !before.is_empty());
        let Some(report) = report.filter(|report| !report.local.addresses.is_empty()) else { return before.cloned() };
        let (shared_cidrs, cluster_cidrs): (Vec<IpNet>, Vec<IpNet>) =
            config.cluster_cidrs.iter().partition(|range| report.holds_host(**range));
        // A stored pod CIDR may be older than the guard, or missing.
        let pods = match before.map(|before| [&before.pod_cidrs[..], &before.own_cidrs].concat()) {
            Some(known) if !report.synced.has_own_node() && !known.is_empty() => known,
            _ => report.pod_cidrs.clone(),
        };
        let in_shared_range = |range: &IpNet| Family::of_net(*range).net_in(&pods).filter(|own| range.contains(own));
        let in_cluster = |range: &IpNet| config.cluster_cidrs.iter().any(|cluster| ip::overlap(*cluster, *range));
        Some(Guard {
            cluster_cidrs,
            pod_cidrs: match config.cni_conf_dir {
                Some(_) => Vec::new(),
                None => Family::BOTH.into_iter().filter_map(|family| family.net_in(&pods)).collect(),
            },
            own_cidrs: shared_cidrs.iter().filter_map(in_shared_range).collect(),
            shared_cidrs,
            service_cidrs: config.service_cidrs.iter().copied().filter(in_cluster).collect(),
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.cluster_cidrs.is_empty() && self.shared_cidrs.is_empty()
    }

    /// The ranges that hold only pods.
    pub(super) fn guarded(&self) -> impl Iterator<Item = IpNet> {
        self.cluster_cidrs.iter().chain(&self.own_cidrs).copied()
    }

    /// The table as `nft list` prints it. Only parsed values go in, never outside text.
    ///
    /// Arrivals are judged before DNAT and departures after it, so Services and NAT work as before. Replies are let
    /// in for pods that reach the outside with no NAT. The mark comes last, after whatever else sets one.
    pub fn table(&self) -> String {
        let wireguard = Device::Wireguard;
        let mut inbound = "type filter hook prerouting priority mangle; policy accept;\n".to_owned();
        let mut outbound = "type filter hook postrouting priority mangle; policy accept;\n".to_owned();
        let mut judged = "type filter hook prerouting priority 2147483000; policy accept;\n".to_owned();
        for link in [wireguard.name(), "lo"].into_iter().chain(POD_LINKS) {
            inbound += &format!("iifname \"{link}\" accept\n");
            outbound += &format!("oifname \"{link}\" accept\n");
        }
        for (ip, pods) in self.pod_cidrs.iter().copied().map(in_nft_syntax) {
            inbound += &format!("{ip} saddr {pods} fib saddr . iif oif exists accept\n");
            outbound += &format!("{ip} daddr {pods} accept\n");
        }
        for shared in self.shared_cidrs.iter().copied() {
            let own = Family::of_net(shared).net_in(&self.own_cidrs).map(in_nft_syntax);
            let (ip, shared) = in_nft_syntax(shared);
            // A peer's pods are known by their route, which is encrypted or fenced.
            inbound += &format!("{ip} saddr {shared} fib saddr oifname \"{wireguard}\" drop\n");
            inbound += &format!("{ip} saddr {shared} fib saddr oif missing drop\n");
            if let Some((_, own)) = own {
                inbound += &format!("{ip} saddr {shared} {ip} daddr {own} drop\n");
                outbound += &format!("{ip} saddr {own} {ip} daddr {shared} drop\n");
            }
        }
        for (ip, range) in self.guarded().map(in_nft_syntax) {
            inbound += &format!("{ip} saddr {range} drop\n");
            inbound += &format!("{ip} daddr {range} ct direction reply accept\n");
            inbound += &format!("{ip} daddr {range} drop\n");
            outbound += &format!("{ip} daddr {range} drop\n");
            for side in ["saddr", "daddr"] {
                judged += &format!("{ip} {side} {range} meta mark set meta mark | {MARK:#010x} accept\n");
            }
        }
        let chains = [("inbound", inbound), ("outbound", outbound), ("judged", judged)];
        let chains = String::from_iter(chains.map(|(name, body)| chain(name, &body)));
        format!("table inet {TABLE} {{\n{chains}}}\n")
    }
}

fn in_nft_syntax(range: IpNet) -> (&'static str, String) {
    (nft_keyword(Family::of_net(range)), as_nft_prints(range))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::network::Synced;
    use crate::network::testing::{config, report};
    use crate::peers::LocalNode;

    fn report_from(address: &str) -> Report {
        Report { local: LocalNode { addresses: vec![address.parse().unwrap()], ..LocalNode::default() }, ..report() }
    }

    #[test]
    fn a_first_guard_waits_until_it_is_harmless_and_a_stored_one_never_goes() {
        let config = NetworkConfig { cni_conf_dir: None, ..config() };
        let known = report_from("192.0.2.11");
        let unsynced = Report { synced: Synced::Nothing, pod_cidrs: Vec::new(), ..known.clone() };
        let guard = Guard::decide(&config, Some(&known), None).unwrap();
        assert_eq!(guard.pod_cidrs, known.pod_cidrs);
        let wider = NetworkConfig { cluster_cidrs: vec!["0.0.0.0/1".parse().unwrap()], ..config.clone() };
        for report in [None, Some(&report())] {
            assert_eq!(Guard::decide(&config, report, None), None);
            assert_eq!(Guard::decide(&wider, report, Some(&guard)).as_ref(), Some(&guard));
        }
        assert_eq!(Guard::decide(&config, Some(&unsynced), Some(&guard)).as_ref(), Some(&guard));
    }

    #[test]
    fn in_a_range_that_holds_a_host_the_nodes_own_pods_are_guarded() {
        let server_inside =
            Report { hosts_in_cluster_range: vec![[10, 244, 0, 2].into()], ..report_from("192.0.2.11") };
        for report in [report_from("10.244.0.11"), server_inside] {
            let guard = Guard::decide(&config(), Some(&report), None).unwrap();
            let guarded = Vec::from_iter(guard.guarded().map(|range| range.to_string()));
            assert_eq!(guarded, ["fd00:244::/48", "10.244.1.0/24"]);
        }
    }

    #[test]
    fn what_release_0_2_0_stored_is_the_guard_of_today() {
        let stored = r#"{"version":1,"clusterCIDRs":["10.244.0.0/16","fd00:244::/48"],"podCIDRs":[]}"#;
        let config = NetworkConfig { cni_conf_dir: Some("/etc/cni/net.d".into()), ..config() };
        assert_eq!(serde_json::from_str(stored).ok(), Guard::decide(&config, Some(&report_from("192.0.2.11")), None));
    }
}
