//! The checks of the pod network. Those of this host only show the findings that the service acts on too.

use ipnet::IpNet;

use super::{encryption, node, peers, remedies};
use crate::base::ip::Family;
use crate::base::text::join;
use crate::config::Mode;
use crate::doctor::facts::{Facts, NetworkFacts};
use crate::doctor::finding::{Finding, List, Status, fail, failures, given, pass, skip};
use crate::doctor::remedy::{as_administrator, correct_cluster_range, edit, note};
use crate::faults::{CheckResult, HostFault, Topic};
use crate::network::{Availability, Awaited};
use crate::routing::unfit_pod_cidr;
use crate::snapshot::{Remark, Service};

pub fn add_checks(list: &mut List, facts: &Facts, seen: &NetworkFacts) {
    let view = seen.network.view();
    let (config, file) = (view.config, &facts.file);
    let (encrypts, routes) = (!config.encrypt.is_off(), view.knows_peers());
    let checks = Checks { facts, seen, blocker: blocker(facts, seen) };

    if let Some(held_off) = config.describe_held_off() {
        list.add("defaults", true, || pass(held_off));
    }
    list.add(Topic::PodCidr.name(), view.local.has_node(), || checks.pod_cidr());
    checks.add_topics(list, &[Topic::Overlap, Topic::ServiceRange]);
    list.add("wireguard", encrypts, || checks.by_service(true, encryption::device(&view, seen.has_wireguard, file)));
    checks.add_topics(list, &[Topic::Guard]);
    list.add("encryption", encrypts, || {
        let warnings = seen.findings.all().filter(|fault| fault.topic() == Topic::Encryption);
        encryption::peers(&seen.rows, config).because(warnings.map(HostFault::reason))
    });
    list.add("peers", routes, || {
        given(&seen.rows, |rows| {
            let is_uninstalled = rows.iter().any(|row| row.reason == Some(Remark::NotInstalled));
            let finding = peers::routes(rows, &seen.network, facts.own_node(), file);
            checks.unless_blocked(checks.by_service(is_uninstalled, finding))
        })
    });
    list.add("probes", routes, || {
        let finding = given(&seen.rows, |rows| given(&seen.probed, |it| peers::probes(it, rows, &seen.network, file)));
        let is_drop =
            |fault: &&HostFault| matches!(fault, HostFault::FirewallDrops { .. } | HostFault::FirewalldLocked(_));
        match (finding, seen.findings.faults.iter().find(is_drop)) {
            (Finding::Fail { .. }, Some(drop)) => {
                skip(format!("this host drops probes; see `{}`", drop.topic().name()))
            }
            (finding, _) => checks.unless_blocked(finding),
        }
    });
    checks.add_topics(
        list,
        &[
            Topic::Mtu,
            Topic::Pods,
            Topic::Forwarding,
            Topic::Firewall,
            Topic::TunnelPort,
            Topic::TunnelFilter,
            Topic::WireguardPort,
            Topic::Nat,
            Topic::HostToPod,
            Topic::PodToApi,
            Topic::Services,
            Topic::PodFilter,
            Topic::CniPlugins,
            Topic::CniFile,
        ],
    );
    let has_cni_file = list.0.iter().any(|check| check.name == Topic::CniFile.name() && check.status == Status::Pass);
    list.add("runtime", facts.config.is(Mode::Kubelet) && config.cni_conf_dir.is_some(), || {
        given(&facts.cluster.node, |found| node::runtime(found.as_ref(), has_cni_file, file))
    });
    // The service is not ready for the reason that `pod-cidr` gives.
    if checks.blocker == Some(Blocker::UnfitPodCidr) && matches!(facts.service, Ok(Service::Answering { .. })) {
        for check in list.0.iter_mut().filter(|check| check.name == "service" && check.status == Status::Fail) {
            *check = skip(Blocker::UnfitPodCidr.to_string()).named(check.name);
        }
    }
}

/// Why the service sets nothing up for pods. The checks of that set-up are then skipped, since another check names the cause.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
enum Blocker {
    #[error("needs a Node that is this machine's own; see `node`")]
    Clone,
    #[error("needs a pod CIDR that no other Node holds; see `node`")]
    HeldPodCidr,
    #[error("needs a pod CIDR that can be used; see `pod-cidr`")]
    UnfitPodCidr,
}

fn blocker(facts: &Facts, seen: &NetworkFacts) -> Option<Blocker> {
    let view = seen.network.view();
    if facts.clone_conflict().is_some() {
        Some(Blocker::Clone)
    } else if view.local.pod_cidrs.is_empty() && node::wants_a_held_range(facts) {
        Some(Blocker::HeldPodCidr)
    } else {
        unfit_pod_cidr(&view).map(|_| Blocker::UnfitPodCidr)
    }
}

struct Checks<'a> {
    facts: &'a Facts,
    seen: &'a NetworkFacts,
    blocker: Option<Blocker>,
}

