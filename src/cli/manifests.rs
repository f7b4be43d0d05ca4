//! `manifests`: what the cluster needs for its agents, for `kubectl apply -f -`.

use std::collections::BTreeSet;

use clap::{Args, ValueEnum};

use super::controller_manifest;
use super::daemon_set::{self, Job};
use super::output::show;
use crate::base::failure::Failure;
use crate::config::Keys;

#[derive(Args)]
pub struct Options {
    /// The manifests to print [default: the first six; before Kubernetes 1.30, name the first four]
    #[arg(value_name = "NAME")]
    names: Vec<Manifest>,
    /// The image for daemonset, uninstall or controller, whose pods also get the settings that are given as flags
    #[arg(long, value_name = "REF", value_parser = daemon_set::image)]
    #[arg(required_if_eq_any = [("names", "daemonset"), ("names", "uninstall")])]
    image: Option<String>,
}

/// In the order in which they are to be applied.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
enum Manifest {
    Bootstrap,
    Peers,
    PeersForAllNodes,
    Settings,
    Records,
    PodCidrPolicy,
    Rbac,
    Daemonset,
    Uninstall,
    Controller,
}

pub fn print(Options { names, image }: Options, flags: &Keys) -> Result<(), Failure> {
    use Manifest::*;
    let mut chosen = BTreeSet::from_iter(names);
    if chosen.is_empty() {
        chosen.extend([Bootstrap, Peers, PeersForAllNodes, Settings, Records, PodCidrPolicy]);
    }
    match [Daemonset, Uninstall].iter().filter(|name| chosen.contains(name)).count() {
        0 if image.is_some() && !chosen.contains(&Controller) => {
            return Err(Failure::Usage("--image needs daemonset, uninstall or controller".to_owned()));
        }
        0 => {}
        1 if flags.contains_key("podCIDR") => chosen.extend([Settings, Records]),
        1 => chosen.extend([Settings, Records, PodCidrPolicy]),
        _ => return Err(Failure::Usage("name either daemonset or uninstall".to_owned())),
    }
    if chosen.contains(&Rbac) {
        tracing::warn!(
            "before Kubernetes 1.30, kubectl would grant rbac's rights without the policies that confine them; apply \
             with `-l kube-node-agent/part=policies` first, and go on only if that succeeds"
        );
    }
    let pods =
        |job: Job| daemon_set::manifest(job, image.as_deref().unwrap_or_default(), flags).map_err(Failure::Usage);
    let texts = chosen.into_iter().map(|name| match name {
        Bootstrap => Ok(include_str!("../../packaging/kubernetes/bootstrap.yaml").to_owned()),
        Peers => Ok(include_str!("../../packaging/kubernetes/peers.yaml").to_owned()),
        PeersForAllNodes => Ok(include_str!("../../packaging/kubernetes/peers-for-all-nodes.yaml").to_owned()),
        Settings => Ok(include_str!("../../packaging/kubernetes/settings.yaml").to_owned()),
        Records => Ok(include_str!("../../packaging/kubernetes/records.yaml").to_owned()),
        PodCidrPolicy => Ok(include_str!("../../packaging/kubernetes/pod-cidr-policy.yaml").to_owned()),
        Rbac => Ok(include_str!("../../packaging/kubernetes/rbac.yaml").to_owned()),
        Daemonset => pods(Job::Run),
        Uninstall => pods(Job::Uninstall),
        Controller => controller_manifest::manifest(image.as_deref(), flags).map_err(Failure::Usage),
    });
    show(&texts.collect::<Result<Vec<String>, Failure>>()?.join("---\n"))
}
