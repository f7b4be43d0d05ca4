//! The faults of this host. The service finds them, and the Node's condition, `status`, `doctor` and `probe` show them.
//!
//! A new check is a fact in `facts.rs` that `observer.rs` reads, a function in `diagnosis/`, a variant in `fault.rs`,
//! its message in `message.rs`, and its commands in `doctor/checks/remedies.rs`.

mod credentials;
mod detours;
mod diagnosis;
mod facts;
mod fault;
mod findings;
mod message;
mod observer;
mod tracker;

pub use credentials::{CredentialFault, DryRuns, await_confinement, try_forbidden_writes, watch_credentials};
pub use detours::{Detour, Traffic};
pub use diagnosis::diagnose;
pub use facts::HostFacts;
pub use fault::{Blocked, DroppingRule, HostFault, Manager, Topic};
pub use findings::{CheckResult, Findings};
pub use observer::{Observer, examine};
pub use tracker::Tracker;
