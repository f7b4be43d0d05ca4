//! Attaching pods: the CNI file, the plugins that it names, their address leases and the bridge.

pub mod bridge_filter;
mod conf;
mod directory;
pub mod file;
pub mod leases;
pub mod plugins;
mod pods;

pub use conf::{FILE, VERSION, has_room_for_a_pod, path};
pub use directory::CniDirectory;
#[cfg(test)]
pub use pods::Pod;
pub use pods::{PodReader, Pods};
