//! Obtaining credentials: verifying the cluster, and exchanging a bootstrap token for a certificate.

pub mod bootstrap;
mod cluster_info;
mod join_config;
mod migrate;
mod signing;

#[cfg(fuzzing)]
pub use cluster_info::fuzz as fuzz_cluster_info;
pub use cluster_info::{CaHash, Token};
pub use join_config::{JoinConfig, is_written_by_join};
