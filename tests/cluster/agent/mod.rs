//! The service as a process: its lock, its socket and its metrics.

pub mod lock;
pub mod metrics;
