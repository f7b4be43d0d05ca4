//! Follows edits of the cluster's settings. A host judges each edit for itself, and takes it by starting its tasks anew.

mod follower;
mod source;
mod step;
#[cfg(test)]
mod tests;
mod usage;

pub use follower::{DIFFERS, Follower, Start};
pub use source::ThisCluster;
