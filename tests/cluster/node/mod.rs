//! The Node and its Lease.

pub mod clones;
pub mod ranges;
pub mod standalone;
