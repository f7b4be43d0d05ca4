//! The rig, and all else that the tests of several features share.

mod agents;
mod checks;
mod doctor;
mod identities;
mod loops;
mod rig;
mod traffic;

pub use agents::*;
pub use checks::*;
pub use doctor::*;
pub use identities::*;
pub use loops::*;
pub use rig::{Place::*, *};
pub use traffic::*;
