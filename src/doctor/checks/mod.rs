//! The checks, and where each applies. Pure.

mod access;
mod encryption;
mod firewall;
mod node;
mod node_address;
mod peers;
mod pod_network;
mod remedies;
mod rights;
mod service;
#[cfg(test)]
mod tests;

use std::path::Path;

use super::facts::Facts;
use super::finding::{Check, Finding, List, fail, given, pass, skip};
use super::remedy;
use crate::base::pod;
use crate::base::text::join;
use crate::config::{MODE_REQUIRED, Mode};
use crate::snapshot::Service;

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
    if let (Some(dry_runs), Some(user)) = (&cluster.dry_runs, login.user()) {
        list.add("confinement", true, || rights::confinement(dry_runs, user));
    }
    list.add("net-admin", config.network.is_some(), || access::net_admin(facts.has_net_admin, &as_root));
    list.add("metadata", config.cloud.is_some() && !routes_only, || node::metadata(facts));
    list.add("address", !routes_only, || node::address(facts));
    list.add("node", has_mode && !routes_only, || given(&cluster.node, |found| node::node(facts, found.as_ref())));
    list.add("taint", config.is(Mode::Kubelet), || {
        given(&cluster.node, |found| node::taint(found.as_ref(), login.user(), config, file))
    });
    list.add("kubelet", config.is(Mode::Standalone), || given(&facts.kubelet, |pid| node::kubelet(*pid, file)));
    list.add("service", has_mode, || given(&facts.service, |found| service::service(found, facts.has_other_settings)));
    if let Ok(Service::Answering { status, .. }) = &facts.service {
        list.add("cluster-settings", true, || service::cluster_settings(&status.settings_warnings));
    }
    list.add("pod", pod::is_in_pod(), || skip(pod::LIMITS));
    match &facts.network {
        Some(Ok(network)) if has_mode => pod_network::add_checks(&mut list, facts, network),
        Some(Err(why)) if has_mode => list.add("peers", true, || fail(why, &as_root)),
        _ => {}
    }
    list.0
}

pub fn bad_config(why: &str, file: &Path) -> Finding {
    fail(why, remedy::edit(file, "Correct that setting, or the flag if one was given."))
}
