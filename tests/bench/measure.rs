//! The measurements at one cluster size.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use lab::*;

use crate::route_events::{ADDED, DELETED, RouteEvents};
use crate::table::{Table, bytes, mib, ratio, time};

const REPEATS: usize = 5;
const UPDATES: usize = 500;
pub const OWN_CIDR: &str = "10.128.1.0/24";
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
    fn cold_start(&self, flags: &str) -> (Process, Duration) {
        self.host.sh(&format!("ip route flush table all proto 107; rm -f {}/*.json", self.host.state_dir));
        let others = self.host.ip_json("-4 route show table all").len();
        let start = Instant::now();
        let settings = format!("--cluster-cidr {CROWD_CIDR} --pod-cidr {OWN_CIDR} {flags}");
        let agent = self.host.start_agent(&format!("run --mode standalone {settings}"));
        // The cheapest count of routes that the kernel offers. Main and local share one trie.
        let routes = || {
            let statistics = read(&format!("/proc/{}/net/fib_triestat", self.host.pid()));
            statistics.split("Prefixes:").nth(1).unwrap().split_whitespace().next().unwrap().parse::<usize>().unwrap()
        };
        // Beside the peers' come one for our own range, and one that answers probes.
        while routes() < others + self.peers + 2 {
            assert!(start.elapsed().as_secs() < 120, "the routes never came");
            sleep(Duration::from_millis(1).max(start.elapsed() / 100));
        }
        let took = start.elapsed();
        assert_eq!(self.host.agent_routes().len(), self.peers + 1);
        (agent, took)
    }

    /// One curl of the Node list and one `ip -batch`, with nothing counted for getting from the one to the other.
    fn plain_tools(&self, host: &Host) -> Duration {
        let members = (0..self.peers).map(crowd_member);
        let batch: String = members.map(|(_, ip, cidr)| format!("route add {cidr} via {ip} proto 99\n")).collect();
        let batch = write("routes.batch", batch);
        let identity = self.cluster.certificate("system:node:n2", &["system:nodes"], Duration::from_secs(3600));
        let identity = write("plain.pem", identity.certificate + &identity.key);
        host.sh("ip route flush proto 99");
        let curl = format!("curl -sSf --cacert {} --cert {identity} -o /dev/null", self.cluster.ca_file);
        let start = Instant::now();
        host.sh(&format!("{curl} {API_URL}/api/v1/nodes; ip -batch {batch}"));
        start.elapsed()
    }

    /// Returns the agent of the last start, still running.
    pub fn start_against_plain_tools(&mut self, plain: &Host) -> Process {
        self.cluster.enroll(self.host);
        let (mut ours, mut theirs, mut server, mut last) = (Vec::new(), Vec::new(), Vec::new(), None);
        for _ in 0..REPEATS {
            drop(last.take());
            theirs.push(self.plain_tools(plain));
            let before = self.cluster.apiserver_usage().cpu;
            let (agent, took) = self.cold_start("");
            server.push(self.cluster.apiserver_usage().cpu - before);
            ours.push(took);
            last = Some(agent);
        }
        let (ours, theirs) = (median(ours), median(theirs));
        self.table.add("Start to all routes", "", time(ours));
        self.table.add("… `curl` plus `ip -batch`", "", time(theirs));
        self.table.add("… ratio to those", "≤ 0.8 at 5000", ratio(ours, theirs));
        self.table.add("… the API server's CPU for one start", "", time(median(server)));
        last.unwrap()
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
        self.table.add("Peak memory since the start", "≤ 16 MiB", mib(after.0.peak_mib));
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
        const JOINS: u32 = 50;
        let cpu = cost(agent, || self.update_statuses(UPDATES));
        self.table.add("CPU for a peer's status update", "", time(cpu / UPDATES as u32));

        let (events, mut delays) = (RouteEvents::subscribe(self.host), Vec::new());
        let cpu = cost(agent, || {
            for _ in 0..JOINS {
                let (name, ip, cidr) = crowd_member(self.peers);
                let start = Instant::now();
                self.cluster.add_peer(&name, &[&ip], &[&cidr]);
                delays.push(events.next(ADDED) - start);
                self.cluster.delete(&format!("/api/v1/nodes/{name}"));
                events.next(DELETED);
            }
        });
        self.table.add("CPU for a peer joining or leaving", "flat", time(cpu / (2 * JOINS)));
        self.table.add("… from creating its Node to its route", "flat", time(median(delays)));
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

    /// Counts bytes in a proxy, and calls with strace. Both slow the agent, so nothing is timed here.
    pub fn traffic(&mut self) {
        const TRACED: usize = 100;
        let proxy = Proxy::start(self.cluster);
        proxy.enroll(self.cluster, self.host);
        let (agent, _) = self.cold_start("--log-level debug");
        let sent =
            |kind: fn(&Exchange) -> bool| proxy.exchanges().into_iter().filter(kind).map(|e| e.bytes).sum::<usize>();
        settle(&agent);
        self.table.add("Bytes in a list of Nodes", "", bytes(sent(Exchange::is_peer_list)));

        let strace = start("strace", &format!("strace -f -yy -e trace=network,read,write -s 0 -p {}", agent.pid()));
        strace.wait_for_log("attached");
        let (watched, plans) = (sent(Exchange::is_peer_watch), agent.count_in_log("planned"));
        cost(&agent, || self.update_statuses(TRACED));
        strace.stop();
        assert!(strace.count_in_log("TCP") >= TRACED / 10, "strace saw no traffic");
        self.table.add("Bytes in a status update", "", bytes((sent(Exchange::is_peer_watch) - watched) / TRACED));
        self.table.add("Netlink calls for 100 status updates", "0", strace.count_in_log("NETLINK").to_string());
        self.table.add("… planning passes", "0", (agent.count_in_log("planned") - plans).to_string());

        let before = proxy.exchanges().len();
        // A live cluster writes all the time, so the new server's cache begins after the agent's last event.
        self.cluster.create("/api/v1/namespaces/default/configmaps", &json!({"metadata": {"generateName": "write-"}}));
        self.cluster.stop_apiserver();
        self.cluster.start_apiserver();
        self.cluster.add_crowd(self.peers..self.peers + 1, 1);
        wait_within(150, "the watch to work again", || !self.host.route(&crowd_member(self.peers).2).is_null());
        let after = proxy.exchanges().split_off(before);
        self.cluster.delete(&format!("/api/v1/nodes/peer-{}", self.peers));
        self.table.add("Requests to catch up after an API server restart", "", after.len().to_string());
        self.table.add("… bytes in their replies", "", bytes(after.iter().map(|exchange| exchange.bytes).sum()));
    }
}
