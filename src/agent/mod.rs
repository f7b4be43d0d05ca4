//! The service: wires the tasks together on one thread, and decides when the process ends.

pub mod http;
pub mod lock;
pub mod metadata;
mod process;
mod resolver;
mod service;
pub mod systemd;
mod wiring;

pub use process::{Signals, run};
