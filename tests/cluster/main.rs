//! Black-box tests of the binary, against a real kernel and a real control plane. `tests/lab` is their harness.

mod harness;
mod setup;
mod faults;
