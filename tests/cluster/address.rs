//! The choice of addresses, against real interfaces and routes.

use lab::*;

use crate::support::*;

/// A host with 192.0.2.11/24 on eth0 and a default route, on which `script` has run.
fn host_after(name: &str, script: &str) -> Host {
    let host = Host::isolated(name);
    host.add_nic("eth0", &["192.0.2.11/24"]);
    host.sh(&format!("ip route add default via 192.0.2.1; {script}"));
    host.wait_for_addresses("eth0");
    host
}

fn kubeconfig_for(server: &str) -> String {
    let contents = json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": format!("https://{server}:6443")}}],
    });
    format!("--kubeconfig {}", write(&format!("kubeconfig-{server}"), contents.to_string()))
}

fn reason(report: &Value, address: &str) -> String {
    let candidate = report["candidates"].as_array().unwrap().iter().find(|it| it["address"] == address);
    candidate.unwrap_or_else(|| panic!("{address} is no candidate: {report}"))["reason"].as_str().unwrap().to_owned()
}

#[test]
fn the_real_address_wins_and_each_loser_has_its_reason() {
    const BRIDGE: &str = "ip link add br-x type bridge; ip link set br-x up; ip addr add 172.18.0.1/16 dev br-x";
    const UNNUMBERED: &str =
        "ip -4 addr flush dev eth0; ip addr add 203.0.113.2/32 dev lo; ip addr add 203.0.113.11/32 dev lo";
    sealed(|| {
        let vip_first = |length| {
            format!(
                "ip -4 addr flush dev eth0; ip addr add 192.0.2.5/{length} dev eth0; ip addr add 192.0.2.11/24 dev eth0; ip route add default via 192.0.2.1"
            )
        };
        let vpn = "ip link add vpn type veth peer far; ip link set vpn up; ip link set far up; ip addr add 100.64.0.9/32 dev vpn";
        let second_uplink = "ip link add eth1 type veth peer far; ip link set eth1 up; ip link set far up; ip addr add 198.51.100.7/24 dev eth1";
        let cases: Vec<(String, String, &str, &str, &str)> = vec![
            ("ip addr add 192.0.2.5/32 dev eth0".into(), "".into(), "192.0.2.11", "192.0.2.5", "/32"),
            ("ip addr add 192.0.2.5/24 dev eth0".into(), "".into(), "192.0.2.11", "192.0.2.5", "secondary"),
            (vip_first(32), "".into(), "192.0.2.11", "192.0.2.5", "/32"),
            (vip_first(32), kubeconfig_for("192.0.2.5"), "192.0.2.11", "192.0.2.5", "API server"),
            (vip_first(24), "--subnet '!192.0.2.5/32'".into(), "192.0.2.11", "192.0.2.5", "!192.0.2.5/32"),
            (
                format!("{}; ip route replace default via 192.0.2.1 src 192.0.2.11", vip_first(24)),
                "".into(),
                "192.0.2.11",
                "192.0.2.5",
                "eth0",
            ),
            (
                format!("{UNNUMBERED}; ip route add default src 203.0.113.11 via inet6 fe80::1 dev eth0"),
                "".into(),
                "203.0.113.11",
                "203.0.113.2",
                "loopback",
            ),
            (UNNUMBERED.into(), "--node-ip 203.0.113.11".into(), "203.0.113.11", "203.0.113.2", "--node-ip"),
            (
                "ip addr add 203.0.113.2/32 dev lo; ip route del default".into(),
                "".into(),
                "192.0.2.11",
                "203.0.113.2",
                "loopback",
            ),
            (
                format!("{BRIDGE}; ip route replace default nexthop via 192.0.2.1 nexthop via 192.0.2.254"),
                "".into(),
                "192.0.2.11",
                "172.18.0.1",
                "default route",
            ),
            (
                format!("{BRIDGE}; ip nexthop add id 1 via 192.0.2.1 dev eth0; ip route replace default nhid 1"),
                "".into(),
                "192.0.2.11",
                "172.18.0.1",
                "default route",
            ),
            (
                format!(
                    "{second_uplink}; echo 0 > /proc/sys/net/ipv4/nexthop_compat_mode; ip nexthop add id 1 via 198.51.100.1 dev eth1; ip route replace default nhid 1"
                ),
                "".into(),
                "198.51.100.7",
                "192.0.2.11",
                "default route",
            ),
            (
                format!("{BRIDGE}; ip route replace blackhole default"),
                "".into(),
                "192.0.2.11",
                "172.18.0.1",
                "provisional",
            ),
            (format!("{BRIDGE}; ip route replace default dev lo"), "".into(), "192.0.2.11", "172.18.0.1", "bridge"),
            (vpn.into(), "".into(), "192.0.2.11", "100.64.0.9", "default route"),
            (second_uplink.into(), kubeconfig_for("198.51.100.99"), "198.51.100.7", "192.0.2.11", "API server"),
            (second_uplink.into(), "--interface '!eth0'".into(), "198.51.100.7", "192.0.2.11", "!eth0"),
            (second_uplink.into(), "--subnet 198.51.0.0/16".into(), "198.51.100.7", "192.0.2.11", "--subnet"),
            (format!("{second_uplink}; ip link set far down"), "".into(), "192.0.2.11", "198.51.100.7", "carrier"),
            ("ip addr add 10.244.1.1/24 dev eth0".into(), V4.into(), "192.0.2.11", "10.244.1.1", "10.244.0.0/16"),
            (
                format!(
                    "{BRIDGE}; ip link add br0 type bridge; ip -4 addr flush dev eth0; ip link set eth0 master br0; ip link set br0 up; ip addr add 192.0.2.11/24 dev br0"
                ),
                "".into(),
                "192.0.2.11",
                "172.18.0.1",
                "bridge",
            ),
            (
                format!(
                    "{BRIDGE}; ip -4 addr flush dev eth0; ip addr add 2001:db8::b/64 dev eth0; ip route add default nexthop via 2001:db8::1 nexthop via 2001:db8::2"
                ),
                "".into(),
                "2001:db8::b",
                "172.18.0.1",
                "--ip-family",
            ),
        ];
        for (number, (script, flags, winner, loser, why)) in cases.iter().enumerate() {
            let host = host_after(&format!("h{number}"), script);
            let report = || host.run_agent(&format!("addresses -o json {flags}")).json();
            wait_eq(&format!("the choice after `{script}`"), *winner, || report()["addresses"][0]["address"].clone());
            assert_mentions(&reason(&report(), loser), &[why]);
        }
    })
}

