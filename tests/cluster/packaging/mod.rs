//! The packages, the static binary and the manifests.

pub mod confinement;
pub mod packages;
pub mod pod_cidr_policy;
pub mod static_binary;
