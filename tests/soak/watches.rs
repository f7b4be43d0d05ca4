//! What is watched throughout: every change of a route, and the Leases.

use std::collections::HashSet;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use lab::*;

use super::faults::Damage;
use super::fleet::{CROWD, Fleet, SIZE, is_standalone};

const LEASE_DURATION: Duration = Duration::from_secs(40);

/// Sees every change to every host's routes.
pub struct RouteWatch<'a>(Vec<(Monitor<'a>, usize)>);

impl<'a> RouteWatch<'a> {
    pub fn start(hosts: &'a [Host]) -> Self {
        Self(hosts.iter().map(|host| (host.monitor("route"), 0)).collect())
    }

    /// No foreign route was touched since the last check, and none of ours that the round left alone.
    pub fn check(&mut self, fleet: &Fleet, damage: &Damage) {
        let in_use = damage.blocks_before.iter().cloned().chain(CROWD.map(|number| crowd_member(number).2));
        let in_use: HashSet<String> = in_use.collect();
        for (member, (monitor, seen)) in self.0.iter_mut().enumerate() {
            let events = monitor.events().split_off(*seen);
            *seen += events.len();
            for event in events.iter().filter(|event| !event.contains("proto kernel")) {
                assert!(!event.contains("side0"), "n{}: a foreign route was touched: {event}", member + 1);
                let destination = event.split(' ').find(|word| word.contains('/')).unwrap_or_default();
                let was_free =
                    (destination.ends_with("/24") || destination.ends_with("/64")) && !in_use.contains(destination);
                if event.contains("proto 107") && !was_free && !damage.explains(member, event, destination) {
                    fleet.fail(member, &format!("a good route was touched: {event}"));
                }
            }
        }
    }
}

/// Adds up, for each standalone agent's Lease, the time since its renewal in which its agent ran and could reach the server.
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
                for (member, (renewed, silence)) in last.iter_mut().enumerate().filter(|(it, _)| is_standalone(*it)) {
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
