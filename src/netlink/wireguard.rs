//! A WireGuard device's key, port and peers. The kernel announces no change to them, so they must be read.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use ipnet::IpNet;
use jiff::Timestamp;
use netlink_packet_wireguard::{
    WireguardAddressFamily, WireguardAllowedIp, WireguardAllowedIpAttr as AllowedAttribute,
    WireguardAttribute as Attribute, WireguardCmd, WireguardPeer, WireguardPeerAttribute as PeerAttribute,
    WireguardPeerFlags,
};
use rtnetlink::packet_core::{NLM_F_DUMP, Parseable};

use super::encode::bytes;
use super::generic::Generic;
use super::socket::{Error, attributes};
use crate::base::key::{KeyBytes, PrivateKey, PublicKey};

/// WireGuard's `REJECT_AFTER_TIME`. A session in use is renewed after 120 s.
const SESSION_SECONDS: i64 = 180;
/// Together these keep a message below the 64 KiB that one attribute can hold.
const RANGES_PER_PEER: usize = 8;
const PEERS_PER_MESSAGE: usize = 64;
const DUMP_TRIES: u32 = 5;
/// The key of a temporary peer that takes ranges away from others. No real key has its top bit set.
const THROWAWAY: PublicKey = PublicKey([0xff; 32]);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Interface {
    pub private_key: Option<PrivateKey>,
    pub public_key: Option<PublicKey>,
    pub port: u16,
    pub peers: BTreeMap<PublicKey, PeerEntry>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PeerEntry {
    /// The kernel moves it to wherever the peer's last valid packet came from.
    pub endpoint: Option<SocketAddr>,
    /// In seconds; 0 is off.
    pub keepalive: u16,
    /// What is sent to this peer, and accepted from it.
    pub allowed: Vec<IpNet>,
    pub has_preshared_key: bool,
    pub handshake: Handshake,
    pub bytes_received: u64,
    pub bytes_sent: u64,
}

/// The last one that was completed.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Handshake {
    #[default]
    Never,
    /// Its session has run out, as an idle one does.
    Expired,
    Recent,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    SetIdentity {
        key: PrivateKey,
        port: u16,
    },
    /// Adds the peer if need be. Each range is taken from any other peer that has it.
    SetPeer {
        key: PublicKey,
        endpoint: Option<SocketAddr>,
        keepalive: u16,
        allow: Vec<IpNet>,
    },
    RemovePeer(PublicKey),
    /// Takes these ranges from their peers.
    Revoke(Vec<IpNet>),
}

pub async fn read(link: u32) -> Result<Interface, Error> {
    let mut family = Generic::open("wireguard").await?;
    let arguments = bytes(&Attribute::IfIndex(link));
    for _ in 0..DUMP_TRIES {
        let mut interface = Interface::default();
        let mut decoded = Ok(());
        let now = Timestamp::now();
        let absorb = |message: &[u8]| {
            if let Err(error) = interface.absorb(message, now) {
                decoded = Err(error);
            }
        };
        match family.request(NLM_F_DUMP, WireguardCmd::GetDevice.into(), &arguments, absorb).await {
            Err(Error::Interrupted) => {}
            outcome => return outcome.and(decoded).map(|()| interface),
        }
    }
    Err(Error::Interrupted)
}

/// Stops at the first refusal, with some of the changes made.
pub async fn apply(link: u32, changes: &[Change]) -> Result<(), Error> {
    let mut family = Generic::open("wireguard").await?;
    for batch in changes.chunks(PEERS_PER_MESSAGE) {
        for message in encode(batch) {
            let arguments = [bytes(&Attribute::IfIndex(link)), bytes(&message.as_slice())].concat();
            family.call(WireguardCmd::SetDevice.into(), &arguments).await?;
            // Each new peer costs the kernel a Curve25519 multiplication, on this thread.
            tokio::task::yield_now().await;
        }
    }
    Ok(())
}

