//! Whether restarting the kubelet would correct its node IP. Pure.

use std::fmt;
use std::net::IpAddr;

use super::node_ip::NodeIp;
use crate::base::ip::Family;
use crate::base::text::join;

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Restart { to: Vec<IpAddr> },
    NoNodeIp,
    NodeIpFromOperator,
    AddressStillWorks,
    NoUsableAddress,
}

/// `choice` is what the drop-in would pass now, unless that is a guess; `usable` are the host's working addresses.
pub fn judge(node_ip: &NodeIp, usable: &[IpAddr], choice: Option<&[IpAddr]>) -> Verdict {
    let running = match node_ip {
        NodeIp::Unset => return Verdict::NoNodeIp,
        NodeIp::FromOperator => return Verdict::NodeIpFromOperator,
        NodeIp::FromDropIn(running) => running.as_slice(),
        NodeIp::BeforeDropIn => &[],
    };
    let lacks_family = choice.into_iter().flatten().any(|chosen| Family::of(*chosen).address_in(running).is_none());
    if !lacks_family && running.iter().all(|address| usable.contains(address)) {
        return Verdict::AddressStillWorks;
    }
    match choice {
        // A cloud may list an address before the host has it, and the kubelet refuses one that the host lacks.
        Some(choice) if choice.iter().all(|address| usable.contains(address)) => {
            Verdict::Restart { to: choice.to_vec() }
        }
        _ => Verdict::NoUsableAddress,
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let why = match self {
            Verdict::Restart { to } => return write!(out, "the kubelet must restart, to take {}", join(to, ",")),
            Verdict::NoNodeIp => "it has no --node-ip, and finds an address itself",
            Verdict::NodeIpFromOperator => "it has a --node-ip of the operator's, which a restart would not change",
            Verdict::AddressStillWorks => "this host still has its --node-ip address",
            Verdict::NoUsableAddress => "this host has no usable address to give it; see `kube-node-agent addresses`",
        };
        write!(out, "the kubelet is left alone: {why}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_restart_needs_a_lost_address_or_a_new_family_and_a_working_one_to_take() {
        let [old, new, v6] = ["192.0.2.1", "192.0.2.2", "2001:db8::1"].map(|text| text.parse::<IpAddr>().unwrap());
        let ours = |addresses: &[IpAddr]| NodeIp::FromDropIn(addresses.to_vec());
        let restart = |to: &[IpAddr]| Verdict::Restart { to: to.to_vec() };
        for (node_ip, usable, choice, expected) in [
            (ours(&[old]), vec![new], Some(vec![new]), restart(&[new])),
            (ours(&[old]), vec![old, v6], Some(vec![old, v6]), restart(&[old, v6])),
            (ours(&[old, v6]), vec![old, v6], Some(vec![old]), Verdict::AddressStillWorks),
            (NodeIp::BeforeDropIn, vec![old, v6], Some(vec![old, v6]), restart(&[old, v6])),
            (ours(&[old, v6]), vec![new, v6], Some(vec![new, v6]), restart(&[new, v6])),
            (ours(&[old]), vec![old, new], Some(vec![new]), Verdict::AddressStillWorks),
            (ours(&[old]), vec![new], None, Verdict::NoUsableAddress),
            (ours(&[old]), vec![new], Some(vec![old]), Verdict::NoUsableAddress),
            (NodeIp::FromOperator, vec![new], Some(vec![new]), Verdict::NodeIpFromOperator),
            (NodeIp::Unset, vec![new], Some(vec![new]), Verdict::NoNodeIp),
        ] {
            assert_eq!(judge(&node_ip, &usable, choice.as_deref()), expected, "{node_ip:?} {usable:?} {choice:?}");
        }
    }
}
