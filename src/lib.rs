//! Makes a Linux host a correct Kubernetes Node: its addresses, identity, pod routes and heartbeat.
//!
//! This library exists for the `kube-node-agent` binary, whose commands are the interface.

mod address;
mod agent;
mod api;
mod base;
mod cli;
mod cloud;
mod cluster_settings;
mod cni;
mod config;
mod controller;
mod doctor;
mod faults;
mod firewall;
#[cfg(fuzzing)]
mod fuzz;
mod health;
mod host;
mod kubelet;
#[cfg(test)]
mod layout;
mod machine;
mod membership;
mod netlink;
mod network;
mod nftables;
mod node;
mod peers;
mod probe;
mod routing;
mod snapshot;
mod stand_in;
mod status;
mod wireguard;

pub use cli::main;
#[cfg(fuzzing)]
pub use fuzz::fuzz;
