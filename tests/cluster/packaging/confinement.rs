//! The manual never grants the agent's own identity its rights without the policies that confine them.

use lab::*;

use crate::support::*;

const INSTALLED: &str = "/usr/share/kube-node-agent/kubernetes";
const MANIFESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/kubernetes");
const BINDING: &str = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/kube-node-agent";

/// Runs the manual's commands. With no `-e`, as in a person's shell.
fn follow_the_manual(kubeconfig: &str) -> Output {
    let commands = example("docs/setup.md", "part=policies").replace(INSTALLED, MANIFESTS);
    let kubectl = format!("'{}' --cache-dir={DIR}/kubectl --kubeconfig={kubeconfig}", program("kubectl"));
    run(&format!("set +e; kubectl() {{ {kubectl} \"$@\"; }}\n{commands}"))
}

#[test]
fn on_a_server_with_no_admission_policies_the_manual_grants_no_rights() {
    sealed(|| {
        let Rig { cluster, hosts: [n1], .. } = &Rig::stopped([Near(1)]);
        // As Kubernetes 1.29 is.
        let group = "admissionregistration.k8s.io/v1";
        cluster.start_apiserver_with(&format!(
            "--disable-admission-plugins=ValidatingAdmissionPolicy \
             --runtime-config={group}/validatingadmissionpolicies=false,{group}/validatingadmissionpolicybindings=false"
        ));
        let refused = follow_the_manual(&cluster.admin_kubeconfig);
        assert!(!refused.ok() && refused.stderr.contains("no matches for kind"), "{}", refused.stderr);
        assert_eq!(cluster.get(BINDING), Value::Null);

        // What the manual of release 0.1.0 left behind.
        assert!(!cluster.try_kubectl(&format!("apply -f '{MANIFESTS}/rbac.yaml'")).ok());
        let flags = format!("--mode kubelet --node-name n1 --kubeconfig {}", own_kubeconfig(cluster, "n1"));
        wait("the rights", || doctor(n1, &flags).has_passed("permissions"));
        let findings = doctor(n1, &flags);
        assert!(findings.fails("confinement", "Nodes").contains("delete clusterrolebinding"));
    });
}

#[test]
fn refused_policies_stop_the_manual_and_doctor_finds_missing_ones() {
    sealed(|| {
        let Rig { cluster, hosts: [n1], .. } = &Rig::bare([Near(1)]);
        cluster.kubectl("create clusterrole granter --verb='*' --resource=clusterroles,clusterrolebindings");
        cluster.kubectl("create clusterrolebinding granter --clusterrole=granter --user=granter");
        wait("the role to count", || cluster.try_kubectl("auth can-i create clusterroles --as granter").ok());
        let refused = follow_the_manual(&cluster.kubeconfig("granter", &[]));
        assert!(!refused.ok() && refused.stderr.contains("forbidden"), "{}", refused.stderr);
        assert_eq!(cluster.get(BINDING), Value::Null);

        follow_the_manual(&cluster.admin_kubeconfig).success();
        let node = cluster.create("/api/v1/nodes", &json!({"metadata": {"name": "n1"}}));
        let flags = format!("--mode kubelet --node-name n1 --kubeconfig {}", own_kubeconfig(cluster, "n1"));
        let wait_until_confined = || {
            wait("the rights, confined", || {
                let findings = doctor(n1, &flags);
                findings.has_passed("permissions") && findings.has_passed("confinement")
            })
        };
        wait_until_confined();

        for (policy, allowed) in [("nodes", "role"), ("events", "Events")] {
            cluster.kubectl(&format!("delete validatingadmissionpolicybinding kube-node-agent-{policy}"));
            wait("the policy to lapse", || !doctor(n1, &flags).has_passed("confinement"));
            let remedy = doctor(n1, &flags).fails("confinement", allowed).replace(INSTALLED, MANIFESTS);
            paste_as_administrator(cluster, &remedy);
            wait_until_confined();
        }
        assert_eq!(cluster.list("/api/v1/nodes").len(), 1);
        assert_eq!(cluster.node("n1")["metadata"]["resourceVersion"], node["metadata"]["resourceVersion"]);
        assert_eq!(cluster.events("kube-node-agent-dry-run").len(), 0);
    });
}
