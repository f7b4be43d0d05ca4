use std::time::Duration;

use proptest::prelude::*;
use tokio::time::Instant;

use super::hold_down::{HoldDown, Verdict};
use super::stored::StoredAddress;
use super::*;
use crate::base::node_address::{AddressType, NodeAddress};
use crate::base::testing::seeded;
use crate::base::text::join;
use crate::config::tests::parse;
use crate::netlink::{Address, Link, Route};

/// eth0 has the default route; the addresses are given by link index.
fn host(addresses: &[(u32, &str)]) -> Host {
    let link = |(index, name): (u32, &str)| {
        (index, Link { index, name: name.into(), enabled: true, carrier: true, ..Link::default() })
    };
    let address = |(link, net): &(u32, &str)| Address {
        link: *link,
        net: net.parse().unwrap(),
        permanent: true,
        ..Address::default()
    };
    Host {
        links: [(1, "docker0"), (2, "eth0"), (3, "eth1")].map(link).into(),
        addresses: addresses.iter().map(address).collect(),
        default_routes: vec![Route { link: Some(2), ..Route::default() }],
        ..Host::default()
    }
}

fn chosen_before(address: &str) -> StoredChoice {
    let stored = StoredAddress { address: address.parse().unwrap(), interface: "eth0".into(), is_virtual: false };
    StoredChoice { chosen: vec![stored] }
}

fn selected(
    host: &Host,
    settings: &str,
    provided: Option<&str>,
    from_provider: &[NodeAddress],
    stored: &StoredChoice,
) -> Selection {
    select(Evidence {
        host,
        config: &parse(settings).unwrap().addresses,
        provided,
        from_provider,
        stored,
        current: &[],
    })
}

/// With no settings, no annotation, no provider and no earlier choice.
fn first_selection(host: &Host) -> Selection {
    selected(host, "", None, &[], &StoredChoice::default())
}

#[test]
fn the_api_servers_own_host_takes_the_card_on_which_others_reach_it() {
    let nat = (2, "10.0.2.15/24");
    for (addresses, expected) in [
        (&[nat, (3, "192.0.2.2/24")][..], "192.0.2.2"),
        (&[nat, (3, "192.0.2.2/24"), (3, "192.0.2.11/24")], "192.0.2.11"),
        (&[nat, (3, "192.0.2.2/32")], "10.0.2.15"),
        (&[nat, (1, "192.0.2.2/24")], "10.0.2.15"),
    ] {
        let host = Host { server: vec!["192.0.2.2".parse().unwrap()], ..host(addresses) };
        assert_eq!(join(first_selection(&host).ips(), ","), expected, "{addresses:?}");
    }
}

#[test]
fn a_providers_list_passes_through_the_external_rule() {
    use AddressType::{ExternalIP, InternalDNS, InternalIP};
    let host = host(&[(2, "192.0.2.11/24"), (2, "192.0.2.12/24"), (2, "2001:db8::b/64"), (2, "2001:db8::c/64")]);
    let listed = [
        (InternalIP, "192.0.2.11"),
        (InternalIP, "192.0.2.12"),
        (ExternalIP, "203.0.113.7"),
        (InternalIP, "2001:db8::b"),
        (InternalDNS, "a"),
    ];
    let listed = listed.map(|(kind, address)| NodeAddress::new(kind, address));
    for (settings, provided, expected) in [
        ("", None, "192.0.2.11 192.0.2.12 203.0.113.7 2001:db8::b a"),
        ("nodeIP: '::'", None, "192.0.2.11 192.0.2.12 203.0.113.7 2001:db8::b a"),
        ("nodeIP: 192.0.2.12", None, "192.0.2.12 203.0.113.7 a"),
        ("", Some("2001:DB8::B,192.0.2.12"), "2001:db8::b 192.0.2.12 203.0.113.7 a"),
        ("", Some("192.0.2.11,2001:db8::c"), "192.0.2.11 2001:db8::c 203.0.113.7 a"),
        ("subnet: '!192.0.2.11/32'", None, "192.0.2.12 203.0.113.7 2001:db8::b a"),
        ("cloudProvider: azure", Some("192.0.2.11"), "192.0.2.11 192.0.2.12 203.0.113.7 2001:db8::b a"),
        ("cloudProvider: azure\nnodeIP: 2001:db8::b", None, "192.0.2.11 192.0.2.12 203.0.113.7 2001:db8::b a"),
        ("cloudProvider: azure", Some("2001:db8::c"), "2001:db8::c 192.0.2.11 192.0.2.12 203.0.113.7 2001:db8::b a"),
        ("", Some("192.0.2.99"), ""),
        ("", Some("192.0.2.11, 2001:db8::b"), ""),
        ("", Some("192.0.2.11,192.0.2.12"), ""),
    ] {
        let selection = selected(&host, settings, provided, &listed, &StoredChoice::default());
        assert_eq!(
            join(selection.addresses.iter().map(|entry| &entry.address), " "),
            expected,
            "{settings} {provided:?}"
        );
        assert_eq!(selection.failure.is_some(), expected.is_empty());
    }
    for (settings, missing) in [("ipFamily: ipv6,ipv4", "IPv6"), ("clusterCIDR: 10.244.0.0/16", "IPv4"), ("", "")] {
        assert_eq!(
            join(selected(&host, settings, None, &listed[2..3], &StoredChoice::default()).missing, ","),
            missing
        );
    }
    for (families, expected) in [("ipv4", "192.0.2.11"), ("ipv6,ipv4", "2001:db8::b,192.0.2.11")] {
        let selection = selected(&host, &format!("ipFamily: {families}"), None, &listed, &StoredChoice::default());
        assert_eq!(join(selection.ips(), ","), expected);
    }
}

