//! What probing costs, and how soon it tells.

use std::time::Instant;

use lab::*;

use crate::measure::Bench;
use crate::table::time;

/// IPv4 packets that a host has sent.
pub struct Packets {
    pub all: u64,
    pub echoes: u64,
}

impl Bench<'_> {
    pub fn packets_sent(&self) -> Packets {
        let snmp = read(&format!("/proc/{}/net/snmp", self.host.pid()));
        let counter = |group: &str, name: &str| -> u64 {
            let lines = Vec::from_iter(snmp.lines().filter(|line| line.starts_with(group)));
            lines[0].split(' ').zip(lines[1].split(' ')).find(|(key, _)| *key == name).unwrap().1.parse().unwrap()
        };
        Packets { all: counter("Ip:", "OutRequests"), echoes: counter("Icmp:", "OutEchos") }
    }

    /// `peer` joins as the only tunnelled one, and its port is blocked at the worst moment: just after a round.
    pub fn blocked_port(&mut self, peer: &Host) {
        let reason = || self.cluster.condition("n1", "PodNetworkDegraded")["reason"].clone();
        self.cluster.enroll(peer);
        let settings =
            format!("--cluster-cidr {CROWD_CIDR} --pod-cidr 10.128.5.0/24 --routing vxlan --probe-interval 0");
        let agent = peer.start_agent(&format!("run --mode standalone {settings}"));
        wait("the tunnel", || self.host.ping("10.128.5.0"));
        wait_eq("the condition", "ProbesPass", reason);
        let before = self.packets_sent().echoes;
        wait("a round of probes", || self.packets_sent().echoes > before);

        let start = Instant::now();
        sh("nft 'table bridge block { chain c { type filter hook forward priority 0; udp dport 8473 drop; }; }'");
        wait_within(120, "the condition to name the port", || reason() == "TunnelBlocked");
        self.table.add("Blocked port to the condition", "≤ 60 s", time(start.elapsed()));

        sh("nft delete table bridge block");
        drop(agent);
        self.cluster.delete(&format!("/api/v1/nodes/{}", peer.name));
        self.cluster.delete(&format!("{RECORDS}/{}", peer.name));
        wait_eq("the condition", "ProbesPass", reason);
    }

    pub fn probe_all(&mut self) {
        let mut row = |name: &str, state: &str| {
            let start = Instant::now();
            let output = self.host.run_agent(&format!("probe -o json --mode standalone --cluster-cidr {CROWD_CIDR}"));
            let took = start.elapsed();
            let lines = output.json()["peers"].take();
            assert_eq!(lines.as_array().unwrap().iter().filter(|line| line["state"] == state).count(), self.peers);
            self.table.add(name, "≤ 30 s", time(took));
        };
        row("`probe` of all peers", "ok");
        sh("nft 'table bridge block { chain c { type filter hook forward priority 0; drop; }; }'");
        row("… when none answers", "unreachable");
        sh("nft delete table bridge block");
    }
}
