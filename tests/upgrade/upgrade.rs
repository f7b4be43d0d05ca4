//! Upgrades a running released agent in place and goes back, beside peers of either version, with pings running.
//!
//! Usage: upgrade RELEASED_BINARY [pods]. With `pods`, which needs root, a real kubelet's pods live through the upgrade.

#[expect(dead_code, unused_imports, reason = "it serves the black-box tests, which use more of it")]
#[path = "../cluster/support/mod.rs"]
mod support;

use lab::*;
use support::*;

fn main() {
    let Some(released) = std::env::args().nth(1).and_then(|path| std::fs::canonicalize(path).ok()) else {
        eprintln!("give the path of a released kube-node-agent: make upgrade RELEASED=path");
        std::process::exit(2);
    };
    let released = released.display().to_string();
    sealed_main(600, || match std::env::args().nth(2).as_deref() {
        Some("pods") => upgrade_with_real_pods(&released),
        _ => upgrade_and_go_back(&released, &agent_binary()),
    });
}

fn upgrade_with_real_pods(released: &str) {
    let release = |host: &Host| host.start("released", &format!("'{released}' run {WORKER} {FOR_PODS}"));
    move_with_pods_on_the_bridge(release, |agent| assert_eq!(agent.stop(), 0), "");
    println!("upgrade with a kubelet: no ping lost; pods, Services and hostPorts went on; the bridge is gone");
}

/// Starts an agent, and waits until it is ready.
fn start_agent(host: &Host, binary: &str) -> Process {
    let agent = host.start("agent", &format!("'{binary}' run {}", pod_settings(host, METRICS)));
    wait_ready(host);
    agent
}

fn upgrade_and_go_back(released: &str, current: &str) {
    let Rig { cluster, hosts: hosts @ [n1, n2, n3, n4, n5], .. } =
        &Rig::new([Near(1), Near(2), Near(3), Far(4), Far(5)]);
    let pods = hosts.each_ref().map(|host| {
        let n = &host.name[1..];
        host.install_cni_plugins("bridge host-local portmap loopback");
        let pod =
            host.add_bridged_pod(&format!("p{n}"), &[&format!("10.244.{n}.2/24"), &format!("fd00:244:0:{n}::2/64")]);
        host.sh("ip link set cni0 mtu 1430");
        pod
    });

    // Whichever version n1 runs, it has a direct and a tunnelled peer of the other.
    let peers =
        [(n2, released), (n3, current), (n4, released), (n5, current)].map(|(host, binary)| start_agent(host, binary));
    let mut agent = start_agent(n1, released);
    for (n, device4, device6) in
        [(2, "eth0", "eth0"), (3, "eth0", "eth0"), (4, "kube-vxlan4", "kube-vxlan6"), (5, "kube-vxlan4", "kube-vxlan6")]
    {
        wait_route(n1, &format!("10.244.{n}.0/24"), "dev", device4);
        wait_route(n1, &format!("fd00:244:0:{n}::/64"), "dev", device6);
    }
    // The router has no route back to pods, so its answers prove the NAT.
    let mut targets = vec!["198.51.100.1", "2001:db8:1::1"];
    for pod in &pods[1..] {
        targets.extend([pod.ip.as_str(), pod.ip6.as_str()]);
    }
    targets.iter().for_each(|target| wait_ping(&pods[0], target));
    // A link-local address gets its route only when the kernel has found it unique.
    wait("IPv6 to settle", || n1.sh("ip -6 address show tentative").is_empty());

    let installed = || n1.sh("cat /etc/cni/net.d/*; nft list ruleset");
    let installed_before = installed();
    let kernel = n1.monitor("route link");
    for (step, binary) in [("upgrade", current), ("way back", released)] {
        without_loss(&pods[0], &targets, || {
            assert_eq!(agent.stop(), 0);
            assert_eq!(agent.complaints(), [""; 0], "before the {step}");
            if binary == released {
                // The changelog's steps. They fail unless the upgrade has filtered the tunnel.
                n1.sh("ip link del kna-stand-in");
                n1.sh("nft delete table inet kube-node-agent-peers; nft delete table inet kube-node-agent-pods");
            }
            agent = start_agent(n1, binary);
            let renewed = || cluster.lease("n1")["spec"]["renewTime"].clone();
            let first = renewed();
            wait("a heartbeat", || renewed() != first);
        });
        let answers_probes = |event: &String| event.starts_with("local ") && event.contains("proto 107");
        let is_fence = |event: &String| event.contains("unreachable ") && event.contains("metric 2000000");
        // The versions give IPv4 routes different metrics, and direct IPv6 routes different MTUs.
        let is_replaced = |event: &String| {
            event.contains(" proto 107") && (event.contains(".0/24 via ") || event.contains("/64 via 2001:db8::"))
        };
        // The other pods are on the bridge.
        let is_stand_in = |event: &String| event.contains(" kna");
        let is_expected =
            |event: &String| answers_probes(event) || is_fence(event) || is_replaced(event) || is_stand_in(event);
        let changes = Vec::from_iter(kernel.events().into_iter().filter(|event| !is_expected(event)));
        assert_eq!(changes, [""; 0], "the {step} changed a route or a link");
        println!("{step}: no ping lost to {} addresses; no change to pods' paths or links", targets.len());
    }
    assert_eq!(installed(), installed_before, "the way back did not restore the CNI file and the NAT rules");
    for agent in peers.iter().chain([&agent]) {
        assert_eq!(agent.stop(), 0);
        assert_eq!(agent.complaints(), [""; 0]);
    }
    println!("no agent logged a warning");
}
