//! Running `nft`, writing its language, and keeping one of the agent's tables in place.

pub mod nft;
mod own_tables;
pub mod program;
pub mod script;
#[cfg(test)]
pub mod scripted_tables;
mod shields;
mod table;

pub use own_tables::{HostTables, OwnTables};
pub use shields::Shields;
pub use table::{ManagedTable, Reconciled};
