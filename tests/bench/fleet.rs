//! What many real agents cost the API server, with records and without.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use lab::*;

use crate::NODE_KILOBYTES;
use crate::table::{Table, bytes, fraction, ratio, time};

const AGENTS: u8 = 100;
const REPORTS: usize = 500;

/// Each figure is for one agent.
struct Cost {
    bytes_for_a_report: f64,
    cpu_for_a_report: Duration,
    bytes_to_catch_up: f64,
    cpu_to_catch_up: ServerCpu,
}

struct ServerCpu {
    in_all: Duration,
    /// Less what the server takes in as long a time at rest, such as for the agents' Leases.
    beyond_rest: Duration,
}

impl ServerCpu {
    fn of(cluster: &Cluster, work: impl FnOnce()) -> ServerCpu {
        let (start, before) = (Instant::now(), cluster.apiserver_usage().cpu);
        work();
        let after = cluster.apiserver_usage().cpu;
        sleep(start.elapsed());
        let (in_all, at_rest) = (after - before, cluster.apiserver_usage().cpu - after);
        ServerCpu { in_all, beyond_rest: in_all.saturating_sub(at_rest) }
    }
}

/// With `only_edit`, it measures an edit of the cluster's settings instead.
pub fn main(nodes: usize, only_edit: bool) -> ! {
    sealed_main(2400, || {
        let network = Network::new();
        let cluster = Cluster::start(&network);
        cluster.let_nodes_watch_nodes();
        cluster.apply_records();
        cluster.administer("kube-node-agent manifests settings | kubectl apply -f -");
        let crowd = nodes - usize::from(AGENTS);
        cluster.add_crowd(0..crowd, NODE_KILOBYTES);
        cluster.write_crowd_records(0..crowd);
        let hosts = Vec::from_iter((1..=AGENTS).map(|n| network.large_subnet_host(n)));
        let unwatched = reports(&cluster);
        let mut fleet = Fleet { cluster: &cluster, hosts: &hosts, agents: Vec::new(), unwatched, canary: crowd };
        fleet.join();
        if only_edit {
            return fleet.measure_an_edit();
        }
        let with = fleet.measure();
        cluster.switch_records(false);
        fleet.agents.iter().for_each(|agent| drop(agent.wait_for_log("watching all Nodes")));
        fleet.wait_until_current();
        let without = fleet.measure();

        let mut table = Table::default();
        for (title, cost) in [("With records", &with), ("Without", &without)] {
            table.begin_column(title);
            table.add("Bytes to an agent for a peer's status report", "", bytes(cost.bytes_for_a_report as usize));
            table.add("… the server's CPU for sending them", "", time(cost.cpu_for_a_report));
            table.add(
                "Bytes for an agent to catch up after the server's restart",
                "",
                bytes(cost.bytes_to_catch_up as usize),
            );
            table.add("… the server's CPU for that", "", time(cost.cpu_to_catch_up.beyond_rest));
            table.add("… with its usual work of that minute", "", time(cost.cpu_to_catch_up.in_all));
        }
        for (name, target, share) in [
            (
                "Ratio of the bytes for a report",
                "≤ 1/100",
                fraction(with.bytes_for_a_report / without.bytes_for_a_report),
            ),
            ("Ratio of the bytes to catch up", "≤ 1/15", fraction(with.bytes_to_catch_up / without.bytes_to_catch_up)),
            (
                "Ratio of the CPU to catch up",
                "≤ 0.2",
                ratio(with.cpu_to_catch_up.beyond_rest, without.cpu_to_catch_up.beyond_rest),
            ),
            ("… with the usual work", "", ratio(with.cpu_to_catch_up.in_all, without.cpu_to_catch_up.in_all)),
        ] {
            table.add(name, target, share);
            table.add(name, target, "1".to_owned());
        }
        println!("\n{table}");
    })
}

/// Returns the server's CPU for them.
fn reports(cluster: &Cluster) -> Duration {
    let report = || {
        (0..REPORTS).for_each(|number| cluster.update_crowd_status(number));
        sleep(Duration::from_secs(3));
    };
    ServerCpu::of(cluster, report).beyond_rest
}

struct Fleet<'a> {
    cluster: &'a Cluster,
    hosts: &'a [Host],
    agents: Vec<Process>,
    /// The server's CPU for the reports with no agent running.
    unwatched: Duration,
    canary: usize,
}