#[test]
fn ipv6_flags_decide_between_addresses() {
    sealed(|| {
        let network = Network::new();
        let (n1, n2) = (network.host(1), network.host(2));
        n1.sh("ip -6 addr flush dev eth0 scope global; cd /proc/sys/net/ipv6/conf/eth0; echo 2 > use_tempaddr
               ip addr add 2001:db8::d/64 dev eth0 preferred_lft 0
               ip addr add 2001:db8::b/128 dev eth0
               ip addr add 2001:db8::a/64 dev eth0 mngtmpaddr valid_lft 600 preferred_lft 300");
        // The kernel reads accept_dad only when it comes to an address, some time after that was added.
        wait_eq("tentative addresses", "", || n1.sh("ip -6 addr show tentative") + &n2.sh("ip -6 addr show tentative"));
        n1.sh("echo 1 > /proc/sys/net/ipv6/conf/eth0/accept_dad; ip addr add 2001:db8::12/64 dev eth0");
        wait("the duplicate to be found", || n1.sh("ip -6 addr").contains("dadfailed"));
        for flags in [String::new(), kubeconfig_for("[2001:db8::2]")] {
            let report = n1
                .run_agent(&format!(
                    "addresses -o json --ip-family ipv6 {}",
                    flags.replace('[', "\\[").replace(']', "\\]")
                ))
                .json();
            assert_eq!(report["addresses"][0]["address"], "2001:db8::b");
            for (loser, why) in
                [("2001:db8::a", "permanent"), ("2001:db8::d", "deprecated"), ("2001:db8::12", "duplicate")]
            {
                assert_mentions(&reason(&report, loser), &[why]);
            }
            assert_mentions(&report.to_string(), &["temporary"]);
        }
    })
}

#[test]
fn the_command_needs_no_privilege_and_prints_three_formats() {
    sealed(|| {
        let host = host_after("h", "ip addr add 2001:db8::b/64 dev eth0 nodad");
        let powerless = |arguments: &str| {
            host.run(&format!("setpriv --bounding-set -all --inh-caps -all {} {arguments}", agent_binary()))
        };
        assert_eq!(powerless("addresses -o node-ip --ip-family ipv6,ipv4").success(), "2001:db8::b,192.0.2.11\n");
        let table = powerless("addresses").success();
        assert_mentions(&table, &["InternalIP   192.0.2.11", "ADDRESS", "default route"]);
        let report =
            powerless("addresses -o json --external-ip 203.0.113.9 --provider-id metal://{nodeName} --node-labels a=1")
                .json();
        assert_eq!(
            (&report["nodeName"], &report["providerID"], &report["labels"]),
            (&json!("h"), &json!("metal://h"), &json!({"a": "1"}))
        );
        let expected = [("InternalIP", "192.0.2.11"), ("ExternalIP", "203.0.113.9"), ("Hostname", "h")];
        assert_eq!(
            report["addresses"],
            json!(expected.map(|(kind, address)| json!({"type": kind, "address": address})))
        );
        assert_eq!(sh(&format!("ls -A {}", host.state_dir)), "");

        let absent = powerless("addresses -o node-ip --node-ip 192.0.2.99");
        assert_eq!((absent.code, absent.stdout.as_str()), (1, ""));
        assert_mentions(&absent.stderr, &["192.0.2.99", "--node-ip"]);

        let server = host.listen("192.0.2.11:6443");
        server.set_nonblocking(true).unwrap();
        powerless(&format!("addresses {}", kubeconfig_for("192.0.2.11"))).success();
        assert!(server.accept().is_err(), "the API server was contacted");
    })
}

#[test]
fn the_service_waits_for_follows_and_remembers_its_addresses() {
    sealed(|| {
        let Rig { cluster, hosts: [n1, n2], .. } = &Rig::new([Near(1), Near(2)]);
        let published = || cluster.addresses("n1", "InternalIP");
        let _peer = join(n2, DUAL, "");

        // IPv4 comes late: no list with IPv6 alone is ever published.
        let revisions = cluster.record("/api/v1/nodes");
        n1.sh("ip -4 addr flush dev eth0");
        let agent = join(n1, DUAL, "");
        agent.wait_for_line(&["INFO", "IPv4"]);
        n1.sh("ip addr add 192.0.2.11/24 dev eth0");
        wait_eq("both families", ["192.0.2.11", "2001:db8::11"], published);
        wait("the revision", || revisions.events().iter().any(|event| event.to_string().contains("2001:db8::11")));
        for revision in revisions.events().iter().map(Value::to_string).filter(|text| text.contains("2001:db8::11")) {
            assert_mentions(&revision, &["192.0.2.11"]);
        }

        n1.sh("ip addr del 192.0.2.11/24 dev eth0; ip addr add 192.0.2.21/24 dev eth0");
        wait_eq("the new address", ["192.0.2.21", "2001:db8::11"], published);
        wait_route(n2, "10.244.1.0/24", "gateway", "192.0.2.21");
        wait_route(n1, "10.244.2.0/24", "gateway", "192.0.2.12");

        // A floating address that was there first is the kernel's source, and only memory tells it apart.
        wait("the choice to be stored", || read(&format!("{}/address.json", n1.state_dir)).contains("192.0.2.21"));
        agent.stop();
        n1.sh("ip -4 addr flush dev eth0; ip addr add 192.0.2.5/24 dev eth0");
        let agent = join(n1, DUAL, "--ip-family ipv6,ipv4");
        agent.wait_for_log("192.0.2.21");
        n1.sh("ip addr add 192.0.2.21/24 dev eth0");
        wait_eq("the new order", ["2001:db8::11", "192.0.2.21"], published);
        assert_eq!(sh(&format!("stat -c %a {}/address.json", n1.state_dir)), "644\n");

        n1.sh("ip -6 addr flush dev eth0 scope global");
        wait_eq("the family that is left", ["192.0.2.21"], published);
        agent.wait_for_line(&["IPv6", "--ip-family"]);
        assert_eq!(agent.count_in_log("192.0.2.5"), 0);

        // With no route the choice is provisional, and a route to the server alone is enough to correct it.
        let n3 = Host::isolated("n3");
        n3.add_nic("first", &["203.0.113.3/24"]);
        let far_end = n3.add_nic("second", &["198.51.100.13/24"]);
        sh(&format!("ip link set {far_end} master far"));
        cluster.enroll(&n3);
        let agent = n3.start_agent("run --mode standalone");
        assert_mentions(&agent.wait_for_log("203.0.113.3"), &["provisional"]);
        n3.sh("ip route add 192.0.2.0/28 via 198.51.100.1");
        wait_eq("the address with evidence", ["198.51.100.13"], || cluster.addresses("n3", "InternalIP"));
    })
}
