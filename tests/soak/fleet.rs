//! Twenty dual-stack hosts on both sides of the router, two controllers and a crowd of Nodes, and what is true of each.

use std::io::{Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

use lab::*;

use super::pods::Pods;

pub const SIZE: usize = 20;
const BESIDE_THE_API: usize = 14;
/// These live through the whole run, so that a leak would show.
pub const NEVER_KILLED: [usize; 3] = [0, 1, SIZE - 1];
pub const PROBE_PORT: u16 = 7000;
const METRICS: &str = "127.0.0.1:9107";
/// What the server's name resolves to.
pub const API_ADDRESSES: [&str; 2] = [API_IP, "192.0.2.3"];
/// Nodes with records and no host. With these there are more than 64.
pub const CROWD: Range<usize> = 0..48;
/// The numbers that canaries take in turn.
const CANARIES: Range<usize> = CROWD.end..250;
/// In the standalone agents' `nodeLabels`.
pub const OWN_LABEL: &str = "soak.example/ours";
pub const HOSTLESS_LABEL: &str = "soak.example/hostless";

/// They hold 24 blocks, so a deleted Node's block soon goes to another.
const POD_RANGES: &str = "[{cidr: '10.244.0.0/20,fd00:244::/60'}, {cidr: '10.99.0.0/21,fd00:99::/61'}]";
pub const IPV4_RANGES: &str = "10.244.0.0/16, 10.129.0.0/16";
pub const IPV6_RANGES: &str = "fd00:244::/48, fd00:99::/48";
/// A further range, narrow and wide.
pub const EDITED_RANGE: [&str; 2] = ["10.99.0.0/16", "10.98.0.0/15"];
pub const LOW_MTU: &str = "1400";

/// Routes of another daemon's, inside the cluster ranges and outside. Nothing in the run touches their link.
pub const FOREIGN_ROUTES: [&str; 5] = [
    "10.244.200.0/24 dev side0 proto 12",
    "fd00:244:0:c8::/64 dev side0 proto 12",
    "203.0.113.0/24 dev side0 proto 12",
    "10.244.1.0/24 dev side0 table 100 proto 107",
    "fd00:244:0:1::/64 dev side0 table 100 proto 107",
];

/// As an operator would write /etc/nftables.conf.
const OWN_FIREWALL: &str = "flush ruleset
table inet filter {
    chain input {
        type filter hook input priority 0; policy drop
        ct state established,related accept; iif lo accept; meta l4proto { icmp, ipv6-icmp } accept
    }
    chain forward { type filter hook forward priority 0; policy drop; }
}
";

/// The part of the cluster's settings that is edited.
#[derive(Default)]
pub struct Settings {
    pub tunnels_all: bool,
    pub has_low_mtu: bool,
    pub has_wide_range: bool,
}

impl Settings {
    pub fn edited_range(&self) -> &'static str {
        EDITED_RANGE[usize::from(self.has_wide_range)]
    }

    pub fn text(&self) -> String {
        format!(
            "clusterCIDR: {IPV4_RANGES}, {}, {IPV6_RANGES}\npodRanges: {POD_RANGES}\nrouting: {}\n{}",
            self.edited_range(),
            if self.tunnels_all { "vxlan" } else { "auto" },
            if self.has_low_mtu { format!("mtu: {LOW_MTU}\n") } else { String::new() }
        )
    }
}

pub struct Member {
    pub proxy: Proxy,
    pub agent: Option<Process>,
    /// Takes the log of every agent of this member.
    pub log: LogPipe,
    /// It lasts as long as the Node keeps its pod CIDRs.
    pub resident: Pod,
    /// In that pod. It sends and receives the datagrams that prove that pods reach each other.
    pub probe: UdpSocket,
    /// The last part of its IPv4 and its IPv6 address.
    pub host_parts: [usize; 2],
    /// Its Node's pod CIDRs, when that was last read.
    pub blocks: Vec<String>,
    /// Whether a fault has damaged its stored peer list since that was last seen whole.
    pub has_damaged_list: bool,
    /// The UID of the Node that was given the foreign label.
    pub labelled: Value,
}

pub struct Fleet {
    pub network: Network,
    pub cluster: Arc<Cluster>,
    pub dns: Dns,
    /// Outside the cluster range, on the control plane's host.
    pub outside: UdpSocket,
    pub webhook: Option<DeadWebhook>,
    pub settings: Settings,
    pub controllers: Vec<Process>,
    pub hosts: Arc<Vec<Host>>,
    pub members: Vec<Member>,
    pub pods: Arc<Pods>,
    /// For each member, how many faults keep it from the API server.
    pub obstacles: Arc<[AtomicI32; SIZE]>,
    /// Two Nodes of the crowd's kind, of which the first has a record.
    pub canaries: [usize; 2],
}

pub fn is_far(member: usize) -> bool {
    member >= BESIDE_THE_API
}

/// The others are workers.
pub fn is_standalone(member: usize) -> bool {
    member % 5 == 1
}

fn has_ufw(member: usize) -> bool {
    member % 7 == 2
}

fn has_own_firewall(member: usize) -> bool {
    matches!(member % 7, 3 | 5)
}

