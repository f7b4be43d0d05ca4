//! Pod CIDRs and a providerID cannot be changed once written, so other Nodes are searched for them first.

use ipnet::IpNet;

use super::change::Change;
use crate::api::wire::{self, Object};
use crate::api::{self, Api};
use crate::base::ip;
use crate::base::text::printable;
use crate::config::{Config, ProviderId};

/// The fields of a Node that cannot be changed and must be unique in the cluster.
#[derive(Clone, Debug)]
pub struct UniqueFields {
    pub name: String,
    pub provider_id: String,
    pub pod_cidrs: Vec<IpNet>,
}

impl UniqueFields {
    pub fn from_node(node: &wire::Node) -> UniqueFields {
        UniqueFields {
            name: node.name().into_owned(),
            provider_id: node.provider_id().into_owned(),
            pod_cidrs: node.pod_cidrs().filter_map(|text| ip::parse_net(&text)).collect(),
        }
    }
}

/// A change that is not written, because another Node has its value or that could not be checked.
#[derive(Debug, PartialEq)]
pub struct PossibleDuplicate {
    pub change: Change,
    pub message: String,
}

/// Whether a copied config file could give another Node the same value. A cloud's providerID is not checked: it is
/// unique to the machine, and may still be on a Node that the machine registered under an earlier name.
pub fn needs_duplicate_check(config: &Config, change: &Change) -> bool {
    match change {
        Change::PodCidrs(_) => true,
        Change::ProviderId(_) => matches!(config.node.provider_id, Some(ProviderId::Template(_))),
        _ => false,
    }
}

/// Why Node `name` must not get the change, if another Node has its value.
pub fn conflict(change: &Change, name: &str, holders: &[UniqueFields]) -> Option<String> {
    for holder in holders.iter().filter(|holder| holder.name != name) {
        let node = printable(&holder.name);
        let remedy = format!("or, if that machine is gone, run `kubectl delete node {node}`");
        match change {
            Change::ProviderId(id) if *id == holder.provider_id => {
                return Some(format!(
                    "Node {node} has the providerID {id}, so this Node is not given it; correct --provider-id \
                     (providerID) {remedy}"
                ));
            }
            Change::PodCidrs(ours) => {
                if let Some(held) = holder.pod_cidrs.iter().find(|held| ours.iter().any(|it| ip::overlap(*it, **held)))
                {
                    return Some(format!(
                        "Node {node} holds {held}, so this Node is not given a pod CIDR that overlaps it; set \
                         --pod-cidr (podCIDR) to a free range {remedy}"
                    ));
                }
            }
            _ => {}
        }
    }
    None
}

/// The changes that may duplicate another Node's value. Lists the Nodes only if a change needs the check.
pub async fn possible_duplicates(
    api: &Api,
    config: &Config,
    name: &str,
    changes: &[Change],
) -> Result<Vec<PossibleDuplicate>, api::Error> {
    let to_check: Vec<&Change> = changes.iter().filter(|change| needs_duplicate_check(config, change)).collect();
    if to_check.is_empty() {
        return Ok(Vec::new());
    }
    let mut found = Vec::new();
    match api::list(api, api::Selection::Nodes, UniqueFields::from_node).await {
        Ok((holders, _)) => {
            for change in to_check {
                if let Some(message) = conflict(change, name, &holders) {
                    found.push(PossibleDuplicate { change: change.clone(), message });
                }
            }
        }
        Err(error) if error.is_general() => return Err(error),
        // An agent that routes nothing may lack the right to list Nodes.
        Err(error) if error.code() == Some(403) && !config.routes_peers() => {
            for change in to_check {
                tracing::warn!("the agent may not list Nodes, so it cannot check for a duplicate {}", change.field());
            }
        }
        Err(error) => {
            let why = error.advise("apply peers.yaml and bind it to the agent's user");
            for change in to_check {
                let message = format!("cannot {change} without seeing that no other Node has the same: {why}");
                found.push(PossibleDuplicate { change: change.clone(), message });
            }
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::parse;

    fn ranges(text: &str) -> Vec<IpNet> {
        text.split(',').map(|cidr| cidr.parse().unwrap()).collect()
    }

    #[test]
    fn another_nodes_value_is_a_conflict_that_names_it() {
        let holder = |name: &str, cidrs| UniqueFields {
            name: name.to_owned(),
            provider_id: format!("metal://{name}"),
            pod_cidrs: ranges(cidrs),
        };
        let holders = [holder("n1", "10.244.1.0/24"), holder("n2", "10.244.2.0/24,fd00:2::/64")];
        for (change, named) in [
            (Change::PodCidrs(ranges("10.244.2.0/24")), Some("Node n2 holds 10.244.2.0/24")),
            (Change::PodCidrs(ranges("10.244.2.128/25")), Some("Node n2 holds 10.244.2.0/24")),
            (Change::PodCidrs(ranges("10.244.0.0/22")), Some("Node n2 holds 10.244.2.0/24")),
            (Change::PodCidrs(ranges("10.244.3.0/24,fd00:2::/64")), Some("Node n2 holds fd00:2::/64")),
            (Change::PodCidrs(ranges("10.244.3.0/24,fd00:3::/64")), None),
            (Change::PodCidrs(ranges("10.244.1.0/24")), None),
            (Change::ProviderId("metal://n2".to_owned()), Some("Node n2 has the providerID metal://n2")),
            (Change::ProviderId("metal://n1".to_owned()), None),
            (Change::ProviderId("metal://n22".to_owned()), None),
        ] {
            let found = conflict(&change, "n1", &holders);
            assert_eq!(found.as_deref().and_then(|text| text.split(',').next()), named, "{change}");
        }
    }

    #[test]
    fn only_a_provider_id_from_the_settings_may_be_copied() {
        let change = Change::ProviderId("metal://a".to_owned());
        assert!(needs_duplicate_check(&parse("mode: standalone\nproviderID: metal://a").unwrap(), &change));
        assert!(!needs_duplicate_check(&parse("mode: standalone").unwrap(), &change));
    }
}
