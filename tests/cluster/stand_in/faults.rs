//! Faults that echoes between the hosts would miss.

use std::io;
use std::net::TcpStream;
use std::thread;
use std::time::Instant;

use lab::*;

use super::site::{Worker, with_site};
use crate::support::*;

#[test]
#[ignore = "needs root"]
fn a_filter_of_tcp_and_udp_and_a_host_that_cannot_reach_its_pods_are_named() {
    sealed_as_root(|| {
        with_site([METRICS; 3], |site| {
            let Worker { host: n1, settings, .. } = &site.workers[0];
            let probe = || n1.run_agent(&format!("probe -o json {settings}"));
            let checks = |output: &Output| -> Vec<String> {
                let checks = output.json()["checks"].as_array().unwrap().clone();
                checks.iter().map(|it| format!("{} {}", it["name"], it["state"]).replace('"', "")).collect()
            };
            wait_eq(
                "the checks",
                ["firewall ok", "tunnel-port ok", "host-to-pod ok", "pod-to-api ok", "services ok"],
                || checks(&probe()),
            );
            let findings = doctor(n1, settings);
            findings.passes("firewall tunnel-port nat host-to-pod pod-to-api services probes");
            wait_eq("free addresses", Some(252.0), || metric(n1, "free_pod_addresses{family=\"IPv4\"}"));

            // The two faults have no Node in common.
            let Worker { host: n3, settings, .. } = &site.workers[2];
            let started = Instant::now();
            sh("nft 'table bridge site { chain c { type filter hook forward priority 0
                  ip saddr 10.244.0.0/16 meta l4proto { tcp, udp } drop; }; }'");
            n3.sh("iptables -N ts-input; iptables -A ts-input -s 10.244.0.0/16 ! -i tailscale0 -j DROP
                   iptables -I INPUT -j ts-input; iptables -I INPUT -p icmp -j ACCEPT");
            let rule = "-A ts-input -s 10.244.0.0/16 ! -i tailscale0 -j DROP";
            site.wait_problem(started, &["n3"], &["FirewallDropsPods", rule, "chain ts-input", "table filter"]);
            site.wait_problem(started, &["n1"], &["PodTrafficFiltered", "Node n2"]);
            assert_eq!(metric(n1, "pod_network_degraded_reason{reason=\"PodTrafficFiltered\"}"), Some(1.0));
            let output = probe();
            assert!(output.code == 1 && output.stdout.contains("PodTrafficFiltered"), "{output:?}");

            sh("nft delete table bridge site");
            doctor(n3, settings).paste("host-to-pod", rule);
            site.wait_all_well();
            assert!(doctor(n3, settings).reasons().is_empty());
        })
    })
}

#[test]
#[ignore = "needs root"]
fn dead_services_and_a_killed_agent_show_on_their_nodes() {
    sealed_as_root(|| {
        with_site([""; 3], |site| {
            let [Worker { host: n1, proxy, settings, .. }, _, third] = &site.workers[..] else { unreachable!() };
            wait("Services to be checked", || doctor(n1, settings).has_passed("services"));
            let started = Instant::now();
            third.agent.kill();
            proxy.kill();
            n1.sh("nft 'delete table ip kube-proxy; delete table ip6 kube-proxy'");
            assert_eq!(site.failures().len(), 1);
            site.wait_problem(started, &["n3"], &["AgentSilent"]);
            println!("a killed agent showed after {:?}", started.elapsed());
            site.wait_problem(started, &["n1"], &["ServicesUnreachable", "10.96.0.1:443"]);
            println!("dead Services showed after {:?}", started.elapsed());
            assert_eq!(site.problems().len(), 2);
            doctor(n1, settings).passes("pod-to-api").fails_for("services", "ServicesUnreachable");

            let _proxy = n1.start("kube-proxy", &site.cluster.kube_proxy("nftables", RANGES));
            let _agent = third.host.start_agent(&format!("run {}", third.settings));
            site.wait_all_well();
        })
    })
}

/// Has the API server answer at the host's own address, as on a host of the control plane. Returns a kubeconfig for that.
fn relay_api(cluster: &Cluster, host: &Host) -> String {
    let listener = host.listen(&format!("{}:6443", host.ip));
    thread::spawn(move || {
        while let Ok((client, _)) = listener.accept() {
            let server = TcpStream::connect((API_IP, 6443)).unwrap();
            for (mut from, mut to) in [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)] {
                thread::spawn(move || io::copy(&mut from, &mut to));
            }
        }
    });
    let mut kubeconfig: Value = read(&cluster.node_kubeconfig(&host.name)).parse().unwrap();
    let entry = &mut kubeconfig["clusters"][0]["cluster"];
    (entry["server"], entry["tls-server-name"]) = (json!(format!("https://{}:6443", host.ip)), json!(API_IP));
    write("relayed.kubeconfig", kubeconfig.to_string())
}

#[test]
fn a_control_plane_host_that_admits_only_nodes_to_the_api_server_is_named() {
    sealed(|| {
        let Rig { cluster, hosts: [n1], .. } = &Rig::new([Near(1)]);
        let settings = pod_settings(n1, &format!("--probe-interval 2s --kubeconfig {}", relay_api(cluster, n1)));
        n1.sh("nft 'table inet host { chain input { type filter hook input priority 0
                 ip saddr 192.0.2.0/24 tcp dport 6443 accept; tcp dport 6443 drop; }; }'");
        let _agent = n1.start_agent(&format!("run {settings}"));
        let pod = n1.cni_pod("p1");
        assert!(connect(&pod, &n1.ip, 6443).is_none());
        let facts = ["[tcp dport 6443 drop]", "chain input", "table inet host"];
        assert_mentions(&wait_reason(cluster, "n1", "FirewallDropsPods"), &facts);
        doctor(n1, &settings).paste("pod-to-api", facts[0]);
        assert!(connect(&pod, &n1.ip, 6443).is_some());
        wait_reason(cluster, "n1", "NothingToProbe");
        assert_eq!(doctor(n1, &settings).passes("pod-to-api").code, 0);
    })
}

#[test]
fn a_full_range_is_a_problem_and_a_node_from_before_ipv6_has_one_finding() {
    sealed(|| {
        let Rig { cluster, hosts: [n1, n2], .. } = &Rig::new([Near(1), Near(2)]);
        cluster.add_peer("n1", &both(n1), &["10.244.0.0/24"]);
        cluster.add_peer("other", &["192.0.2.77"], &["10.244.1.0/24"]);
        cluster.add_peer("n2", &both(n2), &[]);

        let full = "--mode kubelet --cluster-cidr 10.244.0.0/23";
        let _second = n2.start_agent(&format!("run {full}"));
        assert_mentions(&wait_reason(cluster, "n2", "RangeFull"), &["10.244.0.0/23"]);
        assert_eq!(cluster.condition("n2", DEGRADED)["status"], "True");
        assert!(!doctor(n2, full).fails("pod-cidr", "is full").contains("--allocate-node-cidrs"));

        let _first = n1.start_agent(&format!("run {WORKER}"));
        wait("the service to be ready", || doctor(n1, WORKER).has_passed("host-to-pod"));
        let findings = doctor(n1, WORKER);
        findings.fails_for("pod-cidr", "PodCIDRMissing");
        assert_eq!(Vec::from_iter(findings.reasons()), ["PodCIDRMissing"]);
    })
}
