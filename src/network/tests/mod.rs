//! The planner and the routing loop, against a made-up host.

mod plan;
mod properties;
mod scripted;
mod task;
pub mod world;
