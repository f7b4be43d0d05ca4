//! What needs a kernel other than the machine's.

use lab::*;

use crate::support::*;

#[test]
fn a_missing_vxlan_module_is_named_and_its_arrival_is_enough() {
    sealed(|| {
        let rig @ Rig { cluster, hosts: [n1], .. } = &Rig::of_guests(Network::new(), Network::vm);
        let (n2, n3) = (rig.add(Near(2)), rig.add(Far(3)));
        n1.hide_module("vxlan");
        for host in [&n2, &n3] {
            host.sh("echo 1 | tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding");
        }
        let _peers = [join(&n2, DUAL, ""), join(&n3, DUAL, "")];
        let (near, far) = (pod_on(&n2), pod_on(&n3));
        let wait_to_reach =
            |pod: &Pod| wait(&format!("n1 to reach {}", pod.name), || n1.ping(&pod.ip) && n1.ping(&pod.ip6));

        let agent = n1.start_agent(&format!("run --mode standalone {DUAL} --pod-cidr 10.244.1.0/24,fd00:244:0:1::/64"));
        let remedy = "modprobe vxlan";

        wait_condition(cluster, "n1", "NetworkUnavailable", "True");
        assert_mentions(&cluster.condition("n1", "NetworkUnavailable")["message"].to_string(), &[remedy]);
        wait_to_reach(&near);
        assert_eq!(n1.route("10.244.2.0/24")["gateway"], n2.ip);
        assert_eq!(n1.route("10.244.3.0/24"), Value::Null);

        n1.restore_module("vxlan");
        wait_condition(cluster, "n1", "NetworkUnavailable", "False");
        wait_to_reach(&far);
        assert_eq!(n1.route("10.244.3.0/24")["dev"], "kube-vxlan4");
        assert_eq!(agent.stop(), 0);

        the_kernel_has_what_the_machines_may_lack(n1, &n2);
    })
}

fn the_kernel_has_what_the_machines_may_lack(vm: &Vm, neighbour: &Host) {
    for (kind, options) in [("vlan", "id 7"), ("bond", ""), ("vrf", "table 7"), ("wireguard", "")] {
        let parent = if kind == "vlan" { "link eth0" } else { "" };
        vm.sh(&format!("ip link add {parent} name a-{kind} type {kind} {options}"));
        assert_eq!(vm.ip_json(&format!("-details link show a-{kind}"))[0]["linkinfo"]["info_kind"], kind);
    }
    wait("an answer without netem", || vm.ping(&neighbour.ip));
    vm.sh("tc qdisc add dev eth0 root netem loss 100%");
    assert!(!vm.ping(&neighbour.ip));
}