impl Interface {
    /// A peer with many ranges is continued in the next message.
    pub fn absorb(&mut self, message: &[u8], now: Timestamp) -> Result<(), Error> {
        for raw in attributes(message) {
            match Attribute::parse(&raw).map_err(|_| Error::Garbled)? {
                Attribute::PrivateKey(key) => self.private_key = Some(PrivateKey(key)),
                Attribute::PublicKey(key) => self.public_key = Some(PublicKey(key)),
                Attribute::ListenPort(port) => self.port = port,
                Attribute::Peers(peers) => {
                    for peer in &peers {
                        let key = key_of(peer).ok_or(Error::Garbled)?;
                        self.peers.entry(key).or_default().absorb(peer, now);
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }
}

impl PeerEntry {
    fn absorb(&mut self, peer: &WireguardPeer, now: Timestamp) {
        for attribute in peer.iter() {
            match attribute {
                PeerAttribute::Endpoint(endpoint) => self.endpoint = Some(*endpoint),
                PeerAttribute::PersistentKeepalive(seconds) => self.keepalive = *seconds,
                PeerAttribute::AllowedIps(ranges) => self.allowed.extend(ranges.iter().filter_map(range_of)),
                PeerAttribute::PresharedKey(key) => self.has_preshared_key = *key != KeyBytes::default(),
                PeerAttribute::LastHandshake(time) if time.seconds != 0 => {
                    let is_recent = now.as_second().saturating_sub(time.seconds) < SESSION_SECONDS;
                    self.handshake = if is_recent { Handshake::Recent } else { Handshake::Expired };
                }
                PeerAttribute::RxBytes(count) => self.bytes_received = *count,
                PeerAttribute::TxBytes(count) => self.bytes_sent = *count,
                _ => {}
            }
        }
    }
}

fn key_of(peer: &WireguardPeer) -> Option<PublicKey> {
    peer.iter().find_map(|it| if let PeerAttribute::PublicKey(key) = it { Some(PublicKey(*key)) } else { None })
}

fn range_of(range: &WireguardAllowedIp) -> Option<IpNet> {
    let (mut address, mut length) = (None, None);
    for attribute in range.iter() {
        match attribute {
            AllowedAttribute::IpAddr(found) => address = Some(*found),
            AllowedAttribute::Cidr(found) => length = Some(*found),
            _ => {}
        }
    }
    IpNet::new(address?, length?).ok()
}

/// The attributes of each message.
fn encode(changes: &[Change]) -> Vec<Vec<Attribute>> {
    let mut messages: Vec<Vec<Attribute>> = Vec::new();
    let mut peers: Vec<WireguardPeer> = Vec::new();
    for change in changes {
        match change {
            Change::SetIdentity { key, port } => {
                messages.push(vec![Attribute::PrivateKey(key.0), Attribute::ListenPort(*port)]);
            }
            Change::SetPeer { key, endpoint, keepalive, allow } => {
                let mut settings = vec![PeerAttribute::PersistentKeepalive(*keepalive)];
                settings.extend(endpoint.map(PeerAttribute::Endpoint));
                peers.extend(grant(*key, allow));
                peers.push(peer(*key, settings));
            }
            Change::RemovePeer(key) => peers.push(removal(*key)),
            // Before Linux 6.16 a peer's ranges can only be replaced all at once, and packets are lost meanwhile.
            Change::Revoke(ranges) => peers.extend(grant(THROWAWAY, ranges).chain([removal(THROWAWAY)])),
        }
    }
    messages.extend(peers.chunks(PEERS_PER_MESSAGE).map(|peers| vec![Attribute::Peers(peers.to_vec())]));
    messages
}

fn peer(key: PublicKey, mut settings: Vec<PeerAttribute>) -> WireguardPeer {
    settings.push(PeerAttribute::PublicKey(key.0));
    WireguardPeer(settings)
}

fn removal(key: PublicKey) -> WireguardPeer {
    peer(key, vec![PeerAttribute::Flags(WireguardPeerFlags::RemoveMe)])
}

fn grant(key: PublicKey, ranges: &[IpNet]) -> impl Iterator<Item = WireguardPeer> {
    let some = move |ranges: &[IpNet]| peer(key, vec![PeerAttribute::AllowedIps(ranges.iter().map(allowed).collect())]);
    ranges.chunks(RANGES_PER_PEER).map(some)
}

fn allowed(range: &IpNet) -> WireguardAllowedIp {
    let family = if range.addr().is_ipv4() { WireguardAddressFamily::Ipv4 } else { WireguardAddressFamily::Ipv6 };
    WireguardAllowedIp(vec![
        AllowedAttribute::Family(family),
        AllowedAttribute::IpAddr(range.addr()),
        AllowedAttribute::Cidr(range.prefix_len()),
    ])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_with_thousands_of_ranges_is_split_and_reads_back_whole() {
        let allow: Vec<IpNet> = (0..5000).map(|n| format!("fd00:{n:x}::/64").parse().unwrap()).collect();
        let (key, endpoint) = (PublicKey([7; 32]), "[2001:db8::12]:51873".parse().ok());
        let mut interface = Interface::default();
        for message in encode(&[Change::SetPeer { key, endpoint, keepalive: 25, allow: allow.clone() }]) {
            let encoded = bytes(&message.as_slice());
            assert!(encoded.len() < 1 << 16);
            interface.absorb(&encoded, Timestamp::UNIX_EPOCH).unwrap();
        }
        let expected = PeerEntry { endpoint, keepalive: 25, allowed: allow, ..PeerEntry::default() };
        assert_eq!(interface.peers, [(key, expected)].into());
    }
}
