//! Whether our credentials may do all that this mode needs, and no more.

use crate::api::{AGENT_USER_PREFIX, node_of_user};
use crate::base::pod;
use crate::base::text::join;
use crate::config::{Config, Mode};
use crate::doctor::cluster::Login;
use crate::doctor::finding::{Finding, fail, failures, pass, skip};
use crate::doctor::remedy::{MANIFESTS, apply_rbac, as_administrator, note, quote};
use crate::doctor::rights::Right;
use crate::faults::{CredentialFault, DryRuns};

/// `issue` gives this host new credentials.
pub fn permissions(denied: &[Right], config: &Config, node: &str, login: &Login, issue: &str) -> Finding {
    let user = login.user().unwrap_or("this user");
    // Admission, which a review does not ask, confines these users to the Node that they name.
    if let Some(other) = node_of_user(user)
        && other != node
        && !config.is(Mode::RoutesOnly)
    {
        return fail(format!("{user} may write only Node {other}, but this host's Node is {node}"), issue);
    }
    let (peers, rest): (Vec<&Right>, Vec<&Right>) = denied.iter().partition(|right| right.is_for_peers());
    let mut found = Vec::new();
    let mut remedy_for_rest = None;
    if !rest.is_empty() {
        let remedy = if login.joining || rest.iter().all(|right| right.is_for_certificates()) {
            apply("bootstrap.yaml")
        } else if config.is(Mode::Kubelet) && user.starts_with(AGENT_USER_PREFIX) {
            as_administrator(apply_rbac())
        } else {
            issue.to_owned()
        };
        found.push((format!("{user} may not {}", join(&rest, ", ")), remedy.clone()));
        remedy_for_rest = Some(remedy);
    }
    if !peers.is_empty() {
        let remedy = match (remedy_for_rest, login.user()) {
            // A grant to this user is of no use if the user is to be replaced.
            (Some(remedy), _) => remedy,
            (None, Some(user)) => grant_peers(user),
            (None, None) => apply("peers.yaml"),
        };
        found.push((format!("{user} may not {}, so it cannot route to peers", join(&peers, ", ")), remedy));
    }
    failures(found).unwrap_or_else(|| pass(format!("{user} may do all that is needed")))
}

pub fn confinement(dry_runs: &DryRuns, user: &str) -> Finding {
    if let Some(fault) = CredentialFault::of_dry_runs(dry_runs, user) {
        if user == pod::USER {
            let remedy = "kube-node-agent manifests daemonset --image REF | kubectl apply -f -";
            return fail(fault.to_string(), as_administrator(remedy)).because([fault.reason()]);
        }
        let remedy = [
            apply_rbac(),
            note("If that fails, as before Kubernetes 1.30, or this check still does, take the rights back:"),
            note("kubectl delete clusterrolebinding kube-node-agent"),
            note("The policies need the ValidatingAdmissionPolicy plugin, and bind only the group kube-node-agents."),
        ];
        return fail(fault.to_string(), as_administrator(remedy.join("\n"))).because([fault.reason()]);
    }
    match dry_runs.iter().find_map(|(_, seen)| seen.as_ref().err()) {
        Some(why) => skip(why),
        None => pass(format!("{user} may not write other Nodes, or Events about them")),
    }
}

fn apply(manifest: &str) -> String {
    as_administrator(format!("kubectl apply -f {MANIFESTS}/{manifest}"))
}

fn grant_peers(user: &str) -> String {
    as_administrator(format!(
        "kubectl get clusterrole kube-node-agent:peers || \
         kubectl create clusterrole kube-node-agent:peers --verb=get,list,watch --resource=nodes\n\
         kubectl create clusterrolebinding {} --clusterrole=kube-node-agent:peers --user={}",
        quote(format!("kube-node-agent:peers:{}", user.replace(['/', '%'], "-"))),
        quote(user)
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::finding::Status;

    #[test]
    fn confinement_passes_only_if_every_write_was_refused() {
        let unknown = || Err("no answer".to_owned());
        for (first, second, expected) in [
            (Ok(false), Ok(false), Status::Pass),
            (Ok(false), unknown(), Status::Skip),
            (unknown(), Ok(true), Status::Fail),
        ] {
            assert_eq!(confinement(&vec![("a", first), ("b", second)], "user").named("any").status, expected);
        }
    }
}
