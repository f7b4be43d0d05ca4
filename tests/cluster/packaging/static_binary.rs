//! The packages' binary, in a root that holds nothing else.

use lab::*;

use crate::support::*;

#[test]
#[ignore = "needs root"]
fn with_no_c_library_a_host_joins_by_name_and_reaches_pods() {
    sealed_as_root(|| {
        let linked = sh(&format!("readelf --dynamic '{}'", agent_binary()));
        assert!(!linked.contains("NEEDED"), "this test needs the static build: run `make test`, or set LAB_AGENT");
        let Rig { cluster, hosts: [n1, far], .. } = &Rig::bare([Near(1), Far(3)]);
        cluster.init_with_kubeadm();
        // All but pod-cidr-policy, as the far host names its own range.
        cluster
            .administer("kube-node-agent manifests bootstrap peers peers-for-all-nodes records | kubectl apply -f -");
        cluster.enroll(far);
        let (_far_agent, far_pod) = (join(far, V4, FOR_PODS), pod_on(far));
        wait_condition(cluster, "n3", "Ready", "True");
        let _dns = Dns::start([n1], &[API_IP]);

        // Modules that glibc would load, on a host of another distribution too.
        let root = format!("{}/bare", n1.dir);
        write(&format!("{root}/etc/nsswitch.conf"), "hosts: mdns4_minimal resolve myhostname files dns\npasswd: sss\n");
        n1.sh(&format!(
            "cd {root}; cp '{}' .; cp /etc/resolv.conf /etc/machine-id etc
             mkdir proc sys; mount --rbind /proc proc; mount --rbind /sys sys",
            agent_binary()
        ));
        let inside = format!("env -u HOME chroot {root} /kube-node-agent");
        let words = cluster.join_words("").replace(API_IP, API_NAME);
        n1.sh(&format!("strace -f -e trace=openat -o {DIR}/opened {inside} join {words} --no-start"));
        let opened = read("opened");
        assert!(opened.contains("/etc/resolv.conf") && !opened.contains("libnss_"), "{opened}");

        let agent = n1.start("agent", &format!("{inside} run"));
        wait_condition(cluster, "n1", "Ready", "True");
        wait_ping(n1, &far_pod.ip);
        agent.stop();

        write(&format!("{root}/etc/hosts"), format!("{API_IP} {API_NAME}\n"));
        n1.sh(&format!("rm {root}/etc/resolv.conf; {inside} leave"));
        assert_eq!(cluster.condition("n1", "Ready")["status"], "False");
    });
}