/// What the IPv4 and IPv6 addresses on one side of the router begin with.
pub fn prefixes(far: bool) -> [&'static str; 2] {
    if far { ["198.51.100.", "2001:db8:1::"] } else { ["192.0.2.", "2001:db8::"] }
}

impl Member {
    fn new(member: usize, host: &Host, cluster: &Cluster) -> Member {
        host.add_nic("side0", &[]);
        host.sh(&FOREIGN_ROUTES.map(|route| format!("ip route add {route}")).join(";"));
        if has_ufw(member) {
            Firewall::Ufw.install(host);
            Firewall::Ufw.start(host);
        } else if has_own_firewall(member) {
            host.sh(&format!("nft -f {}", write(&format!("{}/etc/nftables.conf", host.dir), OWN_FIREWALL)));
        }
        host.sh("mount -t tmpfs -o size=256k tmpfs /var/lib/kube-node-agent");
        let proxy = Proxy::start(cluster);
        let kubeconfig = Dns::use_name(&proxy.redirect(&cluster.node_kubeconfig(&host.name)));
        if is_standalone(member) {
            let ranges = format!("{IPV4_RANGES}, {}, {IPV6_RANGES}", EDITED_RANGE[0]);
            let file = format!(
                "mode: standalone\nkubeconfig: {kubeconfig}\ncniConfDir: /etc/cni/net.d\nclusterCIDR: {ranges}\n\
                 nodeLabels: {OWN_LABEL}=kept"
            );
            write(&format!("{}/etc/kube-node-agent/config.yaml", host.dir), file);
        } else {
            write(&format!("{}/etc/kubernetes/kubelet.conf", host.dir), read(&kubeconfig));
        }
        let resident = Host::isolated(&Pods::name(member, 0));
        let probe = resident.inside(|| UdpSocket::bind(("::", PROBE_PORT)).unwrap());
        probe.set_nonblocking(true).unwrap();
        Member {
            proxy,
            agent: None,
            log: LogPipe::new(host),
            resident,
            probe,
            host_parts: [member + 11; 2],
            blocks: Vec::new(),
            has_damaged_list: false,
            labelled: Value::Null,
        }
    }
}

impl Fleet {
    pub fn start() -> Self {
        let network = Network::new();
        let cluster = Cluster::start(&network);
        cluster.administer("for part in '' controller; do kube-node-agent manifests $part | kubectl apply -f -; done");
        cluster.apply_records();
        cluster.share_settings(&Settings::default().text());
        let outside = UdpSocket::bind(("::", PROBE_PORT)).unwrap();
        outside.set_nonblocking(true).unwrap();
        let attach =
            |member| if is_far(member) { Network::far_host } else { Network::host }(&network, member as u8 + 1);
        let hosts: Arc<Vec<Host>> = Arc::new((0..SIZE).map(attach).collect());
        network.add_api_address(API_ADDRESSES[1]);
        let mut fleet = Self {
            dns: Dns::start(hosts.iter(), &API_ADDRESSES),
            members: hosts.iter().enumerate().map(|(member, host)| Member::new(member, host, &cluster)).collect(),
            pods: Arc::new(Pods::new(hosts.clone())),
            network,
            cluster: cluster.into(),
            outside,
            webhook: None,
            settings: Settings::default(),
            controllers: Vec::new(),
            hosts,
            obstacles: Arc::new([const { AtomicI32::new(1) }; SIZE]),
            canaries: [CANARIES.start, CANARIES.start + 1],
        };
        CROWD.for_each(|number| fleet.add_hostless(number, true));
        fleet.add_canaries();
        fleet.start_controllers();
        (0..SIZE).for_each(|member| fleet.start_agent(member));
        fleet
    }

    pub fn start_controllers(&mut self) {
        let kubeconfig = self.cluster.kubeconfig("kube-node-agent-controller", &[]);
        let command = format!("'{}' controller --kubeconfig {kubeconfig}", agent_binary());
        self.controllers = vec![start("controller", &command), start("controller", &command)];
    }

    pub fn start_agent(&mut self, member: usize) {
        let (host, Member { agent, log, .. }) = (&self.hosts[member], &mut self.members[member]);
        if agent.is_none() {
            *agent = Some(host.start_agent(&format!("run --metrics-address {METRICS} 2>{}", log.path)));
            self.obstruct(member, false);
        }
    }

    pub fn kill_agent(&mut self, member: usize) {
        if let Some(agent) = self.members[member].agent.take() {
            assert!(agent.is_running(), "the agent of n{} ended by itself:\n{}", member + 1, self.log(member));
            self.obstruct(member, true);
        }
    }

    pub fn obstruct(&self, member: usize, on: bool) {
        self.obstacles[member].fetch_add(if on { 1 } else { -1 }, Ordering::Relaxed);
    }

    fn log(&self, member: usize) -> String {
        self.members[member].log.resume();
        let log = self.members[member].log.reader.log();
        let lines: Vec<_> = log.lines().filter(|line| !line.is_empty()).collect();
        lines[lines.len().saturating_sub(40)..].join("\n")
    }

