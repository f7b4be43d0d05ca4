//! What must hold after each round, and throughout.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, UdpSocket};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use lab::*;

use super::faults::Excuses;
use super::fleet::{FOREIGN_ROUTES, Fleet, PROBE_PORT, SIZE, is_far};

const PATIENCE: Duration = Duration::from_secs(120);
const LEASE_DURATION: Duration = Duration::from_secs(40);
const POLL: Duration = Duration::from_millis(300);
const FOREIGN_LABEL: &str = "soak.example/foreign";

/// The member at fault, and what is wrong.
type Verdict = Result<(), (usize, String)>;

fn fail(fleet: &Fleet, member: usize, problem: &str) -> ! {
    panic!("n{}: {problem}\nIts log ends:\n{}", member + 1, fleet.log(member));
}

/// Waits until every Node and record is right, every host has exactly the right routes, and every pod reaches every other.
/// Once Nodes and records are right, no agent may be ready with a wrong route for longer than `notice`. Returns the longest.
pub fn converge(fleet: &mut Fleet, notice: Duration, excuses: &Excuses) -> Duration {
    let start = Instant::now();
    let until = |fleet: &Fleet, check: fn(&Fleet) -> Verdict| {
        while let Err((member, problem)) = check(fleet) {
            if start.elapsed() > PATIENCE {
                fail(fleet, member, &problem);
            }
            sleep(POLL);
        }
    };
    until(fleet, nodes);
    until(fleet, records);
    let mut longest = Duration::ZERO;
    // The members whose routes are wrong, and since when each has been ready all the same.
    let mut wrong: BTreeMap<usize, Option<Instant>> = (0..SIZE).map(|member| (member, None)).collect();
    while !wrong.is_empty() {
        wrong.retain(|&member, ready_since| {
            let says_ready = fleet.says_ready(member);
            let Some(problem) = wrong_routes(fleet, member) else { return false };
            *ready_since = if says_ready { ready_since.or(Some(Instant::now())) } else { None };
            let ready_for = ready_since.map(|since| since.elapsed()).unwrap_or_default();
            longest = longest.max(ready_for);
            if ready_for > notice || start.elapsed() > PATIENCE {
                fail(fleet, member, &format!("it has been ready for {ready_for:.1?} with {problem}"));
            }
            true
        });
        if !wrong.is_empty() {
            sleep(POLL);
        }
    }
    fleet.replace_pods(&excuses.swapped);
    until(fleet, packets);
    until(fleet, translation);
    until(fleet, readiness);
    until(fleet, nodes);
    for member in 0..SIZE {
        if let Some(code) = fleet.members[member].agent.as_ref().unwrap().exit_code() {
            fail(fleet, member, &format!("the agent exited with {code}"));
        }
    }
    longest
}

fn nodes(fleet: &Fleet) -> Verdict {
    let nodes = fleet.cluster.list("/api/v1/nodes");
    let verdicts: Vec<_> = (0..SIZE)
        .map(|member| {
            let name = &fleet.hosts[member].name;
            let node = nodes.iter().find(|node| node["metadata"]["name"] == *name).ok_or((member, "no Node".into()))?;
            let cidrs = fleet.pod_cidrs(member);
            // The allocator's part. kube-controller-manager would not swap ranges, and is slow after an outage.
            if node["spec"]["podCIDRs"].is_null() {
                let spec = json!({"podCIDR": cidrs[0], "podCIDRs": cidrs});
                fleet.cluster.patch(&format!("/api/v1/nodes/{name}"), &json!({"spec": spec}));
            }
            let of_type = |list: &str, kind: &str, field: &str| -> Vec<Value> {
                let entries = node["status"][list].as_array().into_iter().flatten();
                entries.filter(|entry| entry["type"] == kind).map(|entry| entry[field].clone()).collect()
            };
            let found = json!([
                of_type("addresses", "InternalIP", "address"),
                node["spec"]["podCIDRs"],
                of_type("conditions", "Ready", "status"),
                of_type("conditions", "NetworkUnavailable", "status"),
                node["metadata"]["labels"]["soak.example/ours"],
            ]);
            let wanted = json!([fleet.addresses(member), cidrs, ["True"], ["False"], "yes"]);
            if found == wanted { Ok(()) } else { Err((member, format!("the Node has {found}, not {wanted}"))) }
        })
        .collect();
    verdicts.into_iter().collect()
}

/// Peers learn of a labelled Node only from its record, so they cannot be right before that is.
fn records(fleet: &Fleet) -> Verdict {
    let labelled = fleet.cluster.list(&format!("/api/v1/nodes?labelSelector={RECORD_LABEL}"));
    let records = fleet.cluster.list(RECORDS);
    for (member, host) in fleet.hosts.iter().enumerate() {
        let is_its = |object: &&Value| object["metadata"]["name"] == host.name;
        let text = records.iter().find(is_its).and_then(|record| record["data"]["node"].as_str());
        let found: Value = serde_json::from_str(text.unwrap_or_default()).unwrap_or_default();
        let wanted = json!({"version": 1, "podCIDRs": fleet.pod_cidrs(member), "internalIPs": fleet.addresses(member)});
        if labelled.iter().any(|node| is_its(&node)) && found != wanted {
            return Err((member, format!("its record has {found}, not {wanted}")));
        }
    }
    Ok(())
}

