//! What a probe of one peer's pod CIDR found.

use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use ipnet::IpNet;

use crate::base::text::join;
use crate::faults;
use crate::peers::ProbeReason;
use crate::routing::Reason;
use crate::stand_in::CallKind;

const NAT_HINT: &str = "If NAT lies between the two, use --encrypt on both, as nothing else crosses it";

#[derive(Clone, Debug, PartialEq)]
pub struct Probed {
    pub node: Rc<str>,
    /// Absent if the Node has none.
    pub pod_cidr: Option<IpNet>,
    /// As `routes` names it.
    pub path: &'static str,
    pub outcome: Outcome,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// The stand-in pods reached each other by TCP and UDP, with packets of `mtu` bytes.
    Called {
        rtt: Duration,
        mtu: u32,
    },
    /// Small echoes and those of `mtu` bytes both came back.
    Passed {
        rtt: Duration,
        mtu: u32,
    },
    /// TCP gets through and echoes do not, so nothing is known of large packets.
    PassedWithoutEchoes {
        rtt: Duration,
    },
    Failed(ProbeFailure),
    Skipped(Skip),
}

/// Each message follows the Node's name and the range.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ProbeFailure {
    #[error(
        "it is outside this host's --cluster-cidr, and inside that of its own agent; give both the cluster's range"
    )]
    OutsideOurRange,
    #[error("{0}; `kube-node-agent doctor` on this host says more")]
    ThisHostNotReady(Reason),
    #[error("this host does not route it: {0}")]
    NotRouted(Reason),
    #[error("this host does not route it: {0}")]
    MustEncrypt(Reason),
    #[error(
        "the kernel {0}, and not by the agent's route; see that the service runs here, and look for an `ip rule` \
         that comes before the main table"
    )]
    Misrouted(KernelPath),
    #[error("{0}")]
    RuleInTheWay(Box<faults::Detour>),
    #[error("{failure}. Also, {rule}")]
    WithSuspectRule { failure: Box<ProbeFailure>, rule: Box<faults::Detour> },
    #[error("probes fail, and that Node reports a fault of its own; `kube-node-agent status` names it")]
    PeerFault,
    #[error(
        "its host {host} is silent too; check that it is up, and the network and firewalls between the two hosts{}. {NAT_HINT}",
        tunnel_port.map(|port| format!(", which must let UDP port {port} through")).unwrap_or_default()
    )]
    HostSilent { host: IpAddr, tunnel_port: Option<u16> },
    #[error(
        "its host answers, but the tunnel does not: {} is blocked; allow it between the Nodes in both directions. \
         If it is open, run `kube-node-agent doctor` there, as its agent may have stopped. {NAT_HINT}",
        ports(*theirs, *ours)
    )]
    TunnelBlocked { theirs: u16, ours: u16 },
    #[error(
        "its host answers, but WireGuard does not: {} is blocked; allow it between the Nodes. If it is open, run \
         `kube-node-agent doctor` there, as its agent may have stopped",
        ports(*theirs, *ours)
    )]
    WireguardBlocked { theirs: u16, ours: u16 },
    #[error(
        "it is unreachable: nothing answers at {}; check that it is up, and that UDP gets through. If both hosts are \
         behind NAT, one of them needs --external-ip, with its --wireguard-port forwarded to it",
        if .0.is_empty() { "any address that it publishes".to_owned() } else { join(.0, " or ") }
    )]
    NoEndpoint(Vec<SocketAddr>),
    #[error("probes fail, and it announces the same key as Node {0}; replace the key on both")]
    SharedKey(Rc<str>),
    #[error(
        "the tunnel's UDP port {0} is refused: its tunnel is down, or a firewall rejects the \
         port; run `kube-node-agent doctor` there"
    )]
    TunnelRefused(u16),
    #[error(
        "its host answers, but packets with pod addresses are dropped; if `kube-node-agent doctor` passes there, the \
         network drops them, so use --routing vxlan"
    )]
    PodAddressesDropped,
    #[error(
        "its host answers, but packets with pod addresses are dropped; see that the cloud's security groups admit the \
         pod ranges, and that the controller's --route-tables names the tables of both Nodes' subnets"
    )]
    DroppedByCloud,
    #[error(
        "small packets pass, but a hop drops those of more than {passes} bytes, and pods send {wanted}; \
         set --mtu {passes} on the Nodes and restart their pods, or widen that hop"
    )]
    Narrow { rtt: Duration, passes: u32, wanted: u32 },
    #[error(
        "a hop drops packets of more than {passes} bytes, and pods that were made before --mtu changed still send \
         {wanted}; restart the pods on this host"
    )]
    PodsTooWide { rtt: Duration, passes: u32, wanted: u32 },
    #[error(
        "small packets pass, but not those of more than {passes} bytes, and pods with IPv6 cannot have an MTU below \
         {least}; widen the uplinks and each hop between them by {} bytes, or do without IPv6 in --cluster-cidr",
        least.saturating_sub(*passes)
    )]
    TooNarrowForIpv6 { rtt: Duration, passes: u32, least: u32 },
    #[error(
        "some packets pass between the pods, but not {0}; if `kube-node-agent doctor` passes there, a filter between \
         the hosts drops them, so let it pass the cluster range, or use --routing vxlan"
    )]
    Filtered(Filtered),
    /// The message leaves the figure out, so that the condition does not change with it.
    #[error(
        "a fifth or more of the pods' {protocol} round trips are lost; look for a faulty or overloaded link between \
         the hosts, or a filter that limits a rate"
    )]
    Lossy { protocol: Protocol, percent: u32 },
    #[error(
        "this host reaches it, but its stand-in pod does not; look for a filter or an eBPF program on the pods' links, \
         or for one on the way that drops pods' addresses"
    )]
    PodsCutOff,
    #[error(
        "its host answers, but its stand-in pod does not: its agent has stopped, or that host drops pods' packets; run \
         `kube-node-agent doctor` there"
    )]
    StandInSilent,
    #[error(
        "its stand-in pod does not answer, and firewalls drop the echoes that would tell why; run `kube-node-agent \
         doctor` there, and check the network between the hosts"
    )]
    NothingAnswers,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Protocol {
    #[error("TCP")]
    Tcp,
    #[error("UDP")]
    Udp,
}

