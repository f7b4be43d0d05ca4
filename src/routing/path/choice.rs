//! The path to a peer whose claim is valid.

use std::net::IpAddr;

use super::claims::PodCidrClaim;
use super::reason::Reason;
use crate::base::ip::Family;
use crate::config::{Encrypt, Routing};
use crate::network::{Uplink, View};
use crate::peers::{Announcement, Peer};
use crate::routing::transport::{Path, direct, vxlan};
use crate::wireguard::{self, PlaintextCause, exposure, has_plain_route};

#[derive(Clone, Debug, PartialEq)]
pub enum Choice {
    Route(Path),
    LeaveToCloud,
    /// Cannot be decided at the moment; whatever is installed stays.
    Hold(Reason),
    Skip(Reason),
}

pub fn choose(view: &View<'_>, claim: &PodCidrClaim<'_>) -> Choice {
    // Such a host has peers only where the cloud routes to them.
    if view.config.routing == Routing::Off {
        return Choice::LeaveToCloud;
    }
    let Some(exposure) = exposure(view, claim.peer, claim.cidr) else { return encrypted(view, claim) };
    if let (PlaintextCause::Unreadable, Some(flaw)) = (exposure, &claim.peer.bad_announcement)
        && wireguard::leads_to(view, claim.cidr)
    {
        return Choice::Hold(Reason::HeldUnreadable(flaw.clone()));
    }
    if view.config.encrypt == Encrypt::Require {
        return Choice::Skip(Reason::Unencrypted(exposure));
    }
    if claim.peer.encrypt() == Encrypt::Require {
        return Choice::Skip(if view.local.has_node() {
            Reason::PeerRequires(exposure)
        } else {
            Reason::PeerRequiresNode
        });
    }
    match choose_plain(view, claim) {
        // There is no plain path to keep.
        Choice::Skip(_) if exposure == PlaintextCause::AwaitsHandshake => encrypted(view, claim),
        plain => plain,
    }
}

/// Until the API server has answered, an unencrypted route stays, and is reported as unencrypted.
fn encrypted(view: &View<'_>, claim: &PodCidrClaim<'_>) -> Choice {
    if !view.may_remove() && has_plain_route(view, claim.cidr) {
        return Choice::Hold(Reason::StillPlain);
    }
    Choice::Route(Path::Wireguard)
}

/// As `--routing` says.
pub fn choose_plain(view: &View<'_>, claim: &PodCidrClaim<'_>) -> Choice {
    let peer = claim.peer;
    let family = Family::of_net(claim.cidr);
    let Some(address) = family.address_in(&peer.addresses) else {
        return Choice::Skip(match &peer.bad_address {
            Some(text) => Reason::BadAddress { family, text: text.clone() },
            None => Reason::NoAddress(family),
        });
    };
    if view.local.addresses.contains(&address) {
        return Choice::Skip(Reason::HasOurAddress(address));
    }
    match view.kernel.holder_of(address) {
        Some((_, held)) if held.addr() == address => return Choice::Skip(Reason::HasOurAddress(address)),
        Some((link, held)) => {
            let link = view.kernel.link_name(link);
            return Choice::Skip(Reason::HasBroadcastAddress { net: held.trunc(), link });
        }
        None => {}
    }
    let direct = direct::Path::to(view, address);
    let is_pod_address = view.is_pod_address(address);

    if !view.local.has_node() {
        // A routes-only host has no address of its own to tell where Nodes live, so being on-link is enough.
        return match direct {
            Some(direct) => Choice::Route(Path::Direct(direct)),
            None if is_pod_address => Choice::Skip(Reason::AddressInCluster(address)),
            None => Choice::Skip(Reason::OffLinkRoutesOnly(address)),
        };
    }
    if is_pod_address {
        if view.local.addresses.is_empty() {
            return Choice::Hold(Reason::OwnAddressUnknown);
        }
        return Choice::Skip(Reason::AddressInCluster(address));
    }
    // A direct route does not depend on the announcement, and is decided below as for a Node with no agent.
    if let Some(flaw) = &peer.bad_announcement
        && vxlan::installed_remote(view, claim.cidr) == Some(address)
    {
        return Choice::Hold(Reason::HeldUnreadable(flaw.clone()));
    }

    let uplink = view.uplink(family).filter(|uplink| uplink.link.enabled);
    let announcement = peer.announcement.as_ref().filter(|theirs| theirs.routing != Routing::Off);
    match (announcement, uplink, direct) {
        (Some(theirs), Some(uplink), _) => between_agents(view, &uplink, address, theirs, direct),
        (None, _, Some(direct)) => Choice::Route(Path::Direct(direct)),
        (None, Some(_), None) => Choice::Skip(off_link(peer, address)),
        (_, None, _) => Choice::Hold(Reason::NoUplink),
    }
}

/// The plain path that our route takes now, if it is not the `wanted` one and can go on being used.
pub fn other_plain_path(view: &View<'_>, claim: &PodCidrClaim<'_>, wanted: Path) -> Option<Path> {
    let theirs = claim.peer.announcement.as_ref()?;
    match wanted {
        Path::Vxlan(tunnel) => {
            let mut ours = view.kernel.routes.at(claim.cidr).iter().filter(|route| route.is_ours());
            let link = ours.find(|route| route.gateway == Some(tunnel.remote))?.link;
            direct::Path::to(view, tunnel.remote).filter(|direct| Some(direct.link) == link).map(Path::Direct)
        }
        Path::Direct(direct) => {
            let remote = vxlan::installed_remote(view, claim.cidr).filter(|remote| *remote == direct.gateway)?;
            let both_listen = matches!(theirs.routing, Routing::Auto | Routing::Vxlan)
                && vxlan::ready(view, Family::of(remote)).is_some();
            both_listen.then_some(Path::Vxlan(vxlan::Path { remote, port: theirs.port, vni: theirs.vni }))
        }
        Path::Wireguard => None,
    }
}

/// Both ends decide from the same two modes and prefixes, so replies take the way that requests came.
fn between_agents(
    view: &View<'_>,
    uplink: &Uplink<'_>,
    address: IpAddr,
    theirs: &Announcement,
    direct: Option<direct::Path>,
) -> Choice {
    let on_our_link = uplink.prefix.contains(&address);
    let on_their_link = theirs.prefixes.iter().any(|net| net.contains(&uplink.address));
    let mutual = if on_our_link && on_their_link { direct } else { None };
    let tunnel = Path::Vxlan(vxlan::Path { remote: address, port: theirs.port, vni: theirs.vni });

    let modes = [view.routing(), theirs.routing];
    if modes.contains(&Routing::Direct) {
        return match (mutual, uplink.vrf) {
            (Some(direct), _) => Choice::Route(Path::Direct(direct)),
            (None, Some(vrf)) => Choice::Skip(Reason::InVrf(vrf.name.as_str().into())),
            (None, None) => Choice::Skip(Reason::TunnelForbidden(address)),
        };
    }
    if modes.contains(&Routing::Vxlan) {
        return Choice::Route(tunnel);
    }
    Choice::Route(mutual.map_or(tunnel, Path::Direct))
}

fn off_link(peer: &Peer, address: IpAddr) -> Reason {
    match &peer.bad_announcement {
        Some(flaw) => Reason::OffLinkUnreadable { address, flaw: flaw.clone() },
        None => Reason::OffLinkNoAgent(address),
    }
}
