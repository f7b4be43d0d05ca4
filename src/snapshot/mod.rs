//! The service's state as one value, served on a socket; and the same state found anew where no service runs.

mod client;
mod pod_network;
mod rows;
mod server;
mod state;
pub mod survey;

pub use client::{Service, ask_service, find_service, service_pid};
pub use pod_network::PodNetwork;
pub use rows::{Remark, Row, RowState};
pub use server::SnapshotServer;
pub use state::Snapshot;
