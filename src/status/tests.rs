use jiff::{SignedDuration, Timestamp};

use super::observed::{Agent, AgentFields, Condition, ConditionStatus};
use super::verdict::{Rank, judge};
use super::*;

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

fn condition(status: ConditionStatus, reason: &str, minutes_ago: i64) -> Option<Condition> {
    let heartbeat = Some(NOW - SignedDuration::from_mins(minutes_ago));
    Some(Condition { status, reason: reason.into(), message: "why".into(), heartbeat })
}

fn agent(mode: &str) -> Option<Agent> {
    Some(Agent {
        cluster_cidrs: None,
        release: None,
        mode: mode.into(),
        warnings: Vec::new(),
        silent_peers: Vec::new(),
    })
}

/// A Ready Node beside a kubelet, whose agent reported this.
fn reporting(status: ConditionStatus, reason: &str, minutes_ago: i64) -> Observed {
    Observed {
        name: "n1".into(),
        agent: agent("kubelet"),
        ready: condition(ConditionStatus::True, "KubeletReady", 0),
        degraded: condition(status, reason, minutes_ago),
        prefixes: vec!["192.0.2.0/24".parse().unwrap()],
        announces: true,
        ..Observed::default()
    }
}

fn healthy() -> Observed {
    reporting(ConditionStatus::False, "ProbesPass", 1)
}

fn failing(reason: &str) -> Observed {
    reporting(ConditionStatus::True, reason, 1)
}

fn without_agent(addresses: &[&str], pod_cidrs: &[&str]) -> Observed {
    Observed {
        ready: healthy().ready,
        addresses: addresses.iter().map(|it| it.parse().unwrap()).collect(),
        pod_cidrs: pod_cidrs.iter().map(|it| it.parse().unwrap()).collect(),
        ..Observed::default()
    }
}

#[test]
fn each_node_gets_its_first_cause_and_only_passing_probes_are_ok() {
    let ready = |status| condition(status, "", 0);
    let unavailable = || condition(ConditionStatus::True, "NoRouteCreated", 900);
    let standalone = || Observed { agent: agent("standalone"), degraded: None, ..healthy() };
    let unreported = || Observed { degraded: None, ..healthy() };
    let undated = healthy().degraded.map(|it| Condition { heartbeat: None, ..it });
    for (node, rank, reason) in [
        (healthy(), Rank::Ok, "ProbesPass"),
        (reporting(ConditionStatus::False, "ProbesPass", 7), Rank::Ok, "ProbesPass"),
        (reporting(ConditionStatus::False, "ProbesPass", -2), Rank::Ok, "ProbesPass"),
        // Not observed.
        (reporting(ConditionStatus::False, "ProbesPass", -3), Rank::Unchecked, "ClockAhead"),
        (Observed { degraded: undated, ..healthy() }, Rank::Unchecked, "NoHeartbeat"),
        (reporting(ConditionStatus::False, "NothingToProbe", 1), Rank::Unchecked, "NothingToProbe"),
        (reporting(ConditionStatus::False, "", 1), Rank::Unchecked, "NoReason"),
        (reporting(ConditionStatus::Unknown, "ProbesOff", 1), Rank::Unchecked, "ProbesOff"),
        (reporting(ConditionStatus::Unknown, "ProbesPass", 1), Rank::Unchecked, "ProbesPass"),
        (standalone(), Rank::Unchecked, "NoReport"),
        (Observed { ready: condition(ConditionStatus::True, "", 60), ..unreported() }, Rank::Unchecked, "NoReport"),
        // Silent, whatever it said last.
        (reporting(ConditionStatus::False, "ProbesPass", 8), Rank::Silent, "AgentSilent"),
        (reporting(ConditionStatus::Unknown, "ProbesOff", 8), Rank::Silent, "AgentSilent"),
        (reporting(ConditionStatus::True, "ForwardingOff", 8), Rank::Silent, "AgentSilent"),
        (Observed { ready: ready(ConditionStatus::Unknown), ..standalone() }, Rank::Silent, "AgentSilent"),
        (Observed { ready: condition(ConditionStatus::True, "", 8), ..standalone() }, Rank::Silent, "AgentSilent"),
        // Reported.
        (failing("ForwardingOff"), Rank::HostFault, "ForwardingOff"),
        (reporting(ConditionStatus::True, "ForwardingOff", -60), Rank::HostFault, "ForwardingOff"),
        (failing("TunnelBlocked"), Rank::Path, "TunnelBlocked"),
        (failing("PeerFault"), Rank::PeersFault, "PeerFault"),
        (Observed { network_unavailable: unavailable(), ..unreported() }, Rank::HostFault, "NetworkUnavailable"),
        (
            Observed { network_unavailable: unavailable(), ..failing("PeerFault") },
            Rank::HostFault,
            "NetworkUnavailable",
        ),
        // Not Ready.
        (Observed { ready: None, ..healthy() }, Rank::NotReady, "NotReady"),
        (Observed { ready: ready(ConditionStatus::False), ..failing("PeerUnreachable") }, Rank::NotReady, "NotReady"),
        (
            Observed { ready: ready(ConditionStatus::False), ..failing("ForwardingOff") },
            Rank::HostFault,
            "ForwardingOff",
        ),
        (
            Observed { ready: ready(ConditionStatus::Unknown), ..reporting(ConditionStatus::True, "X", 9) },
            Rank::NotReady,
            "NotReady",
        ),
        // No agent, beside one that routes IPv4 from 192.0.2.0/24.
        (without_agent(&["192.0.2.12"], &["10.244.2.0/24"]), Rank::Unchecked, "NoAgent"),
        (without_agent(&["198.51.100.13"], &["10.244.3.0/24"]), Rank::NeedsAgent, "AgentNeeded"),
        (
            Observed { agent: agent("kubelet"), ..without_agent(&["198.51.100.13"], &["10.244.3.0/24"]) },
            Rank::NeedsAgent,
            "AgentNeeded",
        ),
        (without_agent(&["198.51.100.13"], &[]), Rank::Unchecked, "NoAgent"),
        (without_agent(&["198.51.100.13", "2001:db8::13"], &["fd00:3::/64"]), Rank::Unchecked, "NoAgent"),
    ] {
        let verdict = judge(&node, &[healthy(), node.clone()], NOW);
        assert_eq!((verdict.rank, verdict.reason.as_str()), (rank, reason), "{node:?}");
    }
}

