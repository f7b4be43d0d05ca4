//! What must hold after each round.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, UdpSocket};
use std::thread::sleep;
use std::time::{Duration, Instant};

use lab::*;

use super::fleet::{
    CROWD, EDITED_RANGE, FOREIGN_ROUTES, Fleet, HOSTLESS_LABEL, LOW_MTU, OWN_LABEL, PROBE_PORT, SIZE, is_far,
    is_standalone,
};
use super::reports;

const POLL: Duration = Duration::from_millis(400);
const FOREIGN_LABEL: &str = "soak.example/foreign";
/// Close to the smallest MTU that the pods get.
const DATAGRAM_BYTES: usize = 1300;

/// The same for every fault, and counted from its end.
#[derive(Clone, Copy)]
pub struct Budgets {
    pub convergence: Duration,
    /// After this no agent may be ready with a wrong route.
    pub wrong_route: Duration,
}

/// The member at fault, and what is wrong.
pub type Verdict = Result<(), (usize, String)>;
/// Each route's destination, and its gateway or "tunnel" or "nowhere".
type Routes = BTreeSet<(String, String)>;

fn until(
    fleet: &mut Fleet,
    budgets: Budgets,
    start: Instant,
    mut check: impl FnMut(&mut Fleet) -> Verdict,
) -> Duration {
    let mut awaited = String::new();
    loop {
        processes_run(fleet);
        match check(fleet) {
            Ok(()) => {
                print!("{awaited}");
                return start.elapsed();
            }
            Err((member, problem)) if start.elapsed() + POLL > budgets.convergence => fleet.fail(member, &problem),
            Err((member, problem)) => {
                awaited = format!("  last to be mended, on n{}: {problem:.300}\n", member + 1);
                sleep(POLL);
            }
        }
    }
}

/// Waits until every Node and record is right, every host has exactly the right routes, and every pod reaches every
/// other. The budgets count from `start`, as does the time that it returns.
pub fn converge(fleet: &mut Fleet, budgets: Budgets, start: Instant) -> Duration {
    // What each host was last seen to have, to spare reading it again.
    let mut verified = vec![Routes::new(); SIZE];
    until(fleet, budgets, start, |fleet| {
        if start.elapsed() > budgets.wrong_route {
            none_is_ready_with_a_wrong_route(fleet);
        }
        nodes(fleet).and(pods(fleet))?;
        for (member, verified) in verified.iter_mut().enumerate() {
            let wanted = wanted_routes(fleet, member);
            if wanted != *verified {
                routes(fleet, member, &wanted)?;
                *verified = wanted;
            }
        }
        records(fleet)?;
        packets(fleet)?;
        translation(fleet)?;
        settings(fleet)?;
        readiness(fleet)
    })
}

fn none_is_ready_with_a_wrong_route(fleet: &mut Fleet) {
    for member in 0..SIZE {
        // A Node may get its pod CIDRs between the reading of the Nodes and that of the routes, so it is tried twice.
        let mut look = || {
            let waiting = nodes(fleet).err();
            let wrong = routes(fleet, member, &wanted_routes(fleet, member)).err();
            wrong.filter(|_| fleet.says_ready(member)).map(|(_, problem)| format!("{problem}; the Nodes: {waiting:?}"))
        };
        if let Some(problem) = look().and_then(|_| look()) {
            fleet.fail(member, &format!("it is still ready with {problem}"));
        }
    }
}

/// Once the lasting faults have ended too, waits until `status` and what the hosts store are right.
pub fn settle(fleet: &mut Fleet, budgets: Budgets) -> Duration {
    until(fleet, budgets, Instant::now(), |fleet| {
        pods(fleet)?;
        fleet.pods.check_leases()?;
        stored_lists(fleet)?;
        reports::complaints(fleet).into_iter().next().map_or(Ok(()), |(member, entry)| Err((member, entry.to_string())))
    })
}

fn processes_run(fleet: &Fleet) {
    assert!(fleet.controllers.iter().all(Process::is_running), "a controller has ended");
    for member in 0..SIZE {
        if let Some(code) = fleet.members[member].agent.as_ref().unwrap().exit_code() {
            fleet.fail(member, &format!("the agent exited with {code}"));
        }
    }
}