fn wrong_routes(fleet: &Fleet, member: usize) -> Option<String> {
    let (_, canary, canary_cidr) = fleet.canary(is_far(member));
    let mut wanted = BTreeSet::from([(canary_cidr.to_string(), canary)]);
    for peer in 0..SIZE {
        for (cidr, address) in fleet.pod_cidrs(peer).into_iter().zip(fleet.addresses(peer)) {
            let way = if is_far(peer) == is_far(member) { &address } else { "tunnel" };
            wanted.insert((cidr, if peer == member { "nowhere" } else { way }.to_owned()));
        }
    }
    let describe = |route: &Value| {
        let way = match route["dev"].as_str() {
            Some("kube-vxlan4" | "kube-vxlan6") => "tunnel",
            _ => route["gateway"].as_str().unwrap_or("nowhere"),
        };
        (route["dst"].as_str().unwrap().to_owned(), way.to_owned())
    };
    let installed = fleet.hosts[member].agent_routes();
    let found: BTreeSet<_> = installed.iter().map(describe).collect();
    if found == wanted && installed.len() == wanted.len() {
        return None;
    }
    Some(format!("these routes missing: {:?}; and these surplus: {:?}", &wanted - &found, &found - &wanted))
}

/// Each pod sends a datagram to each other, in both families.
fn packets(fleet: &Fleet) -> Verdict {
    let nonce = fastrand::u64(..);
    let mut missing = BTreeMap::new();
    for (from, sender) in fleet.members.iter().enumerate() {
        for to in (0..SIZE).filter(|to| *to != from) {
            for address in fleet.pod_addresses(to) {
                let address: IpAddr = address.parse().unwrap();
                let message = format!("{nonce} from n{} to {address}", from + 1);
                let sent = sender.probe.send_to(message.as_bytes(), (address, PROBE_PORT));
                missing.insert((to, message), (from, sent));
            }
        }
    }
    for _ in 0..10 {
        for (to, receiver) in fleet.members.iter().enumerate() {
            let mut buffer = [0; 100];
            while let Ok(length) = receiver.probe.recv(&mut buffer) {
                missing.remove(&(to, String::from_utf8_lossy(&buffer[..length]).into_owned()));
            }
        }
        if missing.is_empty() {
            return Ok(());
        }
        sleep(Duration::from_millis(10));
    }
    let (from, _) = missing.values().next().unwrap();
    Err((*from, format!("{} datagrams were lost: {:?}", missing.len(), Vec::from_iter(missing.iter().take(8)))))
}

/// Each pod's datagram to the outside arrives from its host's address.
fn translation(fleet: &Fleet) -> Verdict {
    while fleet.outside.recv(&mut []).is_ok() {}
    let mut missing: BTreeMap<String, usize> = BTreeMap::new();
    for member in 0..SIZE {
        // From one port, the flow would keep the address that it was first given.
        let fresh = fleet.members[member].pod.inside(|| UdpSocket::bind(("::", 0)).unwrap());
        for (outside, own) in [API_IP, "2001:db8::2"].into_iter().zip(fleet.addresses(member)) {
            fresh.send_to(&[], (outside.parse::<IpAddr>().unwrap(), PROBE_PORT)).ok();
            missing.insert(own, member);
        }
    }
    sleep(Duration::from_millis(20));
    while let Ok((_, from)) = fleet.outside.recv_from(&mut []) {
        missing.remove(&from.ip().to_canonical().to_string());
    }
    missing.into_iter().next().map_or(Ok(()), |(own, member)| Err((member, format!("no datagram came from {own}"))))
}

fn readiness(fleet: &Fleet) -> Verdict {
    (0..SIZE).find(|member| !fleet.says_ready(*member)).map_or(Ok(()), |member| Err((member, "it is not ready".into())))
}

/// Once its state directory can be written again, each agent stores the pod CIDRs that the Nodes have now.
pub fn stored_lists(fleet: &mut Fleet) {
    for (member, host) in fleet.hosts.iter().enumerate() {
        let path = format!("/proc/{}/root{}/peers.json", host.pid(), host.state_dir);
        let wanted: BTreeMap<String, Value> =
            (0..SIZE).map(|peer| (fleet.hosts[peer].name.clone(), json!(fleet.pod_cidrs(peer)))).collect();
        wait_eq(&format!("the stored list of n{}", member + 1), wanted.clone(), || {
            let stored: Value = serde_json::from_slice(&std::fs::read(&path).unwrap_or_default()).unwrap_or_default();
            let is_damaged = &mut fleet.members[member].has_damaged_list;
            let Some(peers) = stored["peers"].as_array() else {
                // The agent cannot know of damage, and ignores such a file at its next start.
                return if *is_damaged { wanted.clone() } else { BTreeMap::new() };
            };
            *is_damaged = false;
            let named = peers.iter().map(|peer| (peer["name"].as_str().unwrap().to_owned(), peer["podCIDRs"].clone()));
            let members = named.filter(|(name, _)| !name.starts_with("canary"));
            members.chain([(host.name.clone(), stored["podCIDRs"].clone())]).collect()
        });
    }
}

