//! The server's name: dead addresses behind it, and name service that is slow or gone.

use super::*;

/// Closer to n1's address than the server's, so that the C library puts it first too.
const DEAD: &str = "192.0.2.10";
const SPARE: &str = "192.0.2.3";

#[test]
fn a_dead_address_is_passed_over_and_a_moved_server_is_followed() {
    sealed(|| {
        let Rig { network, cluster, hosts: [n1], .. } = &Rig::new([Near(1)]);
        let kubeconfig = Dns::use_name(&cluster.enroll(n1));
        [DEAD, SPARE].iter().for_each(|address| network.add_api_address(address));
        network.deaden_api_address(Some(DEAD));
        let dns = Dns::start([n1], &[DEAD, API_IP]);
        let agent = join(n1, V4, METRICS);
        assert_kubectl_gets_through(n1, &kubeconfig);
        wait_ready(n1);
        assert_eq!(agent.count_in_log("ERROR"), 0);
        n1.run_agent(&format!("routes {}", standalone(n1, V4))).success();

        // Now the address in use dies under open connections.
        dns.answer_with(&[API_IP, SPARE]);
        network.deaden_api_address(Some(API_IP));
        wait_renewal(cluster, "n1");
        follows_a_new_peer(cluster, n1, 50);
        wait_ready(n1);
    })
}

#[test]
fn slow_or_dead_name_service_changes_no_address_and_stops_no_heartbeat() {
    sealed(|| {
        let Rig { cluster, hosts: [n1], .. } = &Rig::new([Near(1)]);
        n1.add_nic("public0", &["203.0.113.11/24"]);
        n1.sh("ip route replace default via 203.0.113.1");
        Dns::use_name(&cluster.enroll(n1));
        let dns = Dns::start([n1], &[API_IP]);
        n1.sh("echo 'options timeout:4 attempts:1' >> /etc/resolv.conf");
        let revisions = cluster.record("/api/v1/nodes");
        let node_ip = || n1.run_agent("addresses -o node-ip");

        dns.silence(true);
        let agent = join(n1, V4, METRICS);
        let unknown = node_ip();
        assert!(unknown.code == 1 && unknown.stdout.is_empty(), "{unknown:?}");
        assert_mentions(&unknown.stderr, &[API_NAME, "--interface"]);
        agent.wait_for_line(&["ERROR", API_NAME]);

        dns.delay(Duration::from_millis(2500));
        dns.silence(false);
        assert_eq!(wait_for("a slow answer", || Some(node_ip()).filter(Output::ok)).stdout.trim(), n1.ip);
        wait_ready(n1);

        dns.silence(true);
        n1.sh(&format!("ss --kill dst {API_IP}"));
        wait_renewal(cluster, "n1");
        agent.stop();
        n1.sh("rm /var/lib/kube-node-agent/address.json");
        assert_eq!(node_ip().success().trim(), n1.ip);
        let agent = join(n1, V4, METRICS);
        wait_ready(n1);
        follows_a_new_peer(cluster, n1, 50);
        agent.wait_for_line(&["WARN", API_NAME]);
        assert!(!json!(revisions.events()).to_string().contains("203.0.113.11"));
        assert_eq!(cluster.addresses("n1", "InternalIP"), [n1.ip.as_str()]);
    })
}
