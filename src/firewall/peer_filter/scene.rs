//! All that the table's rules are made from. Pure.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::base::device::Device;
use crate::base::ip::Family;
use crate::config::NetworkConfig;
use crate::network::Report;
use crate::nftables::script::nft_keyword;

pub struct Scene<'a> {
    pub config: &'a NetworkConfig,
    pub report: &'a Report,
    /// Those of the peers' pod CIDRs.
    pub netmasks: &'a BTreeSet<IpAddr>,
}

impl Scene<'_> {
    /// The devices that these settings may have, or may have left for a while.
    pub fn tunnels(&self) -> Vec<Device> {
        let families = self.config.cluster_cidrs.iter().map(|range| Device::Vxlan(Family::of_net(*range)));
        families.chain([Device::Wireguard]).collect()
    }

    /// Rules that do `action` if a packet's `side`, `saddr` or `daddr`, is in a peer's pod CIDR. Our own size is
    /// always among them, so that the first peer takes no new rule.
    pub fn if_peers_pod(&self, side: &str, action: &str) -> String {
        let mut netmasks = self.netmasks.clone();
        netmasks.extend(self.report.pod_cidrs.iter().map(IpNet::netmask));
        let rule = |netmask: IpAddr| {
            let version = if netmask.is_ipv4() { 4 } else { 6 };
            format!("{} {side} & {netmask} == @pods{version} {action}\n", nft_keyword(Family::of(netmask)))
        };
        netmasks.into_iter().map(rule).collect()
    }
}
