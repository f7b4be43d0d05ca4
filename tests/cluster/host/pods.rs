//! What pods on the host need: the CNI file, NAT and forwarding; and `cleanup`.

use lab::*;

use crate::support::*;

const FOR_PODS: &str = "--cni-conf-dir /etc/cni/net.d --masquerade --routing vxlan";

#[test]
fn pods_get_a_cni_file_and_nat_and_cleanup_takes_back_just_that() {
    sealed(|| {
        let Rig { cluster, hosts: [n1], .. } = &Rig::new([Near(1)]);
        let pod = pod_on(n1);
        n1.sh("mkdir -p /etc/cni/net.d; touch /etc/cni/net.d/99-other.conf; nft add table inet other
               ip link add other type vxlan id 1 dstport 8472; ip route add 10.244.9.0/24 via 192.0.2.1");
        let everything = || {
            n1.sh("ip -br link | cut -d' ' -f1; ip route; nft list ruleset; ls /etc/cni/net.d /var/lib/kube-node-agent; find /run/kube-node-agent /opt/cni -type f || true")
        };
        let before = everything();

        let flags = format!("run --mode standalone {DUAL} {FOR_PODS}");
        let agent = n1.start_agent(&flags);
        wait_condition(cluster, "n1", "Ready", "True");
        assert!(!n1.run(&format!("test -e {CNI_FILE}")).ok(), "written before the pod CIDR was known");
        cluster.patch(
            "/api/v1/nodes/n1",
            &json!({"spec": {"podCIDR": "10.244.1.0/24", "podCIDRs": ["10.244.1.0/24", "fd00:244:0:1::/64"]}}),
        );
        agent.wait_for_log(CNI_FILE);
        let file = n1.run(&format!("cat {CNI_FILE}")).json();
        let plugin = &file["plugins"][0];
        assert_eq!(
            [&file["name"], &plugin["mtu"], &plugin["podCIDRs"]],
            [&json!("cbr0"), &json!(1430), &json!(["10.244.1.0/24", "fd00:244:0:1::/64"])]
        );

        // The router has no route back to pods, so an answer proves the NAT.
        for damage in ["true", "nft flush table inet kube-node-agent", "nft flush ruleset; nft add table inet other"] {
            n1.sh(damage);
            ["198.51.100.1", "2001:db8:1::1"].iter().for_each(|outside| wait_ping(&pod, outside));
            let repaired = "for table in kube-node-agent kube-node-agent-peers kube-node-agent-pods; do nft list table inet $table | grep drop; done";
            wait("the tables behind the shields", || n1.run(repaired).ok());
        }
        n1.sh(&format!("echo broken > {CNI_FILE}"));
        wait("the file to be restored", || n1.run(&format!("grep cbr0 {CNI_FILE}")).ok());

        agent.stop();
        let identities = || {
            wait_no_shields(n1);
            n1.sh(&format!("stat -c '%i %y' {CNI_FILE} {CNI_BIN}/*; nft -a list ruleset"))
        };
        let unchanged = identities();
        n1.run_agent(&format!("{flags} --once")).success();
        assert_eq!(identities(), unchanged);
        n1.run_agent(&format!("{flags} --once --masquerade=false")).success();
        wait_no_shields(n1);
        assert_eq!(
            n1.sh("nft list tables | sort"),
            "table inet kube-node-agent-peers\ntable inet kube-node-agent-pods\ntable inet other\n"
        );

        cluster.add_peer("n2", &["192.0.2.12"], &["10.244.2.0/24"]);
        let agent = n1.start("without-nft", &format!("PATH=/nowhere {} {flags}", agent_binary()));
        agent.wait_for_line(&["nftables", "package"]);
        wait_route(n1, "10.244.2.0/24", "gateway", "192.0.2.12");
        agent.stop();
        n1.run_agent(&format!("{flags} --once")).success();

        n1.sh("mount --bind -o ro /etc/cni /etc/cni");
        let partly = n1.run_agent("cleanup");
        assert_eq!(partly.code, 1);
        assert_mentions(&partly.stderr, &[CNI_FILE]);
        assert_mentions(&partly.stdout, &["10.244.2.0/24", "kube-vxlan6", "inet kube-node-agent", "peers.json"]);
        n1.sh("umount /etc/cni");
        n1.run_agent("cleanup").success();
        assert_eq!((everything(), n1.agent_routes()), (before, vec![]));
        assert_eq!(n1.run_agent("cleanup").success().lines().count(), 1);
    })
}

#[test]
fn forwarding_does_not_cost_the_host_its_advertised_default_route() {
    sealed(|| {
        let Rig { network, hosts: [n1], .. } = &Rig::new([Near(1)]);
        let _pod = pod_on(n1);
        n1.sh("ip -6 route del default; echo 1 > /proc/sys/net/ipv6/conf/eth0/accept_ra");
        let settings = write(
            "radvd.conf",
            "interface eth0 { AdvSendAdvert on; MinRtrAdvInterval 3; MaxRtrAdvInterval 4; AdvDefaultLifetime 9; };",
        );
        let _radvd = network.router.start(
            "radvd",
            &format!("radvd --nodaemon --logmethod stderr --pidfile {DIR}/radvd.pid --config {settings}"),
        );
        let has_default = || n1.sh("ip -6 route show default").contains("fe80");
        wait("an advertised default route", has_default);
        n1.sh(&example("docs/setup.md", "net.ipv6"));
        assert!(has_default(), "what the manual sets for kubeadm cost the default route");
        let agent = join(n1, DUAL, "--cni-conf-dir /etc/cni/net.d");
        agent.wait_for_log("net/ipv6/conf/all/forwarding");
        // That is also longer than the lifetime of an advertised route.
        outlasts(HOST_RECHECK, "the default route", has_default);
        assert_eq!(n1.sh("cd /proc/sys/net/ipv6/conf; cat all/forwarding eth0/accept_ra knap1/accept_ra"), "1\n2\n1\n");
    })
}
