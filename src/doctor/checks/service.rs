//! Whether the service runs, and is ready.

use crate::base::text::{join, printable};
use crate::cluster_settings::DIFFERS;
use crate::doctor::finding::{Finding, fail, pass};
use crate::doctor::remedy::{RESTART, as_administrator, note};
use crate::node::Warning;
use crate::snapshot::Service;

const START: &str = "systemctl enable --now kube-node-agent";
const READ_LOG: &str = "journalctl -u kube-node-agent -n 20 --no-pager";

pub fn service(service: &Service, has_other_settings: bool) -> Finding {
    let named = |pid: &Option<u32>| match pid {
        Some(pid) => format!("the service (process {pid})"),
        None => "the service".to_owned(),
    };
    let remark =
        if has_other_settings { ". It runs with other settings than those that doctor checks here" } else { "" };
    match service {
        Service::Absent => fail(
            "the service is not running on this host",
            format!("{START}\n{}\n{READ_LOG}", note("If it does not stay up, its log says why:")),
        ),
        Service::Frozen { pid } => fail(
            format!("{} is frozen: it does not answer", named(pid)),
            match pid {
                Some(pid) => format!("kill -CONT {pid}\n{}", note(format!("If no signal had stopped it: {RESTART}"))),
                None => RESTART.to_owned(),
            },
        ),
        Service::Answering { pid, status } if status.obstacles.is_empty() => {
            pass(format!("{} is ready{remark}", named(pid)))
        }
        Service::Answering { pid, status } => fail(
            format!("{} is not ready: {}{remark}", named(pid), printable(&status.obstacles.join("; "))),
            format!("{}\n{READ_LOG}", note("Fix what it names; it then goes on by itself. Its log has more:")),
        ),
    }
}

/// A host may differ from the cluster by intent.
pub fn cluster_settings(warnings: &[Warning]) -> Finding {
    let detail = join(warnings.iter().map(|warning| &warning.message), ". Also, ");
    if warnings.is_empty() {
        pass("the service has no edit of the cluster's settings left to take")
    } else if warnings.iter().all(|warning| warning.reason == DIFFERS) {
        pass(detail)
    } else {
        fail(detail, as_administrator("kubectl -n kube-system edit configmap kube-node-agent"))
    }
}
