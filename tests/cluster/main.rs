//! Black-box tests of the binary, against a real kernel and a real control plane. `tests/lab` is their harness.

mod address;
mod agent;
mod api;
mod cloud;
mod cluster_settings;
mod cni;
mod config;
mod doctor;
mod faults;
mod firewall;
mod harness;
mod host;
mod install;
mod kubelet;
mod membership;
mod node;
mod packaging;
mod peers;
mod probe;
mod routing;
mod snapshot;
mod stand_in;
mod status;
mod stored;
mod support;
mod wireguard;
