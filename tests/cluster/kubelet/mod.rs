//! The agent beside a kubelet.

pub mod identity;
pub mod pods;
pub mod units;
