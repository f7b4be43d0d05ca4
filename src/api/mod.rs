//! The only place that talks to the API server. Every step of a request has a deadline, and the service retries none here:
//! callers set the pace.

pub mod bootstrap;
mod cause;
mod census;
mod client;
mod cluster_info;
mod connection;
mod connector;
mod credentials;
mod discovery;
mod dry_run;
mod error;
mod exchange;
#[cfg(test)]
pub mod fake;
mod invitation;
mod kubeconfig;
mod lifetime;
mod list;
mod login;
mod mend;
mod names;
mod objects;
mod pki;
mod plugin;
mod position;
mod proxy;
mod reachability;
pub mod records;
mod renewal;
mod resolve;
mod selection;
mod server_url;
mod signing;
mod sockets;
mod stream;
mod watch;
#[cfg(test)]
mod watch_tests;
pub mod wire;

pub use client::Api;
#[cfg(fuzzing)]
pub use cluster_info::fuzz as fuzz_cluster_info;
pub use cluster_info::{CaHash, Token};
#[cfg(fuzzing)]
pub use credentials::fuzz as fuzz_kubeconfig;
pub use credentials::{Certificate, Credentials, is_obtained_by_us};
pub use discovery::KubeconfigSearch;
pub use error::{CredentialsError, Error};
pub use invitation::{Invitation, Ranges, is_written_by_join};
pub use list::{count_nodes, list};
pub use names::{Names, Resolved, is_name};
pub use resolve::{ServerHost, StoredServer, server_host};
pub use selection::{FEW_NODES, NODE_LIMIT, Selection};
pub use watch::{NodeEvent, PEERS_REMEDY, follow, longest_spread, spread};
