//! Makes this host a member of a cluster, and takes it out again.

mod cleanup;
mod config_file;
mod drop_ins;
mod join;
mod leave;
mod plan;
mod pod_network;
mod progress;
mod unit;
mod worker;

pub use cleanup::cleanup;
pub use join::{Request, join};
pub use leave::{leave, uninstall};
pub use worker::set_up_worker;

/// Prints a line for the person at the terminal.
pub type Print<'a> = &'a dyn Fn(&str);

/// What was done, or what could not be and why.
pub type Line = Result<String, String>;
