//! Routes and tunnels to peers.

mod direct;
mod flannel;
mod leaks;
mod tunnel;
mod underlay;
mod vm;
