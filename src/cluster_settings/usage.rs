//! What the pod network is in use for, and so what an edit could break. Pure.

use std::net::IpAddr;
use std::rc::Rc;

use ipnet::IpNet;

use crate::base::ip::Family;
use crate::config::Encrypt;
use crate::network::View;
use crate::routing::{State, Statuses};
use crate::wireguard;

/// Each `Option` names one peer for which it holds.
#[derive(Clone, Debug, Default)]
pub struct Usage {
    /// Of all Nodes, this one included.
    pub pod_cidrs: Vec<(Rc<str>, IpNet)>,
    /// The addresses of this host, the API server and the peers, each with whose it is.
    pub machines: Vec<(Rc<str>, IpAddr)>,
    /// Those in which this host has a usable address.
    pub families: Vec<Family>,
    pub uplink_mtus: Vec<(Family, u32)>,
    pub has_wireguard: bool,
    /// It is Ready, and its traffic is in plain.
    pub unencrypted: Option<Rc<str>>,
    pub requires_encryption: Option<Rc<str>>,
    pub tunnelled: Option<Rc<str>>,
    /// It is routed, and no direct route could reach it.
    pub off_link: Option<Rc<str>>,
}

impl Usage {
    pub fn of(view: &View<'_>, statuses: &Statuses) -> Usage {
        let own: Rc<str> = view.local.name.as_deref().unwrap_or("this host").into();
        let server: Rc<str> = "the API server".into();
        let mut usage = Usage {
            pod_cidrs: view.local.pod_cidrs.iter().map(|cidr| (own.clone(), *cidr)).collect(),
            machines: view.local.addresses.iter().map(|address| (own.clone(), *address)).collect(),
            uplink_mtus: Family::BOTH.into_iter().filter_map(|it| Some((it, view.uplink(it)?.mtu))).collect(),
            has_wireguard: wireguard::ready(view).is_some(),
            ..Usage::default()
        };
        usage.machines.extend(view.server.iter().map(|address| (server.clone(), *address)));
        for peer in view.peers.all() {
            usage.machines.extend(peer.addresses.iter().map(|address| (peer.name.clone(), *address)));
            for cidr in peer.pod_cidrs.iter().copied() {
                usage.pod_cidrs.push((peer.name.clone(), cidr));
                let Some(state) = statuses.get(&peer.name, cidr).map(|status| status.state) else { continue };
                let address = Family::of_net(cidr).address_in(&peer.addresses);
                let is_on_link = address.is_some_and(|address| view.link_to(address).is_some());
                for (slot, holds) in [
                    (&mut usage.unencrypted, peer.ready && matches!(state, State::Direct | State::Tunnel)),
                    (&mut usage.requires_encryption, peer.ready && peer.encrypt() == Encrypt::Require),
                    (&mut usage.tunnelled, state == State::Tunnel),
                    (&mut usage.off_link, matches!(state, State::Tunnel | State::Encrypted) && !is_on_link),
                ] {
                    if holds && slot.is_none() {
                        *slot = Some(peer.name.clone());
                    }
                }
            }
        }
        usage
    }
}
