//! What pods on this host need of it: forwarding, NAT and the CNI file; and the faults of this host that break
//! their traffic.

pub mod bridge_filter;
pub mod cni;
mod cni_file;
mod detours;
mod diagnosis;
mod edge;
mod facts;
mod fault;
mod findings;
pub mod firewall;
pub mod forwarding;
pub mod guard;
mod installed;
mod leases;
pub mod nat;
pub mod nft;
mod observer;
mod own_tables;
pub mod peer_table;
pub mod plugins;
mod pods;
mod script;
#[cfg(test)]
mod scripted_tables;
mod table;
mod task;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;

pub use detours::{Detour, Traffic};
pub use diagnosis::diagnose;
pub use edge::ThisHost;
pub use fault::{Findings, HostFault};
pub use findings::{FindingsTask, examine};
pub use installed::Installed;
pub use observer::{Observer, ServiceObserver};
pub use own_tables::HostTables;
pub use peer_table::ACCEPT_MARK;
pub use task::HostTask;
