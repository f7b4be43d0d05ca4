//! `doctor` against a control plane.

use std::time::Duration;

use lab::*;

use crate::support::*;

/// Two hosts with a tunnel between them, on which the service has converged and ended; and n2's settings.
fn converged() -> (Rig<2>, String) {
    let rig = Rig::new([Near(1), Far(2)]);
    let settings = |host: &Host| format!("{} --service-cidr 10.96.0.0/16 {FOR_PODS}", standalone(host, V4));
    let [n1, n2] = &rig.hosts;
    doctor(n2, &settings(n2)).skips("pod-cidr", "").fails_for("nat", "NATMissing");
    for host in [n1, n2, n1] {
        host.run_agent(&format!("run --once {}", settings(host))).success();
    }
    let settings = settings(n2);
    (rig, settings)
}

#[test]
fn tells_bad_credentials_from_good_ones() {
    sealed(|| {
        let Rig { cluster, hosts: [host], .. } = &Rig::bare([Near(1)]);
        let with = |kubeconfig: &str| doctor(host, &format!("--mode standalone --kubeconfig {kubeconfig}"));
        let missing = with("/etc/none");
        let remedy = missing.fails("credentials", "/etc/none");
        assert!(remedy.contains("system:node:n1") && !remedy.contains("/etc/none"), "{remedy}");
        missing.skips("api-server", "kubeconfig").skips("permissions", "credentials").skips("node", "credentials");
        with(&cluster.kubeconfig_with(json!({"token": "wrong"}))).passes("api-server").fails("credentials", "401");
        with(&cluster.kubeconfig_with(json!({}))).passes("api-server").fails("credentials", "anonymous");

        let old = cluster.certificate("system:node:n1", &["system:nodes"], Duration::ZERO);
        let old =
            json!({"client-certificate": write("old.crt", old.certificate), "client-key": write("old.key", old.key)});
        with(&cluster.kubeconfig_with(old)).fails("certificate", "expired");

        let good = with(&cluster.node_kubeconfig("n1"));
        assert_eq!(good.names(), "config credentials api-server certificate permissions address node kubelet service");
        good.passes(&good.names().replace(" service", "")).fails("service", "not running");

        let token = cluster.kubeconfig("system:bootstrap:abcdef", &["system:bootstrappers"]);
        let joining = doctor(host, &format!("--mode standalone --bootstrap-kubeconfig {token}"));
        joining.passes("credentials").skips("node", "yet to join");
        assert!(joining.fails("permissions", "create certificatesigningrequests").contains("bootstrap.yaml"));
    });
}

#[test]
fn names_missing_permissions_and_grants_them() {
    sealed(|| {
        let Rig { cluster, hosts: [host], .. } = &Rig::bare([Near(1)]);
        let standalone =
            |kubeconfig: String| doctor(host, &format!("--mode standalone {V4} --kubeconfig {kubeconfig}"));
        standalone(cluster.node_kubeconfig("n9")).fails("permissions", "only Node n9");
        standalone(cluster.kubeconfig("nobody", &[])).fails("permissions", "patch leases/n1");
        standalone(cluster.node_kubeconfig("n1")).skips("peers", "forbidden").fails("permissions", "list nodes");

        let odd_user = cluster.kubeconfig("it's $(exit 1); a/b", &[]);
        let settings = format!("--mode routes-only {V4} --kubeconfig {odd_user}");
        paste_as_administrator(cluster, doctor(host, &settings).fails("permissions", "cannot route to peers"));
        wait("the grant to count", || doctor(host, &settings).has_passed("permissions"));
        assert_eq!(
            doctor(host, &settings).names(),
            "config credentials api-server certificate permissions net-admin service overlap peers probes"
        );
    });
}

#[test]
fn finds_someone_elses_node() {
    sealed(|| {
        let Rig { cluster, hosts: [host], .. } = &Rig::bare([Near(1)]);
        cluster.enroll(host);
        cluster.add_peer("n1", &["192.0.2.99"], &[]);
        paste_as_administrator(cluster, doctor(host, "--mode standalone").fails("node", "did not register it"));
        doctor(host, "--mode standalone").passes("node");
    });
}

