//! A plain route to a peer that is on-link.

use std::net::IpAddr;

use crate::network::{NextHop, View};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Path {
    pub gateway: IpAddr,
    pub link: u32,
}

impl Path {
    /// `None` if a router lies between.
    pub fn to(view: &View<'_>, address: IpAddr) -> Option<Path> {
        Some(Path { gateway: address, link: view.link_to(address)? })
    }

    pub fn next_hop(self) -> NextHop {
        NextHop { link: self.link, gateway: Some(self.gateway), onlink: false, source: None, writes: Vec::new() }
    }
}
