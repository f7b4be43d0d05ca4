//! Whether our credentials may do all that this mode needs.

use crate::base::text::join;
use crate::config::{Config, Mode};
use crate::doctor::cluster::Login;
use crate::doctor::finding::{Finding, fail, failures, pass};
use crate::doctor::remedy::{MANIFESTS, as_administrator, quote};
use crate::doctor::rights::Right;

/// `issue` gives this host new credentials.
pub fn permissions(denied: &[Right], config: &Config, node: &str, login: &Login, issue: &str) -> Finding {
    let user = login.user().unwrap_or("this user");
    // Admission, which a review does not ask, confines these users to the Node that they name.
    let confined_to = ["system:node:", "kube-node-agent:"].iter().find_map(|prefix| user.strip_prefix(prefix));
    if let Some(other) = confined_to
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
        } else if config.is(Mode::Kubelet) && user.starts_with("kube-node-agent:") {
            apply("rbac.yaml")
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