/// Also notes each member's blocks, of which none may ever be held twice.
fn nodes(fleet: &mut Fleet) -> Verdict {
    let (mut verdict, mut held) = (Ok(()), BTreeSet::new());
    for (member, node) in fleet.nodes().iter().enumerate() {
        let blocks: Vec<String> = serde_json::from_value(node["spec"]["podCIDRs"].clone()).unwrap_or_default();
        assert!(blocks.iter().all(|block| held.insert(block.clone())), "two Nodes hold one of {blocks:?}");
        if !is_standalone(member) {
            fleet.act_as_kubelet(member, node);
        }
        let of_type = |list: &str, kind: &str, field: &str| -> Vec<Value> {
            let entries = node["status"][list].as_array().into_iter().flatten();
            entries.filter(|entry| entry["type"] == kind).map(|entry| entry[field].clone()).collect()
        };
        let found = json!({
            "addresses": of_type("addresses", "InternalIP", "address"),
            "blocks": blocks.len(),
            "label": node["metadata"]["labels"][OWN_LABEL],
            "ready": of_type("conditions", "Ready", "status"),
            "unavailable": of_type("conditions", "NetworkUnavailable", "status"),
        });
        let wanted = json!({
            "addresses": fleet.addresses(member),
            "blocks": 2,
            "label": is_standalone(member).then_some("kept"),
            "ready": ["True"],
            "unavailable": ["False"],
        });
        if found != wanted {
            verdict = Err((member, format!("the Node has {found}, not {wanted}")));
        }
        fleet.members[member].blocks = blocks;
    }
    verdict
}

fn records(fleet: &Fleet) -> Verdict {
    let labelled = fleet.cluster.list(&format!("/api/v1/nodes?labelSelector={RECORD_LABEL},!{HOSTLESS_LABEL}"));
    let records = fleet.cluster.list(RECORDS);
    for (member, host) in fleet.hosts.iter().enumerate() {
        let is_its = |object: &&Value| object["metadata"]["name"] == host.name;
        let text = records.iter().find(is_its).and_then(|record| record["data"]["node"].as_str());
        let found: Value = serde_json::from_str(text.unwrap_or_default()).unwrap_or_default();
        let wanted =
            json!({"version": 1, "podCIDRs": fleet.members[member].blocks, "internalIPs": fleet.addresses(member)});
        if labelled.iter().any(|node| is_its(&node)) && found != wanted {
            return Err((member, format!("its record has {found}, not {wanted}")));
        }
    }
    Ok(())
}

pub fn all_read_records(fleet: &Fleet) {
    for (host, member) in fleet.hosts.iter().zip(&fleet.members) {
        wait(&format!("{} to write and watch records", host.name), || {
            let is_for_records = |exchange: &Exchange| exchange.is_watch() && exchange.uri.starts_with(RECORDS);
            fleet.cluster.is_labelled(&host.name) && member.proxy.exchanges().iter().any(is_for_records)
        });
    }
}

fn is_tunnelled(fleet: &Fleet, member: usize, peer: usize) -> bool {
    peer != member && (fleet.settings.tunnels_all || is_far(peer) != is_far(member))
}

fn wanted_routes(fleet: &Fleet, member: usize) -> Routes {
    let hostless = CROWD.chain(fleet.canaries).map(|number| (crowd_member(number).2, "tunnel".to_owned()));
    let mut wanted = Routes::from_iter(hostless);
    for peer in 0..SIZE {
        for (cidr, address) in fleet.members[peer].blocks.iter().zip(fleet.addresses(peer)) {
            let way = if is_tunnelled(fleet, member, peer) { "tunnel" } else { &address };
            wanted.insert((cidr.clone(), if peer == member { "nowhere" } else { way }.to_owned()));
        }
    }
    wanted
}

fn routes(fleet: &Fleet, member: usize, wanted: &Routes) -> Verdict {
    let describe = |route: &Value| {
        let way = match route["dev"].as_str() {
            Some("kube-vxlan4" | "kube-vxlan6") => "tunnel",
            _ => route["gateway"].as_str().unwrap_or("nowhere"),
        };
        (route["dst"].as_str().unwrap().to_owned(), way.to_owned())
    };
    let installed = fleet.hosts[member].agent_routes();
    let found: BTreeSet<_> = installed.iter().map(describe).collect();
    if found == *wanted && installed.len() == wanted.len() {
        return Ok(());
    }
    Err((member, format!("these routes missing: {:?}; and these surplus: {:?}", wanted - &found, &found - wanted)))
}

fn pods(fleet: &Fleet) -> Verdict {
    let podless = (0..SIZE).filter(|member| !fleet.pods.follow(*member, &fleet.members[*member].blocks));
    podless.max().map_or(Ok(()), |member| Err((member, "no pod can start".into())))
}

