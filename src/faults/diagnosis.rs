//! From facts to faults. Those that only packets can show are found by probes. Pure.

mod cni_files;
mod echoes;
mod mtu;
mod pods;
mod ranges;
mod tables;
#[cfg(test)]
mod tests;

use super::facts::{Evidence, HostFacts};
use super::findings::Findings;
use crate::config::NetworkConfig;
use crate::network::Report;

/// Causes come before their effects, since the Node's condition names only the first fault.
const CHECKS: [fn(Evidence<'_>, &mut Findings); 12] = [
    tables::encryption,
    ranges::check,
    cni_files::plugin,
    pods::attached,
    pods::forwarding,
    pods::policy_routing,
    tables::nat,
    tables::pod_filter,
    cni_files::directory,
    tables::tunnel_filter,
    mtu::check,
    echoes::check,
];

pub fn diagnose(config: &NetworkConfig, report: &Report, facts: &HostFacts) -> Findings {
    let mut findings = Findings::default();
    for check in CHECKS {
        check(Evidence { config, report, facts }, &mut findings);
    }
    findings
}
