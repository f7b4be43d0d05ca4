//! The tables that switch the trace on for the watched packets. Their chains stand first and last in each hook, so the
//! trace also shows how far a packet got where no rule of nftables dropped it. Pure.

use std::net::{IpAddr, SocketAddr};

use crate::base::ip::Family;
use crate::cni::stand_in;
use crate::firewall::simulator::Hook;
use crate::nftables::script::{chain, is_plain_name, nft_keyword};

const FIRST: i32 = -2_147_483_000;
const LAST: i32 = 2_147_483_600;
/// A tunnel's packets are mostly other pods', so only a sample of them is traced.
const TRACE: &str = "limit rate 100/second burst 200 packets meta nftrace set 1";

#[derive(Debug, Default)]
pub struct Watched {
    /// The stand-in's addresses, and those that it calls in vain.
    pub stand_in: Vec<IpAddr>,
    pub called: Vec<IpAddr>,
    /// Their answers come to the host's address, after NAT.
    pub servers: Vec<SocketAddr>,
    pub tunnels: Vec<Tunnel>,
    /// The links that the packets arrive by, apart from the stand-in's.
    pub links: Vec<String>,
    pub is_on_bridge: bool,
}

#[derive(Debug)]
pub struct Tunnel {
    pub peer: IpAddr,
    pub our_port: u16,
    pub their_port: u16,
}

/// Where one of the trace's own base chains stands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Before(Hook),
    After(Hook),
}

impl Place {
    pub fn of_chain(name: &str) -> Option<Place> {
        let mut words = name.split('_');
        let (side, hook) = (words.next()?, Hook::named(words.next()?)?);
        Some(if side == "before" { Place::Before(hook) } else { Place::After(hook) })
    }
}

/// One script for each family of tables.
pub fn all(name: &str, watched: &Watched) -> Vec<String> {
    let table = |family: &str, chains: String| format!("table {family} {name} {{\n{chains}}}\n");
    let (link, selection) = (stand_in::link(), selection(watched));
    let has_stand_in = !watched.stand_in.is_empty();
    let on_link = |test: &str| if has_stand_in { format!("{test} {TRACE}\n") } else { String::new() };

    let discovery = "icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert }";
    let rules =
        ["iifname", "oifname"].map(|side| on_link(&format!("{side} \"{link}\" {discovery}"))).concat() + &selection;
    let hooks = ["prerouting", "input", "forward", "output", "postrouting"];
    let mut tables = vec![table("inet", hooks.map(|hook| around(hook, &rules)).concat())];

    let links = watched.links.iter().filter(|link| is_plain_name(link)).map(|link| (link, selection.clone()));
    let own_link = has_stand_in.then(|| (&link, on_link("meta protocol arp") + &on_link(discovery) + &selection));
    let ingress = links.chain(own_link).enumerate().map(|(number, (link, rules))| {
        let hook = format!("type filter hook ingress device \"{link}\" priority {FIRST};\n");
        chain(&format!("before_prerouting_{number}"), &(hook + &rules))
    });
    tables.push(table("netdev", ingress.collect()));
    if has_stand_in {
        let [input, output] = ["iifname", "oifname"].map(|side| on_link(&format!("{side} \"{link}\"")));
        tables.push(table("arp", around("input", &input) + &around("output", &output)));
    }
    if watched.is_on_bridge {
        tables.push(table("bridge", base_chain("before", "prerouting", FIRST, &selection)));
    }
    tables
}

fn around(hook: &str, rules: &str) -> String {
    base_chain("before", hook, FIRST, rules) + &base_chain("after", hook, LAST, "")
}

fn base_chain(side: &str, hook: &str, priority: i32, rules: &str) -> String {
    chain(&format!("{side}_{hook}"), &format!("type filter hook {hook} priority {priority};\n{rules}"))
}

fn selection(watched: &Watched) -> String {
    let mut tests: Vec<String> = Vec::new();
    let keyword = |address: IpAddr| nft_keyword(Family::of(address));
    for own in watched.stand_in.iter().copied() {
        let ip = keyword(own);
        for other in watched.called.iter().filter(|other| other.is_ipv4() == own.is_ipv4()) {
            tests.extend([(own, *other), (*other, own)].map(|(from, to)| format!("{ip} saddr {from} {ip} daddr {to}")));
        }
    }
    for server in &watched.servers {
        let (ip, address, port) = (keyword(server.ip()), server.ip(), server.port());
        tests.push(format!("{ip} saddr {address} tcp sport {port} tcp flags & (syn | ack) == syn | ack"));
    }
    for Tunnel { peer, our_port, their_port } in &watched.tunnels {
        let ip = keyword(*peer);
        tests.push(format!("{ip} saddr {peer} udp dport {our_port}"));
        tests.push(format!("{ip} daddr {peer} udp dport {their_port}"));
        // WireGuard sends from its own port to whichever the peer's NAT has chosen.
        tests.push(format!("{ip} daddr {peer} udp sport {our_port}"));
    }
    tests.into_iter().map(|test| format!("{test} {TRACE}\n")).collect()
}
