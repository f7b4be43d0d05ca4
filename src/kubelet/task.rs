//! Asks for a restart of the kubelet for as long as it gives the Node an address that this host has lost, or none in a
//! family that pods have.

use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::host::Host;
use crate::address::Published;
use crate::base::ip::{self, Family};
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
    /// Those of the cluster range.
    pub families: Vec<Family>,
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

    /// The chosen addresses in the families of pods in which the kubelet has given the Node none.
    fn missing_addresses(&self) -> Vec<IpAddr> {
        let on_node = self.own.borrow().as_ref().and_then(|own| own.kubelet_addresses.clone()).unwrap_or_default();
        let is_missing = |family: &&Family| !on_node.is_empty() && family.address_in(&on_node).is_none();
        self.families.iter().filter(is_missing).filter_map(|it| it.address_in(&self.addresses.borrow().ips)).collect()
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
                let needs_recheck = check(&host, &health, inputs.kubelets_addresses(), inputs.missing_addresses()).await;
                check_at = needs_recheck.then(|| Instant::now() + retry);
                retry = LONGEST_RETRY.min(retry * 2);
                continue;
            }
        }
        check_at = Some(Instant::now() + SETTLE);
        retry = FIRST_RETRY;
    }
}

/// Requests a restart if the kubelet uses a lost address, or lacks one. Returns whether to check again later.
async fn check(host: &impl Host, health: &Health, kubelets_addresses: Vec<IpAddr>, missing: Vec<IpAddr>) -> bool {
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
    if lost.is_empty() && missing.is_empty() {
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
    let fault = if lost.is_empty() {
        format!("the kubelet's --node-ip lacks {}, so pods are not routed in that family", join(missing, " and "))
    } else {
        format!("the kubelet uses {}, which this host has lost", join(lost, " and "))
    };
    health.raise(SUBJECT, Severity::Warning, format!("{fault}; {next_step}"));
    true
}

#[cfg(test)]
mod tests;
