//! What pods cost with the agent's default settings, beside a bridge with flannel's rules and the standard plugins.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread::sleep;
use std::time::Duration;

use lab::*;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::time::{ClockId, clock_gettime};

use crate::measure::median;
use crate::table::{Table, fraction, ratio, time};

const CLUSTER_CIDR: &str = "10.244.0.0/16";
const ROUNDS: usize = 101;
const EXCHANGES: u32 = 200;
const PODS: u16 = 20;
/// Taken away in turn, to show what each costs. The shields go with the agent.
const PARTS: [(&str, &str); 4] = [
    ("without the shields", "true"),
    (
        "and the firewall's marks",
        "for chain in before_dnat after_dnat forward forward_end input input_end; do
             nft flush chain inet kube-node-agent-peers mark_$chain; nft delete chain inet kube-node-agent-peers mark_$chain
         done",
    ),
    ("and the tunnel's filter", "nft delete table inet kube-node-agent-peers"),
    ("and the pods' source filter", "nft delete table inet kube-node-agent-pods"),
];

pub fn main() -> ! {
    assert!(is_root(), "kube-proxy needs root");
    sealed_main(900, || {
        let network = Network::new();
        let cluster = Cluster::start(&network);
        cluster.let_nodes_watch_nodes();
        (0..100).for_each(|n| drop(cluster.add_service(&format!("service{n}"), "10.244.99.2", 80)));
        save_kube_proxys_rules(&cluster, &network.host(9));
        let mut table = Table::default();
        table.begin_column("Pods");
        let pairs = [(1, "direct", false), (5, "tunnelled", true)].map(|(first, path, is_tunnelled)| {
            let pair = |first, has_agents| Pair::new(&network, &cluster, first, is_tunnelled, has_agents);
            (path, pair(first, true), pair(first + 2, false))
        });
        additions([&pairs[0].1, &pairs[0].2], &mut table);
        cluster.freeze_apiserver();
        for (path, ours, theirs) in &pairs {
            let ([our_cpu, their_cpu], share) = requests([ours, theirs]);
            table.add(&format!("CPU for a request and reply, {path}"), "", time(our_cpu));
            table.add(&format!("… on a bridge with flannel's rules, {path}"), "", time(their_cpu));
            table.add(&format!("… ratio to that, {path}"), "≤ 0.93", fraction(share));
            ours.agents.iter().for_each(Process::kill);
            for (part, removal) in PARTS {
                ours.hosts.iter().for_each(|host| drop(host.sh(removal)));
                table.add(&format!("… {part}, {path}"), "", fraction(requests([ours, theirs]).1));
            }
        }
        println!("\n{table}");
    })
}

fn save_kube_proxys_rules(cluster: &Cluster, host: &Host) {
    let _proxy = host.start("kube-proxy", &cluster.kube_proxy("iptables", CLUSTER_CIDR));
    wait("kube-proxy's rules", || host.sh("iptables -t nat -S").contains("service99"));
    // Only kube-proxy makes the counter that one rule names.
    host.sh(&format!("iptables-save | sed -E 's/-m nfacct --nfacct-name +[^ ]+//' > {DIR}/kube-proxy.rules"));
}

/// Two hosts on a wire of their own, each with kube-proxy's rules and a pod.
struct Pair {
    hosts: [Host; 2],
    agents: Vec<Process>,
    pods: [Pod; 2],
}

impl Pair {
    fn new(network: &Network, cluster: &Cluster, first: u8, is_tunnelled: bool, has_agents: bool) -> Pair {
        let hosts = [first, first + 1].map(|n| network.host(n));
        hosts[0].sh(&format!("ip link add wire type veth peer wire netns {}", hosts[1].name));
        let mut agents = Vec::new();
        for (host, [own, peer]) in hosts.iter().zip([[first, first + 1], [first + 1, first]]) {
            let [address, peer_address] = [own, peer].map(|n| format!("198.19.{first}.{n}"));
            host.sh(&format!("ip address add {address}/24 dev wire; ip link set wire up"));
            host.sh(&format!("iptables-restore {DIR}/kube-proxy.rules"));
            if has_agents {
                cluster.enroll(host);
                cluster.add_peer(&host.name, &[&address], &[&format!("10.244.{own}.0/24")]);
                let routing = if is_tunnelled { "--routing vxlan" } else { "" };
                agents.push(host.start_agent(&format!("run --mode kubelet --cluster-cidr {CLUSTER_CIDR} {routing}")));
            } else {
                lay_out_flannel(host, own, peer, [&address, &peer_address], is_tunnelled);
            }
        }
        let pods = hosts.each_ref().map(|host| host.cni_pod(&format!("pod-{}", host.name)));
        wait("the pods to reach each other", || pods[0].ping(&pods[1].ip));
        Pair { hosts, agents, pods }
    }
}

