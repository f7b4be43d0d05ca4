//! What each mode must be allowed to do in the API.

use serde::Serialize;

use crate::api::LEASE_NAMESPACE;
use crate::base::text::join;
use crate::config::{Config, Mode};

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
    pub fn is_for_certificates(&self) -> bool {
        self.resource == REQUESTS
    }

    pub fn is_for_peers(&self) -> bool {
        self.resource == "nodes" && self.name.is_empty() && self.verb != "create"
    }
}

impl std::fmt::Display for Right {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let parts = [self.resource, &self.name, self.subresource];
        write!(out, "{} {}", self.verb, join(parts.iter().filter(|part| !part.is_empty()), "/"))
    }
}

/// Where the credentials in use come from.
#[derive(Clone, Copy, PartialEq)]
pub enum CredentialSource {
    /// A bootstrap token, with which the host has yet to obtain a certificate.
    Joining,
    /// A certificate that the agent obtained, and renews.
    Joined,
    /// Someone else supplies them.
    Supplied,
}

pub fn needed(config: &Config, node: &str, credential_source: CredentialSource) -> Vec<Right> {
    let mut rights = Vec::new();
    let mut need = |verbs: &[&'static str], on: &Right| {
        rights.extend(verbs.iter().map(|verb| Right { verb, ..on.clone() }));
    };
    let all_nodes = Right { resource: "nodes", ..Right::default() };
    if credential_source != CredentialSource::Joining && !config.is(Mode::RoutesOnly) {
        let own_node = Right { name: node.to_owned(), ..all_nodes.clone() };
        need(&["get", "list", "watch", "patch"], &own_node);
        need(&["patch"], &Right { subresource: "status", ..own_node });
        if config.node.register {
            need(&["create"], &all_nodes);
        }
        need(&["create"], &Right { resource: "events", namespace: "default", ..Right::default() });
        if config.is(Mode::Standalone) {
            let lease = Right {
                group: "coordination.k8s.io",
                resource: "leases",
                namespace: LEASE_NAMESPACE,
                name: node.to_owned(),
                ..Right::default()
            };
            need(&["get", "create", "patch"], &lease);
        }
    }
    let routes = config.routes_peers();
    if credential_source != CredentialSource::Joining && routes {
        need(&["list", "watch"], &all_nodes);
    }
    if credential_source != CredentialSource::Supplied {
        need(&["create", "get"], &Right { group: "certificates.k8s.io", resource: REQUESTS, ..Right::default() });
    }
    rights
}
