//! What pods on this host need of it: forwarding, NAT and the CNI file.

pub mod cni;
mod cni_file;
mod edge;
pub mod forwarding;
mod installed;
pub mod nat;
pub mod nft;
mod task;
#[cfg(test)]
mod tests;

pub use edge::ThisHost;
pub use installed::Installed;
pub use task::HostTask;
