//! Attaching pods: our CNI plugin, its file and its leases, and the agent's upkeep of what it has made.

pub mod boot;
mod conf;
mod directory;
pub mod file;
pub mod host_ports;
pub mod install;
mod leases;
mod link_settings;
pub mod plugin;
mod pods;
pub mod socket;
pub mod stand_in;
mod sweep;

pub use conf::{FILE, PLUGIN, path};
pub use directory::CniDirectory;
pub use leases::{has_room_for_a_pod, with_leases};
pub use pods::{Pod, PodReader, Pods, close_loopback_to_pods};
pub use sweep::Sweep;
