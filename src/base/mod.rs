//! Plain types and helpers that every layer may use. Nothing here imports from the rest of the crate.

pub mod ip;
pub mod names;
pub mod node_address;
pub mod text;
pub mod yaml;
