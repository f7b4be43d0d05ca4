//! The agent beside a kubelet.

mod identity;
mod pods;
mod units;
