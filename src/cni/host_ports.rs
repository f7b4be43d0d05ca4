//! The ports of this host that lead to pods. Pure.

use std::net::IpAddr;
use std::num::NonZeroU16;

use nix::libc;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::ip;
use crate::base::text::excerpt;
use crate::netlink::conntrack::Flow;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Tcp,
    Udp,
    Sctp,
}

impl Protocol {
    const ALL: [Protocol; 3] = [Protocol::Tcp, Protocol::Udp, Protocol::Sctp];

    pub fn name(self) -> &'static str {
        match self {
            Protocol::Tcp => "tcp",
            Protocol::Udp => "udp",
            Protocol::Sctp => "sctp",
        }
    }

    fn number(self) -> libc::c_int {
        match self {
            Protocol::Tcp => libc::IPPROTO_TCP,
            Protocol::Udp => libc::IPPROTO_UDP,
            Protocol::Sctp => libc::IPPROTO_SCTP,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HostPort {
    pub protocol: Protocol,
    /// Absent for every address of the host. An unspecified one stands for all of its family.
    #[serde(rename = "hostIP", default, skip_serializing_if = "Option::is_none")]
    pub host_ip: Option<IpAddr>,
    pub host_port: u16,
    pub container_port: u16,
}

impl HostPort {
    /// Reads the `portMappings` that a runtime passes. containerd's keys begin with a capital.
    pub(super) fn parse_all(mappings: &Value) -> Result<Vec<HostPort>, String> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Mapping {
            #[serde(alias = "HostPort")]
            host_port: NonZeroU16,
            #[serde(alias = "ContainerPort")]
            container_port: NonZeroU16,
            #[serde(alias = "Protocol")]
            protocol: Option<String>,
            #[serde(rename = "hostIP", alias = "HostIP")]
            host_ip: Option<String>,
        }
        let convert = |mapping: Mapping| {
            let name = mapping.protocol.filter(|name| !name.is_empty()).unwrap_or("tcp".to_owned());
            let protocol = Protocol::ALL.into_iter().find(|protocol| name.eq_ignore_ascii_case(protocol.name()));
            let parse =
                |text: String| ip::parse_address(&text).ok_or(format!("the hostIP {} is no address", excerpt(&text)));
            Ok(HostPort {
                protocol: protocol.ok_or(format!("the protocol {} is not tcp, udp or sctp", excerpt(&name)))?,
                host_ip: mapping.host_ip.filter(|text| !text.is_empty()).map(parse).transpose()?,
                host_port: mapping.host_port.get(),
                container_port: mapping.container_port.get(),
            })
        };
        let mappings = Option::<Vec<Mapping>>::deserialize(mappings).map_err(|error| error.to_string())?;
        mappings.into_iter().flatten().map(convert).collect()
    }

    /// `None` if the port is for the other family.
    pub(super) fn to_pod(self, pod: IpAddr) -> Option<Forward> {
        let is_same_family = self.host_ip.is_none_or(|address| address.is_ipv4() == pod.is_ipv4());
        let host_ip = self.host_ip.filter(|address| !address.is_unspecified());
        is_same_family.then_some(Forward { port: HostPort { host_ip, ..self }, pod })
    }
}

/// A hostPort in one family.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Forward {
    pub port: HostPort,
    pub pod: IpAddr,
}

impl Forward {
    fn takes(&self, flow: Flow) -> bool {
        let called = flow.called.ip();
        self.port.protocol.number() == libc::c_int::from(flow.protocol)
            && self.port.host_port == flow.called.port()
            && self.port.host_ip.map_or(called.is_ipv4() == self.pod.is_ipv4(), |address| address == called)
    }
}

/// Whether a flow to this host still leads to a pod that is `gone`, or past the pod that has its port now. Each packet
/// would refresh its conntrack entry, and so keep it there. A TCP connection cannot move, and ends by itself.
pub(super) fn is_misdirected(flow: Flow, forwards: &[Forward], gone: &[IpAddr], own_addresses: &[IpAddr]) -> bool {
    let wanted = || forwards.iter().find(|forward| forward.takes(flow));
    !flow.is_tcp()
        && own_addresses.contains(&flow.called.ip())
        && (gone.contains(&flow.destination) || wanted().is_some_and(|forward| forward.pod != flow.destination))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn mappings_read_alike_from_each_runtime() {
        let port = HostPort { protocol: Protocol::Udp, host_ip: None, host_port: 53, container_port: 5353 };
        for (mappings, expected) in [
            (json!(null), Some(vec![])),
            (json!([{"HostPort": 53, "ContainerPort": 5353, "Protocol": "udp", "HostIP": ""}]), Some(vec![port])),
            (json!([{"hostPort": 53, "containerPort": 5353, "protocol": "UDP"}]), Some(vec![port])),
            (
                json!([{"hostPort": 53, "containerPort": 5353, "hostIP": "2001:DB8::A"}]),
                Some(vec![HostPort { protocol: Protocol::Tcp, host_ip: "2001:db8::a".parse().ok(), ..port }]),
            ),
            (json!([{"hostPort": 0, "containerPort": 1}]), None),
            (json!([{"hostPort": 65536, "containerPort": 1}]), None),
            (json!([{"hostPort": 1, "containerPort": 1, "protocol": "tcp; flush ruleset"}]), None),
            (json!([{"hostPort": 1, "containerPort": 1, "hostIP": "localhost"}]), None),
        ] {
            assert_eq!(HostPort::parse_all(&mappings).ok(), expected, "{mappings}");
        }
    }

    #[test]
    fn only_a_flow_that_misses_its_pod_is_forgotten() {
        let ip = |text: &str| text.parse::<IpAddr>().unwrap();
        let port =
            HostPort { protocol: Protocol::Udp, host_ip: Some(ip("0.0.0.0")), host_port: 53, container_port: 53 };
        assert_eq!(port.to_pod(ip("fd00::2")), None);
        let forwards = [port.to_pod(ip("10.244.1.2")).unwrap()];
        for (protocol, called, destination, expected) in [
            (17, "192.0.2.11:53", "192.0.2.11", true),
            (17, "192.0.2.11:53", "10.244.1.7", true),
            (17, "192.0.2.11:54", "10.244.1.9", true),
            (17, "192.0.2.11:53", "10.244.1.2", false),
            (17, "192.0.2.11:54", "192.0.2.11", false),
            (17, "10.96.0.10:53", "10.244.2.2", false),
            (6, "192.0.2.11:53", "10.244.1.9", false),
        ] {
            let (source, destination) = (ip("192.0.2.1"), ip(destination));
            let flow = Flow { source, destination, called: called.parse().unwrap(), protocol, has_source_nat: false };
            assert_eq!(is_misdirected(flow, &forwards, &[ip("10.244.1.9")], &[ip("192.0.2.11")]), expected, "{flow:?}");
        }
    }
}
