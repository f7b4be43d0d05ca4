//! What the WireGuard device held at the last reading, with our own changes since. Pure.

use std::collections::BTreeMap;

use ipnet::IpNet;

use crate::base::key::PublicKey;
use crate::base::prefix_map::span;
use crate::netlink::wireguard::{Change, Interface, PeerEntry};

#[derive(Clone, Debug, Default)]
pub struct WireguardMirror {
    pub interface: Interface,
    /// In the kernel a range belongs to one peer at most.
    owners: BTreeMap<IpNet, PublicKey>,
}

impl WireguardMirror {
    pub fn new(interface: Interface) -> WireguardMirror {
        let ranges = interface.peers.iter().flat_map(|(key, entry)| entry.allowed.iter().map(|range| (*range, *key)));
        WireguardMirror { owners: ranges.collect(), interface }
    }

    pub fn entry(&self, key: PublicKey) -> Option<&PeerEntry> {
        self.interface.peers.get(&key)
    }

    pub fn owner(&self, range: IpNet) -> Option<PublicKey> {
        self.owners.get(&range).copied()
    }

    pub fn owners_within(&self, region: IpNet) -> impl Iterator<Item = PublicKey> {
        self.owners.range(span(region)).map(|(_, key)| *key)
    }

    /// Applies a change that the kernel accepted. After a new key or port, the device is read again instead.
    pub fn note_write(&mut self, change: &Change) {
        match change {
            Change::SetIdentity { .. } => {}
            Change::SetPeer { key, endpoint, keepalive, allow } => {
                self.revoke(allow);
                self.owners.extend(allow.iter().map(|range| (*range, *key)));
                let entry = self.interface.peers.entry(*key).or_default();
                entry.endpoint = endpoint.or(entry.endpoint);
                entry.keepalive = *keepalive;
                entry.allowed.reserve_exact(allow.len());
                entry.allowed.extend(allow);
            }
            Change::RemovePeer(key) => {
                let entry = self.interface.peers.remove(key).unwrap_or_default();
                self.revoke(&entry.allowed);
            }
            Change::Revoke(ranges) => self.revoke(ranges),
        }
    }

    fn revoke(&mut self, ranges: &[IpNet]) {
        for range in ranges {
            if let Some(entry) = self.owners.remove(range).and_then(|key| self.interface.peers.get_mut(&key)) {
                entry.allowed.retain(|other| other != range);
            }
        }
    }
}
