//! How far a host may go toward an edit now, so that no traffic is lost. Pure.

use std::net::IpAddr;
use std::rc::Rc;

use ipnet::IpNet;

use super::usage::Usage;
use crate::base::ip::Family;
use crate::config::{Encrypt, NetworkConfig, Routing};
use crate::network::{inner_mtu, least_mtu};
use crate::routing::transport;

const BY_HOST: &str = "set it in each host's own settings";

#[derive(Debug, Default, PartialEq)]
pub struct Step {
    /// The keys that take another value than the cluster's for now.
    pub held: Vec<(&'static str, &'static str)>,
    /// Why they must stay so.
    pub waits_for: Option<String>,
    /// Whether the step ends a way that peers may have stopped using only just now.
    pub closes_a_path: bool,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("clusterCIDR leaves out {cidr}, the pod CIDR of {node}; give a range that holds it, or delete that Node")]
    LeavesOut { node: Rc<str>, cidr: IpNet },
    #[error("clusterCIDR covers {address}, the address of {owner}; give pods a range of their own")]
    Covers { owner: Rc<str>, address: IpAddr },
    #[error("clusterCIDR adds {0}, in which this host has no usable address; give it one first")]
    NoAddress(Family),
    #[error("mtu {mtu} does not fit this host's uplink; give at most {room}")]
    MtuTooLarge { mtu: u32, room: u32 },
    #[error("encrypt: require cannot tell pods from hosts, as {0} is inside clusterCIDR; use prefer")]
    RequireAmongHosts(IpAddr),
    #[error("routing: direct would cut off {0}, which is not on-link; use auto")]
    OffLink(Rc<str>),
    #[error("most clouds drop the packets of routing: direct; if yours carries them, {BY_HOST}")]
    DirectOnCloud,
    #[error("routing to or from off depends on the network's own routes; once those are ready, {BY_HOST}")]
    RoutingOff,
    #[error(
        "another vxlanPort or vxlanVNI would pause the traffic to {0}; set encrypt: prefer until no peer is \
         tunnelled, or {BY_HOST}"
    )]
    TunnelInUse(Rc<str>),
    #[error("another wireguardPort would pause encrypted traffic; set encrypt: off first, or {BY_HOST}")]
    WireguardInUse,
}

pub fn next_step(now: &NetworkConfig, wanted: Option<&NetworkConfig>, usage: &Usage) -> Result<Step, Refusal> {
    check_range(&now.cluster_cidrs, wanted.map_or(&[], |wanted| &wanted.cluster_cidrs), usage)?;
    let mut step = Step::default();
    let Some(wanted) = wanted else { return Ok(step) };
    if let Some(mtu) = wanted.mtu
        && let Some(room) = room(wanted, usage).filter(|room| mtu > *room)
        && (wanted.mtu != now.mtu || room_is_enough(now, usage))
    {
        return Err(Refusal::MtuTooLarge { mtu, room });
    }
    if let Some(peer) = usage.tunnelled.clone().filter(|_| (now.port, now.vni) != (wanted.port, wanted.vni)) {
        return Err(Refusal::TunnelInUse(peer));
    }
    if now.wireguard_port != wanted.wireguard_port && !now.encrypt.is_off() {
        return Err(Refusal::WireguardInUse);
    }
    route(now.routing, wanted, usage, &mut step)?;
    encrypt(now.encrypt, wanted, usage, &mut step)?;
    Ok(step)
}

