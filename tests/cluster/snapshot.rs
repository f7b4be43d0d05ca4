//! `routes`, `probe` and `doctor` ask the service while it runs.

use lab::*;

use crate::support::*;

fn route_to(host: &Host, node: &str) -> Value {
    let routes = host.run_agent("routes -o json").json();
    routes["peers"].as_array().unwrap().iter().find(|row| row["node"] == node).cloned().unwrap_or_default()
}

#[test]
fn commands_need_no_list_of_nodes_no_settings_and_no_api_server() {
    sealed(|| {
        let rig = Rig::new([Near(1), Far(2)]);
        let Rig { cluster, hosts: [n1, _], .. } = &rig;
        let [agent, _peer] = rig.start(V4, ["", ""]);
        let settings = standalone(n1, V4);
        wait_reason(cluster, "n1", "ProbesPass");

        let lists = || {
            let is_of_all_nodes = |it: &&Value| it["verb"] == "list" && it["objectRef"]["resource"] == "nodes";
            cluster.requests_by("system:node:n1").iter().filter(is_of_all_nodes).count()
        };
        let before = lists();
        doctor(n1, &settings).passes("service peers probes");
        assert_eq!(route_to(n1, "n2")["state"], "tunnel");
        n1.run_agent("probe").success();
        assert_eq!(lists(), before);
        doctor(n1, &format!("{settings} --probe-interval 0")).passes("peers probes");
        assert_eq!(lists(), before + 1, "other settings than the service's are tried out");

        cluster.stop_apiserver();
        assert_eq!(n1.run_agent("probe -o json n2").json()["peers"][0]["state"], "ok");
        agent.stop();
        assert_eq!(n1.run_agent(&format!("routes {settings}")).code, 1);
        let _agent = join(n1, V4, "");
        wait("the stored peers", || n1.run_agent("routes").ok());
        assert_eq!(route_to(n1, "n2")["state"], "tunnel");
        doctor(n1, &settings).skips("peers", "`service`");
    })
}

#[test]
#[ignore = "needs root"]
fn another_user_is_not_told_the_peers() {
    sealed_as_root(|| {
        let rig = Rig::new([Near(1), Near(2)]);
        let (n1, _agents) = (&rig.hosts[0], rig.start(V4, ["", ""]));
        wait("the peer", || n1.run_agent("routes").stdout.contains("n2"));
        sh(&format!("install -m 755 '{}' {DIR}/kube-node-agent", agent_binary()));
        let output =
            n1.run(&format!("setpriv --reuid 65534 --regid 65534 --clear-groups {DIR}/kube-node-agent routes"));
        assert_eq!((output.code, output.stdout.as_str()), (78, ""));
    })
}

/// A record holds no health, and the service has read no peer's Node, as it sends no probes.
#[test]
fn with_records_a_silent_peer_that_is_not_ready_fails_no_check() {
    sealed(|| {
        let rig = Rig::new([Near(1), Near(2)]);
        let Rig { cluster, hosts: [n1, n2], .. } = &rig;
        cluster.apply_records();
        let flags = format!("--probe-interval 0 {METRICS}");
        let [_agent, peer] = rig.start(V4, [&flags, ""]);
        wait("records", || cluster.is_labelled("n2") && metric(n1, "reads_records") == Some(1.0));
        let settings = format!("{} {flags}", standalone(n1, V4));
        wait("the probes", || doctor(n1, &settings).has_passed("probes"));
        peer.kill();
        n2.sh("ip link set eth0 down");
        doctor(n1, &settings).fails_for("probes", "PeerUnreachable");
        cluster.patch(
            "/api/v1/nodes/n2/status",
            &json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}),
        );
        doctor(n1, &settings).skips("probes", "");
    })
}