impl Checks<'_> {
    fn add_topics(&self, list: &mut List, topics: &[Topic]) {
        list.0.extend(topics.iter().filter_map(|topic| Some(self.topic(*topic)?.named(topic.name()))));
    }

    /// Absent if it does not apply to this host.
    fn topic(&self, topic: Topic) -> Option<Finding> {
        let (findings, config) = (&self.seen.findings, self.seen.network.view().config);
        let is_pending = |fault: &&HostFault| {
            let is_for_pods = matches!(
                fault,
                HostFault::NatMissing
                    | HostFault::PodsUnfiltered
                    | HostFault::PluginMissing(_)
                    | HostFault::CniFileMissing(_)
            );
            self.facts.awaits_kubeadm && is_for_pods
        };
        let (early, faults): (Vec<&HostFault>, Vec<&HostFault>) =
            findings.all().filter(|fault| fault.topic() == topic).partition(is_pending);

        let found =
            faults.iter().map(|fault| (fault.to_string(), remedies::of(fault, findings, config, &self.facts.file)));
        if let Some(failure) = failures(found) {
            let failure = failure.because(faults.iter().map(|fault| fault.reason()));
            let is_repaired = faults.iter().any(|fault| fault.is_repaired_by_service(config));
            let failure = self.by_service(is_repaired, failure);
            let needs_pod_cidr = topic == Topic::Pods || (is_repaired && topic != Topic::Guard);
            return Some(if needs_pod_cidr { self.unless_blocked(failure) } else { failure });
        }
        if !early.is_empty() || findings.pending.iter().any(|fault| fault.topic() == topic) {
            return Some(match self.blocker {
                _ if self.facts.awaits_kubeadm => skip("the service sets this up once kubeadm has run"),
                Some(blocker) => skip(blocker.to_string()),
                None => skip("the service has yet to set this up; see `service`"),
            });
        }
        let is_of_firewall = matches!(topic, Topic::Nat | Topic::PodFilter);
        Some(match findings.checked.get(&topic)? {
            _ if is_of_firewall && !self.may_read_firewall() => skip("reading the firewall needs root"),
            CheckResult::Passed(detail) => pass(detail),
            CheckResult::Unknown(why) => skip(why),
        })
    }

    fn may_read_firewall(&self) -> bool {
        self.facts.has_net_admin || self.seen.is_from_service
    }

    fn pod_cidr(&self) -> Finding {
        let (view, file) = (self.seen.network.view(), &self.facts.file);
        let is_routed = |cidr: &IpNet| view.routes_family(Family::of_net(*cidr));
        given(&self.facts.cluster.node, |node| {
            if node.is_none() {
                skip("the Node is not registered yet")
            } else if let Availability::Pending(full @ Awaited::FreePodCidr(_)) =
                self.seen.network.report().availability
            {
                let widen = "If none is gone, widen the cluster's range, or add one with `kube-node-agent controller`.";
                fail(full.to_string(), as_administrator(format!("{}\nkubectl get nodes", note(widen))))
                    .because(["RangeFull"])
            } else if !view.local.pod_cidrs.iter().any(is_routed) {
                let cluster = join(&view.config.cluster_cidrs, ",");
                let allocator = if view.config.cluster_cidrs.len() > Family::all_in(&view.config.cluster_cidrs).len() {
                    "Run `kube-node-agent status` to see what the controller waits for".to_owned()
                } else {
                    format!(
                        "Unless podRanges is set, run kube-controller-manager with --allocate-node-cidrs \
                         --cluster-cidr={cluster}"
                    )
                };
                let change = format!("{allocator}, or set podCIDR to a part of the range that no other Node has.");
                self.unless_blocked(fail(format!("the Node has no pod CIDR for {cluster}"), edit(file, change)))
            } else if let Some(unfit) = unfit_pod_cidr(&view) {
                fail(unfit.to_string(), correct_cluster_range(file))
            } else {
                self.topic(Topic::PodCidr).unwrap_or_else(|| pass(join(&view.local.pod_cidrs, ", ")))
            }
        })
    }

    fn unless_blocked(&self, finding: Finding) -> Finding {
        match (&finding, self.blocker) {
            (Finding::Fail { .. }, Some(blocker)) => skip(blocker.to_string()),
            _ => finding,
        }
    }

    /// With no service at work, what it would set up is missing for that one reason, and the check says so.
    fn by_service(&self, is_set_up_by_service: bool, finding: Finding) -> Finding {
        let is_idle = matches!(self.facts.service, Ok(Service::Absent | Service::Frozen { .. }));
        match finding {
            Finding::Fail { detail, remedy, reasons } if is_idle && is_set_up_by_service => Finding::Fail {
                detail: format!("the service, which sets this up, is not at work (see `service`): {detail}"),
                remedy: format!("{}\n{remedy}", note("The remedy for `service` fixes this too. Otherwise:")),
                reasons,
            },
            other => other,
        }
    }
}