/// What was wrong before is no reason to refuse, or one stray Node would block every edit.
fn check_range(now: &[IpNet], wanted: &[IpNet], usage: &Usage) -> Result<(), Refusal> {
    let holds = |ranges: &[IpNet], part: IpNet| ranges.iter().any(|range| range.contains(&part));
    if let Some((node, cidr)) = usage.pod_cidrs.iter().find(|(_, cidr)| holds(now, *cidr) && !holds(wanted, *cidr)) {
        return Err(Refusal::LeavesOut { node: node.clone(), cidr: *cidr });
    }
    let is_new = |family: &Family| family.net_in(now).is_none() && family.net_in(wanted).is_some();
    if let Some(family) = Family::BOTH.into_iter().filter(is_new).find(|family| !usage.families.contains(family)) {
        return Err(Refusal::NoAddress(family));
    }
    let is_newly_covered = |address: IpAddr| holds(wanted, address.into()) && !holds(now, address.into());
    match usage.machines.iter().find(|(_, address)| is_newly_covered(*address)) {
        Some((owner, address)) => Err(Refusal::Covers { owner: owner.clone(), address: *address }),
        None => Ok(()),
    }
}

/// The largest MTU that pods may have.
fn room(config: &NetworkConfig, usage: &Usage) -> Option<u32> {
    let rooms =
        usage.uplink_mtus.iter().map(|(family, mtu)| inner_mtu(*mtu, transport::overhead(config, *family), *family));
    let floor = Family::V6.net_in(&config.cluster_cidrs).map_or(0, |_| least_mtu(Family::V6));
    Some(rooms.min()?.max(floor))
}

fn room_is_enough(config: &NetworkConfig, usage: &Usage) -> bool {
    config.mtu.zip(room(config, usage)).is_none_or(|(mtu, room)| mtu <= room)
}

/// `direct` deletes the tunnel's device, so it comes by way of `auto`, which keeps listening.
fn route(now: Routing, wanted: &NetworkConfig, usage: &Usage, step: &mut Step) -> Result<(), Refusal> {
    let NetworkConfig { routing: wanted, is_on_cloud, .. } = *wanted;
    if now != wanted && [now, wanted].contains(&Routing::Off) && !usage.pod_cidrs.is_empty() {
        return Err(Refusal::RoutingOff);
    }
    if wanted != Routing::Direct || now == Routing::Direct {
        return Ok(());
    }
    if let Some(peer) = &usage.off_link {
        return Err(Refusal::OffLink(peer.clone()));
    }
    match &usage.tunnelled {
        // There `auto` keeps the tunnel, so the wait would never end.
        Some(_) if is_on_cloud => return Err(Refusal::DirectOnCloud),
        Some(peer) => {
            step.held.push(("routing", "auto"));
            step.waits_for = Some(format!("routing: direct waits until {peer} is reached without the tunnel"));
        }
        None => step.closes_a_path = true,
    }
    Ok(())
}

/// `prefer` talks to both `off` and `require`, so it lies between them.
fn encrypt(now: Encrypt, wanted: &NetworkConfig, usage: &Usage, step: &mut Step) -> Result<(), Refusal> {
    if now == wanted.encrypt || wanted.encrypt == Encrypt::Prefer {
        return Ok(());
    }
    let obstacle = if wanted.encrypt == Encrypt::Require {
        let is_in_range = |address: &IpAddr| wanted.cluster_cidrs.iter().any(|range| range.contains(address));
        if let Some(address) = usage.machines.iter().map(|(_, address)| *address).find(is_in_range) {
            return Err(Refusal::RequireAmongHosts(address));
        }
        match &usage.unencrypted {
            _ if now.is_off() || !usage.has_wireguard => Some("WireGuard is up on this host".to_owned()),
            peer => peer.as_ref().map(|peer| format!("the traffic to {peer} is encrypted")),
        }
    } else if now == Encrypt::Require {
        Some("this host no longer requires encryption".to_owned())
    } else {
        usage.requires_encryption.as_ref().map(|peer| format!("{peer} no longer requires encryption"))
    };
    match obstacle {
        Some(obstacle) => {
            step.held.push(("encrypt", "prefer"));
            step.waits_for = Some(format!("encrypt: {} waits at prefer until {obstacle}", wanted.encrypt.name()));
        }
        None => step.closes_a_path = true,
    }
    Ok(())
}
