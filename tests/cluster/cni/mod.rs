//! Attaching pods.

mod bridge;
mod file;
mod kubelet;
mod protocol;
mod vm;
