//! Upgrades a running released agent in place and goes back, beside peers of either version, with pings running.
//!
//! With `standalone` and `workers` the pods are network namespaces that the real CNI plugins attach. With `kubelet`,
//! which needs root, a real kubelet's pods, Services and hostPorts live through the upgrade.

#[expect(dead_code, unused_imports, reason = "it serves the black-box tests, which use more of it")]
#[path = "../cluster/support/mod.rs"]
mod support;

use std::collections::BTreeMap;

use lab::*;
use support::*;

/// The router has no route back to pods, so its answers prove the NAT.
const OUTSIDE: [&str; 2] = ["198.51.100.1", "2001:db8:1::1"];

fn main() {
    let Some(released) = std::env::args().nth(1).and_then(|path| std::fs::canonicalize(path).ok()) else { usage() };
    let released = released.display().to_string();
    match std::env::args().nth(2).as_deref() {
        Some("standalone") => sealed_main(600, || upgrade_and_go_back(&released, false)),
        Some("workers") => sealed_main(600, || upgrade_and_go_back(&released, true)),
        Some("kubelet") => sealed_main(600, || upgrade_under_a_kubelet(&released)),
        _ => usage(),
    }
}

fn usage() -> ! {
    eprintln!("usage: upgrade RELEASED_BINARY standalone|workers|kubelet\nor run: make upgrade RELEASED=path");
    std::process::exit(2);
}

fn upgrade_under_a_kubelet(released: &str) {
    let release = |host: &Host| host.start("released", &format!("'{released}' run {WORKER} {FOR_PODS}"));
    move_with_pods_on_the_bridge(release, |agent| assert_eq!(agent.stop(), 0), "");
    println!("upgrade with a kubelet: no ping lost; pods, Services and hostPorts went on; the bridge is gone");
}

/// Starts agents of either version with the same settings.
struct Agents<'a> {
    cluster: &'a Cluster,
    are_workers: bool,
}

impl Agents<'_> {
    fn launch(&self, host: &Host, binary: &str) -> Process {
        let role = if self.are_workers { WORKER.to_owned() } else { standalone(host, DUAL) };
        host.start("agent", &format!("'{binary}' run {role} {FOR_PODS} {METRICS}"))
    }

    /// Waits until it is ready, and its Node shows its version.
    fn start(&self, host: &Host, binary: &str) -> Process {
        let agent = self.launch(host, binary);
        wait_ready(host);
        let version = host.sh(&format!("'{binary}' --version")).split_whitespace().nth(1).unwrap().to_owned();
        wait_eq("the version on the Node", version, || {
            let text = self.cluster.node(&host.name)["metadata"]["annotations"]["kube-node-agent/agent"].clone();
            text.as_str().unwrap_or_default().parse::<Value>().unwrap_or_default()["release"].clone()
        });
        if binary == agent_binary() {
            wait("the stand-in pod", || host.run(&format!("ip link show {STAND_IN_LINK}")).ok());
        }
        if !self.are_workers {
            let renewed = || self.cluster.lease(&host.name)["spec"]["renewTime"].clone();
            let first = renewed();
            wait("a heartbeat", || renewed() != first);
        }
        agent
    }
}

#[track_caller]
fn stop(agent: &Process) {
    assert_eq!(agent.stop(), 0);
    assert_eq!(agent.complaints(), [""; 0]);
}

/// The files of the state directory and the pods' leases. Each heartbeat replaces what `lease.json` holds.
fn stored(host: &Host) -> BTreeMap<String, Value> {
    let names = host.sh(&format!("find /var/lib/kube-node-agent {LEASES} -type f ! -name lease.json"));
    let content = |name: &str| {
        let text = host.sh(&format!("cat {name}"));
        text.parse().unwrap_or(Value::String(text))
    };
    names.lines().map(|name| (name.to_owned(), content(name))).collect()
}

/// Whichever version n1 runs, it has a direct and a tunnelled peer of the other.
fn wait_for_routes(n1: &Host) {
    for (peers, device4, device6) in [([2, 3], "eth0", "eth0"), ([4, 5], "kube-vxlan4", "kube-vxlan6")] {
        for n in peers {
            wait_route(n1, &format!("10.244.{n}.0/24"), "dev", device4);
            wait_route(n1, &format!("fd00:244:0:{n}::/64"), "dev", device6);
        }
    }
}

/// The changelog's steps for a host that has no pod of the later release. They fail unless that has set the host up.
fn remove_what_the_release_does_not_know(host: &Host) {
    host.sh("ip link del kna-stand-in");
    assert_eq!(host.sh("ip route show proto 108"), "");
    host.sh("nft delete table inet kube-node-agent-peers; nft delete table inet kube-node-agent-pods");
}

