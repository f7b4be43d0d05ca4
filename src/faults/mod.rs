//! The faults of this host that break its pods' traffic. The service, `doctor` and `probe` share this one list.

mod detours;
mod diagnosis;
mod facts;
mod fault;
mod findings;
mod observer;

pub use detours::{Detour, Traffic};
pub use diagnosis::diagnose;
pub use fault::{Findings, HostFault};
pub use findings::{FindingsTask, examine};
pub use observer::{Observer, ServiceObserver};
