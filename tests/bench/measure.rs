//! The measurements at one cluster size.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use lab::*;

use crate::route_events::{ADDED, DELETED, RouteEvents};
use crate::table::{Table, mib, ratio, time};

const REPEATS: usize = 5;
const UPDATES: usize = 500;
pub const OWN_CIDR: &str = "10.128.1.0/24";
const CLEAR: &str = "ip link del kube-vxlan4 2>/dev/null || true";
const NODE: &str = "system:node:n1";

pub struct Bench<'a> {
    pub cluster: &'a Cluster,
    pub host: &'a Host,
    pub peers: usize,
    pub table: &'a mut Table,
}

pub fn median(values: impl IntoIterator<Item = Duration>) -> Duration {
    let mut values = Vec::from_iter(values);
    values.sort();
    values[values.len() / 2]
}

/// Waits until the agent has had nothing to do for a second, and returns its CPU time.
fn settle(agent: &Process) -> Duration {
    loop {
        let before = agent.usage().cpu;
        sleep(Duration::from_secs(1));
        if agent.usage().cpu == before {
            return before;
        }
    }
}

/// The agent's CPU time for `work` and its aftermath.
pub fn cost(agent: &Process, work: impl FnOnce()) -> Duration {
    let before = agent.usage().cpu;
    work();
    settle(agent) - before
}

/// Moves the host to another address, and returns how long the Node took to show it.
pub fn replace_address(cluster: &Cluster, host: &Host) -> Duration {
    let old = cluster.addresses(&host.name, "InternalIP").remove(0);
    let new = format!("198.18.0.{}", old.rsplit('.').next().unwrap().parse::<u8>().unwrap() ^ 64);
    let commands = format!(
        "address del {old}/16 dev eth0\naddress add {new}/16 dev eth0
         route add default via 198.18.0.1\nroute add {API_IP} via 198.18.0.2\n"
    );
    let (batch, start) = (write(&format!("{}/replace.batch", host.dir), commands), Instant::now());
    host.sh(&format!("exec ip -batch {batch}"));
    while cluster.addresses(&host.name, "InternalIP") != [new.as_str()] {
        assert!(start.elapsed().as_secs() < 180, "{} never published {new}", host.name);
        sleep(Duration::from_millis(2).max(start.elapsed() / 50));
    }
    start.elapsed()
}

