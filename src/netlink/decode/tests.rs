use proptest::prelude::*;

use super::*;
use crate::config::tests::seeded;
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
        (libc::IFLA_MTU, [1500u32.to_ne_bytes(), [0; 4]].concat()),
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
                Object::Neighbour(_) | Object::Forward(_) => 28..30,
            };
            prop_assert!(kinds.contains(&kind));
        }
    }
}