/// `event` is a line of `ip monitor`.
fn leaves_pods_paths_alone(event: &str) -> bool {
    let answers_probes = event.starts_with("local ") && event.contains("proto 107");
    let is_fence = event.contains("unreachable ") && event.contains("metric 2000000");
    // The versions give IPv4 routes different metrics, and direct IPv6 routes different MTUs.
    let is_replaced =
        event.contains(" proto 107") && (event.contains(".0/24 via ") || event.contains("/64 via 2001:db8::"));
    // The other pods are on the bridge.
    let is_stand_in = event.contains(" kna");
    // The kernel announces a bridge's port again when its forward delay is over.
    let is_port_up = event.contains("LOWER_UP> mtu 1430 master cni0 state UP") && !event.starts_with("Deleted");
    answers_probes || is_fence || is_replaced || is_stand_in || is_port_up
}

fn upgrade_and_go_back(released: &str, are_workers: bool) {
    let Rig { cluster, hosts: hosts @ [n1, n2, n3, n4, n5], .. } =
        &Rig::new([Near(1), Near(2), Near(3), Far(4), Far(5)]);
    let (agents, current) = (Agents { cluster, are_workers }, agent_binary());
    for host in hosts {
        host.install_cni_plugins("bridge host-local portmap loopback");
        if are_workers {
            register(cluster, &host.name, both(host));
        }
    }
    let versions = [(n1, released), (n2, released), (n3, &current), (n4, released), (n5, &current)];
    let start_all = || for_each(&versions, |(host, binary)| agents.start(host, binary));
    // The first agents warn of the Nodes that have none yet.
    start_all().iter().for_each(|agent| assert_eq!(agent.stop(), 0));
    let mut peers = start_all();
    let mut agent = peers.remove(0);
    wait_for_routes(n1);
    let [old, others @ ..] = &hosts.each_ref().map(|host| host.cni_pod(&format!("p{}", &host.name[1..])));
    let targets = Vec::from_iter(others.iter().flat_map(both).chain(OUTSIDE));
    targets.iter().for_each(|target| wait_ping(old, target));
    // A link-local address gets its route only when the kernel has found it unique.
    wait("IPv6 to settle", || n1.sh("ip -6 address show tentative").is_empty());

    let installed = || n1.sh("cat /etc/cni/net.d/*; nft list ruleset");
    let (installed_before, kernel) = (installed(), n1.monitor("route link"));
    without_loss(old, &targets, || {
        stop(&agent);
        let stored_before = stored(n1);
        stop(&agents.start(n1, &current));
        assert_holds(&json!(stored(n1)), &json!(stored_before));
        println!("upgrade: all is still there of {:?}", stored_before.keys());
        remove_what_the_release_does_not_know(n1);
        agent = agents.start(n1, released);
    });
    let changes = Vec::from_iter(kernel.events().into_iter().filter(|event| !leaves_pods_paths_alone(event)));
    assert_eq!(changes, [""; 0], "a route or a link has changed");
    assert_eq!(installed(), installed_before, "the way back did not restore the CNI file and the NAT rules");
    println!("upgrade and way back: no ping lost to {} addresses; no change to pods' paths or links", targets.len());

    let mut new = None;
    without_loss(old, &targets, || {
        stop(&agent);
        agent = agents.start(n1, &current);
        let pod = new.insert(n1.cni_pod("new"));
        both(old).iter().chain(&targets).for_each(|target| wait_ping(pod, target));
    });
    println!("second upgrade: a new pod reaches the old ones");

    // With that pod, the way back takes a drain and a reboot.
    stop(&agent);
    n1.sh("ip link del kna-stand-in");
    assert_mentions(&n1.sh("ip route show proto 108"), &[&new.unwrap().ip]);
    ["p1", "new"].iter().for_each(|pod| drop(n1.cni("DEL", pod, &n1.cni_config()).success()));
    n1.sh(&as_after_a_boot());
    agent = agents.start(n1, released);
    let after_the_boot = n1.cni_pod("later");
    assert_eq!(n1.ip_json("link show master cni0").len(), 1);
    targets.iter().for_each(|target| wait_ping(&after_the_boot, target));
    println!("way back with a drain: the release's pod reaches all others");
    peers.iter().chain([&agent]).for_each(stop);
    println!("no agent logged a warning");

    cluster.stop_apiserver();
    n1.sh(&format!("touch {BOOT_NOTE}; {}", as_after_a_boot()));
    let _agent = agents.launch(n1, &current);
    wait_for_routes(n1);
    println!("upgrade at a boot with the API server down: the release's stored peers are routed");
}
