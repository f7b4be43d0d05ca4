//! Whether the traffic to a peer can be encrypted, and why not.

use ipnet::IpNet;

use super::{device, endpoints};
use crate::config::Encrypt;
use crate::netlink::wireguard::Handshake;
use crate::network::View;
use crate::peers::Peer;

/// Each message follows "it is not encrypted:".
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum PlaintextCause {
    #[error("this host has --encrypt off")]
    OffHere,
    #[error("WireGuard is not up on this host; `kube-node-agent doctor` says why")]
    NoDevice,
    #[error("the Node runs no agent, or one that routes nothing; run kube-node-agent there with --encrypt")]
    NoAgent,
    #[error("its announcement cannot be read")]
    Unreadable,
    #[error("its agent has --encrypt off; set prefer or require there")]
    OffThere,
    #[error("its agent offers no key; run `kube-node-agent doctor` there")]
    NoKey,
    #[error("it announces this host's own key; replace the key on that Node")]
    HasOurKey,
    #[error("no handshake has succeeded yet; if that lasts, let each host reach the other's --wireguard-port over UDP")]
    AwaitsHandshake,
}

impl PlaintextCause {
    /// The causes that occur on a host that encrypts, with their metric labels.
    pub const COUNTED: [(PlaintextCause, &'static str); 7] = [
        (PlaintextCause::NoDevice, "no_device"),
        (PlaintextCause::NoAgent, "no_agent"),
        (PlaintextCause::Unreadable, "unreadable"),
        (PlaintextCause::OffThere, "off"),
        (PlaintextCause::NoKey, "no_key"),
        (PlaintextCause::HasOurKey, "our_key"),
        (PlaintextCause::AwaitsHandshake, "no_handshake"),
    ];
}

/// `None` if the range is to be routed through WireGuard.
pub fn exposure(view: &View<'_>, peer: &Peer, cidr: IpNet) -> Option<PlaintextCause> {
    let is_ready = device::ready(view).is_some();
    let is_installed = device::leads_to(view, cidr);
    // After a change to `off`, what is encrypted stays so until peers have had time to hear of it.
    if view.config.encrypt == Encrypt::Off && !(is_ready && is_installed) {
        return Some(PlaintextCause::OffHere);
    }
    if !is_ready {
        return Some(PlaintextCause::NoDevice);
    }
    let Some(theirs) = &peer.announcement else {
        return Some(if peer.bad_announcement.is_some() {
            PlaintextCause::Unreadable
        } else {
            PlaintextCause::NoAgent
        });
    };
    if theirs.encrypt == Encrypt::Off {
        return Some(PlaintextCause::OffThere);
    }
    let Some(offer) = &theirs.wireguard else { return Some(PlaintextCause::NoKey) };
    if view.kernel.wireguard.as_ref().is_some_and(|mirror| mirror.interface.public_key == Some(offer.key)) {
        return Some(PlaintextCause::HasOurKey);
    }

    // A plain route that may be in use is given up only for a tunnel that was seen to work.
    let may_be_plain = view.config.encrypt == Encrypt::Prefer && theirs.encrypt == Encrypt::Prefer;
    let has_session = endpoints::entry_of(view, peer).is_some_and(|entry| entry.handshake == Handshake::Recent);
    if may_be_plain && has_plain_route(view, cidr) && !has_session {
        Some(PlaintextCause::AwaitsHandshake)
    } else {
        None
    }
}

pub fn has_plain_route(view: &View<'_>, cidr: IpNet) -> bool {
    !device::leads_to(view, cidr) && !view.kernel.routes.at(cidr).is_empty()
}
