//! The rig, and all else that the tests of several features share.

mod agents;
mod bridged_pods;
mod checks;
mod doctor;
mod flannel;
mod identities;
mod loops;
mod packages;
mod pods;
mod rig;
mod traffic;
mod workers;

pub use agents::*;
pub use bridged_pods::*;
pub use checks::*;
pub use doctor::*;
pub use flannel::*;
pub use identities::*;
pub use loops::*;
pub use packages::*;
pub use pods::*;
pub use rig::{Place::*, *};
pub use traffic::*;
pub use workers::*;