#[test]
fn follows_a_kubelets_node_through_its_initialisation() {
    sealed(|| {
        let Rig { cluster, hosts: [host], .. } = &Rig::bare([Near(1)]);
        cluster.enroll(host);
        let examine = |more: &str| doctor(host, &format!("--mode kubelet {V4} {more}"));
        examine("").skips("taint", "not registered").fails("node", "has registered no Node n1");
        let taint = json!({"key": "node.cloudprovider.kubernetes.io/uninitialized", "effect": "NoSchedule"});
        cluster.create("/api/v1/nodes", &json!({"metadata": {"name": "n1"}, "spec": {"taints": [taint]}}));
        let fresh = examine("");
        fresh.fails("node", "until the Node has a providerID");
        fresh.fails("pod-cidr", "no pod CIDR");
        assert!(fresh.fails("taint", "may not lift").contains("kube-node-agent:n1"));

        cluster.patch("/api/v1/nodes/n1", &json!({"spec": {"providerID": "metal://a", "podCIDR": "10.9.0.0/24"}}));
        let mismatched = examine("--provider-id metal://b");
        mismatched.fails("node", "its Node has metal://a");
        mismatched.fails("pod-cidr", "outside --cluster-cidr");
        cluster.kubectl("annotate node n1 alpha.kubernetes.io/provided-node-ip=192.0.2.99");
        examine("").fails("address", "192.0.2.99");
        cluster.kubectl("annotate node n1 alpha.kubernetes.io/provided-node-ip-");

        let own = format!(
            "--provider-id metal://a --kubeconfig {}",
            cluster.kubeconfig("kube-node-agent:n1", &["kube-node-agents"])
        );
        let remedy = examine(&own).fails("permissions", "patch nodes/n1").to_owned();
        let checkout = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging");
        paste_as_administrator(cluster, &remedy.replace("/usr/share/kube-node-agent", checkout));
        wait("the role to count", || {
            examine(&own).checks.iter().any(|it| it["name"] == "permissions" && it["status"] == "pass")
        });
        examine(&own).passes("node taint");
        cluster.delete("/api/v1/nodes/n1");
    });
}

#[test]
fn passes_a_sound_host_and_changes_nothing_on_a_broken_one() {
    sealed(|| {
        let (Rig { cluster, hosts: [_, host], .. }, settings) = &converged();
        let agent = host.start_agent(&format!("run {settings}"));
        wait("the service and its stand-in pod", || {
            let findings = doctor(host, settings);
            findings.has_passed("service") && findings.has_passed("pod-to-api")
        });
        let _pod = host.cni_pod("p2");
        let findings = doctor(host, settings);
        findings.passes(&findings.names().replace(" services", "")).skips("services", "kube-proxy");
        agent.stop();
        let network = "pod-cidr overlap service-range peers probes mtu pods forwarding firewall tunnel-port tunnel-filter nat host-to-pod pod-to-api services pod-filter cni-plugins cni-file";
        assert!(findings.names().ends_with(network), "{}", findings.names());

        // The service would now have much to repair.
        host.sh("ip route del 10.244.1.0/24; nft flush ruleset; rm /etc/cni/net.d/* /var/lib/kube-node-agent/*.json");
        host.sh("echo 0 > /proc/sys/net/ipv4/ip_forward");
        let state = || {
            let files = "find /etc /var/lib -printf '%p %s %C@\\n'";
            host.sh(&format!(
                "{files}; nft list ruleset; cd /proc; cat net/ip*_tables_names sys/net/*/conf/*/forwarding"
            ))
        };
        let (before, node, monitor) = (state(), cluster.node("n2"), host.monitor("route link address"));
        let quiet = monitor.events();
        let requests = || cluster.requests_by("system:node:n2");
        let earlier = requests().len();
        let findings = doctor(host, settings);
        findings.passes("permissions node").fails("service", "not running");
        for check in ["peers", "forwarding", "nat", "cni-file"] {
            findings.fails(check, "see `service`");
        }
        let about_ipv4 = |events: Vec<String>| events.into_iter().filter(|it| !it.contains("::")).collect::<Vec<_>>();
        // The kernel's own IPv6 autoconfiguration may still be under way.
        assert_eq!(about_ipv4(monitor.events()), about_ipv4(quiet));
        assert_eq!((state(), cluster.node("n2")), (before, node));
        let requests = requests().split_off(earlier);
        assert!(requests.len() > 10);
        for request in requests {
            let is_review = request["objectRef"]["resource"].as_str().unwrap().starts_with("selfsubject");
            assert!(is_review || request["verb"] == "get" || request["verb"] == "list", "{request}");
        }
        host.run_agent(&format!("run --once {settings}")).success();
    })
}