impl Fleet<'_> {
    /// One by one, each with its pod CIDR from an allocator.
    fn join(&mut self) {
        for host in self.hosts {
            self.cluster.enroll(host);
            // All hosts share the machine's neighbour table, which their probes would overflow.
            let flags = format!("--mode standalone --cluster-cidr {CROWD_CIDR} --probe-interval 0");
            self.agents.push(host.start_agent(&format!("run {flags}")));
            wait("the Node", || !self.cluster.node(&host.name).is_null());
            let cidr = format!("10.128.{}.0/24", &host.name[1..]);
            let spec = json!({"spec": {"podCIDR": cidr, "podCIDRs": [cidr]}});
            self.cluster.patch(&format!("/api/v1/nodes/{}", host.name), &spec);
            wait("the label", || self.cluster.is_labelled(&host.name));
            self.agents.last().unwrap().wait_for_log("reading peers from their records");
        }
        self.wait_until_current();
    }

    /// Until every agent has heard of a new Node that has no record, and of one that has.
    fn wait_until_current(&mut self) {
        let (name, ip, cidr) = crowd_member(self.canary);
        self.cluster.add_peer(&name, &[&ip], &[&cidr]);
        let moved = format!("198.18.200.{}", self.canary % 250 + 1);
        self.canary += 1;
        let status = json!({"status": peer("", &[&moved], &[])["status"]});
        self.cluster.patch("/api/v1/nodes/peer-0/status", &status);
        let said = json!({"version": 1, "podCIDRs": [crowd_member(0).2], "internalIPs": [moved]});
        self.cluster.patch(&format!("{RECORDS}/peer-0"), &json!({"data": {"node": said.to_string()}}));
        let moved = format!("via {moved} ");
        for agent in &self.agents {
            wait_within(600, "both routes", || agent.log().contains(&cidr) && agent.log().contains(&moved));
        }
    }

    /// All that the agents' hosts have received, with the headers of TCP and IP.
    fn received(&self) -> f64 {
        let of = |host: &Host| -> f64 {
            let statistics = read(&format!("/proc/{}/net/dev", host.pid()));
            statistics.split_once("eth0:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
        };
        self.hosts.iter().map(of).sum::<f64>() / f64::from(AGENTS)
    }

    /// Each agent starts anew for it, and so lists the records.
    fn measure_an_edit(&self) {
        let before = Vec::from_iter(self.agents.iter().map(|agent| agent.log().len()));
        let edited = Instant::now();
        self.cluster.share_settings("vxlanChecksumOffload: false");
        let mut followed: Vec<Option<Duration>> = vec![None; self.agents.len()];
        wait_within(300, "all agents to follow", || {
            for ((agent, time), start) in self.agents.iter().zip(&mut followed).zip(&before) {
                if time.is_none() && agent.log_from(*start).contains("starting anew") {
                    *time = Some(edited.elapsed());
                }
            }
            followed.iter().all(Option::is_some)
        });
        sleep(Duration::from_secs(15));
        let slowest = followed.into_iter().flatten().max().unwrap();

        // The audit log has the times as text, in which the first 19 characters name the second.
        let mut lists_in_a_second: BTreeMap<String, usize> = BTreeMap::new();
        let mut lists_of_nodes = 0;
        let edit = self.cluster.get("/api/v1/namespaces/kube-system/configmaps/kube-node-agent");
        let edited_at = edit["metadata"]["creationTimestamp"].as_str().unwrap().trim_end_matches('Z');
        for host in self.hosts {
            for request in self.cluster.requests_by(&format!("system:node:{}", host.name)) {
                let (second, uri) = (
                    &request["requestReceivedTimestamp"].as_str().unwrap()[..19],
                    request["requestURI"].as_str().unwrap(),
                );
                let is_narrow =
                    ["continue=", "Selector=", "limit=1&"].iter().any(|part| format!("{uri}&").contains(part));
                if request["verb"] == "list" && second >= edited_at && !is_narrow {
                    *lists_in_a_second.entry(second.to_owned()).or_default() += 1;
                    lists_of_nodes += usize::from(request["objectRef"]["resource"] == "nodes");
                }
            }
        }
        let mut table = Table::default();
        table.begin_column("An edit of the cluster's settings");
        table.add("Until the last agent has followed", "≤ 60 s", time(slowest));
        table.add("Whole lists that the agents begin", "", lists_in_a_second.values().sum::<usize>().to_string());
        table.add("… of those, lists of all Nodes", "0", lists_of_nodes.to_string());
        table.add("… the most in one second", "", lists_in_a_second.values().max().unwrap().to_string());
        println!("\n{table}");
    }

    fn measure(&mut self) -> Cost {
        sleep(Duration::from_secs(5));
        let before = self.received();
        let cpu_for_a_report =
            reports(self.cluster).saturating_sub(self.unwatched) / (REPORTS as u32 * u32::from(AGENTS));
        self.wait_until_current();
        let bytes_for_a_report = (self.received() - before) / REPORTS as f64;

        // The agents are paused until the server has filled its caches, so that its own start is not counted.
        self.agents.iter().for_each(|agent| agent.signal(Signal::SIGSTOP));
        self.cluster.write_filler(1);
        self.cluster.stop_apiserver();
        self.cluster.start_apiserver();
        for collection in ["/api/v1/nodes", RECORDS] {
            let from_cache = format!("{collection}?resourceVersion=0&labelSelector=none");
            wait("the caches", || self.cluster.api("GET", &from_cache, &Value::Null).0 == 200);
        }
        sleep(Duration::from_secs(5));
        let before = self.received();
        let mut bytes_to_catch_up = 0.0;
        let all = ServerCpu::of(self.cluster, || {
            self.agents.iter().for_each(|agent| agent.signal(Signal::SIGCONT));
            self.wait_until_current();
            bytes_to_catch_up = self.received() - before;
        });
        let agents = u32::from(AGENTS);
        let cpu_to_catch_up = ServerCpu { in_all: all.in_all / agents, beyond_rest: all.beyond_rest / agents };
        Cost { bytes_for_a_report, cpu_for_a_report, bytes_to_catch_up, cpu_to_catch_up }
    }
}
