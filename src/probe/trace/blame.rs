//! From the packets that ended on this host to its faults. Pure.

use super::{Cause, Loss};
use crate::config::{AcceptForwarding, NetworkConfig};
use crate::faults::{Blocked, DroppingRule, HostFault, Manager};
use crate::firewall::simulator::{Hook, is_ours};
use crate::stand_in::Profile;
use crate::stand_in::packet::{Body, Datagram, MessageKind, Packet, RST, Segment};

/// In an order that does not depend on the packets'.
pub fn blame(config: &NetworkConfig, stand_in: Option<&Profile>, losses: &[Loss]) -> Vec<HostFault> {
    let mut faults: Vec<HostFault> = Vec::new();
    for loss in losses {
        faults.extend(match &loss.cause {
            // kube-proxy has not translated it, and that is the fault.
            _ if is_to_service(stand_in, &loss.last) && !is_before_nat(&loss.cause) => None,
            Cause::NoRoute if is_small(&loss.last) => Some(HostFault::PodsNotForwarded(loss.last.family())),
            Cause::NoRoute => None,
            Cause::Rule(rule) if is_ours(&rule.table) || rule.is_kube_proxys() => None,
            Cause::Rule(rule) => blocked(config, stand_in, loss, rule.hook).map(|traffic| fault(config, traffic, rule)),
        });
    }
    faults.sort_by_cached_key(|fault| (fault.topic(), fault.to_string()));
    faults.dedup();
    faults
}

fn is_to_service(stand_in: Option<&Profile>, packet: &Packet) -> bool {
    stand_in.is_some_and(|it| it.service.iter().any(|service| service.ip() == packet.destination))
}

/// IPVS translates after the input chains.
fn is_before_nat(cause: &Cause) -> bool {
    matches!(cause, Cause::Rule(rule) if matches!(rule.hook, Hook::Prerouting | Hook::Input))
}

/// A full packet also ends there if it is too large for its route.
fn is_small(packet: &Packet) -> bool {
    match packet.body {
        Body::Tcp(Segment { flags, length, .. }) => length == 0 && flags & RST == 0,
        Body::Udp(Datagram { message: Some(message), .. }) => {
            matches!(message.kind, MessageKind::CallBackByTcp | MessageKind::CallBackByUdp)
        }
        _ => false,
    }
}

/// `None` for a packet that pods can do without.
fn blocked(config: &NetworkConfig, stand_in: Option<&Profile>, loss: &Loss, hook: Hook) -> Option<Blocked> {
    let Loss { first, last, .. } = loss;
    let family = first.family();
    let is_stand_ins =
        stand_in.is_some_and(|it| [first.source, first.destination].iter().any(|end| it.addresses.contains(end)));
    let is_to_server = stand_in.is_some_and(|it| it.servers().any(|server| server.ip() == first.destination));
    // All pod traffic that passes this host has one end in the range of its own pods.
    let ranges = family.nets_in(&config.cluster_cidrs);
    let own_end = stand_in.and_then(|it| family.address_in(&it.addresses)).unwrap_or(first.source);
    let range = ranges.min_by_key(|range| !range.contains(&own_end));
    Some(match (last.body, hook) {
        (Body::Echo { .. }, _) => return None,
        (Body::Tcp(segment), _) if segment.flags & RST != 0 => return None,
        (Body::Solicitation | Body::Advertisement, _) => Blocked::HostAndPods(family),
        (Body::Udp(Datagram { ports, .. }), _) if !is_stand_ins => {
            if [ports.source, ports.destination].contains(&config.wireguard_port) {
                Blocked::Wireguard(family, config.wireguard_port)
            } else {
                Blocked::Vxlan(family, ports.destination)
            }
        }
        (_, Hook::Input) if is_to_service(stand_in, last) => Blocked::PodsToServices(range?),
        (Body::Tcp(segment), Hook::Input) if is_to_server => Blocked::PodsToApi(range?, segment.ports.destination),
        (_, Hook::Input | Hook::Output) => Blocked::HostAndPods(family),
        (_, Hook::Prerouting | Hook::Forward | Hook::Postrouting) => Blocked::Pods(range?),
    })
}

fn fault(config: &NetworkConfig, traffic: Blocked, rule: &DroppingRule) -> HostFault {
    let is_ours_to_open = match (traffic, rule.hook) {
        (Blocked::Pods(_), Hook::Forward) => config.accept_forwarding.is_on(),
        (Blocked::Vxlan(..) | Blocked::Wireguard(..), Hook::Input) => {
            config.accept_forwarding == AcceptForwarding::Marked
        }
        _ => false,
    };
    if is_ours_to_open && rule.manager == Some(Manager::Firewalld { owns_table: true }) {
        HostFault::FirewalldLocked(traffic)
    } else {
        HostFault::FirewallDrops { traffic, rule: Box::new(rule.clone()) }
    }
}
