use std::io::Read;
use std::net::IpAddr;
use std::time::Duration;

use proptest::prelude::*;
use socket2::{Domain, Socket, Type};

use super::answer::answer;
use super::call::{CallId, FIRST_CALLING_PORT, syn};
use super::packet::{ACK, Body, Datagram, ETHERNET_HEADER, Packet, Ports, RST, SYN, Segment};
use super::*;
use crate::base::ip::{Family, checksum};
use crate::base::testing::seeded;

const CALLS: [CallKind; 5] = [CallKind::Tcp, CallKind::Udp, CallKind::TcpBack, CallKind::UdpBack, CallKind::Echo];

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn peer(mtu: u16) -> Profile {
    Profile { addresses: vec![ip("10.244.2.254"), ip("fd00:244:0:2::fffe")], mtu, ..Profile::example() }
}

/// The kernel runs the filter, on a socket that needs no privilege.
fn passes_filter(frame: &[u8]) -> bool {
    let (sender, mut receiver) = Socket::pair(Domain::UNIX, Type::DGRAM.nonblocking(), None).unwrap();
    receiver.attach_filter(&filter::program()).unwrap();
    sender.send(frame).unwrap();
    receiver.read(&mut [0; 1]).is_ok()
}

/// Plays a call over a wire that loses the packet with this number, and returns the size of each that was sent.
fn play(kind: CallKind, family: Family, theirs: &Profile, lost: usize) -> (Progress, Vec<usize>) {
    let ours = Profile::example();
    let call = Call { kind, to: theirs.address(family).unwrap(), mtu: theirs.mtu };
    let port = any_calling_port();
    let mut next = Some(call.first_packet(ours.address(family).unwrap(), port, ours.size(family, call.mtu)));
    let (mut progress, mut sizes) = (Progress::default(), Vec::new());
    while let Some(frame) = next.filter(|_| sizes.len() != lost).map(Packet::to_frame) {
        assert!(passes_filter(&frame), "{next:?}");
        sizes.push(frame.len() - ETHERNET_HEADER);
        let packet = Packet::from_frame(&frame[..frame.len().min(filter::SNAP_LENGTH)]).unwrap();
        assert_eq!(Some(packet), next);
        if CallId::of(&packet) == call.id(port) {
            progress.note(kind, &packet, Duration::ZERO);
        }
        next = answer(&ours, false, &packet).or(answer(theirs, true, &packet));
    }
    (progress, sizes)
}

#[test]
fn each_call_ends_with_a_full_packet_that_both_ends_take() {
    for (kind, family, mtu, expected) in [
        (CallKind::Tcp, Family::V4, 9000, &[44, 44, 1430, 1430, 40][..]),
        (CallKind::Tcp, Family::V6, 1300, &[64, 64, 1300, 1300, 60]),
        (CallKind::TcpBack, Family::V4, 1000, &[35, 44, 44, 1000, 1000, 40]),
        (CallKind::Udp, Family::V4, 1000, &[1000, 1000]),
        (CallKind::Udp, Family::V6, 1000, &[1280, 1280]),
        (CallKind::UdpBack, Family::V6, 9000, &[55, 1430]),
        (CallKind::Echo, Family::V4, 9000, &[28, 28]),
    ] {
        let (progress, sizes) = play(kind, family, &peer(mtu), usize::MAX);
        assert_eq!((progress.is_done, &sizes[..]), (true, expected), "{kind:?}");
        assert_eq!(progress.has_services, matches!(kind, CallKind::Udp | CallKind::UdpBack));
    }
}

#[test]
fn a_call_is_done_only_when_its_last_needed_packet_has_come() {
    for (kind, needed) in CALLS.into_iter().zip([4, 2, 4, 2, 2]) {
        for lost in 0..6 {
            assert_eq!(play(kind, Family::V6, &peer(1430), lost).0.is_done, lost >= needed, "{kind:?} {lost}");
        }
    }
}

