//! Who can send packets through the tunnel, and that what enters it is answered through it.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};

use lab::*;

use crate::support::*;

const TABLE: &str = "kube-node-agent-peers";
const TUNNEL_PORT: u16 = 8473;

/// A pod of n1 that notes the text of each datagram that reaches it.
struct Victim {
    pod: Pod,
    socket: UdpSocket,
}

impl Victim {
    fn on(n1: &Host) -> Victim {
        let pod = n1.cni_pod("p1");
        let socket = pod.inside(|| UdpSocket::bind(("0.0.0.0", PORT)).unwrap());
        socket.set_nonblocking(true).unwrap();
        Victim { pod, socket }
    }

    fn inject(&self, text: &str, from: &Host, to: &str, port: u16) {
        let to = SocketAddr::new(to.parse().unwrap(), port);
        let socket = from.inside(|| UdpSocket::bind(if to.is_ipv6() { "[::]:0" } else { "0.0.0.0:0" }).unwrap());
        let block = if to.is_ipv6() { "fd00:244:0:1::" } else { "10.244.1.0" }.parse().unwrap();
        let forgery =
            tunnelled_datagram(block, Ipv4Addr::new(10, 244, 2, 99), self.pod.ip.parse().unwrap(), PORT, text);
        socket.send_to(&forgery, to).unwrap();
    }

    /// The texts of the attempts that get through. Each is made several times, between pings that take the same way.
    fn reached_by(&self, attempts: &[(&str, &Host, &str, u16)]) -> Vec<String> {
        for _ in 0..3 {
            for (text, from, to, port) in attempts {
                self.inject(text, from, to, *port);
                from.run(&format!("ping -n -c 1 -W 0.2 {to}"));
            }
        }
        let mut buffer = [0; 100];
        let mut next = || self.socket.recv(&mut buffer).ok().map(|n| String::from_utf8_lossy(&buffer[..n]).to_string());
        let texts = Vec::from_iter(std::iter::from_fn(&mut next));
        attempts.iter().map(|(text, ..)| text.to_string()).filter(|text| texts.contains(text)).collect()
    }
}

/// As kube-proxy would for a Service whose endpoint is n1's tunnel port, at 10.96.0.10:53 and at the NodePort 30000.
fn add_service_for_the_tunnel(host: &Host) {
    host.sh("nft 'table ip service { chain in { type nat hook prerouting priority dstnat
               ip daddr 10.96.0.10 udp dport 53 dnat to 192.0.2.11:8473; udp dport 30000 dnat to 192.0.2.11:8473; }
             chain out { type nat hook postrouting priority srcnat; ct status dnat masquerade; }; }'");
}

fn admits(host: &Host, address: &str) -> bool {
    let set = if address.contains(':') { "peers6" } else { "peers4" };
    host.run(&format!("nft get element inet {TABLE} {set} '{{ {address} }}'")).ok()
}

#[test]
fn only_a_peers_host_gets_into_the_tunnel() {
    sealed(|| {
        let Rig { cluster, hosts: [n1, n2, stranger], .. } = &Rig::new([Near(1), Far(2), Near(3)]);
        let agents = [n1, n2].map(|host| join(host, DUAL, FOR_PODS));
        let (victim, p2) = (Victim::on(n1), n2.cni_pod("p2"));
        [&victim.pod.ip, &victim.pod.ip6].iter().for_each(|address| wait_ping(&p2, address));
        wait("both filters", || admits(n1, &n2.ip6) && admits(n2, &n1.ip6));
        n1.sh("ip address add 192.0.2.111/24 dev eth0");
        let by_peer = [("peer", n2, &*n1.ip, TUNNEL_PORT), ("peer, IPv6", n2, &n1.ip6, TUNNEL_PORT)];
        let by_stranger =
            [("stranger", stranger, &*n1.ip, TUNNEL_PORT), ("stranger, IPv6", stranger, &n1.ip6, TUNNEL_PORT)];
        let by_others = [
            ("peer, at another address", n2, "192.0.2.111", TUNNEL_PORT),
            ("own pod", &victim.pod, &n1.ip, TUNNEL_PORT),
            ("peer's pod", &p2, &n1.ip, TUNNEL_PORT),
            ("peer's pod, IPv6", &p2, &n1.ip6, TUNNEL_PORT),
            ("peer's pod, through the tunnel", &p2, "10.244.1.0", TUNNEL_PORT),
            ("peer's pod, by a Service", &p2, "10.96.0.10", 53),
            ("peer's pod, by our NodePort", &p2, &n1.ip, 30000),
            ("stranger, by the peer's NodePort", stranger, &n2.ip, 30000),
        ];
        let all = [&by_peer[..], &by_stranger, &by_others].concat();
        [n1, n2].into_iter().for_each(add_service_for_the_tunnel);
        assert_eq!(victim.reached_by(&all), ["peer", "peer, IPv6"]);
        doctor(n1, &format!("{} {FOR_PODS}", standalone(n1, DUAL))).passes("tunnel-filter");

        // A Node is admitted whatever its path, keeps a former address for a while, and loses both when it is deleted.
        cluster.add_peer("n3", &[&stranger.ip, &stranger.ip6], &[]);
        wait("n3 to be admitted", || admits(n1, &stranger.ip6));
        let moved = json!({"status": {"addresses": [{"type": "InternalIP", "address": "192.0.2.113"}]}});
        cluster.patch("/api/v1/nodes/n3/status", &moved);
        wait("n3's new address", || admits(n1, "192.0.2.113"));
        assert_eq!(victim.reached_by(&by_stranger), ["stranger", "stranger, IPv6"]);
        cluster.delete("/api/v1/nodes/n3");
        wait("n3 to be shut out", || !admits(n1, "192.0.2.113"));
        assert_eq!(victim.reached_by(&by_stranger), [""; 0]);

        n1.sh(&format!(
            "nft add element inet {TABLE} peers4 '{{ {} }}'; nft flush set inet {TABLE} peers6",
            stranger.ip
        ));
        wait("the sets to be mended", || !admits(n1, &stranger.ip) && admits(n1, &n2.ip6));

        // The shields stand in for the tables until the agents have noticed a flush.
        agents.iter().for_each(|agent| agent.signal(Signal::SIGSTOP));
        for host in [n1, n2] {
            host.sh("nft flush ruleset");
            add_service_for_the_tunnel(host);
        }
        assert_eq!(victim.reached_by(&all), ["peer", "peer, IPv6"]);

        // With no filter every attempt works, so each of them shows something.
        agents.iter().for_each(Process::kill);
        n2.sh("nft 'table inet nat { chain out { type nat hook postrouting priority srcnat
                 oifname eth0 iifname \"kna*\" masquerade; }; }'");
        assert_eq!(victim.reached_by(&all), Vec::from_iter(all.iter().map(|(text, ..)| *text)));
        doctor(n1, &format!("{} {FOR_PODS}", standalone(n1, DUAL))).fails("tunnel-filter", "");
    })
}

