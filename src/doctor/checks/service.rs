//! Whether the service runs, and is ready.

use crate::base::text::printable;
use crate::config::AcceptForwarding;
use crate::doctor::facts::NetworkFacts;
use crate::doctor::finding::{Check, Finding, Seen, Status, fail, pass};
use crate::doctor::remedy::{RESTART, note};
use crate::doctor::service::Service;
use crate::snapshot::Remark;

const START: &str = "systemctl enable --now kube-node-agent";
const READ_LOG: &str = "journalctl -u kube-node-agent -n 20 --no-pager";

pub fn service(service: &Service) -> Finding {
    let named = |pid: &Option<u32>| match pid {
        Some(pid) => format!("the service (process {pid})"),
        None => "the service".to_owned(),
    };
    match service {
        Service::Absent => fail(
            "the service is not running on this host",
            format!("{START}\n{}\n{READ_LOG}", note("If it does not stay up, its log says why:")),
        ),
        Service::Stopped { pid } => {
            fail(format!("the service (process {pid}) is frozen by a signal"), format!("kill -CONT {pid}"))
        }
        Service::Silent { pid } => fail(format!("{} is frozen: it does not answer", named(pid)), RESTART),
        Service::Answering { pid, obstacles, .. } if obstacles.is_empty() => pass(format!("{} is ready", named(pid))),
        Service::Answering { pid, obstacles, .. } => fail(
            format!("{} is not ready: {}", named(pid), printable(&obstacles.join("; "))),
            format!("{}\n{READ_LOG}", note("Mend what it names; it then goes on by itself. Its log has more:")),
        ),
        Service::Running { pid } => {
            pass(format!("the service (process {pid}) runs; it cannot be asked whether it is ready"))
        }
    }
}

/// With no service at work, the checks of what it sets up fail for that one reason, and say so.
pub fn name_as_first_cause(checks: &mut [Check], service: &Seen<Service>, seen: &NetworkFacts) {
    if !matches!(service, Ok(Service::Absent | Service::Stopped { .. } | Service::Silent { .. })) {
        return;
    }
    for check in checks.iter_mut().filter(|check| check.status == Status::Fail && awaits_service(check.name, seen)) {
        check.detail = format!("the service, which sets this up, is not at work (see `service`): {}", check.detail);
        check.remedy = format!("{}\n{}", note("The remedy for `service` mends this too. Otherwise:"), check.remedy);
    }
}

/// Whether what the check misses is something that the service would put in place.
fn awaits_service(check: &str, seen: &NetworkFacts) -> bool {
    match check {
        "peers" => seen.rows.iter().flatten().any(|row| row.reason == Some(Remark::NotInstalled)),
        "forwarding" => !seen.not_forwarding.is_empty(),
        "br-netfilter" | "wireguard" | "guard" | "tunnel-filter" => true,
        "firewall" => seen.config.accept_forwarding.is_on(),
        "tunnel-port" | "wireguard-port" => seen.config.accept_forwarding == AcceptForwarding::Marked,
        "nat" => seen.config.masquerade && seen.firewall.as_ref().is_ok_and(|firewall| !firewall.lacks_nft),
        "cni-file" => seen.cni.as_ref().is_some_and(|cni| cni.directory.as_ref().is_ok_and(|it| it.mtu.is_none())),
        _ => false,
    }
}
