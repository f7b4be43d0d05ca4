//! Underlays that are not plain Ethernet: VPNs, small MTUs, policy routing and several cards.

mod vm;

use std::io::{self, Read, Write};
use std::net::{IpAddr, TcpStream};
use std::time::Duration;

use lab::*;

use crate::support::*;

const CNI: &str = "--cni-conf-dir /etc/cni/net.d";
const ON_VPN: &str = "--interface vpn0 --probe-interval 500ms";

/// Whether TCP carries a megabyte from `client` to `server` at `address`, and back.
fn transfers(client: &Host, server: &Host, address: &str) -> bool {
    const SIZE: usize = 1 << 20;
    let listener = server.listen("[::]:0");
    let target = (address.parse::<IpAddr>().unwrap(), listener.local_addr().unwrap().port()).into();
    let Ok(near) = client.inside(|| TcpStream::connect_timeout(&target, Duration::from_secs(2))) else { return false };
    let (far, _) = listener.accept().unwrap();
    let carry = |mut from: &TcpStream, mut to: &TcpStream| -> io::Result<()> {
        from.set_write_timeout(Some(Duration::from_secs(5)))?;
        to.set_read_timeout(Some(Duration::from_secs(5)))?;
        std::thread::scope(|scope| {
            scope.spawn(move || from.write_all(&vec![7; SIZE]));
            to.read_exact(&mut vec![0; SIZE])
        })
    };
    carry(&near, &far).is_ok() && carry(&far, &near).is_ok()
}

#[track_caller]
fn wait_transfer(client: &Host, server: &Host, address: &str) {
    wait(&format!("TCP between {} and {address}", client.name), || transfers(client, server, address));
}

/// The line of `probe` for one range.
fn probed(host: &Host, settings: &str, cidr: &str) -> Value {
    let report = host.run_agent(&format!("probe -o json {settings}")).json();
    report["peers"].as_array().unwrap().iter().find(|line| line["podCIDR"] == cidr).cloned().unwrap_or_default()
}

/// n1 and n2 share 10.9.0.0/24 and fd09::/64 on the tun link vpn0, which carries only their own addresses.
fn with_vpn(mtu: u32, scenario: impl FnOnce(&Rig<2>)) {
    sealed(|| {
        let rig @ Rig { hosts, .. } = &Rig::new([Near(1), Far(2)]);
        let _daemons = [(1, 2), (2, 1)].map(|(n, other)| {
            let (host, remote) = (&hosts[n - 1], &hosts[other - 1].ip);
            host.sh(&format!(
                "ip tuntap add vpn0 mode tun; ip link set vpn0 mtu {mtu} up
                 ip address add 10.9.0.{n}/24 dev vpn0; ip address add fd09::{n}/64 dev vpn0 nodad
                 nft 'table netdev vpn {{ chain in {{ type filter hook ingress device vpn0 priority 0; policy drop;
                     ip saddr 10.9.0.{other} ip daddr 10.9.0.{n} accept; ip6 saddr fd09::{other} ip6 daddr fd09::{n} accept;
                 }}; }}'"
            ));
            host.start("vpn", &format!("socat UDP-DATAGRAM:{remote}:1194,bind=:1194 TUN,tun-name=vpn0,iff-no-pi"))
        });
        wait_ping(&hosts[0], "10.9.0.2");
        scenario(rig);
    })
}

fn start_on_vpn(rig: &Rig<2>, ranges: &str, flags: [&str; 2]) -> [Process; 2] {
    rig.start(ranges, flags.map(|flags| format!("{ON_VPN} {CNI} {flags}")).each_ref().map(String::as_str))
}

fn vpn_settings(host: &Host, ranges: &str) -> String {
    format!("{} {ON_VPN} {CNI}", standalone(host, ranges))
}

fn start_pods(rig: &Rig<2>, prefix: &str) -> [Pod; 2] {
    rig.hosts.each_ref().map(|host| host.cni_pod(&format!("{prefix}-{}", host.name)))
}

#[track_caller]
fn wait_devices(rig: &Rig<2>, v4: &str, v6: &str) {
    for (host, other) in rig.hosts.iter().zip([2, 1]) {
        wait_route(host, &format!("10.244.{other}.0/24"), "dev", v4);
        wait_route(host, &format!("fd00:244:0:{other}::/64"), "dev", v6);
    }
}