fn lay_out_flannel(host: &Host, own: u8, peer: u8, [address, peer_address]: [&str; 2], is_tunnelled: bool) {
    let pods = format!("10.244.{own}.0/24");
    let ipam = json!({"type": "host-local", "ranges": [[{"subnet": pods}]]});
    let bridge = json!({"type": "bridge", "isDefaultGateway": true, "hairpinMode": true, "mtu": 1450, "ipam": ipam});
    let portmap = json!({"type": "portmap", "capabilities": {"portMappings": true}});
    let file = json!({"cniVersion": "0.3.1", "name": "cbr0", "plugins": [bridge, portmap]});
    write(&format!("{}{CNI_FILE}", host.dir), file.to_string());
    host.install_cni_plugins("bridge host-local portmap");
    host.sh(&format!(
        "cd /proc/sys/net; echo 1 | tee ipv4/ip_forward bridge/bridge-nf-call-iptables
         iptables -N FLANNEL-FWD; iptables -A FORWARD -j FLANNEL-FWD
         for side in -s -d; do iptables -A FLANNEL-FWD $side {CLUSTER_CIDR} -j ACCEPT; done
         iptables -t nat -A POSTROUTING -s {pods} -d {CLUSTER_CIDR} -j RETURN
         iptables -t nat -A POSTROUTING -s {CLUSTER_CIDR} -d {pods} -j RETURN
         iptables -t nat -A POSTROUTING -s {CLUSTER_CIDR} ! -d 224.0.0.0/4 -j MASQUERADE --random-fully"
    ));
    host.sh(&if is_tunnelled {
        format!(
            "ip link add flannel.1 address 02:0:0:0:0:{own} up type vxlan id 1 local {address} dev wire dstport 8472 nolearning
             ip address add 10.244.{own}.0/32 dev flannel.1
             ip neighbour add 10.244.{peer}.0 lladdr 02:0:0:0:0:{peer} dev flannel.1
             bridge fdb add 02:0:0:0:0:{peer} dev flannel.1 dst {peer_address}
             ip route add 10.244.{peer}.0/24 via 10.244.{peer}.0 dev flannel.1 onlink"
        )
    } else {
        format!("ip route add 10.244.{peer}.0/24 via {peer_address}")
    });
}

/// One thread holds both ends, and a veth delivers within the sender's system call. So that thread's CPU time has all
/// the work of both pods and both hosts. Returns the median of each pair, and that of their ratio.
fn requests(pairs: [&Pair; 2]) -> ([Duration; 2], f64) {
    let connections = pairs.map(|Pair { pods: [client, server], .. }| {
        let listener = server.listen("0.0.0.0:7000");
        let ends =
            [client.inside(|| TcpStream::connect((server.ip.as_str(), 7000)).unwrap()), listener.accept().unwrap().0];
        ends.iter().for_each(|end| end.set_nodelay(true).unwrap());
        ends
    });
    let now = || Duration::from(clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).unwrap());
    let exchange = |[client, server]: &[TcpStream; 2]| {
        let (start, mut message) = (now(), [0; 64]);
        for _ in 0..EXCHANGES {
            for (mut from, mut to) in [(client, server), (server, client)] {
                from.write_all(&message).unwrap();
                to.read_exact(&mut message).unwrap();
            }
        }
        (now() - start) / EXCHANGES
    };
    let rounds = Vec::from_iter((0..ROUNDS).map(|_| connections.each_ref().map(exchange)));
    let mut shares = Vec::from_iter(rounds.iter().map(|[ours, theirs]| ours.div_duration_f64(*theirs)));
    shares.sort_by(f64::total_cmp);
    ([0, 1].map(|pair| median(rounds.iter().map(|round| round[pair]))), shares[ROUNDS / 2])
}

fn additions(pairs: [&Pair; 2], table: &mut Table) {
    for (kind, has_host_port, target) in [("a pod", false, "≤ 0.6"), ("a pod with a hostPort", true, "≤ 0.4")] {
        let [ours, theirs] = pairs.map(|Pair { hosts: [host, _], agents, .. }| {
            let names = (0..PODS).map(|n| format!("{}-{has_host_port}-{n}", host.name));
            let pods = Vec::from_iter(names.map(|name| Host::isolated(&name)));
            let plugins = host.run(&format!("cat {CNI_FILE}")).json()["plugins"].as_array().unwrap().clone();
            let agents_cpu = || {
                agents.first().map_or(Duration::ZERO, |agent| {
                    sleep(Duration::from_secs(3));
                    let usage = agent.usage();
                    usage.cpu + usage.children_cpu
                })
            };
            let (before, mut plugins_cpu) = (agents_cpu(), Duration::ZERO);
            for (pod, port) in pods.iter().zip(8000..) {
                let ports = Vec::from_iter(
                    has_host_port.then(|| json!({"hostPort": port, "containerPort": 80, "protocol": "tcp"})),
                );
                plugins_cpu += add(host, &pod.name, &plugins, &ports.into());
                // So that the agent handles each pod by itself.
                sleep(Duration::from_millis(200));
            }
            (plugins_cpu + agents_cpu() - before) / u32::from(PODS)
        });
        table.add(&format!("CPU to add {kind}, with the agent's share"), "", time(ours));
        table.add(&format!("… with `bridge`, `host-local` and `portmap`, for {kind}"), "", time(theirs));
        table.add(&format!("… ratio to those, for {kind}"), target, ratio(ours, theirs));
    }
}

/// The plugins' CPU time, less that of the shell that starts each.
fn add(host: &Host, pod: &str, plugins: &[Value], ports: &Value) -> Duration {
    let timed = |script: &str| {
        let used = || {
            let usage = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
            Duration::from_micros((usage.user_time() + usage.system_time()).num_microseconds() as u64)
        };
        let before = used();
        (host.sh(script), used() - before)
    };
    let (mut result, mut cpu) = (Value::Null, Duration::ZERO);
    for mut config in plugins.iter().cloned() {
        (config["name"], config["cniVersion"], config["prevResult"]) = (json!("cbr0"), json!("0.3.1"), result);
        config["runtimeConfig"] = json!({"portMappings": ports});
        let (printed, used) = timed(&cni_command("ADD", pod, &config));
        result = printed.parse().unwrap();
        cpu += used.saturating_sub(timed(":").1);
    }
    cpu
}