#[test]
fn only_the_cluster_and_this_host_get_an_answer() {
    let ours = Profile::example();
    for (caller, is_answered) in [
        ("10.244.7.9", true),
        ("192.0.2.11", true),
        ("fd00:244:0:7::9", true),
        ("192.0.2.99", false),
        ("192.0.2.2", false),
        ("2001:db8::99", false),
    ] {
        for kind in CALLS {
            let call = Call::small(kind, ours.address(Family::of(ip(caller))).unwrap());
            let first = call.first_packet(ip(caller), FIRST_CALLING_PORT, 1430);
            assert_eq!(answer(&ours, false, &first).is_some(), is_answered, "{caller} {kind:?}");
        }
    }
}

#[test]
fn a_server_that_accepts_gets_a_reset_and_no_other_does() {
    let ours = Profile::example();
    for (server, port, is_reset) in [("192.0.2.2", 6443, true), ("10.96.0.1", 443, true), ("192.0.2.2", 443, false)] {
        let ports = Ports { source: port, destination: FIRST_CALLING_PORT };
        let segment = Segment { ports, sequence: 5, acknowledged: 8, flags: SYN | ACK, length: 0 };
        let accepted = Packet { source: ip(server), destination: ours.addresses[0], body: Body::Tcp(segment) };
        assert!(passes_filter(&accepted.to_frame()));
        let reset = Segment { ports: ports.reversed(), sequence: 8, acknowledged: 0, flags: RST, length: 0 };
        assert_eq!(answer(&ours, false, &accepted).map(|it| it.body), is_reset.then_some(Body::Tcp(reset)));
    }
}

#[test]
fn it_tells_its_host_its_mac() {
    let ours = Profile::example();
    for (gateway, address) in ours.gateways.iter().zip(&ours.addresses) {
        let asking = Call::small(CallKind::Solicit, *address).first_packet(*gateway, 0, 0).to_frame();
        let telling = answer(&ours, false, &Packet::from_frame(&asking).unwrap()).unwrap().to_frame();
        assert!(passes_filter(&asking) && passes_filter(&telling));
        let expected = Packet { source: *address, destination: *gateway, body: Body::Advertisement };
        assert_eq!(Packet::from_frame(&telling), Some(expected));
    }
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn a_scan_of_its_ports_wakes_nothing(source in 1024u16..61_000, destination: u16, is_ipv6: bool) {
        let (ports, address) = (Ports { source, destination }, Profile::example().addresses[usize::from(is_ipv6)]);
        prop_assume!(source != PORT);
        let ping = Body::Echo { is_reply: false, identifier: destination, sequence: source };
        for body in [syn(ports, 0), Body::Udp(Datagram { ports, message: None }), ping] {
            let packet = Packet { source: address, destination: address, body };
            prop_assert!(!passes_filter(&packet.to_frame()), "{packet:?}");
        }
    }

    #[test]
    fn a_damaged_packet_gets_a_sound_answer_or_none(
        kind in prop::sample::select(&CALLS[..]),
        is_ipv6: bool,
        damage in prop::collection::vec((0usize..90, any::<u8>()), 0..4),
        length in 0usize..200,
    ) {
        let (ours, family) = (Profile::example(), if is_ipv6 { Family::V6 } else { Family::V4 });
        let call = Call::small(kind, ours.address(family).unwrap());
        let mut frame = call.first_packet(peer(1430).address(family).unwrap(), FIRST_CALLING_PORT, 1430).to_frame();
        frame.resize(length, 0);
        for (place, byte) in damage {
            frame.get_mut(place).into_iter().for_each(|old| *old = byte);
        }
        if let Some(answer) = Packet::from_frame(&frame).and_then(|packet| answer(&ours, false, &packet)) {
            let sent = answer.to_frame();
            prop_assert!(sent.len() <= ETHERNET_HEADER + 1430);
            prop_assert!(is_ipv6 || checksum(&sent[ETHERNET_HEADER..][..20]) == 0);
            prop_assert_eq!(Packet::from_frame(&sent), Some(answer));
        }
    }
}
