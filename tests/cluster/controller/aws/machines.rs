//! Stopped and terminated machines. What takes minutes is in the unit tests.

use super::*;

const SHUTDOWN: &str = "node.cloudprovider.kubernetes.io/shutdown";

fn set_ready(cluster: &Cluster, node: &str, status: &str) {
    let conditions = json!([{"type": "Ready", "status": status}]);
    cluster.patch(&format!("/api/v1/nodes/{node}/status"), &json!({"status": {"conditions": conditions}}));
}

/// As long after the machine's end.
fn lose(cluster: &Cluster, node: &str) {
    set_ready(cluster, node, "Unknown");
    let lease = json!({"metadata": {"name": node}, "spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}});
    cluster.create("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases", &lease);
}

fn variables(credentials: &Value) -> String {
    let [id, key, token] = SECRET_FIELDS.map(|field| &credentials[field]);
    format!("AWS_ACCESS_KEY_ID={id} AWS_SECRET_ACCESS_KEY={key} AWS_SESSION_TOKEN={token}")
}

#[test]
fn only_the_node_of_a_machine_that_is_surely_gone_is_deleted() {
    sealed(|| {
        let Rig { cluster, hosts: [host], .. } = &Rig::bare([Near(1)]);
        let aws = start_aws(host);
        let kubeconfig = grant(cluster, "--cloud-provider aws --delete-gone-nodes");
        let common = format!("--kubeconfig {kubeconfig} --cloud-provider aws --cloud-api-url {}", aws.url);
        let common = format!("{common} --metadata-url http://127.0.0.1:1 --cloud-region {REGION} --delete-gone-nodes");
        let names = ["live", "stopped", "gone", "standalone", "a", "b"];
        let [_, stopped, gone, standalone, a, b] = names.map(|name| {
            let instance = aws.run_instance();
            add_node(cluster, name, &instance.provider_id(), &[]);
            instance
        });
        let owned = json!({"kube-node-agent/owned": r#"{"version":1,"machine":"a"}"#});
        cluster.patch("/api/v1/nodes/standalone", &json!({"metadata": {"annotations": owned}}));
        add_node(cluster, "unlisted", &format!("aws:///{REGION}a/i-0123456789abcdef0"), &[]);
        aws.change_instance("Stop", &stopped);
        [&gone, &standalone].into_iter().for_each(|instance| aws.change_instance("Terminate", instance));
        ["stopped", "gone", "standalone", "unlisted"].iter().for_each(|node| lose(cluster, node));

        let credentials = aws.assume_role();
        let mut wrong = credentials.clone();
        wrong["SecretAccessKey"] = json!("another-secret");
        let deletes_nothing = |credentials: &Value, flags: &str, fact: &str| {
            let controller = start_controller(host, &variables(credentials), &format!("{common} {flags}"));
            wait(fact, || controller.log().contains(fact) || fetch(host, "", "/metrics").1.contains(fact));
            wait("the pass to end", || !fetch(host, "", "/readyz").1.contains("reading"));
            assert_eq!((controller.stop(), cluster.list("/api/v1/nodes").len()), (0, 7), "{fact}");
            assert_keeps_secret(cluster, &controller, credentials);
        };
        deletes_nothing(&wrong, "", "AuthFailure");
        deletes_nothing(&credentials, "--cloud-region us-east-1", "--cloud-region");
        deletes_nothing(&credentials, "--delete-gone-nodes=false", &gone.id);
        for (faults, fact) in [
            (json!({"fails": [500, "InternalError"]}), "InternalError"),
            (json!({"fails": [200, "Nothing"]}), "cannot be read"),
            (json!({"fails": null, "expired": credentials["Token"]}), "RequestExpired"),
        ] {
            aws.set(faults);
            deletes_nothing(&credentials, "", fact);
        }
        aws.set(json!({"expired": null, "empty": true}));
        deletes_nothing(&credentials, "--log-level debug", r#"{state="unlisted"} 7"#);
        aws.set(json!({"empty": null, "paged": true}));
        let dry_run = format!("{} '{}' controller --dry-run {common}", variables(&credentials), agent_binary());
        assert_mentions(&host.sh(&dry_run), &["would delete Node gone"]);
        [&a, &b].into_iter().for_each(|instance| aws.change_instance("Terminate", instance));
        deletes_nothing(&credentials, "", "4 Nodes are gone at once");

        ["a", "b"].iter().for_each(|node| cluster.delete(&format!("/api/v1/nodes/{node}")));
        let _controller = start_controller(host, &variables(&credentials), &common);
        wait_event(cluster, "gone", "DeletingNode", &[]);
        let is_tainted = || cluster.node("stopped")["spec"]["taints"].to_string().contains(SHUTDOWN);
        wait("the shutdown taint", is_tainted);
        set_ready(cluster, "stopped", "True");
        wait("the taint to go", || !is_tainted());
        let left = Vec::from_iter(cluster.list("/api/v1/nodes").iter().map(|node| node["metadata"]["name"].clone()));
        assert_eq!(left, ["live", "standalone", "stopped", "unlisted"]);
        assert!(has_event(cluster, "standalone", "MachineGone", &[&standalone.id]));
        assert!(aws.requests().iter().all(|(action, _)| action == "DescribeInstances"));
    })
}
