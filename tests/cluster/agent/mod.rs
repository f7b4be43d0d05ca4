//! The service as a process: its lock, its socket and its metrics.

mod lock;
mod metrics;