#[test]
fn a_living_peers_word_makes_a_node_silent_unless_it_has_a_fault_of_its_own() {
    for (node, witness, expected) in [
        (healthy(), healthy(), "AgentSilent"),
        (failing("TunnelBlocked"), healthy(), "AgentSilent"),
        (failing("FirewallDropsPods"), healthy(), "FirewallDropsPods"),
        (healthy(), reporting(ConditionStatus::False, "ProbesPass", 8), "ProbesPass"),
    ] {
        let agent = witness.agent.clone().map(|agent| Agent { silent_peers: vec!["n1".into()], ..agent });
        let cluster = [Observed { has_stand_in: true, ..node }, Observed { name: "n2".into(), agent, ..witness }];
        assert_eq!(judge(&cluster[0], &cluster, NOW).reason, expected);
    }
}

#[test]
fn a_node_that_hears_no_peer_is_the_one_at_fault() {
    let naming = |name: &str, silent: &str| {
        let silent_peers = silent.split(' ').map(String::from).collect();
        let agent = healthy().agent.map(|agent| Agent { silent_peers, ..agent });
        Observed { name: name.into(), agent, has_stand_in: true, ..healthy() }
    };
    for (silent, expected) in [(["b c", "a", "a"], [true, false, false]), (["b c", "a c", "a b"], [true; 3])] {
        let cluster = [naming("a", silent[0]), naming("b", silent[1]), naming("c", silent[2])];
        assert_eq!(cluster.each_ref().map(|node| judge(node, &cluster, NOW).reason == "AgentSilent"), expected);
    }
}

#[test]
fn an_agent_is_known_by_what_it_left() {
    let agent_info = Some(r#"{"version":2,"release":"0.3.0","mode":"standalone","more":1}"#);
    let ownership = Some(r#"{"version":1,"machine":"m1"}"#);
    let announcement = Some(r#"{"version":1,"probe":false}"#);
    let none = AgentFields::default();
    assert_eq!(Agent::from_fields(none), None);
    for (fields, release, mode) in [
        (AgentFields { agent_info, ..none }, Some("0.3.0"), "standalone"),
        (AgentFields { agent_info, announcement, ..none }, Some("0.3.0"), "standalone"),
        (AgentFields { agent_info, announcement: Some(r#"{"version":2}"#), ..none }, Some("0.3.0"), "standalone"),
        (AgentFields { agent_info: Some("garbled"), ownership, ..none }, None, "standalone"),
        (AgentFields { announcement: Some("[]"), ..none }, None, "kubelet"),
        (AgentFields { has_condition: true, ..none }, None, "kubelet"),
    ] {
        let expected = Agent {
            cluster_cidrs: None,
            release: release.map(Into::into),
            mode: mode.into(),
            warnings: Vec::new(),
            silent_peers: Vec::new(),
        };
        assert_eq!(Agent::from_fields(fields), Some(expected), "{fields:?}");
    }
}

#[test]
fn causes_come_first_and_thousands_bury_nothing() {
    let saying = |name: &str, reason: &str, message: &str| {
        let degraded = failing(reason).degraded.map(|it| Condition { message: message.into(), ..it });
        Observed { name: name.into(), degraded, ..healthy() }
    };
    let mut nodes = vec![healthy(), reporting(ConditionStatus::Unknown, "ProbesOff", 1), failing("PeerFault")];
    nodes.extend((0..5000).map(|n| saying(&format!("a{n}"), "PathTooNarrow", &format!("to a{n}; lower --mtu"))));
    nodes.push(saying("z1", "PathTooNarrow", "to a1; raise the link's MTU"));
    nodes.extend([
        failing("TunnelBlocked"),
        reporting(ConditionStatus::False, "ProbesPass", 60),
        failing("ForwardingOff"),
    ]);

    let report = Report::new(&nodes, NOW);
    assert_eq!(
        Vec::from_iter(report.groups.iter().map(|group| &group.reason)),
        ["ForwardingOff", "AgentSilent", "TunnelBlocked", "PathTooNarrow", "PeerFault", "ProbesOff", "ProbesPass"]
    );
    assert_eq!(Vec::from_iter(report.groups[3].lines.iter().take(3).map(|line| &line.node)), ["z1", "a0", "a1"]);
    assert_eq!([State::Problem, State::Unchecked, State::Ok].map(|state| report.count(state)), [5005, 1, 1]);
}
