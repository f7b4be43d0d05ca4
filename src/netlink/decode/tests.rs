use proptest::prelude::*;

use super::*;
use crate::base::testing::seeded;
use crate::netlink::encode::nested;
use crate::netlink::socket::messages;

fn decode_one(kind: u16, payload: &[u8]) -> Result<Option<(Verb, Object)>, Error> {
    let mut datagram = Vec::from(((16 + payload.len()) as u32).to_ne_bytes());
    datagram.extend(kind.to_ne_bytes());
    datagram.extend([0; 10]);
    datagram.extend(payload);
    decode(messages(&datagram).next().unwrap()?)
}

#[test]
fn a_link_survives_longer_empty_and_unknown_attributes() {
    let mut payload = vec![0; 16];
    payload[4..8].copy_from_slice(&7u32.to_ne_bytes());
    payload.extend(nested(&[
        (libc::IFLA_IFALIAS, vec![0xff, 0xfe]),
        (libc::IFLA_STATS64, vec![1; 400]),
        (libc::IFLA_OPERSTATE, vec![]),
        (999, vec![1, 2, 3]),
        (
            libc::IFLA_LINKINFO,
            nested(&[(libc::IFLA_INFO_KIND, b"bond\0".to_vec()), (libc::IFLA_INFO_DATA, vec![9; 3])]),
        ),
        (libc::IFLA_IFNAME, b"eth\xff\0".to_vec()),
        (libc::IFLA_MTU, 1500u32.to_ne_bytes().to_vec()),
    ]));
    let expected = Link { index: 7, name: "eth\u{fffd}".into(), kind: "bond".into(), mtu: 1500, ..Link::default() };
    assert_eq!(decode_one(libc::RTM_NEWLINK, &payload), Ok(Some((Verb::Added, Object::Link(expected)))));
}

#[test]
fn an_unreadable_message_is_an_error_and_not_absence() {
    assert_eq!(decode_one(libc::RTM_NEWADDR, &[2, 24, 0, 0, 1, 0, 0, 0]), Err(Error::Garbled));
    assert_eq!(decode_one(libc::RTM_NEWLINK, &[0; 8]), Err(Error::Garbled));
}

#[test]
fn a_port_leaving_its_bridge_is_no_deleted_link() {
    assert_eq!(decode_one(libc::RTM_DELLINK, &[libc::AF_BRIDGE as u8; 16]), Ok(None));
}

fn object(kind: u16, header: &[u8], attributes: &[(u16, Vec<u8>)]) -> Object {
    decode_one(kind, &[header, &nested(attributes)].concat()).unwrap().unwrap().1
}

fn number(value: u32) -> Vec<u8> {
    value.to_ne_bytes().to_vec()
}

#[test]
fn a_vxlan_device_survives_an_odd_setting() {
    let (id, local, ttl, learning, port) = (1, 4, 5, 7, 15);
    let settings = nested(&[
        (ttl, vec![]),
        (id, number(107)),
        (local, vec![192, 0, 2, 11]),
        (learning, vec![1]),
        (port, 8473u16.to_be_bytes().to_vec()),
    ]);
    let info = nested(&[(libc::IFLA_INFO_KIND, b"vxlan\0".to_vec()), (libc::IFLA_INFO_DATA, settings)]);
    let vxlan = Vxlan { vni: 107, port: 8473, local: "192.0.2.11".parse().ok(), learning: true, ..Vxlan::default() };
    let expected = Link { kind: "vxlan".into(), vxlan: Some(vxlan), controller: Some(9), ..Link::default() };
    let attributes = [(libc::IFLA_LINKINFO, info), (libc::IFLA_MASTER, number(9))];
    assert_eq!(object(libc::RTM_NEWLINK, &[0; 16], &attributes), Object::Link(expected));
}

#[test]
fn a_point_to_point_address_is_the_near_end_whatever_its_label() {
    let attributes = [
        (libc::IFA_ADDRESS, vec![192, 0, 2, 1]),
        (libc::IFA_LOCAL, vec![192, 0, 2, 11]),
        (libc::IFA_LABEL, b"ppp\xff\0".to_vec()),
        (libc::IFA_FLAGS, number(libc::IFA_F_PERMANENT | libc::IFA_F_NOPREFIXROUTE)),
    ];
    let expected = Address { net: "192.0.2.11/32".parse().unwrap(), permanent: true, ..Address::default() };
    assert_eq!(object(libc::RTM_NEWADDR, &[2, 32, 0, 0, 0, 0, 0, 0], &attributes), Object::Address(expected));
}

