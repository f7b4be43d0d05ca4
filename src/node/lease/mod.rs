//! A standalone Node's Lease: its heartbeat, and which machine may write the Node.

mod claim;
mod deadline;
mod state;
mod task;

pub use claim::{CLONE_SUBJECT, Claim, Overwrites, Standing, checking_message, yielded_message};
pub use state::{Parting, Presumption};
pub use task::{LeaseChannels, LeaseTask};
