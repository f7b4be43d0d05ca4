//! What one sweep shows of this host, as findings for `doctor` and `probe`. Pure.

use super::outcome::{Outcome, Probed};
use crate::config::NetworkConfig;
use crate::faults::{CheckResult, Findings, HostFault, Topic};
use crate::routing::State;
use crate::routing::transport::vxlan;

const OF_STAND_IN: [Topic; 4] = [Topic::Firewall, Topic::HostToPod, Topic::PodToApi, Topic::Services];

/// For when no probe could be sent.
pub fn not_checked(config: &NetworkConfig, why: &str) -> Findings {
    let mut findings = Findings::default();
    let topics = OF_STAND_IN.map(|topic| (topic, config.hosts_pods)).into_iter().chain([
        (Topic::Nat, config.hosts_pods && !config.masquerade),
        (Topic::TunnelPort, vxlan::is_allowed(config)),
        (Topic::WireguardPort, !config.encrypt.is_off()),
    ]);
    topics.filter(|(_, applies)| *applies).for_each(|(topic, _)| findings.unknown(topic, why));
    findings
}

/// `own` is what the stand-in found of this host, or why there is none. `drops` are what the trace found.
pub fn summarise(
    config: &NetworkConfig,
    probed: &[Probed],
    own: Result<Findings, String>,
    drops: Vec<HostFault>,
) -> Findings {
    let mut findings =
        not_checked(config, own.as_ref().err().map_or("no call of the stand-in pod got through", String::as_str));
    let mut own = own.unwrap_or_default();
    // The stand-in's failures are then effects.
    if let Some(cause) = drops.first() {
        for effect in std::mem::replace(&mut own.faults, drops.clone()) {
            own.unknown(effect.topic(), format!("its packets end on this host; see `{}`", cause.topic().name()));
        }
    }
    let reaches_server = matches!(own.checked.get(&Topic::PodToApi), Some(CheckResult::Passed(_)));
    findings.absorb(own);

    let mut update = |topic: Topic, result: CheckResult| {
        if let Some(applicable) = findings.checked.get_mut(&topic) {
            *applicable = result;
        }
    };
    let passed = |seen: &str| CheckResult::Passed(seen.to_owned());
    if reaches_server || probed.iter().any(|it| matches!(it.outcome, Outcome::Called { .. })) {
        update(Topic::Firewall, passed("this host passes the stand-in pod's packets"));
    }
    for (topic, path, name) in
        [(Topic::TunnelPort, State::Tunnel, "the tunnel"), (Topic::WireguardPort, State::Encrypted, "WireGuard")]
    {
        let result = if probed.iter().any(|it| it.path == path.name() && it.outcome.rtt().is_some()) {
            passed(&format!("probes get through {name}"))
        } else {
            CheckResult::Unknown(format!("no probe went through {name}"))
        };
        update(topic, result);
    }
    findings
}
