//! Workers that are given only a mode, credentials and a range; and hosts that ran before those defaults.

use lab::*;

use crate::doctor::doctor;
use crate::support::*;
use crate::workload::RANGES;

const SERVE: &str = "exec /busybox nc -ll -p 8080 -e /busybox hostname";

fn settings(kubeconfig: &str) -> String {
    format!("--mode kubelet --kubeconfig {kubeconfig} {DUAL}")
}

#[test]
#[ignore = "needs root"]
fn pods_reach_each_other_services_and_the_outside_in_both_families() {
    sealed_as_root(|| {
        let network = Network::new();
        let hosts = [network.host(1), network.far_host(2)];
        let cluster = cluster_for(&network, &[]);
        cluster.start_controllers(RANGES, "");
        let kubelets = hosts.each_ref().map(|host| Kubelet::install(&cluster, host));
        let mut running = Vec::new();
        for (host, kubelet) in hosts.iter().zip(&kubelets) {
            running.push(host.start_agent(&format!("run {}", settings(&kubelet.kubeconfig))));
            running.push(kubelet.start(&format!("--node-ip={},{}", host.ip, host.ip6)));
        }
        running.push(hosts[0].start("kube-proxy", &cluster.kube_proxy("iptables", RANGES)));
        hosts.iter().for_each(|host| wait_condition(&cluster, &host.name, "Ready", "True"));

        let pods = [("p1", &kubelets[0]), ("neighbour", &kubelets[0]), ("p2", &kubelets[1])];
        pods.iter().for_each(|(pod, kubelet)| kubelet.run_pod(pod, SERVE));
        pods.iter().for_each(|(pod, kubelet)| drop(kubelet.wait_for_pod(pod)));
        let from_p1 = |command: &str| kubelets[0].exec("p1", command);
        for (pod, kubelet) in pods {
            let addresses = kubelet.pod_status(pod)["podIPs"].as_array().unwrap().clone();
            assert_eq!(addresses.len(), 2);
            for (number, address) in addresses.iter().map(|it| it["ip"].as_str().unwrap()).enumerate() {
                let (service, _) = cluster.add_service(&format!("{pod}-{number}"), address, 8080);
                for target in [address, &service] {
                    let ask = || from_p1(&format!("nc -w 1 {target} 8080")).stdout.trim().to_owned();
                    wait_eq(&format!("{pod} at {target}"), pod, ask);
                }
            }
        }
        // Neither the router nor the API server's host has a route back to pods.
        for outside in ["198.51.100.1", "2001:db8:1::1", API_IP] {
            wait(outside, || from_p1(&format!("ping -c 1 -W 1 {outside}")).ok());
        }
        let status = format!("status --kubeconfig {}", cluster.admin_kubeconfig);
        wait("both Nodes to be ok", || hosts[0].run_agent(&status).stdout.contains("2 ok"));
    })
}

#[test]
fn a_host_that_ran_without_a_default_goes_on_so_until_a_setting_names_it() {
    sealed(|| {
        let network = Network::new();
        let n1 = network.host(1);
        let cluster = cluster_for(&network, &[]);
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
        assert!(!doctor(&n1, &settings).names().contains("defaults"));

        // A release that had installed nothing wrote no record of that.
        start_from("registered", "0.1.0/kubelet/registered");
        doctor(&n1, &settings).passes("defaults");
        assert_eq!(installed_by(""), [false; 3]);
        assert_eq!(installed_by(""), [false; 3]);
        assert_eq!(installed_by("--cni-conf-dir /etc/cni/net.d"), [true, false, false]);
        assert_eq!(installed_by("--masquerade"), [true, true, false]);

        start_from("installed.json", "0.2.0/installed.json");
        assert_eq!(installed_by("--cni-conf-dir /etc/cni/net.d --masquerade"), [true, true, false]);
        doctor(&n1, &settings).passes("defaults");
        let record = format!("{}/installed.json", n1.state_dir);
        sh(&format!("mv {record} {record}.away; mkdir {record}"));
        assert_eq!(n1.run_agent(&format!("run --once {settings}")).code, 1, "it guessed what the record says");
        sh(&format!("rmdir {record}; mv {record}.away {record}"));
        assert_eq!(installed_by(""), [true, true, false]);
        assert_eq!(installed_by("--accept-forwarding=auto"), [true; 3]);
        assert!(!doctor(&n1, &settings).names().contains("defaults"));
    })
}
