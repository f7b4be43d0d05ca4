//! Sets this host up for pods, keeps it so, and records what was installed.

pub mod flannel;
mod installed;
mod machine;
mod pods;
mod set_up;
mod task;
#[cfg(test)]
mod tests;

pub use installed::Installed;
pub use machine::ThisHost;
pub use task::{HostChannels, HostTask, LookRequest};
