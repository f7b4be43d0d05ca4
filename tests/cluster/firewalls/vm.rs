//! The encrypted path, which needs guests.

use lab::*;

use super::{for_each, register, settings};
use crate::support::*;
use crate::workload::PORT;

const IN_POD: &str = "nsenter --net=/run/netns/p";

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
        let guests = for_each(&[(1, Firewall::Ufw), (2, Firewall::Firewalld)], |(n, firewall)| {
            let vm = if *n == 1 { network.vm(*n) } else { network.far_vm(*n) };
            vm.sh("modprobe --all br_netfilter wireguard nft_chain_nat nft_masq nft_ct nft_compat xt_mark xt_comment");
            firewall.install(&vm);
            if *firewall == Firewall::Ufw {
                vm.sh(&docker);
            } else {
                firewall.start(&vm);
            }
            vm
        });
        let [n1, n2] = &guests[..] else { unreachable!() };
        let cluster = cluster_for(&network, &[]);
        for vm in &guests {
            cluster.enroll_vm(vm);
            register(&cluster, &vm.name, [&vm.ip, &vm.ip6]);
        }
        let _agents = [n1, n2].map(|vm| vm.start_agent(&format!("run {} --encrypt require", settings())));
        let pods = for_each(&guests, |vm| vm.cni_pod("p"));
        let listen = format!("{IN_POD} busybox nc -ll -p {PORT} -e echo here");
        let _listeners = [n1, n2].map(|vm| vm.start("listener", &listen));
        let pods_talk = |when: &str| {
            for_each(&[(n1, &pods[1]), (n2, &pods[0])], |(vm, (ip, ip6))| {
                for address in [ip, ip6] {
                    let call = format!("{IN_POD} busybox nc -w 2 {address} {PORT} -e busybox grep -q here");
                    wait(&format!("the pod of {} to reach {address} {when}", vm.name), || vm.run(&call).ok());
                }
            });
        };

        pods_talk("under Docker's rules and firewalld");
        assert_eq!(n1.route("10.244.2.0/24")["dev"], "kube-wg");

        // Once the flow is forgotten, only our rule admits the packets of whichever end sends first.
        let both = [(n1, Firewall::Ufw), (n2, Firewall::Firewalld)];
        for_each(
            &both,
            |(vm, firewall)| if *firewall == Firewall::Ufw { firewall.start(*vm) } else { firewall.reload(*vm) },
        );
        for_each(&guests, |vm| vm.sh("conntrack --flush"));
        pods_talk("under ufw, and after firewalld's reload");
        Firewall::Ufw.reload(n1);
        for_each(&guests, |vm| vm.sh("conntrack --flush"));
        pods_talk("after ufw's reload");
        let admitted = "iptables -v -S INPUT; ip6tables -v -S INPUT";
        wait("a packet that ufw admits by our rule", || {
            n1.sh("conntrack --flush");
            n2.run(&format!("{IN_POD} ping -c 1 -W 1 {}", pods[0].0));
            n1.sh(admitted).lines().any(|rule| rule.contains("0x10/0x10") && !rule.contains("-c 0 0"))
        });
    })
}
