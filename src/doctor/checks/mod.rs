//! The checks, and where each applies. Pure.

mod access;
mod cni;
mod encryption;
mod filter;
mod network;
mod node;
mod node_address;
mod peers;
mod pods;
mod rights;
mod service;
#[cfg(test)]
mod tests;

use std::path::Path;

use super::facts::{CniFacts, Facts, NetworkFacts};
use super::finding::{Check, Finding, Status, fail, given, pass, skip};
use super::pods::PodFacts;
use super::remedy;
use super::service::Service;
use crate::base::ip::Family;
use crate::base::text::join;
use crate::config::{Encrypt, MODE_REQUIRED, Mode, Routing};
use crate::peers::Peer;

const AFTER_KUBEADM: &str = "the service sets this up once kubeadm has run";

#[derive(Default)]
struct List(Vec<Check>);

impl List {
    fn add(&mut self, name: &'static str, applies: bool, check: impl FnOnce() -> Finding) {
        if applies {
            self.0.push(check().named(name));
        }
    }
}

pub fn all(facts: &Facts) -> Vec<Check> {
    let Facts { config, file, login, cluster, .. } = facts;
    let has_mode = config.mode.is_some();
    let routes_only = config.is(Mode::RoutesOnly);
    let name = facts.name.as_deref().unwrap_or(&facts.machine.hostname);
    let issue = access::new_credentials(config, file, name, login);
    let as_root = format!("sudo {}", join(facts.command_line.iter().map(remedy::quote), " "));
    let mut list = List::default();
    list.add("config", true, || match &facts.bad_config {
        Some(why) => bad_config(why, file),
        None if has_mode => pass("the settings are valid"),
        None => fail(MODE_REQUIRED, remedy::edit(file, "Set mode to kubelet, standalone or routes-only.")),
    });
    list.add("credentials", true, || {
        if facts.awaits_kubeadm { access::before_kubeadm(login) } else { access::credentials(login, &issue, &as_root) }
    });
    list.add("api-server", true, || access::server(login));
    if let Some(certificate) = login.file.as_ref().ok().and_then(|file| file.certificate.as_ref()) {
        let renew = access::renewal(login, &issue);
        list.add("certificate", true, || access::certificate(certificate, facts.now, &issue, &renew));
    }
    list.add("permissions", has_mode, || {
        given(&cluster.denied, |denied| rights::permissions(denied, config, name, login, &issue))
    });
    if let (Some(trials), Some(user)) = (&cluster.trials, login.user()) {
        list.add("confinement", true, || rights::confinement(trials, user));
    }
    list.add("net-admin", config.network.is_some(), || access::net_admin(facts.has_net_admin, &as_root));
    list.add("metadata", config.cloud.is_some() && !routes_only, || node::metadata(facts));
    list.add("address", !routes_only, || node::address(facts));
    list.add("node", has_mode && !routes_only, || given(&cluster.node, |found| node::node(facts, found.as_ref())));
    list.add("taint", config.is(Mode::Kubelet), || {
        given(&cluster.node, |found| node::taint(found.as_ref(), login.user(), config, file))
    });
    list.add("kubelet", config.is(Mode::Standalone), || given(&facts.kubelet, |pid| node::kubelet(*pid, file)));
    list.add("service", has_mode, || given(&facts.service, service::service));
    if has_mode && let Some(network) = &facts.network {
        pod_network(&mut list, facts, network);
    }
    list.0
}

