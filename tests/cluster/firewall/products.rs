//! Workers with default settings behind real host firewalls.

mod vm;

use std::net::UdpSocket;

use lab::*;

use crate::support::*;

const HOST_PORT: u16 = 8090;
const OUR_RULE: &str = "kube-node-agent";

fn answers(from: &Host, address: &str, port: u16) -> bool {
    !call(from, address, port).is_empty()
}

struct Machine<'a> {
    host: &'a Host,
    firewall: Firewall,
    proxy_mode: &'static str,
}

/// What runs on a machine until its next boot.
struct Worker<'a> {
    machine: &'a Machine<'a>,
    agent: Process,
    _proxy: Process,
    /// It listens, and has a hostPort.
    pod: Pod,
    neighbour: Pod,
    /// The cluster IP and the node port that lead to `pod`, in each family.
    services: [(String, u16); 2],
}

impl Machine<'_> {
    fn start(&self, cluster: &Cluster, boot: u8) -> Worker<'_> {
        let Machine { host, proxy_mode, .. } = self;
        let agent = host.start_agent(&format!("run {WORKER}"));
        let proxy = host.start("kube-proxy", &cluster.kube_proxy(proxy_mode, RANGES));
        let name = |what: &str| format!("{}-{what}-{boot}", host.name);
        let pod = host.cni_pod_with_host_port(&name("pod"), HOST_PORT, PORT);
        tell_callers(&pod);
        let services = [("v4", &pod.ip), ("v6", &pod.ip6)].map(|(it, ip)| cluster.add_service(&name(it), ip, PORT));
        Worker { machine: self, agent, _proxy: proxy, neighbour: host.cni_pod(&name("neighbour")), pod, services }
    }

    /// Starts the firewall first, as systemd does.
    fn reboot(&self) {
        self.firewall.stop(self.host);
        self.host.sh(&as_after_a_boot());
        self.firewall.start(self.host);
    }

    fn our_rules(&self) -> usize {
        let listing = "iptables -S; ip6tables -S; nft list table inet firewalld || true";
        self.host.sh(listing).matches(OUR_RULE).count()
    }

    /// One in each forward and input chain. The filter tables of iptables have them wherever they exist.
    fn wait_for_rules(&self) {
        let expected = if matches!(self.firewall, Firewall::Ufw | Firewall::Docker) { 4 } else { 2 };
        let in_iptables = || self.host.sh("nft list tables").matches(" filter\n").count();
        let is_firewalld = expected == 2;
        wait(&format!("our rules under {:?}", self.firewall), || {
            self.our_rules() == expected + if is_firewalld { 2 * in_iptables() } else { 0 }
        });
    }
}