/// The first kind of call that never got through.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Filtered {
    #[error("TCP")]
    Tcp,
    #[error("full-size TCP packets")]
    LargeTcp,
    #[error("full-size UDP datagrams")]
    Udp,
    #[error("{0} that its pods begin")]
    Inbound(Protocol),
}

impl Filtered {
    /// `begins` is true if the call's first, small packets got through.
    pub fn of(kind: CallKind, begins: bool) -> Filtered {
        match kind {
            CallKind::Udp => Filtered::Udp,
            CallKind::UdpBack => Filtered::Inbound(Protocol::Udp),
            CallKind::TcpBack => Filtered::Inbound(Protocol::Tcp),
            _ if begins => Filtered::LargeTcp,
            _ => Filtered::Tcp,
        }
    }
}

/// Where the kernel sends packets that the agent's route should take.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum KernelPath {
    #[error("sends its packets nowhere")]
    Nowhere,
    #[error("sends its packets via {0}")]
    Via(IpAddr),
    #[error("keeps its packets on this host or its link")]
    Nearby,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Skip {
    #[error("the Node has no pod CIDR")]
    NoPodCidr,
    #[error("the Node runs no agent, or one that routes nothing")]
    NoAgent,
    #[error("this Node relies on the cloud's routes, and that one does not; set --routing alike on both")]
    OtherRouting,
    #[error("its announcement cannot be read; `kube-node-agent routes` says why")]
    Unreadable,
    #[error("it answers no probes; let its firewall accept ICMP echo requests from the cluster range")]
    Filtered,
    #[error("this host's firewall drops probes; let it send ICMP echoes to the cluster range, and take the answers")]
    FilteredHere,
    #[error("its pod CIDR is too small to hold an address for probes")]
    RangeTooSmall,
    #[error("this host has no pod address in that family to probe from")]
    NoSource,
    #[error("it is not on-link, and routes-only mode makes no tunnel")]
    OutOfReach,
}

fn ports(theirs: u16, ours: u16) -> String {
    if theirs == ours { format!("UDP port {theirs}") } else { format!("UDP port {theirs} there or {ours} here") }
}

impl Probed {
    pub fn is_broken(&self) -> bool {
        matches!(self.outcome, Outcome::Failed(_))
    }
}

impl Outcome {
    /// The metric labels. Skipped ranges are never sampled.
    pub const SAMPLED_STATES: [&str; 4] = ["ok", "unreachable", "mtu", "loss"];

