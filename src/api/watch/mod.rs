//! Lists and watches of Nodes and records.
//!
//! They stay cheap in a large cluster: replies are protobuf, of which `wire` decodes only a few fields, and lists come
//! in pages of about 1 MiB.

mod follow;
mod lifetime;
mod list;
mod position;
mod selection;
mod stream;
#[cfg(test)]
mod tests;

pub use follow::{NodeEvent, PEERS_REMEDY, Wording, follow, follow_as, longest_spread, spread};
pub use list::{count_nodes, list};
pub use selection::{FEW_NODES, NODE_LIMIT, Selection};
