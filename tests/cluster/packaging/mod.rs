//! The packages, the static binary and the manifests.

mod confinement;
mod packages;
mod pod_cidr_policy;
mod static_binary;
