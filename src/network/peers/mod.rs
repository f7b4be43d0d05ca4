//! The other Nodes: what is kept of each, their index, and the list that outlasts a reboot.

mod announcement;
mod claims;
mod degraded;
mod index;
mod peer;
mod record;
mod roster;
mod source;
mod stored;

pub use announcement::{ANNOTATION, Announcement, Offer, probe_address, tunnel_mac};
pub use degraded::{Blame, DEGRADED, PROBES_PASS};
pub use index::PeerIndex;
pub use peer::Peer;
pub use record::Record;
#[cfg(fuzzing)]
pub use record::Recorded;
pub use source::{PeerSource, Records};
pub use stored::{Saver, StoredPeers};