#[test]
fn auto_tunnels_over_a_vpn_and_direct_is_still_obeyed() {
    with_vpn(1420, |rig| {
        let n1 = &rig.hosts[0];
        let agents = start_on_vpn(rig, DUAL, [""; 2]);
        let [p1, p2] = start_pods(rig, "p");
        let all_talk = || {
            for address in [&p2.ip, &p2.ip6] {
                wait_transfer(&p1, &p2, address);
                wait_transfer(n1, &p2, address);
            }
        };
        wait_devices(rig, "kube-vxlan4", "kube-vxlan6");
        all_talk();
        wait_reason(&rig.cluster, "n1", "ProbesPass");
        doctor(n1, &vpn_settings(&rig.hosts[0], DUAL)).passes("peers probes mtu pods");

        rig.cluster.add_peer("bare", &["10.9.0.3"], &["10.244.3.0/24"]);
        wait_route(n1, "10.244.3.0/24", "gateway", "10.9.0.3");
        drop(agents);

        // Now the VPN carries pod addresses too.
        rig.on_all("nft delete table netdev vpn");
        for modes in [["--routing direct", ""], ["--routing direct"; 2]] {
            let _agents = start_on_vpn(rig, DUAL, modes);
            wait_devices(rig, "vpn0", "vpn0");
            all_talk();
        }
    })
}

#[test]
fn at_mtu_1280_pods_start_ipv4_works_and_ipv6_is_named() {
    with_vpn(1280, |rig| {
        let (n1, settings) = (&rig.hosts[0], vpn_settings(&rig.hosts[0], DUAL));
        let agents = start_on_vpn(rig, DUAL, [""; 2]);
        let [p1, p2] = start_pods(rig, "p");
        assert_eq!(p1.ip_json("link show eth0")[0]["mtu"], 1280);
        wait_transfer(&p1, &p2, &p2.ip);
        wait_transfer(n1, &p2, &p2.ip);
        wait_ping(&p1, &format!("-M dont -s 3000 {}", p2.ip));
        wait_ping(&p1, &p2.ip6);
        assert!(!p1.ping(&format!("-s 1232 {}", p2.ip6)));

        agents[0].wait_for_line(&["vpn0", "MTU 1280", "1210"]);
        let message = wait_reason(&rig.cluster, "n1", "PathTooNarrow");
        assert_mentions(&message, &["fd00:244:0:2::/64", "1210", " 70 "]);
        assert_eq!(rig.cluster.condition("n1", "NetworkUnavailable")["status"], "False");
        for (cidr, expected) in [("10.244.2.0/24", json!(["ok", 1230])), ("fd00:244:0:2::/64", json!(["mtu", 1210]))] {
            wait_eq(&format!("the probe of {cidr}"), expected, || {
                let line = probed(n1, &settings, cidr);
                json!([line["state"], line["mtu"]])
            });
        }

        let remedy = doctor(n1, &settings).fails("mtu", "1210").to_owned();
        rig.on_all(&remedy);
        wait_transfer(&p1, &p2, &p2.ip6);
        wait_reason(&rig.cluster, "n1", "ProbesPass");
        doctor(n1, &settings).passes("mtu probes");
    })
}

#[test]
fn an_uplink_that_narrows_costs_old_and_new_pods_no_ipv4() {
    with_vpn(1420, |rig| {
        let n1 = &rig.hosts[0];
        let agents = start_on_vpn(rig, DUAL, [""; 2]);
        let [old1, old2] = start_pods(rig, "old");
        wait_transfer(&old1, &old2, &old2.ip6);

        // Below 1280 the kernel takes IPv6 off the link altogether.
        for (mtu, fact) in [(1340, "MTU 1340"), (1300, "MTU 1300"), (1200, "--ip-family")] {
            rig.on_all(&format!("ip link set vpn0 mtu {mtu}"));
            for host in &rig.hosts {
                wait_eq("the tunnel's MTU", json!(mtu - 50), || {
                    host.ip_json("link show kube-vxlan4")[0]["mtu"].clone()
                });
                wait("the CNI file", || host.run(&format!("grep '\"mtu\": 1280' {CNI_FILE}")).ok());
            }
            let new = n1.cni_pod(&format!("new{mtu}"));
            wait_transfer(&new, &old2, &old2.ip);
            wait_transfer(&old1, &old2, &old2.ip);
            agents[0].wait_for_line(&["IPv6", fact]);
            assert_eq!(rig.cluster.condition("n1", "NetworkUnavailable")["status"], "False");
        }
    })
}

