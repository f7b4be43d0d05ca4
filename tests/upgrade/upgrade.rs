//! Upgrades a running released agent in place and goes back, beside peers of either version, with pings running.
//!
//! Usage: upgrade RELEASED_BINARY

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
    sealed_main(600, || upgrade_and_go_back(&released.display().to_string(), &agent_binary()));
}

/// Starts an agent, and waits until it is ready.
fn start_agent(host: &Host, binary: &str) -> Process {
    let agent = host.start("agent", &format!("'{binary}' run {}", pod_settings(host, METRICS)));
    wait_ready(host);
    agent
}

fn upgrade_and_go_back(released: &str, current: &str) {
    let Rig { cluster, hosts: [n1, n2, n3, n4, n5], pods, .. } =
        &Rig::new([Near(1), Near(2), Near(3), Far(4), Far(5)]).with_pods().with_pod_mtu();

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

    // Each version may write its own cniVersion and NAT rules.
    let pod_settings = || n1.sh("grep -v cniVersion /etc/cni/net.d/*");
    let installed = || n1.sh("cat /etc/cni/net.d/*; nft list ruleset");
    let (settings_before, installed_before) = (pod_settings(), installed());
    let kernel = n1.monitor("route link");
    for (step, binary) in [("upgrade", current), ("way back", released)] {
        without_loss(&pods[0], &targets, || {
            assert_eq!(agent.stop(), 0);
            assert_eq!(agent.complaints(), [""; 0], "before the {step}");
            if binary == released {
                // The changelog's step. It fails unless the upgrade has filtered the tunnel.
                n1.sh("nft delete table inet kube-node-agent-peers");
            }
            agent = start_agent(n1, binary);
            let renewed = || cluster.lease("n1")["spec"]["renewTime"].clone();
            let first = renewed();
            wait("a heartbeat", || renewed() != first);
        });
        let answers_probes = |event: &String| event.starts_with("local ") && event.contains("proto 107");
        let is_fence = |event: &String| event.contains("unreachable ") && event.contains("metric 2000000");
        // A direct IPv6 route gains its MTU, in one step.
        let is_replaced = |event: &String| event.starts_with("fd00:244:") && event.contains(" dev eth0 proto 107");
        let is_expected = |event: &String| answers_probes(event) || is_fence(event) || is_replaced(event);
        let changes = Vec::from_iter(kernel.events().into_iter().filter(|event| !is_expected(event)));
        assert_eq!(changes, [""; 0], "the {step} changed a route or a link");
        assert_eq!(pod_settings(), settings_before, "the {step} changed what new pods get");
        println!("{step}: no ping lost to {} addresses; no change to pods' paths, links or settings", targets.len());
    }
    assert_eq!(installed(), installed_before, "the way back did not restore the CNI file and the NAT rules");
    for agent in peers.iter().chain([&agent]) {
        assert_eq!(agent.stop(), 0);
        assert_eq!(agent.complaints(), [""; 0]);
    }
    println!("no agent logged a warning");
}
