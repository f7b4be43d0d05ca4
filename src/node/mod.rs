//! The Node object and its Lease.

mod agent_info;
mod change;
mod channels;
mod conditions;
mod duplicates;
mod events;
mod hold_down;
mod identity;
mod kubelet_watch;
mod lease;
#[cfg(test)]
mod loop_tests;
mod ownership;
mod problems;
mod registered;
mod registrar;
mod standalone;
mod task;
#[cfg(test)]
mod tests;
mod wanted;
mod withdrawal;
mod writer;
mod writes;

pub use agent_info::{ANNOTATION as AGENT_ANNOTATION, AgentInfo, Warning};
pub use change::{Change, Problem, difference, differing_write_once_fields};
pub use channels::{Inputs, Outputs};
pub use conditions::{CONTROLLER, has_cloud_routes};
pub use conditions::{ConditionKind, Pressure};
pub use duplicates::{UniqueFields, conflict, needs_duplicate_check};
pub use events::{Event, Queue as EventQueue};
pub use identity::{Identity, certified_name, is_named_by_certificate, node_name};
pub use lease::{LastRenewals, LeaseChannels, LeaseTask};
pub use ownership::{ANNOTATION as OWNERSHIP_ANNOTATION, Ownership, check_ownership};
pub use registered::Registered;
pub use standalone::HostStatus;
pub use task::NodeTask;
pub use wanted::{
    NodeSources, UNINITIALIZED, Wanted, internal_ips, is_uninitialized, local_node, observed_local_node,
    provided_node_ip, with_hostname,
};
pub use withdrawal::{describes_this_host, withdrawal};
pub use writes::registration;
