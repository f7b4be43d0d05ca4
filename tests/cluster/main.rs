//! Black-box tests of the binary, against a real kernel and a real control plane. `tests/lab` is their harness.

mod cloud;
mod faults;
mod harness;
mod kubelet;
mod kubelet_identity;
mod kubelet_units;
mod setup;
