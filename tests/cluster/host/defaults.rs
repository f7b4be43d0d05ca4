//! Workers that are given only a mode, credentials and a range; and hosts that ran before those defaults.

use lab::*;

use crate::support::*;

fn settings(kubeconfig: &str) -> String {
    format!("--mode kubelet --kubeconfig {kubeconfig} {DUAL}")
}

#[test]
fn a_host_that_ran_without_a_default_goes_on_so_until_a_setting_names_it() {
    sealed(|| {
        let Rig { cluster, hosts: [n1], .. } = &Rig::bare([Near(1)]);
        cluster.let_nodes_watch_nodes();
        cluster.add_peer("n1", &[&n1.ip, &n1.ip6], &["10.244.1.0/24", "fd00:244:0:1::/64"]);
        let settings = settings(&cluster.node_kubeconfig("n1"));
        n1.sh("iptables -P FORWARD DROP");
        let installed_by = |flags: &str| {
            n1.run_agent(&format!("run --once {settings} {flags}")).success();
            let checks =
                [&format!("test -e {CNI_FILE}"), "nft list table inet kube-node-agent", "iptables -S | grep kube"];
            checks.map(|check| n1.run(check).ok())
        };
        let start_from = |file: &str, fixture: &str| {
            n1.run_agent("cleanup").success();
            let fixture = read(&format!("{}/tests/fixtures/{fixture}", env!("CARGO_MANIFEST_DIR")));
            write(&format!("{}/{file}", n1.state_dir), fixture);
        };
        assert_eq!(installed_by(""), [true; 3]);
        assert_eq!(installed_by(""), [true; 3], "its own state passed for an earlier release's");
        assert!(!doctor(n1, &settings).names().contains("defaults"));

        // A release that had installed nothing wrote no record of that.
        start_from("registered", "0.1.0/kubelet/registered");
        doctor(n1, &settings).passes("defaults");
        assert_eq!(installed_by(""), [false; 3]);
        n1.run_agent("cleanup").success();
        assert_eq!(installed_by(""), [false; 3]);
        assert_eq!(installed_by("--cni-conf-dir /etc/cni/net.d"), [true, false, false]);
        assert_eq!(installed_by("--masquerade"), [true, true, false]);

        start_from("installed.json", "0.2.0/installed.json");
        assert_eq!(installed_by("--cni-conf-dir /etc/cni/net.d --masquerade"), [true, true, false]);
        doctor(n1, &settings).passes("defaults");
        let record = format!("{}/installed.json", n1.state_dir);
        sh(&format!("mv {record} {record}.away; mkdir {record}"));
        assert_eq!(n1.run_agent(&format!("run --once {settings}")).code, 1, "it guessed what the record says");
        sh(&format!("rmdir {record}; mv {record}.away {record}"));
        assert_eq!(installed_by(""), [true, true, false]);
        assert_eq!(installed_by("--accept-forwarding=auto"), [true; 3]);
        assert!(!doctor(n1, &settings).names().contains("defaults"));
    })
}

#[test]
fn in_a_range_that_holds_hosts_other_machines_count_as_the_outside() {
    sealed(|| {
        let Rig { network, hosts: [n1, n2, stranger], .. } = &Rig::new([Crowded(1), Crowded(2), Far(3)]);
        // Pods may not enter another local bridge, unless it is the way out.
        n1.sh(&format!(
            "ip link add br0 type bridge forward_delay 0; ip address flush dev eth0; ip link set eth0 master br0
             ip link set br0 up; ip address add {}/16 dev br0
             ip route add default via 198.18.0.1; ip route add {API_IP} via 198.18.0.2",
            n1.ip
        ));
        let _agents = [(n1, "198.19.1.0/24"), (n2, "198.19.2.64/26")].map(|(host, pods)| {
            host.sh("iptables -P FORWARD DROP");
            let flags = format!("--cluster-cidr 198.18.0.0/15 --pod-cidr {pods} --cni-conf-dir /etc/cni/net.d");
            host.start_agent(&format!("run --mode standalone {flags} --node-ip {}", host.ip))
        });
        stranger.sh(
            "ip address add 198.19.200.1/32 dev eth0; ip route add 198.19.1.0/24 via 198.51.100.1 src 198.19.200.1",
        );
        network.router.sh(&format!("ip route add 198.19.200.1 via {}", stranger.ip));
        let (p1, p2) = (n1.cni_pod("p1"), n2.cni_pod("p2"));
        [&p1, &p2, n2, stranger, &network.router].into_iter().for_each(tell_callers);
        for (from, to, source) in [
            (&p1, &*p2.ip, &p1.ip),
            (&p2, &p1.ip, &p2.ip),
            (&p1, &n2.ip, &n1.ip),
            (&p1, "198.18.0.1", &n1.ip),
            (&p1, "198.19.200.1", &n1.ip),
        ] {
            wait_seen_as(from, to, source);
        }

        network.router.sh(&format!("ip route add 198.19.1.0/24 via {}", n1.ip));
        assert_eq!(call(stranger, &p1.ip, PORT), "");
        n1.sh("iptables -P FORWARD ACCEPT");
        wait_seen_as(stranger, &p1.ip, "198.19.200.1");
    })
}

#[test]
fn a_service_range_inside_the_cluster_range_stays_in_the_hosts_reach() {
    sealed(|| {
        let Rig { cluster, hosts: [n1], .. } = &Rig::new([Near(1)]);
        cluster.add_peer("n2", &["192.0.2.12"], &["10.244.2.0/24"]);
        wait("the Service kubernetes", || !cluster.get("/api/v1/namespaces/default/services/kubernetes").is_null());
        let fences = |cluster_cidr: &str| {
            let flags = format!("--mode standalone --cluster-cidr {cluster_cidr} --pod-cidr 10.244.1.0/24");
            n1.run_agent(&format!("run --once {flags}")).success();
            let fences = n1.routes().into_iter().filter(|route| route["metric"] == 2_000_000);
            Vec::from_iter(fences.map(|route| route["dst"].clone()))
        };
        assert_eq!(fences("10.244.0.0/16"), ["10.244.0.0/16"]);
        assert_eq!(fences("10.0.0.0/8"), ["10.244.2.0/24"]);
        n1.sh("ip route get 10.96.0.10");
    })
}
