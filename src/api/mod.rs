//! The only place that talks to the API server. Every step of a request has a deadline. In the service, a failed
//! request is retried by its caller, and not here.

mod auth;
mod cause;
mod client;
mod enrol;
mod error;
#[cfg(test)]
pub mod fake;
mod watch;
pub mod wire;

#[cfg(fuzzing)]
pub use auth::fuzz_kubeconfig;
pub use auth::proxy::is_loopback;
pub use auth::{Certificate, Credentials, KubeconfigSearch, is_obtained_by_us};
pub use client::records::{RECORD_LABEL, RECORDS_SWITCH};
pub use client::settings::{CLUSTER_SETTINGS, KUBEADM_CONFIG, SettingsSource, SettingsText, kubeadm_ranges};
pub use client::{Api, DnsCache, Resolved, ServerHost, StoredServer, client_for, is_name, server_host};
pub use enrol::bootstrap::maintain_certificate;
#[cfg(fuzzing)]
pub use enrol::fuzz_cluster_info;
pub use enrol::{CaHash, JoinConfig, Token, is_written_by_join};
pub use error::{CredentialsError, Error};
pub use watch::{
    FEW_NODES, NODE_LIMIT, NodeEvent, PEERS_REMEDY, Selection, Wording, count_nodes, follow, follow_as, list,
    longest_spread, spread,
};

/// Stands for another Node in the dry runs that test whether an identity is confined to its own.
pub const DRY_RUN_NODE: &str = "kube-node-agent-dry-run";
pub const LEASE_NAMESPACE: &str = "kube-node-lease";
/// With a Node's name, these give the user of its kubelet, and that of an agent with an identity of its own.
pub const NODE_USER_PREFIX: &str = "system:node:";
pub const AGENT_USER_PREFIX: &str = "kube-node-agent:";

/// The Node to which admission confines this user.
pub fn node_of_user(user: &str) -> Option<&str> {
    user.strip_prefix(NODE_USER_PREFIX).or(user.strip_prefix(AGENT_USER_PREFIX))
}
