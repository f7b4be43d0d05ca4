//! Pods on a kernel that has no `br_netfilter`, and a power cut.

use lab::*;

use crate::support::*;

#[test]
fn services_need_no_br_netfilter_and_a_power_cut_frees_every_lease() {
    sealed(|| {
        let Rig { cluster, hosts: [n1], .. } = &mut Rig::of_guests(Network::new(), Network::vm);
        let run = format!("run --mode standalone {V4} --pod-cidr 10.244.1.0/29 {FOR_PODS}");
        {
            n1.hide_module("br_netfilter");
            let _agent = n1.start_agent(&run);
            let _proxy = n1.start("kube-proxy", &cluster.kube_proxy("nftables", "10.244.0.0/16"));
            n1.cni_pod("client");
            let (backend, _) = n1.cni_pod("backend");
            let _server = n1.start("server", &format!("ip netns exec backend busybox nc -ll -p {PORT} -e echo served"));
            let (service, _) = cluster.add_service("near", &backend, PORT);
            for pod in ["client", "backend"] {
                let call = format!("ip netns exec {pod} busybox nc -w 2 {service} {PORT}");
                wait_eq(&format!("the Service's answer to {pod}"), "served\n", || n1.run(&call).stdout);
            }
            n1.sh("test ! -e /sys/module/br_netfilter; test ! -e /sys/module/bridge");
        }

        // The guest's /opt is in its memory.
        n1.reboot(&format!("mkdir -p {CNI_BIN}; ln -s '{}' {CNI_BIN}/kube-node-agent", agent_binary()));
        let mut config = n1.run(&format!("cat {CNI_FILE}")).json()["plugins"][0].take();
        (config["name"], config["cniVersion"]) = (json!("cbr0"), json!("0.3.1"));
        assert_eq!(n1.run(&format!("ip netns add early; {}", cni_command("ADD", "early", &config))).json()["code"], 11);
        let leased = || n1.run(&format!("cd {LEASES}; {OF_PODS} | grep '^10[.]'")).stdout;
        assert_eq!(leased(), "10.244.1.2\n10.244.1.3\n");
        let _agent = n1.start_agent(&run);
        n1.cni_pod("next");
        assert_eq!(leased(), "10.244.1.4\n");
    })
}
