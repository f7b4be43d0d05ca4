//! Twenty dual-stack standalone agents, each with a pod, on both sides of the router, and what is true of each.

use std::collections::HashSet;
use std::io::{Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

use lab::*;

pub const SIZE: usize = 20;
const BESIDE_THE_API: usize = 14;
/// These live through the whole run, so that a leak would show.
pub const NEVER_KILLED: [usize; 3] = [0, 1, SIZE - 1];
pub const PROBE_PORT: u16 = 7000;
const METRICS: &str = "127.0.0.1:9107";
/// What the server's name resolves to.
pub const API_ADDRESSES: [&str; 2] = [API_IP, "192.0.2.3"];

/// Routes of another daemon's, inside the cluster ranges and outside. Nothing in the run touches their link.
pub const FOREIGN_ROUTES: [&str; 5] = [
    "10.244.200.0/24 dev side0 proto 12",
    "fd00:244:0:c8::/64 dev side0 proto 12",
    "203.0.113.0/24 dev side0 proto 12",
    "10.244.1.0/24 dev side0 table 100 proto 107",
    "fd00:244:0:1::/64 dev side0 table 100 proto 107",
];

pub struct Member {
    pub proxy: Proxy,
    pub agent: Option<Process>,
    /// Takes the log of every agent of this member.
    pub log: LogPipe,
    pub pod: Pod,
    /// In the pod. It sends and receives the datagrams that prove that pods reach each other.
    pub probe: UdpSocket,
    /// The last part of its IPv4 and its IPv6 address.
    pub host_parts: [usize; 2],
    /// Numbers its pod CIDRs.
    pub slot: usize,
    /// Whether a fault has damaged its stored peer list since that was last seen whole.
    pub has_damaged_list: bool,
    /// The UID of the Node that was given the foreign label.
    pub labelled: Value,
    kubeconfig: String,
}

pub struct Fleet {
    pub network: Network,
    pub cluster: Arc<Cluster>,
    pub dns: Dns,
    /// Outside the cluster range, on the control plane's host.
    pub outside: UdpSocket,
    pub webhook: Option<DeadWebhook>,
    pub hosts: Arc<Vec<Host>>,
    pub members: Vec<Member>,
    /// For each member, how many faults keep it from the API server.
    pub obstacles: Arc<[AtomicI32; SIZE]>,
    /// The last part of the canaries' addresses.
    canary_part: usize,
}

pub fn is_far(member: usize) -> bool {
    member >= BESIDE_THE_API
}

/// What the IPv4 and IPv6 addresses on one side of the router begin with.
pub fn prefixes(far: bool) -> [&'static str; 2] {
    if far { ["198.51.100.", "2001:db8:1::"] } else { ["192.0.2.", "2001:db8::"] }
}

impl Fleet {
    pub fn start() -> Self {
        let network = Network::new();
        let cluster = Cluster::start(&network);
        cluster.let_nodes_watch_nodes();
        cluster.apply_records();
        let outside = UdpSocket::bind(("::", PROBE_PORT)).unwrap();
        outside.set_nonblocking(true).unwrap();
        let attach =
            |member| if is_far(member) { Network::far_host } else { Network::host }(&network, member as u8 + 1);
        let hosts: Vec<_> = (0..SIZE).map(attach).collect();
        network.add_api_address(API_ADDRESSES[1]);
        let dns = Dns::start(&hosts, &API_ADDRESSES);
        let members = hosts.iter().enumerate().map(|(member, host)| {
            host.add_nic("side0", &[]);
            host.sh(&FOREIGN_ROUTES.map(|route| format!("ip route add {route}")).join(";"));
            host.sh(&format!("mount -t tmpfs -o size=256k tmpfs {}", host.state_dir));
            let proxy = Proxy::start(&cluster);
            let kubeconfig = Dns::use_name(&proxy.redirect(&cluster.node_kubeconfig(&host.name)));
            let slot = member + 1;
            let addresses = [format!("10.244.{slot}.2"), format!("fd00:244:0:{slot:x}::2")];
            let pod = host.add_pod(&format!("p{slot}"), &addresses.each_ref().map(String::as_str));
            let probe = pod.inside(|| UdpSocket::bind(("::", PROBE_PORT)).unwrap());
            probe.set_nonblocking(true).unwrap();
            let host_parts = [member + 11; 2];
            Member {
                proxy,
                agent: None,
                log: LogPipe::new(host),
                pod,
                probe,
                host_parts,
                slot,
                has_damaged_list: false,
                labelled: Value::Null,
                kubeconfig,
            }
        });
        let members = members.collect();
        let obstacles = Arc::new([const { AtomicI32::new(1) }; SIZE]);
        let mut fleet = Self {
            network,
            cluster: cluster.into(),
            dns,
            outside,
            webhook: None,
            hosts: hosts.into(),
            members,
            obstacles,
            canary_part: 200,
        };
        for far in [false, true] {
            let (name, ip, cidr) = fleet.canary(far);
            fleet.cluster.add_peer(&name, &[&ip], &[&cidr]);
        }
        (0..SIZE).for_each(|member| fleet.start_agent(member));
        fleet
    }

    pub fn start_agent(&mut self, member: usize) {
        let (host, Member { agent, kubeconfig, log, .. }) = (&self.hosts[member], &mut self.members[member]);
        if agent.is_none() {
            *agent = Some(host.start_agent(&format!(
                "run --mode standalone --cluster-cidr 10.244.0.0/16,fd00:244::/56 --node-labels soak.example/ours=yes \
                 --masquerade --kubeconfig {kubeconfig} --state-dir {} --metrics-address {METRICS} 2>{}",
                host.state_dir, log.path
            )));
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

    pub fn log(&self, member: usize) -> String {
        self.members[member].log.resume();
        let log = self.members[member].log.reader.log();
        let lines: Vec<_> = log.lines().filter(|line| !line.is_empty()).collect();
        lines[lines.len().saturating_sub(40)..].join("\n")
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

    pub fn pod_cidrs(&self, member: usize) -> [String; 2] {
        let slot = self.members[member].slot;
        [format!("10.244.{slot}.0/24"), format!("fd00:244:0:{slot:x}::/64")]
    }

    pub fn pod_addresses(&self, member: usize) -> [String; 2] {
        let slot = self.members[member].slot;
        [format!("10.244.{slot}.2"), format!("fd00:244:0:{slot:x}::2")]
    }

    /// What deleting the pods of a Node with new pod CIDRs comes to.
    pub fn replace_pods(&mut self, swapped: &HashSet<usize>) {
        for &member in swapped {
            let [v4, v6] = self.pod_addresses(member);
            self.hosts[member].renumber_pod(&mut self.members[member].pod, &[&v4, &v6]);
        }
    }

    /// The name, address and pod CIDR of the hostless Node on one side of the router.
    pub fn canary(&self, far: bool) -> (String, String, String) {
        let slot = 250 + usize::from(far);
        (format!("canary-{slot}"), format!("{}{}", prefixes(far)[0], self.canary_part), format!("10.244.{slot}.0/24"))
    }

    /// Only an agent whose watch works can follow this.
    pub fn move_canaries(&mut self) {
        self.canary_part = 200 + (self.canary_part + 1) % 50;
        for far in [false, true] {
            let (name, ip, _) = self.canary(far);
            let status = peer(&name, &[&ip], &[])["status"].take();
            self.cluster.patch(&format!("/api/v1/nodes/{name}/status"), &json!({"status": status}));
        }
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

    /// Ends the faults under which the cluster had to converge. Damaged files stay.
    pub fn mend(&mut self) {
        self.network.deaden_api_address(None);
        self.dns.delay(Duration::ZERO);
        if let Some(webhook) = self.webhook.take() {
            webhook.remove(&self.cluster);
        }
        self.members.iter().for_each(|member| member.log.resume());
        for host in self.hosts.iter() {
            host.sh(&format!("mount -o remount,rw {0}; rm -f {0}/filler", host.state_dir));
        }
    }
}
