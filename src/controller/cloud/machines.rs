//! Which Nodes' machines are gone, and whether the cloud's word on that can be trusted. Pure.
//!
//! A machine that the cloud does not list looks like one that is new, or in another account.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

use super::interface::MachineState;
use super::node::{Located, Node, Readiness};

/// A machine that was listed must be missing from every reply for this long.
const MISSING_FOR: Duration = Duration::from_secs(300);
const LEASE_STILL_FOR: SignedDuration = SignedDuration::from_mins(5);
/// More Nodes than this, and than one in twenty, point to a mistake rather than to retired machines.
const FEW: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Running,
    Stopped,
    Terminated,
    /// It was listed, and has been missing for a while.
    Vanished,
    Unlisted,
}

impl Fate {
    pub fn is_gone(self) -> bool {
        matches!(self, Fate::Terminated | Fate::Vanished)
    }

    pub fn metric(self) -> &'static str {
        match self {
            Fate::Running => "running",
            Fate::Stopped => "stopped",
            Fate::Terminated | Fate::Vanished => "gone",
            Fate::Unlisted => "unlisted",
        }
    }
}

#[derive(Default)]
pub struct Survey<'a> {
    /// Of the Nodes of this cloud and region.
    pub fates: Vec<(&'a Node, Fate)>,
    /// Why no Node may be deleted.
    pub doubt: Option<String>,
}

/// The machines that these credentials have listed, and since when each has been missing.
#[derive(Default)]
pub struct History(BTreeMap<String, Option<Instant>>);

impl History {
    pub fn survey<'a>(&mut self, nodes: &[Located<'a>], now: Instant) -> Survey<'a> {
        let ours = || nodes.iter().filter_map(|located| Some((located, located.machine_id?)));
        let ready = || ours().map(|(located, _)| located).filter(|located| located.node.is_ready());
        let blindness = match ready().find(|located| located.machine.is_none()) {
            Some(Located { node, .. }) => Some(format!(
                "the cloud does not list the machine of the Ready Node {}; check the account and the region",
                node.name
            )),
            None => ready().next().is_none().then(|| "no Ready Node shows that the cloud's list is true".to_owned()),
        };

        let before = std::mem::take(&mut self.0);
        let mut fates = Vec::new();
        for (located, id) in ours() {
            let missing_since = match (located.machine, before.get(id)) {
                (Some(_), _) => Some(None),
                (None, Some(since)) => Some(blindness.is_none().then(|| since.unwrap_or(now))),
                (None, None) => None,
            };
            self.0.extend(missing_since.map(|since| (id.to_owned(), since)));
            let fate = match located.machine.map(|machine| machine.state) {
                Some(MachineState::Running) => Fate::Running,
                Some(MachineState::Stopped) => Fate::Stopped,
                Some(MachineState::Terminated) => Fate::Terminated,
                None if missing_since.flatten().is_some_and(|since| now - since >= MISSING_FOR) => Fate::Vanished,
                None => Fate::Unlisted,
            };
            fates.push((located.node, fate));
        }

        let terminated = fates.iter().filter(|(_, fate)| *fate == Fate::Terminated).count();
        let going = terminated + self.0.values().flatten().count();
        let too_many = (going > FEW.max(fates.len() / 20))
            .then(|| format!("the machines of {going} Nodes are gone at once; if that is right, delete those Nodes"));
        Survey { fates, doubt: blindness.or(too_many) }
    }
}

impl<'a> Survey<'a> {
    /// Each may be deleted if its Lease [is still](is_still).
    pub fn deletable(&self) -> impl Iterator<Item = &'a Node> {
        let qualifies = |node: &Node| node.subject.readiness == Readiness::Lost && !node.is_protected;
        let gone = self.fates.iter().filter(|(_, fate)| fate.is_gone() && self.doubt.is_none());
        gone.map(|(node, _)| *node).filter(move |node| qualifies(node))
    }
}

/// The renewal is by the Node's clock. The control plane has judged by its own that the Node is lost.
pub fn is_still(node: &Node, last_renewal: Option<Timestamp>, now: Timestamp) -> bool {
    last_renewal.map_or(!node.is_new(now), |time| now.duration_since(time) >= LEASE_STILL_FOR)
}