#[test]
fn a_lost_address_is_waited_for_unless_it_was_plainly_replaced() {
    let (stored, start) = (chosen_before("192.0.2.11"), Instant::now());
    for (running, now_held, waits) in
        [(true, (2, "192.0.2.21/24"), false), (false, (2, "192.0.2.21/24"), true), (true, (1, "172.17.0.1/16"), true)]
    {
        let mut hold_down = HoldDown::default();
        let mut holds = |host: &Host, at| {
            hold_down.judge(&selected(host, "", None, &[], &stored), host, &stored, at) != Verdict::Publish
        };
        assert!(!running || !holds(&host(&[(2, "192.0.2.11/24")]), start));
        assert_eq!(holds(&host(&[now_held]), start), waits, "{running} {now_held:?}");
        assert!(!holds(&host(&[now_held]), start + Duration::from_secs(5)));
    }
}

#[test]
fn a_family_that_never_came_does_not_use_up_the_wait_for_an_address() {
    let (stored, start, mut hold_down) = (chosen_before("192.0.2.11"), Instant::now(), HoldDown::default());
    for (seconds, held, waits) in
        [(0, (2, "192.0.2.11/24"), true), (10, (2, "192.0.2.11/24"), false), (60, (3, "198.51.100.7/24"), true)]
    {
        let host = host(&[held]);
        let selection = selected(&host, "ipFamily: ipv4,ipv6", None, &[], &stored);
        let verdict = hold_down.judge(&selection, &host, &stored, start + Duration::from_secs(seconds));
        assert_eq!(verdict != Verdict::Publish, waits);
    }
}

#[test]
fn a_choice_with_no_evidence_is_not_remembered() {
    for (held, knows_server, remembered) in
        [((3, "192.0.2.11/24"), true, 0), ((2, "192.0.2.11/24"), false, 0), ((2, "192.0.2.11/24"), true, 1)]
    {
        let mut stored = StoredChoice::default();
        let host = Host { server: Vec::from_iter(knows_server.then(|| [192, 0, 2, 2].into())), ..host(&[held]) };
        stored.remember(&first_selection(&host).picks, &host.links, !host.server.is_empty());
        assert_eq!(stored.chosen.len(), remembered, "{held:?} {knows_server}");
    }
}

#[test]
fn a_link_that_is_gone_is_waited_for_only_if_it_can_be_made_anew() {
    for (kind, expected) in [("vlan", true), ("wireguard", true), ("", false), ("veth", false)] {
        let (mut host, mut stored) = (host(&[(2, "198.51.100.7/24"), (3, "192.0.2.11/24")]), StoredChoice::default());
        host.links.get_mut(&3).unwrap().kind = kind.into();
        stored.remember(
            &selected(&host, "nodeIP: 192.0.2.11", None, &[], &stored).picks,
            &host.links,
            !host.server.is_empty(),
        );
        host.links.remove(&3);
        host.addresses.pop();
        let picks = selected(&host, "", None, &[], &stored).picks;
        assert_eq!(fallback::is_temporary_fallback(&picks[0], &host, &stored), expected, "{kind}");
    }
}

