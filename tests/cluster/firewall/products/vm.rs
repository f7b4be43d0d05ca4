//! The encrypted path, which needs guests.

use lab::*;

use crate::support::*;

/// Both ends send, so each firewall would otherwise admit the other's packets as replies, with no rule of ours.
const NO_REPLIES: &str = "nft 'table inet stateless {
    chain in { type filter hook prerouting priority raw; udp dport 51873 notrack; }
    chain out { type filter hook output priority raw; udp dport 51873 notrack; }
}'";

/// What the real daemon puts in the filter tables, as a script. It would take a guest minutes to start.
fn dockers_rules() -> String {
    let host = Host::isolated("docker");
    Firewall::Docker.install(&host);
    Firewall::Docker.start(&host);
    let restore = |tool: &str| {
        let rules = host.sh(&format!("{tool}-save -t filter"));
        assert_mentions(&rules, &[":FORWARD DROP"]);
        format!("{tool}-restore --noflush {}\n", write(&format!("docker.{tool}"), rules))
    };
    let script = restore("iptables") + &restore("ip6tables");
    Firewall::Docker.stop(&host);
    script
}

#[test]
#[ignore = "needs root"]
fn encrypted_pod_traffic_passes_dockers_rules_ufw_and_firewalld() {
    assert!(is_root(), "this test needs root");
    sealed_for(900, || {
        let network = Network::new();
        let docker = dockers_rules();
        let Rig { cluster, hosts: guests @ [n1, n2], .. } = &Rig::of_guests(network, |network, n| {
            let (vm, firewall) =
                if n == 1 { (network.vm(n), Firewall::Ufw) } else { (network.far_vm(n), Firewall::Firewalld) };
            vm.sh("modprobe --all wireguard nft_chain_nat nft_masq nft_ct nft_compat xt_mark xt_comment");
            vm.sh(NO_REPLIES);
            firewall.install(&vm);
            if firewall == Firewall::Ufw {
                vm.sh(&docker);
            } else {
                firewall.start(&vm);
            }
            vm
        });
        guests.iter().for_each(|vm| register(cluster, &vm.name, [&vm.ip, &vm.ip6]));
        let start = |pod: &str| {
            let agents = [n1, n2].map(|vm| vm.start_agent(&format!("run {WORKER} --encrypt require")));
            let pods = for_each(guests, |vm| vm.cni_pod(pod));
            let listen = format!("nsenter --net=/run/netns/{pod} busybox nc -ll -p {PORT} -e echo here");
            (agents, pods, [n1, n2].map(|vm| vm.start(&format!("listener-{pod}"), &listen)))
        };
        let pods_talk = |pod: &str, pods: &[(String, String)], when: &str| {
            for_each(&[(n1, &pods[1]), (n2, &pods[0])], |(vm, (ip, ip6))| {
                for address in [ip, ip6] {
                    let call = format!("busybox nc -w 2 {address} {PORT} -e busybox grep -q here");
                    let call = format!("nsenter --net=/run/netns/{pod} {call}");
                    wait(&format!("the pod of {} to reach {address} {when}", vm.name), || vm.run(&call).ok());
                }
            });
            assert_eq!(n1.route("10.244.2.0/24")["dev"], "kube-wg");
        };
        let firewalls = [(n1, Firewall::Ufw), (n2, Firewall::Firewalld)];

        let (agents, pods, _listeners) = start("p");
        pods_talk("p", &pods, "under Docker's rules and firewalld");

        for_each(&firewalls, |(vm, firewall)| {
            if *firewall == Firewall::Ufw {
                firewall.start(*vm);
            }
            firewall.reload(*vm);
        });
        pods_talk("p", &pods, "after the reload of ufw and firewalld");

        for agent in agents {
            agent.stop();
        }
        for_each(&firewalls, |(vm, firewall)| {
            firewall.stop(*vm);
            vm.sh(&format!("{}; {NO_REPLIES}", as_after_a_boot()));
            vm.run_agent(&format!("load-guard {WORKER} --encrypt require")).success();
            if *firewall == Firewall::Ufw {
                vm.sh(&docker);
            }
            firewall.start(*vm);
        });
        let (_agents, pods, _listeners) = start("q");
        pods_talk("q", &pods, "after a boot");
    })
}
