//! NAT that is exact, and a tunnel that costs connection tracking nothing.

use std::io::Write;

use lab::*;

use crate::support::*;

/// Addresses of the router. It has routes back to n1's pods, so only their source tells whether calls had NAT.
const PRIVATE: &str = "172.16.5.1";
const OUTSIDE: &str = "198.51.100.1";
const OUTSIDE6: &str = "2001:db8:1::1";

fn exceptions_are_exact_with(mode: &str) {
    let Rig { network: Network { router }, cluster, hosts: [n1, n2], .. } = &Rig::new([Near(1), Far(2)]);
    let (_peer, p2) = &listening_peer(n2);
    router.sh(&format!(
        "ip address add {PRIVATE}/32 dev lo
         ip route add 10.244.1.0/24 via {}; ip route add fd00:244:0:1::/64 via {}",
        n1.ip, n1.ip6
    ));
    tell_callers(router);
    let leaks = watch_for_leaks(router);
    let flags = "--masquerade-except '172.16.0.0/12, 172.16.5.0/24'";
    let agent = join_for_pods(n1, flags);
    let p1 = n1.cni_pod("p1");
    let _proxy = n1.start("kube-proxy", &cluster.kube_proxy(mode, RANGES));
    let (to_private, _) = cluster.add_service("private", PRIVATE, PORT);
    let (to_outside, _) = cluster.add_service("outside", OUTSIDE, PORT);
    for (address, source) in [
        (PRIVATE, &p1.ip),
        (&to_private, &p1.ip),
        (OUTSIDE, &n1.ip),
        (&to_outside, &n1.ip),
        (OUTSIDE6, &n1.ip6),
        (&p2.ip, &p1.ip),
        (&p2.ip6, &p1.ip6),
    ] {
        wait_seen_as(&p1, address, source);
    }
    doctor(n1, &pod_settings(n1, flags)).passes("nat");

    // Connections that the kernel has forgotten, as it does after a timeout. Their packets are invalid.
    let streams = [OUTSIDE, OUTSIDE6].map(|address| connect(&p1, address, PORT).unwrap());
    n1.sh("echo 0 > /proc/sys/net/netfilter/nf_conntrack_tcp_loose; conntrack --flush");
    streams.iter().for_each(|mut stream| stream.write_all(b"late").unwrap());
    wait("the late packets to be sent again", || p1.sh("ss -tin").matches(" backoff:").count() == 2);
    assert_eq!(leaks(), 0);

    // A connection that began while the table was gone has no translation, and can never get one.
    agent.stop();
    n1.sh("nft delete table inet kube-node-agent");
    let ping = p1.start("ping", &format!("ping -n -i 0.05 {OUTSIDE}"));
    wait("packets without NAT", || leaks() != 0);
    let agent = join_for_pods(n1, flags);
    wait("the table", || n1.run("nft list table inet kube-node-agent").ok());
    wait_seen_as(&p1, OUTSIDE, &n1.ip);
    let before = leaks();
    outlasts(HOST_RECHECK, "no further packet without NAT", || leaks() == before);
    drop(ping);

    // Callers from a network that routes to pods get their answers.
    tell_callers(&p1);
    wait_seen_as(router, &p1.ip, &router.ip);

    agent.stop();
    let _agent = join_for_pods(n1, "--masquerade-except ::/0");
    wait_seen_as(&p1, OUTSIDE6, &p1.ip6);
    wait_seen_as(&p1, PRIVATE, &n1.ip);
    doctor(n1, &pod_settings(n1, "--masquerade-except ::/0")).passes("nat");
}

#[test]
#[ignore = "needs root"]
fn only_excepted_ranges_see_a_pods_address_with_kube_proxy_on_iptables() {
    sealed_as_root(|| exceptions_are_exact_with("iptables"))
}

#[test]
#[ignore = "needs root"]
fn only_excepted_ranges_see_a_pods_address_with_kube_proxy_on_nftables() {
    sealed_as_root(|| exceptions_are_exact_with("nftables"))
}

