//! The only place that talks to the API server. Every request has a deadline, and none is retried here:
//! callers set the pace.

pub mod bootstrap;
mod cause;
mod client;
mod connection;
mod connector;
mod credentials;
mod discovery;
mod error;
mod exchange;
#[cfg(test)]
pub mod fake;
mod kubeconfig;
mod list;
mod objects;
mod reachability;
mod resolve;
mod signing;
mod watch;
#[cfg(test)]
mod watch_tests;
pub mod wire;

pub use client::Api;
pub use credentials::{Certificate, Credentials};
pub use discovery::KubeconfigSearch;
pub use error::{CredentialsError, Error};
pub use list::list;
pub use resolve::server_addresses;
pub use watch::{NodeEvent, PEERS_REMEDY, follow};