    pub fn fail(&self, member: usize, problem: &str) -> ! {
        panic!("n{}: {problem}\nIts log ends:\n{}", member + 1, self.log(member));
    }

    pub fn says_ready(&self, member: usize) -> bool {
        let ask = || {
            let mut stream = TcpStream::connect(METRICS)?;
            stream.set_read_timeout(Some(Duration::from_secs(5)))?;
            stream.write_all(b"GET /readyz HTTP/1.0\r\n\r\n")?;
            let mut status = [0; 12];
            stream.read_exact(&mut status).map(|()| status.ends_with(b"200"))
        };
        self.hosts[member].inside(ask).unwrap_or(false)
    }

    pub fn usage(&self, member: usize) -> Usage {
        self.members[member].agent.as_ref().unwrap().usage()
    }

    pub fn addresses(&self, member: usize) -> [String; 2] {
        [0, 1].map(|family| format!("{}{}", prefixes(is_far(member))[family], self.members[member].host_parts[family]))
    }

    /// Each member's Node, or null.
    pub fn nodes(&self) -> Vec<Value> {
        let nodes = self.cluster.list(&format!("/api/v1/nodes?labelSelector=!{HOSTLESS_LABEL}"));
        let of = |host: &Host| nodes.iter().find(|node| node["metadata"]["name"] == host.name).cloned();
        self.hosts.iter().map(|host| of(host).unwrap_or_default()).collect()
    }

    /// Does what a worker's kubelet would: it registers the Node, and keeps its addresses.
    pub fn act_as_kubelet(&self, member: usize, node: &Value) {
        let name = &self.hosts[member].name;
        let mut wanted = peer(name, &self.addresses(member).each_ref().map(String::as_str), &[]);
        if node.is_null() {
            wanted["status"]["conditions"] = json!([{"type": "Ready", "status": "True"}]);
            self.cluster.create("/api/v1/nodes", &wanted);
        } else if node["status"]["addresses"] != wanted["status"]["addresses"] {
            self.cluster.patch(&format!("/api/v1/nodes/{name}/status"), &json!({"status": wanted["status"]}));
        }
    }

    fn add_hostless(&self, number: usize, has_record: bool) {
        let (name, ip, cidr) = crowd_member(number);
        let mut node = peer(&name, &[&ip], &[&cidr]);
        node["metadata"]["labels"] = json!({HOSTLESS_LABEL: "true"});
        // The controller gives out only what every agent says that it routes.
        let agent =
            json!({"version": 1, "release": "0.3.0", "mode": "kubelet", "clusterCIDRs": ["10.0.0.0/8", "fd00::/8"]});
        node["metadata"]["annotations"] = json!({
            "kube-node-agent/network": crowd_announcement().to_string(),
            "kube-node-agent/agent": agent.to_string(),
        });
        let node = self.cluster.create("/api/v1/nodes", &node);
        if has_record {
            self.cluster.write_record(&node);
        }
    }

    fn add_canaries(&self) {
        self.add_hostless(self.canaries[0], true);
        self.add_hostless(self.canaries[1], false);
    }

    /// Only an agent whose watches have delivered all earlier changes can follow this.
    pub fn replace_canaries(&mut self) {
        let names = self.canaries.map(|number| crowd_member(number).0);
        names.iter().for_each(|name| self.cluster.delete(&format!("/api/v1/nodes/{name}")));
        self.cluster.delete(&format!("{RECORDS}/{}", names[0]));
        self.canaries = self.canaries.map(|number| CANARIES.start + (number + 2 - CANARIES.start) % CANARIES.len());
        self.add_canaries();
    }

    /// Sets what a network manager would after a link came up or a lease changed.
    pub fn configure_uplink(&self, member: usize) {
        let ([v4, v6], [prefix4, prefix6]) = (self.addresses(member), prefixes(is_far(member)));
        // While the link is down the routes fail, and they are set again when it comes up.
        self.hosts[member].sh(&format!(
            "ip address replace {v4}/24 dev eth0; ip address replace {v6}/64 dev eth0
             ip route replace default via {prefix4}1 || true; ip route replace default via {prefix6}1 || true"
        ));
    }

    /// Returns whether that has flushed all tables.
    pub fn reload_firewall(&self, member: usize) -> bool {
        let host = &self.hosts[member];
        if has_ufw(member) {
            Firewall::Ufw.reload(host);
        } else {
            host.sh(if has_own_firewall(member) { "nft -f /etc/nftables.conf" } else { "nft flush ruleset" });
        }
        !has_ufw(member)
    }

    /// Ends the faults under which the cluster had to converge. Damaged files stay.
    pub fn mend(&mut self) {
        self.network.deaden_api_address(None);
        self.dns.delay(Duration::ZERO);
        if let Some(webhook) = self.webhook.take() {
            webhook.remove(&self.cluster);
        }
        self.controllers.iter().for_each(|controller| controller.signal(Signal::SIGCONT));
        self.members.iter().for_each(|member| member.log.resume());
        for host in self.hosts.iter() {
            host.sh("cd /var/lib/kube-node-agent; mount -o remount,rw $PWD; rm -f filler");
        }
    }
}
