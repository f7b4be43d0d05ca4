//! The inputs of the peer filter's rules. Pure.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::base::device::Device;
use crate::base::ip::Family;
use crate::config::NetworkConfig;
use crate::network::Report;
use crate::nftables::script::nft_keyword;

pub struct RuleInputs<'a> {
    pub config: &'a NetworkConfig,
    pub report: &'a Report,
    /// The netmasks of the peers' pod CIDRs.
    pub netmasks: &'a BTreeSet<IpAddr>,
}

impl RuleInputs<'_> {
    /// Every tunnel device that may exist, including one that earlier settings have left.
    pub fn tunnels(&self) -> Vec<Device> {
        let families = Family::all_in(&self.config.cluster_cidrs).into_iter().map(Device::Vxlan);
        families.chain([Device::Wireguard]).collect()
    }

    /// Rules that do `action` if a packet's `side`, `saddr` or `daddr`, is in a peer's pod CIDR. There is one rule for
    /// each netmask. Our own netmask is always included, so that the first peer needs no new rule.
    pub fn if_peer_pod(&self, side: &str, action: &str) -> String {
        let mut netmasks = self.netmasks.clone();
        netmasks.extend(self.report.pod_cidrs.iter().map(IpNet::netmask));
        let rule = |netmask: IpAddr| {
            let version = if netmask.is_ipv4() { 4 } else { 6 };
            format!("{} {side} & {netmask} == @pods{version} {action}\n", nft_keyword(Family::of(netmask)))
        };
        netmasks.into_iter().map(rule).collect()
    }
}
