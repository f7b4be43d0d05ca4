//! Sets this host up for pods, and records what was installed.

mod edge;
mod installed;
mod task;
#[cfg(test)]
mod tests;

pub use edge::ThisHost;
pub use installed::Installed;
pub use task::{BRIDGE_FILTER, FORWARDING, GUARD, HostTask, NAT};
