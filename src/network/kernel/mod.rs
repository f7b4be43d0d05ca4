//! The kernel's side of the pod network: the calls that read and write it, and a mirror of what was read.

mod edge;
mod mirror;
pub mod sysctl;
mod wireguard;

pub use edge::{Kernel, Linux, Outcomes, snapshot};
pub use mirror::{Impact, Mirror, Scope, taken_by};
pub use sysctl::RpFilter;
pub use wireguard::WireguardMirror;