fn pod_network(list: &mut List, facts: &Facts, seen: &NetworkFacts) {
    let config = &seen.config;
    let file = &facts.file;
    let has_node = !facts.config.is(Mode::RoutesOnly);
    let may_tunnel = crate::routing::transport::vxlan::may_tunnel(config);
    let packets = |check: fn(&filter::Scene<'_>) -> Finding| {
        given(&seen.firewall, |firewall| {
            given(&seen.surroundings, |around| {
                let peers = facts.cluster.peers.iter().flatten().filter(|peer| facts.name.as_deref() != Ok(&peer.name));
                let peers = peers.flat_map(|peer| peer.addresses.iter().copied()).collect();
                let (pod_cidrs, exits) = (&seen.pod_cidrs, &around.exits);
                let pods = seen.pods.as_ref().ok();
                check(&filter::Scene { firewall, config, pod_cidrs, exits, peers, may_tunnel, pods, file })
            })
        })
    };
    if let Some(held_off) = config.describe_held_off() {
        list.add("defaults", true, || Finding::Pass(held_off));
    }
    list.add("pod-cidr", has_node, || {
        given(&facts.cluster.node, |found| {
            given(&seen.surroundings, |around| {
                network::pod_cidr(found.is_some(), &seen.pod_cidrs, around, config, file)
            })
        })
    });
    list.add("overlap", true, || given(&seen.surroundings, |around| network::overlap(around, file)));
    list.add("service-range", has_node, || network::service_range(config, &facts.config.node.service_cidrs, file));
    let encrypts = !config.encrypt.is_off();
    list.add("wireguard", encrypts, || {
        given(&seen.surroundings, |around| encryption::device(&around.wireguard, config, seen.has_wireguard, file))
    });
    list.add("guard", config.encrypt == Encrypt::Require, || {
        let lacks_nft = seen.firewall.as_ref().is_ok_and(|firewall| firewall.lacks_nft);
        given(&seen.pods, |pods| encryption::guard(pods, lacks_nft))
    });
    list.add("encryption", encrypts, || encryption::peers(&seen.rows, config));
    let listed: &[Peer] = facts.cluster.peers.as_deref().unwrap_or_default();
    list.add("peers", config.routing != Routing::Off, || {
        given(&seen.rows, |rows| peers::routes(rows, listed, facts.name.as_deref().ok(), config, file))
    });
    list.add("probes", config.routing != Routing::Off, || {
        given(&seen.rows, |rows| given(&seen.probed, |probed| peers::probes(probed, rows, listed, file)))
    });
    list.add("mtu", has_node, || {
        let written = seen.cni.as_ref().and_then(|cni| cni.directory.as_ref().ok()?.mtu);
        given(&seen.surroundings, |around| network::mtu(config, around, written, file))
    });
    let has_pods = seen.pods.as_ref().is_ok_and(|pods| pods.count.is_some_and(|count| count > 0));
    list.add("pods", has_node && (config.hosts_pods || has_pods), || {
        given(&seen.pods, |found| pods::pods(found, &seen.pod_cidrs))
    });
    list.add("forwarding", config.hosts_pods, || {
        let on_links = seen.pods.as_ref().ok().and_then(pods::link_forwarding);
        on_links.unwrap_or_else(|| network::forwarding(&seen.not_forwarding, &seen.accept_ra))
    });
    if let Ok(found) = &seen.pods {
        list.add("br-netfilter", !found.bridge_filter.is_empty(), || pods::bridge_filter(found));
    }
    list.add("firewall", config.hosts_pods, || packets(filter::forwarded));
    list.add("tunnel-port", may_tunnel, || packets(filter::tunnel_port));
    if let Ok(PodFacts { has_tunnel_filter: Some(is_in_place), .. }) = seen.pods {
        let lacks_nft = seen.firewall.as_ref().is_ok_and(|firewall| firewall.lacks_nft);
        list.add("tunnel-filter", true, || network::tunnel_filter(is_in_place, lacks_nft));
    }
    list.add("wireguard-port", encrypts, || packets(filter::wireguard_port));
    // IPv6 pods, and those on a network that delivers pod ranges itself, commonly go without NAT.
    let expects_nat = config.routing != Routing::Off && Family::V4.net_in(&config.cluster_cidrs).is_some();
    list.add("nat", config.masquerade || config.hosts_pods && expects_nat, || {
        if facts.awaits_kubeadm && config.masquerade { skip(AFTER_KUBEADM) } else { packets(filter::nat) }
    });
    if let Some(CniFacts { path, directory }) = &seen.cni {
        list.add("cni-plugins", true, || given(&seen.pods, |found| cni::plugins(&found.plugins)));
        list.add("cni-file", true, || {
            given(directory, |directory| {
                if facts.awaits_kubeadm {
                    cni::file_to_come(path, directory, AFTER_KUBEADM)
                } else {
                    cni::file(path, directory)
                }
            })
        });
    }
    service::name_as_first_cause(&mut list.0, &facts.service, seen);
    if matches!(facts.service, Ok(Service::Answering { yields: Some(_), .. })) {
        skip_effects(&mut list.0, "needs a Node that is this machine's own; see `node`");
    } else if seen.pod_cidrs.is_empty() && node::wants_a_held_range(facts) {
        let why = "needs a pod CIDR that no other Node holds; see `node`";
        skip_effects(&mut list.0, why);
        skip_failures(&mut list.0, &["pod-cidr"], why);
    } else if seen.surroundings.as_ref().is_ok_and(|around| around.unfit_pod_cidr.is_some()) {
        let why = "needs a pod CIDR that can be used; see `pod-cidr`";
        skip_effects(&mut list.0, why);
        if matches!(facts.service, Ok(Service::Answering { .. })) {
            skip_failures(&mut list.0, &["service"], why);
        }
    }
}

/// The service sets up nothing without a range that it can use, so these fail for a reason that another check gives.
fn skip_effects(checks: &mut [Check], why: &str) {
    skip_failures(checks, &["peers", "probes", "pods", "forwarding", "br-netfilter", "nat", "cni-file"], why);
}

fn skip_failures(checks: &mut [Check], names: &[&str], why: &str) {
    for check in checks.iter_mut().filter(|check| check.status == Status::Fail && names.contains(&check.name)) {
        *check = skip(why).named(check.name);
    }
}

pub fn bad_config(why: &str, file: &Path) -> Finding {
    fail(why, remedy::edit(file, "Correct that setting, or the flag if one was given."))
}