#[test]
fn of_two_copies_of_an_address_the_one_that_works_counts() {
    let flaws: [fn(&mut Link); 3] =
        [|link| link.enabled = false, |link| link.carrier = false, |link| link.controller = Some(3)];
    for (case, flaw) in flaws.into_iter().enumerate() {
        let mut host = host(&[(2, "192.0.2.11/24"), (3, "192.0.2.11/24")]);
        host.default_routes.clear();
        flaw(host.links.get_mut(&2).unwrap());
        let (nothing, before) = (StoredChoice::default(), chosen_before("192.0.2.11"));
        for (settings, stored) in [("", &nothing), ("", &before), ("nodeIP: 192.0.2.11", &nothing)] {
            let picks = selected(&host, settings, None, &[], stored).picks;
            assert_eq!(join(picks.iter().map(|pick| &pick.interface), ","), "eth1", "{case} {settings} {stored:?}");
        }
    }
}

#[test]
fn with_no_route_an_address_in_the_agents_own_vrf_comes_first() {
    let mut host = host(&[(2, "198.51.100.7/24"), (3, "192.0.2.11/24")]);
    host.default_routes.clear();
    host.links.insert(9, Link { index: 9, kind: "vrf".into(), ..Link::default() });
    host.links.get_mut(&2).unwrap().controller = Some(9);
    for (vrf, expected) in [(None, "192.0.2.11"), (Some(9), "198.51.100.7")] {
        host.vrf = vrf;
        assert_eq!(join(first_selection(&host).ips(), ","), expected);
    }
}

#[test]
fn a_vrf_is_named_only_while_it_keeps_the_agent_from_the_server() {
    let mut host = host(&[(2, "192.0.2.11/24")]);
    host.default_routes.clear();
    host.server = vec!["192.0.2.2".parse().unwrap()];
    let warning = |host: &Host| first_selection(host).warning;
    assert_eq!(warning(&host), None);

    host.links.insert(9, Link { index: 9, name: "red".into(), kind: "vrf".into(), ..Link::default() });
    host.links.get_mut(&2).unwrap().controller = Some(9);
    assert!(warning(&host).unwrap().contains("`ip route add 192.0.2.2 dev red; "));
    assert_eq!(warning(&Host { vrf: Some(9), ..host.clone() }), None);
    assert_eq!(warning(&Host { server: Vec::new(), ..host.clone() }), None);
    assert_eq!(warning(&Host { toward_server: vec![Route { link: Some(9), ..Route::default() }], ..host }), None);
}

#[test]
fn the_first_stored_format_still_reads() {
    let stored = r#"{"version":1,"chosen":[{"address":"192.0.2.11","interface":"eth0"}]}"#;
    assert_eq!(serde_json::from_str::<StoredChoice>(stored).unwrap(), chosen_before("192.0.2.11"));
}

fn any_address() -> impl Strategy<Value = Address> {
    (1u32..4, 1u8..250, prop::sample::select(&[24u8, 32]), any::<[bool; 4]>()).prop_map(
        |(link, last, length, flags)| {
            let [secondary, deprecated, tentative, permanent] = flags;
            let net = format!("198.51.{link}.{last}/{length}").parse().unwrap();
            Address { link, net, secondary, deprecated, tentative, permanent, ..Address::default() }
        },
    )
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_remembered_address_outlasts_any_newcomers(newcomers in prop::collection::vec(any_address(), 0..8)) {
        let mut host = host(&[(3, "192.0.2.11/32")]);
        host.addresses.splice(..0, newcomers);
        let selection = selected(&host, "", None, &[], &chosen_before("192.0.2.11"));
        prop_assert_eq!(join(selection.ips(), ","), "192.0.2.11");
        prop_assert_eq!(selection.candidates.len(), host.addresses.len());
        prop_assert!(selection.candidates.iter().all(|candidate| !candidate.reason.is_empty()));
    }

    #[test]
    fn numeric_order_never_decides(addresses in prop::collection::vec(any_address(), 1..8)) {
        let winner = |number: fn(usize) -> usize| {
            let renumber = |(index, address): (usize, &Address)| {
                let net = format!("198.51.{}.{}/{}", address.link, number(index), address.net.prefix_len()).parse().unwrap();
                Address { net, ..*address }
            };
            let host = Host { addresses: addresses.iter().enumerate().map(renumber).collect(), ..host(&[]) };
            let ips = first_selection(&host).ips();
            host.addresses.iter().position(|address| ips.contains(&address.ip()))
        };
        prop_assert_eq!(winner(|index| 1 + index), winner(|index| 200 - index));
        prop_assert_eq!(winner(|index| 1 + index).is_some(), addresses.iter().any(|address| !address.tentative));
    }
}
