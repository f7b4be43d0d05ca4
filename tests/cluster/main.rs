//! Black-box tests of the binary, against a real kernel and a real control plane. `tests/lab` is their harness.

mod faults;
mod harness;
mod setup;