/// Checks the label that someone else put on each Node, and labels the Nodes that are new.
pub fn foreign_labels(fleet: &mut Fleet) {
    for member in 0..SIZE {
        let path = format!("/api/v1/nodes/{}", fleet.hosts[member].name);
        let metadata = fleet.cluster.get(&path)["metadata"].take();
        if metadata["uid"] != fleet.members[member].labelled {
            fleet.cluster.patch(&path, &json!({"metadata": {"labels": {FOREIGN_LABEL: "kept"}}}));
            fleet.members[member].labelled = metadata["uid"].clone();
        } else if metadata["labels"][FOREIGN_LABEL] != "kept" {
            fail(fleet, member, "a foreign label is gone");
        }
    }
}

/// The foreign routes are all there, and the tunnels hold one neighbour and one forwarding entry for each peer.
pub fn nothing_stale_or_missing(fleet: &Fleet) {
    for (member, host) in fleet.hosts.iter().enumerate() {
        let foreign = host.sh("ip route show table all | grep side0 | grep -cE 'proto (12|bird|107)'");
        assert_eq!(foreign.trim(), FOREIGN_ROUTES.len().to_string(), "foreign routes on {}", host.name);
        let tunnelled = (0..SIZE).filter(|peer| is_far(*peer) != is_far(member)).count();
        for table in ["ip neighbour show nud permanent", "bridge fdb show"] {
            for tunnel in ["kube-vxlan4", "kube-vxlan6"] {
                let command = format!("{table} dev {tunnel}");
                wait_eq(&format!("{}: {command}", host.name), tunnelled, || host.sh(&command).lines().count());
            }
        }
    }
}

/// Sees every change to every host's routes.
pub struct RouteWatch<'a>(Vec<(Monitor<'a>, usize)>);

impl<'a> RouteWatch<'a> {
    pub fn start(hosts: &'a [Host]) -> Self {
        Self(hosts.iter().map(|host| (host.monitor("route"), 0)).collect())
    }

    /// No foreign route was touched since the last check, and none of ours without an excuse.
    pub fn check(&mut self, excuses: &[&Excuses]) {
        for (member, (monitor, seen)) in self.0.iter_mut().enumerate() {
            let events = monitor.events().split_off(*seen);
            *seen += events.len();
            for event in events.iter().filter(|event| !event.contains("proto kernel")) {
                assert!(!event.contains("side0"), "n{}: a foreign route was touched: {event}", member + 1);
                let destination = event.split(' ').find(|word| word.contains('/')).unwrap_or_default();
                let excused = !event.contains("proto 107")
                    || ["10.244.250.0/24", "10.244.251.0/24"].contains(&destination)
                    || excuses.iter().any(|excuses| excuses.cover(member, event, destination));
                assert!(excused, "n{}: a good route was touched: {event}\namong {events:#?}", member + 1);
            }
        }
    }
}

/// Adds up, for each Lease, the time since its renewal in which its agent ran and could reach the server.
pub struct LeaseWatch(Arc<Mutex<[Duration; SIZE]>>);

impl LeaseWatch {
    pub fn start(fleet: &Fleet) -> Self {
        let longest = Arc::new(Mutex::new([Duration::ZERO; SIZE]));
        let (record, cluster, obstacles) = (Arc::downgrade(&longest), fleet.cluster.clone(), fleet.obstacles.clone());
        let mut last = [const { (Value::Null, Duration::ZERO) }; SIZE];
        thread::spawn(move || {
            while let Some(longest) = record.upgrade() {
                let began = Instant::now();
                let clear = obstacles.each_ref().map(|count| count.load(Ordering::Relaxed) == 0);
                sleep(Duration::from_millis(250));
                let path = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
                let (200, list) = cluster.api("GET", path, &Value::Null) else { continue };
                // A slow answer means that the server was frozen meanwhile.
                let passed = began.elapsed().min(Duration::from_secs(1));
                for (member, (renewed, silence)) in last.iter_mut().enumerate() {
                    let mut leases = list["items"].as_array().into_iter().flatten();
                    let lease = leases.find(|lease| lease["metadata"]["name"] == format!("n{}", member + 1));
                    match lease.map(|lease| &lease["spec"]["renewTime"]) {
                        Some(time) if time != renewed => (*renewed, *silence) = (time.clone(), Duration::ZERO),
                        _ if clear[member] => *silence += passed,
                        _ => {}
                    }
                    let longest = &mut longest.lock().unwrap()[member];
                    *longest = (*longest).max(*silence);
                }
            }
        });
        Self(longest)
    }

    /// Returns the longest such time so far.
    pub fn check(&self) -> Duration {
        let longest = *self.0.lock().unwrap();
        let (member, silence) = longest.into_iter().enumerate().max_by_key(|(_, silence)| *silence).unwrap();
        assert!(silence < LEASE_DURATION, "n{}: the Lease lapsed: {silence:?} with the server in reach", member + 1);
        silence
    }
}
