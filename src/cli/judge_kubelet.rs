//! `judge-kubelet`: tells `kube-node-agent-kubelet.service` whether to restart the kubelet.

use super::output::show;
use crate::base::failure::Failure;
use crate::config::Config;
use crate::kubelet::{self, NodeIp, Verdict};
use crate::snapshot::survey::Survey;

/// Prints `restart` or `leave`, and logs why.
pub async fn print(config: &Config, pid: u32) -> Result<(), Failure> {
    // That is how systemd shows a unit with no process.
    if pid == 0 {
        tracing::info!("the kubelet is not running, and takes the present address when it starts");
        return show("leave\n");
    }
    let node_ip = NodeIp::of_process(pid).map_err(Failure::Other)?;
    let survey = Survey::take(config).await?;
    let verdict = kubelet::judge(&node_ip, &survey.usable, survey.selection.definite_ips().as_deref());
    tracing::info!("{verdict}");
    show(if matches!(verdict, Verdict::Restart { .. }) { "restart\n" } else { "leave\n" })
}
