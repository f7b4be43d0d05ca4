//! The container runtimes' part: pods that the plugin adds and deletes throughout.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle, sleep};
use std::time::Duration;

use ipnet::IpNet;
use lab::*;

/// The first is the resident pod, and the last has a hostPort.
const PODS_PER_HOST: usize = 4;
const CHURN_INTERVAL: Duration = Duration::from_millis(250);

struct Attachment {
    /// A runtime deletes a pod with the config that it was added with.
    config: Value,
    addresses: [IpAddr; 2],
}

type Slots = [Option<Attachment>; PODS_PER_HOST];

pub struct Pods {
    hosts: Arc<Vec<Host>>,
    slots: Vec<Mutex<Slots>>,
    added: AtomicUsize,
}

/// Adds or deletes a random pod a few times a second, for as long as there is a fleet.
pub fn churn(pods: &Arc<Pods>, seed: u64) -> JoinHandle<()> {
    let (pods, mut random) = (Arc::downgrade(pods), fastrand::Rng::with_seed(seed));
    thread::spawn(move || {
        while let Some(pods) = pods.upgrade() {
            let (member, slot) = (random.usize(..pods.hosts.len()), random.usize(1..PODS_PER_HOST));
            let mut slots = pods.slots[member].lock().unwrap();
            match slots[slot].take() {
                Some(attachment) => pods.delete(member, slot, &attachment.config),
                None => pods.add(member, slot, &mut slots),
            }
            drop(slots);
            sleep(CHURN_INTERVAL);
        }
    })
}

impl Pods {
    /// The resident pods' namespaces are the caller's to make.
    pub fn new(hosts: Arc<Vec<Host>>) -> Pods {
        for member in 0..hosts.len() {
            (1..PODS_PER_HOST).for_each(|slot| drop(sh(&format!("ip netns add {}", Pods::name(member, slot)))));
        }
        Pods { slots: hosts.iter().map(|_| Mutex::default()).collect(), hosts, added: AtomicUsize::new(0) }
    }

    pub fn name(member: usize, slot: usize) -> String {
        format!("p{}-{slot}", member + 1)
    }

    pub fn added(&self) -> usize {
        self.added.load(Ordering::Relaxed)
    }

    pub fn resident_addresses(&self, member: usize) -> Option<[IpAddr; 2]> {
        self.slots[member].lock().unwrap()[0].as_ref().map(|attachment| attachment.addresses)
    }

    /// Deletes the pods outside the Node's blocks, as Kubernetes does with those of a deleted Node. Returns whether
    /// the resident pod is in place.
    pub fn follow(&self, member: usize, blocks: &[String]) -> bool {
        let fits = |address: &IpAddr| blocks.iter().any(|block| block.parse::<IpNet>().unwrap().contains(address));
        let mut slots = self.slots[member].lock().unwrap();
        if slots[0].is_none() && !blocks.is_empty() {
            self.add(member, 0, &mut slots);
        }
        for (slot, attachment) in slots.iter_mut().enumerate() {
            if let Some(stranded) = attachment.take_if(|it| !it.addresses.iter().all(fits)) {
                self.delete(member, slot, &stranded.config);
            }
        }
        slots[0].is_some()
    }

    /// The plugin may refuse, as it does while the Node has no pod CIDR.
    fn add(&self, member: usize, slot: usize, slots: &mut Slots) {
        let host = &self.hosts[member];
        let Ok(file) = read(&format!("{}{CNI_FILE}", host.dir)).parse::<Value>() else { return };
        let mut config = file["plugins"][0].clone();
        (config["name"], config["cniVersion"]) = (file["name"].clone(), file["cniVersion"].clone());
        if slot == PODS_PER_HOST - 1 {
            config["runtimeConfig"] = json!({"portMappings": [{"hostPort": 80, "containerPort": 80}]});
        }
        let output = host.cni("ADD", &Pods::name(member, slot), &config);
        if !output.ok() {
            assert!(output.json()["code"].is_u64(), "{output:?}");
            return self.delete(member, slot, &config);
        }
        let given = |index: usize| output.json()["ips"][index]["address"].as_str().unwrap().parse::<IpNet>().unwrap();
        let mut addresses = [given(0).addr(), given(1).addr()];
        addresses.sort();
        let is_held = |address: &IpAddr| slots.iter().flatten().any(|other| other.addresses.contains(address));
        assert!(!addresses.iter().any(is_held), "{}: one of {addresses:?} was given twice", host.name);
        slots[slot] = Some(Attachment { config, addresses });
        self.added.fetch_add(1, Ordering::Relaxed);
    }

    fn delete(&self, member: usize, slot: usize, config: &Value) {
        self.hosts[member].cni("DEL", &Pods::name(member, slot), config).success();
    }

    /// Each host's leases are those of its pods and its stand-in pod, and no two hosts have leased one address.
    pub fn check_leases(&self) -> Result<(), (usize, String)> {
        let mut in_cluster = BTreeSet::new();
        for (member, host) in self.hosts.iter().enumerate() {
            let slots = self.slots[member].lock().unwrap();
            let (folder, mut leased) = (format!("{}/lib/cni/networks/cbr0", host.dir), BTreeSet::new());
            for entry in std::fs::read_dir(&folder).unwrap().flatten() {
                let Ok(address) = entry.file_name().to_string_lossy().parse::<IpAddr>() else { continue };
                if !in_cluster.insert(address) {
                    return Err((member, format!("another host has leased {address} too")));
                }
                if !read(&format!("{folder}/{address}")).starts_with("kube-node-agent") {
                    leased.insert(address);
                }
            }
            let held = BTreeSet::from_iter(slots.iter().flatten().flat_map(|attachment| attachment.addresses));
            if leased != held {
                return Err((member, format!("its pods hold {held:?}, and its leases are {leased:?}")));
            }
        }
        Ok(())
    }
}
