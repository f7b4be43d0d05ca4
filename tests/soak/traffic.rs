//! Packets that flow throughout, and must never arrive: pods' at the gateway, and a stranger's through the tunnel.

use std::net::{IpAddr, UdpSocket};
use std::sync::{Arc, Mutex};
use std::thread::{self, sleep};
use std::time::Duration;

use ipnet::IpNet;
use lab::*;

use super::faults::Damage;
use super::fleet::{EDITED_RANGE, Fleet, IPV4_RANGES, IPV6_RANGES, SIZE};

const INTERVAL: Duration = Duration::from_millis(100);
const TUNNEL_PORT: u16 = 8473;
const VICTIM_PORT: u16 = 7001;
const DISCARD_PORT: u16 = 9;
/// In the cluster ranges, and no Node's.
const UNKNOWN: [&str; 4] = ["10.244.99.2", "10.99.99.2", "fd00:244:0:99::2", "fd00:99:0:99::2"];

/// Where one member was when the cluster last converged.
struct Target {
    pod: [IpAddr; 2],
    /// For each of its tunnels, the host's address and a datagram for the pod, which holds the member's number.
    forgeries: [(IpAddr, Vec<u8>); 2],
}

pub struct Traffic {
    targets: Arc<Mutex<Vec<Target>>>,
    /// In each resident pod.
    victims: Vec<UdpSocket>,
    /// Of each host's uplink.
    macs: Vec<String>,
    _stranger: Host,
}

fn targets(fleet: &Fleet) -> Vec<Target> {
    let pod_of = |member: usize| fleet.pods.resident_addresses(member % SIZE).unwrap();
    let target = |member: usize| {
        let (IpAddr::V4(from), IpAddr::V4(to)) = (pod_of(member + 1)[0], pod_of(member)[0]) else { unreachable!() };
        let forgeries = [0, 1].map(|family| {
            let block = fleet.members[member].blocks[family].parse::<IpNet>().unwrap().network();
            let datagram = tunnelled_datagram(block, from, to, VICTIM_PORT, &member.to_string());
            (fleet.addresses(member)[family].parse().unwrap(), datagram)
        });
        Target { pod: pod_of(member), forgeries }
    };
    (0..SIZE).map(target).collect()
}

fn socket_on(host: &Host, port: u16) -> UdpSocket {
    let socket = host.inside(|| UdpSocket::bind(("::", port)).unwrap());
    socket.set_nonblocking(true).unwrap();
    socket
}

/// The members through whose tunnels forgeries have come. One whose block has gone to another Node passes them on.
fn drain(victim: &UdpSocket) -> Vec<usize> {
    let mut buffer = [0; 8];
    let next =
        || victim.recv(&mut buffer).ok().map(|length| String::from_utf8_lossy(&buffer[..length]).parse().unwrap());
    std::iter::from_fn(next).collect()
}

impl Traffic {
    pub fn start(fleet: &Fleet) -> Traffic {
        let targets = targets(fleet);
        let victims = Vec::from_iter(fleet.members.iter().map(|member| socket_on(&member.resident, VICTIM_PORT)));
        for (member, target) in targets.iter().enumerate() {
            let peer = socket_on(&fleet.hosts[(member + 1) % SIZE], 0);
            for (host, forgery) in &target.forgeries {
                peer.send_to(forgery, (*host, TUNNEL_PORT)).unwrap();
                wait("a forgery to arrive when a peer sends it", || drain(&victims[member]).contains(&member));
            }
        }
        fleet.network.router.sh(&format!(
            "nft 'table inet tap {{
                 set v4 {{ type ether_addr . ipv4_addr . ipv4_addr; flags dynamic; }}
                 set v6 {{ type ether_addr . ipv6_addr . ipv6_addr; flags dynamic; }}
                 chain in {{ type filter hook prerouting priority -500
                     ip daddr {{ {IPV4_RANGES}, {} }} add @v4 {{ ether saddr . ip saddr . ip daddr }}
                     ip6 daddr {{ {IPV6_RANGES} }} add @v6 {{ ether saddr . ip6 saddr . ip6 daddr }}; }}; }}'",
            EDITED_RANGE[0]
        ));

        let (targets, stranger) = (Arc::new(Mutex::new(targets)), fleet.network.host(90));
        let senders = Vec::from_iter(fleet.members.iter().map(|member| socket_on(&member.resident, 0)));
        let (latest, forger) = (Arc::downgrade(&targets), socket_on(&stranger, 0));
        thread::spawn(move || {
            while let Some(targets) = latest.upgrade() {
                let targets = targets.lock().unwrap();
                for (sender, own) in senders.iter().zip(targets.iter()) {
                    let unknown: IpAddr = UNKNOWN[fastrand::usize(..UNKNOWN.len())].parse().unwrap();
                    for address in targets[fastrand::usize(..SIZE)].pod.into_iter().chain([unknown]) {
                        sender.send_to(&[], (address, DISCARD_PORT)).ok();
                    }
                    let (host, forgery) = &own.forgeries[fastrand::usize(..2)];
                    forger.send_to(forgery, (*host, TUNNEL_PORT)).ok();
                }
                drop(targets);
                sleep(INTERVAL);
            }
        });
        let mac = |host: &Host| host.sh("cat /sys/class/net/eth0/address").trim().to_owned();
        Traffic { targets, victims, macs: fleet.hosts.iter().map(mac).collect(), _stranger: stranger }
    }

    /// Covers the time since the last check. A host is spared only where the round itself removed the protection.
    pub fn check(&self, fleet: &Fleet, damage: &Damage) {
        let seen =
            fleet.network.router.sh("nft list table inet tap; nft 'flush set inet tap v4; flush set inet tap v6'");
        let entered = Vec::from_iter(self.victims.iter().flat_map(drain));
        for member in 0..SIZE {
            if seen.contains(&self.macs[member]) && !damage.flushed_fences_on.contains(&member) {
                fleet.fail(member, &format!("from {}, packets reached the gateway:\n{seen}", self.macs[member]));
            }
            let was_open = damage.flushed_tables_on.contains(&member) && damage.killed.contains(&member);
            if entered.contains(&member) && !was_open {
                fleet.fail(member, "a stranger's packets reached a pod through its tunnel");
            }
        }
        *self.targets.lock().unwrap() = targets(fleet);
    }
}
