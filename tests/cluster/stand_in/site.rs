//! Workers with kube-proxy and a real pod each, and what those pods can do.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::thread;
use std::time::{Duration, Instant};

use lab::*;

use crate::support::*;

/// The source ports of the hosts' own connections. Faults spare those to the API server, or no agent could report.
pub const HOSTS_PORTS: &str = "20000-20199";
/// In seconds, from a fault to `status`.
pub const DEADLINE: u64 = 90;
const API_SERVICE: &str = "10.96.0.1";
const PATIENCE: Duration = Duration::from_secs(2);
/// Fills a pod's packet in IPv6.
const DATAGRAM_BYTES: usize = 1430 - 48;

pub struct Worker<'a> {
    pub host: &'a Host,
    pub settings: String,
    pub agent: Process,
    pub proxy: Process,
    pub pod: Pod,
}

pub struct Site<'a> {
    pub cluster: &'a Cluster,
    pub router: &'a Host,
    pub workers: Vec<Worker<'a>>,
}

/// n1 and n2 share a subnet, and n3 is behind the router. `flags` go to their agents.
pub fn with_site(flags: [&str; 3], scenario: impl FnOnce(&Site)) {
    let Rig { network, cluster, hosts, .. } = &Rig::new([Near(1), Near(2), Far(3)]);
    let plans = Vec::from_iter(hosts.iter().zip(flags).zip(["nftables", "iptables", "nftables"]));
    let workers = for_each(&plans, |((host, flags), proxy_mode)| Worker::start(cluster, host, flags, proxy_mode));
    let site = Site { cluster, router: &network.router, workers };
    site.wait_all_well();
    scenario(&site);
}

impl<'a> Worker<'a> {
    pub fn start(cluster: &Cluster, host: &'a Host, flags: &str, proxy_mode: &str) -> Worker<'a> {
        host.sh(&format!("echo {} > /proc/sys/net/ipv4/ip_local_port_range", HOSTS_PORTS.replace('-', " ")));
        host.sh("echo 1 > /proc/sys/net/ipv4/tcp_tw_reuse");
        if cluster.node(&host.name).is_null() {
            register(cluster, &host.name, both(host));
        }
        let settings = format!("{WORKER} {flags}");
        let proxy = host.start("kube-proxy", &cluster.kube_proxy(proxy_mode, RANGES));
        let agent = host.start_agent(&format!("run {settings}"));
        let pod = host.cni_pod(&format!("{}-pod-{}", host.name, fastrand::u16(..)));
        serve_echoes(&pod);
        Worker { host, settings, agent, proxy, pod }
    }
}

impl Site<'_> {
    /// The connections that fail twice running: those of each pod, and those of each host to its own pod.
    pub fn failures(&self) -> Vec<String> {
        type Attempt = fn(SocketAddr) -> io::Result<()>;
        let mut attempts: Vec<(&Host, &str, u16, &str, Attempt)> = Vec::new();
        for Worker { host, pod, .. } in &self.workers {
            let others = self.workers.iter().filter(|other| other.host.name != host.name);
            for address in others.flat_map(|other| both(&other.pod)) {
                attempts.push((pod, address, PORT, "TCP", exchange_stream));
                attempts.push((pod, address, PORT, "UDP", exchange_datagram));
            }
            attempts.extend([(API_IP, 6443), (API_SERVICE, 443)].map(|(to, port)| (pod, to, port, "TCP", knock as _)));
            attempts.extend(both(pod).map(|address| (*host, address, PORT, "TCP", knock as _)));
        }
        let failures = for_each(&attempts, |(from, address, port, protocol, attempt)| {
            let to = SocketAddr::new(address.parse().unwrap(), *port);
            from.inside(|| attempt(to).or_else(|_| attempt(to))).err().map(|_| format!("{} {protocol} {to}", from.name))
        });
        failures.into_iter().flatten().collect()
    }

    /// The entries of `status` that have a problem.
    pub fn problems(&self) -> Vec<Value> {
        let status = self.router.run_agent(&format!("status -o json --kubeconfig {}", self.cluster.admin_kubeconfig));
        let mut nodes = status.json()["nodes"].as_array().unwrap().clone();
        nodes.retain(|node| node["state"] == "problem");
        assert_eq!(status.ok(), nodes.is_empty());
        nodes
    }

    /// Waits until `status` shows a problem on one of the `nodes`, with these facts in its reason or its message.
    #[track_caller]
    pub fn wait_problem(&self, since: Instant, nodes: &[&str], facts: &[&str]) -> Value {
        loop {
            let is_late = since.elapsed().as_secs() >= DEADLINE;
            let problems = self.problems();
            let fits = |it: &&Value| {
                let said = format!("{} {}", it["reason"], it["problem"].as_str().unwrap());
                nodes.iter().any(|node| it["node"] == *node) && facts.iter().all(|fact| said.contains(fact))
            };
            if let Some(problem) = problems.iter().find(fits) {
                return problem.clone();
            }
            assert!(!is_late, "not within {DEADLINE} s: {facts:?} on {nodes:?}, but {problems:#?}");
            thread::sleep(Duration::from_secs(1));
        }
    }

    #[track_caller]
    pub fn wait_all_well(&self) {
        wait_eq("the connections that fail", [""; 0], || self.failures());
        self.workers.iter().for_each(|worker| drop(wait_reason(self.cluster, &worker.host.name, "ProbesPass")));
        wait_eq("the problems", [""; 0], || self.problems());
    }
}

/// Sends back what comes to [`PORT`], until the test ends.
fn serve_echoes(pod: &Pod) {
    let listener = pod.listen(&format!("[::]:{PORT}"));
    thread::spawn(move || {
        while let Ok((stream, _)) = listener.accept() {
            stream.set_read_timeout(Some(PATIENCE)).unwrap();
            thread::spawn(move || io::copy(&mut &stream, &mut &stream));
        }
    });
    let socket = pod.inside(|| UdpSocket::bind(("::", PORT)).unwrap());
    thread::spawn(move || {
        let mut datagram = [0; DATAGRAM_BYTES];
        while let Ok((length, caller)) = socket.recv_from(&mut datagram) {
            socket.send_to(&datagram[..length], caller).ok();
        }
    });
}

fn knock(to: SocketAddr) -> io::Result<()> {
    TcpStream::connect_timeout(&to, PATIENCE).map(drop)
}

fn exchange_stream(to: SocketAddr) -> io::Result<()> {
    let mut stream = TcpStream::connect_timeout(&to, PATIENCE)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(&[0; 4000])?;
    stream.read_exact(&mut [0; 4000])
}

fn exchange_datagram(to: SocketAddr) -> io::Result<()> {
    let socket = UdpSocket::bind(if to.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.send_to(&[0; DATAGRAM_BYTES], to)?;
    socket.recv(&mut [0; DATAGRAM_BYTES]).map(drop)
}