#[test]
fn ipv6_alone_at_mtu_1280_is_named_in_the_tunnel_and_works_without() {
    with_vpn(1280, |rig| {
        let agents = start_on_vpn(rig, V6, [""; 2]);
        let [p1, p2] = start_pods(rig, "p");
        wait_ping(&p1, &p2.ip6);
        agents[0].wait_for_line(&["vpn0", "MTU 1280", "--routing direct"]);
        drop(agents);

        rig.on_all("nft delete table netdev vpn");
        let _agents = start_on_vpn(rig, V6, ["--routing direct"; 2]);
        wait_route(&rig.hosts[0], "fd00:244:0:2::/64", "dev", "vpn0");
        wait_transfer(&p1, &p2, &p2.ip6);
        doctor(&rig.hosts[0], &format!("{} --routing direct", vpn_settings(&rig.hosts[0], V6))).passes("mtu");
    })
}

/// n1 has a second card that leads nowhere, a direct peer n2 and a tunnelled one, n3. Each has a pod.
struct Cards<'a> {
    cluster: &'a Cluster,
    n1: &'a Host,
    pods: [Pod; 3],
    agent: Process,
    settings: String,
}

fn with_two_cards(scenario: impl FnOnce(&Cards, &Network)) {
    sealed(|| {
        let Rig { network, cluster, hosts: [n1, n2, n3], .. } = &Rig::new([Near(1), Near(2), Far(3)]);
        n1.add_nic("eth1", &["203.0.113.11/24", "2001:db8:2::11/64"]);
        n1.sh("ip route add 192.0.2.0/24 dev eth0 table 40; ip route add default via 192.0.2.1 table 40
               ip route add 2001:db8::/64 dev eth0 table 40; ip route add default via 2001:db8::1 table 40
               ip route add default dev eth1 table 41; ip -6 route add default dev eth1 table 41
               ip route add 10.244.3.0/24 dev eth1 table 52; ip route add 10.244.1.0/24 dev eth1 table 53");
        let [agent, _second, _third] = [n1, n2, n3].map(|host| join_for_pods(host, ""));
        let pods = [n1, n2, n3].map(|host| host.cni_pod(&format!("p-{}", host.name)));
        let settings = pod_settings(n1, "");
        let cards = Cards { cluster, n1, pods, agent, settings };
        wait("all to talk", || cards.all_talk());
        scenario(&cards, network);
    })
}

/// Whether a connection is answered, be it with a refusal. Unlike a ping, it is routed by its source too.
fn connects(from: &Host, address: &str) -> bool {
    let target = (address.parse::<IpAddr>().unwrap(), 9).into();
    let outcome = from.inside(|| TcpStream::connect_timeout(&target, Duration::from_millis(400)));
    outcome.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}

impl Cards<'_> {
    fn all_talk(&self) -> bool {
        let Cards { n1, pods, .. } = self;
        let reaches = |from: &Host, to: &Host| connects(from, &to.ip) && connects(from, &to.ip6);
        pods.iter().all(|pod| reaches(n1, pod) && reaches(&pods[0], pod)) && reaches(&pods[0], n1)
    }

    /// An event from nftables spares the wait for the agent's next look.
    fn change(&self, script: &str) {
        self.n1.sh(&format!("{script}; nft add table inet prompt; nft delete table inet prompt"));
    }
}

