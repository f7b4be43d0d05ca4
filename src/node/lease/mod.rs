//! A standalone Node's Lease: its heartbeat, and which machine may write the Node.

mod deadline;
mod request;
mod state;
mod task;

pub use request::{CLONE_SUBJECT, LeaseRequest, LeaseStatus, Overwrites, checking_message, yielded_message};
pub use state::{LastRenewals, OwnerHint};
pub use task::{LeaseChannels, LeaseTask};