#[test]
fn the_tunnel_is_untracked_unless_a_firewall_needs_its_state() {
    sealed(|| {
        let Rig { hosts: [n1, n2], .. } = &Rig::new([Near(1), Far(2)]);
        // After a failure, a probe sends plain datagrams to the tunnel's port, and those are tracked.
        const QUIET: &str = "--probe-interval 0";
        let [agent, _peer] = [n1, n2].map(|host| join_for_pods(host, QUIET));
        let (p1, p2) = (n1.cni_pod("p1"), &n2.cni_pod("p2"));
        tell_callers(p2);
        let tracked_after_calls = |count| {
            wait("pods to reach each other", || reach_each_other(&p1, p2));
            n1.sh("conntrack --flush");
            for _ in 0..count {
                assert_eq!([&call(&p1, &p2.ip, PORT), &call(&p1, &p2.ip6, PORT)], [&p1.ip, &p1.ip6]);
            }
            n1.sh("conntrack --dump -f ipv4; conntrack --dump -f ipv6").matches("dport=8473").count()
        };
        let is_untracked = || n1.run("nft list table inet kube-node-agent").stdout.matches("notrack").count() == 4;
        wait("rules for both families", is_untracked);
        assert_eq!(tracked_after_calls(250), 0);

        let firewall = |admission: &str| {
            n1.sh(&format!(
                "nft 'table inet host; delete table inet host; table inet host {{ chain in {{
                   type filter hook input priority 0; policy drop
                   ct state established,related accept; ct state invalid drop; meta l4proto {{ icmp, icmpv6 }} accept
                   udp dport 8473 {admission} accept
                 }}; }}'"
            ))
        };
        firewall("ct state new");
        assert_ne!(tracked_after_calls(5), 0);
        doctor(n1, &pod_settings(n1, QUIET)).passes("tunnel-port");
        firewall("");
        wait("rules for both families", is_untracked);
        n1.sh("nft 'flush chain inet host in; chain inet host in { policy accept; }; table inet host { chain in {
               ct state established,related accept; udp dport 8473 ct state new accept
               meta l4proto udp meta pkttype host reject; }; }'");
        assert_ne!(tracked_after_calls(5), 0);
        firewall("");
        wait("rules for both families", is_untracked);
        assert_eq!(tracked_after_calls(5), 0);

        agent.stop();
        firewall("ct state new");
        assert!(!reach_each_other(&p1, p2));
        doctor(n1, &pod_settings(n1, QUIET)).paste("tunnel-port", "8473");
        wait("the remedy to let packets through", || reach_each_other(&p1, p2));
    })
}

#[test]
fn a_flow_that_began_without_nat_goes_on_with_it_and_a_stranded_pod_shows_no_address() {
    sealed(|| {
        let Rig { network, hosts: [n1, n2], .. } = &Rig::new([Near(1), Far(2)]);
        let _peer = &listening_peer(n2);
        let agent = join_for_pods(n1, "");
        let p1 = n1.cni_pod("p1");
        let outside = &network.router.ip;
        wait_ping(&p1, outside);
        agent.stop();
        n1.sh(
            "nft 'flush ruleset; table inet host { chain in { type filter hook input priority 0; ct state new; }; }'",
        );
        let pinger = p1.start("ping", &format!("ping -i 0.2 -w 100 {outside}"));
        wait("an entry without NAT", || n1.sh("conntrack --dump -p icmp").contains("UNREPLIED"));
        let _agent = join_for_pods(n1, "");
        pinger.wait_for_log("bytes from");

        let leaks = watch_for_leaks(&network.router);
        let before = leaks();
        p1.sh("ip address add 10.244.77.2/32 dev eth0");
        n1.sh(&format!("ip route add 10.244.77.2 dev {}", n1.route(&p1.ip)["dev"]));
        assert!(!p1.run(&format!("ping -c 2 -i 0.2 -W 1 -I 10.244.77.2 {outside}")).ok());
        assert_eq!(leaks(), before);
    })
}
