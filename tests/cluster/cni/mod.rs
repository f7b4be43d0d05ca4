//! What attaching pods needs of the host.

pub mod requirements;
