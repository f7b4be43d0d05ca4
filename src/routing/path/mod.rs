//! Whether a peer's pod CIDR may be routed, and which way. Pure.

mod choice;
mod claims;
mod reason;

pub use choice::{Choice, choose, choose_plain, other_plain_path};
pub use claims::{PodCidrClaim, judge_claims, region};
pub use reason::{AdoptionBlocker, Reason};
