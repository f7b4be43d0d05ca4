//! The Node object and its Lease.

mod change;
mod conditions;
mod events;
mod gate;
mod identity;
mod inventory;
pub mod lease;
mod record;
mod sync;
mod task;
#[cfg(test)]
mod tests;
mod wanted;
mod writes;

pub use change::difference;
pub use conditions::Pressure;
pub use identity::{Identity, certified_name, is_named_by_certificate, node_name};
pub use record::{Registered, check_ownership};
pub use task::{Inputs, Outputs, SUBJECT, run};
pub use wanted::{Facts, Wanted, is_uninitialized, own_node, provided_node_ip, with_hostname};
pub use writes::registration;
