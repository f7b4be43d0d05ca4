//! Routes and tunnels to peers.

pub mod direct;
pub mod flannel;
pub mod leaks;
pub mod tunnel;
pub mod underlay;
pub mod vm;
