//! Whether the Node's addresses are still this host's.

use std::net::IpAddr;

use crate::base::text::join;
use crate::doctor::finding::Observed;
use crate::doctor::remedy::{RESTART, note};
use crate::kubelet::NodeIp;
use crate::peers::AddressOwner;

pub struct AddressFacts<'a> {
    /// The Node's InternalIPs.
    pub on_node: &'a [IpAddr],
    pub owner: AddressOwner,
    /// The host's working addresses, and those of its cloud's that the agent would publish.
    pub held: &'a [IpAddr],
    pub chosen: &'a [IpAddr],
    /// Of the kubelet that runs here.
    pub node_ip: &'a Observed<NodeIp>,
    pub has_systemd: bool,
}

/// What is wrong, and its remedy.
pub fn stale(facts: &AddressFacts<'_>) -> Option<(String, String)> {
    let lost: Vec<&IpAddr> = facts.on_node.iter().filter(|address| !facts.held.contains(address)).collect();
    if lost.is_empty() {
        return None;
    }
    let detail = format!("the Node has the address {}, which this host has lost or cannot use", join(lost, " and "));
    Some((detail, remedy(facts)))
}

fn remedy(facts: &AddressFacts<'_>) -> String {
    if facts.chosen.is_empty() {
        return format!("{}\nkube-node-agent addresses", note("Give this host a usable address first."));
    }
    if facts.owner == AddressOwner::Agent {
        return format!("{}\n{RESTART}", note("The service writes the address, and logs what keeps it from that."));
    }
    let flag = format!("--node-ip={}", join(facts.chosen, ","));
    if !facts.has_systemd {
        return note(format!("Restart the kubelet with {flag}. Without systemd, nothing does that for you."));
    }
    let advice = match facts.node_ip {
        Ok(NodeIp::FromDropIn(_) | NodeIp::BeforeDropIn) => {
            "kube-node-agent-kubelet.path restarts the kubelet within seconds, if it and the service run. By hand:"
                .to_owned()
        }
        Ok(NodeIp::FromOperator) => {
            format!("The kubelet has a --node-ip of yours. Remove it in favour of 20-node-ip.conf, or make it {flag}.")
        }
        Ok(NodeIp::Unset) => "The kubelet has no --node-ip, and finds an address within a minute. Sooner:".to_owned(),
        Err(_) => format!("The kubelet must start with {flag}, which 20-node-ip.conf gives it."),
    };
    format!("{}\nsystemctl restart kubelet", note(advice))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_remedy_for_a_lost_address_goes_to_whoever_sets_it() {
        let [old, new] = [[192, 0, 2, 11], [192, 0, 2, 99]].map(IpAddr::from);
        for (owner, node_ip, has_systemd, expected) in [
            (AddressOwner::Agent, NodeIp::Unset, true, RESTART),
            (AddressOwner::Kubelet, NodeIp::FromDropIn(vec![old]), true, "kube-node-agent-kubelet.path"),
            (AddressOwner::Kubelet, NodeIp::FromOperator, true, "make it --node-ip=192.0.2.99"),
            (AddressOwner::Kubelet, NodeIp::FromOperator, false, "Restart the kubelet with --node-ip=192.0.2.99"),
        ] {
            let node_ip = &Ok(node_ip);
            let facts = AddressFacts { on_node: &[old], owner, held: &[new], chosen: &[new], node_ip, has_systemd };
            let (detail, remedy) = stale(&facts).unwrap();
            assert!(detail.contains("192.0.2.11") && remedy.contains(expected), "{detail}: {remedy}");
            assert_eq!(stale(&AddressFacts { held: &[old, new], ..facts }), None, "an address that works is no fault");
        }
    }
}