#[test]
fn a_multipath_route_shows_its_first_live_hop_despite_an_odd_attribute() {
    let hop = |flags: RouteNextHopFlags, link: u32, attributes: &[(u16, Vec<u8>)]| {
        let attributes = nested(attributes);
        let length = (8 + attributes.len()) as u16;
        [&length.to_ne_bytes()[..], &[flags.bits(), 0], &number(link), &attributes].concat()
    };
    let gateway: Ipv6Addr = "fe80::1".parse().unwrap();
    let via = [&(libc::AF_INET6 as u16).to_ne_bytes()[..], &gateway.octets()].concat();
    let dead = hop(RouteNextHopFlags::Dead, 2, &[(libc::RTA_GATEWAY, vec![192, 0, 2, 1])]);
    let live = hop(RouteNextHopFlags::empty(), 3, &[(libc::RTA_FLOW, vec![1]), (RTA_VIA, via)]);
    let header = [2, 0, 0, 0, 254, 0, 0, 1, 0, 0, 0, 0];
    let expected = Route { link: Some(3), gateway: Some(gateway.into()), multipath: true, ..Route::default() };
    let attributes = [(libc::RTA_MULTIPATH, [dead, live].concat())];
    assert_eq!(object(libc::RTM_NEWROUTE, &header, &attributes), Object::Route(expected));
}

#[test]
fn a_forwarding_entry_is_permanent_among_other_states() {
    let state = (libc::NUD_PERMANENT | libc::NUD_NOARP).to_ne_bytes();
    let header = [&[libc::AF_BRIDGE as u8, 0, 0, 0][..], &number(7), &state, &[0, 0]].concat();
    let attributes = [
        (libc::NDA_LLADDR, vec![2; 6]),
        (libc::NDA_DST, vec![192, 0, 2, 12]),
        (libc::NDA_PORT, 4789u16.to_be_bytes().to_vec()),
        (libc::NDA_VNI, number(5)),
    ];
    let remote = "192.0.2.12".parse().ok();
    let expected = FdbEntry { link: 7, mac: [2; 6], remote, port: Some(4789), vni: Some(5), permanent: true };
    assert_eq!(object(libc::RTM_NEWNEIGH, &header, &attributes), Object::FdbEntry(expected));
}

/// Random bytes seldom get as far as the parsers of nested attributes.
#[test]
fn a_nested_attribute_of_any_kind_and_length_loses_no_link_or_route() {
    for kind in 0..64 {
        for length in 0..=20 {
            let odd = nested(&[(kind, vec![0xff; length])]);
            let info = nested(&[(libc::IFLA_INFO_KIND, b"vxlan\0".to_vec()), (libc::IFLA_INFO_DATA, odd.clone())]);
            let link = object(libc::RTM_NEWLINK, &[0; 16], &[(libc::IFLA_LINKINFO, info)]);
            assert!(matches!(link, Object::Link(Link { vxlan: Some(_), .. })), "{kind} {length}");

            let hop = [&((8 + odd.len()) as u16).to_ne_bytes()[..], &[0, 0], &number(3), &odd].concat();
            let route =
                object(libc::RTM_NEWROUTE, &[2, 0, 0, 0, 254, 0, 0, 1, 0, 0, 0, 0], &[(libc::RTA_MULTIPATH, hop)]);
            assert!(matches!(route, Object::Route(Route { link: Some(3), .. })), "{kind} {length}");
        }
    }
}

proptest! {
    #![proptest_config(seeded(2000))]
    #[test]
    fn any_bytes_decode_to_the_kind_of_their_message_or_to_nothing(
        kind in 16u16..32,
        family in prop::sample::select(&[0u8, 2, 7, 10]),
        values in prop::collection::vec((0u16..20, prop::collection::vec(any::<u8>(), 0..20)), 0..6),
    ) {
        let mut payload = vec![family, 0, 0, 0, 254, 0, 0, 1];
        payload.resize(match kind { 16..20 => 16, 20..24 => 8, _ => 12 }, 0);
        payload.extend(nested(&values));
        if let Ok(Some((_, object))) = decode_one(kind, &payload) {
            let kinds = match object {
                Object::Link(_) => 16..18,
                Object::Address(_) => 20..22,
                Object::Route(_) => 24..26,
                Object::Neighbour(_) | Object::FdbEntry(_) => 28..30,
            };
            prop_assert!(kinds.contains(&kind));
        }
    }
}

#[tokio::test]
async fn the_neighbour_limit_is_the_one_that_iproute2_shows() {
    let limit = crate::netlink::Netlink::open().unwrap().neighbour_limit(crate::base::ip::Family::V4).await.unwrap();
    let shown = std::process::Command::new("ip").args(["-4", "ntable", "show"]).output().unwrap().stdout;
    assert!(String::from_utf8_lossy(&shown).contains(&format!("thresh3 {limit} ")), "{limit}");
}
