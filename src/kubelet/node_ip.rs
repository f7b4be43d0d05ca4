//! Where a running kubelet has its `--node-ip` from.

use std::fs;
use std::net::IpAddr;

use crate::base::ip;

pub const DROP_IN: &str = "/etc/systemd/system/kubelet.service.d/20-node-ip.conf";
/// The drop-in passes its flag in this variable.
const DROP_IN_VARIABLE: &str = "KUBELET_NODE_IP_ARGS=";

#[derive(Clone, Debug, PartialEq)]
pub enum NodeIp {
    /// The kubelet finds an address itself.
    Unset,
    /// It finds one itself, but only since it started before the drop-in was installed.
    BeforeDropIn,
    /// The agent's choice when the kubelet started. A restart takes the agent's present choice.
    FromDropIn(Vec<IpAddr>),
    /// The operator set the flag, so a restart would not change it.
    FromOperator,
}

impl NodeIp {
    pub fn of_process(pid: u32) -> Result<NodeIp, String> {
        let read = |name: &str| match fs::read(format!("/proc/{pid}/{name}")) {
            Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
            Err(error) => Err(format!("cannot read the kubelet's /proc/{pid}/{name}: {error}")),
        };
        let environment = read("environ")?;
        Ok(match NodeIp::parse(&read("cmdline")?, &environment) {
            NodeIp::Unset if is_older_than_drop_in(&read("stat")?) == Some(true) => NodeIp::BeforeDropIn,
            found => found,
        })
    }

    /// Both arguments are NUL-separated lists.
    fn parse(command_line: &str, environment: &str) -> NodeIp {
        let flags: Vec<&str> = command_line.split('\0').filter(|word| is_node_ip_flag(word)).collect();
        let from_drop_in = environment.split('\0').find_map(|entry| entry.strip_prefix(DROP_IN_VARIABLE));
        match flags[..] {
            [] => NodeIp::Unset,
            [only] if Some(only) == from_drop_in => {
                let value = only.trim_start_matches("--node-ip=");
                NodeIp::FromDropIn(value.split(',').filter_map(ip::parse_address).collect())
            }
            // The last flag wins, and the drop-in's comes first.
            _ => NodeIp::FromOperator,
        }
    }
}

/// `stat` is the process's. A restart ends this, so a drop-in that systemd does not apply costs only one.
fn is_older_than_drop_in(stat: &str) -> Option<bool> {
    const TICKS_A_SECOND: f64 = 100.0;
    let start: f64 = stat.rsplit_once(") ")?.1.split(' ').nth(19)?.parse().ok()?;
    let uptime: f64 = fs::read_to_string("/proc/uptime").ok()?.split(' ').next()?.parse().ok()?;
    let drop_in_age = fs::metadata(DROP_IN).ok()?.modified().ok()?.elapsed().ok()?;
    Some(uptime - start / TICKS_A_SECOND > drop_in_age.as_secs_f64())
}

/// The kubelet takes an underscore in a flag's name for a dash.
fn is_node_ip_flag(word: &str) -> bool {
    matches!(word.split('=').next(), Some("--node-ip" | "--node_ip"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_drop_ins_flag_alone_is_the_drop_ins() {
        let ours = "A=1 KUBELET_NODE_IP_ARGS=--node-ip=192.0.2.1,2001:db8::1";
        let pair = vec!["192.0.2.1".parse().unwrap(), "2001:db8::1".parse().unwrap()];
        for (arguments, environment, expected) in [
            ("--v=2", "", NodeIp::Unset),
            ("--node-ips=1", ours, NodeIp::Unset),
            ("--node-ip=192.0.2.1,2001:db8::1 --v=2", ours, NodeIp::FromDropIn(pair)),
            ("--node-ip=192.0.2.1,2001:db8::1", "", NodeIp::FromOperator),
            ("--node-ip=192.0.2.9", ours, NodeIp::FromOperator),
            ("--node-ip=192.0.2.1,2001:db8::1 --node-ip=192.0.2.1,2001:db8::1", ours, NodeIp::FromOperator),
            ("--node-ip=192.0.2.1,2001:db8::1 --node-ip 192.0.2.9", ours, NodeIp::FromOperator),
            ("--node-ip=192.0.2.1,2001:db8::1 --node_ip=192.0.2.9", ours, NodeIp::FromOperator),
        ] {
            let found = NodeIp::parse(&arguments.replace(' ', "\0"), &environment.replace(' ', "\0"));
            assert_eq!(found, expected, "{arguments}");
        }
    }
}
