//! The Node and its Lease.

mod clones;
mod ranges;
mod standalone;
