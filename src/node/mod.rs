//! The Node object and its Lease.

mod agent_record;
mod change;
mod channels;
mod claim;
mod conditions;
mod copy;
mod events;
mod heartbeat;
mod hold_down;
mod holders;
mod host_status;
mod identity;
mod inventory;
mod kubelet_watch;
mod lease;
#[cfg(test)]
mod loop_tests;
mod mark;
mod ownership;
mod patience;
mod problems;
mod record;
mod registrar;
mod task;
mod tenure;
#[cfg(test)]
mod tests;
mod wanted;
mod withdrawal;
mod writer;
mod writes;

pub use agent_record::{ANNOTATION as AGENT_ANNOTATION, AgentRecord};
pub use change::{Change, Problem, difference, unmet_claims};
pub use channels::{Inputs, Outputs};
pub use claim::CLONE_SUBJECT;
pub use conditions::{ConditionKind, Pressure};
pub use holders::{Holder, conflict, may_be_copied};
pub use host_status::HostStatus;
pub use identity::{Identity, certified_name, is_named_by_certificate, node_name};
pub use lease::{LeaseChannels, LeaseTask};
pub use mark::Registered;
pub use ownership::{ANNOTATION as OWNERSHIP_ANNOTATION, Ownership, check_ownership};
pub use record::{RecordState, RecordTask};
pub use task::NodeTask;
pub use tenure::Parting;
pub use wanted::{
    NodeSources, Wanted, internal_ips, is_uninitialized, local_node, observed_local_node, provided_node_ip,
    with_hostname,
};
pub use withdrawal::{describes_this_host, withdrawal};
pub use writes::registration;
