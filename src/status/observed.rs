//! What a Node says of itself and its agent. All of it is untrusted, so its text is cut to size here.

use std::net::IpAddr;

use ipnet::IpNet;
use jiff::{SignedDuration, Timestamp};

use crate::api::wire::{self, Object};
use crate::config::Encrypt;
use crate::node::{AGENT_ANNOTATION, AgentInfo, OWNERSHIP_ANNOTATION, Ownership, Warning};
use crate::peers::{self, DEGRADED, NETWORK_UNAVAILABLE, Peer};

const READY: &str = "Ready";

/// Agents report at least every five minutes.
pub const SILENT_AFTER: SignedDuration = SignedDuration::from_mins(7);

const NAME_LIMIT: usize = 40;
const MAX_WARNINGS: usize = 16;
const MAX_RANGES: usize = 64;
const MAX_SILENT_PEERS: usize = 8;
const MESSAGE_LIMIT: usize = 1024;

#[derive(Clone, Debug, Default)]
pub struct Observed {
    pub name: String,
    pub agent: Option<Agent>,
    pub ready: Option<Condition>,
    pub network_unavailable: Option<Condition>,
    /// Never one that is known to be left from an earlier agent.
    pub degraded: Option<Condition>,
    pub pod_cidrs: Vec<IpNet>,
    pub addresses: Vec<IpAddr>,
    /// The networks that its agent reaches with no tunnel.
    pub prefixes: Vec<IpNet>,
    /// Whether the Node has an agent's announcement.
    pub announces: bool,
    /// Its agent's setting; absent if its announcement cannot be read.
    pub encrypt: Option<Encrypt>,
    pub has_key: bool,
    pub has_stand_in: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Agent {
    /// `None` if the agent annotation is missing or cannot be parsed.
    pub release: Option<String>,
    pub mode: String,
    /// The ranges that it has in force, if it says.
    pub cluster_cidrs: Option<Vec<IpNet>>,
    pub warnings: Vec<Warning>,
    /// The Nodes whose stand-in pods do not answer this one's.
    pub silent_peers: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ConditionStatus {
    True,
    False,
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Condition {
    pub status: ConditionStatus,
    pub reason: String,
    pub message: String,
    /// By the API server's clock where it has kept the time, and else by the Node's.
    pub heartbeat: Option<Timestamp>,
}

/// The annotations and the condition that show that a Node has an agent.
#[derive(Clone, Copy, Debug, Default)]
pub struct AgentFields<'a> {
    pub agent_info: Option<&'a str>,
    pub announcement: Option<&'a str>,
    pub ownership: Option<&'a str>,
    pub has_condition: bool,
}

impl Observed {
    pub fn from_node(node: &wire::Node) -> Observed {
        let degraded = Condition::of(node, DEGRADED);
        let agent = Agent::from_fields(AgentFields {
            agent_info: node.annotation(AGENT_ANNOTATION).as_deref(),
            announcement: node.annotation(peers::ANNOTATION).as_deref(),
            ownership: node.annotation(OWNERSHIP_ANNOTATION).as_deref(),
            has_condition: degraded.is_some(),
        });
        let is_left_behind = agent.as_ref().is_some_and(|agent| has_dropped_condition(agent, node));
        let peer = Peer::from_node(node);
        Observed {
            name: node.name().into_owned(),
            agent,
            ready: Condition::of(node, READY),
            network_unavailable: Condition::of(node, NETWORK_UNAVAILABLE),
            degraded: if is_left_behind { None } else { degraded },
            encrypt: if peer.bad_announcement.is_some() { None } else { Some(peer.encrypt()) },
            has_key: peer.offer().is_some(),
            has_stand_in: peer.stand_in().is_some(),
            pod_cidrs: peer.pod_cidrs.into(),
            addresses: peer.addresses.into(),
            announces: node.annotation(peers::ANNOTATION).is_some(),
            prefixes: peer.announcement.map(|announcement| announcement.prefixes.into()).unwrap_or_default(),
        }
    }

    pub fn is_standalone(&self) -> bool {
        self.agent.as_ref().is_some_and(|agent| agent.mode == AgentInfo::STANDALONE)
    }

    /// Whether the control plane has stopped hearing from the host.
    pub fn is_lost(&self) -> bool {
        self.ready.as_ref().is_some_and(|ready| ready.status == ConditionStatus::Unknown)
    }

    /// The latest heartbeat that is the agent's. Beside a kubelet, Ready's is not.
    pub fn last_heartbeat(&self) -> Option<Timestamp> {
        let heartbeat = |condition: &Option<Condition>| condition.as_ref()?.heartbeat;
        if self.is_standalone() {
            heartbeat(&self.degraded).max(heartbeat(&self.ready))
        } else {
            heartbeat(&self.degraded)
        }
    }
}

impl Agent {
    pub fn from_fields(fields: AgentFields<'_>) -> Option<Agent> {
        let AgentFields { agent_info, announcement, ownership, has_condition } = fields;
        if agent_info.is_none() && announcement.is_none() && ownership.is_none() && !has_condition {
            return None;
        }
        if let Some(info) = agent_info.and_then(AgentInfo::parse) {
            let warnings = info.warnings.values().flatten().take(MAX_WARNINGS).map(|warning| Warning {
                reason: clipped(&warning.reason, NAME_LIMIT),
                message: clipped(&warning.message, MESSAGE_LIMIT),
            });
            let release = Some(clipped(&info.release, NAME_LIMIT));
            let silent_peers = info.silent_peers.iter().take(MAX_SILENT_PEERS).cloned().collect();
            return Some(Agent {
                release,
                mode: clipped(&info.mode, NAME_LIMIT),
                cluster_cidrs: info.cluster_cidrs.map(|ranges| ranges.into_iter().take(MAX_RANGES).collect()),
                warnings: warnings.collect(),
                silent_peers,
            });
        }
        let owns_machine = ownership.is_some_and(|text| Ownership::parse(text).machine.is_some());
        let mode = if owns_machine { AgentInfo::STANDALONE } else { AgentInfo::KUBELET };
        Some(Agent {
            release: None,
            mode: mode.to_owned(),
            cluster_cidrs: None,
            warnings: Vec::new(),
            silent_peers: Vec::new(),
        })
    }
}

/// A standalone agent renews all its conditions in one write, so one that lags behind Ready is no longer its own.
fn has_dropped_condition(agent: &Agent, node: &wire::Node) -> bool {
    let heartbeat = |kind| node.condition(kind)?.last_heartbeat();
    let (Some(ready), Some(degraded)) = (heartbeat(READY), heartbeat(DEGRADED)) else { return false };
    agent.mode == AgentInfo::STANDALONE && ready.saturating_sub(degraded) > SILENT_AFTER.as_secs()
}

impl Condition {
    fn of(node: &wire::Node, kind: &str) -> Option<Condition> {
        let found = node.condition(kind)?;
        let status = match found.status().as_ref() {
            "True" => ConditionStatus::True,
            "False" => ConditionStatus::False,
            _ => ConditionStatus::Unknown,
        };
        let heartbeat = node.heartbeat_received(kind).or(found.last_heartbeat());
        Some(Condition {
            status,
            reason: clipped(&found.reason(), NAME_LIMIT),
            message: clipped(&found.message(), MESSAGE_LIMIT),
            heartbeat: heartbeat.and_then(|seconds| Timestamp::from_second(seconds).ok()),
        })
    }
}

fn clipped(text: &str, limit: usize) -> String {
    let start: String = text.chars().take(limit).collect();
    if start.len() < text.len() { start + "..." } else { start }
}