impl Worker<'_> {
    /// By TCP, since ufw forwards anyone's pings.
    fn wait_to_work(&self, all: &[Worker<'_>], outside: &Host, stranger: &Host) {
        let Worker { machine: Machine { host, .. }, neighbour, .. } = self;
        for family in [0, 1] {
            for other in all {
                wait_seen_as(neighbour, both(&other.pod)[family], both(neighbour)[family]);
                wait_answer(neighbour, &other.services[family].0, PORT);
                wait_answer(host, both(&other.pod)[family], PORT);
                wait_answer(stranger, both(host)[family], other.services[family].1);
            }
            wait_seen_as(neighbour, both(outside)[family], both(host)[family]);
        }
    }

    fn wait_for_host_port(&self, stranger: &Host) {
        for (address, source) in both(self.machine.host).into_iter().zip(both(stranger)) {
            wait_eq(&format!("the source of a call to the hostPort of {address}"), source, || {
                call(stranger, address, HOST_PORT)
            });
        }
    }

    /// `stranger` is on this host's subnet, and is no Node.
    fn gives_nothing_else(&self, outside: &Host, stranger: &Host) {
        let Worker { machine: Machine { host, firewall, .. }, pod, .. } = self;
        let container = container_on(host);
        let n = &host.name[1..];
        // The router would answer the stranger directly, so a forwarded SYN is enough for a connection.
        let [beyond, beyond6] = [format!("203.0.113.{n}"), format!("2001:db8:9::{n}")];
        outside.add_addresses("lo", &[&beyond, &beyond6]);
        for (targets, via) in [([&pod.ip, &beyond], &host.ip), ([&pod.ip6, &beyond6], &host.ip6)] {
            targets.iter().for_each(|target| drop(stranger.sh(&format!("ip route replace {target} via {via}"))));
        }
        host.sh("echo 0 | tee /proc/sys/net/ipv4/conf/*/send_redirects");

        let mut closed = vec![(stranger, beyond.as_str()), (stranger, &beyond6)];
        closed.extend(both(pod).map(|address| (stranger, address)));
        closed.extend(
            both(pod).map(|address| (&container, address)).into_iter().filter(|_| *firewall != Firewall::Docker),
        );
        closed.extend(both(&container).map(|address| (pod, address)));
        let gateways = [format!("10.244.{n}.1"), format!("fd00:244:0:{n}::1")];
        let own = both(host).into_iter().chain(gateways.iter().map(String::as_str));
        // Docker filters nothing that is for the host itself.
        if *firewall != Firewall::Docker {
            closed.extend(own.clone().map(|address| (pod, address)));
            closed.extend(both(host).map(|address| (stranger, address)));
        }
        own.chain(both(&container)).for_each(|address| wait_answer(host, address, PORT));
        for_each(&closed, |(from, to)| {
            assert!(connect(from, to, PORT).is_none(), "{} reached {to} under {firewall:?}", from.name)
        });

        if *firewall != Firewall::Docker {
            assert_eq!(datagrams_admitted(stranger, host), "0", "{firewall:?}");
        }
    }
}

/// A listener behind another bridge of the host, which Docker has made already where it runs.
fn container_on(host: &Host) -> Host {
    let mut container = Host::isolated(&format!("{}-container", host.name));
    (container.ip, container.ip6) = ("172.17.0.2".into(), "fd00:d0::2".into());
    host.sh(&format!(
        "[ -e /sys/class/net/docker0 ] || ip link add docker0 type bridge
         ip address replace 172.17.0.1/16 dev docker0; ip address replace fd00:d0::1/64 dev docker0 nodad
         ip link add container type veth peer name eth0 netns {}
         ip link set container master docker0 up; ip link set docker0 up",
        container.name
    ));
    container
        .sh("ip link set eth0 up; ip address add 172.17.0.2/16 dev eth0; ip address add fd00:d0::2/64 dev eth0 nodad
                  ip route add default via 172.17.0.1; ip route add default via fd00:d0::1");
    tell_callers(&container);
    container
}

/// Of one to each tunnel's port in each family, how many get past the firewall.
fn datagrams_admitted(stranger: &Host, host: &Host) -> String {
    let socket = stranger.inside(|| UdpSocket::bind("[::]:0").unwrap());
    let source = socket.local_addr().unwrap().port();
    let ours = format!("udp sport {source} udp length 9 counter name");
    host.sh(&format!(
        "nft 'table inet watch {{
           counter arrived {{}}; counter admitted {{}}
           chain before {{ type filter hook prerouting priority -1000; {ours} arrived; }}
           chain after {{ type filter hook input priority 1000; {ours} admitted; }}
         }}'"
    ));
    for address in [&format!("::ffff:{}", host.ip), &host.ip6] {
        for port in [8473, 51873] {
            socket.send_to(b"?", (address.as_str(), port)).unwrap();
        }
    }
    let count = |name: &str| {
        let listing = host.run(&format!("nft --json list counter inet watch {name}")).json();
        listing["nftables"][1]["counter"]["packets"].to_string()
    };
    wait_eq("the datagrams that have arrived", "4", || count("arrived"));
    count("admitted")
}

