//! The kernel itself judges each message: a Unix datagram socket runs a filter just as a netlink socket does.

use std::io::ErrorKind;
use std::os::unix::net::UnixDatagram;

use socket2::SockRef;

use super::*;
use crate::netlink::encode::nested;

const BGP: u8 = 186;
const OUR_PORT: u32 = 4242;

fn passes(interest: &Interest, message: &[u8]) -> bool {
    let (sender, receiver) = UnixDatagram::pair().unwrap();
    SockRef::from(&receiver).attach_filter(&program(interest)).unwrap();
    receiver.set_nonblocking(true).unwrap();
    // The filter runs within this call, so the verdict is in when it returns.
    sender.send(message).unwrap();
    match receiver.recv(&mut [0; 256]) {
        Ok(length) => {
            assert_eq!(length, message.len(), "the filter cut the message short");
            true
        }
        Err(error) if error.kind() == ErrorKind::WouldBlock => false,
        Err(error) => panic!("{error}"),
    }
}

fn message(kind: u16, sender: u32, payload: &[u8]) -> Vec<u8> {
    let length = 16 + payload.len() as u32;
    let flags_and_sequence = [0; 6];
    [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags_and_sequence, &sender.to_ne_bytes(), payload].concat()
}

#[derive(Debug)]
struct RouteEvent {
    destination: IpNet,
    table: u8,
    protocol: u8,
    sender: u32,
    /// The kinds of its attributes besides the destination. The filter reads none of their values.
    attributes: &'static [u16],
}

/// Another program's route through a gateway.
fn foreign(destination: &str) -> RouteEvent {
    RouteEvent {
        destination: destination.parse().unwrap(),
        table: libc::RT_TABLE_MAIN,
        protocol: BGP,
        sender: 1,
        attributes: &[libc::RTA_GATEWAY, libc::RTA_OIF],
    }
}

impl RouteEvent {
    fn payload(&self) -> Vec<u8> {
        let (family, octets) = match self.destination.addr() {
            IpAddr::V4(v4) => (libc::AF_INET, v4.octets().to_vec()),
            IpAddr::V6(v6) => (libc::AF_INET6, v6.octets().to_vec()),
        };
        let length = self.destination.prefix_len();
        let header = vec![family as u8, length, 0, 0, self.table, self.protocol, 0, libc::RTN_UNICAST, 0, 0, 0, 0];
        let mut attributes = vec![(libc::RTA_TABLE, u32::from(self.table).to_ne_bytes().to_vec())];
        if length > 0 {
            attributes.push((libc::RTA_DST, octets));
        }
        attributes.extend(self.attributes.iter().map(|kind| (*kind, vec![1; 4])));
        [header, nested(&attributes)].concat()
    }
}

fn check_routes(interest: &Interest, cases: &[(RouteEvent, bool)]) {
    for (route, expected) in cases {
        for kind in [libc::RTM_NEWROUTE, libc::RTM_DELROUTE] {
            assert_eq!(passes(interest, &message(kind, route.sender, &route.payload())), *expected, "{kind} {route:?}");
        }
    }
}

fn check_entries(interest: &Interest, cases: &[(u32, bool)]) {
    for (link, expected) in cases {
        let payload = [[libc::AF_INET as u8, 0, 0, 0], link.to_ne_bytes(), [0; 4]].concat();
        for kind in [libc::RTM_NEWNEIGH, libc::RTM_DELNEIGH] {
            assert_eq!(passes(interest, &message(kind, 0, &payload)), *expected, "{kind} on link {link}");
        }
    }
}

fn check_links_and_addresses(interest: &Interest) {
    for kind in [libc::RTM_NEWLINK, libc::RTM_DELLINK, libc::RTM_NEWADDR, libc::RTM_DELADDR] {
        assert!(passes(interest, &message(kind, OUR_PORT, &[0; 16])), "{kind}");
    }
}

