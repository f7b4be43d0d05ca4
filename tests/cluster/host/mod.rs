//! Setting a host up for pods, and taking that back.

pub mod defaults;
pub mod leftovers;
pub mod pods;
pub mod tasks;
