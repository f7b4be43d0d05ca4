//! A host cannot choose its range.

use lab::*;

use crate::support::*;

const LEAVE_IT_OUT: &str = "kube-node-agent manifests pod-cidr-policy | kubectl delete -f -";

#[test]
fn plain_manifests_keep_hosts_from_choosing_a_range_and_the_refusal_says_what_to_do() {
    sealed(|| {
        let Rig { cluster, hosts: [n1, n2], .. } = &Rig::new([Near(1), Near(2)]);
        cluster.administer("kube-node-agent manifests | kubectl apply -f -");
        cluster.administer("kube-node-agent manifests rbac | kubectl apply -f -");
        cluster.add_peer("n2", &[&n2.ip], &[]);

        for identity in [Cluster::node_kubeconfig, own_kubeconfig] {
            let kubectl = |node, arguments: &str| {
                cluster.try_kubectl(&format!("--kubeconfig {} {arguments}", identity(cluster, node)))
            };
            let is_refused = |output: Output| !output.ok() && output.stderr.contains(LEAVE_IT_OUT);
            for spec in [json!({"podCIDR": "10.244.7.0/24"}), json!({"podCIDRs": ["10.244.7.0/24"]})] {
                let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n9"}, "spec": spec});
                let create = format!("create --dry-run=server --validate=false -f {}", write("n9", node.to_string()));
                wait("a registration to be refused", || is_refused(kubectl("n9", &create)));
                assert!(is_refused(kubectl("n2", &format!("patch node n2 -p '{}'", json!({"spec": spec})))));
                kubectl("n2", &format!("patch node n2 --subresource status -p '{}'", json!({"spec": spec})));
                assert_eq!(cluster.node("n2")["spec"]["podCIDRs"], Value::Null);
            }
        }

        let standalone = join(n1, V4, "");
        let worker = n2.start_agent(&format!("run --mode kubelet {V4} --cni-conf-dir none --pod-cidr 10.244.2.0/24"));
        for agent in [&standalone, &worker] {
            let refusal = agent.wait_for_log(LEAVE_IT_OUT);
            assert!(refusal.contains("podCIDR") && !refusal.contains("identity"), "{refusal}");
        }
        // An allocator would give a Node with no range another, for good.
        assert_eq!(cluster.node("n1"), Value::Null);

        // A range from someone else is no obstacle to the host's other writes.
        worker.stop();
        cluster.patch("/api/v1/nodes/n2", &json!({"spec": {"podCIDRs": ["10.244.2.0/24"]}}));
        n2.run_agent(&format!("run --once --mode kubelet {V4} --cni-conf-dir none --node-labels a=1")).success();
        assert_eq!(cluster.node("n2")["metadata"]["labels"]["a"], "1");

        cluster.administer(LEAVE_IT_OUT);
        wait_eq("n1's range", "10.244.1.0/24", || cluster.node("n1")["spec"]["podCIDR"].clone());
    })
}