/// Each pod sends a datagram to each other, in both families.
pub fn packets(fleet: &Fleet) -> Verdict {
    let nonce = fastrand::u64(..);
    let mut missing = BTreeMap::new();
    for (from, sender) in fleet.members.iter().enumerate() {
        for to in (0..SIZE).filter(|to| *to != from) {
            for address in fleet.pods.resident_addresses(to).unwrap() {
                let message = format!("{nonce} from n{} to {address}", from + 1);
                let sent = sender.probe.send_to(format!("{message:DATAGRAM_BYTES$}").as_bytes(), (address, PROBE_PORT));
                missing.insert((to, message), (from, sent));
            }
        }
    }
    for _ in 0..10 {
        for (to, receiver) in fleet.members.iter().enumerate() {
            let mut buffer = [0; DATAGRAM_BYTES];
            while let Ok(length) = receiver.probe.recv(&mut buffer) {
                missing.remove(&(to, String::from_utf8_lossy(&buffer[..length]).trim_end().to_owned()));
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
        let fresh = fleet.members[member].resident.inside(|| UdpSocket::bind(("::", 0)).unwrap());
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

/// Each agent has followed the last edit of the MTU, and each worker that of the range.
fn settings(fleet: &Fleet) -> Verdict {
    for (member, host) in fleet.hosts.iter().enumerate() {
        let mut fences = host.fences();
        fences.retain(|fence| EDITED_RANGE.contains(&fence.as_str()));
        let mtu = host.run("cat /sys/class/net/kube-vxlan4/mtu").stdout;
        let range = if is_standalone(member) { EDITED_RANGE[0] } else { fleet.settings.edited_range() };
        if fences != [range] || (mtu.trim() == LOW_MTU) != fleet.settings.has_low_mtu {
            return Err((member, format!("it has not followed the edit, but has the fences {fences:?} and MTU {mtu}")));
        }
    }
    Ok(())
}

fn readiness(fleet: &Fleet) -> Verdict {
    (0..SIZE).find(|member| !fleet.says_ready(*member)).map_or(Ok(()), |member| Err((member, "it is not ready".into())))
}

/// Each agent stores the pod CIDRs that the Nodes have now.
fn stored_lists(fleet: &mut Fleet) -> Verdict {
    let blocks = fleet.hosts.iter().zip(&fleet.members).map(|(host, it)| (host.name.clone(), json!(it.blocks)));
    let wanted: BTreeMap<String, Value> = blocks.collect();
    for (member, host) in fleet.hosts.iter().enumerate() {
        let path = format!("/proc/{}/root/var/lib/kube-node-agent/peers.json", host.pid());
        let stored: Value = read(&path).parse().unwrap_or_default();
        let is_damaged = &mut fleet.members[member].has_damaged_list;
        *is_damaged &= !stored["peers"].is_array();
        let peers = stored["peers"].as_array().into_iter().flatten();
        let named = peers.map(|peer| (peer["name"].as_str().unwrap().to_owned(), peer["podCIDRs"].clone()));
        let members = named.filter(|(name, _)| wanted.contains_key(name));
        let found: BTreeMap<String, Value> = members.chain([(host.name.clone(), stored["podCIDRs"].clone())]).collect();
        // The agent cannot know of damage, and ignores such a file at its next start.
        if found != wanted && !*is_damaged {
            return Err((member, format!("its stored list has {found:?}, not {wanted:?}")));
        }
    }
    Ok(())
}

/// Checks the label that someone else put on each Node, and labels the Nodes that are new.
pub fn foreign_labels(fleet: &mut Fleet) {
    for (member, mut node) in fleet.nodes().into_iter().enumerate() {
        let metadata = node["metadata"].take();
        if metadata["uid"] != fleet.members[member].labelled {
            let path = format!("/api/v1/nodes/{}", fleet.hosts[member].name);
            fleet.cluster.patch(&path, &json!({"metadata": {"labels": {FOREIGN_LABEL: "kept"}}}));
            fleet.members[member].labelled = metadata["uid"].clone();
        } else if metadata["labels"][FOREIGN_LABEL] != "kept" {
            fleet.fail(member, "a foreign label is gone");
        }
    }
}

/// The foreign routes are all there, and the tunnels hold one neighbour and one forwarding entry for each peer.
pub fn nothing_stale_or_missing(fleet: &Fleet) {
    for (member, host) in fleet.hosts.iter().enumerate() {
        let foreign = host.sh("ip route show table all | grep side0 | grep -cE 'proto (12|bird|107)'");
        assert_eq!(foreign.trim(), FOREIGN_ROUTES.len().to_string(), "foreign routes on {}", host.name);
        let tunnelled = (0..SIZE).filter(|peer| is_tunnelled(fleet, member, *peer)).count();
        for table in ["ip neighbour show nud permanent", "bridge fdb show"] {
            for (tunnel, hostless) in [("kube-vxlan4", CROWD.len() + fleet.canaries.len()), ("kube-vxlan6", 0)] {
                let command = format!("{table} dev {tunnel}");
                wait_eq(&format!("{}: {command}", host.name), tunnelled + hostless, || {
                    host.sh(&command).lines().count()
                });
            }
        }
    }
}
