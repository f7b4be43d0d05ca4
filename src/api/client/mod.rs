//! Connections to the API server, and single requests over them.

mod connection;
mod connector;
mod exchange;
mod names;
mod objects;
mod reachability;
pub mod records;
mod renewal;
mod resolve;
pub mod settings;
mod state;

pub use connector::client_for;
pub use exchange::{Limits, REPLY_DEADLINE};
pub use names::{DnsCache, Resolved, is_name};
pub use objects::{Built, collection};
pub use resolve::{ServerHost, StoredServer, server_host};
pub use state::{Api, BOOTSTRAP_SUBJECT};
