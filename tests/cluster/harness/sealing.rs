//! The lab's own promises, on which the other tests rest.

use lab::*;

#[test]
fn hosts_are_apart_from_the_machine_and_reach_each_other() {
    sealed(|| {
        assert_eq!(sh("ip route show table all default"), "");
        assert_eq!(sh("find /opt/cni /usr/lib/cni -mindepth 1"), "");
        let network = Network::new();
        let (n1, n3, n4) = (network.host(1), network.far_host(3), network.large_subnet_host(4));
        for target in [API_IP, &n1.ip, &n1.ip6, &n4.ip] {
            wait(&format!("n3 to reach {target}"), || n3.ping(target));
        }
        assert!(n4.ping(API_IP));
        assert_eq!(n1.sh("hostname; ls /sys/class/net"), "n1\neth0\nlo\n");
        assert_ne!(n1.sh("cat /etc/machine-id"), n3.sh("cat /etc/machine-id"));

        let monitor = n1.monitor("route");
        assert_eq!(monitor.events(), [""; 0]);
        n1.sh("ip route add 10.244.2.0/24 via 192.0.2.12 proto 107");
        assert_eq!(monitor.events().len(), 1);
        assert_eq!(n1.agent_routes(), [n1.route("10.244.2.0/24")]);

        let pod = n1.add_pod("pod", &["10.244.1.2", "fd00:244:1::2"]);
        wait("the pod to reach its host", || pod.ping(&n1.ip) && pod.ping(&n1.ip6));
    });
}
