//! A copied config file gives two Nodes what only one may have, and neither could ever give up.

use lab::*;

use crate::support::*;

#[test]
fn a_held_range_or_provider_id_is_not_written_until_its_holder_is_gone() {
    sealed(|| {
        let Rig { cluster, hosts: [n1, n2, n3], .. } = &Rig::new([Near(1), Near(2), Near(3)]);
        let copied = format!("{} --provider-id metal://rack-1", standalone(n1, DUAL));
        let holder = n1.start_agent(&format!("run {copied}"));
        let _peer = join(n3, DUAL, "");
        wait_route(n3, "10.244.1.0/24", "gateway", &n1.ip);
        assert_mentions(&doctor(n2, &copied).check("node").to_string(), &["fail", "Node n1", "10.244.1.0/24"]);

        let _newcomer = n2.start_agent(&format!("run {copied}"));
        for held in ["10.244.1.0/24", "metal://rack-1"] {
            wait_event(cluster, "n2", "UpdateHeldBack", &["Node n1", held]);
        }
        let spec = cluster.node("n2")["spec"].take();
        assert_eq!([&spec["podCIDRs"], &spec["providerID"]], [&Value::Null; 2]);
        assert_mentions(&doctor(n2, &copied).check("node").to_string(), &["fail", "10.244.1.0/24", "metal://rack-1"]);
        assert_eq!(doctor(n2, &copied).check("pod-cidr")["status"], "skip");
        assert_eq!(doctor(n2, &copied).check("service")["status"], "fail");
        assert_eq!(
            [&doctor(n1, &copied).check("node")["status"], &doctor(n1, &copied).check("peers")["status"]],
            ["pass"; 2]
        );
        assert_eq!(n3.route("10.244.1.0/24")["gateway"], n1.ip);

        holder.stop();
        cluster.delete("/api/v1/nodes/n1");
        wait_within(60, "the range to pass on", || n3.route("10.244.1.0/24")["gateway"] == n2.ip);
        wait_within(60, "the providerID", || cluster.node("n2")["spec"]["providerID"] == "metal://rack-1");
    });
}

#[test]
fn a_kubelets_node_gets_no_part_of_a_held_range_and_none_unchecked() {
    sealed(|| {
        let Rig { cluster, hosts: [n1], .. } = &Rig::bare([Near(1)]);
        cluster.enroll(n1);
        cluster.add_peer("holder", &["192.0.2.50"], &["10.244.0.0/23"]);
        cluster.add_peer("n1", &[&n1.ip], &[]);
        let _agent = n1.start_agent(&format!("run --mode kubelet {V4} --pod-cidr 10.244.1.0/24"));
        wait_event(cluster, "n1", "UpdateHeldBack", &["10.244.1.0/24", "peers.yaml"]);
        cluster.let_nodes_watch_nodes();
        wait_event(cluster, "n1", "UpdateHeldBack", &["Node holder", "10.244.0.0/23"]);
        assert_eq!(cluster.node("n1")["spec"]["podCIDRs"], Value::Null);
    });
}

#[test]
fn of_two_nodes_on_a_range_doctor_blames_the_later_on_both_hosts() {
    sealed(|| {
        let Rig { cluster, hosts: [n1, n2], .. } = &Rig::new([Near(1), Near(2)]);
        for host in [n1, n2] {
            cluster.add_peer(&host.name, &[&host.ip], &["10.244.1.0/24"]);
        }
        let flags = format!("--mode kubelet {V4}");
        assert_mentions(&doctor(n1, &flags).check("peers").to_string(), &["fail", "kubectl describe node n2"]);
        let later = doctor(n2, &flags).check("peers").to_string();
        assert_mentions(&later, &["fail", "Node n1", "kubectl delete node n2"]);
        assert!(!later.to_lowercase().contains("delete node n1"), "{later}");
    });
}
