//! What the Node task and the Lease task tell each other, so that only the Lease's holder writes the Node. Pure.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use super::state::OwnerHint;
use crate::base::text::join;
use crate::machine::Machine;
use crate::node::conditions::ConditionKind;
use crate::node::wanted::internal_ips;

/// The health board's subject while another machine has the Node.
pub const CLONE_SUBJECT: &str = "the Node's holder";

/// When any of this changes, the Lease must be renewed before the Node is written again, in case a clone has taken it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fingerprint {
    pub uid: String,
    /// See [`Overwrites`].
    overwrites: u64,
    /// This host's addresses, which a clone would change.
    chosen: Vec<IpAddr>,
}

/// Counts the times that the Node was given a boot ID or addresses that are not this host's, as a clone would give it.
#[derive(Default)]
pub struct Overwrites {
    counted: u64,
    has_uncounted: bool,
    /// Set from a counted overwrite until our next chance to write. Overwrites in between are not counted, or a fast
    /// writer could keep us renewing the Lease and never writing the Node.
    awaits_write: bool,
}

impl Overwrites {
    pub fn note_update(&mut self, before: &Node, after: &Node, machine: &Machine, chosen: &[IpAddr]) {
        let has_other_boot = boot_id(after) != boot_id(before) && boot_id(after) != machine.boot_id;
        let addresses = internal_ips(after);
        let has_other_address = addresses != internal_ips(before) && addresses.iter().any(|it| !chosen.contains(it));
        self.has_uncounted |= has_other_boot || has_other_address;
    }

    /// Not called while the agent backs off from those fields, so that another writer then causes no extra renewals.
    pub fn count(&mut self) {
        if std::mem::take(&mut self.has_uncounted) && !self.awaits_write {
            self.counted += 1;
            self.awaits_write = true;
        }
    }

    pub fn note_chance_to_write(&mut self) {
        self.awaits_write = false;
    }
}

fn boot_id(node: &Node) -> &str {
    node.status.as_ref().and_then(|status| status.node_info.as_ref()).map_or("", |info| &info.boot_id)
}

/// The Node task's request that the Lease be held.
#[derive(Clone, Debug, PartialEq)]
pub struct LeaseRequest {
    pub fingerprint: Fingerprint,
    pub hint: OwnerHint,
}

impl LeaseRequest {
    /// `registered` is the UID of the Node that this process created, and `chosen` are this host's addresses.
    pub fn new(
        node: &Node,
        registered: Option<&str>,
        machine: &Machine,
        chosen: &[IpAddr],
        overwrites: &Overwrites,
    ) -> LeaseRequest {
        let fingerprint = Fingerprint {
            uid: node.uid().unwrap_or_default(),
            overwrites: overwrites.counted,
            chosen: chosen.to_vec(),
        };
        let is_ready_unknown = ConditionKind::Ready.find(node).is_some_and(|ready| ready.status == "Unknown");
        let has_our_address = internal_ips(node).iter().any(|address| chosen.contains(address));
        let hint = if is_ready_unknown || registered == Some(&fingerprint.uid) {
            OwnerHint::Free
        } else if has_our_address && boot_id(node) == machine.boot_id {
            OwnerHint::Restart
        } else {
            OwnerHint::Unknown
        };
        LeaseRequest { fingerprint, hint }
    }
}

/// The Lease task's answer.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum LeaseStatus {
    /// We have not renewed the Lease for this Node, and know of no other holder.
    #[default]
    Idle,
    /// We renewed the Lease after the request with this fingerprint, so the Node may be written.
    Held(Fingerprint),
    /// We are waiting to see whether another machine renews the Lease.
    Checking,
    /// Another machine renews it, so the Node must not be written.
    Yielded,
}

pub fn checking_message(name: &str) -> String {
    format!("watching the Lease of Node {name} for one renewal, in case another machine holds it")
}

pub fn yielded_message(name: &str, node: Option<&Node>) -> String {
    let addresses = node.map(internal_ips).unwrap_or_default();
    let place = if addresses.is_empty() { String::new() } else { format!(", at {},", join(addresses, " and ")) };
    format!(
        "another machine{place} holds Node {name} and renews its Lease. It has this one's name and machine ID, as a \
         clone does, so this agent does not write the Node while the other runs. Give this machine a name, an /etc/machine-id and \
         credentials of its own, or stop the other"
    )
}
