//! The move to this agent of a Node whose pods run on the bridge, with a real kubelet.

use lab::*;

use super::*;

const DAEMONS: &str = "/apis/apps/v1/namespaces/default/daemonsets";
const OLD_PORT: u16 = 8090;
const DAEMON_PORT: u16 = 8091;

/// `predecessor` gives n1 a pod network with a bridge, and a route to n2's pods. `retire` ends it before the agent
/// starts with `flags`.
pub fn move_with_pods_on_the_bridge<T>(predecessor: impl FnOnce(&Host) -> T, retire: impl FnOnce(T), flags: &str) {
    let Rig { network, cluster, hosts: [n1, n2], .. } = &Rig::new([Near(1), Near(2)]);
    let outside = &network.router;
    cluster.add_peer("n1", &[&n1.ip, &n1.ip6], &["10.244.1.0/24", "fd00:244:0:1::/64"]);
    cluster.start_controllers("", "--controllers=daemonset");
    cluster.start_scheduler();
    let (_peer, p2) = &listening_peer(n2);
    n1.install_cni_plugins("bridge host-local portmap loopback");
    let kubelet = Kubelet::install(cluster, n1);
    let before = predecessor(n1);
    let _kubelet = kubelet.start(&format!("--node-ip={},{}", n1.ip, n1.ip6));
    let _proxy = n1.start("kube-proxy", &cluster.kube_proxy("iptables", RANGES));
    wait_condition(cluster, "n1", "Ready", "True");

    kubelet.create_pod(&kubelet.manifest("old", &json!([host_port("TCP", OLD_PORT)])));
    create_daemon_set(cluster, &kubelet);
    let (old, daemon) = (kubelet.enter_pod("old"), enter_daemon(cluster, &kubelet, "1"));
    assert_eq!(n1.ip_json("link show master cni0").len(), 2);
    tell_callers(&old);
    let services = [("v4", &old.ip), ("v6", &old.ip6)].map(|(name, ip)| cluster.add_service(name, ip, PORT).0);
    let old_pod_serves = |client: &Pod| {
        for (service, source) in services.iter().zip([&client.ip, &client.ip6]) {
            wait_seen_as(client, service, source);
            wait_answer(&old, service, PORT);
        }
        [&n1.ip, &n1.ip6].iter().for_each(|address| wait_answer(outside, address, OLD_PORT));
    };
    old_pod_serves(&daemon);
    // These keep their source ports, and so their conntrack entries.
    let clients = [&n1.ip, &n1.ip6].map(|address| datagram_client(outside, address, DAEMON_PORT));
    let daemon_answers = |daemon: &Pod| {
        answer_datagrams(daemon);
        for client in &clients {
            wait_eq("who answers", daemon.name.as_str(), || ask(client));
        }
    };
    daemon_answers(&daemon);

    let mut running = None;
    without_loss(&old, &[&p2.ip, &p2.ip6, &outside.ip], || {
        retire(before);
        let agent = n1.start_agent(&format!("run {WORKER} {METRICS} {flags}"));
        wait_ready(n1);
        assert!(!n1.run("test -e /etc/cni/net.d/10-flannel.conflist").ok());
        kubelet.create_pod(&kubelet.manifest("new", &json!([])));
        let new = kubelet.enter_pod("new");
        assert!(n1.route(&new.ip)["dev"].as_str().unwrap().starts_with("kna"));
        assert!(reach_each_other(&old, &new) && reach_each_other(&new, p2));
        datagrams_of_any_size_arrive(&old, p2);
        old_pod_serves(&new);
        old_pod_serves(&daemon);

        let update = json!({"spec": {"template": {"metadata": {"labels": {"revision": "2"}}}}});
        cluster.patch(&format!("{DAEMONS}/daemon"), &update);
        let successor = enter_daemon(cluster, &kubelet, "2");
        daemon_answers(&successor);
        running = Some((agent, new, successor));
    });

    let (agent, new, successor) = running.unwrap();
    kubelet.delete_pod("old");
    wait("the bridge to go", || !n1.run("ip link show cni0").ok());
    let mut held = [&new.ip, &new.ip6, &successor.ip, &successor.ip6].map(String::clone);
    held.sort();
    // The bridge goes as soon as the pod's link has, which is before its DEL ends.
    wait_eq("the leases", held, || leases(n1));
    assert_eq!(n1.run("(iptables-save; ip6tables-save) | grep CNI-DN-").stdout, "");
    wait("the route to lose its MTU", || n1.route("fd00:244:0:2::/64")["metrics"].is_null());
    assert!(reach_each_other(&new, &successor) && reach_each_other(&new, p2));
    assert_eq!(agent.count_in_log("ERROR"), 0);
}

fn create_daemon_set(cluster: &Cluster, kubelet: &Kubelet) {
    let mut template = kubelet.manifest("daemon", &json!([host_port("UDP", DAEMON_PORT)]));
    template["metadata"]["labels"]["revision"] = json!("1");
    let spec = json!({"selector": {"matchLabels": {"app": "daemon"}}, "template": template});
    cluster.create(DAEMONS, &json!({"metadata": {"name": "daemon"}, "spec": spec}));
}

fn enter_daemon(cluster: &Cluster, kubelet: &Kubelet, revision: &str) -> Pod {
    let query = format!("/api/v1/namespaces/default/pods?labelSelector=revision%3D{revision}");
    let pod = wait_for("the DaemonSet's pod", || cluster.list(&query).pop());
    kubelet.enter_pod(pod["metadata"]["name"].as_str().unwrap())
}