impl Bench<'_> {
    /// Starts the agent as on a new host, and returns it with the time until it has every route.
    pub fn cold_start(&self, flags: &str) -> (Process, Duration) {
        self.host.sh(&format!("{CLEAR}; ip route flush table all proto 107; rm -f {}/peers.json", self.host.state_dir));
        let others = self.host.ip_json("-4 route show table all").len();
        let start = Instant::now();
        let settings = format!("--cluster-cidr {CROWD_CIDR} --pod-cidr {OWN_CIDR} {flags}");
        let agent = self.host.start_agent(&format!("run --mode standalone {settings}"));
        // Beside the peers' come one for our own range, one that answers probes, and one for a tunnel's address.
        let own = if flags.contains("vxlan") { 3 } else { 2 };
        let took = self.wait_for_routes(others + self.peers + own, start);
        assert_eq!(self.host.agent_routes().len(), self.peers + 1);
        (agent, took)
    }

    /// The cheapest count that the kernel offers. Main and local share one trie.
    fn count_routes(&self) -> usize {
        let statistics = read(&format!("/proc/{}/net/fib_triestat", self.host.pid()));
        statistics.split("Prefixes:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
    }

    fn wait_for_routes(&self, count: usize, start: Instant) -> Duration {
        while self.count_routes() < count {
            assert!(start.elapsed().as_secs() < 120, "the routes never came");
            sleep(Duration::from_millis(1).max(start.elapsed() / 100));
        }
        start.elapsed()
    }

    /// Takes the uplink down and up under a running agent, and returns the time until all routes are back.
    pub fn flap_uplink(&self) -> Duration {
        let count = self.count_routes();
        self.host.sh("ip link set eth0 down");
        let start = Instant::now();
        self.host.sh(&format!(
            "ip link set eth0 up; ip route add default via 198.18.0.1; ip route add {API_IP} via 198.18.0.2"
        ));
        self.wait_for_routes(count, start)
    }

    /// Clears the host, and returns a script that routes all peers there with `ip -batch`.
    pub fn prepare_batch(&self, host: &Host, is_tunnelled: bool) -> String {
        let (mut batch, mut forwarding) = (String::new(), String::new());
        if is_tunnelled {
            batch += "link add kube-vxlan4 up type vxlan id 107 dstport 8473 nolearning\n";
        }
        for (number, (_, ip, cidr)) in (0..self.peers).map(crowd_member).enumerate() {
            if is_tunnelled {
                let (gateway, mac) =
                    (cidr.trim_end_matches("/24"), format!("6a:0:0:0:{:x}:{:x}", number >> 8, number & 255));
                batch += &format!("neighbour add {gateway} lladdr {mac} dev kube-vxlan4\n");
                batch += &format!("route add {cidr} via {gateway} dev kube-vxlan4 onlink\n");
                forwarding += &format!("fdb add {mac} dev kube-vxlan4 dst {ip}\n");
            } else {
                batch += &format!("route add {cidr} via {ip} proto 99\n");
            }
        }
        let batch = write("routes.batch", batch);
        let bridge =
            if is_tunnelled { format!("bridge -batch {}", write("fdb.batch", forwarding)) } else { String::new() };
        host.sh(&format!("{CLEAR}; ip route flush proto 99"));
        format!("ip -batch {batch}; {bridge}")
    }

    /// One curl of the Node list and one `ip -batch`, with nothing counted for getting from the one to the other.
    fn plain_tools(&self, host: &Host, is_tunnelled: bool) -> Duration {
        let batch = self.prepare_batch(host, is_tunnelled);
        let identity = self.cluster.certificate("system:node:n2", &["system:nodes"], Duration::from_secs(3600));
        let identity = write("plain.pem", identity.certificate + &identity.key);
        let curl = format!("curl -sSf --cacert {} --cert {identity} -o /dev/null", self.cluster.ca_file);
        let start = Instant::now();
        host.sh(&format!("{curl} {API_URL}/api/v1/nodes; {batch}"));
        start.elapsed()
    }

    /// The median times of the agent, the tools and the server's CPU, and the last agent, still running.
    fn race(&self, plain: &Host, flags: &str) -> ([Duration; 3], Process) {
        self.cluster.enroll(self.host);
        // Registers the Node and writes its record, as is so at every start but a host's first.
        let (first, _) = self.cold_start(flags);
        settle(&first);
        let (mut ours, mut theirs, mut server, mut last) = (Vec::new(), Vec::new(), Vec::new(), first);
        for _ in 0..REPEATS {
            last.stop();
            theirs.push(self.plain_tools(plain, flags.contains("vxlan")));
            let before = self.cluster.apiserver_usage().cpu;
            let (agent, took) = self.cold_start(flags);
            server.push(self.cluster.apiserver_usage().cpu - before);
            ours.push(took);
            last = agent;
        }
        ([ours, theirs, server].map(median), last)
    }

    pub fn other_starts(&mut self, plain: &Host) {
        for (kind, flags, has_records) in [("tunnelled", "--routing vxlan", true), ("without records", "", false)] {
            if !has_records {
                self.cluster.switch_records(false);
            }
            let ([ours, theirs, _], agent) = self.race(plain, flags);
            settle(&agent);
            self.table.add(&format!("Start to all routes, {kind}"), "", time(ours));
            self.table.add(&format!("… ratio to the plain tools, {kind}"), "", ratio(ours, theirs));
            self.table.add(&format!("… peak memory, {kind}"), "", mib(agent.usage().peak_mib));
            let (cpu, _) = self.joins(&agent, has_records);
            self.table.add(&format!("… CPU for a peer joining or leaving, {kind}"), "", time(cpu));
            agent.stop();
        }
        self.cluster.switch_records(true);
    }

    /// Returns the agent of the last start, still running.
    pub fn start_against_plain_tools(&mut self, plain: &Host) -> Process {
        let ([ours, theirs, server], agent) = self.race(plain, "");
        self.table.add("Start to all routes", "", time(ours));
        self.table.add("… `curl` plus `ip -batch`", "", time(theirs));
        self.table.add("… ratio to those", "≤ 0.2 at 5000", ratio(ours, theirs));
        self.table.add("… the API server's CPU for one start", "", time(server));
        agent
    }

    pub fn idle(&mut self, agent: &Process, kubelet: Option<&Process>) {
        // Past the first heartbeat and the storing of the peer list.
        sleep(Duration::from_secs(12));
        let read =
            || (agent.usage(), kubelet.map(Process::usage), self.cluster.requests_by(NODE).len(), self.packets_sent());
        let before = read();
        sleep(Duration::from_secs(60));
        let after = read();
        let cpu = after.0.cpu - before.0.cpu;
        self.table.add("Peak memory since the start", "≤ 20 MiB", mib(after.0.peak_mib));
        self.table.add("Resident memory", "≤ 12 MiB at 50", mib(after.0.resident_mib));
        self.table.add("… of that, not mapped from files", "", mib(after.0.anonymous_mib));
        if let Some(kubelet) = after.1 {
            self.table.add("… the kubelet's memory", "", mib(kubelet.resident_mib));
        }
        self.table.add("Idle CPU a minute", "", time(cpu));
        if let Some((before, after)) = before.1.zip(after.1) {
            self.table.add("… the kubelet's CPU", "", time(after.cpu - before.cpu));
            self.table.add("… ratio to the kubelet's CPU", "≤ 1/30", ratio(cpu, after.cpu - before.cpu));
        }
        self.table.add("Idle requests a minute", "≤ 7", (after.2 - before.2).to_string());
        self.table.add("Idle packets sent a minute", "flat", (after.3.all - before.3.all).to_string());
        self.table.add("… of those, probes", "flat", (after.3.echoes - before.3.echoes).to_string());
    }

    fn update_statuses(&self, count: usize) {
        (0..count).for_each(|update| self.cluster.update_crowd_status(update % self.peers));
    }

    pub fn peers_change(&mut self, agent: &Process) {
        let cpu = cost(agent, || self.update_statuses(UPDATES));
        self.table.add("CPU for a peer's status update", "", time(cpu / UPDATES as u32));
        let (cpu, delay) = self.joins(agent, true);
        self.table.add("CPU for a peer joining or leaving", "≤ 1.5 × that at 50", time(cpu));
        self.table.add("… from creating its Node to its route", "flat", time(delay));
    }

    /// The agent's CPU for one join or leave, and the time from a new Node to its route.
    fn joins(&self, agent: &Process, with_record: bool) -> (Duration, Duration) {
        const JOINS: u32 = 100;
        let (events, mut delays) = (RouteEvents::subscribe(self.host), Vec::new());
        let cpu = cost(agent, || {
            // Each has a name of its own, as an agent reads one Node only so often.
            for number in self.peers..self.peers + JOINS as usize {
                let (name, ip, cidr) = crowd_member(number);
                let mut node = peer(&name, &[&ip], &[&cidr]);
                node["metadata"]["annotations"] = json!({"kube-node-agent/network": crowd_announcement().to_string()});
                let start = Instant::now();
                let node = self.cluster.create("/api/v1/nodes", &node);
                delays.push(events.next(ADDED) - start);
                if with_record {
                    self.cluster.write_record(&node);
                }
                self.cluster.delete(&format!("/api/v1/nodes/{name}"));
                if with_record {
                    // The garbage collector's part.
                    self.cluster.delete(&format!("{RECORDS}/{name}"));
                }
                events.next(DELETED);
            }
        });
        (cpu / (2 * JOINS), median(delays))
    }

    pub fn deleted_route(&mut self, row: &str) {
        let events = RouteEvents::subscribe(self.host);
        let delays = (0..REPEATS).map(|peer| {
            sleep(Duration::from_millis(300));
            thread::scope(|scope| {
                // Not from the notice of the deletion, which may be read only once the route is back.
                let start = Instant::now();
                scope.spawn(|| self.host.sh(&format!("exec ip route del {}", crowd_member(peer).2)));
                events.next(ADDED) - start
            })
        });
        let delay = median(delays);
        self.table.add(row, "≤ 69 ms", time(delay));
    }

    pub fn replaced_address(&mut self, kubelet: impl FnOnce() -> Option<Duration>) {
        let ours = median((0..REPEATS).map(|_| {
            sleep(Duration::from_secs(1));
            let took = replace_address(self.cluster, self.host);
            wait_eq("the routes", self.peers + 1, || self.host.agent_routes().len());
            took
        }));
        self.table.add("Replaced address on the Node", "≤ 500 ms", time(ours));
        if let Some(theirs) = kubelet() {
            self.table.add("… the kubelet's time", "", time(theirs));
            self.table.add("… ratio to the kubelet's time", "≤ 1/200", ratio(ours, theirs));
        }
    }

    /// Counts calls with strace, which slows the agent, so nothing is timed here.
    pub fn traffic(&mut self) {
        const TRACED: usize = 100;
        self.cluster.switch_records(false);
        let (agent, _) = self.cold_start("--log-level debug");
        settle(&agent);
        let strace = start("strace", &format!("strace -f -yy -e trace=network,read,write -s 0 -p {}", agent.pid()));
        strace.wait_for_log("attached");
        let plans = agent.count_in_log("planned");
        cost(&agent, || self.update_statuses(TRACED));
        strace.stop();
        assert!(strace.count_in_log("TCP") >= TRACED / 10, "strace saw no traffic");
        let calls = strace.count_in_log("NETLINK").to_string();
        self.table.add("Netlink calls for 100 status updates, without records", "0", calls);
        self.table.add("… planning passes", "0", (agent.count_in_log("planned") - plans).to_string());
        agent.stop();
        self.cluster.switch_records(true);
    }
}
