//! Asks for a restart of the kubelet for as long as it gives the Node an address that this host has lost.

use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::host::Host;
use crate::address::Published;
use crate::base::ip;
use crate::base::retry::until;
use crate::base::text::join;
use crate::health::{Health, Severity};
use crate::peers::OwnNode;

const SUBJECT: &str = "the kubelet's address";
/// How long the addresses must be at rest, so that a flap restarts nothing.
const SETTLE: Duration = Duration::from_secs(2);
/// Leaves a restarted kubelet the time to report.
const FIRST_RETRY: Duration = Duration::from_secs(10);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

pub struct Inputs {
    pub addresses: watch::Receiver<Published>,
    pub own: watch::Receiver<Option<OwnNode>>,
    pub provided: watch::Receiver<Option<String>>,
}

impl Inputs {
    /// The addresses that the kubelet has put on the Node: as InternalIPs or, with an external cloud provider, in its
    /// annotation.
    fn kubelets_addresses(&self) -> Vec<IpAddr> {
        if let Some(own) = &*self.own.borrow()
            && let Some(addresses) = &own.kubelet_addresses
        {
            return addresses.clone();
        }
        self.provided.borrow().iter().flat_map(|text| text.split(',')).filter_map(ip::parse_address).collect()
    }
}

pub async fn run(host: impl Host, health: Rc<Health>, mut inputs: Inputs) {
    let mut check_at = None;
    let mut retry = FIRST_RETRY;
    loop {
        tokio::select! {
            Ok(()) = inputs.addresses.changed() => {}
            Ok(()) = inputs.own.changed() => {}
            Ok(()) = inputs.provided.changed() => {}
            () = until(check_at) => {
                let needs_recheck = check(&host, &health, inputs.kubelets_addresses()).await;
                check_at = needs_recheck.then(|| Instant::now() + retry);
                retry = LONGEST_RETRY.min(retry * 2);
                continue;
            }
        }
        check_at = Some(Instant::now() + SETTLE);
        retry = FIRST_RETRY;
    }
}

/// Requests a restart if the kubelet uses a lost address. Returns whether to check again later.
async fn check(host: &impl Host, health: &Health, kubelets_addresses: Vec<IpAddr>) -> bool {
    let mut lost = kubelets_addresses;
    if !lost.is_empty() {
        match host.usable_addresses().await {
            Ok(usable) => lost.retain(|address| !usable.contains(address)),
            Err(why) => {
                health.raise(SUBJECT, Severity::Warning, why);
                return true;
            }
        }
    }
    if lost.is_empty() {
        health.clear(SUBJECT);
        return false;
    }
    let next_step = if host.server_answers().await {
        match host.request_restart().await {
            Ok(()) => "if the Node does not follow within seconds, run `kube-node-agent doctor`".to_owned(),
            Err(why) => format!("restart the kubelet, since the agent cannot ask for that: {why}"),
        }
    } else {
        // A host that has lost its uplink would otherwise move its Node to whatever interface is left.
        "the kubelet is left alone until the API server answers".to_owned()
    };
    let lost = join(lost, " and ");
    health.raise(SUBJECT, Severity::Warning, format!("the kubelet uses {lost}, which this host has lost; {next_step}"));
    true
}

#[cfg(test)]
mod tests;
