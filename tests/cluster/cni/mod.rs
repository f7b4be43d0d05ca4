//! What attaching pods needs of the host.

mod requirements;
