//! `join` and `leave` under real systemd: joins that fail after the service has started, and a host's whole life.

use lab::*;

use super::container::Container;
use crate::support::*;

fn files(system: &Container) -> String {
    system.sh("{ find /etc /var/lib -path '*kube-node-agent*' -not -path '*/dpkg/*'
                 stat -c %G /etc/kube-node-agent/config.yaml; cat /etc/kube-node-agent/config.yaml; } | sort")
}

#[track_caller]
fn assert_undone(system: &Container, host: &Host, before: &str, output: &Output, cause: &str) {
    assert_eq!(output.code, 1, "{output:?}");
    assert_mentions(&output.stderr, &[cause]);
    assert_eq!(files(system), before);
    assert_eq!(system.run("systemctl is-active kube-node-agent").stdout, "inactive\n");
    assert_eq!(host.agent_routes(), [""; 0]);
}

#[test]
#[ignore = "needs root"]
fn a_failed_join_is_undone_and_a_host_joins_leaves_and_joins_again() {
    sealed_as_root(|| {
        let Rig { cluster, hosts: [n1, far], .. } = &Rig::bare([Near(1), Far(3)]);
        cluster.init_with_kubeadm();
        let system = Container::boot(n1);
        sh(&format!("cp {}/* {}/root", package("deb tar", "1.0"), system.root));
        let words = cluster.join_words("");
        let join = |flags: &str| system.run(&format!("kube-node-agent join {words} {flags}"));

        system.sh(&example("docs/install.md", "tar -xzf"));
        system.sh("echo 'nodeLabels: [rack=r1]' >> /etc/kube-node-agent/config.yaml");
        system.sh("chgrp adm /etc/kube-node-agent/config.yaml");
        let before = files(&system);
        assert_mentions(&join("--config /root/other.yaml").stderr, &["--config", "--no-start"]);

        let without_manifests = join("--timeout 20");
        assert_mentions(&without_manifests.stdout, &["403"]);
        assert_undone(&system, n1, &before, &without_manifests, "kube-node-agent manifests | kubectl apply");

        system.sh("systemctl enable kube-node-agent");
        let enabled = files(&system);
        let interrupted = system.run(&format!(
            "kube-node-agent join {words} > said & until systemctl is-active --quiet kube-node-agent; do kill -0 $!; sleep 0.1; done
             kill $!; wait $!"
        ));
        assert_undone(&system, n1, &enabled, &interrupted, "interrupted");
        system.sh("systemctl disable kube-node-agent");

        // All but pod-cidr-policy, as the far host names its own range.
        let manifests = "bootstrap peers peers-for-all-nodes settings records";
        cluster.administer(&format!("kube-node-agent manifests {manifests} | kubectl apply -f -"));
        cluster.enroll(far);
        let _far_agent = crate::support::join(far, V4, FOR_PODS);
        let far_pod = pod_on(far);
        wait("the far Node's tunnel", || is_advertised(cluster, "n3"));
        let changes = cluster.record("/api/v1/nodes?fieldSelector=metadata.name=n3");
        assert_undone(&system, n1, &before, &join("--node-name n3"), "kubectl delete node n3");
        let is_whole =
            |event: &Value| event["object"]["metadata"]["annotations"]["kube-node-agent/network"].is_string();
        assert!(changes.events().iter().all(is_whole), "the failed join wrote to another machine's Node");

        join("--node-name n1").success();
        assert_eq!(cluster.condition("n1", "Ready")["status"], "True");
        wait_ping(n1, &far_pod.ip);
        assert_eq!(cluster.node("n1")["metadata"]["labels"]["rack"], "r1");
        assert_mentions(&join("").stderr, &["kube-node-agent leave"]);
        let pod_cidr = cluster.node("n1")["spec"]["podCIDR"].as_str().unwrap().to_owned();
        wait_route(far, &pod_cidr, "dev", "kube-vxlan4");

        assert_mentions(&system.sh("kube-node-agent leave"), &["kubectl delete node n1"]);
        assert_eq!(files(&system).replace("/var/lib/kube-node-agent\n", ""), before);
        assert_eq!((n1.agent_routes(), n1.sh("ip link show type vxlan")), (Vec::new(), String::new()));
        assert_eq!(cluster.condition("n1", "Ready")["status"], "False");
        assert_eq!(cluster.condition("n1", "NetworkUnavailable"), Value::Null);
        assert_eq!(cluster.node("n1")["metadata"]["labels"]["rack"], Value::Null);
        wait_no_route(far, &pod_cidr);
        system.sh("kube-node-agent leave");

        // From cloud-init, as a fresh machine of the same name. With `auto`, the lab must not look like a cloud.
        cluster.delete("/api/v1/nodes/n1");
        system.sh("rm -r /etc/kube-node-agent /usr/bin/kube-node-agent; mv kube-node-agent_*.deb kube-node-agent.deb");
        let script = example("docs/tasks.md", "#cloud-config").split_once("- |\n").unwrap().1.to_owned();
        let script = script
            .replace("https://packages.example.com", "file:///root")
            .replace("192.0.2.2:6443 --token TOKEN --discovery-token-ca-cert-hash sha256:HASH", &words)
            .replace("--cloud-provider auto", "--cloud-provider none");
        system.sh(&script);
        assert_eq!(cluster.condition("n1", "Ready")["status"], "True");
        wait_ping(n1, &far_pod.ip);
    });
}
