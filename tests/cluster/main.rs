//! Black-box tests of the binary, against a real kernel and a real control plane. `tests/lab` is their harness.

mod addresses;
mod cloud;
mod config;
mod credentials;
mod doctor;
mod doctor_host;
mod faults;
mod flannel;
mod harness;
mod kubeconfig;
mod kubelet;
mod kubelet_identity;
mod kubelet_units;
mod metrics;
mod node;
mod package;
mod pods;
mod probes;
mod released;
mod routes;
mod setup;
mod status;
mod support;
mod tunnel;
mod vm;
