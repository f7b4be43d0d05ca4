//! Capacity, allocatable and nodeInfo of a standalone Node. Pure.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{NodeStatus, NodeSystemInfo};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use crate::machine::resources::Resources;
use crate::machine::{Machine, architecture};
use crate::node::conditions::{DISK_RESERVE_DIVISOR, MEMORY_RESERVE};

pub const VERSION_SUFFIX: &str = "kube-node-agent";

type Quantities = BTreeMap<String, Quantity>;

#[derive(Clone, Debug, PartialEq)]
pub struct Inventory {
    pub capacity: Quantities,
    pub allocatable: Quantities,
    pub info: NodeSystemInfo,
}

impl Inventory {
    pub fn new(machine: &Machine, resources: &Resources, server_version: &str) -> Inventory {
        let mut capacity = Quantities::new();
        let mut allocatable = Quantities::new();
        let mut add = |name: &str, total: u64, reserved: u64| {
            capacity.insert(name.to_owned(), bytes(total));
            allocatable.insert(name.to_owned(), bytes(total.saturating_sub(reserved)));
        };
        add("pods", 0, 0);
        if let Some(memory) = resources.memory {
            let huge: u64 = resources.huge_pages.iter().map(|(_, total)| total).sum();
            add("memory", memory.total, MEMORY_RESERVE + huge);
        }
        if let Some(disk) = resources.disk {
            add("ephemeral-storage", disk.total, disk.total / DISK_RESERVE_DIVISOR);
        }
        for (size, total) in &resources.huge_pages {
            add(&format!("hugepages-{}", bytes(*size).0), *total, 0);
        }
        if let Some(count) = resources.cpus {
            let cpus = scaled(count, 1000, &["", "k"]);
            capacity.insert("cpu".to_owned(), cpus.clone());
            allocatable.insert("cpu".to_owned(), cpus);
        }
        // Tools read this as the kubelet's version, to check skew against the server's.
        let separator = if server_version.contains('+') { '.' } else { '+' };
        Inventory {
            capacity,
            allocatable,
            info: NodeSystemInfo {
                machine_id: machine.machine_id.clone(),
                system_uuid: machine.system_uuid.clone(),
                boot_id: machine.boot_id.clone(),
                kernel_version: machine.kernel.clone(),
                os_image: machine.os_image.clone(),
                operating_system: "linux".to_owned(),
                architecture: architecture().to_owned(),
                kubelet_version: format!("{server_version}{separator}{VERSION_SUFFIX}.{}", env!("CARGO_PKG_VERSION")),
                ..NodeSystemInfo::default()
            },
        }
    }

    /// Resources that others added, such as extended ones, do not count as a difference.
    pub fn is_in(&self, status: &NodeStatus) -> bool {
        let holds = |found: &Option<Quantities>, wanted: &Quantities| {
            wanted.iter().all(|(name, amount)| found.as_ref().and_then(|found| found.get(name)) == Some(amount))
        };
        holds(&status.capacity, &self.capacity)
            && holds(&status.allocatable, &self.allocatable)
            && status.node_info.as_ref() == Some(&self.info)
    }
}

/// Spelt as the server will store it, since quantities are compared as text.
pub fn bytes(count: u64) -> Quantity {
    if count.is_multiple_of(1024) {
        scaled(count, 1024, &["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"])
    } else {
        scaled(count, 1000, &["", "k", "M", "G", "T", "P", "E"])
    }
}

fn scaled(count: u64, base: u64, suffixes: &[&str]) -> Quantity {
    match suffixes {
        [_, larger @ ..] if count > 0 && count.is_multiple_of(base) && !larger.is_empty() => {
            scaled(count / base, base, larger)
        }
        _ => Quantity(format!("{count}{}", suffixes.first().unwrap_or(&""))),
    }
}
