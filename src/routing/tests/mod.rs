//! The planner and the routing loop, against a made-up host.

mod encryption;
mod fences;
mod plan;
mod properties;
mod rig;
mod scripted;
mod task;
mod underlay;
pub mod world;

pub use world::{World, ip, net, peer};