#[test]
fn with_no_interest_only_links_addresses_and_default_routes_pass() {
    let interest = Interest::default();
    check_links_and_addresses(&interest);
    check_entries(&interest, &[(7, false)]);
    let cases = [
        (foreign("0.0.0.0/0"), true),
        (foreign("::/0"), true),
        (RouteEvent { table: 100, ..foreign("0.0.0.0/0") }, false),
        (foreign("10.244.1.0/24"), false),
        (RouteEvent { protocol: OUR_PROTOCOL, ..foreign("10.244.1.0/24") }, false),
        (RouteEvent { attributes: &[libc::RTA_OIF], ..foreign("192.0.2.0/24") }, false),
    ];
    check_routes(&interest, &cases);
}

fn toward(server: &str) -> Interest {
    Interest { routes_toward: vec![server.parse().unwrap()], ..Interest::default() }
}

#[test]
fn routes_that_cover_an_ipv4_server_pass() {
    let cases = [
        (foreign("192.0.2.10/32"), true),
        (foreign("192.0.2.0/24"), true),
        (foreign("128.0.0.0/1"), true),
        (foreign("192.0.2.11/32"), false),
        (foreign("192.0.3.0/24"), false),
        (foreign("0.0.0.0/1"), false),
    ];
    check_routes(&toward("192.0.2.10"), &cases);
}

#[test]
fn routes_toward_an_ipv6_server_are_judged_by_their_first_32_bits() {
    let cases = [
        (foreign("2001:db8::a/128"), true),
        (foreign("2000::/3"), true),
        (foreign("2001:db8:1::/64"), true),
        (foreign("2001:db9::/64"), false),
    ];
    check_routes(&toward("2001:db8::a"), &cases);
}

#[test]
fn the_router_hears_of_pod_routes_and_connected_ones_but_not_of_its_own_writes() {
    let interest = Interest {
        routes_into: vec!["10.244.0.0/16".parse().unwrap(), "fd00:10:244::/56".parse().unwrap()],
        entries_of: vec![7, 300],
        except_from: Some(OUR_PORT),
        ..Interest::default()
    };
    check_links_and_addresses(&interest);
    check_entries(&interest, &[(7, true), (300, true), (8, false), (7 << 24, false)]);
    let outside = |attributes| RouteEvent { attributes, ..foreign("198.51.100.0/24") };
    let cases = [
        (foreign("10.244.1.0/24"), true),
        (foreign("fd00:10:244:1::/64"), true),
        (foreign("10.245.1.0/24"), false),
        (foreign("fd00:11::/64"), false),
        (RouteEvent { table: 100, ..foreign("10.244.1.0/24") }, false),
        (RouteEvent { protocol: OUR_PROTOCOL, ..foreign("10.245.1.0/24") }, true),
        (RouteEvent { protocol: OUR_PROTOCOL, sender: OUR_PORT, ..foreign("10.244.1.0/24") }, false),
        (outside(&[libc::RTA_OIF]), true),
        (outside(&[RTA_VIA, libc::RTA_OIF]), false),
        (outside(&[libc::RTA_MULTIPATH]), false),
        (outside(&[]), false),
    ];
    check_routes(&interest, &cases);
}

/// The first is the most that the agent asks for. In the others, a part outgrows the reach of a comparison.
#[test]
fn large_interests_are_judged_to_their_last_item() {
    for (ranges, links) in [(2, 2), (20, 2), (2, 200)] {
        let interest = Interest {
            routes_into: (1..=ranges).map(|n| format!("10.{n}.0.0/16").parse().unwrap()).collect(),
            routes_toward: (1..=MAX_ADDRESSES).map(|n| format!("192.0.2.{n}").parse().unwrap()).collect(),
            entries_of: (1..=links).collect(),
            except_from: Some(OUR_PORT),
        };
        check_links_and_addresses(&interest);
        check_entries(&interest, &[(links, true), (links + 1, false)]);
        let cases = [
            (foreign(&format!("192.0.2.{MAX_ADDRESSES}/32")), true),
            (foreign("192.0.2.200/32"), false),
            (foreign(&format!("10.{ranges}.1.0/24")), true),
            (foreign(&format!("10.{}.1.0/24", ranges + 1)), false),
        ];
        check_routes(&interest, &cases);
    }
}
