//! Makes a Linux host a correct Kubernetes Node.

pub mod base;
pub mod cloud;
