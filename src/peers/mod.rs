//! The other Nodes: where they are read from, what is kept of each, their index, and the list that outlasts a reboot.

mod announcement;
mod claims;
mod degraded;
mod index;
mod local;
mod node_fields;
mod peer;
mod publisher;
mod record;
mod source;
mod stored;
mod table;
#[cfg(test)]
pub mod testing;

pub use announcement::{ANNOTATION, Announcement, Offer, StandInOffer, announces_routing, probe_address, tunnel_mac};
pub use degraded::{DEGRADED, FaultLocation, NETWORK_UNAVAILABLE, PROBES_PASS, ProbeReason};
pub use index::PeerIndex;
pub use local::{AddressOwner, LocalNode, OwnNode};
pub use node_fields::{first_ips, node_addresses, node_pod_cidrs};
pub use peer::Peer;
pub use publisher::{RecordState, RecordTask, WantedRecord};
#[cfg(fuzzing)]
pub use record::ParsedRecord;
pub use source::{PeerSource, Records};
pub use stored::{Saver, StoredPeers};
