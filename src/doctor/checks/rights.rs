//! What each mode must be allowed to do in the API.

use serde::Serialize;

use crate::base::text::join;
use crate::config::{Config, Mode, Routing};
use crate::doctor::cluster::Login;
use crate::doctor::finding::{Finding, fail, failures, pass};
use crate::doctor::remedy::{MANIFESTS, as_administrator, quote};

const REQUESTS: &str = "certificatesigningrequests";

/// The resource attributes of an access review.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Right {
    verb: &'static str,
    group: &'static str,
    resource: &'static str,
    subresource: &'static str,
    namespace: &'static str,
    name: String,
}

impl Right {
    fn is_for_peers(&self) -> bool {
        self.resource == "nodes" && self.name.is_empty() && self.verb != "create"
    }
}

impl std::fmt::Display for Right {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let parts = [self.resource, &self.name, self.subresource];
        write!(out, "{} {}", self.verb, join(parts.iter().filter(|part| !part.is_empty()), "/"))
    }
}

pub fn needed(config: &Config, node: &str, login: &Login) -> Vec<Right> {
    let all = |group, resource, namespace| Right { group, resource, namespace, ..Right::default() };
    let own = |right: Right| Right { name: node.to_owned(), ..right };
    let nodes = || all("", "nodes", "");
    let has_node = !login.joining && !config.is(Mode::RoutesOnly);
    let routes = config.network.as_ref().is_some_and(|network| network.routing != Routing::Off);
    let lease = own(all("coordination.k8s.io", "leases", "kube-node-lease"));
    let needs: [(bool, &[&'static str], Right); 7] = [
        (has_node, &["get", "list", "watch", "patch"], own(nodes())),
        (has_node, &["patch"], Right { subresource: "status", ..own(nodes()) }),
        (has_node && config.node.register, &["create"], nodes()),
        (has_node, &["create"], all("", "events", "default")),
        (has_node && config.is(Mode::Standalone), &["create", "patch"], lease),
        (routes && !login.joining, &["list", "watch"], nodes()),
        (login.joining || login.obtained_by_us(), &["create", "get"], all("certificates.k8s.io", REQUESTS, "")),
    ];
    let needs = needs.iter().filter(|(applies, ..)| *applies);
    needs.flat_map(|(_, verbs, right)| verbs.iter().map(|verb| Right { verb, ..right.clone() })).collect()
}

/// `issue` gives this host new credentials.
pub fn permissions(denied: &[Right], config: &Config, node: &str, login: &Login, issue: &str) -> Finding {
    let user = login.user().unwrap_or("this user");
    // Admission, which a review does not ask, confines these users to the Node that they name.
    let confined_to = ["system:node:", "kube-node-agent:"].iter().find_map(|prefix| user.strip_prefix(prefix));
    if let Some(other) = confined_to.filter(|other| *other != node && !config.is(Mode::RoutesOnly)) {
        return fail(format!("{user} may write only Node {other}, but this host's Node is {node}"), issue);
    }
    let (peers, rest): (Vec<&Right>, Vec<&Right>) = denied.iter().partition(|right| right.is_for_peers());
    let apply = |file| as_administrator(format!("kubectl apply -f {MANIFESTS}/{file}"));
    let lacks = |rights: &[&Right]| format!("{user} may not {}", join(rights, ", "));
    let for_rest = (!rest.is_empty()).then(|| match () {
        () if login.joining || rest.iter().all(|right| right.resource == REQUESTS) => apply("bootstrap.yaml"),
        () if config.is(Mode::Kubelet) && user.starts_with("kube-node-agent:") => apply("rbac.yaml"),
        () => issue.to_owned(),
    });
    // A grant to this user is of no use if the user is to be replaced.
    let for_peers = (!peers.is_empty()).then(|| match (&for_rest, login.user()) {
        (Some(remedy), _) => remedy.clone(),
        (None, Some(user)) => grant_peers(user),
        (None, None) => apply("peers.yaml"),
    });
    let found = [
        for_rest.map(|remedy| (lacks(&rest), remedy)),
        for_peers.map(|remedy| (format!("{}, so it cannot route to peers", lacks(&peers)), remedy)),
    ];
    failures(found.into_iter().flatten()).unwrap_or_else(|| pass(format!("{user} may do all that is needed")))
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
