//! Why a peer's pod CIDR is not routed, or not as it should be. Each message follows the Node's name and the range.

use std::net::IpAddr;
use std::rc::Rc;

use ipnet::IpNet;

use crate::base::ip::Family;
use crate::netlink;
use crate::network::UnusableCidr;
use crate::peers::ANNOTATION;
use crate::wireguard::PlaintextCause;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Reason {
    // The claim to the range is invalid.
    #[error(transparent)]
    UnusableCidr(UnusableCidr),
    #[error("it overlaps {0}, this Node's own pod CIDR; delete one of the two Nodes")]
    OverlapsOwn(IpNet),
    #[error("it overlaps the connected network {net} on {link}")]
    OverlapsSubnet { net: IpNet, link: String },
    #[error("it covers {address}, the address of Node {node}")]
    CoversNode { address: IpAddr, node: Rc<str> },
    #[error("its tunnel MAC is that of {net} of Node {node}; give one of the two another range")]
    MacCollision { net: IpNet, node: Rc<str> },
    #[error("it overlaps {net} of Node {node}, which takes precedence; delete one of the two Nodes")]
    Outranked { net: IpNet, node: Rc<str> },

    // There is no way to the peer.
    #[error("the Node has no {0} InternalIP")]
    NoAddress(Family),
    #[error("the Node has no valid {family} InternalIP, only {text}")]
    BadAddress { family: Family, text: Box<str> },
    #[error("its InternalIP {0} is this host's own; if NAT lies between the two, use --encrypt")]
    HasOurAddress(IpAddr),
    #[error("its InternalIP {} is the broadcast address of {net} on {link}; give that Node another", net.broadcast())]
    HasBroadcastAddress { net: IpNet, link: String },
    #[error("its InternalIP {0} is inside --cluster-cidr")]
    AddressInCluster(IpAddr),
    #[error("{0} and this host are not on-link to each other, and one of them has --routing direct; use auto on both")]
    TunnelForbidden(IpAddr),
    #[error(
        "this host's address is in the VRF {0}, which only the tunnel can enter, and one of the two hosts has \
         --routing direct; use auto on both"
    )]
    InVrf(Box<str>),
    #[error("{0} is not on-link, and routes-only mode makes no tunnel")]
    OffLinkRoutesOnly(IpAddr),
    #[error("{0} is not on-link, and the Node offers no tunnel; run kube-node-agent there")]
    OffLinkNoAgent(IpAddr),
    #[error("{address} is not on-link, and its {ANNOTATION} annotation {flaw}")]
    OffLinkUnreadable { address: IpAddr, flaw: Box<str> },
    #[error("this host requires encryption, and {0}")]
    Unencrypted(PlaintextCause),
    #[error("its agent has --encrypt require, and {0}")]
    PeerRequires(PlaintextCause),
    #[error("its agent has --encrypt require, and routes-only mode cannot encrypt; use standalone mode here")]
    PeerRequiresNode,

    // This host is not ready.
    #[error("this host's address is not known yet")]
    OwnAddressUnknown,
    #[error("this host has no working address in this family")]
    NoUplink,
    #[error("it needs the tunnel, which is not up on this host")]
    TunnelDown,
    #[error("its route stays plain until the API server has answered")]
    StillPlain,

    // It has a route, but its announcement cannot be read.
    #[error("its route stays as it is, because its {ANNOTATION} annotation {0}")]
    HeldUnreadable(Box<str>),
    #[error("routed directly, but its {ANNOTATION} annotation {0}")]
    DirectUnreadable(Box<str>),

    // The route cannot be installed.
    #[error("another program's route is in the way ({route}); {obstacle}")]
    ForeignRoute { route: String, obstacle: AdoptionBlocker },
    #[error("another program's route takes {part} of it elsewhere ({route}); remove it")]
    Shadowed { part: IpNet, route: String },
    #[error("the kernel refuses its route: {0}")]
    Refused(netlink::Error),
}

impl Reason {
    /// Whether the peer has no valid claim to the range.
    pub fn voids_claim(&self) -> bool {
        matches!(
            self,
            Reason::UnusableCidr(_)
                | Reason::OverlapsOwn(_)
                | Reason::OverlapsSubnet { .. }
                | Reason::CoversNode { .. }
                | Reason::MacCollision { .. }
                | Reason::Outranked { .. }
        )
    }

    /// Whether the peer is valid and only offers no tunnel, so that another program's tunnel may serve it.
    pub fn is_off_link(&self) -> bool {
        matches!(self, Reason::OffLinkRoutesOnly(_) | Reason::OffLinkNoAgent(_) | Reason::OffLinkUnreadable { .. })
    }
}

/// Why another program's route must stay. The message is the remedy.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum AdoptionBlocker {
    #[error("remove it")]
    NotAdoptable,
    #[error("remove it, or pass --adopt-routes")]
    AdoptionOff,
    #[error("it will be adopted once that Node runs kube-node-agent")]
    AwaitsAdoption,
}
