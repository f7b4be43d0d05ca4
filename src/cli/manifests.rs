//! `manifests`: what the cluster needs for its agents, for `kubectl apply -f -`.

use std::collections::BTreeSet;

use clap::ValueEnum;

use super::output::show;
use crate::base::failure::Failure;

/// In the order in which they are to be applied.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Manifest {
    Bootstrap,
    Peers,
    PeersForAllNodes,
    Records,
    PodCidrPolicy,
    Rbac,
}

const USUAL: [Manifest; 5] =
    [Manifest::Bootstrap, Manifest::Peers, Manifest::PeersForAllNodes, Manifest::Records, Manifest::PodCidrPolicy];

impl Manifest {
    fn text(self) -> &'static str {
        match self {
            Manifest::Bootstrap => include_str!("../../packaging/kubernetes/bootstrap.yaml"),
            Manifest::Peers => include_str!("../../packaging/kubernetes/peers.yaml"),
            Manifest::PeersForAllNodes => include_str!("../../packaging/kubernetes/peers-for-all-nodes.yaml"),
            Manifest::Records => include_str!("../../packaging/kubernetes/records.yaml"),
            Manifest::PodCidrPolicy => include_str!("../../packaging/kubernetes/pod-cidr-policy.yaml"),
            Manifest::Rbac => include_str!("../../packaging/kubernetes/rbac.yaml"),
        }
    }
}

pub fn print(names: &[Manifest]) -> Result<(), Failure> {
    let chosen: BTreeSet<Manifest> = if names.is_empty() { USUAL.into() } else { names.iter().copied().collect() };
    if chosen.contains(&Manifest::Rbac) {
        tracing::warn!(
            "before Kubernetes 1.30, kubectl would grant rbac's rights without the policies that confine them; apply \
             with `-l kube-node-agent/part=policies` first, and go on only if that succeeds"
        );
    }
    show(&Vec::from_iter(chosen.into_iter().map(Manifest::text)).join("---\n"))
}
