//! Sets this host up for pods, keeps it so, and records what was installed.

mod edge;
mod installed;
mod set_up;
mod task;
#[cfg(test)]
mod tests;

pub use edge::ThisHost;
pub use installed::Installed;
pub use task::{HostChannels, HostTask, LookRequest};