    pub fn state(&self) -> &'static str {
        match self {
            Outcome::Called { .. } | Outcome::Passed { .. } | Outcome::PassedWithoutEchoes { .. } => "ok",
            Outcome::Failed(ProbeFailure::Lossy { .. }) => "loss",
            Outcome::Failed(failure) if failure.what_passes().is_some() => "mtu",
            Outcome::Failed(_) => "unreachable",
            Outcome::Skipped(_) => "skipped",
        }
    }

    pub fn rtt(&self) -> Option<Duration> {
        match self {
            Outcome::Called { rtt, .. } | Outcome::Passed { rtt, .. } | Outcome::PassedWithoutEchoes { rtt } => {
                Some(*rtt)
            }
            Outcome::Failed(failure) => failure.what_passes().map(|(rtt, _)| rtt),
            Outcome::Skipped(_) => None,
        }
    }

    /// The largest packet that was seen to pass.
    pub fn mtu(&self) -> Option<u32> {
        match self {
            Outcome::Called { mtu, .. } | Outcome::Passed { mtu, .. } => Some(*mtu),
            Outcome::Failed(failure) => failure.what_passes().map(|(_, size)| size),
            _ => None,
        }
    }

    /// Empty when all was checked and is well.
    pub fn explanation(&self) -> String {
        match self {
            Outcome::Called { .. } | Outcome::Passed { .. } => String::new(),
            Outcome::PassedWithoutEchoes { .. } => {
                "TCP passes, but ICMP echoes are filtered, so full-size packets were not checked".to_owned()
            }
            Outcome::Failed(failure @ ProbeFailure::Lossy { percent, .. }) => format!("{percent}% loss: {failure}"),
            Outcome::Failed(failure) => failure.to_string(),
            Outcome::Skipped(skip) => skip.to_string(),
        }
    }
}

impl ProbeFailure {
    /// The round trip and the largest size, where small packets do get through.
    pub fn what_passes(&self) -> Option<(Duration, u32)> {
        match *self {
            ProbeFailure::Narrow { rtt, passes, .. }
            | ProbeFailure::PodsTooWide { rtt, passes, .. }
            | ProbeFailure::TooNarrowForIpv6 { rtt, passes, .. } => Some((rtt, passes)),
            _ => None,
        }
    }

    /// As the Node's condition and the commands name it.
    pub fn reason(&self) -> &'static str {
        self.kind().name()
    }

    pub fn kind(&self) -> ProbeReason {
        match self {
            ProbeFailure::OutsideOurRange => ProbeReason::ClusterCidrMismatch,
            ProbeFailure::ThisHostNotReady(_) => ProbeReason::NoUplink,
            ProbeFailure::Misrouted(_) | ProbeFailure::RuleInTheWay(_) => ProbeReason::Misrouted,
            ProbeFailure::WithSuspectRule { failure, .. } => failure.kind(),
            ProbeFailure::NotRouted(_) => ProbeReason::PeerNotRouted,
            ProbeFailure::PeerFault => ProbeReason::PeerFault,
            ProbeFailure::MustEncrypt(_) => ProbeReason::EncryptionNeeded,
            ProbeFailure::SharedKey(_) => ProbeReason::SharedKey,
            ProbeFailure::HostSilent { .. } | ProbeFailure::NoEndpoint(_) | ProbeFailure::NothingAnswers => {
                ProbeReason::PeerUnreachable
            }
            ProbeFailure::Filtered(_) => ProbeReason::PodTrafficFiltered,
            ProbeFailure::Lossy { .. } => ProbeReason::PacketLoss,
            ProbeFailure::PodsCutOff => ProbeReason::PodsCutOff,
            ProbeFailure::StandInSilent => ProbeReason::AgentSilent,
            ProbeFailure::TunnelBlocked { .. } | ProbeFailure::WireguardBlocked { .. } => ProbeReason::TunnelBlocked,
            ProbeFailure::TunnelRefused(_) => ProbeReason::PeerTunnelDown,
            ProbeFailure::PodAddressesDropped | ProbeFailure::DroppedByCloud => ProbeReason::PodAddressesDropped,
            ProbeFailure::Narrow { .. } | ProbeFailure::PodsTooWide { .. } | ProbeFailure::TooNarrowForIpv6 { .. } => {
                ProbeReason::PathTooNarrow
            }
        }
    }
}