#[test]
fn the_filter_comes_and_follows_peers_and_outlasts_reloads_with_nothing_lost_or_leaked() {
    sealed(|| {
        let Rig { network, cluster, hosts: [n1, n2], .. } = &Rig::new([Near(1), Far(2)]);
        let (_peer, p2) = &listening_peer(n2);
        let mut agent = join_for_pods(n1, "");
        let p1 = n1.cni_pod("p1");
        wait("pods to reach each other", || reach_each_other(&p1, p2));
        let leaks = watch_for_leaks(&network.router);
        let outside = ["198.51.100.1", "2001:db8:1::1"];
        without_loss(&p1, &[&p2.ip, &p2.ip6, outside[0], outside[1]], || {
            // As an earlier release leaves a host: with a tunnel, and no filter.
            for keeps_peer_list in [true, false] {
                agent.stop();
                n1.sh(&format!("nft delete table inet {TABLE}"));
                if !keeps_peer_list {
                    sh(&format!("rm {}/peers.json", n1.state_dir));
                }
                agent = join_for_pods(n1, "");
                wait("the filter", || admits(n1, "198.51.100.12"));
            }
            for number in 20..30 {
                let (name, address) = (format!("n{number}"), format!("192.0.2.{number}"));
                cluster.add_peer(&name, &[&address], &[&format!("10.244.{number}.0/24")]);
                wait("a new peer", || admits(n1, &address));
                cluster.delete(&format!("/api/v1/nodes/{name}"));
            }

            wait("the shields", || n1.sh("nft list tables").matches("-shield").count() == 3);
            // Each datagram has a port of its own, and so is the first of a flow.
            for _ in 0..3 {
                n1.sh("nft flush ruleset");
                for to in outside.iter().cycle().take(100) {
                    let to = SocketAddr::new(to.parse().unwrap(), 9);
                    p1.inside(|| UdpSocket::bind("[::]:0").unwrap().send_to(b"x", to).unwrap());
                }
                wait("the tables", || {
                    admits(n1, "198.51.100.12") && n1.run("nft list table inet kube-node-agent").ok()
                });
            }
        });
        assert_eq!(leaks(), 0);
    })
}

#[test]
#[ignore = "needs root"]
fn a_hosts_call_to_a_service_is_answered_through_the_tunnel() {
    sealed_as_root(|| {
        let Rig { network, cluster, hosts: [n1, n2], .. } = &Rig::new([Near(1), Far(2)]);
        let (_peer, p2) = &listening_peer(n2);
        network.router.sh("nft 'table inet cloud { chain in { type filter hook forward priority 0
                             ip saddr 10.244.0.0/16 drop; ip6 saddr fd00:244::/48 drop; }; }'");
        let _agent = join(n1, DUAL, "");
        wait_ping(n1, &p2.ip);
        wait("the filter", || admits(n1, "198.51.100.12"));
        assert_eq!(n1.sh("cat /proc/sys/net/netfilter/nf_conntrack_count").trim(), "0", "conntrack was switched on");

        let _proxy = n1.start("kube-proxy", &cluster.kube_proxy("nftables", "").replace("--cluster-cidr= ", ""));
        for (name, backend, source) in [("four", &p2.ip, "10.244.1.0"), ("six", &p2.ip6, "fd00:244:0:1::")] {
            wait_seen_as(n1, &cluster.add_service(name, backend, PORT).0, source);
        }
    })
}
