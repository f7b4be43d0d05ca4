//! What earlier releases stored.

pub mod fixtures;
pub mod releases;
