//! Moving a live pod network off flannel and back, against the routes and devices that flannel leaves.

use lab::*;

use crate::support::*;

fn lay_out_host_gw(host: &Host, peer: &Host) {
    let n = &peer.name[1..];
    host.sh(&format!(
        "ip route replace 10.244.{n}.0/24 via {} dev eth0; ip route replace fd00:244:0:{n}::/64 via {} dev eth0",
        peer.ip, peer.ip6
    ));
}

/// The Node that a kubelet would have registered.
fn add_worker(cluster: &Cluster, host: &Host) {
    let n = &host.name[1..];
    cluster.add_peer(
        &host.name,
        &[&host.ip, &host.ip6],
        &[&format!("10.244.{n}.0/24"), &format!("fd00:244:0:{n}::/64")],
    );
}

#[test]
fn a_cluster_moves_off_flannel_and_back_without_losing_a_ping() {
    sealed(|| {
        let rig @ Rig { cluster, hosts: hosts @ [n1, n2, n3], .. } = &Rig::new([Near(1), Near(2), Far(3)]);
        rig.on_all("echo 1 | tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding");
        let pods = hosts.each_ref().map(|host| {
            let n = &host.name[1..];
            host.add_bridged_pod(&format!("p{n}"), &[&format!("10.244.{n}.2/24"), &format!("fd00:244:0:{n}::2/64")])
        });
        hosts.iter().for_each(|host| add_worker(cluster, host));
        let adopt =
            |host: &Host, ranges: &str| host.start_agent(&format!("run --mode kubelet {ranges} --adopt-routes"));

        lay_out_host_gw(n1, n2);
        lay_out_host_gw(n2, n1);
        without_loss(&pods[0], &["10.244.2.2", "fd00:244:0:2::2"], || {
            let cautious = n1.start_agent(&format!("run --mode kubelet {DUAL}"));
            cautious.wait_for_log("--adopt-routes");
            assert_ne!(n1.route("10.244.2.0/24")["protocol"], "107");
            cautious.stop();
            for (host, n) in [(n1, 2), (n2, 1)] {
                let _agent = adopt(host, DUAL);
                wait_route(host, &format!("10.244.{n}.0/24"), "protocol", "107");
                wait_route(host, &format!("fd00:244:0:{n}::/64"), "protocol", "107");
            }
            let hand_back = &example("docs/upgrade.md", "route replace");
            for host in [n1, n2] {
                host.sh(hand_back);
                host.run_agent("cleanup").success();
            }
        });

        cluster.kubectl("annotate nodes --all kube-node-agent/network-");
        let flannel_everywhere = || {
            let pod_cidr = |host: &Host| format!("10.244.{}.0/24", &host.name[1..]);
            hosts.iter().for_each(|host| add_flannel_device(host, &pod_cidr(host)));
            for host in hosts {
                for peer in hosts.iter().filter(|peer| peer.name != host.name) {
                    add_flannel_route(host, peer, &pod_cidr(peer));
                }
            }
        };
        flannel_everywhere();
        without_loss(&pods[0], &["10.244.2.2", "10.244.3.2"], || {
            let first = adopt(n1, V4);
            first.wait_for_line(&["Node n3", "flannel.1"]);
            wait_condition(cluster, "n1", "NetworkUnavailable", "False");
            assert_eq!(n1.route("10.244.3.0/24")["dev"], "flannel.1");
            let advice = n1.run_agent(&format!("doctor --mode kubelet {V4} --adopt-routes")).stdout;
            assert!(advice.contains("Node n3") && !advice.contains("ip route del"), "{advice}");

            let third = adopt(n3, V4);
            wait_route(n1, "10.244.3.0/24", "dev", "kube-vxlan4");
            wait_route(n3, "10.244.1.0/24", "dev", "kube-vxlan4");
            assert_eq!(n1.route("10.244.2.0/24")["dev"], "flannel.1");

            let second = adopt(n2, V4);
            wait_route(n1, "10.244.2.0/24", "dev", "eth0");
            for host in hosts {
                wait("flannel's device to go", || !host.run("ip link show flannel.1").ok());
            }

            drop((first, second, third));
            flannel_everywhere();
            hosts.iter().for_each(|host| drop(host.run_agent("cleanup").success()));
        });
    })
}