#[test]
fn a_rule_for_the_nodes_address_is_named_with_a_remedy_that_works() {
    with_two_cards(|cards, network| {
        let Cards { cluster, n1, pods, agent, settings } = cards;
        cards.change("ip rule add from 192.0.2.11 lookup 40; ip -6 rule add from 2001:db8::11 lookup 40");
        for (from, to) in [(*n1, &pods[1]), (&pods[0], *n1)] {
            assert!(!connects(from, &to.ip), "{} reaches {}", from.name, to.name);
        }
        assert!(!connects(&pods[0], &n1.ip6));
        let message = wait_reason(cluster, "n1", "Misrouted");
        assert_mentions(&message, &["from 192.0.2.11 lookup 40", "ip rule add to 10.244.0.0/16 lookup main"]);
        agent.wait_for_log("from 2001:db8::11 lookup 40");
        assert_eq!(probed(n1, settings, "10.244.2.0/24")["state"], "unreachable");
        let findings = doctor(n1, settings);
        findings.fails("pods", "lookup 40");
        cards.change(findings.fails("probes", "lookup 40"));
        wait("the remedy to work", || cards.all_talk());
        wait_reason(cluster, "n1", "ProbesPass");
        doctor(n1, settings).passes("pods probes");

        // A host with no Node has no address that the agent knows of.
        let n6 = network.host(6);
        let flags = format!("--mode routes-only {V4} --kubeconfig {}", cluster.admin_kubeconfig);
        n6.run_agent(&format!("run --once {flags}")).success();
        n6.sh("ip route add 192.0.2.0/24 dev eth0 table 40; ip route add default via 192.0.2.1 table 40
               ip rule add from 192.0.2.16 lookup 40");
        assert!(!connects(&n6, &pods[1].ip));
        doctor(&n6, &flags).paste("probes", "from 192.0.2.16 lookup 40");
        wait("the remedy to work", || connects(&n6, &pods[1].ip));
    })
}

#[test]
fn rules_of_other_kinds_are_named_only_where_they_take_pod_traffic() {
    with_two_cards(|cards, _| {
        let Cards { n1, settings, .. } = cards;
        let complaint = || n1.run_agent(&format!("probe {settings} n2")).stderr;
        let from_pod = format!("from all iif {} lookup 41", n1.route("10.244.1.2")["dev"].as_str().unwrap());
        for (ip, rule) in [
            ("ip", "from 10.244.1.0/24 lookup 41"),
            ("ip -6", &from_pod),
            ("ip", "from all iif kube-vxlan4 lookup 41"),
            ("ip", "from all lookup 52"),
            ("ip", "from all lookup 53"),
            ("ip -6", "from 2001:db8::11 to 2001:db8:1::/64 prohibit"),
        ] {
            n1.sh(&format!("{ip} rule add pref 5270 {rule}"));
            assert!(!cards.all_talk(), "{rule}");
            let complaint = complaint();
            assert_mentions(&complaint, &[&format!("\"5270: {rule}\"")]);
            let remedy =
                complaint.split('`').find(|part| part.starts_with("ip ") && part.contains(" rule add ")).unwrap();
            n1.sh(remedy);
            wait(&format!("{remedy} to mend {rule}"), || cards.all_talk());
            n1.sh(&format!("{}; {ip} rule del pref 5270", remedy.replace("add", "del")));
        }

        // The other card's own rule, a mark, an empty table, and wg-quick's pair.
        n1.sh("ip rule add from 203.0.113.11 lookup 41; ip rule add fwmark 0x80000/0xff0000 unreachable
               ip -6 rule add lookup 54
               ip rule add not fwmark 51820 lookup 40; ip rule add lookup main suppress_prefixlength 0");
        assert!(cards.all_talk());
        doctor(n1, settings).passes("pods probes");
    })
}

#[test]
fn pods_use_the_card_that_leads_to_the_cluster_and_not_the_default_routes() {
    with_two_cards(|cards, _| {
        let Cards { cluster, n1, agent, settings, .. } = cards;
        agent.stop();
        let tables = || n1.sh("nft --handle --stateless list table inet kube-node-agent");
        let before = tables();
        n1.run_agent(&format!("run --once {settings}")).success();
        assert_eq!(tables(), before);

        n1.sh("rm /var/lib/kube-node-agent/address.json; ip link set eth1 mtu 1300
               echo 1 > /proc/sys/net/ipv4/conf/all/rp_filter
               ip route add 198.51.100.0/24 via 192.0.2.1; ip route replace default via 203.0.113.1
               ip route add 2001:db8:1::/64 via 2001:db8::1; ip -6 route del default");
        n1.run_agent(&format!("run --once {settings}")).success();
        assert_eq!(cluster.addresses("n1", "InternalIP"), [n1.ip.as_str(), &n1.ip6]);
        assert!(cards.all_talk());
        wait_transfer(&cards.pods[0], &cards.pods[2], &cards.pods[2].ip);
        assert_mentions(&n1.sh(&format!("cat {CNI_FILE}")), &["\"mtu\": 1430"]);
    })
}