#[test]
fn finds_the_firewall_that_breaks_traffic_while_routes_look_right() {
    sealed(|| {
        let (Rig { hosts: [n1, n2], .. }, settings) = &converged();
        let settings = &format!("{settings} --accept-forwarding=false");
        let _agents = [join(n1, V4, FOR_PODS), n2.start_agent(&format!("run {settings}"))];
        let (p1, p2) = (n1.cni_pod("p1"), n2.cni_pod("p2"));
        wait("the stand-in pods", || doctor(n2, settings).has_passed("firewall"));
        let flows = || p1.ping(&p2.ip) && p2.ping(&p1.ip);
        wait("pods to reach each other", flows);
        let final_reject = "nft 'add table inet f; add chain inet f c { type filter hook forward priority 0; };
                             add rule inet f c ct state established accept; add rule inet f c reject'";
        // It bears the name of one of iptables' tables.
        let native = "nft 'table ip raw { chain forward { type filter hook forward priority 0; policy drop; }; }'";
        for (fault, check, culprit) in [
            ("iptables-nft -P FORWARD DROP", "firewall", "chain FORWARD of iptables-nft"),
            ("iptables-legacy -P FORWARD DROP", "firewall", "chain FORWARD of iptables-legacy"),
            (final_reject, "firewall", "chain c of the nftables table inet f"),
            (native, "firewall", "chain forward of the nftables table ip raw"),
            ("iptables-legacy -A INPUT -p udp -j DROP", "tunnel-port", "chain INPUT of iptables-legacy"),
            (
                "nft 'add chain inet f i { type filter hook input priority 0; }; add rule inet f i udp dport 8000-9000 drop'",
                "tunnel-port",
                "port 8473",
            ),
        ] {
            n2.sh(fault);
            assert!(!p1.ping(&p2.ip), "{fault}");
            doctor(n2, settings).passes("peers").paste(check, culprit);
            wait("the remedy to let packets through", flows);
            wait("doctor to pass", || doctor(n2, settings).code == 0);
        }
    })
}

#[test]
fn gives_remedies_for_troubled_peers() {
    sealed(|| {
        let (Rig { cluster, hosts: [_, host], .. }, settings) = &converged();
        host.sh("ip route replace 10.244.1.0/24 via 198.51.100.1");
        doctor(host, settings).paste("peers", "another program's route");
        host.run_agent(&format!("run --once {settings}")).success();
        doctor(host, settings).passes("peers");
        cluster.add_peer("greedy", &["198.51.100.77"], &["10.244.2.0/25"]);
        paste_as_administrator(
            cluster,
            doctor(host, settings).fails("peers", "Node greedy is not routed: it overlaps"),
        );
    })
}

#[test]
fn skips_what_needs_a_server_that_is_out_of_reach() {
    sealed(|| {
        let (Rig { cluster, hosts: [_, host], .. }, settings) = &converged();
        let examine = |cause| {
            let findings = doctor(host, settings);
            findings.passes("certificate address forwarding").fails("api-server", cause);
            for name in ["credentials", "permissions", "node", "pod-cidr", "peers"] {
                findings.skips(name, "API server");
            }
        };
        cluster.freeze_apiserver();
        examine("no answer in time");
        cluster.stop_apiserver();
        examine("refused");
    })
}

#[test]
fn doctors_that_trace_at_once_each_name_the_rule_and_leave_no_table() {
    sealed(|| {
        let (Rig { hosts: [n1, n2], .. }, settings) = &converged();
        let settings = &format!("{settings} --accept-forwarding=false --probe-interval 1h");
        let _agents = [join(n1, V4, FOR_PODS), n2.start_agent(&format!("run {settings}"))];
        wait("the stand-in pods", || doctor(n2, settings).has_passed("firewall"));
        n2.sh("nft 'table inet f { chain c { type filter hook forward priority 0; reject; }; }'");
        for_each(&[(); 3], |()| {
            doctor(n2, settings).fails("firewall", "chain c of the nftables table inet f");
        });
        wait("no table of a trace", || !n2.sh("nft list tables").contains("trace"));
    })
}