/// Each has one peer on its subnet and two behind the tunnel.
#[test]
#[ignore = "needs root"]
fn pods_work_and_strangers_gain_nothing_under_ufw_docker_and_firewalld() {
    sealed_as_root(|| {
        let Rig { network, cluster, hosts: [n1, n2, n3, n4], .. } = &Rig::new([Near(1), Near(2), Far(3), Far(4)]);
        let machines = [
            (n1, Firewall::Ufw, "nftables"),
            (n2, Firewall::Firewalld, "nftables"),
            (n3, Firewall::Docker, "iptables"),
            (n4, Firewall::OwningFirewalld, "iptables"),
        ];
        let machines = machines.map(|(host, firewall, proxy_mode)| Machine { host, firewall, proxy_mode });
        let strangers = [network.host(8), network.far_host(9)];
        let stranger = |worker: &Worker<'_>| &strangers[usize::from(worker.machine.host.ip.starts_with("198."))];
        let outside = &network.router;
        tell_callers(outside);
        for Machine { host, firewall, .. } in &machines {
            register(cluster, &host.name, both(host));
            firewall.install(*host);
            tell_callers(host);
        }
        let all_work = |workers: &[Worker<'_>]| {
            for_each(workers, |worker| {
                worker.machine.wait_for_rules();
                worker.wait_to_work(workers, outside, stranger(worker));
            })
        };

        let workers = for_each(&machines, |machine| machine.start(cluster, 1));
        wait_route(machines[0].host, "10.244.2.0/24", "dev", "eth0");
        wait_route(machines[0].host, "10.244.3.0/24", "dev", "kube-vxlan4");
        for_each(&machines, |machine| machine.firewall.start(machine.host));
        the_one_command_unlocks_firewalld(&workers[3], &workers[2]);
        all_work(&workers);

        // These two keep others' rules, so their reload costs nothing.
        let [ufw, docker] = [&workers[0], &workers[2]];
        let reload = |worker: &Worker<'_>| worker.machine.firewall.reload(worker.machine.host);
        without_loss(&ufw.neighbour, &both(&docker.pod), || drop(for_each(&[ufw, docker], |it| reload(it))));
        ufw.machine.host.sh("ufw default reject incoming");
        without_loss(&ufw.neighbour, &both(&docker.pod), || reload(ufw));
        ufw.machine.host.sh("ufw default deny incoming");
        for_each(&[&workers[1], &workers[3]], |it| reload(it));
        all_work(&workers);
        workers.iter().for_each(|worker| worker.wait_for_host_port(stranger(worker)));

        for_each(&workers, |worker| worker.agent.stop());
        drop(workers);
        for_each(&machines, Machine::reboot);
        assert_mentions(&machines[2].host.sh("iptables -S FORWARD"), &["-P FORWARD DROP"]);
        let workers = for_each(&machines, |machine| machine.start(cluster, 2));
        all_work(&workers);
        for_each(&workers, |worker| {
            worker.wait_for_host_port(stranger(worker));
            worker.gives_nothing_else(outside, stranger(worker));
        });

        for_each(&workers, |Worker { machine, agent, .. }| {
            wait("probes to pass", || machine.host.run_agent(&format!("probe {WORKER}")).ok());
            doctor(machine.host, WORKER).passes("service firewall tunnel-port nat");
            assert_eq!(
                agent.count_lines(&["WARN", "chain"]) + agent.count_in_log("--accept-forwarding"),
                0,
                "{}",
                agent.log()
            );
        });
        // Only now, since each host's probes need its peers.
        for_each(&workers, |Worker { machine, agent, .. }| {
            agent.stop();
            machine.host.run_agent("cleanup").success();
            assert_eq!(machine.our_rules(), 0, "{:?}", machine.firewall);
        });
    })
}

fn the_one_command_unlocks_firewalld(worker: &Worker<'_>, peer: &Worker<'_>) {
    let host = worker.machine.host;
    let complaint = worker.agent.wait_for_line(&["WARN", "firewalld", "`"]);
    assert!(!answers(&peer.neighbour, &worker.pod.ip, PORT));
    let findings = doctor(host, WORKER);
    let command = findings.fails("firewall", "firewalld");
    assert_eq!(findings.fails("tunnel-port", "firewalld"), command);
    assert_mentions(&complaint, &[command]);
    host.sh(command);
    worker.machine.wait_for_rules();
}
